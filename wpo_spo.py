# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = [
#     "filelock>=3.13",
#     "gymnasium>=1.3",
#     "imageio>=2.34",
#     "numpy>=1.26,<2",
#     "pydantic>=2.8",
#     "pygame-ce>=2.4",
#     "tensorboard>=2.18",
#     "torch>=2.11",
#     "tqdm>=4.66",
#     "tyro>=1.0",
#     "wandb>=0.19",
# ]
# ///
"""Wasserstein and Sinkhorn policy optimization (Song et al., 2023): trust regions measured by a cost between actions.

    python wpo_spo.py --env-id CartPole-v1 --algo wpo

The env's spaces choose a table, a network over discrete actions, or a Gaussian over continuous ones. Equation and slide
numbers are those of Zhao's 2024 talk on the paper.
The algorithm ends with train(). --resume RUN_DIR goes on with a run, and load_policy(RUN_DIR) gives its policy.
"""

import contextlib
import copy
import csv
import hashlib
import importlib.metadata
import io
import itertools
import json
import math
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import filelock
import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from gymnasium import spaces
from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

ALGORITHM = "wpo_spo"
Positive = Annotated[float, Field(gt=0, le=1e30)]
NonNegative = Annotated[float, Field(ge=0, le=1e30)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]


@dataclass
class Args:
    exp_name: str = Path(__file__).stem
    """the name of this experiment"""
    seed: NonNegativeInt = 1
    """seeds the networks, the actions and the envs"""
    cuda: bool = True
    """run networks on a GPU if there is one; tables stay on the CPU"""
    num_threads: Annotated[int, Field(gt=0, le=1024)] = 1
    """torch's CPU threads; more help only much wider networks"""
    track: bool = False
    """send the curves to Weights & Biases too"""
    wandb_project_name: str = "cleanRL"
    """the wandb project"""
    wandb_entity: str | None = None
    """the wandb team or user"""
    run_dir: str | None = None
    """the run folder (default: a new one in runs/); a run that is already there resumes"""
    checkpoint_interval: NonNegative = 300.0
    """seconds between checkpoints; 0 writes one every iteration"""

    env_id: str = "CartPole-v1"
    """a Gymnasium env; write module:Name-v0 for one that your own module registers"""
    max_episode_steps: PositiveInt | None = None
    """cut episodes off at this length (default: the env's own limit, or 1000 if it has none)"""
    total_timesteps: PositiveInt = 50_000
    """training steps, rounded down to whole iterations"""
    num_envs: PositiveInt = 8
    """envs played side by side"""
    num_steps: PositiveInt = 64
    """steps per env in one rollout"""

    algo: Literal["wpo", "spo", "kl"] = "wpo"
    """the trust region: wpo (Wasserstein), spo (Sinkhorn) or kl"""
    delta: Positive | None = None
    """its size (default: 0.02 for a table, 0.03 for a network over discrete actions, 0.2 for continuous actions)"""
    cost_matrix: str | None = None
    """a text file of costs between discrete actions, from the row's to the column's (default: 1 for any change)"""
    sinkhorn_lambda: Positive = 100.0
    """spo's lambda; a smaller one gives a smoother policy, and spo tends to wpo as it grows"""
    beta_schedule: Literal["optimal", "optimal-then-decay", "optimal-then-fix", "decaying"] = "optimal"
    """when to solve for beta; only a solved beta keeps to --delta"""
    solve_fraction: Share = 0.2
    """the share of iterations for which the optimal-then-* schedules solve for beta"""
    initial_beta: Positive = 10.0
    """the decaying schedule's first beta, in units of advantage per unit of cost"""

    advantage: Literal["q", "mc", "nstep", "gae"] = "q"
    """q (a critic trained on replayed steps), or mc, nstep or gae (the last rollout only, as in Algorithm 1)"""
    gamma: Share = 0.99
    """the discount factor"""
    gae_lambda: Share = 0.5
    """lambda of --advantage gae"""
    td_steps: PositiveInt | None = None
    """rewards summed before bootstrapping, by nstep and by a q network (default: 10 for discrete networks, else 5)"""
    buffer_size: PositiveInt = 200_000
    """steps kept for --advantage q"""

    table_sweeps: PositiveInt = 20
    """tables: sweeps of expected SARSA in an iteration of --advantage q"""
    table_learning_rate: Rate = 0.5
    """tables: the step size of the state values under mc, nstep and gae"""

    learning_rate: Positive = 1e-3
    """networks: Adam's learning rate"""
    hidden_size: PositiveInt | None = None
    """networks: units in each of the two hidden layers (default: 64, or 128 for continuous actions)"""
    minibatch_size: PositiveInt = 128
    """networks: samples in one gradient step"""
    critic_epochs: PositiveInt = 6
    """networks: passes over the rollout, or under --advantage q rounds of 16 replayed minibatches, in an iteration"""
    polyak: Rate = 0.05
    """networks: how far the slow critic moves towards the critic after each gradient step"""
    replay_states: NonNegativeInt = 512
    """networks: replayed states that join the rollout's in the policy update"""
    update_epochs: PositiveInt = 2
    """networks: passes that fit the actor to the updated policy"""
    num_particles: Annotated[int, Field(gt=0, multiple_of=2)] = 8
    """continuous actions: actions sampled in each state to stand for the policy; even"""
    min_std: Rate = 0.3
    """continuous actions: the least deviation of the policy, where actions span -1 to 1"""

    resume: str | None = None
    """go on with the run in this folder, with its saved settings but for the flags that you give"""
    init_from: str | None = None
    """start a new run from the weights of the run in this folder"""
    keep_every: NonNegativeInt = 0
    """keep the networks every this many steps, in the run folder's networks/; 0 keeps only the last"""
    capture_video: bool = False
    """write GIFs of the first env's episodes to the run folder"""
    torch_deterministic: bool = True
    """on a GPU, use only kernels that repeat their results"""


DEFAULTS: dict[str, dict[str, Any]] = {  # by the env's spaces, never by its name
    "table": {"delta": 0.02, "td_steps": 5},
    "discrete": {"delta": 0.03, "td_steps": 10, "hidden_size": 64},
    "continuous": {"delta": 0.2, "td_steps": 5, "hidden_size": 128},
}
DEFAULT_EPISODE_STEPS = 1000
MINIBATCHES_PER_ROUND = 16
BISECTIONS = 32  # these narrow beta's bracket of 14 decades to one part in 10^8


# ---------------------------------------------------------------------------------------------------- trust region


class Step(NamedTuple):
    """A policy update: the new (states, actions) probabilities, their weighted distance from the old ones, and β."""

    probs: Tensor
    distance: Any
    beta: Any


class Problem(NamedTuple):
    """Eq. 4 on a batch of states, in float64: maximise the expected advantage within δ of the old policy."""

    probs: Tensor  # (states, actions): the old policy π
    advantages: Tensor  # (states, actions)
    weights: Tensor  # (states,): sum to 1
    cost: Tensor  # (actions, actions) or (states, actions, actions): [..., j, i] is the cost from old j to new i


def wpo_step(problem: Problem, beta: float | Tensor) -> Step:
    """Eq. 5: all the mass of each old action j moves to argmax_i A(s, i) − β M(j, i)."""
    probs, advantages, weights, cost = problem
    choice = (advantages[:, None, :] - beta * cost).max(-1).indices
    paid = cost.expand(len(probs), -1, -1).gather(-1, choice[..., None])[..., 0]
    return Step(torch.zeros_like(probs).scatter_add(1, choice, probs), weights @ (probs * paid).sum(1), beta)


def spo_step(problem: Problem, beta: float | Tensor, sinkhorn_lambda: float) -> Step:
    """Eq. 6: the mass of each old action j spreads as f(j, ·) = softmax_i λ (A(s, i) / β − M(j, i)).

    The distance is Eq. 3's ⟨Q, M⟩ + Σ Q ln Q / λ for the plan Q(j, i) = π(j) f(j, i).
    """
    probs, advantages, weights, cost = problem
    logits = sinkhorn_lambda * (advantages[:, None, :] / beta - cost)
    logits = (logits - logits.amax(-1, keepdim=True)).clamp_min(-100)  # exp is slow where it underflows
    unnormalised = logits.exp()
    total = unnormalised.sum(-1)
    plan = unnormalised * (probs / total)[..., None]
    neg_entropy = (plan * logits).sum((1, 2)) + torch.xlogy(probs, probs / total).sum(1)
    distance = (plan * cost).sum((1, 2)) + neg_entropy / sinkhorn_lambda
    return Step(plan.sum(1), weights @ distance, beta)


def kl_step(problem: Problem, beta: float | Tensor) -> Step:
    """The KL baseline: π' ∝ π exp(A / β), at distance KL(π' ‖ π)."""
    probs, advantages, weights, _ = problem
    best = advantages.masked_fill(probs == 0, -math.inf).amax(1, keepdim=True)  # keeps ln π from rounding away
    new_probs = (probs.log() + (advantages - best) / beta).softmax(1)
    return Step(new_probs, weights @ kl_divergence(new_probs, probs), beta)


def kl_divergence(p: Tensor, q: Tensor) -> Tensor:
    """KL(p ‖ q) for each row of (states, actions) probabilities."""
    return (torch.xlogy(p, p) - torch.xlogy(p, q)).sum(1)


def bisect(step_at: Callable[[Any], Step], advantages: Tensor, delta: float) -> Step:
    """The best update within distance δ, by bisection on ln β: the distance falls as β grows. It never waits for a GPU.

    WPO's β* sits on a kink, where some mass is tied between two actions. One choice would break δ and the other waste
    it, so the updates at the two ends of the bracket are mixed to meet δ.
    """
    spread = (advantages.amax(1) - advantages.amin(1)).max()
    spread = spread.where(spread > 0, 1.0)
    low, high = 1e-12 * spread / max(delta, 1.0), 2 * spread / delta  # no update gains more, so `high` pays under δ
    greedy = step_at(low)
    inside = greedy.distance <= delta
    for _ in range(0 if inside.is_cpu and inside else BISECTIONS):
        middle = low.new_tensor(math.sqrt(low * high)) if low.is_cpu else (low * high).sqrt()  # math rounds exactly
        beyond = step_at(middle).distance > delta
        low, high = middle.where(beyond, low), high.where(beyond, middle)
    far, near = step_at(low), step_at(high)
    share = (delta - near.distance) / (far.distance - near.distance)
    mixed = Step(near.probs.lerp(far.probs, share), torch.full_like(high, delta), high)
    return Step(*(torch.where(inside, *pair) for pair in zip(greedy, mixed)))


def scheduled_beta(args: Args, iteration: int, last_beta: float) -> float | None:
    """β for an iteration, counted from 1, under the four settings of slide 27. None means: solve for it."""
    if args.beta_schedule == "decaying":
        return args.initial_beta / iteration
    if args.beta_schedule == "optimal" or iteration <= max(1, args.solve_fraction * num_iterations(args)):
        return None
    return last_beta * (iteration - 1) / iteration if args.beta_schedule == "optimal-then-decay" else last_beta


def improve(problem: Problem, beta: float | None, args: Args) -> Step:
    """The closed-form update of --algo: at the given β, or at the β that meets δ."""
    assert args.delta is not None
    require(problem.advantages.isfinite().all(), "training diverged: the advantages are not finite")
    step_at: Callable[[Any], Step] = {
        "wpo": lambda beta: wpo_step(problem, beta),
        "spo": lambda beta: spo_step(problem, beta, args.sinkhorn_lambda),
        "kl": lambda beta: kl_step(problem, beta),
    }[args.algo]
    step = bisect(step_at, problem.advantages, args.delta) if beta is None else step_at(beta)
    return Step(step.probs, float(step.distance), float(step.beta))


def discrete_distance(old: Tensor, new: Tensor, cost: Tensor, algo: str) -> Tensor:
    """How far each row of (states, actions) probabilities moved: KL(new ‖ old), or a transport cost.

    The plan leaves shared mass in place and spreads the rest in proportion. That is the Wasserstein distance under the
    0/1 cost, and an upper bound on it under any other.
    """
    if algo == "kl":
        return kl_divergence(new, old)
    lost, gained = (old - new).clamp_min(0), (new - old).clamp_min(0)
    return (lost @ cost * gained).sum(1) / lost.sum(1).clamp_min(1e-12)


def gaussian_distance(old: tuple[Tensor, Tensor], new: tuple[Tensor, Tensor], algo: str) -> Tensor:
    """How far each (states, dims) mean and deviation moved: KL(new ‖ old), or W₂² a dimension in old deviations."""
    shift, ratio = (new[0] - old[0]) / old[1], new[1] / old[1]
    if algo == "kl":
        return ((shift**2 + ratio**2 - 1) / 2 - ratio.log()).sum(1)
    return (shift**2 + (ratio - 1) ** 2).mean(1)


def common_distance(old: Any, new: Any) -> Tensor:
    """One measure for every --algo and cost: the probability mass that moved, or for Gaussians their W₂²."""
    return gaussian_distance(old, new, "wpo") if isinstance(old, tuple) else (old - new).abs().sum(1) / 2


# ---------------------------------------------------------------------------------------------------- environments


def policy_kind(env: gym.Env) -> str:
    if isinstance(env.action_space, spaces.Box):
        return "continuous"
    return "table" if isinstance(env.observation_space, spaces.Discrete) else "discrete"


class Player:
    """An env in mid-episode. Observations come out as table rows or flat vectors; actions go in from 0, or in [−1, 1].

    Each episode has a seed of its own. That seed and the actions since are all that a checkpoint needs of the env.
    """

    def __init__(self, env: gym.Env) -> None:
        self.env, self.tabular = env, policy_kind(env) == "table"
        self.obs_space: Any = env.observation_space
        self.action_space: Any = env.action_space
        self.finished: tuple[int, list[Any]] | None = None  # the last whole episode, for --capture-video
        self.restart()

    def encode(self, obs: Any) -> np.ndarray:
        if self.tabular:
            return np.array(obs - self.obs_space.start, np.int64)
        return np.array(spaces.flatten(self.obs_space, obs), np.float32)

    def decode(self, action: Any) -> Any:
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return action + int(space.start)
        share = (np.reshape(action, space.shape) + 1) / 2
        return ((1 - share) * space.low + share * space.high).astype(space.dtype)

    def restart(self, seed: int | None = None) -> None:
        self.seed = random.getrandbits(31) if seed is None else seed
        self.actions: list[Any] = []
        self.episode_return = 0.0
        self.obs = self.encode(self.env.reset(seed=self.seed)[0])

    def step(self, action: Any) -> tuple[float, bool, bool]:
        """The reward, whether the episode terminated, and whether it ended in any way."""
        obs, reward, terminated, truncated, _ = self.env.step(self.decode(action))
        self.obs = self.encode(obs)
        self.actions.append(action)
        self.episode_return += float(reward)
        self.finished = (self.seed, self.actions) if terminated or truncated else self.finished
        return float(reward), bool(terminated), bool(terminated or truncated)

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed, "actions": tuple(self.actions), "obs": self.obs.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.restart(state["seed"])
        ended = any(self.step(action)[2] for action in state["actions"])
        if ended or self.obs.tolist() != state["obs"]:
            say("warning: this env does not repeat an episode from its seed, so a new episode starts")
            self.restart()


class Batch(NamedTuple):
    """Transitions as (steps, envs, ...), oldest first. `next_obs` is the true one, even at an episode's end."""

    obs: Tensor
    actions: Tensor
    rewards: Tensor
    next_obs: Tensor
    terminated: Tensor
    done: Tensor


# --------------------------------------------------------------------------------------------- tables and networks


class Table(nn.Module):
    """A policy and its values as arrays, for discrete states and actions."""

    def __init__(self, num_states: int, cost: Tensor) -> None:
        super().__init__()
        shape = (num_states, len(cost))
        self.cost = nn.Buffer(cost)
        self.probs = nn.Buffer(torch.full(shape, 1 / len(cost), dtype=torch.float64))
        self.q = nn.Buffer(torch.zeros(shape, dtype=torch.float64))
        self.tried = nn.Buffer(torch.zeros(shape, dtype=torch.bool))
        self.values = nn.Buffer(torch.zeros(num_states, dtype=torch.float64))

    def act(self, obs: Tensor) -> Tensor:
        return torch.multinomial(self.probs[obs], 1)[:, 0]


class MLP(nn.Module):
    """`copies` independent two-layer networks, run as one: (batch, inputs) to (copies, batch, outputs)."""

    def __init__(self, inputs: int, hidden: int, outputs: int, copies: int = 1) -> None:
        super().__init__()

        def uniform(rows: int, columns: int, bound: float) -> nn.Parameter:
            return nn.Parameter(torch.empty(copies, rows, columns).uniform_(-bound, bound))

        self.w1, self.b1 = uniform(inputs, hidden, inputs**-0.5), uniform(1, hidden, inputs**-0.5)
        self.w2, self.b2 = uniform(hidden, hidden, hidden**-0.5), uniform(1, hidden, hidden**-0.5)
        self.w3, self.b3 = uniform(hidden, outputs, 1e-3), uniform(1, outputs, 0.0)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.baddbmm(self.b1, x.expand(len(self.w1), -1, -1), self.w1)
        x = F.layer_norm(x, x.shape[-1:]).relu_()
        return torch.baddbmm(self.b3, torch.baddbmm(self.b2, x, self.w2).relu_(), self.w3)


class DiscreteActor(nn.Module):
    """A softmax policy. Its candidates, between which an update moves mass, are all the actions."""

    def __init__(self, obs_size: int, cost: Tensor, hidden: int) -> None:
        super().__init__()
        self.net = MLP(obs_size, hidden, len(cost))
        self.cost = nn.Buffer(cost)

    def forward(self, obs: Tensor) -> Tensor:
        return self.net(obs)[0].double().softmax(1)

    def sample(self, obs: Tensor) -> Tensor:
        return torch.multinomial(self(obs), 1)[:, 0]

    def candidates(self, obs: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """(states, actions) actions and their probabilities."""
        probs = self(obs)
        return torch.arange(len(self.cost), device=obs.device).expand_as(probs), probs

    def costs(self, obs: Tensor, actions: Tensor) -> Tensor:
        return self.cost

    def log_probs(self, obs: Tensor, actions: Tensor) -> Tensor:
        return self.net(obs)[0].log_softmax(1).gather(1, actions)

    def entropy(self, obs: Tensor) -> Tensor:
        return torch.special.entr(self(obs)).sum(1)

    def distance(self, old: Tensor, new: Tensor, algo: str) -> Tensor:
        return discrete_distance(old, new, self.cost, algo)


class GaussianActor(nn.Module):
    """A diagonal Gaussian policy on actions scaled to [−1, 1]. Its candidates are sampled particles (slide 23)."""

    def __init__(self, obs_size: int, action_size: int, hidden: int, min_std: float) -> None:
        super().__init__()
        self.net = MLP(obs_size, hidden, 2 * action_size)
        self.min_std = min_std

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.net(obs)[0].chunk(2, dim=1)
        return mean.tanh(), self.min_std + (1 - self.min_std) * spread.sigmoid()

    def sample(self, obs: Tensor) -> Tensor:
        return torch.normal(*self(obs)).clamp(-1, 1)

    def candidates(self, obs: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """(states, count, dims) particles of equal mass, in mirrored pairs so that their mean is the policy's."""
        mean, std = self(obs)
        noise = torch.randn(len(obs), (count + 1) // 2, mean.shape[1], device=obs.device)
        actions = mean[:, None] + std[:, None] * torch.cat([noise, -noise], dim=1)[:, :count]
        return actions, obs.new_full((len(obs), count), 1 / count, dtype=torch.float64)

    def costs(self, obs: Tensor, actions: Tensor) -> Tensor:
        """(states, count, count) mean squared differences between particles, in units of the policy's deviation."""
        z = (actions / self(obs)[1][:, None]).double()
        return (z[:, :, None] - z[:, None]).square().mean(-1)

    def log_probs(self, obs: Tensor, actions: Tensor) -> Tensor:
        mean, std = self(obs)
        return torch.distributions.Normal(mean[:, None], std[:, None], validate_args=False).log_prob(actions).sum(-1)

    def entropy(self, obs: Tensor) -> Tensor:
        return (self(obs)[1].log() + math.log(2 * math.pi * math.e) / 2).sum(1)

    def distance(self, old: tuple[Tensor, Tensor], new: tuple[Tensor, Tensor], algo: str) -> Tensor:
        return gaussian_distance(old, new, algo)


class Critic(nn.Module):
    """Scores (states, count) candidate actions, giving (copies, states, count). Continuous actions get twins."""

    def __init__(self, obs_size: int, action_size: int, continuous: bool, hidden: int) -> None:
        super().__init__()
        self.continuous = continuous
        self.net = (
            MLP(obs_size + action_size, hidden, 1, copies=2) if continuous else MLP(obs_size, hidden, action_size)
        )

    def forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        if not self.continuous:
            return self.net(obs).gather(2, actions[None])
        pairs = torch.cat([obs[:, None].expand(-1, actions.shape[1], -1), actions.clamp(-1, 1)], dim=2)
        return self.net(pairs.flatten(0, 1)).view(-1, *actions.shape[:2])


class Networks(nn.Module):
    """The actor and the critics. They see standardised observations and predict values in units of `value_scale`."""

    def __init__(self, obs_size: int, action_size: int, cost: Tensor | None, args: Args) -> None:
        super().__init__()
        assert args.hidden_size is not None
        if cost is None:
            self.actor: Any = GaussianActor(obs_size, action_size, args.hidden_size, args.min_std)
        else:
            self.actor = DiscreteActor(obs_size, cost, args.hidden_size)
        self.critic = Critic(obs_size, action_size, cost is None, args.hidden_size)
        self.slow_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self.value = MLP(obs_size, args.hidden_size, 1)  # V, for mc, nstep and gae
        self.moments = nn.Buffer(torch.zeros(2, obs_size + 1, dtype=torch.float64))  # of observations and rewards
        self.obs_mean, self.obs_std = nn.Buffer(torch.zeros(obs_size)), nn.Buffer(torch.ones(obs_size))
        self.value_scale = nn.Buffer(torch.ones(()))

    def observe(self, batch: Batch, iteration: int) -> None:
        """Fold a batch into the running scales, so that an environment's units do not matter."""
        x = torch.cat([batch.obs, batch.rewards[..., None]], dim=2).flatten(0, 1).double()
        self.moments.lerp_(torch.stack([x.mean(0), x.square().mean(0)]), 1 / iteration)
        mean, square = self.moments
        self.obs_mean.copy_(mean[:-1])
        self.obs_std.copy_((square - mean**2)[:-1].clamp_min(1e-12).sqrt())
        self.value_scale.copy_(10 * square[-1].clamp_min(1e-12).sqrt())

    def standardise(self, obs: Tensor) -> Tensor:
        return ((obs - self.obs_mean) / self.obs_std).clamp(-10, 10)

    def act(self, obs: Tensor) -> Tensor:
        return self.actor.sample(self.standardise(obs))


def make_agent(env: gym.Env, args: Args) -> Table | Networks:
    obs_size, action_size = spaces.flatdim(env.observation_space), spaces.flatdim(env.action_space)
    if policy_kind(env) == "continuous":
        return Networks(obs_size, action_size, None, args)
    cost = read_cost_matrix(args.cost_matrix, action_size) if args.cost_matrix else 1 - torch.eye(action_size).double()
    return Table(obs_size, cost) if policy_kind(env) == "table" else Networks(obs_size, action_size, cost, args)


# --------------------------------------------------------------------------------------------------------- rollout


@torch.no_grad()
def collect_rollout(
    agent: Table | Networks, players: list[Player], num_steps: int, device: torch.device
) -> tuple[Batch, dict[str, Any]]:
    """Play `num_steps` in each env. Also returns means over the episodes that ended, which are None if none did."""
    rows, returns, lengths = [], [], []
    for _ in range(num_steps):
        actions = agent.act(torch.as_tensor(np.array([player.obs for player in players]), device=device))
        for player, action in zip(players, actions.tolist()):
            obs = player.obs
            reward, terminated, done = player.step(action)
            finite = math.isfinite(reward) and (player.tabular or np.isfinite(player.obs).all())
            require(finite, "the env gave a non-finite reward or observation")
            rows.append((obs, action, reward, player.obs, terminated, done))
            if done:
                returns.append(player.episode_return)
                lengths.append(len(player.actions))
                player.restart()
    columns = (torch.as_tensor(np.array(column), device=device).unflatten(0, (num_steps, -1)) for column in zip(*rows))
    return Batch(*(column.float() if column.is_floating_point() else column for column in columns)), {
        "train_return": np.mean(returns) if returns else None,
        "train_episodes": len(returns),
        "train_length": np.mean(lengths) if lengths else None,
    }


def remember(replay: Batch | None, batch: Batch, args: Args) -> Batch:
    """The steps to learn from: the newest --buffer-size for the replay critic, and otherwise the last rollout."""
    if replay is None or args.advantage != "q":
        return batch
    return Batch(*(torch.cat(pair)[-(args.buffer_size // args.num_envs) :] for pair in zip(replay, batch)))


# ------------------------------------------------------------------------------------------------------ advantages


def sampled_advantages(batch: Batch, values: Tensor, next_values: Tensor, args: Args) -> Tensor:
    """Slide 26's estimators, (steps, envs), as one sum of TD errors: Â_t = Σ_{l<n} (γλ)^l δ_{t+l}.

    `mc` has λ = 1 and no limit n, `nstep` has λ = 1, and `gae` has no limit. A sum stops at the end of its episode or
    of the batch; unless the episode terminated there, its last TD error bootstraps from V.
    """
    assert args.td_steps is not None
    errors = batch.rewards + args.gamma * ~batch.terminated * next_values - values
    decay = args.gamma * (args.gae_lambda if args.advantage == "gae" else 1.0) * (~batch.done).to(errors.dtype)
    advantages = errors.clone()
    for _ in range(min(args.td_steps if args.advantage == "nstep" else len(errors), len(errors)) - 1):
        advantages[:-1] = errors[:-1] + decay[:-1] * advantages[1:]
    return advantages


def multi_step(replay: Batch, step: Tensor, env: Tensor, n: int, gamma: float) -> tuple[Tensor, Tensor, Tensor]:
    """Up to n discounted rewards from each (step, env), the observation after them, and the discount on its value."""
    rewards, discount = replay.rewards[step, env], torch.full(step.shape, gamma, device=step.device)
    for _ in range(n - 1):
        goes_on = ~replay.done[step, env] & (step + 1 < len(replay.done))
        step = step + goes_on
        rewards = rewards + goes_on * discount * replay.rewards[step, env]
        discount = torch.where(goes_on, discount * gamma, discount)
    return rewards, replay.next_obs[step, env], discount * ~replay.terminated[step, env]


def group_mean(groups: Tensor, samples: Tensor, like: Tensor) -> Tensor:
    """The mean of the samples at each flat index of a tensor shaped `like`, and 0 where there are none."""
    sums = like.new_zeros(like.numel()).index_add(0, groups.flatten(), samples.flatten())
    return (sums / torch.bincount(groups.flatten(), minlength=like.numel()).clamp_min(1)).view_as(like)


def evaluate_table_replay(table: Table, replay: Batch, args: Args) -> tuple[Tensor, float]:
    """Sweeps of expected SARSA over the replay. Returns (states, actions) advantages and the last sweep's loss."""
    pairs = (replay.obs * table.q.shape[1] + replay.actions).flatten()
    counts = torch.bincount(pairs, minlength=table.q.numel()).view_as(table.q)
    table.tried[counts > 0] = True
    rewards = group_mean(pairs, replay.rewards.double(), table.q)
    # Identical transitions are merged, so that a sweep costs no more as the replay fills.
    goes_on, num_states = ~replay.terminated.flatten(), len(table.q)
    moves, repeats = (pairs * num_states + replay.next_obs.flatten())[goes_on].unique(return_counts=True)
    source, arrival = moves // num_states, moves % num_states
    discount = args.gamma * repeats.double() / counts.flatten()[source]
    for _ in range(args.table_sweeps):
        values = (table.probs * table.q).sum(1)
        targets = rewards.flatten().index_add(0, source, discount * values[arrival]).view_as(table.q)
        errors = torch.where(counts > 0, targets - table.q, 0)
        table.q.add_(errors)
        table.q[~table.tried] = table.q[table.tried].max()  # optimism makes the policy try everything
    return table.q - (table.probs * table.q).sum(1, keepdim=True), float((counts * errors**2).sum() / counts.sum())


def evaluate_table_on_policy(table: Table, batch: Batch, args: Args) -> tuple[Tensor, float]:
    """Algorithm 1 on a table: the mean estimate for each state and action, 0 where untaken, and a step on V."""
    estimates = sampled_advantages(batch, table.values[batch.obs], table.values[batch.next_obs], args)
    table.values.add_(args.table_learning_rate * group_mean(batch.obs, estimates, table.values))
    advantages = group_mean(batch.obs * table.q.shape[1] + batch.actions, estimates, table.q)
    return advantages, float(estimates.square().mean())


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def fit_critic_replay(nets: Networks, optimizer: torch.optim.Optimizer, replay: Batch, args: Args) -> float:
    """Multi-step expected SARSA on the replay. A round computes its targets at once, then regresses on them."""
    assert args.td_steps is not None
    size, losses = MINIBATCHES_PER_ROUND * args.minibatch_size, []
    slow, fast = ([p.detach() for p in critic.parameters()] for critic in (nets.slow_critic, nets.critic))
    for _ in range(args.critic_epochs):
        with torch.no_grad():
            step, env = (torch.randint(n, (size,), device=replay.done.device) for n in replay.done.shape)
            rewards, next_obs, discount = multi_step(replay, step, env, args.td_steps, args.gamma)
            next_obs = nets.standardise(next_obs)
            next_actions, probs = nets.actor.candidates(next_obs, 1)  # every discrete action, or one particle
            next_values = (probs.float() * nets.slow_critic(next_obs, next_actions).amin(0)).sum(1)
            returns = rewards / nets.value_scale + discount * next_values
            data = nets.standardise(replay.obs[step, env]), replay.actions[step, env][:, None], returns
        for obs, actions, targets in zip(*(x.split(args.minibatch_size) for x in data)):
            losses.append(descend(optimizer, (nets.critic(obs, actions)[..., 0] - targets).square().mean()))
            torch._foreach_lerp_(slow, fast, args.polyak)
    return float(torch.stack(losses).mean())


def fit_critic_on_policy(nets: Networks, optimizer: torch.optim.Optimizer, batch: Batch, args: Args) -> float:
    """Algorithm 1 with networks: V regresses on the returns, and the critic, centred under π, on the advantages."""
    with torch.no_grad():
        obs, next_obs = nets.standardise(batch.obs.flatten(0, 1)), nets.standardise(batch.next_obs.flatten(0, 1))
        values, next_values = (nets.value(x).view_as(batch.rewards) for x in (obs, next_obs))
        scaled = batch._replace(rewards=batch.rewards / nets.value_scale)
        advantages = sampled_advantages(scaled, values, next_values, args).flatten()
        returns = values.flatten() + advantages
        candidates, probs = nets.actor.candidates(obs, 2)
        actions = torch.cat([batch.actions.flatten(0, 1)[:, None], candidates], dim=1)  # the taken action comes first
    losses = []
    for _ in range(args.critic_epochs):
        for i in torch.randperm(len(obs), device=obs.device).split(args.minibatch_size):
            scores = nets.critic(obs[i], actions[i])
            centred = scores[..., 0] - (probs[i].float() * scores[..., 1:]).sum(-1)
            value_loss = (nets.value(obs[i]).flatten() - returns[i]).square().mean()
            losses.append(descend(optimizer, value_loss + (centred - advantages[i]).square().mean()))
    nets.slow_critic.load_state_dict(nets.critic.state_dict())
    return float(torch.stack(losses).mean())


# ---------------------------------------------------------------------------------------------------------- update


def update_table(table: Table, replay: Batch, beta: float | None, args: Args) -> dict[str, float]:
    """Evaluate the policy, then replace it by the closed-form update, in every state that the data visit."""
    evaluate = evaluate_table_replay if args.advantage == "q" else evaluate_table_on_policy
    advantages, value_loss = evaluate(table, replay, args)
    visits = torch.bincount(replay.obs.flatten(), minlength=len(advantages)).double()
    seen = visits > 0
    problem = Problem(table.probs[seen], advantages[seen], visits[seen] / visits.sum(), table.cost)
    step = improve(problem, beta, args)
    table.probs[seen], realised = step.probs, discrete_distance(problem.probs, step.probs, table.cost, args.algo)
    return {
        "beta": step.beta,
        "target_distance": step.distance,
        "realised_distance": float(problem.weights @ realised),
        "common_distance": float(problem.weights @ common_distance(problem.probs, step.probs)),
        "entropy": float(problem.weights @ torch.special.entr(step.probs).sum(1)),
        "value_loss": value_loss,
    }


def update_networks(
    nets: Networks, optimizer: torch.optim.Optimizer, batch: Batch, replay: Batch, beta: float | None, args: Args
) -> dict[str, float]:
    """Fit the critic, compute the closed-form update on sampled states, then fit the actor to it by cross-entropy."""
    fit_critic = fit_critic_replay if args.advantage == "q" else fit_critic_on_policy
    value_loss = fit_critic(nets, optimizer, replay, args)
    with torch.no_grad():
        new, old = batch.obs.flatten(0, 1), replay.obs.flatten(0, 1)
        obs = nets.standardise(torch.cat([new, old[torch.randint(len(old), (args.replay_states,), device=old.device)]]))
        actions, probs = nets.actor.candidates(obs, args.num_particles)
        q = (nets.value_scale * nets.slow_critic(obs, actions).amin(0)).double()
        advantages, weights = q - (probs * q).sum(1, keepdim=True), probs.new_full((len(obs),), 1 / len(obs))
        step = improve(Problem(probs, advantages, weights, nets.actor.costs(obs, actions)), beta, args)
        before, targets = nets.actor(obs), step.probs.float()
    losses = []
    for _ in range(args.update_epochs):
        for i in torch.randperm(len(obs), device=obs.device).split(args.minibatch_size):
            losses.append(descend(optimizer, -(targets[i] * nets.actor.log_probs(obs[i], actions[i])).sum(1).mean()))
    with torch.no_grad():
        return {
            "beta": step.beta,
            "target_distance": step.distance,
            "realised_distance": float(nets.actor.distance(before, nets.actor(obs), args.algo).mean()),
            "common_distance": float(common_distance(before, nets.actor(obs)).mean()),
            "entropy": float(nets.actor.entropy(obs).mean()),
            "value_loss": value_loss,
            "policy_loss": float(torch.stack(losses).mean()),
        }


# ----------------------------------------------------------------------------------------------------------- train


def train(args: Args) -> None:
    with Run(args) as run:
        seed_everything(args.seed, 0)
        envs = [run.enter_context(make_env(args)) for _ in range(args.num_envs)]
        device, players = prepare(args, envs[0]), [Player(env) for env in envs]
        agent = make_agent(envs[0], args).to(device)
        weights = list(agent.parameters())  # a table has none
        optimizer: Any = torch.optim.Adam(weights, args.learning_rate, fused=True) if weights else None

        for iteration in run.iterations(agent, optimizer, players):
            batch, episodes = collect_rollout(agent, players, args.num_steps, device)
            run.replay = remember(run.replay, batch, args)
            beta = scheduled_beta(args, iteration, run.beta)
            if isinstance(agent, Table):
                update = update_table(agent, run.replay, beta, args)
            else:
                agent.observe(batch, iteration)
                update = update_networks(agent, optimizer, batch, run.replay, beta, args)
            run.log(episodes, update)


# ========================================================================================================== support
# The algorithm ends here, and you can stop reading. Nothing below needs to change when you edit it.

SOURCE = Path(__file__).read_bytes().decode()  # as it was imported, whatever is edited while it runs


class RunError(Exception):
    """A problem that the user can fix, shown without a traceback."""


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise RunError(problem)


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # Ctrl-C also ends a `| tee`
        tqdm.write(message)
        sys.stdout.flush()


def seed_everything(*keys: int) -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(derive_seed(*keys))


def derive_seed(*keys: int) -> int:
    """An independent seed for each tuple of keys, below 2^31."""
    return int(np.random.SeedSequence(keys[0], spawn_key=keys[1:]).generate_state(1)[0] >> 1)


def num_iterations(args: Args) -> int:
    return args.total_timesteps // (args.num_envs * args.num_steps)


# ------------------------------------------------------------------------------------------------- envs and costs


def registered_id(env_id: str) -> str:
    """The id in Gymnasium's spelling. The module of module:Name-v0 is imported, from the current folder too."""
    module, colon, name = env_id.strip().rpartition(":")
    sys.path += {os.getcwd()} - set(sys.path) if module else []
    try:
        importlib.import_module(module or ("ale_py" if name.lower().startswith("ale/") else "gymnasium"))
        return module + colon + gym.spec({known.lower(): known for known in gym.registry}.get(name.lower(), name)).id
    except (gym.error.Error, ImportError) as error:
        fix = "Write module:Name-v0, where the module is installed or in this folder, and calls gymnasium.register."
        raise RunError(f"--env-id {env_id}: {str(error).rstrip('. ')}. {fix}") from error


def make_env(args: Args, **options: Any) -> gym.Env:
    limit = args.max_episode_steps or gym.spec(args.env_id.rpartition(":")[2]).max_episode_steps
    return gym.make(args.env_id, limit or DEFAULT_EPISODE_STEPS, **options)


def has_images(space: gym.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(has_images, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Box) and sum(side >= 8 for side in space.shape) >= 2


def make_camera(args: Args) -> gym.Env:
    """An env of its own for films, so that training is not touched."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame prints an error where there is no display
    return make_env(args, render_mode="rgb_array")


def film_episode(camera: gym.Env, seed: int, actions: Iterable[Any]) -> bytes:
    """A GIF of an episode's first 300 steps."""
    camera.reset(seed=seed)
    frames: list[Any] = [camera.render()]
    for action in itertools.islice(actions, 300):
        camera.step(action)
        frames.append(camera.render())
    duration, stride = 1000 / (camera.metadata.get("render_fps") or 30), math.ceil(max(frames[0].shape) / 400)
    small = np.array([frame[::stride, ::stride] for frame in frames])
    return imageio.imwrite("<bytes>", small, extension=".gif", is_batch=True, duration=max(20, duration), loop=0)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)", cell))


def read_cost_matrix(path: str, size: int) -> Tensor:
    """One row a line. Titles, a header and a first column of the actions' names or numbers are optional."""
    try:
        text = re.sub(r'("[^"\n]*")|#.*', r"\1", Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise RunError(f"the cost file {path} cannot be read as UTF-8 text: {error}") from error
    separator = next((sign for sign in ";\t," if sign in text.rstrip(",; \t\n").rpartition("\n")[2]), " ")
    table = csv.reader((line.strip(",; \t") for line in text.split("\n")), delimiter=separator, skipinitialspace=True)
    rows, header = [(line, [cell.strip() for cell in row]) for line, row in enumerate(table, 1) if row], []
    counts = [[str(first + i) for i in range(size)] for first in (0, 1)]
    while len(rows) > size and ((top := rows[0][1][-size:]) in counts or sum(map(is_number, top)) < size):
        header = [name.lower() for name in rows.pop(0)[1][-size:]]
    shape = f"the env has {size} actions, so the file needs {size} x {size} numbers"
    for i, (line, cells) in enumerate(rows):
        place, named = f"{path}, line {line}", len(cells) > size and bool(header or not is_number(cells[0]))
        require(len(cells) - named == size and i < size, f"{place} is row {i + 1}, of {len(cells)} entries; {shape}")
        misplaced = named and cells[0].lower() in header and header.index(cells[0].lower()) != i
        require(not misplaced, f"{place}: row {i + 1} is {cells[0]!r}. Give rows the header's order, the env's.")
        for column, cell in enumerate(cells[named:], 1 + named):
            at = f"{place}, column {column}"
            require(is_number(cell), f"{at}: {cell!r} is not a number. Write decimals with a point.")
            require(0 <= float(cell) < math.inf, f"{at}: a cost must be finite and 0 or more, not {cell}")
            require(column != i + 1 + named or float(cell) == 0, f"{at}: the diagonal must be 0, not {cell}")
    require(len(rows) == size, f"{path} ends after {len(rows)} row(s); {shape}")
    return torch.tensor([[float(cell) for cell in cells[-size:]] for _, cells in rows], dtype=torch.float64)


def costs_of(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: cost.cpu() for name, cost in weights.items() if name.endswith("cost")}


def announce_costs(args: Args, cost: Tensor) -> None:
    assert args.delta is not None
    least, most = cost[cost > 0].min().item(), cost.max().item()
    shares = " to ".join(dict.fromkeys(f"{100 * min(args.delta / c, 1):.3g}%" for c in (most, least)))
    say(f"Costs are {least:g} to {most:g}, so --delta pays for moving {shares} of the probability mass in an update.")
    if args.delta / least < min(0.002, 1 / num_iterations(args)):
        say(f"warning: that is next to none. Divide the costs by {least:g}, or multiply --delta by it.")


# --------------------------------------------------------------------------------------------------------- settings

SETTINGS = TypeAdapter(Args)
FREE_SETTINGS = {  # these may change when a run resumes; of --cost-matrix, the costs may not
    *("exp_name", "cuda", "num_threads", "track", "wandb_project_name", "wandb_entity", "run_dir", "resume"),
    *("checkpoint_interval", "keep_every", "total_timesteps", "cost_matrix", "capture_video", "torch_deterministic"),
}
PROCGEN = """bigfish bossfight caveflyer chaser climber coinrun dodgeball fruitbot heist jumper leaper maze miner ninja
plunder starpilot"""


def stored(args: Args) -> dict[str, Any]:
    return SETTINGS.dump_python(args, mode="json", warnings=False)


def restored(settings: dict[str, Any]) -> Args:
    """The inverse of stored(), which also holds each value to the limits of its type."""
    defaults = stored(Args())
    try:
        return SETTINGS.validate_python({name: x for name, x in settings.items() if x != defaults.get(name, x)})
    except ValidationError as error:
        first = error.errors()[0]
        raise RunError(f"--{str(first['loc'][0]).replace('_', '-')} {first['input']}: {first['msg']}") from None


def saved_args(config: dict[str, Any]) -> Args:
    require(config["algorithm"] == ALGORITHM, f"that folder holds a run of {config['algorithm']}, not of {ALGORITHM}")
    return restored(config["settings"])


def changed_settings(config: dict[str, Any], args: Args) -> list[str]:
    """What stops `args` from resuming the run of `config`. A flag that is newer than the run had its default."""
    old, new = vars(saved_args(config)), vars(restored(stored(args)))
    changed = (k for k in old if k not in FREE_SETTINGS and old[k] != new[k])
    return [f"{k} was {old[k]!s:.120}, not {new[k]!s:.120}" for k in changed]


def local_folder(text: str | Path) -> Path:
    require(str(text).strip() and not re.match(r"\w[\w+.-]+://", str(text)), f"{text!r} is not a local folder")
    return Path(text).expanduser()


def validate(args: Args) -> None:
    """Tidy the env's name, and refuse settings that cannot work."""
    restored(stored(args))
    procgen = args.env_id.strip().lower() in PROCGEN.split() or re.match(r"(?i)\s*procgen[:-]", args.env_id)
    require(not procgen, f"{args.env_id} is a Procgen game. Use wpo_spo_procgen.py.")
    args.env_id, size = registered_id(args.env_id), args.num_envs * args.num_steps
    batch = f"is less than one iteration: --num-envs x --num-steps = {size:,} steps"
    require(args.num_envs <= 16_384, "--num-envs must be at most 16,384")
    require(args.total_timesteps >= size, f"--total-timesteps {args.total_timesteps} {batch}")
    require(args.buffer_size >= size or args.advantage != "q", f"--buffer-size {args.buffer_size} {batch}")
    require(not args.cost_matrix or args.algo != "kl", "--algo kl takes no account of costs. Drop --cost-matrix.")
    require(args.run_dir or Path(args.exp_name).name == args.exp_name, "--exp-name cannot be a path. Use --run-dir.")


def choose_device(cuda: bool) -> torch.device:
    hidden = not cuda or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or not (torch.cuda.device_count() or re.search("GPU 0|mismatch", subprocess.getoutput("nvidia-smi -L"))):
        return torch.device("cpu")
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        raise RunError(f"the GPU cannot be used: {error!r:.160}. Run `make gpu-check`, or pass --no-cuda.") from error
    return torch.device("cuda")


def prepare(args: Args, env: gym.Env) -> torch.device:
    """Check the env, settle the defaults that depend on its spaces, and choose the device."""
    name, actions, flat = args.env_id, env.action_space, False
    bounded = isinstance(actions, spaces.Box) and actions.is_bounded() and np.issubdtype(actions.dtype, np.floating)
    wanted = "Discrete, or a Box of floats with finite bounds"
    require(bounded or isinstance(actions, spaces.Discrete), f"{name} takes {actions}. Wrap it to take {wanted}.")
    require(not (bounded and args.cost_matrix), f"--cost-matrix is for discrete actions, which {name} lacks")
    with contextlib.suppress(NotImplementedError):  # a space of the env's own, such as MiniGrid's mission
        flat = env.observation_space.is_np_flattenable
    require(flat, f"{name} gives {env.observation_space!s:.160}, which has no fixed size. Wrap it to give a Box.")
    filmable = "rgb_array" in env.metadata.get("render_modes", ())
    require(filmable or not args.capture_video, f"{name} cannot be filmed: it has no render mode rgb_array")
    if has_images(env.observation_space):
        say(f"warning: {name} gives images, which these networks flatten. wpo_spo_procgen.py has convolutions.")
    vars(args).update({key: getattr(args, key) or value for key, value in DEFAULTS[policy_kind(env)].items()})
    if (device := choose_device(args.cuda and policy_kind(env) != "table")).type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS needs it to repeat
        torch.use_deterministic_algorithms(args.torch_deterministic, warn_only=True)
    torch.set_num_threads(args.num_threads)
    return device


# ------------------------------------------------------------------------------------------------------ checkpoints

FORMAT_VERSION = 3
RELEASED = "18e5a984 0140cebd 23a1c75c 7005f310 e6015cd3 777b6871 ec9f8485 316979b6"  # this script in formats 1 and 2


def has_checkpoint(run_dir: str | None) -> bool:
    return run_dir is not None and (local_folder(run_dir) / "checkpoint.pt").exists()


def read_run(run_dir: str | Path, step: int | None = None) -> dict[str, Any]:
    """A run's checkpoint, or the networks that --keep-every kept at `step`, in today's format."""
    folder = local_folder(run_dir)
    kept = {int(path.stem): path for path in folder.glob("networks/*.pt") if path.stem.isdecimal()}
    path = kept[step] if step in kept else folder / "checkpoint.pt"
    require(path.is_file(), f"{path} does not exist. Name the folder of one run.")
    try:
        require(not zipfile.ZipFile(path).testzip(), "wrong checksum")  # torch.load would accept flipped bits
        state = torch.load(path, map_location="cpu", weights_only=True)
        version = state["config"]["format_version"]
    except Exception as error:
        raise RunError(f"{path} is damaged or not one of our checkpoints ({error!r:.80}). It is untouched.") from error
    require(version <= FORMAT_VERSION, f"{path} has format {version}, which needs a newer version of this script")
    steps = ", ".join(map(str, sorted({*kept, state["global_step"]})))
    require(step in (None, state["global_step"]), f"{folder} kept no network at step {step}, only at: {steps}")
    if version < 3:
        first_script = [hashlib.sha256(copy.read_bytes()).hexdigest() for copy in folder.glob("script.py")]
        state["config"].setdefault("script_versions", first_script)
    return state


def snapshot(value: Any) -> Any:
    """A copy on the CPU, of types that torch.load reads without running code."""
    if isinstance(value := value.state_dict() if hasattr(value, "state_dict") else value, dict):
        return {snapshot(key): snapshot(x) for key, x in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    if isinstance(value, np.ndarray | np.generic):
        return {"numpy": torch.from_numpy(value.copy())} if isinstance(value, np.ndarray) else value.item()
    if not (isinstance(value, Tensor) or type(value) in (bool, int, float, str, type(None))):
        raise RunError(f"checkpoints cannot hold a {type(value).__name__}. Give it a state_dict, or a name like _x.")
    return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value


def restore(value: Any, saved: Any, device: Any) -> Any:
    """The inverse of snapshot(). It fills `value` where something else may hold that, as an optimizer does a weight."""
    if hasattr(value, "load_state_dict"):
        value.load_state_dict(restore(None, saved, device))
    elif isinstance(saved, dict) and "numpy" in saved:
        return saved["numpy"].numpy()
    elif isinstance(saved, dict):
        return {key: restore((value or {}).get(key), x, device) for key, x in saved.items()}
    elif isinstance(saved, list | tuple):
        return type(saved)(restore(old, x, device) for old, x in zip([*(value or ()), *[None] * len(saved)], saved))
    elif torch.is_tensor(value) and torch.is_tensor(saved) and value.shape == saved.shape:
        value.detach().copy_(saved)
    else:
        return saved.to(value.device if torch.is_tensor(value) else device) if torch.is_tensor(saved) else saved
    return value


def load_weights(module: nn.Module, saved: dict[str, Tensor], problem: str) -> None:
    ours, theirs = ({key: tuple(x.shape) for key, x in part.items()} for part in (module.state_dict(), saved))
    for key in ours | theirs:
        cause = f"{key} is {theirs.get(key, 'missing')} there and {ours.get(key, 'missing')} here"
        require(ours.get(key) == theirs.get(key), f"{problem} ({cause})")
    module.load_state_dict(saved)


@torch.no_grad()
def fingerprint(agent: Table | Networks) -> Tensor:
    """The policy in two fixed states. Other code gives another from the same weights."""
    if isinstance(agent, Table):
        return torch.zeros(0)  # its weights are its policy
    noise = torch.arange(2 * len(agent.obs_mean), device=agent.obs_mean.device).view(2, -1).sin()
    policy = copy.deepcopy(agent.actor).eval()(agent.standardise(agent.obs_mean + agent.obs_std * noise))
    return (torch.cat(policy) if isinstance(policy, tuple) else policy).cpu()


def load_policy(run_dir: str | Path, step: int | None = None) -> Callable[..., Any]:
    """The trained policy of a run folder, at its last step or at one that --keep-every kept. It runs on the CPU.

    policy(observation) samples an action for the run's env, and policy(observation, greedy=True) takes the likeliest.
    policy.network is the Table or the Networks.
    """
    state = read_run(run_dir, step)
    config, problem = state["config"], f"the run has another network. Use its own script, {Path(run_dir, 'script.py')}"
    validate(args := replace(saved_args(config), cost_matrix=None))  # the costs are among the weights
    with make_env(args) as env:
        player, agent = Player(env), make_agent(env, args).eval().requires_grad_(False)
    load_weights(agent, state["agent"], problem)
    if "fingerprint" in state:
        require(torch.allclose(fingerprint(agent), state["fingerprint"], rtol=0, atol=1e-4), problem)
    else:
        require(all(v[:8] in RELEASED for v in config["script_versions"]) and Path(__file__).stem == ALGORITHM, problem)

    def policy(observation: Any, greedy: bool = False) -> Any:
        obs = torch.as_tensor(player.encode(observation))[None]
        if not greedy:
            return player.decode(agent.act(obs)[0].tolist())
        output = agent.probs[obs] if isinstance(agent, Table) else agent.actor(agent.standardise(obs))
        return player.decode((output[0] if isinstance(output, tuple) else output.argmax(1))[0].tolist())

    policy.network = agent  # type: ignore[attr-defined]
    return policy


# --------------------------------------------------------------------------------------------------- the run folder

CHARTS = {"train_return": "episodic_return", "train_length": "episodic_length", "sps": "SPS"}  # CleanRL's names
CHARTS |= {name: name for name in "train_episodes beta elapsed_seconds cpu_seconds".split()}
CHARTS |= {f"{kind}_distance": f"{kind}_distance" for kind in ("target", "realised", "common")}


def make_run_dir(args: Args) -> Path:
    name = re.sub(r"[^\w.-]", "_", args.env_id) + f"__{args.exp_name}__{args.seed}"
    top = local_folder("runs" if args.run_dir is None else args.run_dir)
    for path in (top, *top.parents):
        require(os.path.exists(path) or not os.path.islink(path), f"{path} is a link to a folder that is gone")
    try:
        top.mkdir(parents=True, exist_ok=True)
        for stamp in itertools.count(int(time.time())) if args.run_dir is None else ():
            with contextlib.suppress(FileExistsError):  # many runs may start within one second
                (top / f"{name}__{stamp}").mkdir()
                return top / f"{name}__{stamp}"
    except OSError as error:
        raise RunError(f"cannot make the run folder (--run-dir): {error}") from error
    return top


def write_atomically(path: Path, data: bytes | dict[str, Any]) -> None:
    if isinstance(data, dict):
        torch.save(data, buffer := io.BytesIO())
        data = buffer.getvalue()
    path.parent.mkdir(exist_ok=True)
    try:
        with open(partial := path.with_name(path.name + ".partial"), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_files(folder: Path, state: dict[str, Any]) -> None:
    """All that a checkpoint can restore. A script or a log that says something else is kept beside the new one."""
    write_atomically(folder / "config.json", json.dumps(state["config"], indent=2).encode() + b"\n")
    for path in (path for path in (folder / "metrics.csv", folder / "script.py") if path.stem in state):
        data, found = state[path.stem].encode(), path.read_bytes() if path.exists() else b""
        ahead = path.suffix == ".csv" and data and found.startswith(data)  # those rows are about to come again
        if found and found != data and not ahead:
            spare = next(p for n in itertools.count(1) if not (p := path.with_stem(f"{path.stem}.{n}")).exists())
            say(f"{path} has changed. What it held is kept as {path.rename(spare).name}")
        if found != data or not data:
            write_atomically(path, data)


def extend_csv(text: str, rows: list[dict[str, Any]]) -> str:
    """`text` with `rows` appended. A metric that is new becomes a column, empty in the earlier rows."""
    known = next(csv.reader([text[: text.find("\n")]]))
    columns = list(dict.fromkeys(itertools.chain(known, *rows)))
    table = csv.DictWriter(added := io.StringIO(), columns, lineterminator="\n")
    if columns != known:
        table.writeheader()
        text, rows = "", [*csv.DictReader(io.StringIO(text)), *rows]
    table.writerows(rows)
    return text + added.getvalue()


class Run(contextlib.ExitStack):
    """A run folder. It keeps the state after each iteration in memory, and saves that however training ends."""

    def __init__(self, args: Args) -> None:
        super().__init__()
        validate(args)
        self.args, self.size, self.beta = args, args.num_envs * args.num_steps, 0.0
        self.replay: Batch | None = None
        self.progress: dict[str, Any] = {"iteration": 0, "seconds": 0.0, "cpu_seconds": 0.0, "metrics": ""}

    def open(self, device: torch.device) -> dict[str, Any] | None:
        """Take the folder, and bring the agent to its checkpoint, which is returned if it has trained anything."""
        commit = subprocess.getoutput(f"git -C {shlex.quote(str(Path(__file__).parent))} rev-parse HEAD")
        packages = {name: importlib.metadata.version(name) for name in ("torch", "numpy", "gymnasium")}
        self.config: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "algorithm": ALGORITHM,
            "run_id": os.urandom(16).hex(),
            "started": time.time(),
            "settings": stored(self.args),
            "defaults": stored(Args()),
            "script": Path(__file__).name,
            "script_versions": [hashlib.sha256(SOURCE.encode()).hexdigest()],
            "versions": {"python": sys.version.split()[0], **packages},
            "device": torch.cuda.get_device_name() if device.type == "cuda" else "cpu",
            "git_commit": commit if commit.isalnum() else None,
        }
        args, saved = self.args, read_run(self.args.run_dir or "") if has_checkpoint(self.args.run_dir) else None
        costs = costs_of(self.agent.state_dict())
        if args.init_from is not None and not (saved and saved["iteration"]):
            weights = read_run(args.init_from).get("agent", {}) | costs
            load_weights(self.agent, weights, f"--init-from {args.init_from} does not fit this script")
        self.dir = make_run_dir(args)
        try:
            self.enter_context(filelock.FileLock(self.dir / ".lock", timeout=0))
        except OSError as error:
            raise RunError(f"{self.dir} is in use by a live run, or cannot be locked: {error}") from error
        found = [name for name in ("config.json", "metrics.csv", "script.py") if (self.dir / name).exists()]
        require(saved or not found, f"{self.dir} holds {', '.join(found)} but no checkpoint.pt. Choose another folder.")
        if not (saved and saved["iteration"]):
            return None
        changes = changed_settings(old := saved["config"], args)
        require(not changes, f"{self.dir} holds a run with other settings: {', '.join(changes)}")
        same = all(x.equal(costs.get(name, torch.empty(0))) for name, x in costs_of(saved["agent"]).items())
        require(same, f"{self.dir} holds a run with other costs. Give it the same --cost-matrix.")
        load_weights(self.agent, saved["agent"], f"{self.dir} does not fit this script")
        vars(self.agent).update(restore(vars(self.agent), saved.get("attributes", {}), device))
        restore([self.optimizer, self.players], [saved["optimizer"], saved["players"]], "cpu")
        self.beta, self.replay = saved["beta"], Batch(*(x.to(device) for x in saved["replay"]))
        self.config |= {name: old[name] for name in ("run_id", "started") if name in old}
        self.config["script_versions"][:0] = set(old["script_versions"]) - set(self.config["script_versions"])
        self.progress = {name: saved.get(name, start) for name, start in self.progress.items()}
        vars(args).update(restore(None, saved.get("annealed", {}), device))
        return saved

    def iterations(self, agent: Table | Networks, optimizer: Any, players: list[Player]) -> Iterator[int]:
        """The iterations still to do, counted from 1. Each is seeded afresh, so no generator needs saving."""
        args, size, last, env = self.args, self.size, num_iterations(self.args), players[0].env
        self.agent, self.optimizer, self.players, self.first = agent, optimizer, players, dict(vars(args))
        saved, done = self.open(next(agent.buffers()).device), self.progress["iteration"]
        if saved:
            write_files(self.dir, saved)
        if done >= last:
            return say(f"{self.dir} is finished. A larger --total-timesteps extends it.")
        limit = f"episodes of up to {env.spec and env.spec.max_episode_steps} steps"
        say(f"{args.algo} on {args.env_id}: {policy_kind(env)} policy, delta {args.delta}, {limit}")
        say(f"Device: {self.config['device']}")
        say(f"Run folder: {self.dir}" + f" (resuming from step {done * size:,})" * (done > 0))
        for cost in (cost for cost in costs_of(agent.state_dict()).values() if args.cost_matrix and cost.any()):
            announce_costs(args, cost)
        self.camera = self.enter_context(make_camera(args)) if args.capture_video else None
        self.snapshot(save=True)
        write_files(self.dir, self.state)
        self.start_curves()
        self.push(self.finish)
        self.bar = self.enter_context(tqdm(total=last * size, initial=done * size, unit=" steps", unit_scale=True))
        self.clock = np.array([time.monotonic(), time.process_time()])
        for self.iteration in range(done + 1, last + 1):
            seed_everything(args.seed, self.iteration)
            yield self.iteration
            if args.keep_every and self.iteration * size % args.keep_every < size:
                kept = {name: self.state[name] for name in ("config", "global_step", "fingerprint", "agent")}
                write_atomically(self.dir / "networks" / f"{self.iteration * size}.pt", kept)
            self.bar.update(size)

    def start_curves(self) -> None:
        args, purge = self.args, self.state["global_step"] + 1
        self.writer = self.enter_context(SummaryWriter(str(self.dir), purge_step=purge, flush_secs=10))
        if args.track:
            import wandb

            run = {"name": self.dir.name, "id": self.config["run_id"], "config": self.config["settings"]}
            wandb.init(entity=args.wandb_entity, project=args.wandb_project_name, dir=self.dir, resume="allow", **run)
            self.push(lambda failure, *_: wandb.finish(exit_code=int(failure is not None)))
            wandb.define_metric("*", step_metric="global_step")

    def log(self, episodes: dict[str, Any], update: dict[str, Any]) -> None:
        args, own, step = self.args, self.progress, self.iteration * self.size
        update = {name: x.item() if isinstance(x, Tensor) else x for name, x in update.items()}
        broken = ", ".join(name for name, x in update.items() if x is not None and not math.isfinite(x))
        require(not broken, f"training diverged: the update has a non-finite {broken} at step {step:,}")
        start, self.clock = self.clock, np.array([time.monotonic(), time.process_time()])
        seconds, cpu_seconds = (self.clock - start).tolist()
        own |= {"seconds": own["seconds"] + seconds, "cpu_seconds": own["cpu_seconds"] + cpu_seconds}
        row = {**episodes, **update, "sps": round(self.size / seconds, 1), "elapsed_seconds": round(own["seconds"], 2)}
        row["cpu_seconds"], self.beta = round(own["cpu_seconds"], 2), update["beta"]
        before, own["iteration"] = own["metrics"], self.iteration
        own["metrics"] = extend_csv(before, [{"global_step": step} | row])
        due = time.monotonic() - self.saved_at >= args.checkpoint_interval
        self.snapshot(save=due or self.iteration == num_iterations(args))
        with open(self.dir / "metrics.csv", "ab" if own["metrics"].startswith(before) else "wb") as file:
            file.write(own["metrics"].removeprefix(before).encode())
        scalars = {f"charts/{CHARTS[k]}" if k in CHARTS else f"losses/{k}": x for k, x in row.items() if x is not None}
        for tag, value in scalars.items():
            self.writer.add_scalar(tag, value, step)
        if self.camera and self.iteration in (round(self.iteration ** (1 / 3)) ** 3, num_iterations(args)):
            player, path = self.players[0], self.dir / f"step{step}.gif"
            seed, actions = player.finished or (player.seed, player.actions)
            write_atomically(path, film_episode(self.camera, seed, map(player.decode, actions)))
            scalars |= {"videos": sys.modules["wandb"].Video(str(path), format="gif")} if args.track else {}
        if args.track:
            sys.modules["wandb"].log({"global_step": step, **scalars})
        if episodes["train_episodes"]:
            self.bar.set_postfix_str(f"return {episodes['train_return']:.2f}, beta {self.beta:.2g}", refresh=False)

    def snapshot(self, save: bool) -> None:
        own = {name: x for name, x in vars(self.agent).items() if name[0] != "_" and not callable(x)}
        self.state: dict[str, Any] = self.progress | {
            "config": self.config,
            "script": SOURCE,
            "global_step": self.progress["iteration"] * self.size,
            "annealed": snapshot({name: x for name, x in vars(self.args).items() if x is not self.first.get(name)}),
            **snapshot({"agent": self.agent, "attributes": own, "optimizer": self.optimizer, "beta": self.beta}),
            "players": [player.state_dict() for player in self.players],
            "replay": self.replay and [x.cpu() for x in self.replay],  # never changed in place, so it needs no copy
            "fingerprint": fingerprint(self.agent),
        }
        if save:
            write_atomically(self.dir / "checkpoint.pt", self.state)
            self.saved_at = time.monotonic()

    def finish(self, failure: Any, *_: Any) -> None:
        step, folder = self.state["global_step"], shlex.quote(str(self.dir))
        if failure:
            write_atomically(self.dir / "checkpoint.pt", self.state)
            return say(f"Saved step {step:,}. To go on from there, use --resume {folder}")
        rows = [row for row in csv.DictReader(io.StringIO(self.state["metrics"])) if row["train_return"]]
        late = [row for row in rows if int(row["global_step"]) > 0.9 * step]
        returns = [float(row["train_return"]) for row in late for _ in range(int(row["train_episodes"]))]
        results = f"return {np.mean(returns):.4g}" if returns else "no episode ended"
        say(f"Finished {step:,} steps. In the last tenth: {results}. Run folder: {folder}")


# ------------------------------------------------------------------------------------------------- the command line


def whole_number(words: list[str]) -> int:
    """Reads 50000000, 50_000_000 and 50e6."""
    return int(words[0]) if words[0].isdecimal() or not float(words[0]).is_integer() else int(float(words[0]))


def flag_reader(info: tyro.constructors.PrimitiveTypeInfo) -> tyro.constructors.PrimitiveConstructorSpec | None:
    """Counts may be written 50e6, and choices in any letter case."""
    spec, choices = tyro.constructors.PrimitiveConstructorSpec, get_args(info.type)
    if get_origin(info.type) is Literal and all(type(choice) is str for choice in choices):
        known, listed = {choice.lower().replace("_", "-"): choice for choice in choices}, "{" + ",".join(choices) + "}"
        read = lambda words: known.get(words[0].lower().replace("_", "-"), words[0])  # noqa: E731
        return spec(1, listed, read, lambda choice: choice in choices, lambda choice: [choice])
    return spec(1, "INT", whole_number, lambda n: type(n) is int, lambda n: [str(n)]) if info.type is int else None


def parse_args(argv: list[str] | None = None) -> Args:
    """With --resume, the run's settings take the place of the defaults."""
    (registry := tyro.constructors.ConstructorRegistry()).primitive_rule(flag_reader)
    args = tyro.cli(Args, args=argv, description=__doc__, registry=registry)
    if args.resume is None:
        return args
    require(local_folder(args.run_dir or args.resume) == local_folder(args.resume), "--resume takes no other --run-dir")
    default = replace(saved_args(read_run(args.resume)["config"]), run_dir=args.resume)
    return tyro.cli(Args, args=argv, default=default, registry=registry)


def interrupt(number: int, frame: Any) -> None:
    if not isinstance(sys.exc_info()[1], KeyboardInterrupt):  # a second signal must not cut the checkpoint short
        raise KeyboardInterrupt(number)


def main() -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"):
        if (number := getattr(signal, name, None)) and (name == "SIGINT" or signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, interrupt)  # but what our parent ignores, as nohup does, stays ignored
    try:
        train(parse_args())
    except (RunError, gym.error.Error) as error:
        sys.exit(f"error: {error}")
    except (KeyboardInterrupt, BrokenPipeError) as error:  # Ctrl-C may have ended the reader of our output first
        if not isinstance(stop := error.__context__ if isinstance(error, OSError) else error, KeyboardInterrupt):
            raise
        for stream in (1, 2):  # or Python's last flush would replace the exit status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sys.exit(128 + stop.args[0])
    except (OSError, RuntimeError) as error:
        if re.search("No space left|quota exceeded|File too large", str(error)):
            sys.exit(f"error: cannot write the run folder: {error}. Any earlier checkpoint is intact.")
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            sys.exit("error: out of memory. Lower --buffer-size or --hidden-size, or give the env fewer states.")
        raise


if __name__ == "__main__":
    main()
