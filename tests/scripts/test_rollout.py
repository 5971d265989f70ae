"""Envs, sampling and advantages. test_single_file.py holds these definitions identical in all Procgen scripts."""

import numpy as np
import pytest
import torch
from helpers import make_agent, make_args, ppo
from scipy import stats


@pytest.mark.parametrize("seed", range(5))
def test_gae_is_a_weighted_mean_of_n_step_returns(seed):
    rng = np.random.default_rng(seed)
    rewards = rng.normal(size=(9, 3))
    values = rng.normal(size=(10, 3))
    dones = rng.random((9, 3)) < 0.25
    gamma, lam = rng.uniform(0.5, 1, 2)
    expected = np.zeros((9, 3))
    for t, env in np.ndindex(9, 3):
        end = next((u for u in range(t, 9) if dones[u, env]), 8)
        for u in range(t, end + 1):
            tail = 0 if dones[u, env] else gamma ** (u + 1 - t) * values[u + 1, env]
            n_step = sum(gamma ** (k - t) * rewards[k, env] for k in range(t, u + 1)) + tail
            expected[t, env] += lam ** (u - t) * (1 if u == end else 1 - lam) * (n_step - values[t, env])
    np.testing.assert_allclose(ppo.gae(rewards, values, dones, gamma, lam), expected, atol=1e-12)


@pytest.mark.parametrize(("flags", "discount"), [("--gamma 0.9", 0.9), ("", 0.99), ("--reward-gamma 1", 0.999)])
def test_rewards_are_scaled_by_the_deviation_of_all_discounted_returns_so_far(flags, discount):
    rng = np.random.default_rng(0)
    rewards = rng.normal(1, 3, (90, 2))
    dones = rng.random((90, 2)) < 0.1
    rewards[-1] = 1e4, 0
    envs = make_agent(ppo, flags).envs
    scaled = np.concatenate([envs.scale_rewards(rewards[part], dones[part]) for part in (slice(20), slice(20, None))])
    seen = []
    running = np.zeros(2)
    expected = []
    for reward, done in zip(rewards, dones):
        running = discount * running + reward
        seen += list(running)
        expected.append(np.clip(reward / np.std(seen), -10, 10))
        running[done] = 0
    np.testing.assert_allclose(scaled, expected, rtol=1e-3)
    assert scaled[-1, 0] == 10


def test_episodes_span_rollouts_and_are_split_into_train_and_test():
    envs = make_agent(ppo).envs
    first = envs.count_episodes(np.array([[1.0, 2, 30]]), np.zeros((1, 3), bool))
    assert first == dict(train_return=None, train_episodes=0, test_return=None, test_episodes=0, train_length=None)
    second = envs.count_episodes(np.array([[1.0, 2, 40], [5, 7, 1]]), np.array([[1, 0, 1], [1, 1, 0]], bool))
    assert second == dict(train_return=6, train_episodes=3, test_return=70, test_episodes=1, train_length=2)


def test_actions_follow_the_policy():
    logits = torch.linspace(-2, 1, 15)
    noise = torch.rand(20_000, generator=torch.Generator().manual_seed(0))
    actions, logprobs, _ = ppo.policy_step(lambda _: (logits.expand(len(noise), -1), None), None, noise)
    assert stats.chisquare(actions.bincount(), len(noise) * logits.double().softmax(0)).pvalue > 0.01
    torch.testing.assert_close(logprobs, logits.log_softmax(0)[actions])


@pytest.mark.slow
def test_a_rollout_lines_up_with_a_replay_of_its_actions(light_encoder):
    flags = "--num-steps 150 --total-timesteps 300 --num-test-envs 0 --env-id fruitbot --dropout 0.5"
    agent = make_agent(ppo, flags)
    twin = make_agent(ppo, flags)
    batch, episodes = ppo.collect_rollout(agent, ppo.policy_step, agent.args)
    seen = [twin.envs.games.observe()]
    for actions in batch["actions"]:
        twin.envs.games.act(actions.numpy())
        seen.append(twin.envs.games.observe())
    rewards = np.array([step.rewards for step in seen[1:]])
    dones = np.array([step.dones for step in seen[1:]])

    np.testing.assert_array_equal(batch["frames"], [step.frames for step in seen[:-1]])
    np.testing.assert_array_equal(batch["levels"], [step.levels for step in seen[:-1]])
    np.testing.assert_array_equal(batch["dones"], dones)
    assert len(batch["levels"].unique()) > 2
    assert rewards.any()
    assert episodes["train_episodes"] == dones.sum() > 0

    last = agent.network.eval()(torch.from_numpy(seen[-1].frames))[1].detach()
    values = torch.cat([batch["values"], last[None]]).numpy()
    expected = ppo.gae(twin.envs.scale_rewards(rewards, dones), values, dones, 0.999, 0.95)
    np.testing.assert_allclose(batch["advantages"], expected, atol=1e-4)
    np.testing.assert_allclose(batch["returns"], expected + values[:-1], atol=1e-4)


@pytest.mark.parametrize("game", ppo.ENV_NAMES)
def test_training_envs_keep_to_their_levels_and_test_envs_do_not(game):
    args = make_args(ppo, f"--env-id {game} --num-levels 3 --start-level 10")
    env = ppo.Envs(args, seed=0).games
    levels = []
    for _ in range(20):
        env.act(np.full(3, -1))  # Procgen's action for "next level"
        levels.append(env.observe().levels)
        assert levels[-1].tolist() == [info["level_seed"] for info in env.instances[0].get_info()]
    levels = np.array(levels)
    assert set(levels[:, :2].flat) == {10, 11, 12}
    assert len(set(levels[:, 2])) == 20


def test_a_time_limit_bootstraps_from_the_last_frame_and_a_true_end_does_not(monkeypatch):
    """With lambda 0 a return is r + gamma V(next), and this V reads 100 + the step count off the frame."""
    monkeypatch.setattr(ppo.Envs, "scale_rewards", lambda _, rewards, dones: rewards.copy())
    monkeypatch.setattr(ppo.Network, "forward", lambda _, x: (torch.zeros(len(x), 2), x[:, 0, 0, 1].float()))
    agent = make_agent(ppo, "--env-id StayOrStop-v0 --gamma 0.5 --gae-lambda 0 --num-steps 32 --total-timesteps 64")
    batch, _ = ppo.collect_rollout(agent, ppo.policy_step, agent.args)
    cases = zip(*(batch[name].flatten().tolist() for name in ("values", "actions", "returns")))
    assert set(cases) == {(100, 0, 1 + 101 / 2), (100, 1, 5), (101, 0, 1 + 102 / 2), (101, 1, 5)}


def test_an_epoch_holds_every_step_once_in_a_new_order_and_rows_stay_together():
    args = make_args(ppo, "--num-minibatches 3")
    steps = torch.arange(16).view(8, 2)
    parts = list(ppo.minibatches({"frames": steps, "returns": -steps}, args))
    assert [len(part["frames"]) for part in parts] == [6, 5, 5]
    assert sorted(torch.cat([part["frames"] for part in parts]).tolist()) == list(range(16))
    assert all(part["returns"].equal(-part["frames"]) for part in parts)
    assert not next(ppo.minibatches({"frames": steps}, args))["frames"].equal(parts[0]["frames"])
