"""Which runs are one method, how they are scored, and what the report says is missing or unequal."""

import json

import numpy as np
import pytest
from fake_runs import SIZE, add_run, edit_config, edit_log
from report_helpers import compared

from benchmark.analysis import tables


def summary(folder):
    return tables.summary_table(compared(folder)).cells.T.to_dict("list")


def as_parent(run, steps):
    return json.loads((run / "config.json").read_text()) | {"global_step": steps}


@pytest.mark.parametrize(
    ("odd_one", "warning", "iterations"),
    [
        (dict(seed=2, iterations=7), "cuts 1 run of up to 163,840 steps to 114,688", 7),
        (dict(seed=2, iterations=2), "left out: it is unfinished or too short", 10),
        (dict(seed=2, total_timesteps=20 * SIZE), "unfinished: 163,840 of 327,680", 10),
        (dict(seed=1, iterations=9), "run1 is left out: it repeats the seed", 10),
        (dict(game="maze", gamma=0.9), "differ in gamma, so they are shown apart", 10),
        (dict(seed=2, l2_coef=1e-4), "differ in l2_coef", 10),
        (dict(seed=2, env_options={"use_backgrounds": False}), "differ in train_task", 10),
        (dict(seed=2, test_env_options={"start_level": 500}), "differ in test_task", 10),
        (dict(method="daac", seed=2), "Missing: ppo on bigfish, seed 2", 10),
        (dict(method="daac", num_levels=0), "different train tasks (500 hard levels; all hard levels)", 10),
        (dict(method="daac", game="maze"), "Normalised scores leave out", 10),
    ],
)
def test_missing_and_unequal_runs_are_flagged(tmp_path, odd_one, warning, iterations):
    add_run(tmp_path)
    add_run(tmp_path, **odd_one)
    comparison = compared(tmp_path)
    assert warning in " ".join(comparison.warnings)
    assert comparison.steps == iterations * SIZE


def test_what_does_not_define_a_method_gets_no_warning(tmp_path):
    add_run(tmp_path, "daac", "maze", value_freq=32)
    add_run(tmp_path, "daac", "heist", value_freq=1, track=True, new_coef=0)
    assert compared(tmp_path).warnings == []


def test_edited_code_is_flagged_and_is_no_baseline(tmp_path):
    add_run(tmp_path, "dropout", dropout=0.1, gamma=0.9)
    add_run(tmp_path, "plain")
    edit_config(add_run(tmp_path, "ppo"), script_versions=["edited"])
    edit_config(add_run(tmp_path, "ppo", seed=2), script="mine.py")
    assert "different versions of the code in mine.py, ppo_procgen.py" in compared(tmp_path).warnings[-1]
    assert compared(tmp_path).baselines == ["plain"]


def test_a_sweep_is_scored_at_the_length_that_it_asked_for(tmp_path):
    edit_log(add_run(tmp_path), train_return=np.arange(1, 11))
    add_run(tmp_path, "dropout", iterations=4)
    comparison = compared(tmp_path, {(method, "bigfish", 1): 4 * SIZE for method in ("ppo", "dropout", "daac")})
    assert list(comparison.labels) == ["ppo", "dropout"]
    assert comparison.of("ppo", "train")["final"].tolist() == [4]
    assert "Missing: daac on bigfish, seed 1." in comparison.warnings


def test_a_sweeps_shorter_run_that_is_missing_cuts_no_other(tmp_path):
    add_run(tmp_path)
    assert compared(tmp_path, {("ppo", "bigfish", 1): 10 * SIZE, ("daac", "bigfish", 1): 6 * SIZE}).steps == 10 * SIZE


@pytest.mark.parametrize("iterations", [0, 2, 7])
def test_a_run_that_diverged_is_counted_and_cuts_no_other(tmp_path, iterations):
    add_run(tmp_path, seed=1, level=[4.0])
    add_run(tmp_path, seed=2, level=[8.0])
    for method in ("ppo", "daac"):
        edit_config(add_run(tmp_path, method, seed=3, iterations=iterations), diverged=(iterations + 1) * SIZE)
    assert compared(tmp_path).steps == 10 * SIZE
    assert {label: cells[1] for label, cells in summary(tmp_path).items()} == {
        "ppo (2 of 3 seeds; 1 diverged)": "6.00 ± 2.83 (n=2)",
        "daac (0 of 1 seed; 1 diverged)": "diverged",
    }


@pytest.mark.parametrize(
    ("other", "steps", "methods"), [({}, 640, 1), ({}, 6400, 2), ({"game": "maze"}, 640, 2), ({"gamma": 0.9}, 640, 2)]
)
def test_only_runs_from_like_parents_are_seeds(tmp_path_factory, tmp_path, other, steps, methods):
    parents = tmp_path_factory.mktemp("parents")
    edit_config(add_run(tmp_path, seed=1, init_from="a"), parent=as_parent(add_run(parents, seed=1), 640))
    edit_config(add_run(tmp_path, seed=2, init_from="b"), parent=as_parent(add_run(parents, seed=2, **other), steps))
    assert len(compared(tmp_path).labels) == methods


@pytest.mark.parametrize(("history", "methods"), [("a", 1), ("b", 2), ("ba", 2)])
def test_only_runs_on_one_version_of_an_env_are_seeds(tmp_path, history, methods):
    edit_config(add_run(tmp_path, seed=1), env_versions=[{"my_env": "a"}])
    edit_config(add_run(tmp_path, seed=2), env_versions=[{"my_env": version} for version in history])
    assert len(compared(tmp_path).labels) == methods


@pytest.mark.parametrize(("first_length", "methods"), [(10, 1), (5, 2), (8, 2)])
def test_a_run_that_was_annealed_twice_is_another_method(tmp_path, first_length, methods):
    done = np.arange(10)
    edit_log(add_run(tmp_path, seed=1, anneal_lr=True), learning_rate=5e-4 * (1 - done / 10))
    lengths = np.where(done < first_length, first_length, 10)
    edit_log(add_run(tmp_path, seed=2, anneal_lr=True), learning_rate=5e-4 * (1 - done / lengths))
    assert len(compared(tmp_path).labels) == methods


@pytest.mark.parametrize(
    ("settings", "cells"),
    [
        (dict(test_env_options={"start_level": 499, "num_levels": 100}), ["2.00", "4.00", "seen levels"]),
        (dict(test_env_options={"start_level": 500, "num_levels": 100}), ["2.00", "4.00", "2.00"]),
        (dict(test_env_options={"distribution_mode": "easy"}), ["2.00", "4.00", "two scales"]),
        (dict(method="plr"), ["2.00", "not comparable", "not comparable"]),
    ],
)
def test_a_score_that_would_mislead_is_withheld(tmp_path, settings, cells):
    add_run(tmp_path, **settings)
    assert list(summary(tmp_path).values()) == [cells]


def test_each_side_is_normalised_by_its_own_task_and_other_tasks_are_not_ranked(tmp_path):
    add_run(tmp_path, "ppo", "starpilot", level=[20.0], distribution_mode="easy")
    hard = {"distribution_mode": "hard"}
    add_run(tmp_path, "daac", "starpilot", level=[20.0], distribution_mode="easy", test_env_options=hard)
    comparison = compared(tmp_path)
    assert comparison.normalised("daac", "train") == [pytest.approx([(20 - 2.5) / (64 - 2.5)])]
    assert comparison.normalised("daac", "test") == [pytest.approx([(10 - 1.5) / (35 - 1.5)])]
    assert comparison.normalised("ppo", "gap") == [pytest.approx([(20 - 10) / (64 - 2.5)])]
    assert list(tables.aggregates(comparison, "test"))[-1]["text"] == "other task"
    assert list(tables.aggregates(comparison, "train"))[-1]["text"] == "0.500"


def test_rows_weigh_by_their_episodes_and_bins_weigh_the_same(tmp_path):
    run = add_run(tmp_path, iterations=20)
    edit_log(run, train_return=[0] * 10 + [10] * 9 + [20], train_episodes=[1000] * 10 + [3] * 9 + [1])
    scores = compared(tmp_path).of("ppo", "train")
    assert scores["whole_run"].tolist() == [110 / 20]
    assert scores["final"].tolist() == [(3 * 10 + 20) / 4]


def test_two_agents_are_one_seed_and_are_also_scored_at_half_their_steps(tmp_path):
    edit_log(add_run(tmp_path, iterations=40), train_return=np.arange(1, 41))
    run = add_run(tmp_path, "dualadv", level=[0, 0], iterations=40)
    edit_log(run, train_return=np.arange(1, 41).repeat(2) + np.tile([0, 1], 40))
    comparison = compared(tmp_path)
    assert comparison.normalised("dualadv", "train") == [pytest.approx([39 / 40])]
    cells = tables.games_table(comparison, "equal_steps", "train").cells
    assert cells.loc["bigfish"].to_dict() == {"ppo": "38.50", "dualadv": "20.00"}


def test_a_cost_file_counts_by_its_numbers_and_not_by_its_name(tmp_path):
    for seed, (path, cost) in enumerate([("costs.csv", 1), ("moved.csv", 1), ("costs.csv", 2)]):
        add_run(tmp_path, "wpo", seed=seed, cost=path, file_costs={path: [[0, cost], [cost, 0]]})
    methods = {run.seed: run.method for run in compared(tmp_path).runs}
    assert methods[0] == methods[1]
    assert methods[0] != methods[2]
