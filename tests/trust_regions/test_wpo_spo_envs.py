"""wpo_spo.py's envs: their options, their normalising wrappers, and those that use the global generators."""

import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import edited, read_rows, train, wpo_spo

from wpo_spo import RunError

MAKE = "return make_env(args.env_id, limit | args.env_options | options)"
RAW = []  # every raw observation of the first Normalised-v0 env that steps


class Recorded(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.seen = []

    def observation(self, observation):
        self.seen.append(observation)
        return observation

    def step(self, action):
        if not RAW:
            RAW.append(self.seen)
        return super().step(action)


def normalised(**options):
    env = Recorded(gym.make("CartPole-v1", **options))
    return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(env))


def stacked():
    return gym.wrappers.FrameStackObservation(normalised(), 3)


class Careless(gym.Env):
    """Three steps an episode. It pays for action 1, and draws its start from NumPy's global generator."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, reseeds=""):
        self.reseeds = reseeds
        if reseeds == "once":
            torch.manual_seed(0)

    def reset(self, *, seed=None, options=None):
        self.start = np.float32([np.random.random()])
        if self.reseeds == "always":
            random.seed(0)
            np.random.seed(0)
            torch.manual_seed(0)
        return self.start, {}

    def step(self, action):
        return self.start, float(action + self.start[0]), False, False, {}


gym.register("Normalised-v0", normalised, disable_env_checker=True)
gym.register("NormalisedStack-v0", stacked, disable_env_checker=True)
gym.register("CarelessVector-v0", Careless, max_episode_steps=3, disable_env_checker=True)


def resume(folder, *flags):
    wpo_spo.train(wpo_spo.parse_args(["--resume", str(folder), "--total-timesteps", "64", *flags]))
    return read_rows(folder)


@pytest.mark.slow
def test_options_reach_the_training_env_and_resuming_keeps_them(tmp_path):
    """With Sutton and Barto's rewards an episode returns −1, however long it is."""
    train(wpo_spo, tmp_path, "--env-options sutton-barto-reward=true")
    assert {row["train_return"] for row in resume(tmp_path)} - {""} == {"-1.0"}
    with pytest.raises(RunError, match="env_options was"):
        resume(tmp_path, "--env-options", "sutton_barto_reward=False")


@pytest.mark.slow
def test_test_options_are_kept_for_the_policy_and_leave_training_alone(tmp_path):
    flags = "--env-id Pendulum-v1 --env-options g=5.0"
    rows = train(wpo_spo, tmp_path / "with", f"{flags} --test-env-options g=20.0")
    assert rows == train(wpo_spo, tmp_path / "without", flags)

    policy = wpo_spo.load_policy(tmp_path / "with")
    assert policy.make_env().unwrapped.g == 5
    assert policy.make_env(**policy.args.test_env_options).unwrapped.g == 20


def test_a_policy_refuses_options_that_change_its_spaces(tmp_path):
    train(wpo_spo, tmp_path, "--env-id FrozenLake-v1")
    with pytest.raises(RunError, match="but training has"):
        wpo_spo.load_policy(tmp_path).make_env(map_name="8x8")


@pytest.mark.parametrize("env_id", ["Normalised-v0", "NormalisedStack-v0"])
@pytest.mark.slow
def test_a_normalised_env_resumes_exactly(env_id, tmp_path, capsys):
    whole = train(wpo_spo, tmp_path / "whole", f"--env-id {env_id} --num-steps 16 --total-timesteps 160")
    train(wpo_spo, tmp_path / "parts", f"--env-id {env_id} --num-steps 16 --total-timesteps 96")
    assert resume(tmp_path / "parts", "--total-timesteps", "160") == whole
    assert "warning" not in capsys.readouterr().out


def test_a_policys_env_has_the_trained_statistics_and_keeps_them(tmp_path):
    RAW.clear()
    train(wpo_spo, tmp_path, "--env-id Normalised-v0 --total-timesteps 96")
    [trained_on] = RAW
    env = wpo_spo.load_policy(tmp_path).make_env()
    for seed in range(5):
        raw, _ = gym.make("CartPole-v1").reset(seed=seed)
        expected = (raw - np.mean(trained_on, 0)) / np.std(trained_on, 0)
        np.testing.assert_allclose(env.reset(seed=seed)[0], expected, rtol=0.01, atol=0.01)


@pytest.mark.slow
def test_a_kept_network_has_the_statistics_of_its_step(tmp_path):
    train(wpo_spo, tmp_path / "long", "--env-id Normalised-v0 --keep-every 32 --total-timesteps 64")
    train(wpo_spo, tmp_path / "short", "--env-id Normalised-v0")
    kept = wpo_spo.load_policy(tmp_path / "long", step=32).statistics
    assert kept == wpo_spo.load_policy(tmp_path / "short").statistics
    assert kept != wpo_spo.load_policy(tmp_path / "long").statistics


def test_init_from_goes_on_from_the_trained_statistics(tmp_path):
    train(wpo_spo, tmp_path / "source", "--env-id Normalised-v0")
    train(wpo_spo, tmp_path / "new", f"--env-id Normalised-v0 --init-from {tmp_path / 'source'}")
    env = wpo_spo.load_policy(tmp_path / "new").make_env()
    assert env.get_wrapper_attr("return_rms").count == pytest.approx(32, abs=0.01)  # 16 steps in each run


def test_a_policy_will_not_play_a_fresh_normalised_env(tmp_path):
    train(wpo_spo, tmp_path, "--env-id Normalised-v0")
    policy = wpo_spo.load_policy(tmp_path)
    observation, _ = gym.make("Normalised-v0").reset()
    with pytest.raises(RunError, match=r"Play the env that policy.make_env\(\) gives"):
        policy(observation)
    assert policy(policy.make_env().reset()[0]) in (0, 1)


def test_a_run_that_never_saved_its_statistics_gives_no_policy(tmp_path):
    train(wpo_spo, tmp_path, "--env-id Normalised-v0")
    state = wpo_spo.read_run(tmp_path)
    del state["statistics"]
    with pytest.raises(RunError, match="did not save what NormalizeObservation learned"):
        wpo_spo.make_policy(state, "another network")


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        f"return gym.wrappers.NormalizeObservation({MAKE.removeprefix('return ')})",
        MAKE.replace("limit |", "{'sutton_barto_reward': True} |"),
    ],
    ids=["wrapper", "option"],
)
def test_a_copy_that_changes_the_env_keeps_its_run_to_itself(line, tmp_path):
    folder = tmp_path / "run"
    copy = edited(wpo_spo, tmp_path, (MAKE, line), name="wpo_spo.py")
    train(copy, folder)
    assert copy.load_policy(folder).make_env()
    with pytest.raises(RunError, match="its env has .* and this script's"):
        wpo_spo.load_policy(folder)
    with pytest.raises(RunError, match="its env has .* and this script's"):
        resume(folder)


@pytest.mark.slow
def test_an_env_that_ignores_its_seed_repeats_and_resumes(tmp_path, capsys):
    whole = train(wpo_spo, tmp_path / "whole", "--env-id CarelessVector-v0 --total-timesteps 64")
    np.random.seed()
    train(wpo_spo, tmp_path / "parts", "--env-id CarelessVector-v0")
    assert resume(tmp_path / "parts") == whole
    assert "warning" not in capsys.readouterr().out


@pytest.mark.parametrize("reseeds", ["once", "always"])
@pytest.mark.slow
def test_an_env_that_seeds_the_global_generators_changes_nothing(reseeds, tmp_path):
    rows = train(wpo_spo, tmp_path / "seeding", f"--env-id CarelessVector-v0 --env-options reseeds={reseeds}")
    assert rows == train(wpo_spo, tmp_path / "plain", "--env-id CarelessVector-v0")


@pytest.mark.parametrize("advantage", ["q", "gae"])
def test_networks_learn_in_train_mode_and_do_all_else_in_eval_mode(advantage, tmp_path, monkeypatch):
    modes = set()
    forward = wpo_spo.MLP.forward

    def watched(self, x):
        modes.add((self.training, torch.is_grad_enabled()))
        return forward(self, x)

    monkeypatch.setattr(wpo_spo.MLP, "forward", watched)
    train(wpo_spo, tmp_path, f"--advantage {advantage}")
    assert modes == {(True, True), (False, False)}
