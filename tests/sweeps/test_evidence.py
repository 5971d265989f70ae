"""The evidence preset: its order, its verdict and its page."""

import pandas as pd
import pytest
from fake_runs import add_run
from sweeps.sweep_helpers import settings

from benchmark.analysis.runs import find_runs
from benchmark.checks import evidence

FULL = {"num_envs": 600, "num_steps": 1000}  # ten iterations make 6M steps


@pytest.fixture
def runs(tmp_path):
    """A made-up test return is half of the train return."""
    folder = tmp_path / "runs"
    folder.mkdir()
    add_run(folder, "ppo", level=[1.0], **FULL)
    add_run(folder, "ppo", seed=2, level=[9.0], iterations=5, **FULL)
    add_run(folder, "dualadv", level=[2.0, 3.0], **FULL)
    add_run(folder, "no-attack", level=[2.4, 2.4], **FULL)
    add_run(folder, "dropout", level=[9.0], iterations=9, **FULL)
    add_run(folder, "tests-easy", level=[9.0], test_env_options={"distribution_mode": "easy"}, **FULL)
    return find_runs(folder)[0]


@pytest.mark.slow
def test_more_time_adds_runs_in_the_stated_order(tmp_path):
    runs = settings(tmp_path, "--preset evidence")[:11]
    methods = ["ppo", "dualadv", "distill", "no-attack", "dropout"]
    expected = [(method, "bigfish", 6e6, 1) for method in methods]
    expected += [(method, "starpilot", 4e6, 1) for method in methods]
    expected += [("ppo", "bigfish", 6e6, 2)]
    assert [(run.exp_name, run.env_id, run.total_timesteps, run.seed) for run in runs] == expected
    assert {(run.distribution_mode, run.num_levels) for run in runs} == {("hard", 500)}
    assert runs[4].dropout == 0.075


def test_the_needed_lead_is_half_the_published_one():
    """MDPO leads by 3.27 - 0.38 and 1.46 - 0.11."""
    assert evidence.needed_lead("bigfish") == pytest.approx([1.445, 0.675])


def test_the_verdict_needs_that_lead_on_both_kinds_of_level(runs):
    rows = {row[1]: row[2:] for row in evidence.table_rows(runs)}
    assert rows.pop("ppo") == ["1", "6,000,000", "1.00", "0.50", "not judged: the baseline"]
    assert {method: row[-1] for method, row in rows.items()} == {
        "dualadv": "passes: shows the gain",
        "no-attack": "FAILS: does not show the gain",
        "dropout": "unfinished: too short to judge",
        "tests-easy": "not judged: the published curves are for another task",
    }


def test_the_figure_has_our_curves_and_the_published_ones(runs):
    train, test = evidence.draw(evidence.curves(runs)).axes
    ends = {(ax, line.get_label()): line.get_xydata()[-1].tolist() for ax in (train, test) for line in ax.lines}
    assert ends[test, "no-attack"] == [6e6, 1.2]
    assert ends[train, "published: MDPO"] == [6e6, 3.27]


@pytest.mark.slow
def test_the_page_and_its_csv(runs, tmp_path):
    assert evidence.write_report({}, tmp_path)
    assert "| bigfish | dualadv | 1 | 6,000,000 | 2.50 | 1.25 |" in (tmp_path / "evidence.md").read_text("utf-8")
    assert set(pd.read_csv(tmp_path / "evidence.csv").query("method == 'dualadv'")["train"]) == {2, 3}
