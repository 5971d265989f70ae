"""Run folders of every released format open. Each holds the script that wrote it, which serves as the reference."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch
from released.folders import stored, todays, unpacked, upgrade, upgraded
from released.make import COSTS, HERE, LOSSES, MAZE, RUNS, read_columns, train

from benchmark import evaluate
from benchmark.cli import UserError
from benchmark.folders.code import import_script
from benchmark.folders.formats import read_config

pytestmark = pytest.mark.slow
LOGGED = json.loads((HERE / "losses.json").read_text())
RESUMED = {
    1: "ppo dualadv table gaussian",
    2: "daac distill gaussian",
    3: "maze wpo costs resumed table",
    4: "dualadv distill maze costs gaussian lake levels child ucb-drac plr ppg resumed",
}
OWN_ENVS = """import gymnasium as gym, benchmark.maze.env as maze
class Unseeded(maze.Maze):
    def reset(self, *, seed=None, options=None):
        return super().reset()
gym.register("Unseeded-v0", Unseeded, max_episode_steps=8)
normalised = lambda: gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")))
gym.register("Normalised-v0", normalised)
"""


@pytest.fixture(autouse=True)
def beside_a_users_files(tmp_path, monkeypatch):
    (tmp_path / "costs.csv").write_text(COSTS)
    (tmp_path / "released_envs.py").write_text(OWN_ENVS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)


@cache
def released(version, name):
    return import_script(unpacked(version) / name / "script.py")


def comparable(columns):
    """Without MDPO's term, which the dual agents no longer log, and two distances whose logging was mended."""
    return {name: x for name, x in columns.items() if name not in ("kl_peer", "common_distance", "realised_distance")}


@pytest.mark.parametrize("name", LOSSES)
def test_a_new_run_logs_the_released_losses(name):
    module, flags = LOSSES[name]
    train(todays("distill_procgen.py" if name == "distill" else f"{module}.py"), flags, "run", 48)
    ours = read_columns("run")
    for column, values in LOGGED[name].items():
        if column != "kl_peer" or name == "distill":
            expected = pytest.approx(np.array(values, float), rel=1e-3, abs=1e-5, nan_ok=True)  # for another CPU
            assert np.array(ours[column], float) == expected, column


@pytest.mark.parametrize(("version", "name"), [(v, name) for v in RESUMED for name in RESUMED[v].split()])
def test_an_upgraded_run_resumes_as_it_would_have_with_its_own_script(tmp_path, version, name):
    theirs = stored(version, name, tmp_path / "theirs")
    flags = RUNS[name][1] if version == 1 else "--resume theirs"  # format 1 had no --resume
    steps = 64 if name == "resumed" else 48
    train(released(version, name), flags, "theirs", steps)

    script = upgraded(version, name, tmp_path / "ours")
    train(script, "--resume ours", "ours", steps)
    assert comparable(read_columns("ours")) == comparable(read_columns(theirs))

    read, written = read_config(theirs), read_config(tmp_path / "ours")
    assert read["settings"].keys() == written["settings"].keys()
    assert read["settings"].get("augmentations") == written["settings"].get("augmentations")
    for key in ("algorithm", "tasks", "spaces"):
        assert read.get(key) == written.get(key)


@pytest.mark.parametrize(
    ("version", "name", "flags"),
    [
        (2, "dualadv", f"{MAZE} --alpha 0 --no-channels-last"),
        (3, "table", "--env-id FrozenLake-v1 --cost-matrix costs.csv"),
        (4, "gaussian", "--env-id released_envs:Normalised-v0"),
    ],
)
def test_so_does_a_run_with_rarer_settings(tmp_path, version, name, flags):
    train(released(version, name), f"{RUNS[name][1]} {flags}", "theirs", 16)
    upgrade(shutil.copytree("theirs", tmp_path / "ours"))
    train(released(max(version, 3), name), "--resume theirs", "theirs", 32)
    train(todays(f"{RUNS[name][0]}.py"), "--resume ours", "ours", 32)
    assert comparable(read_columns("ours")) == comparable(read_columns("theirs"))


@pytest.mark.parametrize(("version", "name"), [(2, "maze"), (4, "upgraded")])
def test_a_maze_run_of_format_2_resumes_as_under_format_3(tmp_path, version, name):
    """Its own release took a time limit for an end."""
    stored(2, "maze", tmp_path / "theirs")
    train(released(3, "maze"), "--resume theirs", "theirs", 48)
    train(upgraded(version, name, tmp_path / "ours"), "--resume ours", "ours", 48)
    assert read_columns("ours") == read_columns("theirs")


@pytest.mark.parametrize(
    ("version", "name", "step"),
    [(1, "gaussian", None), (2, "maze", 16), (3, "resumed", 16), (3, "costs", None), (4, "lake", 16)],
)
def test_load_policy_gives_the_weights_that_a_run_had(tmp_path, version, name, step):
    state = torch.load(unpacked(version) / name / (f"networks/{step}.pt" if step else "checkpoint.pt"))
    weights = state["agent"] if "agent" in state else state["agents"][0]["network"]
    policy = upgraded(version, name, tmp_path / "run").load_policy("run", step)
    torch.testing.assert_close(dict(policy.network.state_dict()), dict(weights), rtol=0, atol=0)


def test_a_run_of_format_3_on_an_own_env_without_levels_needs_trust_and_then_resumes(tmp_path, capsys):
    train(released(3, "maze"), f"{RUNS['ppo'][1]} --env-id released_envs:Unseeded-v0", "run", 16)
    with pytest.raises(UserError):
        upgrade(tmp_path / "run")
    assert "add --trust" in capsys.readouterr().err

    upgrade(tmp_path / "run", trust=True)
    train(todays("ppo_procgen.py"), "--resume run", "run", 32)
    assert read_columns("run")["global_step"] == [16, 32]


@pytest.mark.parametrize(("version", "name"), [(2, "maze"), (3, "costs")])
def test_a_run_plays_the_same_episodes_before_and_after_its_upgrade(tmp_path, version, name):
    old = stored(version, name, tmp_path / "old")
    upgraded(version, name, tmp_path / "new")
    evaluate.main(evaluate.Args([old, tmp_path / "new"], episodes=2, cuda=False))
    assert (tmp_path / "new/episodes.csv").read_text() == (old / "episodes.csv").read_text()


def test_the_blind_control_stays_blind(tmp_path):
    policy = upgraded(4, "blind", tmp_path / "run").load_policy("run")
    logits, _ = policy.network(torch.randint(256, (2, 8, 8, 3), dtype=torch.uint8))
    assert logits[0].equal(logits[1])
