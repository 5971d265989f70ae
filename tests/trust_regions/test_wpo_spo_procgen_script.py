"""Runs of wpo_spo_procgen.py: its named costs, its log and its place in the report."""

import numpy as np
import pytest
import torch
from helpers import make_agent, make_args, pixel_wpo, train

from benchmark.analysis.runs import read_run

ZERO_ONE = 1 - np.eye(4)
ON_MAZE = "--env-id benchmark.maze.env:HarmlessMaze-v0"


def cost_of(flags):
    agent = make_agent(pixel_wpo, flags)
    return pixel_wpo.make_cost(agent.envs.games, agent.args)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["wpo", "SPO", "kl"])
def test_a_run_logs_its_trust_region_and_is_named_by_it(algo, tmp_path):
    for row in train(pixel_wpo, tmp_path, f"--algo {algo} --delta 0.03 --min-beta 0"):
        assert float(row["target_distance"]) == pytest.approx(0.03)
        assert min(float(row[name]) for name in ("beta", "realised_distance", "common_distance")) > 0
    assert read_run(tmp_path, "").method == algo.upper()


def test_the_cost_follows_the_env_and_the_flag():
    np.testing.assert_array_equal(cost_of(ON_MAZE), ZERO_ONE)
    np.testing.assert_array_equal(cost_of("--cost Zero_One"), 1 - np.eye(15))
    assert cost_of("--env-id benchmark.maze.env:StickMaze-v0").equal(cost_of("--cost JOYSTICK"))


@pytest.mark.slow
def test_naming_the_default_cost_is_the_same_run(tmp_path):
    train(pixel_wpo, tmp_path, "--cost Joystick --total-timesteps 16")
    assert len(train(pixel_wpo, tmp_path)) == 2
    with pytest.raises(pixel_wpo.RunError, match="cost was None, not zero-one"):
        train(pixel_wpo, tmp_path, "--cost zero-one")


@pytest.mark.parametrize(
    ("flags", "cost"),
    [("--cost JOYSTICK", None), ("--cost zero_one", "zero-one"), (f"{ON_MAZE} --cost zero-one", None)],
)
@pytest.mark.slow
def test_validate_alone_gives_a_cost_the_spelling_that_its_run_stores(flags, cost):
    assert make_args(pixel_wpo, flags).cost == cost


def test_a_files_rows_are_the_old_actions(tmp_path):
    costs = ZERO_ONE * np.arange(16).reshape(4, 4)
    np.savetxt(tmp_path / "costs.txt", costs)
    np.testing.assert_array_equal(cost_of(f"{ON_MAZE} --cost {tmp_path / 'costs.txt'}"), costs)


def test_the_movement_is_measured_without_dropout():
    agent = make_agent(pixel_wpo, "--dropout 0.5")
    batch, _ = pixel_wpo.collect_rollout(agent, pixel_wpo.policy_step, agent.args)
    moved = pixel_wpo.movement(agent.network, batch, cost_of(""), agent.args)
    assert moved["common_distance"] < 1e-6
    assert agent.network.training


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{ON_MAZE} --cost joystick", "needs get_combos"),
        ("--cost joystik", "the cost file joystik cannot be read"),
        ("--cost four.txt", "four.txt has 4 x 4 costs, but the env has 15 actions"),
        ("--algo kl --cost zero-one", "Drop --cost"),
        ("--num-steps 1e6 --total-timesteps 2e6", "is over 2\\^27"),
        ("--delta 0", "--delta 0"),
    ],
)
@pytest.mark.slow
def test_mistakes_leave_no_folder(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("four.txt", ZERO_ONE)
    with pytest.raises(pixel_wpo.RunError, match=message):
        train(pixel_wpo, tmp_path / "run", flags)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_without_the_clip_the_network_is_fitted_to_the_target(tmp_path, monkeypatch):
    def solve(logprobs, *_):
        return torch.tensor([0.1, 0.6, 0.2, 0.1]).expand_as(logprobs), torch.zeros(()), torch.zeros(())

    monkeypatch.setattr(pixel_wpo, "solve", solve)
    train(pixel_wpo, tmp_path, f"{ON_MAZE} --update-epochs 20 --vf-coef 0 --adv-coef 0 --clip-coef 99")
    frames = torch.from_numpy(make_agent(pixel_wpo, ON_MAZE).envs.games.observe().frames)
    probs = pixel_wpo.load_policy(tmp_path).network(frames)[0].softmax(-1).mean(0)
    assert probs.tolist() == pytest.approx([0.1, 0.6, 0.2, 0.1], abs=0.05)
