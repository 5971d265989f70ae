"""Which runs are one method, and what the report says is missing or unequal."""

import numpy as np
import pytest
from fake_runs import add_run, edit_config, edit_log
from helpers import after, daac, edited, ppo, train
from report_helpers import SIZE, compared, finals, warnings_of, write

from benchmark.analysis import budgets, page
from benchmark.analysis.comparison import compare
from benchmark.analysis.runs import find_runs
from benchmark.folders.code import releases
from benchmark.folders.syntax import sha256

ARGS = "    # --- PPO\n"
FLIPPED = ppo.SOURCE.replace('"policy_loss": -torch.minimum', '"policy_loss": torch.minimum')
REWORDED = ppo.SOURCE.replace("Adam's learning rate", "The step size") + "# a comment\n"


def trained_by(run, *sources, script="ppo_procgen.py"):
    """As if these versions of a script had trained the run, one after another."""
    for number, source in enumerate(sources):
        (run / f"script.{number}.py").write_bytes(source.encode())
    edit_config(run, script=script, script_versions=[sha256(source) for source in sources])


@pytest.mark.parametrize(
    ("odd_one", "warning", "iterations"),
    [
        (dict(seed=2, iterations=7), "cuts 1 run of up to 163,840 steps to 114,688", 7),
        (dict(seed=2, iterations=2), "left out: it is unfinished or too short", 10),
        (dict(seed=2, total_timesteps=20 * SIZE), "unfinished: 163,840 of 327,680", 10),
        (dict(seed=1), "repeats the seed", 10),
        (dict(seed=2, gamma=0.9), "differ in gamma, so they are shown apart", 10),
        (dict(game="maze", gamma=0.9), "differ in gamma, so they are shown apart", 10),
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


def test_equal_runs_get_no_warning(tmp_path):
    add_run(tmp_path, seed=1)
    add_run(tmp_path, seed=2, track=True, checkpoint_interval=1.0)
    assert compared(tmp_path).warnings == []


def test_an_expected_method_without_any_run_is_flagged(tmp_path):
    add_run(tmp_path)
    comparison = compare(find_runs(tmp_path)[0], expected=[("ppo", "bigfish", 1), ("daac", "bigfish", 1)])
    assert comparison.warnings == ["Missing: daac on bigfish, seed 1."]


@pytest.mark.parametrize(("starts", "counted"), [((1000, 1001), 9), ((1001, 1000), 1)])
def test_of_two_equal_runs_the_newer_counts(tmp_path, starts, counted):
    for level, started in zip((1.0, 9.0), starts):
        edit_config(add_run(tmp_path, level=[level]), started=started)
    comparison = compared(tmp_path)
    assert finals(comparison, "ppo", "train") == [counted]
    assert "which is newer" in comparison.warnings[0]


def test_daacs_settings_by_game_leave_it_one_method(tmp_path):
    add_run(tmp_path, "daac", "bigfish", value_freq=32)
    add_run(tmp_path, "daac", "coinrun", value_freq=1)
    add_run(tmp_path, "daac", "plunder", value_freq=8)
    comparison = compared(tmp_path)
    assert comparison.methods == ["daac"]
    assert "| value_freq | 1, 32, 8 (by game) |" in page.settings_section(comparison)[-1]

    add_run(tmp_path, "daac", "plunder", seed=2, value_freq=1)
    assert len(compared(tmp_path).methods) == 3


def test_short_episodes_do_not_weigh_more_in_the_whole_run_mean(tmp_path):
    run = add_run(tmp_path, iterations=20)
    edit_log(run, train_return=[0] * 10 + [10] * 9 + [20], train_episodes=[1000] * 10 + [3] * 9 + [1])
    comparison = compared(tmp_path)
    assert finals(comparison, "ppo", "train", "whole_run") == [110 / 20]
    assert finals(comparison, "ppo", "train") == [(3 * 10 + 20) / 4]


def test_the_agents_of_a_run_count_as_one_seed(tmp_path):
    add_run(tmp_path, "dualadv", level=[8.0, 24.0])
    [scores] = compared(tmp_path).normalised("dualadv", "train")
    assert scores.tolist() == pytest.approx([16 / 40])


def test_the_dual_agents_are_also_scored_at_half_their_steps_and_at_ppos_time(tmp_path):
    """Each return is the number of its iteration. PPO takes a second for one, and the two agents take four."""
    for method, agents, seconds in (("ppo", 1, 1), ("dualadv", 2, 4)):
        run = add_run(tmp_path, method, level=[0.0] * agents, iterations=40, num_envs=1, num_steps=2)
        iterations = np.arange(1, 41).repeat(agents)
        edit_log(run, train_return=iterations, elapsed_seconds=seconds * iterations)
    comparison = compared(tmp_path)
    assert [[row[1], *row[3:]] for row in budgets.budget_rows(comparison) if row[2] == "train"] == [
        ["80 steps an agent", "38.50", "38.50"],
        ["80 env steps", "38.50", "19.50"],
        ["40 seconds", "38.50", "10.00"],
    ]

    comparison.runs[0].device = "another"
    assert not any("seconds" in row[1] for row in budgets.budget_rows(comparison))


# ------------------------------------------------------------------------------------------------------------- code


@pytest.mark.parametrize("source", [FLIPPED, ppo.SOURCE], ids=["edited", "unedited"])
def test_a_copy_of_ppo_is_not_the_baseline(tmp_path, source):
    trained_by(add_run(tmp_path, "my_ppo"), source, script="my_ppo.py")
    assert compared(tmp_path).baseline is None
    add_run(tmp_path, "ppo_procgen")
    assert compared(tmp_path, methods=("my_ppo", "ppo_procgen")).baseline == "ppo_procgen"


def test_ppos_script_is_not_the_baseline_once_it_is_edited(tmp_path):
    trained_by(add_run(tmp_path, "ppo"), FLIPPED)
    assert compared(tmp_path).baseline is None
    assert compared(tmp_path, baseline="PPO").baseline == "ppo"


def test_of_two_methods_from_ppos_script_the_plainer_is_the_baseline(tmp_path):
    add_run(tmp_path, "dropout", dropout=0.1)
    add_run(tmp_path, "plain")
    assert compared(tmp_path).baseline == "plain"


def test_a_run_that_two_codes_trained_is_flagged(tmp_path):
    trained_by(add_run(tmp_path), ppo.SOURCE, FLIPPED)
    assert warnings_of(tmp_path) == "ppobigfish10 was trained by more than one version of its script's code."


def test_seeds_that_two_codes_trained_are_flagged(tmp_path):
    add_run(tmp_path, seed=1)
    trained_by(add_run(tmp_path, seed=2), FLIPPED)
    assert warnings_of(tmp_path) == "The runs of ppo were trained by different versions of its script's code."


def test_methods_from_two_versions_of_one_file_are_flagged(tmp_path):
    add_run(tmp_path, "ppo")
    trained_by(add_run(tmp_path, "dropout"), FLIPPED)
    assert warnings_of(tmp_path) == "dropout, ppo were trained by different versions of the code in ppo_procgen.py."


def test_comments_and_an_upgrade_of_our_script_are_not_flagged(tmp_path):
    oldest = next(release for release in releases() if release.script == "ppo_procgen.py")
    trained_by(add_run(tmp_path, seed=1), ppo.SOURCE, REWORDED)
    edit_config(add_run(tmp_path, seed=2), script_versions=[oldest.sha256, ppo.VERSION])
    assert warnings_of(tmp_path) == ""


@pytest.mark.slow
def test_runs_from_before_and_after_a_new_flag_are_one_method(tmp_path):
    copy = edited(ppo, tmp_path, after(ARGS, "extra_coef: float = 0.25"))
    train(ppo, tmp_path / "old", "--exp-name mine --seed 1")
    train(copy, tmp_path / "new", "--exp-name mine --seed 2")
    assert compared(tmp_path).methods == ["mine"]
    assert "different versions of its script" in warnings_of(tmp_path)

    train(copy, tmp_path / "other", "--exp-name mine --seed 3 --extra-coef 1")
    assert compared(tmp_path).methods == ["mine [extra_coef=0.25]", "mine [extra_coef=1.0]"]


@pytest.mark.slow
def test_a_copys_flags_may_have_the_names_of_another_scripts(tmp_path):
    own = "alpha: float = -1", "attack_coef: float = 2", "algorithm: str = 'mine'", "algo: int = 3"
    train(edited(daac, tmp_path, after(ARGS, *own)), tmp_path / "run")
    text = write(tmp_path).page
    assert "| mine | DAAC | 1 |" in text
    assert "algorithm = daac" in text
    assert "--algorithm = mine" in text
