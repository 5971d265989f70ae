"""Random trust-region problems, and linear programs that solve them without the scripts' code."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.optimize import linprog

from wpo_spo import Problem

tensor = partial(torch.tensor, dtype=torch.float64)


def random_problem(seed, states=4, actions=4):
    """Whole-number advantages and costs make ties; costs are asymmetric, sometimes free and sometimes per state."""
    rng = np.random.default_rng(seed)
    probs = rng.random((states, actions))
    probs[rng.random((states, actions)) <= 0.3] = 0
    probs[np.arange(states), rng.integers(actions, size=states)] += 0.1
    probs /= probs.sum(1, keepdims=True)

    advantages = rng.integers(-3, 4, probs.shape) if seed % 2 else rng.normal(size=probs.shape)
    least_cost = 1 if seed % 5 else 0
    cost = rng.integers(least_cost, 4, (states, actions, actions)) * (1 - np.eye(actions))
    if seed % 3 == 0:
        cost = cost[0]
    return Problem(tensor(probs), tensor(advantages), tensor(rng.dirichlet([2] * states)), tensor(cost))


def gain(problem, probs):
    return float(problem.weights @ (probs * problem.advantages).sum(1))


@dataclass
class Program:
    """A problem over transport plans [state, old action, new action], flattened."""

    gains: np.ndarray
    costs: np.ndarray
    weights: np.ndarray
    marginals: np.ndarray
    """the rows that sum each old action's mass"""


def as_program(problem):
    states, actions = problem.probs.shape
    weights = np.broadcast_to(problem.weights.numpy()[:, None, None], (states, actions, actions))
    return Program(
        gains=(weights * problem.advantages.numpy()[:, None]).ravel(),
        costs=(weights * problem.cost.numpy()).ravel(),
        weights=weights.ravel(),
        marginals=np.kron(np.eye(states * actions), np.ones(actions)),
    )


def best_plan(problem, delta):
    """scipy's result. It minimises, so `fun` is minus the best gain."""
    program = as_program(problem)
    mass = problem.probs.ravel()
    return linprog(-program.gains, A_ub=[program.costs], b_ub=[delta], A_eq=program.marginals, b_eq=mass)


def wasserstein(old, new, cost):
    n = len(old)
    marginals = np.vstack([np.kron(np.eye(n), np.ones(n)), np.kron(np.ones(n), np.eye(n))])
    return linprog(np.ravel(cost), A_eq=marginals, b_eq=np.concatenate([old, new])).fun


def assert_is_policy(probs):
    assert probs.min() >= 0
    np.testing.assert_allclose(probs.sum(1), 1, atol=1e-12)
