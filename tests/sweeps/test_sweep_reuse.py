"""What a sweep does with the runs that its folder already holds."""

import pandas as pd
import pytest
from helpers import ppo
from sweeps.sweep_helpers import commands_of, make_up, requests_of

from benchmark import reproduce
from benchmark.cli import UserError
from benchmark.folders.code import RELEASES
from benchmark.sweeps.plan import plan

PPO = "--preset smoke --seeds 1 --methods ppo"
ENV = "import gymnasium\ngymnasium.register('Swept-v0', 'benchmark.maze.env:Maze')\n"


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "mine.py"


@pytest.fixture
def mine(copy):
    """A sweep's flags for an unedited copy of PPO."""
    copy.write_text(ppo.SOURCE)
    return f"--preset smoke --seeds 1 --methods '{copy}'"


def append(path, line):
    path.write_text(f"{path.read_text()}{line}\n")


def test_a_new_comment_changes_nothing_but_lets_the_script_know(tmp_path, mine, copy):
    finished, unfinished = requests_of(tmp_path, f"{mine} --seeds 1 2")
    make_up(finished)
    make_up(unfinished, 256)
    assert commands_of(tmp_path, f"{mine} --seeds 1 2") == [unfinished.command]
    append(copy, '"""A docstring."""  # and a comment')
    assert commands_of(tmp_path, f"{mine} --seeds 1 2") == [[*unfinished.command, "--edited"]]


def test_keep_is_remembered_until_the_next_change(tmp_path, mine, copy):
    make_up(*requests_of(tmp_path, mine))
    for line in ("A = 1", "B = 1"):
        append(copy, line)
        plan(requests_of(tmp_path, mine), "keep", dry_run=True)
        with pytest.raises(UserError, match="mine.py has changed"):
            commands_of(tmp_path, mine)
        assert commands_of(tmp_path, mine, "keep") == []
        assert commands_of(tmp_path, mine) == []


def test_a_run_that_an_earlier_release_began_is_not_reused_unasked(tmp_path):
    released = next(version for version, name in RELEASES.items() if name == "ppo_procgen.py")
    make_up(*requests_of(tmp_path, PPO), script_versions=[released, ppo.VERSION])
    with pytest.raises(UserError, match="ppo_procgen.py has changed"):
        commands_of(tmp_path, PPO)


def test_an_edit_of_the_users_env_stops_the_sweep(tmp_path, monkeypatch):
    (tmp_path / "swept_env.py").write_text(ENV)
    monkeypatch.syspath_prepend(tmp_path)
    flags = f"{PPO} --games swept_env:Swept-v0"
    make_up(*requests_of(tmp_path, flags), 256)
    assert "--edited" not in commands_of(tmp_path, flags)[0]
    append(tmp_path / "swept_env.py", "REWARD = 100")
    with pytest.raises(UserError, match="its env has changed"):
        commands_of(tmp_path, flags)
    assert "--edited" in commands_of(tmp_path, flags, "keep")[0]


@pytest.mark.parametrize(
    ("before", "after"),
    [("", "--gamma 0.5"), ("--gamma 0.5", ""), ("--anneal-lr", "--anneal-lr --total-timesteps 256")],
)
def test_a_run_with_other_settings_is_never_kept_and_retrain_moves_it(tmp_path, before, after):
    make_up(*requests_of(tmp_path, f"{PPO} -- {before}"))
    with pytest.raises(UserError, match="not the ones asked for"):
        commands_of(tmp_path, f"{PPO} -- {after}", "keep")
    assert len(commands_of(tmp_path, f"{PPO} -- {after}", "retrain")) == 1
    assert [path.parts[-3] for path in tmp_path.glob("*/*/metrics.csv")] == ["replaced"]


def test_a_diverged_run_is_counted_and_is_neither_trained_again_nor_evaluated(tmp_path, capsys):
    make_up(*requests_of(tmp_path, PPO), 0, diverged=256)
    assert commands_of(tmp_path, PPO, evaluate=True) == []
    assert "0 to train, 0 finished, 1 diverged" in capsys.readouterr().out


def test_an_unfinished_run_of_an_older_format_gets_the_upgrade_command(tmp_path):
    folder = make_up(*requests_of(tmp_path, PPO), 256, format_version=4)
    with pytest.raises(UserError, match=f"benchmark.upgrade_run {folder}"):
        commands_of(tmp_path, PPO, "keep")


def test_finished_runs_are_evaluated_too_and_only_the_named_script_is_trusted(tmp_path, mine, copy):
    [request] = requests_of(tmp_path, mine)
    evaluation = [request.command[0], "-m", "benchmark.evaluate", str(request.run_dir), "--robustness", "--trust"]
    assert commands_of(tmp_path, mine, evaluate=True) == [request.command, evaluation]
    make_up(request)
    assert commands_of(tmp_path, mine, evaluate=True) == [evaluation]
    append(copy, "A = 1")
    assert commands_of(tmp_path, mine, "keep", evaluate=True) == [evaluation[:-1]]
    (request.run_dir / "evaluation.json").write_text('{"robustness": true, "global_step": 512}')
    assert commands_of(tmp_path, mine, evaluate=True) == []


@pytest.mark.slow
def test_a_longer_run_is_scored_at_the_sweeps_length(tmp_path):
    flags = "--num-envs 2 --num-steps 4 --update-epochs 1 --no-cuda --total-timesteps"
    [longer] = requests_of(tmp_path, f"{PPO} -- {flags} 160")
    make_up(longer, columns={"test_return": [3.0] * 2 + [9.0] * 18})
    reproduce.main([*PPO.split(), "dropout", "--out", str(tmp_path), "--", *flags.split(), "16"])
    scores = pd.read_csv(tmp_path / "returns.csv").query("measure == 'final' and split == 'test'").set_index("method")
    assert scores["steps"].to_dict() == {"ppo": 16, "dropout": 16}
    assert scores.loc["ppo", "mean"] == 3
