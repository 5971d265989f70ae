"""From evaluate.py's files to the table and the figure."""

import json

import pandas as pd
import pytest
from fake_runs import SIZE, add_run
from report_helpers import write

pytestmark = pytest.mark.slow
EASY = "distribution_mode=easy"
PLAIN = "use_backgrounds=False"


def evaluate(run, game, returns, name="evaluation", step=10 * SIZE):
    """Two agents, whose returns lie 1 below and 1 above those given. The first condition is the test task."""
    ranges = {"bigfish": {"easy": (1, 40), "hard": (0, 40)}, "maze": {"easy": (5, 10), "hard": (4, 10)}}[game]
    agents = []
    for agent, offset in ((1, -1), (2, 1)):
        entry = {"agent": agent, "game": game, "returns": {}, "normalised_returns": {}, "entropy": {"value": 2}}
        for own, value in returns.items():
            low, high = ranges["easy" if own == EASY else "hard"]
            entry["returns"][own] = {"value": value and value + offset}
            entry["normalised_returns"][own] = {"value": value and (value + offset - low) / (high - low)}
        agents.append(entry | {"policy_shift": {"assets": {"kl": {"value": agent}}, "background": None}})
    result = {"global_step": step, "test_condition": next(iter(returns)), "conditions": {}, "agents": agents}
    (run / f"{name}.json").write_text(json.dumps(result))


def test_conditions_are_averaged_over_seeds_and_then_over_games(tmp_path):
    for seed, unseen in ((1, 10), (2, 30)):
        run = add_run(tmp_path, "dualadv", "bigfish", seed, level=[1, 1])
        evaluate(run, "bigfish", {"unseen": unseen, EASY: 14, PLAIN: 8})
        evaluate(run, "bigfish", {"restrict_themes=True": 4, "train": 9}, "evaluation-restrict_themes=True")
        evaluate(add_run(tmp_path, "dualadv", "maze", seed, level=[1, 1]), "maze", {"unseen": 7, EASY: 10, PLAIN: None})
    written = write(tmp_path)
    table = pd.read_csv(tmp_path / "robustness.csv").set_index(["game", "condition"])
    assert table.loc["bigfish", "unseen"][["value", "low", "high", "seeds"]].tolist() == [20, 10, 30, 2]
    expected = {"unseen": 0.5, EASY: (1 / 3 + 1) / 2, PLAIN: 0.2, "restrict_themes=True": 0.1}
    expected |= {"asset shift": 1.5, "entropy": 2}
    assert table["value"]["normalised"].dropna().to_dict() == pytest.approx(expected, abs=1e-4)
    assert f"| {PLAIN} | no effect |" in written.page
    assert "| background shift | no effect |" in written.page
    assert f"| {PLAIN} (1 of 2 games) | 0.200" in written.page
    assert written.figures["robustness"].axes[0].lines[0].get_xdata() == pytest.approx([0.5])


def test_an_evaluation_of_an_earlier_release_or_of_another_step_is_named_and_not_pooled(tmp_path):
    (add_run(tmp_path, seed=1) / "evaluation.json").write_text(json.dumps({"global_step": 10 * SIZE, "agents": []}))
    evaluate(add_run(tmp_path, seed=2), "bigfish", {"unseen": 30}, step=5 * SIZE)
    evaluate(add_run(tmp_path, seed=3), "bigfish", {"unseen": 6})
    page = write(tmp_path).page
    assert "| unseen | 6.000 (n=1) |" in page
    assert "run0/evaluation.json is left out: an earlier release" in page
    assert "run1/evaluation.json is left out: it is of step 81,920." in page
