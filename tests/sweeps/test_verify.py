"""The verdict against OpenAI's runs, and the published curves that figures draw."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, add_run

from benchmark import verify
from benchmark.analysis import verdict
from benchmark.analysis.runs import find_runs
from benchmark.sweeps.jobs import Job

PUBLISHED = pd.read_csv(ROOT / "benchmark/analysis/data/openai_ppo_first_million.csv")


def add_copy_of_openai(folder, game="starpilot", method="ppo", iterations=32, run=1, **changes):
    """A run folder whose every window has the values of one of OpenAI's runs, plus `changes`."""
    path = add_run(folder, method, game, iterations=iterations, distribution_mode="easy", num_levels=200)
    theirs = PUBLISHED.query("env_id == @game and run == @run")
    values = {name: theirs[name].to_numpy().repeat(4)[:iterations] + changes.get(name, 0) for name in verdict.MEASURES}
    pd.read_csv(path / "metrics.csv").assign(**values).to_csv(path / "metrics.csv", index=False)
    return path


def test_the_limits_come_from_the_spread_of_their_runs():
    """Starpilot's last returns are 4.523, 4.123 and 4.710, whose deviation is 0.300. Over all windows it is 0.222."""
    limits = verdict.limits("starpilot", "train_return")
    assert limits.loc[524_288].tolist() == pytest.approx([4.123, 4.71, 4.123 - 0.9, 4.71 + 0.9], abs=2e-3)
    assert limits.loc[65_536, "high"] == pytest.approx(1.987 + 3 * 0.222, abs=2e-3) and len(limits) == 8


def test_a_run_like_theirs_passes_and_is_drawn_over_their_band(tmp_path, capsys):
    add_copy_of_openai(tmp_path, run=2, train_return=0.1)
    add_copy_of_openai(tmp_path, method="daac", iterations=17, train_return=-9)
    verify.main(verify.Args(tmp_path))
    assert (
        capsys.readouterr().out.endswith("Verdict: PPO follows OpenAI's runs.\n") and (tmp_path / "verify.png").exists()
    )
    returns, tests, entropy, _ = verify.draw(find_runs(tmp_path)[0]).axes
    lines = {(ax, line.get_label()): line.get_ydata() for ax in (returns, tests, entropy) for line in ax.lines}
    assert lines[returns, "ppo"][[0, -1]] == pytest.approx([1.758, 4.223]) and len(lines[returns, "daac"]) == 4
    assert lines[entropy, "ppo"][-1] == pytest.approx(2.406) and set(lines[tests, "ppo"]) == {2}
    assert returns.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(4.71)


@pytest.mark.parametrize(
    ("options", "message", "settled"),
    [
        (dict(train_return=-np.arange(32) / 20), "return at 393,216 steps", True),
        (dict(entropy=0.3), "entropy at 65,536 steps", True),
        (dict(explained_variance=-np.arange(9) / 10, iterations=9), "explained variance at 131,072", True),
        (dict(train_return=np.r_[[0] * 4, [np.nan] * 28], train_episodes=0), "return at 131,072 steps is nan", True),
        (dict(iterations=31), "unfinished", False),
    ],
)
def test_the_verdict_can_fail(tmp_path, capsys, options, message, settled):
    assert verify.has_failed(Job("", [], add_copy_of_openai(tmp_path, **options))) == settled
    with pytest.raises(SystemExit, match="1"):
        verify.main(verify.Args(tmp_path))
    assert message in (output := capsys.readouterr().out) and "NOT VERIFIED" in output


def test_a_missing_run_or_another_protocol_is_not_verified(tmp_path, capsys):
    good = add_copy_of_openai(tmp_path)
    for other in (tmp_path / "never started", add_run(tmp_path, "ppo", "fruitbot", iterations=32)):
        with pytest.raises(SystemExit):
            verify.main(verify.Args(tmp_path), [good, other])
        assert "NOT VERIFIED" in capsys.readouterr().out
