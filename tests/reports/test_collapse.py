"""The rule that names a run which ended far below its best, on raw and noisy curves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fake_runs import add_run, edit_log
from report_helpers import SIZE, compared, finals, warnings_of
from simulated_curves import SPARSE_GAMES, healthy_log, simulate

from benchmark.analysis import openai
from benchmark.analysis.collapse import fell_from_best

MOST_FALSE_ALARMS = 0.001  # a share of healthy curves, fixed before the rule was first measured
FALL = [0.0] * 10 + [8.0] * 10 + [2.0] * 10


def log_of(returns):
    return pd.DataFrame({"train_return": returns, "train_episodes": 1})


def noisy(corners, seed, deviation=0.6, length=40):
    places = np.linspace(0, len(corners) - 1, length)
    noise = np.random.default_rng(seed).normal(0, deviation, length)
    return log_of(np.interp(places, range(len(corners)), corners) + noise)


@pytest.mark.slow
def test_healthy_runs_on_sparse_games_are_not_named():
    named = []
    for number, game in enumerate(SPARSE_GAMES):
        for iterations, seeds in {15: 100, 40: 100, 200: 50, 3051: 6}.items():  # the last is 50M steps
            logs = [healthy_log(game, 1 + seed % 3, iterations, [number, seed]) for seed in range(seeds)]
            named += [bool(fell_from_best(log)) for log in logs]
    assert np.mean(named) <= MOST_FALSE_ALARMS


@pytest.mark.parametrize("iterations", [40, 100, 500])
@pytest.mark.parametrize("curve", [[1, 8, 8, 1, 1], [1, 8, 8, 8, 8, 8, 8, 1, 1]], ids=["early", "late"])
def test_a_sparse_run_that_loses_what_it_learned_is_named(curve, iterations):
    assert all(fell_from_best(simulate(curve, iterations, seed)) for seed in range(5))


def test_one_lucky_iteration_is_no_best():
    assert fell_from_best(log_of([0] * 9 + [0.04] + [0] * 5)) is None


@pytest.mark.parametrize(
    "corners",
    [
        pytest.param([2, 8, 10, 10, 10], id="solved"),
        pytest.param([0.5, 6, 8, 6, 8], id="a dip"),
        pytest.param([0, 3, 3, 0, 0, 5, 10], id="forgoes a quick reward"),
        pytest.param([1, 10, 10, 7, 7], id="keeps most"),
        pytest.param([10, 4, 4, 4, 4], id="the first episodes to end are the won ones"),
        pytest.param([1, 1], id="never learns"),
        pytest.param([20, 23, 23, 20, 20], id="loses a small rise"),
    ],
)
def test_these_are_not_named(corners):
    assert not any(fell_from_best(noisy(corners, seed, 0.2)) for seed in range(5))


@pytest.mark.parametrize("corners", [[0.5, 4, 8, 8, 2, 2], [-500, -90, -90, -500, -500]])
def test_a_lost_return_is_named(corners):
    assert all(fell_from_best(noisy(corners, seed)) for seed in range(5))


@pytest.mark.parametrize(
    ("attack_coef", "agent", "named"), [(0.1, 1, True), (0.1, 2, True), (1, 1, True), (1, 2, False)]
)
def test_real_collapses_are_named(attack_coef, agent, named):
    """From the maze preset's settings with --attack-divergence kl --update-order alternate, seed 1.

    The last agent fell from 2.08 to 1.36, which is under half. Its run is named for the other agent.
    """
    runs = pd.read_csv(Path(__file__).with_name("real_collapses.csv"))
    rows = runs[(runs["attack_coef"] == attack_coef) & (runs["agent"] == agent)]
    assert bool(fell_from_best(rows)) == named


def test_a_high_start_is_a_best_only_for_a_rigid_policy_that_has_not_recovered():
    assert fell_from_best(noisy([10, 2, 2, 2], 0, 0.2).assign(entropy=0.01))
    assert not fell_from_best(noisy([10, 2, 2, 2], 0, 0.2).assign(entropy=1.0))
    assert not fell_from_best(noisy([12, 1, 1, 4, 4], 0, 0.2).assign(entropy=0.01))


def test_the_words_give_the_best_and_the_last_tenth():
    assert fell_from_best(log_of(FALL)) == "its train return fell from 8.00 to 2.00"


def test_none_of_openais_runs_is_named():
    logs = [run.assign(train_episodes=1) for _, run in openai.read("first_million").groupby(["env_id", "run"])]
    logs += [log_of(curve) for curve in openai.read("returns").loc[:, "1":].to_numpy()]
    assert not any(map(fell_from_best, logs))


def test_the_report_names_the_run_and_scores_what_it_logged(tmp_path):
    edit_log(add_run(tmp_path, iterations=30), train_return=FALL)
    comparison = compared(tmp_path)
    assert comparison.warnings == [
        "ppobigfish10 ended far below its best, at 491,520 steps: its train return fell from 8.00 to 2.00."
    ]
    assert finals(comparison, "ppo", "train") == [2]


def test_either_agent_can_be_the_one(tmp_path):
    returns = np.column_stack([np.full(30, 8.0), FALL])
    edit_log(add_run(tmp_path, "dualadv", level=[0, 0], iterations=30), train_return=returns.flatten())
    assert "ended far below its best" in warnings_of(tmp_path)


def test_plr_is_judged_by_its_test_return(tmp_path):
    run = add_run(tmp_path, "plr", iterations=30)
    edit_log(run, train_return=FALL)
    assert warnings_of(tmp_path) == ""
    edit_log(run, test_return=FALL)
    assert "its test return fell" in warnings_of(tmp_path)


def test_a_run_that_the_old_rule_stopped_is_unfinished_and_is_not_filled_in(tmp_path):
    add_run(tmp_path, seed=1, level=[8.0], iterations=100)
    edit_log(add_run(tmp_path, seed=2, iterations=30, total_timesteps=100 * SIZE), train_return=FALL)
    comparison = compared(tmp_path)
    assert comparison.steps == 100 * SIZE
    assert finals(comparison, "ppo", "train") == [8]
    assert "ppobigfish21 is left out: it is unfinished" in " ".join(comparison.warnings)
    assert "ppobigfish21 ended far below its best" in " ".join(comparison.warnings)
