"""The evidence preset: its order, its slices and its verdict; and the report's comparison at equal cost."""

import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, add_run, dual

from benchmark import reproduce
from benchmark.analysis import budgets, evidence
from benchmark.analysis.comparison import compare
from benchmark.analysis.runs import find_runs

FULL = {"num_envs": 600, "num_steps": 1000}  # ten iterations make 6M steps


def test_more_time_adds_runs_in_the_stated_order(tmp_path, capsys):
    reproduce.main(["--preset", "evidence", "--dry-run", "--out", str(tmp_path)])
    runs = [dual.parse_args(shlex.split(line)[2:]) for line in capsys.readouterr().out.splitlines()[1:12]]
    methods = ["ppo", "dualadv", "distill", "no-attack", "dropout"]
    expected = [(m, game, steps, 1) for game, steps in (("bigfish", 6e6), ("starpilot", 4e6)) for m in methods]
    assert [(r.exp_name, r.env_id, r.total_timesteps, r.seed) for r in runs] == [*expected, ("ppo", "bigfish", 6e6, 2)]
    assert {(r.distribution_mode, r.num_levels) for r in runs} == {("hard", 500)} and runs[4].dropout == 0.075


def test_each_slice_ends_with_a_checkpoint_and_results_and_the_next_goes_on(tmp_path, monkeypatch):
    tables = []

    def write_evidence(*folders, original=reproduce.write_evidence):
        tables.append((original(*folders), pd.read_csv(tmp_path / "evidence.csv"))[1])

    monkeypatch.setattr(reproduce, "write_evidence", write_evidence)
    flags = f"--preset evidence --minutes 1e-4 --slices 2 --workers 1 -- {TINY} --total-timesteps 1e6"
    reproduce.main(["--out", str(tmp_path), *flags.split()])
    first, second = (table["global_step"].max() for table in tables)
    [folder] = (tmp_path / "runs").iterdir()
    assert (
        0 < first < second == dual.read_run(folder)["global_step"]
        and f"step {first})" in (folder / "log.txt").read_text()
    )
    assert "too short to judge" in (tmp_path / "evidence.md").read_text() and (tmp_path / "evidence.png").exists()


def test_the_verdict_needs_half_the_published_lead_on_both_kinds_of_level(tmp_path):
    """MDPO leads by 3.27 - 0.38 and 1.46 - 0.11. A made-up test return is half of the train return."""
    assert evidence.needed_lead("bigfish") == pytest.approx([1.445, 0.675])
    add_run(tmp_path, "ppo", level=[1.0], **FULL)
    add_run(tmp_path, "ppo", seed=2, level=[9.0], iterations=5, **FULL)
    add_run(tmp_path, "dualadv", level=[2.0, 3.0], **FULL)
    add_run(tmp_path, "no-attack", level=[2.4, 2.4], **FULL)
    add_run(tmp_path, "dropout", level=[9.0], iterations=9, **FULL)
    runs = find_runs(tmp_path)[0]
    rows = {row[1]: row[2:] for row in evidence.judge(runs)}
    assert rows["ppo"] == ["1", "6,000,000", "1.00", "0.50", "the baseline"]
    verdicts = [rows[method][-1] for method in ("dualadv", "no-attack", "dropout")]
    assert verdicts == ["shows the gain", "does not show the gain", "too short to judge"]
    train, test = evidence.draw(evidence.curves(runs)).axes
    lines = {(ax, line.get_label()): line.get_xydata()[-1].tolist() for ax in (train, test) for line in ax.lines}
    assert lines[test, "no-attack"] == [6e6, 1.2] and lines[train, "published: MDPO"] == [6e6, 3.27]


def test_the_dual_agents_are_also_scored_at_half_their_steps_and_at_ppos_time(tmp_path):
    """Each return is the number of its iteration. PPO takes a second for one, and the two agents take four."""
    for method, agents, seconds in (("ppo", 1, 1), ("dualadv", 2, 4)):
        path = add_run(tmp_path, method, level=[0.0] * agents, iterations=40, num_envs=1, num_steps=2) / "metrics.csv"
        iterations = np.arange(1, 41).repeat(agents)
        pd.read_csv(path).assign(train_return=iterations, elapsed_seconds=seconds * iterations).to_csv(
            path, index=False
        )
    comparison = compare(find_runs(tmp_path)[0])
    assert [[row[1], *row[3:]] for row in budgets.budget_rows(comparison) if row[2] == "train"] == [
        ["80 steps an agent", "38.50", "38.50"],
        ["80 env steps", "38.50", "19.50"],
        ["40 seconds", "38.50", "10.00"],
    ]
    comparison.runs[0].device = "another"
    assert not any("seconds" in row[1] for row in budgets.budget_rows(comparison))
