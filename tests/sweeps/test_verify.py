"""The verdict against OpenAI's runs, and the figures that draw ours over theirs."""

import numpy as np
import pandas as pd
import pytest
from fake_runs import add_run, edit_log
from helpers import ROOT

from benchmark.checks import beside_openai, limits, verify
from benchmark.checks.verdicts import begun_run
from benchmark.sweeps.jobs import Job

PUBLISHED = pd.read_csv(ROOT / "benchmark/analysis/data/openai_ppo_first_million.csv")
EASY = {"distribution_mode": "easy", "num_levels": 200}
KEPT = ROOT / "docs/figures/verify"


def add_copy_of_openai(folder, method="ppo", iterations=32, run=1, settings=EASY, **changes):
    """A run folder whose every window has the values of one of OpenAI's starpilot runs, plus `changes`."""
    path = add_run(folder, method, "starpilot", iterations=iterations, **settings)
    theirs = PUBLISHED[(PUBLISHED["env_id"] == "starpilot") & (PUBLISHED["run"] == run)]
    for name in limits.MEASURES:
        values = theirs[name].to_numpy().repeat(4)[:iterations]
        edit_log(path, **{name: values + changes.get(name, 0)})
    return path


def report_on(out, *folders):
    passed = verify.write_report({("ppo", "starpilot", seed): path for seed, path in enumerate(folders)}, out)
    return passed, (out / "verify.txt").read_text(encoding="utf-8")


def test_the_limits_come_from_the_spread_of_their_runs():
    """Starpilot's last returns are 4.523, 4.123 and 4.710, whose deviation is 0.300. Over all windows it is 0.222."""
    bounds = limits.limits("starpilot", "train_return")
    assert bounds.loc[524_288].tolist() == pytest.approx([4.123, 4.71, 4.123 - 0.9, 4.71 + 0.9], abs=2e-3)
    assert bounds.loc[65_536, "high"] == pytest.approx(1.987 + 3 * 0.222, abs=2e-3)
    assert len(bounds) == 8


@pytest.mark.slow
def test_a_run_like_theirs_passes_and_another_method_is_not_judged(tmp_path):
    (tmp_path / "runs").mkdir()
    ppo = add_copy_of_openai(tmp_path / "runs", run=2, train_return=0.1)
    daac = add_copy_of_openai(tmp_path / "runs", "daac", iterations=17, train_return=-9)
    passed, text = report_on(tmp_path, ppo, daac)
    assert passed
    assert text.endswith("Verdict: PPO follows OpenAI's runs.\n")
    assert (tmp_path / "verify.png").exists()


def test_runs_are_drawn_over_their_band(tmp_path):
    folders = [add_copy_of_openai(tmp_path, run=2, train_return=0.1), add_copy_of_openai(tmp_path, "daac", 17)]
    returns, tests, entropy, _ = beside_openai.draw_measures([verify.log_of(begun_run(f)) for f in folders]).axes
    lines = {(ax, line.get_label()): line.get_ydata() for ax in (returns, tests, entropy) for line in ax.lines}
    assert lines[returns, "ppo"][[0, -1]] == pytest.approx([1.758, 4.223])
    assert len(lines[returns, "daac"]) == 4
    assert lines[entropy, "ppo"][-1] == pytest.approx(2.406)
    assert set(lines[tests, "ppo"]) == {2}
    assert returns.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(4.71)


def test_the_readmes_figure_ends_on_the_mean_of_the_last_four_kept_rows():
    ppo = [log for log in beside_openai.read_kept_logs(KEPT) if log.method == "ppo"]
    for game, ax in zip(("starpilot", "fruitbot"), beside_openai.draw_returns(ppo).axes, strict=True):
        [line] = ax.lines
        expected = pd.read_csv(KEPT / f"{game}_ppo_gpu.csv")["train_return"].tail(4).mean()
        assert line.get_xydata()[-1] == pytest.approx([524_288, expected])


@pytest.mark.parametrize(
    ("options", "message", "settled"),
    [
        (dict(train_return=-np.arange(32) / 20), "return at 393,216 steps", True),
        (dict(entropy=0.3), "entropy at 65,536 steps", True),
        (dict(explained_variance=-np.arange(9) / 10, iterations=9), "explained variance at 131,072", True),
        (dict(train_return=np.r_[[0] * 4, [np.nan] * 28]), "return at 131,072 steps is nan", True),
        (dict(iterations=31), "unfinished", False),
        (dict(settings={}), "not a run on 200 easy levels", False),
        (dict(settings=EASY | {"env_options": {"use_backgrounds": False}}), "with its default options", False),
    ],
)
def test_the_verdict_can_fail(tmp_path, options, message, settled):
    folder = add_copy_of_openai(tmp_path, **options)
    passed, text = report_on(tmp_path, folder)
    assert not passed
    assert message in text
    assert verify.has_failed(Job("", [], folder)) == settled


def test_a_missing_run_is_not_verified(tmp_path):
    passed, text = report_on(tmp_path, add_copy_of_openai(tmp_path), tmp_path / "never started")
    assert not passed
    assert "NOT VERIFIED" in text
