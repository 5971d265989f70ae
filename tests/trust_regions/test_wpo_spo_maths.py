"""The updates and the estimators of wpo_spo.py, against calculations that share no code with them."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import rel_entr, xlogy
from transport_problems import as_program, assert_is_policy, best_plan, gain, random_problem, tensor, wasserstein

import wpo_spo
from wpo_spo import Args, Batch


def improve(problem, algo, delta, beta=None, **settings):
    return wpo_spo.improve(problem, beta, Args(algo=algo, delta=delta, **settings))


@pytest.mark.parametrize("seed", range(30))
def test_wpo_matches_a_linear_program_and_keeps_to_delta(seed):
    problem = random_problem(seed)
    delta = [0.01, 0.1, 0.5, 5.0][seed % 4]
    best = best_plan(problem, delta)
    step = improve(problem, "wpo", delta)
    assert_is_policy(step.probs)
    assert gain(problem, step.probs) == pytest.approx(-best.fun, abs=1e-9)
    rows = zip(problem.probs.numpy(), step.probs.numpy(), problem.cost.expand(4, 4, 4).numpy())
    distance = problem.weights.numpy() @ [wasserstein(*row) for row in rows]
    assert distance <= delta + 1e-9
    assert step.distance == pytest.approx(distance, abs=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_spo_matches_a_convex_solver(seed):
    problem = random_problem(seed, states=2, actions=3)
    delta = 0.05
    strength = [2.0, 4.0][seed % 2]
    program = as_program(problem)
    mass = problem.probs.numpy().ravel()
    used = mass > 0  # an action without mass has nothing to move
    free = np.repeat(used, 3)
    gains = program.gains[free]
    costs = program.costs[free]
    weights = program.weights[free]
    marginals = program.marginals[used][:, free]

    within_delta = {
        "type": "ineq",
        "fun": lambda plan: delta - costs @ plan - weights @ xlogy(plan, plan) / strength,
        "jac": lambda plan: -costs - weights * (np.log(plan) + 1) / strength,
    }
    best = minimize(
        lambda plan: (-gains @ plan, -gains),
        np.repeat(mass[used], 3) / 3,
        jac=True,
        method="SLSQP",
        bounds=[(1e-12, 1)] * len(gains),
        constraints=[within_delta, {"type": "eq", "fun": lambda plan: marginals @ plan - mass[used]}],
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    step = improve(problem, "spo", delta, sinkhorn_lambda=strength)
    assert_is_policy(step.probs)
    assert gain(problem, step.probs) == pytest.approx(-best.fun, abs=1e-5)


@pytest.mark.parametrize("seed", range(1, 5))
def test_spo_keeps_to_delta_by_sinkhorn_iterations(seed):
    problem = random_problem(seed)
    delta = 0.05
    strength = 4.0
    step = improve(problem, "spo", delta, sinkhorn_lambda=strength)
    old = problem.probs.numpy()
    new = step.probs.numpy()
    cost = problem.cost.numpy()
    plan = np.exp(-strength * cost) * old[:, :, None]
    for _ in range(3000):
        plan *= (new / plan.sum(1))[:, None]
        plan *= (old / plan.sum(2).clip(1e-300))[:, :, None]
    distance = problem.weights.numpy() @ (plan * cost + xlogy(plan, plan) / strength).sum((1, 2))
    assert distance == pytest.approx(delta, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_kl_is_an_exponential_tilt_at_distance_delta(seed):
    problem = random_problem(seed)
    step = improve(problem, "kl", 0.02)
    tilted = problem.probs.numpy() * np.exp(problem.advantages.numpy() / step.beta)
    np.testing.assert_allclose(step.probs, tilted / tilted.sum(1, keepdims=True), atol=1e-7)
    assert problem.weights.numpy() @ rel_entr(step.probs.numpy(), problem.probs.numpy()).sum(1) == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("optimal", [5, 6, 7, 8]),
        ("optimal-then-fix", [5, 6, 6, 6]),
        ("optimal-then-decay", [5, 6, 6 * 2 / 3, 6 * 2 / 4]),
        ("decaying", [12, 6, 4, 3]),
    ],
)
def test_beta_schedules(schedule, expected):
    args = Args(beta_schedule=schedule, initial_beta=12, total_timesteps=10, num_envs=1, num_steps=1)
    betas = [0.0]
    for k, solved in enumerate([5, 6, 7, 8], 1):
        betas.append(wpo_spo.scheduled_beta(args, k, betas[-1]) or solved)
    assert betas[1:] == pytest.approx(expected)


def test_realised_distance_is_exact_for_the_default_cost_and_otherwise_an_upper_bound():
    old = random_problem(1).probs
    new = random_problem(2).probs
    cost = random_problem(3).cost
    for costs, slack in ((1 - torch.eye(4).double(), 1e-9), (cost, math.inf)):
        exact = np.array([wasserstein(p, q, costs.numpy()) for p, q in zip(old.numpy(), new.numpy())])
        excess = wpo_spo.discrete_movement(old, new, costs, "wpo")["realised_distance"].numpy() - exact
        assert -1e-9 < excess.min() <= excess.max() < slack


def test_gaussian_distances():
    old = torch.distributions.Normal(tensor([[0.1, -0.3]]), tensor([[0.5, 0.8]]))
    new = torch.distributions.Normal(tensor([[0.4, 0.2]]), tensor([[0.3, 0.9]]))
    moved = wpo_spo.GaussianActor(1, 2, 4, min_std=0.3).movement(old, new, "kl")
    torch.testing.assert_close(moved["realised_distance"], torch.distributions.kl_divergence(new, old).sum(1))
    quantiles = (torch.arange(20_000).double()[:, None] + 0.5) / 20_000  # in one dimension, transport matches quantiles
    expected = ((new.icdf(quantiles) - old.icdf(quantiles)) / old.scale).square().mean()
    assert float(moved["common_distance"]) == pytest.approx(float(expected), rel=1e-3)


def random_batch(steps=12, envs=3, states=4):
    torch.manual_seed(0)
    shape = (steps, envs)
    done = torch.rand(shape) < 0.25
    obs = torch.randint(states, shape)
    actions = torch.randint(2, shape)
    next_obs = torch.randint(states, shape)
    return Batch(obs, actions, torch.randn(shape), next_obs, done & (torch.rand(shape) < 0.5), done)


def walk(batch, start, env, n):
    """The steps that an n-step return covers."""
    steps = [start]
    while len(steps) < n and not batch.done[steps[-1], env] and steps[-1] + 1 < len(batch.done):
        steps.append(steps[-1] + 1)
    return steps


@pytest.mark.parametrize("advantage", ["mc", "nstep", "gae"])
def test_algorithm_1_estimators(advantage):
    batch = random_batch()
    args = Args(advantage=advantage, gamma=0.9, gae_lambda=0.7, td_steps=3)
    values = torch.randn(13, 3)
    next_values = torch.where(batch.done, torch.randn(12, 3), values[1:])

    def n_step(t, env, n):
        steps = walk(batch, t, env, n)
        last = steps[-1]
        bootstrap = 0 if batch.terminated[last, env] else 0.9 ** len(steps) * next_values[last, env]
        return float(sum(0.9**k * batch.rewards[s, env] for k, s in enumerate(steps)) + bootstrap - values[t, env])

    mixture = {
        "mc": {12: 1},
        "nstep": {3: 1},
        "gae": {n: 0.3 * 0.7 ** (n - 1) for n in range(1, 12)} | {12: 0.7**11},
    }[advantage]
    expected = np.zeros((12, 3))
    for t, env in np.ndindex(12, 3):
        expected[t, env] = sum(weight * n_step(t, env, n) for n, weight in mixture.items())
    np.testing.assert_allclose(wpo_spo.sampled_advantages(batch, values[:-1], next_values, args), expected, atol=1e-5)


def test_replayed_returns_stop_at_episode_ends_and_bootstrap_through_truncation():
    batch = random_batch()
    assert (batch.done & ~batch.terminated).any()
    assert batch.terminated.any()
    starts = torch.cartesian_prod(torch.arange(12), torch.arange(3))
    for (t, env), rewards, next_obs, discount in zip(starts.tolist(), *wpo_spo.multi_step(batch, *starts.T, 4, 0.9)):
        steps = walk(batch, t, env, 4)
        last = steps[-1]
        torch.testing.assert_close(rewards, sum(0.9**k * batch.rewards[s, env] for k, s in enumerate(steps)))
        assert next_obs == batch.next_obs[last, env]
        assert float(discount) == pytest.approx(0 if batch.terminated[last, env] else 0.9 ** len(steps))


def test_table_critic_solves_the_bellman_equation_of_its_replay():
    batch = random_batch(steps=60)
    table = wpo_spo.Table(4, 1 - torch.eye(2).double())
    table.probs[:] = tensor([[0.2, 0.8], [1, 0], [0.5, 0.5], [0.7, 0.3]])
    policy = table.probs.numpy()
    counts = np.zeros(8)
    rewards = np.zeros(8)
    moves = np.zeros((8, 4, 2))
    for s, a, reward, arrival, terminated, _ in zip(*(field.flatten().tolist() for field in batch)):
        counts[2 * s + a] += 1
        rewards[2 * s + a] += reward
        if not terminated:
            moves[2 * s + a, arrival] += policy[arrival]
    q = np.linalg.solve(np.diag(counts) - 0.8 * moves.reshape(8, 8), rewards).reshape(4, 2)
    advantages, _ = wpo_spo.evaluate_table_replay(table, batch, Args(gamma=0.8, table_sweeps=100))
    np.testing.assert_allclose(advantages, q - (policy * q).sum(1, keepdims=True), atol=1e-8)


def test_the_replay_keeps_the_newest_steps():
    batch = random_batch()
    agent = SimpleNamespace(replay=list(batch._replace(rewards=-batch.rewards)))
    replay = wpo_spo.remember(agent, batch, Args(num_envs=3, buffer_size=50))
    assert replay.rewards.equal(torch.cat([-batch.rewards[-4:], batch.rewards]))


@pytest.mark.parametrize("seed", [2, 4, 6, 8])  # no tied advantages, so WPO's update is unique
def test_spo_tends_to_wpo(seed):
    problem = random_problem(seed)
    wpo = improve(problem, "wpo", 0.1).probs
    gaps = [(improve(problem, "spo", 0.1, sinkhorn_lambda=10.0**k).probs - wpo).abs().max() for k in (1, 3, 5)]
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 1e-3
