"""Each side of a run is labelled and normalised by its own task, and different tasks are never pooled."""

import json

import pytest
from fake_runs import add_run, edit_config
from helpers import edited, ppo, train
from report_helpers import compared, finals, read

from benchmark.analysis import aggregates, tables
from benchmark.analysis.runs import find_runs

EASY_TO_HARD = {"distribution_mode": "easy", "test_env_options": {"distribution_mode": "hard"}}


def test_each_side_is_normalised_and_labelled_by_its_own_task(tmp_path):
    add_run(tmp_path, game="starpilot", level=[20.0], **EASY_TO_HARD)
    comparison = compared(tmp_path)
    assert finals(comparison, "ppo", "train", "normalised_final") == pytest.approx([(20 - 2.5) / (64 - 2.5)])
    assert finals(comparison, "ppo", "test", "normalised_final") == pytest.approx([(10 - 1.5) / (35 - 1.5)])
    assert "trained on 500 easy levels, tested on all hard levels" in comparison.protocol


def test_two_modes_have_no_gap(tmp_path):
    add_run(tmp_path, level=[20.0], **EASY_TO_HARD)
    summary = tables.summary_table(compared(tmp_path))
    assert summary.rows[1] == ["ppo", "10.00", "20.00", "two scales"]
    assert "Two scales: the training and test tasks have different ranges" in summary.caption


@pytest.mark.parametrize(
    "other",
    [
        {"distribution_mode": "easy"},
        {"start_level": 7},
        {"env_options": {"use_backgrounds": False}},
        {"test_env_options": {"use_backgrounds": False}},
        {"test_env_options": {"start_level": 500}},
        {"test_env_options": {"distribution_mode": "easy"}},
    ],
)
@pytest.mark.parametrize("game", ["bigfish", "coinrun"], ids=["one game", "two games"])
def test_runs_of_one_name_on_two_tasks_are_two_methods(tmp_path, other, game):
    add_run(tmp_path, seed=1)
    add_run(tmp_path, game=game, seed=2, **other)
    assert len(compared(tmp_path).methods) == 2


def test_two_spellings_of_one_task_are_one_method(tmp_path):
    add_run(tmp_path, seed=1)
    add_run(tmp_path, seed=2, env_options={"use_backgrounds": True}, test_env_options={"distribution_mode": "hard"})
    assert compared(tmp_path).methods == ["ppo"]


def test_a_run_that_stored_no_tasks_has_those_of_its_flags(tmp_path):
    add_run(tmp_path, seed=1, num_levels=7)
    path = add_run(tmp_path, seed=2, num_levels=7) / "config.json"
    config = json.loads(read(path))
    del config["tasks"], config["settings"]["env_options"], config["settings"]["test_env_options"]
    path.write_text(json.dumps(config))
    assert compared(tmp_path).protocol == "163,840 steps, trained on 7 hard levels, tested on all hard levels, 2 seeds"


@pytest.mark.slow
def test_a_task_that_a_copy_changed_in_its_code_is_labelled(tmp_path):
    copy = edited(ppo, tmp_path, ("make_games(train, test)", "make_games(train, test, use_backgrounds=False)"))
    train(copy, tmp_path / "run")
    assert "trained on 500 hard levels with use_backgrounds=False" in compared(tmp_path).protocol


def test_methods_on_other_test_tasks_are_labelled_and_not_ranked(tmp_path):
    add_run(tmp_path, "ppo")
    add_run(tmp_path, "daac", level=[8.0], test_env_options={"start_level": 500, "num_levels": 100})
    comparison = compared(tmp_path)
    summary = tables.summary_table(comparison)
    assert [row[0] for row in summary.rows[1:]] == [
        "ppo (tested on all hard levels)",
        "daac (tested on 100 hard levels from level 500)",
    ]
    assert summary.bold == [(2, 2)]  # the train return alone
    assert aggregates.improvement_table(comparison, "final").rows[2][3:] == ["other task", "1.00"]


@pytest.mark.parametrize("task", [{"distribution_mode": "extreme"}, {"env_options": {"use_sequential_levels": True}}])
def test_a_task_without_a_published_range_is_not_normalised(tmp_path, task):
    add_run(tmp_path, game="starpilot", **task)
    assert compared(tmp_path).shared_games == []


def test_a_task_that_cannot_be_is_an_unreadable_run(tmp_path):
    edit_config(add_run(tmp_path), tasks={"train": {"game": "bigfish"}})
    _, [error] = find_runs(tmp_path)
    assert "is not a run's settings" in error
