"""The verdicts of the presets verify, learning and memory."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from sweeps.sweep_helpers import make_up, requests_of

from benchmark import reproduce
from benchmark.checks import beside_openai
from benchmark.checks.verdicts import judge

OPENAI = pd.read_csv(ROOT / "benchmark/analysis/data/openai_ppo_first_million.csv")


def test_the_limits_come_from_the_spread_of_openais_runs():
    """Starpilot's last returns are 4.523, 4.123 and 4.710, whose deviation is 0.300. Over all windows it is 0.222."""
    bounds = beside_openai.limits("starpilot", "train_return")
    assert bounds.loc[524_288].tolist() == pytest.approx([4.123, 4.71, 4.123 - 0.9, 4.71 + 0.9], abs=2e-3)
    assert bounds.loc[65_536, "high"] == pytest.approx(1.987 + 3 * 0.222, abs=2e-3)


@pytest.mark.parametrize(
    ("flags", "iterations", "shifts", "verdict"),
    [
        ("", 32, {"train_return": 0.1}, "passes"),
        (
            "",
            32,
            {"train_return": -np.arange(32) / 20},
            r"FAILS.* train_return is \S+ at 327,680 steps.* at 393,216 steps",
        ),
        ("", 32, {"entropy": 0.3}, r"FAILS.* entropy is \S+ at 65,536 steps"),
        ("--total-timesteps 507904", 31, {}, "nan at 524,288 steps"),
        ("", 31, {}, "unfinished"),
        ("", 0, {}, "unfinished"),
        ("--env-options use_backgrounds=False", 32, {}, "default options"),
    ],
)
def test_verify_passes_only_a_whole_run_like_openais(tmp_path, monkeypatch, flags, iterations, shifts, verdict):
    monkeypatch.setattr(beside_openai, "draw", lambda *_: None)
    requests = requests_of(tmp_path, f"--preset verify --games starpilot -- {flags}")
    theirs = OPENAI.query("env_id == 'starpilot' and run == 1")
    measures = beside_openai.MEASURES
    columns = {name: theirs[name].to_numpy().repeat(4)[:iterations] + shifts.get(name, 0) for name in measures}
    make_up(requests[0], iterations * 16_384, columns)
    assert judge("verify", requests, tmp_path) == (verdict == "passes")
    assert re.search(verdict, (tmp_path / "verify.txt").read_text())


@pytest.mark.slow
def test_the_readmes_figure_ends_on_the_mean_of_the_last_four_kept_rows(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(beside_openai, "save_figure", lambda figure, stem: figures.append(figure))
    path = ROOT / "docs/figures/verify/starpilot_ppo_gpu.csv"
    beside_openai.draw({("starpilot", "ppo"): beside_openai.windows(path)}, ["train_return"], tmp_path / "a")
    expected = pd.read_csv(path)["train_return"].tail(4).mean()
    assert figures[0].axes[0].lines[0].get_xydata()[-1] == pytest.approx([524_288, expected])


@pytest.mark.parametrize(
    ("finals", "steps", "passes"),
    [
        ([9, 4, 0], None, True),
        ([9, 3.9, 0], None, False),
        ([9, 9, np.nan], None, False),
        ([9, 9, 9], 38 * 1024, False),
        ([9, 9, 9], 0, False),
        ([9, 9], None, False),
    ],
)
def test_learning_needs_every_seed_and_a_median_at_the_goal(tmp_path, finals, steps, passes):
    requests = requests_of(tmp_path, "--preset learning --methods ppo")
    for request, final in zip(requests, finals):
        make_up(request, steps, {"train_return": lambda rows, x=final: np.where(rows["global_step"] > 30_000, x, 0)})
    assert judge("learning", requests, tmp_path) == passes


def test_a_methods_name_stays_text_in_its_verdict(tmp_path):
    requests = requests_of(tmp_path, "--preset learning --methods '<b>*a*=ppo' --seeds 1")
    make_up(requests[0])
    judge("learning", requests, tmp_path)
    assert r"\<b\>\*a\* ends at 1.00" in (tmp_path / "learning.md").read_text()


@pytest.mark.parametrize(("second", "passes"), [(3.5, True), (3.4, False)])
def test_each_of_two_agents_must_reach_the_goal(tmp_path, second, passes):
    requests = requests_of(tmp_path, "--preset learning --methods dualadv --seeds 1")
    path = make_up(requests[0], columns={"train_return": 9}) / "metrics.csv"
    rows = pd.read_csv(path)
    rows = pd.concat([rows, rows.assign(agent=2, train_return=second)]).sort_values("global_step")
    rows.to_csv(path, index=False)
    assert judge("learning", requests, tmp_path) == passes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "delay", "final", "passes"),
    [
        ("ppo", 3, 0.5, True),
        ("ppo", 3, 0.95, False),
        ("ppo-stack", 3, 0.85, False),
        ("ppo-stack", 3, 0.95, True),
        ("ppo-stack", 6, 0.95, False),
        ("ppo-lstm", 6, 0.5, False),
        ("ppo-lstm", 6, 0.95, True),
    ],
)
def test_a_run_must_solve_a_cue_that_it_can_see_and_no_other(tmp_path, method, delay, final, passes):
    requests = requests_of(tmp_path, f"--preset memory --seeds 1 --methods '{method} --env-options delay={delay}'")
    make_up(requests[0], columns={"test_return": final})
    assert judge("memory", requests, tmp_path) == passes


@pytest.mark.slow
def test_a_check_writes_the_usual_report_and_then_fails_the_command(tmp_path):
    flags = "--preset learning --methods ppo --seeds 1"
    make_up(*requests_of(tmp_path, flags))
    with pytest.raises(SystemExit, match="the check learning is not passed"):
        reproduce.main([*flags.split(), "--out", str(tmp_path)])
    assert "ppo" in (tmp_path / "report.md").read_text()
