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
#     "torch>=2.11,<2.14",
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

import ast
import contextlib
import copy
import csv
import errno
import hashlib
import importlib.metadata
import inspect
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
import threading
import time
import weakref
import zipfile
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields, make_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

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
Options = dict[str, Any]
Metrics = dict[str, Any]


@dataclass
class Args:
    # --- method
    algo: Literal["wpo", "spo", "kl"] = "wpo"
    """how the trust region measures a change of policy: wpo (Wasserstein distance), spo (Sinkhorn distance) or kl"""
    delta: Positive | None = None
    """the trust region's size; None takes 0.02 for a table, 0.03 for a network, or 0.2 for continuous actions"""
    cost_matrix: str | None = None
    """a text file of costs between discrete actions, from the row's to the column's; with None any change costs 1"""
    file_costs: tyro.conf.Suppress[dict[str, list[list[float]]] | None] = None  # no flag: what that file held
    sinkhorn_lambda: Positive = 100.0
    """spo's lambda; a smaller one gives a smoother policy, and spo tends to wpo as it grows"""
    beta_schedule: Literal["optimal", "optimal-then-decay", "optimal-then-fix", "decaying"] = "optimal"
    """when to solve for beta, the price of distance; only a solved beta keeps to --delta"""
    solve_fraction: Share = 0.2
    """the share of iterations for which the optimal-then-* schedules solve for beta"""
    initial_beta: Positive = 10.0
    """the decaying schedule's first beta, in units of advantage per unit of cost"""

    # --- advantages
    advantage: Literal["q", "mc", "nstep", "gae"] = "q"
    """q (a critic trained on replayed steps), or mc, nstep or gae (the last rollout only, as in Algorithm 1)"""
    gamma: Share = 0.99
    """the discount factor"""
    gae_lambda: Share = 0.5
    """lambda of --advantage gae"""
    td_steps: PositiveInt | None = None
    """rewards summed before bootstrapping, by nstep and by a q network; None takes 10 for discrete networks, else 5"""
    buffer_size: PositiveInt = 200_000
    """steps kept for --advantage q"""

    # --- table
    table_sweeps: PositiveInt = 20
    """sweeps of expected SARSA in an iteration of --advantage q"""
    table_learning_rate: Rate = 0.5
    """the step size of the state values under mc, nstep and gae"""

    # --- network
    learning_rate: Positive = 1e-3
    """Adam's learning rate"""
    hidden_size: PositiveInt | None = None
    """units in each of the two hidden layers; None takes 64, or 128 for continuous actions"""
    minibatch_size: PositiveInt = 128
    """samples in one gradient step"""
    critic_epochs: PositiveInt = 6
    """passes over the rollout, or under --advantage q rounds of 16 replayed minibatches, in an iteration"""
    polyak: Rate = 0.05
    """how far the slow critic moves towards the critic after each gradient step"""
    replay_states: NonNegativeInt = 512
    """replayed states that join the rollout's in the policy update"""
    update_epochs: PositiveInt = 2
    """passes that fit the actor to the updated policy"""
    num_particles: Annotated[int, Field(gt=0, multiple_of=2)] = 8
    """continuous actions sampled in each state to stand for the policy; even"""
    min_std: Rate = 0.3
    """the least deviation of a continuous policy, where actions span -1 to 1"""

    # The support reads the flags from here on. Change their defaults as you like, but keep them.
    # --- task
    env_id: str = "CartPole-v1"
    """a Gymnasium env; write module:Name-v0 for one that your own module registers"""
    env_options: Options = field(default_factory=dict)
    """keywords for gymnasium.make, such as is_slippery=False"""
    test_env_options: Options = field(default_factory=dict)
    """where the test env differs; the run keeps these for benchmark/evaluate.py, and never plays that env itself"""
    max_episode_steps: PositiveInt | None = None
    """cut episodes off at this length; None takes the env's own limit, or 1000 if it has none"""
    total_timesteps: PositiveInt = 50_000
    """training steps, rounded down to whole iterations"""
    num_envs: Annotated[int, Field(gt=0, le=16_384)] = 8
    """envs played side by side"""
    num_steps: PositiveInt = 64
    """steps per env in one rollout"""

    # --- run
    exp_name: str = Path(__file__).stem
    """the name of this experiment"""
    seed: NonNegativeInt = 1
    """seeds the networks, the actions and the envs"""
    run_dir: str | None = None
    """the run folder, where a run that is already there resumes; None makes a new one in runs/"""
    resume: str | None = None
    """go on with the run in this folder, with its saved settings but for the flags that you give"""
    init_from: str | None = None
    """start a new run from the weights of the run in this folder"""
    checkpoint_interval: NonNegative = 300.0
    """seconds between checkpoints; 0 writes one every iteration"""
    keep_every: NonNegativeInt = 0
    """keep the networks every this many steps, in the run folder's networks/; 0 keeps only the last"""
    capture_video: bool = False
    """write GIFs of the first env's episodes to the run folder"""
    track: bool = False
    """send the curves to Weights & Biases too"""
    wandb_project_name: str = "cleanRL"
    """the wandb project"""
    wandb_entity: str | None = None
    """the wandb team or user"""
    cuda: bool = True
    """run networks on a GPU if there is one; tables stay on the CPU"""
    torch_deterministic: bool = True
    """on a GPU, use only kernels that repeat their results"""
    num_threads: Annotated[int, Field(gt=0, le=1024)] = 1
    """torch's CPU threads; more help only much wider networks"""

    def check(self, env: gym.Env) -> None:
        """The rules that span several of the algorithm's flags, and the defaults that depend on the env."""
        kind = policy_kind(env)
        for name, default in DEFAULTS[kind].items():
            if getattr(self, name) is None:
                setattr(self, name, default)

        size = self.num_envs * self.num_steps
        problem = f"--buffer-size {self.buffer_size} is less than one iteration of {size:,} steps"
        require(self.buffer_size >= size or self.advantage != "q", problem)
        if self.cost_matrix:
            require(self.algo != "kl", "--algo kl takes no account of costs. Drop --cost-matrix.")
            require(kind != "continuous", f"--cost-matrix is for discrete actions, which {self.env_id} lacks")
        self.file_costs = costs_of_file(self.cost_matrix, self) if self.cost_matrix else None


DEFAULTS: dict[str, dict[str, Any]] = {  # by the env's spaces, never by its name
    "table": {"delta": 0.02, "td_steps": 5},
    "discrete": {"delta": 0.03, "td_steps": 10, "hidden_size": 64},
    "continuous": {"delta": 0.2, "td_steps": 5, "hidden_size": 128},
}
MINIBATCHES_PER_ROUND = 16
BISECTIONS = 32  # these narrow beta's bracket of 14 decades to one part in 10^8


# ----------------------------------------------------------------------------------------------------- trust region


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
    low = 1e-12 * spread / max(delta, 1.0)
    high = 2 * spread / delta  # no gain pays for δ at this β
    greedy = step_at(low)
    inside = greedy.distance <= delta
    if inside.is_cpu and inside:
        return greedy

    for _ in range(BISECTIONS):
        middle = low.new_tensor(math.sqrt(low * high)) if low.is_cpu else (low * high).sqrt()  # math rounds exactly
        beyond = step_at(middle).distance > delta
        low = torch.where(beyond, middle, low)
        high = torch.where(beyond, high, middle)

    far = step_at(low)
    near = step_at(high)
    share = (delta - near.distance) / (far.distance - near.distance)
    return Step(
        probs=torch.where(inside, greedy.probs, near.probs.lerp(far.probs, share)),
        distance=torch.where(inside, greedy.distance, delta),
        beta=torch.where(inside, greedy.beta, high),
    )


def scheduled_beta(args: Args, iteration: int, last_beta: float) -> float | None:
    """β for an iteration, counted from 1, under the four settings of slide 27. None means: solve for it."""
    if args.beta_schedule == "decaying":
        return args.initial_beta / iteration
    if args.beta_schedule == "optimal" or iteration <= max(1, args.solve_fraction * num_iterations(args)):
        return None
    if args.beta_schedule == "optimal-then-decay":
        return last_beta * (iteration - 1) / iteration
    return last_beta


def improve(problem: Problem, beta: float | None, args: Args) -> Step:
    """The closed-form update of --algo: at the given β, or at the β that meets δ."""
    assert args.delta is not None
    require(problem.advantages.isfinite().all(), "training diverged: the advantages are not finite")
    step_at = {
        "wpo": partial(wpo_step, problem),
        "spo": partial(spo_step, problem, sinkhorn_lambda=args.sinkhorn_lambda),
        "kl": partial(kl_step, problem),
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
    lost = (old - new).clamp_min(0)
    gained = (new - old).clamp_min(0)
    return (lost @ cost * gained).sum(1) / lost.sum(1).clamp_min(1e-12)


class Gaussian(NamedTuple):
    """A policy over continuous actions, as (states, dims) tensors."""

    mean: Tensor
    std: Tensor


def gaussian_distance(old: Gaussian, new: Gaussian, algo: str) -> Tensor:
    """How far each state's policy moved: KL(new ‖ old), or W₂² a dimension in units of the old deviation."""
    shift = (new.mean - old.mean) / old.std
    ratio = new.std / old.std
    if algo == "kl":
        return ((shift**2 + ratio**2 - 1) / 2 - ratio.log()).sum(1)
    return (shift**2 + (ratio - 1) ** 2).mean(1)


def common_distance(old: Any, new: Any) -> Tensor:
    """One measure for every --algo and cost: the probability mass that moved, or for Gaussians their W₂²."""
    if isinstance(old, Gaussian):
        return gaussian_distance(old, new, "wpo")
    return (old - new).abs().sum(1) / 2


# ----------------------------------------------------------------------------------------------------- environments


def env_of(args: Args, **options: Any) -> gym.Env:
    """The run's env, for training and evaluation alike. Add your own wrappers here."""
    limit = {"max_episode_steps": args.max_episode_steps} if args.max_episode_steps else {}
    return make_env(args.env_id, limit | args.env_options | options)


def policy_kind(env: gym.Env) -> str:
    if isinstance(env.action_space, spaces.Box):
        return "continuous"
    return "table" if isinstance(env.observation_space, spaces.Discrete) else "discrete"


def encode_observation(env: gym.Env, observation: Any) -> np.ndarray:
    """A table's row, or a network's flat vector."""
    space: Any = env.observation_space
    if policy_kind(env) == "table":
        return np.array(observation - space.start, np.int64)
    return np.array(spaces.flatten(space, observation), np.float32)


def decode_action(env: gym.Env, action: Any) -> Any:
    """The env's action for one of ours, which count from 0 or lie in [−1, 1]."""
    space: Any = env.action_space
    if isinstance(space, spaces.Discrete):
        return action + int(space.start)
    share = (np.reshape(action, space.shape) + 1) / 2
    return ((1 - share) * space.low + share * space.high).astype(space.dtype)


class Batch(NamedTuple):
    """Transitions as (steps, envs, ...), oldest first. `next_obs` is the true one, even at an episode's end."""

    obs: Tensor
    actions: Tensor
    rewards: Tensor
    next_obs: Tensor
    terminated: Tensor
    done: Tensor


# ---------------------------------------------------------------------------------------------- tables and networks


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

        self.w1 = uniform(inputs, hidden, inputs**-0.5)
        self.b1 = uniform(1, hidden, inputs**-0.5)
        self.w2 = uniform(hidden, hidden, hidden**-0.5)
        self.b2 = uniform(1, hidden, hidden**-0.5)
        self.w3 = uniform(hidden, outputs, 1e-3)
        self.b3 = uniform(1, outputs, 0.0)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.baddbmm(self.b1, x.expand(len(self.w1), -1, -1), self.w1)
        x = F.layer_norm(x, x.shape[-1:]).relu_()
        x = torch.baddbmm(self.b2, x, self.w2).relu_()
        return torch.baddbmm(self.b3, x, self.w3)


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

    def forward(self, obs: Tensor) -> Gaussian:
        mean, spread = self.net(obs)[0].chunk(2, dim=1)
        return Gaussian(mean.tanh(), self.min_std + (1 - self.min_std) * spread.sigmoid())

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
        z = (actions / self(obs).std[:, None]).double()
        return (z[:, :, None] - z[:, None]).square().mean(-1)

    def log_probs(self, obs: Tensor, actions: Tensor) -> Tensor:
        mean, std = self(obs)
        return torch.distributions.Normal(mean[:, None], std[:, None], validate_args=False).log_prob(actions).sum(-1)

    def entropy(self, obs: Tensor) -> Tensor:
        return (self(obs).std.log() + math.log(2 * math.pi * math.e) / 2).sum(1)

    def distance(self, old: Gaussian, new: Gaussian, algo: str) -> Tensor:
        return gaussian_distance(old, new, algo)


class Critic(nn.Module):
    """Scores (states, count) candidate actions, giving (copies, states, count). Continuous actions get twins."""

    def __init__(self, obs_size: int, action_size: int, continuous: bool, hidden: int) -> None:
        super().__init__()
        self.continuous = continuous
        if continuous:
            self.net = MLP(obs_size + action_size, hidden, 1, copies=2)
        else:
            self.net = MLP(obs_size, hidden, action_size)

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
        self.obs_mean = nn.Buffer(torch.zeros(obs_size))
        self.obs_std = nn.Buffer(torch.ones(obs_size))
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


def make_network(env: gym.Env, args: Args) -> Table | Networks:
    obs_size = spaces.flatdim(env.observation_space)
    action_size = spaces.flatdim(env.action_space)
    if policy_kind(env) == "continuous":
        return Networks(obs_size, action_size, None, args)

    cost = file_cost(args.file_costs, action_size) if args.file_costs else 1 - torch.eye(action_size).double()
    if policy_kind(env) == "table":
        return Table(obs_size, cost)
    return Networks(obs_size, action_size, cost, args)


class Agent:
    """A table or networks, with envs and a replay. Checkpoints hold any attribute added to it or to `network`."""

    def __init__(self, args: Args) -> None:
        self.args = args
        seed_everything(args.seed, 0)
        self.envs = Envs(args)

        env = self.envs.players[0].env
        self.device = device_for(env, args)
        self.network: Any = make_network(env, args).to(self.device)
        self.optimizer: Any = None
        if isinstance(self.network, Networks):
            self.optimizer = torch.optim.Adam(self.network.parameters(), args.learning_rate, fused=True)
        self.replay: list[Tensor] = []  # the fields of a Batch
        self.beta = 0.0  # of the last update


@contextlib.contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """For acting, targets and measurements: eval mode and no gradients."""
    network.eval()
    with torch.no_grad():
        yield
    network.train()


# ---------------------------------------------------------------------------------------------------------- rollout


def collect_rollout(agent: Agent, args: Args) -> tuple[Batch, Metrics]:
    """Play --num-steps in each env. Also returns means over the episodes that ended, which are None if none did."""
    players = agent.envs.players
    transitions = []
    returns = []
    lengths = []
    with evaluating(agent.network):
        for _ in range(args.num_steps):
            obs = np.array([player.obs for player in players])
            actions = agent.network.act(torch.as_tensor(obs, device=agent.device))
            for player, action in zip(players, actions.tolist()):
                before = player.obs
                reward, terminated, done = player.step(action)
                transitions.append((before, action, reward, player.obs, terminated, done))
                if done:
                    returns.append(player.episode_return)
                    lengths.append(len(player.actions))
                    player.restart()

    columns = []
    for values in zip(*transitions):
        column = torch.as_tensor(np.array(values), device=agent.device).unflatten(0, (args.num_steps, -1))
        columns.append(column.float() if column.is_floating_point() else column)
    episodes = {
        "train_return": np.mean(returns) if returns else None,
        "train_episodes": len(returns),
        "train_length": np.mean(lengths) if lengths else None,
    }
    return Batch(*columns), episodes


def remember(agent: Agent, batch: Batch, args: Args) -> Batch:
    """The steps to learn from: the newest --buffer-size for the replay critic, and otherwise the last rollout."""
    if agent.replay and args.advantage == "q":
        kept = args.buffer_size // args.num_envs
        agent.replay = [torch.cat(pair)[-kept:] for pair in zip(agent.replay, batch)]
    else:
        agent.replay = list(batch)
    return Batch(*agent.replay)


# ------------------------------------------------------------------------------------------------------- advantages


def sampled_advantages(batch: Batch, values: Tensor, next_values: Tensor, args: Args) -> Tensor:
    """Slide 26's estimators, (steps, envs), as one sum of TD errors: Â_t = Σ_{l<n} (γλ)^l δ_{t+l}.

    `mc` has λ = 1 and no limit n, `nstep` has λ = 1, and `gae` has no limit. A sum stops at the end of its episode or
    of the batch; unless the episode terminated there, its last TD error bootstraps from V.
    """
    assert args.td_steps is not None
    errors = batch.rewards + args.gamma * ~batch.terminated * next_values - values
    gae_lambda = args.gae_lambda if args.advantage == "gae" else 1.0
    n = min(args.td_steps, len(errors)) if args.advantage == "nstep" else len(errors)
    decay = args.gamma * gae_lambda * (~batch.done).to(errors.dtype)

    advantages = errors.clone()
    for _ in range(n - 1):
        advantages[:-1] = errors[:-1] + decay[:-1] * advantages[1:]
    return advantages


def multi_step(replay: Batch, step: Tensor, env: Tensor, n: int, gamma: float) -> tuple[Tensor, Tensor, Tensor]:
    """Up to n discounted rewards from each (step, env), the observation after them, and the discount on its value."""
    rewards = replay.rewards[step, env]
    discount = torch.full(step.shape, gamma, device=step.device)
    for _ in range(n - 1):
        goes_on = ~replay.done[step, env] & (step + 1 < len(replay.done))
        step = torch.where(goes_on, step + 1, step)
        rewards = torch.where(goes_on, rewards + discount * replay.rewards[step, env], rewards)
        discount = torch.where(goes_on, discount * gamma, discount)
    return rewards, replay.next_obs[step, env], discount * ~replay.terminated[step, env]


def group_mean(groups: Tensor, samples: Tensor, like: Tensor) -> Tensor:
    """The mean of the samples at each flat index of a tensor shaped `like`, and 0 where there are none."""
    sums = like.new_zeros(like.numel()).index_add(0, groups.flatten(), samples.flatten())
    return (sums / torch.bincount(groups.flatten(), minlength=like.numel()).clamp_min(1)).view_as(like)


def evaluate_table_replay(table: Table, replay: Batch, args: Args) -> tuple[Tensor, float]:
    """Sweeps of expected SARSA over the replay. Returns (states, actions) advantages and the last sweep's loss."""
    num_states, num_actions = table.q.shape
    pairs = (replay.obs * num_actions + replay.actions).flatten()
    counts = torch.bincount(pairs, minlength=table.q.numel()).view_as(table.q)
    table.tried[counts > 0] = True
    rewards = group_mean(pairs, replay.rewards.double(), table.q)

    # Identical transitions are merged, so that a sweep costs no more as the replay fills.
    goes_on = ~replay.terminated.flatten()
    moves, repeats = (pairs * num_states + replay.next_obs.flatten())[goes_on].unique(return_counts=True)
    source = moves // num_states
    arrival = moves % num_states
    discount = args.gamma * repeats.double() / counts.flatten()[source]

    for _ in range(args.table_sweeps):
        values = (table.probs * table.q).sum(1)
        targets = rewards.flatten().index_add(0, source, discount * values[arrival]).view_as(table.q)
        errors = torch.where(counts > 0, targets - table.q, 0)
        table.q.add_(errors)
        table.q[~table.tried] = table.q[table.tried].max()  # optimism makes the policy try everything

    advantages = table.q - (table.probs * table.q).sum(1, keepdim=True)
    return advantages, float((counts * errors**2).sum() / counts.sum())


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
    size = MINIBATCHES_PER_ROUND * args.minibatch_size
    num_steps, num_envs = replay.done.shape
    slow = [weight.detach() for weight in nets.slow_critic.parameters()]
    fast = [weight.detach() for weight in nets.critic.parameters()]

    losses = []
    for _ in range(args.critic_epochs):
        with evaluating(nets):
            step = torch.randint(num_steps, (size,), device=replay.done.device)
            env = torch.randint(num_envs, (size,), device=replay.done.device)
            rewards, next_obs, discount = multi_step(replay, step, env, args.td_steps, args.gamma)
            next_obs = nets.standardise(next_obs)
            next_actions, probs = nets.actor.candidates(next_obs, 1)  # every discrete action, or one particle
            next_values = (probs.float() * nets.slow_critic(next_obs, next_actions).amin(0)).sum(1)
            returns = rewards / nets.value_scale + discount * next_values
            obs = nets.standardise(replay.obs[step, env])
            actions = replay.actions[step, env][:, None]

        for start in range(0, size, args.minibatch_size):
            i = slice(start, start + args.minibatch_size)
            errors = nets.critic(obs[i], actions[i])[..., 0] - returns[i]
            losses.append(descend(optimizer, errors.square().mean()))
            torch._foreach_lerp_(slow, fast, args.polyak)
    return float(torch.stack(losses).mean())


def fit_critic_on_policy(nets: Networks, optimizer: torch.optim.Optimizer, batch: Batch, args: Args) -> float:
    """Algorithm 1 with networks: V regresses on the returns, and the critic, centred under π, on the advantages."""
    with evaluating(nets):
        obs = nets.standardise(batch.obs.flatten(0, 1))
        next_obs = nets.standardise(batch.next_obs.flatten(0, 1))
        values = nets.value(obs).view_as(batch.rewards)
        next_values = nets.value(next_obs).view_as(batch.rewards)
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


# ----------------------------------------------------------------------------------------------------------- update


def update_table(table: Table, replay: Batch, beta: float | None, args: Args) -> Metrics:
    """Evaluate the policy, then replace it by the closed-form update, in every state that the data visit."""
    evaluate = evaluate_table_replay if args.advantage == "q" else evaluate_table_on_policy
    advantages, value_loss = evaluate(table, replay, args)

    visits = torch.bincount(replay.obs.flatten(), minlength=len(advantages)).double()
    seen = visits > 0
    problem = Problem(table.probs[seen], advantages[seen], visits[seen] / visits.sum(), table.cost)
    step = improve(problem, beta, args)
    table.probs[seen] = step.probs

    realised = discrete_distance(problem.probs, step.probs, table.cost, args.algo)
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
) -> Metrics:
    """Fit the critic, compute the closed-form update on sampled states, then fit the actor to it by cross-entropy."""
    fit_critic = fit_critic_replay if args.advantage == "q" else fit_critic_on_policy
    value_loss = fit_critic(nets, optimizer, replay, args)

    with evaluating(nets):
        old = replay.obs.flatten(0, 1)
        replayed = old[torch.randint(len(old), (args.replay_states,), device=old.device)]
        obs = nets.standardise(torch.cat([batch.obs.flatten(0, 1), replayed]))
        actions, probs = nets.actor.candidates(obs, args.num_particles)
        q = (nets.value_scale * nets.slow_critic(obs, actions).amin(0)).double()
        advantages = q - (probs * q).sum(1, keepdim=True)
        weights = probs.new_full((len(obs),), 1 / len(obs))
        step = improve(Problem(probs, advantages, weights, nets.actor.costs(obs, actions)), beta, args)
        before = nets.actor(obs)

    targets = step.probs.float()
    losses = []
    for _ in range(args.update_epochs):
        for i in torch.randperm(len(obs), device=obs.device).split(args.minibatch_size):
            cross_entropy = -(targets[i] * nets.actor.log_probs(obs[i], actions[i])).sum(1).mean()
            losses.append(descend(optimizer, cross_entropy))

    with evaluating(nets):
        after = nets.actor(obs)
        return {
            "beta": step.beta,
            "target_distance": step.distance,
            "realised_distance": float(nets.actor.distance(before, after, args.algo).mean()),
            "common_distance": float(common_distance(before, after).mean()),
            "entropy": float(nets.actor.entropy(obs).mean()),
            "value_loss": value_loss,
            "policy_loss": float(torch.stack(losses).mean()),
        }


# ------------------------------------------------------------------------------------------------------------ train


def train(given: Args) -> None:
    args = prepare(given)
    agent = Agent(args)

    with open_run(agent, f"{args.algo.upper()}, delta {args.delta:g}") as run:  # resumes, if it can
        for iteration in run.remaining_iterations():
            seed_everything(args.seed, iteration)  # so that a checkpoint needs no generator's state
            batch, episodes = collect_rollout(agent, args)
            replay = remember(agent, batch, args)
            beta = scheduled_beta(args, iteration, agent.beta)
            if isinstance(agent.network, Table):
                update = update_table(agent.network, replay, beta, args)
            else:
                agent.network.observe(batch, iteration)
                update = update_networks(agent.network, agent.optimizer, batch, replay, beta, args)
            agent.beta = update["beta"]
            run.log(episodes | update)
            run.end_iteration()  # writes the log, and a checkpoint when one is due


# ========================================================================================================== support
# The algorithm ends here, and you can stop reading. Of the above, the support uses ALGORITHM, Args.check(), the task
# and run flags, Args.cost_matrix and Args.file_costs, the functions under "environments", make_network(), Agent,
# train(), and the parts of Table and Networks that act. You can change or delete anything else.

# ----------------------------------------------------------------------------------------------------------- basics

SOURCE = Path(__file__).read_bytes().decode()  # as it was imported, whatever is edited while it runs
VERSION = hashlib.sha256(SOURCE.encode()).hexdigest()


class RunError(Exception):
    """A problem that the user can fix, shown without a traceback."""


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise RunError(problem)


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # Ctrl-C also ends a `| tee`
        tqdm.write(message)
        sys.stdout.flush()


def derive_seed(*keys: int) -> int:
    """An independent seed for each tuple of keys, below 2^31."""
    sequence = np.random.SeedSequence(keys[0], spawn_key=keys[1:])
    return int(sequence.generate_state(1)[0] >> 1)


def seed_everything(*keys: int) -> None:
    seed = derive_seed(*keys)
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@contextlib.contextmanager
def own_generators(*keys: int) -> Iterator[None]:
    """For an env's code, which may draw from the global generators or seed them. Ours come back afterwards."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        seed = derive_seed(*keys)
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def steps_per_iteration(args: Args) -> int:
    return args.num_envs * args.num_steps


def num_iterations(args: Args) -> int:
    return args.total_timesteps // steps_per_iteration(args)


# ------------------------------------------------------------------------------------------------- Gymnasium's envs

DEFAULT_EPISODE_STEPS = 1000


def registered_id(env_id: str) -> str:
    """The id in Gymnasium's spelling. The module of module:Name-v0 is imported, from the current folder too."""
    module, colon, name = env_id.strip().rpartition(":")
    if module and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        if module:
            importlib.import_module(module)
        elif name.lower().startswith("ale/"):
            importlib.import_module("ale_py")
        spellings = {known.lower(): known for known in gym.registry}
        return module + colon + gym.spec(spellings.get(name.lower(), name)).id
    except (gym.error.Error, ImportError) as error:
        fix = "Write module:Name-v0, where the module is installed or in this folder, and calls gymnasium.register."
        raise RunError(f"--env-id {env_id}: {str(error).rstrip('. ')}. {fix}") from error


def option_as_stored(value: Any) -> Any:
    """JSON would turn a tuple into a list, and a key or an infinity into something else. So those are kept as text."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    text = repr(value)
    require(not isinstance(option_as_given(text), str), f"an env's option must be a Python literal, not {text:.80}")
    return text


def option_as_given(value: Any) -> Any:
    """The inverse of option_as_stored()."""
    if not isinstance(value, str):
        return value
    if value in ("inf", "-inf", "nan"):
        return float(value)
    if value.startswith(("(", "[", "{")):
        with contextlib.suppress(ValueError, SyntaxError):
            return ast.literal_eval(value)
    return value


def make_env(env_id: str, options: Options) -> gym.Env:
    """gymnasium.make, with a time limit for an env that has none."""
    spec = gym.spec(registered_id(env_id).rpartition(":")[2])
    limit: Options = {"max_episode_steps": spec.max_episode_steps or DEFAULT_EPISODE_STEPS}
    keywords = {key: option_as_given(value) for key, value in options.items()}
    try:
        return gym.make(env_id, **(limit | keywords))
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        if not options:
            raise
        creator: Any = spec.entry_point
        if isinstance(creator, str):
            creator = gym.envs.registration.load_env_creator(creator)
        choices = ", ".join([*inspect.signature(creator).parameters, *limit])
        raise RunError(f"{env_id} refuses the options {options} ({error!r:.160}). It takes: {choices}") from error


def normalisers(env: gym.Env) -> Iterator[Any]:
    """The env's wrappers that learn statistics as it plays."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
            yield env
        env = env.env


def get_statistics(env: gym.Env) -> list[dict[str, Any]]:
    """What those wrappers have learned, as plain numbers."""
    statistics = []
    for wrapper in normalisers(env):
        if isinstance(wrapper, gym.wrappers.NormalizeReward):
            values = vars(wrapper.return_rms) | {"discounted_reward": wrapper.discounted_reward}
        else:
            values = vars(wrapper.obs_rms)
        arrays = {name: np.asarray(value) for name, value in values.items()}
        statistics.append({name: [array.tolist(), array.dtype.name] for name, array in arrays.items()})
    return statistics


def set_statistics(env: gym.Env, statistics: list[dict[str, Any]]) -> None:
    for wrapper, saved in zip(normalisers(env), statistics):
        values = {name: np.array(numbers, dtype) for name, (numbers, dtype) in saved.items()}
        count = values.pop("count").item()
        if isinstance(wrapper, gym.wrappers.NormalizeReward):
            wrapper.discounted_reward = values.pop("discounted_reward")
            vars(wrapper.return_rms).update(values, count=count)
        else:
            vars(wrapper.obs_rms).update(values, count=count)


def require_usable(env: gym.Env, name: str) -> None:
    actions = env.action_space
    bounded = isinstance(actions, spaces.Box) and actions.is_bounded() and np.issubdtype(actions.dtype, np.floating)
    wanted = "Discrete, or a Box of floats with finite bounds"
    require(bounded or isinstance(actions, spaces.Discrete), f"{name} takes {actions}. Wrap it to take {wanted}.")
    try:
        flat = env.observation_space.is_np_flattenable
    except NotImplementedError:  # a space of the env's own, such as MiniGrid's mission
        flat = False
    require(flat, f"{name} gives {env.observation_space!s:.160}, which has no fixed size. Wrap it to give a Box.")


def require_same_spaces(trained: gym.Env, other: gym.Env, options: Options) -> None:
    """A policy can play an env with other options only if it takes the same actions and observations of one size."""
    ours = trained.observation_space
    theirs = other.observation_space
    alike = ours == theirs or (isinstance(ours, spaces.Box) and ours.shape == theirs.shape)
    problem = f"with the options {options} the env"
    require(alike, f"{problem} gives {theirs!s:.120}, but training has {ours!s:.120}")
    same_actions = trained.action_space == other.action_space
    require(same_actions, f"{problem} takes {other.action_space}, but training has {trained.action_space}")


def describe_env(env: gym.Env) -> dict[str, Any]:
    """Its wrappers and its plain options, by which a run tells whether a script builds the env that it trained on."""
    wrappers = []
    while isinstance(env, gym.Wrapper):
        wrappers.append(type(env).__name__)
        env = env.env
    keywords = env.spec.kwargs if env.spec else {}
    options = {name: repr(x) for name, x in keywords.items() if type(x) in (bool, int, float, str)}
    return {"wrappers": wrappers, "options": options}


def require_same_env(config: dict[str, Any], env: gym.Env, problem: str) -> None:
    here = describe_env(env)
    there = config.get("env", here)  # format 3 does not say
    require(here == there, f"{problem} (its env has {there}, and this script's {here})")


def has_images(space: gym.Space) -> bool:
    if isinstance(space, spaces.Dict):
        return any(map(has_images, space.values()))
    if isinstance(space, spaces.Tuple):
        return any(map(has_images, space))
    return isinstance(space, spaces.Box) and sum(side >= 8 for side in space.shape) >= 2


def next_draws() -> tuple[float, ...]:
    return random.random(), np.random.random(), torch.rand(1).item()


class Player:
    """An env in mid-episode. Its state cannot be saved, so a run that resumes replays the episode from its seed."""

    def __init__(self, env: gym.Env, name: str) -> None:
        self.env = env
        self.name = name
        self.seed = random.getrandbits(31)
        self.statistics = get_statistics(env)  # as the episode began
        self.actions: list[Any] = []
        self.episode_return = 0.0
        self.finished: tuple[int, list[Any]] | None = None  # the last whole episode, for --capture-video

        with own_generators(self.seed):
            untouched = next_draws()
        with own_generators(self.seed):
            self.obs = self.checked(env.reset(seed=self.seed)[0])
            # own_generators() takes longer than a small env's episode, so only an env that needs it goes on with it.
            self.uses_global_generators = next_draws() != untouched

    def checked(self, observation: Any) -> np.ndarray:
        obs = encode_observation(self.env, observation)
        if obs.ndim and not np.isfinite(obs).all():
            raise RunError(f"{self.name} gave a non-finite observation in the episode of seed {self.seed}")
        return obs

    def restart(self, seed: int | None = None) -> None:
        self.seed = random.getrandbits(31) if seed is None else seed
        self.statistics = get_statistics(self.env)
        self.actions = []
        self.episode_return = 0.0
        with own_generators(self.seed) if self.uses_global_generators else contextlib.nullcontext():
            self.obs = self.checked(self.env.reset(seed=self.seed)[0])

    def step(self, action: Any) -> tuple[float, bool, bool]:
        """The reward, whether the episode terminated, and whether it ended in any way."""
        observation, reward, terminated, truncated, _ = self.env.step(decode_action(self.env, action))
        reward = float(reward)
        if not math.isfinite(reward):
            raise RunError(f"{self.name} gave a reward of {reward} in the episode of seed {self.seed}")
        self.obs = self.checked(observation)
        self.actions.append(action)
        self.episode_return += reward
        if terminated or truncated:
            self.finished = self.seed, self.actions
        return reward, bool(terminated), bool(terminated or truncated)

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed, "statistics": self.statistics, "actions": self.actions, "obs": self.obs.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_statistics(self.env, state.get("statistics", []))  # format 3 has none
        self.restart(state["seed"])
        ended = any(self.step(action)[2] for action in state["actions"])
        if ended or self.obs.tolist() != state["obs"]:
            say(f"warning: {self.name} does not repeat an episode from its seed, so a new episode starts")
            self.restart()


class Envs:
    """The training envs, which step one after another."""

    def __init__(self, args: Args) -> None:
        stack = contextlib.ExitStack()
        self.close = weakref.finalize(self, stack.close)  # also for a run that is refused before it starts
        self.players = []
        for place in range(args.num_envs):
            with own_generators(args.seed, 0, place):
                env = stack.enter_context(env_of(args))
            env.unwrapped.np_random = np.random.default_rng([args.seed, place])  # in case reset does not seed it
            self.players.append(Player(env, f"the train env {args.env_id}"))


def make_camera(args: Args) -> gym.Env:
    """An env of its own for films, so that training is not touched."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame prints an error where there is no display
    return env_of(args, render_mode="rgb_array")


def film_episode(camera: gym.Env, seed: int, actions: Iterable[Any]) -> bytes:
    """A GIF of an episode's first 300 steps, at most 400 pixels wide."""
    with own_generators(seed):
        camera.reset(seed=seed)
        frames: list[Any] = [camera.render()]
        for action in itertools.islice(actions, 300):
            camera.step(action)
            frames.append(camera.render())

    stride = math.ceil(max(frames[0].shape) / 400)
    small = np.array([frame[::stride, ::stride] for frame in frames])
    milliseconds = max(20, 1000 / (camera.metadata.get("render_fps") or 30))
    return imageio.imwrite("<bytes>", small, extension=".gif", is_batch=True, duration=milliseconds, loop=0)


# ------------------------------------------------------------------------------------------------------- cost files

Matrix = list[list[float]]
LARGEST_COST_FILE = 4 * 2**20  # characters, which is enough for 400 actions at full precision


@dataclass
class Line:
    """A line of a cost file that holds something."""

    number: int
    cells: list[str]
    count: int
    """how many of the cells are numbers"""


def as_number(cell: str) -> float | None:
    """Reads 1.5 and 1,5. But 1,500 could be either of two numbers."""
    if "," in cell and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        return None
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def split_lines(text: str, separator: str) -> list[Line]:
    trimmed = [line.strip(",; \t") for line in text.split("\n")]
    lines = []
    for number, row in enumerate(csv.reader(trimmed, delimiter=separator, skipinitialspace=True), 1):
        cells = [cell.strip() for cell in row]
        if any(cells):
            lines.append(Line(number, cells, sum(as_number(cell) is not None for cell in cells)))
    return lines


def read_lines(path: str) -> list[Line]:
    """The file without its # comments, split at the separator that gives the most numbers."""
    try:
        with open(Path(path).expanduser(), encoding="utf-8-sig") as file:
            text = file.read(LARGEST_COST_FILE + 1)
        require(len(text) <= LARGEST_COST_FILE, f"the cost file {path} is over {LARGEST_COST_FILE // 2**20} MB")
        text = re.sub(r'("[^"\n]*")|#(?!N/A|[A-Z/0]+[!?]).*', r"\1", text)  # a spreadsheet's #REF! is no comment
        start = text[: csv.field_size_limit()]
        separator = max(";\t, ", key=lambda sign: sum(line.count for line in split_lines(start, sign)))
        return split_lines(text, separator)
    except (OSError, UnicodeError, csv.Error) as error:
        raise RunError(f"the cost file {path} cannot be read as a table in UTF-8 text: {error}") from error


def counts_up(cells: list[str]) -> bool:
    """Whether these number the actions, from 0 or from 1."""
    numbers = [str(i) for i in range(len(cells) + 1)]
    return cells in (numbers[:-1], numbers[1:])


def find_table(lines: list[Line], path: str) -> tuple[list[str], list[Line]]:
    """The header, if there is one, and the rows of costs. Titles above them and notes below them are left out."""
    numeric = [line for line in lines if line.count >= 2]
    require(numeric, f"{path} holds no row of costs")
    [(width, _)] = Counter(len(line.cells) for line in numeric).most_common(1)
    numeric = [line for line in numeric if len(line.cells) in (width, line.count, line.count + 1)]
    above = [line for line in lines if line.number < numeric[0].number]
    rows = [line for line in lines if numeric[0].number <= line.number <= numeric[-1].number]

    top = rows[0].cells
    if as_number(top[0]) is None:
        top = top[1:]
    if len(top) == len(rows) - 1 >= width - 1 and counts_up(top):
        return top, rows[1:]
    return above[-1].cells if above else [], rows


def require_square(rows: list[Line], width: int, size: int, path: str) -> None:
    for i, row in enumerate(rows):
        place = f"{path}, line {row.number}"
        require(i < size, f"{place} is row {i + 1}, but the rows have only {size} costs. Start a note with #.")
        require(len(row.cells) == width, f"{place} has {len(row.cells)} entries, where other rows have {width}")
    extent = f"lines {rows[0].number} to {rows[-1].number}"
    require(len(rows) == size, f"{path}, {extent}: {len(rows)} rows of {size} costs are not a square")


def read_cost(cell: str, on_diagonal: bool, place: str) -> float:
    cost = as_number(cell)
    if cost is None:
        raise RunError(f"{place}: {cell!r:.40} is not a number. Write one like 1500 or 1.5.")
    require(0 <= cost < math.inf, f"{place}: a cost must be finite and 0 or more, not {cell}")
    require(cost == 0 or not on_diagonal, f"{place}: the diagonal must be 0, not {cell}")
    return cost


def read_cost_matrix(path: str) -> Matrix:
    """A square table, one row a line. A header and a first column may give the actions' names or numbers."""
    header, rows = find_table(read_lines(path), path)
    [(width, _)] = Counter(len(row.cells) for row in rows).most_common(1)
    names = [row.cells[0].lower() for row in rows]
    has_names = sum(as_number(name) is None for name in names) > len(names) / 2
    has_numbers = header and width == len(rows) + 1 and counts_up(names)
    first = 1 if has_names or has_numbers else 0  # the first column of costs
    require_square(rows, width, width - first, path)
    header = [name.lower() for name in header[-len(rows) :]]

    matrix = []
    characters: set[str] = set()
    for i, (name, row) in enumerate(zip(names, rows)):
        place = f"{path}, line {row.number}"
        misplaced = has_names and name in header and header.index(name) != i
        require(not misplaced, f"{place}: row {i + 1} is {name!r}. Give rows the header's order, the env's.")
        cells = row.cells[first:]
        matrix.append([read_cost(cell, i == j, f"{place}, column {first + j + 1}") for j, cell in enumerate(cells)])
        characters.update(*cells)
        require(not characters >= {",", "."}, f"{place}: the costs mix decimal commas with points")
    return matrix


def costs_of_file(path: str, args: Args) -> dict[str, Matrix]:
    """What the file holds now, so that a run can tell an edit. If it is gone, what the run kept of it."""
    if not os.path.exists(os.path.expanduser(path)):
        kept = args.file_costs
        if kept is None and has_checkpoint(args.run_dir):
            kept = read_run(str(args.run_dir))["config"]["settings"].get("file_costs")
        if kept and path in kept:
            return kept
    return {path: read_cost_matrix(path)}


def file_cost(file_costs: dict[str, Matrix], num_actions: int) -> Tensor:
    [(path, matrix)] = file_costs.items()
    size = len(matrix)
    require(size == num_actions, f"{path} has {size} x {size} costs, but the env has {num_actions} actions")
    return torch.tensor(matrix, dtype=torch.float64)


def costs_of(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: cost for name, cost in weights.items() if name.endswith("cost")}


def announce_costs(args: Args, cost: Tensor) -> None:
    """δ has the units of the costs, so say what it buys."""
    if args.delta is None or not cost.any():
        return
    least = cost[cost > 0].min().item()
    most = cost.max().item()
    shares = f"{100 * min(args.delta / most, 1):.3g}%"
    if least < most and args.delta < most:
        shares += f" to {100 * min(args.delta / least, 1):.3g}%"
    say(f"Costs are {least:g} to {most:g}, so --delta pays for moving {shares} of the probability mass in an update.")
    if args.delta / least < min(0.002, 1 / num_iterations(args)):  # a tenth of the default, and too little for the run
        say(f"warning: that is next to none. Divide the costs by {least:g}, or multiply --delta by it.")


# --------------------------------------------------------------------------------------------------------- settings

SETTINGS = TypeAdapter(Args)
FREE_SETTINGS = {  # these may change when a run resumes
    "exp_name",
    "run_dir",
    "resume",
    "total_timesteps",
    "checkpoint_interval",
    "keep_every",
    "capture_video",
    "track",
    "wandb_project_name",
    "wandb_entity",
    "cuda",
    "torch_deterministic",
    "num_threads",
    "test_env_options",
    "cost_matrix",  # the file may move, but its numbers may not change
}
PROCGEN_GAMES = """bigfish bossfight caveflyer chaser climber coinrun dodgeball fruitbot
heist jumper leaper maze miner ninja plunder starpilot""".split()


def stored(args: Args) -> dict[str, Any]:
    """The settings as JSON holds them. NumPy's numbers, as from a loop in a notebook, become Python's."""
    plain = {name: value.item() for name, value in vars(args).items() if isinstance(value, np.generic)}
    for name in ("env_options", "test_env_options"):
        plain[name] = {key: option_as_stored(value) for key, value in getattr(args, name).items()}
    return SETTINGS.dump_python(replace(args, **plain), mode="json", warnings=False)


def restored(settings: dict[str, Any]) -> Args:
    """The inverse of stored(), which also holds each value to the limits of its type."""
    defaults = stored(Args())
    given = {name: value for name, value in settings.items() if name in defaults and value != defaults[name]}
    try:
        return SETTINGS.validate_python(given)
    except ValidationError as error:
        first = error.errors()[0]
        flag = str(first["loc"][0]).replace("_", "-")
        raise RunError(f"--{flag} {first['input']}: {first['msg']}") from None


def saved_args(config: dict[str, Any]) -> Args:
    require(config["algorithm"] == ALGORITHM, f"that folder holds a run of {config['algorithm']}, not of {ALGORITHM}")
    return restored(config["settings"])


def changed_settings(config: dict[str, Any], args: Args) -> list[str]:
    """What stops `args` from resuming the run of `config`. A flag that is newer than the run had its default."""
    old = vars(saved_args(config))
    new = vars(restored(stored(args)))
    old_costs = old.pop("file_costs") or {}
    changed = [name for name in old if name not in FREE_SETTINGS and old[name] != new[name]]
    changes = [f"{name} was {old[name]!s:.120}, not {new[name]!s:.120}" for name in changed]

    is_unknown = old.get("cost_matrix") and not old_costs  # format 3's config.json lacks the numbers
    if not is_unknown and list(old_costs.values()) != list((args.file_costs or {}).values()):
        changes.append(f"it has other costs than --cost-matrix {args.cost_matrix} gives now")
    return changes


def local_folder(text: str | Path) -> Path:
    is_url = re.match(r"\w[\w+.-]+://", str(text))
    require(str(text).strip() and not is_url, f"{text!r} is not a local folder")
    return Path(text).expanduser()


def validate(given: Args) -> Args:
    """A tidied copy of the settings, with the defaults that its env decides. Those that cannot work are refused."""
    args = restored(stored(given))
    is_procgen = args.env_id.strip().lower() in PROCGEN_GAMES or re.match(r"(?i)\s*procgen[:-]", args.env_id)
    require(not is_procgen, f"{args.env_id} is a Procgen game. Use wpo_spo_procgen.py.")
    args.env_id = registered_id(args.env_id)
    size = steps_per_iteration(args)
    require(size <= args.total_timesteps, f"--total-timesteps is less than one iteration of {size:,} steps")
    settle_run_dir(args)

    with own_generators(args.seed), env_of(args) as env:
        require_usable(env, args.env_id)
        can_be_filmed = "rgb_array" in env.metadata.get("render_modes", ())
        problem = f"{args.env_id} cannot be filmed: it has no render mode rgb_array"
        require(can_be_filmed or not args.capture_video, problem)
        if args.test_env_options:
            with env_of(args, **args.test_env_options) as test_env:
                require_same_spaces(env, test_env, args.test_env_options)
        args.check(env)
    return args


def settle_run_dir(args: Args) -> None:
    """Name the run folder where --resume or a wandb sweep decides it."""
    if args.resume is not None:
        folder = local_folder(args.resume)
        require(folder == local_folder(args.run_dir or folder), "--resume takes no other --run-dir")
        require(has_checkpoint(args.resume), f"{folder / 'checkpoint.pt'} does not exist. Name the folder of one run.")
        args.run_dir = args.resume
    require(args.run_dir or Path(args.exp_name).name == args.exp_name, "--exp-name cannot be a path. Use --run-dir.")
    if sweep_run_id() and args.run_dir is None:  # so that the run resumes when the sweep starts it again
        args.run_dir = f"runs/{run_name(args)}__{sweep_run_id()}"
    if sweep_run_id():  # and so that --resume finds it in wandb
        args.wandb_project_name = os.environ.get("WANDB_PROJECT", args.wandb_project_name)
        args.wandb_entity = os.environ.get("WANDB_ENTITY", args.wandb_entity)


def sweep_run_id() -> str | None:
    """The id that a wandb sweep gave this run."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def refuse_several_ranks() -> None:
    ranks = os.environ.get("WORLD_SIZE", "1") if "RANK" in os.environ else "1"
    fix = "Start it with python, and give each GPU a seed of its own."
    require(ranks == "1", f"this script trains in one process, so {ranks} ranks would repeat one run. {fix}")


def choose_device(cuda: bool) -> torch.device:
    """The GPU, if the machine has one. One that PyTorch cannot use is an error, and no reason to take the CPU."""
    if not cuda or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return torch.device("cpu")
    if not torch.cuda.device_count() and not re.search("GPU 0|mismatch", subprocess.getoutput("nvidia-smi -L")):
        return torch.device("cpu")
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        release = torch.__version__.partition("+")[0]
        install = f"uv pip install --python {shlex.quote(sys.executable)} --reinstall --torch-backend auto"
        fix = (
            f"If this PyTorch does not suit the driver or the card, run `{install} torch=={release}`, "
            "with cu126 in place of auto for a V100 or older (`pip install uv` provides uv)"
        )
        raise RunError(f"the GPU cannot be used: {error!r:.160}. {fix}. Or pass --no-cuda.") from error
    return torch.device("cuda")


def prepare(given: Args) -> Args:
    """A checked copy of the settings."""
    refuse_several_ranks()
    args = validate(given)
    torch.set_num_threads(args.num_threads)
    return args


def device_for(env: gym.Env, args: Args) -> torch.device:
    device = choose_device(args.cuda and policy_kind(env) != "table")
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS needs it to repeat
        torch.use_deterministic_algorithms(args.torch_deterministic, warn_only=True)
    return device


# ------------------------------------------------------------------------------------- saving an agent's attributes

KIND = "__kind__"  # marks a dict that stands for another type
MAPPINGS: dict[str, type] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
SETS: dict[str, type] = {"set": set, "frozenset": frozenset}


def attributes(owner: Any) -> dict[str, Any]:
    """Those that a checkpoint holds: all but the settings, the device, functions and names that start with _."""
    public = {name: x for name, x in vars(owner).items() if name not in ("args", "device") and name[0] != "_"}
    return {name: x for name, x in public.items() if hasattr(x, "state_dict") or not callable(x)}


def count_stateful(value: Any) -> int:
    """How many modules, optimizers and other objects with a state_dict it holds."""
    if isinstance(value, Agent | Envs):
        value = attributes(value)
    if hasattr(value, "state_dict"):
        return 1
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(count_stateful, value)) if isinstance(value, list | tuple | deque) else 0


def snapshot(value: Any) -> Any:
    """`value` in types that torch.load reads without running code. What is on the CPU is shared, and not copied."""
    if isinstance(value, Agent | Envs):
        return snapshot(attributes(value))
    if hasattr(value, "state_dict"):
        state = value.state_dict()
        return snapshot(dict(state) if isinstance(state, dict) else state)
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":  # of numbers
        return {"numpy": torch.from_numpy(np.require(value, requirements=["C", "W"]))}
    if type(value) in (bool, int, float, str, type(None)):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    if type(value) is dict and all(type(key) in (int, str) and key not in ("numpy", KIND) for key in value):
        return {key: snapshot(item) for key, item in value.items()}
    kind, contents = take_apart(value)
    return {KIND: kind, "contents": snapshot(contents)}


def take_apart(value: Any) -> tuple[str, Any]:
    """A name for the type of `value`, and what put_together() needs to build it again."""
    name = type(value).__name__
    if type(value) in MAPPINGS.values():
        return name, list(value.items())
    if type(value) in SETS.values():
        return name, list(value)
    if type(value) is defaultdict:  # its factory is code, so what the factory makes is saved in its place
        examples = [value.default_factory()] if value.default_factory else []
        return name, (list(value.items()), examples)
    if type(value) is deque:
        return name, (list(value), value.maxlen)
    if isinstance(value, np.generic):
        return "scalar", (value.item(), value.dtype.str)
    if type(value) is np.random.Generator:
        return "numpy.Generator", value.bit_generator.state
    if type(value) is np.random.RandomState:
        return name, value.get_state(legacy=False)
    if type(value) is random.Random:
        return name, value.getstate()
    raise RunError(f"checkpoints cannot hold a {name}. Give it a state_dict, or a name like _x.")


def put_together(kind: str, contents: Any, live: Any, device: torch.device) -> Any:
    """The inverse of take_apart(). `live` is what the new agent has in that place, if anything."""
    if kind in MAPPINGS:
        return MAPPINGS[kind](restore_items(live, contents, device))
    if kind == "defaultdict":
        items, examples = contents
        mapping: defaultdict = defaultdict(None, restore_items(live, items, device))
        if isinstance(live, defaultdict):
            mapping.default_factory = live.default_factory
        elif examples:
            mapping.default_factory = lambda: restore(None, examples[0], device)
        return mapping

    if kind == "deque":
        items, maxlen = contents
        return deque(restore(list(live or ()), items, device), maxlen)

    contents = restore(None, contents, device)
    if kind in SETS:
        return SETS[kind](contents)
    if kind == "scalar":
        return np.array(*contents)[()]
    if kind == "numpy.Generator":
        generator = live if isinstance(live, np.random.Generator) else new_generator(contents["bit_generator"])
        generator.bit_generator.state = contents
        return generator
    if kind == "RandomState":
        numpy_random = live if isinstance(live, np.random.RandomState) else np.random.RandomState()
        numpy_random.set_state(contents)
        return numpy_random
    python_random = live if isinstance(live, random.Random) else random.Random()
    python_random.setstate(contents)
    return python_random


def new_generator(bit_generator: str) -> np.random.Generator:
    kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
    return np.random.Generator(kinds[bit_generator]())


def restore_items(live: Any, items: Iterable[tuple], device: torch.device) -> dict:
    known = live if isinstance(live, dict) else {}
    mapping = {}
    for saved_key, saved in items:
        key = restore(None, saved_key, device)
        mapping[key] = restore(known.get(key), saved, device)
    return mapping


def restore(live: Any, saved: Any, device: torch.device) -> Any:
    """The inverse of snapshot(). It fills `live` where something else may hold that, as an optimizer does a weight."""
    if isinstance(live, Agent | Envs):
        vars(live).update(restore(vars(live), saved, device))
        return live
    if isinstance(live, torch.optim.Optimizer):
        restore_optimizer(live, saved)
        return live
    if hasattr(live, "load_state_dict"):
        live.load_state_dict(restore(None, saved, device))
        return live
    if isinstance(saved, Tensor):
        return restore_tensor(live, saved, device)
    if isinstance(saved, list | tuple):
        known = live if isinstance(live, list | tuple) else ()
        pairs = itertools.zip_longest(known[: len(saved)], saved)
        return type(saved)(restore(old, item, device) for old, item in pairs)
    if not isinstance(saved, dict):
        return saved
    if "numpy" in saved:
        return saved["numpy"].numpy().copy()
    if KIND in saved:
        return put_together(saved[KIND], saved["contents"], live, device)
    return restore_items(live, saved.items(), device)


def restore_tensor(live: Any, saved: Tensor, device: torch.device) -> Tensor:
    if not isinstance(live, Tensor):
        return saved.to(device, copy=True)
    if live.shape != saved.shape or live.dtype != saved.dtype:
        return saved.to(live.device, copy=True)
    live.detach().copy_(saved)
    return live


def restore_optimizer(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    optimizer.load_state_dict(optimizer.state_dict() | restore(None, saved, torch.device("cpu")))
    for weight, moments in optimizer.state.items():  # fused kernels assume that a moment is laid out like its weight
        for name, moment in moments.items():
            if isinstance(moment, Tensor) and moment.dim() == 4 and moment.shape == weight.shape:
                moments[name] = torch.empty_like(weight).copy_(moment)


# ------------------------------------------------------------------------------------------------------ checkpoints

FORMAT_VERSION = 4
OLDEST_FORMAT = 3  # benchmark/upgrade_run.py converts older ones


def has_checkpoint(run_dir: str | None) -> bool:
    return run_dir is not None and (local_folder(run_dir) / "checkpoint.pt").exists()


def read_checkpoint(run_dir: str | Path, step: int | None = None) -> dict[str, Any]:
    """A run's checkpoint, or the networks that --keep-every kept at `step`, in the format that the file has."""
    folder = local_folder(run_dir)
    kept = {int(path.stem): path for path in folder.glob("networks/*.pt") if path.stem.isdecimal()}
    path = kept[step] if step in kept else folder / "checkpoint.pt"
    require(path.is_file(), f"{path} does not exist. Name the folder of one run.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load would accept flipped bits
            require(archive.testzip() is None, "wrong checksum")
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)  # mapped, as a buffer may be large
        version = state["config"]["format_version"]
    except Exception as error:
        raise RunError(f"{path} is damaged or not one of our checkpoints ({error!r:.80}). It is untouched.") from error

    require(version <= FORMAT_VERSION, f"{path} has format {version}, which needs a newer version of this script")
    steps = ", ".join(map(str, sorted({*kept, state["global_step"]})))
    require(step in (None, state["global_step"]), f"{folder} kept no network at step {step}, only at: {steps}")
    return state


def read_run(run_dir: str | Path, step: int | None = None) -> dict[str, Any]:
    """The same, in today's format."""
    state = read_checkpoint(run_dir, step)
    version = state["config"]["format_version"]
    command = f"python benchmark/upgrade_run.py {shlex.quote(str(run_dir))}"
    require(version >= OLDEST_FORMAT, f"{run_dir} has format {version}. In a clone of this project, run: {command}")
    return current_state(state)


def current_state(state: dict[str, Any]) -> dict[str, Any]:
    """Format 3 had the agent's parts side by side, and a cost file's numbers only among the weights."""
    if "players" not in state:
        return state
    state = dict(state)
    state["training"] = {name: state.pop(name) for name in ("optimizer", "replay", "beta")}
    state["training"]["envs"] = {"players": state.pop("players")}

    settings = dict(state["config"]["settings"])
    for cost in costs_of(state["agent"]).values():
        if settings.get("cost_matrix"):
            settings["file_costs"] = {settings["cost_matrix"]: cost.tolist()}
    return state | {"config": state["config"] | {"settings": settings}}


def load_weights(module: nn.Module, saved: dict[str, Tensor], problem: str) -> None:
    here = {key: tuple(weight.shape) for key, weight in module.state_dict().items()}
    there = {key: tuple(weight.shape) for key, weight in saved.items()}
    for key in here | there:
        cause = f"{key} is {there.get(key, 'missing')} there and {here.get(key, 'missing')} here"
        require(here.get(key) == there.get(key), f"{problem} ({cause})")
    module.load_state_dict(saved)


@torch.no_grad()
def fingerprint(network: Table | Networks) -> Tensor:
    """The policy in two fixed states. Other code gives another from the same weights."""
    if isinstance(network, Table):
        return torch.zeros(0)  # its weights are its policy
    noise = torch.arange(2 * len(network.obs_mean), device=network.obs_mean.device).view(2, -1).sin()
    actor = copy.deepcopy(network.actor).eval()
    policy = actor(network.standardise(network.obs_mean + network.obs_std * noise))
    return torch.cat(policy).cpu() if isinstance(policy, tuple) else policy.cpu()


def load_network(network: Table | Networks, state: dict[str, Any], problem: str) -> None:
    """Give it a run's weights, unless they make another policy here than they did there."""
    load_weights(network, state["agent"], problem)
    alike = fingerprint(network).allclose(state["fingerprint"], rtol=0, atol=1e-4)  # room for another device's rounding
    require(alike, f"{problem} (its weights give another policy here, so the network's code or flags differ)")


class Policy:
    """A trained policy, on the CPU. `network` is its Table or its Networks, and `args` are its run's settings."""

    def __init__(self, network: Table | Networks, args: Args, env: gym.Env, statistics: list[dict[str, Any]]) -> None:
        self.network = network
        self.args = args
        self.statistics = statistics
        self._closed_env = env  # for its spaces
        self._needs_its_env = normalises_observations(env)

    def make_env(self, **options: Any) -> gym.Env:
        """The run's env, with what its normalising wrappers learned, frozen. `options` go to gymnasium.make."""
        env = env_of(self.args, **options)
        require_same_spaces(self._closed_env, env, options)
        set_statistics(env, self.statistics)
        for wrapper in normalisers(env):
            wrapper.update_running_mean = False
        self._needs_its_env = False
        return env

    def __call__(self, observation: Any, greedy: bool = False) -> Any:
        """The env's action for one observation: sampled, or the likeliest."""
        fix = "Play the env that policy.make_env() gives."
        require(not self._needs_its_env, f"this policy needs the statistics that NormalizeObservation learned. {fix}")
        obs = torch.as_tensor(encode_observation(self._closed_env, observation))[None]
        if not greedy:
            actions = self.network.act(obs)
        elif isinstance(self.network, Table):
            actions = self.network.probs[obs].argmax(1)
        else:
            policy = self.network.actor(self.network.standardise(obs))
            actions = policy[0] if isinstance(policy, tuple) else policy.argmax(1)
        return decode_action(self._closed_env, actions[0].tolist())


def normalises_observations(env: gym.Env) -> bool:
    return any(isinstance(wrapper, gym.wrappers.NormalizeObservation) for wrapper in normalisers(env))


def make_policy(state: dict[str, Any], problem: str) -> Policy:
    """From what read_run gives. `problem` is the message if this script's network or env is not the run's."""
    args = saved_args(state["config"])
    with own_generators(args.seed), env_of(args) as env:
        network = make_network(env, args).eval().requires_grad_(False)
    vars(args).update(restore(None, state.get("annealed", {}), torch.device("cpu")))
    load_network(network, state, problem)
    require_same_env(state["config"], env, problem)
    lost = "this run's format did not save what NormalizeObservation learned. Train on with --resume to learn it again."
    require("statistics" in state or not normalises_observations(env), lost)
    return Policy(network, args, env, state.get("statistics", []))


def load_policy(run_dir: str | Path, step: int | None = None) -> Policy:
    """The trained policy of a run folder, at its last step or at one that --keep-every kept."""
    problem = f"the run has another network or env. Use its own script, {Path(run_dir, 'script.py')}"
    return make_policy(read_run(run_dir, step), problem)


# --------------------------------------------------------------------------------------------------- the run folder


def run_name(args: Args) -> str:
    env = re.sub(r"[^\w.-]", "_", args.env_id)
    return f"{env}__{args.exp_name}__{args.seed}"


def make_run_dir(args: Args) -> Path:
    """--run-dir, or a new folder in runs/."""
    folder = local_folder("runs" if args.run_dir is None else args.run_dir)
    for path in (folder, *folder.parents):
        require(os.path.exists(path) or not os.path.islink(path), f"{path} is a link to a folder that is gone")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return folder if args.run_dir else make_new_folder(folder, run_name(args))
    except OSError as error:
        raise RunError(f"cannot make the run folder (--run-dir): {error}") from error


def make_new_folder(parent: Path, name: str) -> Path:
    stamp = int(time.time())
    while True:
        folder = parent / f"{name}__{stamp}"
        try:
            folder.mkdir()
            return folder
        except FileExistsError:  # many runs may start within one second
            stamp += 1


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except OSError as error:
        raise RunError(f"{folder} is in use by a live run, or cannot be locked: {error}") from error
    try:
        yield
    finally:
        lock.release()


def write_atomically(path: Path, data: bytes | dict[str, Any]) -> None:
    """Bytes as they are, or a dict through torch.save. A failure leaves what the path held before."""
    partial = path.with_name(path.name + ".partial")
    try:
        path.parent.mkdir(exist_ok=True)
        with open(partial, "wb") as file:
            if isinstance(data, dict):
                torch.save(data, file)
            else:
                file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        cause = error.__context__ or error  # torch.save hides a full disk behind an error of its own
        raise RunError(f"cannot write {path}: {cause}. Any earlier checkpoint is intact.") from error
    finally:
        partial.unlink(missing_ok=True)


def unused_name(path: Path) -> Path:
    """metrics.1.csv for metrics.csv, or the first such name that is free."""
    number = 1
    while path.with_stem(f"{path.stem}.{number}").exists():
        number += 1
    return path.with_stem(f"{path.stem}.{number}")


def put_back(path: Path, text: str, may_run_on: bool = False) -> None:
    """Make the file hold `text`. If it held something else, that is kept beside it."""
    data = text.encode()
    found = path.read_bytes() if path.exists() else None
    if found == data:
        return
    runs_on = may_run_on and data and found and found.startswith(data)  # with rows that are about to come again
    if found and not runs_on:
        spare = path.rename(unused_name(path))
        say(f"{path} has changed. What it held is kept as {spare.name}")
    write_atomically(path, data)


def write_files(folder: Path, state: dict[str, Any]) -> None:
    """The files that a checkpoint can restore."""
    write_atomically(folder / "config.json", json.dumps(state["config"], indent=2).encode() + b"\n")
    put_back(folder / "metrics.csv", state["metrics"], may_run_on=True)
    if "script" in state:  # an upgraded run may have lost it
        put_back(folder / "script.py", state["script"])


def read_rows(text: str) -> list[Metrics]:
    return list(csv.DictReader(io.StringIO(text)))


def extend_csv(text: str, rows: list[Metrics]) -> str:
    """`text` with `rows` appended. A metric that is new becomes a column, empty in the earlier rows."""
    header = text[: text.find("\n")]
    known = next(csv.reader([header]))
    columns = list(dict.fromkeys(itertools.chain(known, *rows)))
    added = io.StringIO()
    table = csv.DictWriter(added, columns, lineterminator="\n")
    if columns == known:
        table.writerows(rows)
        return text + added.getvalue()
    table.writeheader()
    table.writerows(read_rows(text) + rows)
    return added.getvalue()


def write_metrics(path: Path, before: str, after: str) -> None:
    if after.startswith(before):
        with open(path, "ab") as file:
            file.write(after.removeprefix(before).encode())
    else:
        write_atomically(path, after.encode())


def video_path(folder: Path, row: Metrics) -> Path:
    return folder / f"step{row['global_step']}.gif"


def is_filmed(iteration: int, args: Args) -> bool:
    """At iterations 1, 8, 27 and so on, and at the last."""
    is_cube = round(iteration ** (1 / 3)) ** 3 == iteration
    return args.capture_video and (is_cube or iteration == num_iterations(args))


# --------------------------------------------------------------------------------------------------------- displays

Display = Callable[[list[Metrics]], None]  # is shown the rows of metrics.csv that an iteration adds
CHARTS = {  # CleanRL's tags where it has one; any other metric goes under losses/
    "train_return": "charts/episodic_return",
    "train_length": "charts/episodic_length",
    "train_episodes": "charts/train_episodes",
    "beta": "charts/beta",
    "target_distance": "charts/target_distance",
    "realised_distance": "charts/realised_distance",
    "common_distance": "charts/common_distance",
    "sps": "charts/SPS",
    "elapsed_seconds": "charts/elapsed_seconds",
    "cpu_seconds": "charts/cpu_seconds",
}


def scalars_of(row: Metrics) -> dict[str, float]:
    prefix = f"agent{row['agent']}/" if row.get("agent", 1) > 1 else ""
    scalars = {}
    for name, value in row.items():
        if name not in ("global_step", "agent") and value is not None:
            scalars[prefix + CHARTS.get(name, f"losses/{name}")] = float(value)
    return scalars


def summary(rows: Iterable[Metrics], also: Iterable[str] = ()) -> str:
    """Means over these rows of metrics.csv. A return is a mean over episodes."""
    parts = []
    for name in ("train_return", "test_return", "entropy", *also):
        logged = [row for row in rows if row.get(name) not in (None, "")]
        count = name.replace("_return", "_episodes") if name.endswith("_return") else ""
        if logged:
            values = [float(row[name]) for row in logged]
            weights = [float(row.get(count, 1)) for row in logged]
            parts.append(f"{name.removesuffix('_return')} {np.average(values, weights=weights):.3g}")
        elif name == "train_return":
            parts.append("no training episode ended")
    return ", ".join(parts)


@contextlib.contextmanager
def progress_display(args: Args, step: int, also: Iterable[str] = ()) -> Iterator[Display]:
    total = num_iterations(args) * steps_per_iteration(args)
    recent: deque[list[Metrics]] = deque(maxlen=4)
    with tqdm(total=total, initial=step, unit=" steps", unit_scale=True) as bar:

        def show(rows: list[Metrics]) -> None:
            recent.append(rows)
            bar.set_postfix_str(summary(list(itertools.chain(*recent)), also), refresh=False)
            bar.update(steps_per_iteration(args))

        yield show


@contextlib.contextmanager
def tensorboard_display(folder: Path, step: int) -> Iterator[Display]:
    with SummaryWriter(str(folder), purge_step=step + 1, flush_secs=10) as writer:

        def show(rows: list[Metrics]) -> None:
            for row in rows:
                for tag, value in scalars_of(row).items():
                    writer.add_scalar(tag, value, row["global_step"])

        yield show


@contextlib.contextmanager
def wandb_display(args: Args, folder: Path, config: dict[str, Any]) -> Iterator[Display]:
    import wandb  # only here, since that takes a second

    def show(rows: list[Metrics]) -> None:
        for row in rows:
            entries: dict[str, Any] = {"global_step": row["global_step"], **scalars_of(row)}
            video = video_path(folder, row)
            if video.exists():
                entries[f"videos/agent{row.get('agent', 1)}"] = wandb.Video(str(video), format="gif")
            wandb.log(entries)

    wandb.init(
        entity=args.wandb_entity,
        project=args.wandb_project_name,
        group=os.environ.get("WANDB_RUN_GROUP", f"{args.env_id}__{args.exp_name}"),
        name=folder.name,
        id=config["run_id"],
        resume="allow",
        config=config["settings"],
        dir=folder,
    )
    wandb.define_metric("*", step_metric="global_step")
    exit_code = 1
    try:
        yield show
        exit_code = 0
    finally:
        wandb.finish(exit_code=exit_code)


# ---------------------------------------------------------------------------------------------------------- signals

STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")


class Stopped(KeyboardInterrupt):
    """A signal ended the run. Its argument is the signal's number."""


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collects the signals that ask the run to stop, so that it can save first. A second Ctrl-C stops it at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise Stopped(number)
        received.append(number)
        with contextlib.suppress(OSError):  # not print(), which the signal may have interrupted
            os.write(2, b"\nFinishing this iteration, then saving. A second Ctrl-C leaves now, without saving.\n")

    with contextlib.ExitStack() as stack:
        for number in signal.Signals:
            ignored = number != signal.SIGINT and signal.getsignal(number) == signal.SIG_IGN  # as under nohup
            if number.name in STOP_SIGNALS and not ignored and threading.current_thread() is threading.main_thread():
                previous = signal.signal(number, note)
                stack.callback(signal.signal, number, previous)
        try:
            yield received
        except BrokenPipeError:
            if not received:
                raise
            raise Stopped(received[0]) from None  # Ctrl-C ended the reader of our output too


# ---------------------------------------------------------------------------------------------------------- the run


@dataclass
class Progress:
    """How far a run has come."""

    iteration: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    metrics: str = ""
    """the text of metrics.csv"""


@dataclass
class Run:
    """A run in its folder: it logs each iteration, and writes checkpoints. open_run() builds one."""

    args: Args
    agent: Agent
    folder: Path
    config: dict[str, Any]
    progress: Progress
    unannealed: dict[str, Any]
    """the settings as the run began, by which a checkpoint finds those that training has changed"""
    num_stateful: int
    """the modules and optimizers that a new agent has, and so a checkpoint can fill"""
    signals: list[int]
    displays: list[Display] = field(default_factory=list)
    rows: list[Metrics] = field(default_factory=list)
    """this iteration's rows of metrics.csv"""
    clock: float = field(default_factory=time.monotonic)
    cpu_clock: float = field(default_factory=time.process_time)
    saved_at: float = field(default_factory=time.monotonic)
    saved_step: int = 0

    @property
    def step(self) -> int:
        return self.progress.iteration * steps_per_iteration(self.args)

    def remaining_iterations(self) -> range:
        """Counted from 1."""
        return range(self.progress.iteration + 1, num_iterations(self.args) + 1)

    def log(self, metrics: Metrics) -> None:
        """Add this iteration's row. A number that is not finite ends the run."""
        row: Metrics = {"global_step": self.step + steps_per_iteration(self.args)}
        row |= {name: x.item() if isinstance(x, Tensor) else x for name, x in metrics.items()}
        broken = ", ".join(name for name, x in row.items() if x is not None and not math.isfinite(x))
        require(not broken, f"training diverged: the update has a non-finite {broken} at step {row['global_step']:,}")
        self.rows.append(row)

        if is_filmed(self.progress.iteration + 1, self.args):
            player = self.agent.envs.players[0]
            seed, actions = player.finished or (player.seed, player.actions)
            with own_generators(seed), make_camera(self.args) as camera:
                gif = film_episode(camera, seed, [decode_action(camera, action) for action in actions])
            write_atomically(video_path(self.folder, row), gif)

    def end_iteration(self) -> None:
        """Write this iteration's rows, and a checkpoint if one is due. After a signal, save and stop."""
        self.progress.iteration += 1
        self.write_rows()
        keep_every = self.args.keep_every
        is_kept = keep_every and self.step % keep_every < steps_per_iteration(self.args)
        if is_kept:  # with a checkpoint, or a run that starts afresh here would inherit these networks
            self.keep_networks()
        is_due = time.monotonic() - self.saved_at >= self.args.checkpoint_interval
        if is_due or is_kept or self.signals or not self.remaining_iterations():
            self.save()

        for show in self.displays:
            show(self.rows)
        self.rows = []
        if self.signals and self.saved_step == self.step:
            raise Stopped(self.signals[0])

    def write_rows(self) -> None:
        seconds = time.monotonic() - self.clock
        self.progress.seconds += seconds
        self.progress.cpu_seconds += time.process_time() - self.cpu_clock
        self.reset_clocks()
        for row in self.rows:
            row["sps"] = round(steps_per_iteration(self.args) / seconds, 1)
            row["elapsed_seconds"] = round(self.progress.seconds, 2)
            row["cpu_seconds"] = round(self.progress.cpu_seconds, 2)

        before = self.progress.metrics
        self.progress.metrics = extend_csv(before, self.rows)
        write_metrics(self.folder / "metrics.csv", before, self.progress.metrics)

    def reset_clocks(self) -> None:
        self.clock = time.monotonic()
        self.cpu_clock = time.process_time()

    def policy_state(self) -> dict[str, Any]:
        """What load_policy needs."""
        annealed = {name: x for name, x in vars(self.args).items() if x is not self.unannealed.get(name)}
        return {
            "config": self.config,
            "global_step": self.step,
            "annealed": snapshot(annealed),
            "agent": snapshot(self.agent.network),
            "fingerprint": fingerprint(self.agent.network),
            "statistics": get_statistics(self.agent.envs.players[0].env),
        }

    def keep_networks(self) -> None:
        write_atomically(self.folder / "networks" / f"{self.step}.pt", self.policy_state())

    def save(self) -> None:
        late = "a module or an optimizer that is made after __init__ cannot be resumed. Create it in Agent.__init__."
        require(count_stateful(self.agent) <= self.num_stateful, late)
        state = self.policy_state() | asdict(self.progress) | {"script": SOURCE}
        state["attributes"] = snapshot(attributes(self.agent.network))
        state["training"] = snapshot({name: x for name, x in attributes(self.agent).items() if name != "network"})
        write_atomically(self.folder / "checkpoint.pt", state)
        self.saved_at = time.monotonic()
        self.saved_step = self.step


def git_commit() -> str | None:
    answer = subprocess.getoutput(f"git -C {shlex.quote(str(Path(__file__).parent))} rev-parse HEAD")
    return answer if answer.isalnum() else None


def make_config(agent: Agent, loss: str) -> dict[str, Any]:
    """config.json for a new run."""
    versions = {name: importlib.metadata.version(name) for name in ("torch", "numpy", "gymnasium")}
    versions["python"] = sys.version.split()[0]
    return {
        "format_version": FORMAT_VERSION,
        "algorithm": ALGORITHM,
        "loss": loss,
        "run_id": sweep_run_id() or os.urandom(16).hex(),
        "started": time.time(),
        "settings": stored(agent.args),
        "defaults": stored(Args()),
        "env": describe_env(agent.envs.players[0].env),
        "script": Path(__file__).name,
        "script_versions": [VERSION],
        "versions": versions,
        "device": torch.cuda.get_device_name() if agent.device.type == "cuda" else "cpu",
        "git_commit": git_commit(),
    }


def trained_state(run_dir: str | None) -> dict[str, Any] | None:
    """The folder's checkpoint, if that has trained anything. A folder without one must be free."""
    if run_dir is None:
        return None
    if has_checkpoint(run_dir):
        state = read_run(run_dir)
        return state if state["iteration"] else None
    found = [name for name in ("config.json", "metrics.csv", "script.py") if (local_folder(run_dir) / name).exists()]
    require(not found, f"{run_dir} holds {', '.join(found)} but no checkpoint.pt. Choose another folder.")
    return None


def start_from(run_dir: str, agent: Agent) -> None:
    """--init-from. The new run keeps its own costs."""
    source = read_run(run_dir)
    problem = f"--init-from {run_dir} does not fit this script"
    require("agent" in source, f"{problem} (it is a run of {source['config']['algorithm']})")
    there = source["config"].get("env", {}).get("wrappers", [])
    here = describe_env(agent.envs.players[0].env)["wrappers"]
    alike = ("NormalizeObservation" in there) == ("NormalizeObservation" in here)
    require(alike, f"{problem} (only one of the two envs normalises its observations)")
    weights = source["agent"] | costs_of(agent.network.state_dict())
    load_network(agent.network, source | {"agent": weights}, problem)
    for name, part in attributes(agent).items():
        if isinstance(part, nn.Module) and name in source["training"]:
            load_weights(part, source["training"][name], problem)
    for player in agent.envs.players:
        set_statistics(player.env, source.get("statistics", []))
        if player.statistics:  # its first observation was normalised without them
            player.restart(player.seed)


def require_own_script(old: dict[str, Any], folder: Path) -> None:
    """A run goes on with the script that trained it, or with a later version of that file which has all its flags."""
    saved_args(old)  # refuses another algorithm's run
    fix = f"Resume it with its own script, of which {folder / 'script.py'} is a copy, or start anew with --init-from."
    same_file = old["script"] == Path(__file__).name or old["script_versions"][-1] == VERSION
    require(same_file, f"{folder} holds a run of {old['script']}, not of {Path(__file__).name}. {fix}")
    unknown = ", ".join(name for name in old["settings"] if name not in stored(Args()))
    require(not unknown, f"{folder} holds a run with settings that this script lacks: {unknown}. {fix}")


def resumed_config(new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    kept = {name: old[name] for name in ("run_id", "started", "script", "old_defaults") if name in old}
    earlier = [version for version in old["script_versions"] if version != VERSION]
    return new | kept | {"script_versions": [*earlier, VERSION]}


def resume(saved: dict[str, Any], agent: Agent, folder: Path) -> Progress:
    """Bring the agent to the checkpoint, unless that is of another run."""
    require_own_script(saved["config"], folder)
    changes = changed_settings(saved["config"], agent.args)
    require(not changes, f"{folder} holds a run with other settings: {', '.join(changes)}")

    problem = f"{folder} does not fit this script"
    require_same_env(saved["config"], agent.envs.players[0].env, problem)
    vars(agent.args).update(restore(None, saved.get("annealed", {}), agent.device))
    own = vars(agent.network)
    own.update(restore(own, saved.get("attributes", {}), agent.device))
    load_network(agent.network, saved, problem)
    restore(agent, saved["training"], agent.device)
    write_files(folder, saved)
    return Progress(saved["iteration"], saved["seconds"], saved["cpu_seconds"], saved["metrics"])


def announce(run: Run) -> None:
    env = run.agent.envs.players[0].env
    limit = f", episodes of up to {env.spec.max_episode_steps} steps" if env.spec else ""
    say(f"Loss: {run.config['loss']}")
    say(f"Env: {run.args.env_id}, {policy_kind(env)} policy{limit}")
    say(f"Device: {run.config['device']}")
    resuming = f" (resuming from step {run.step:,})" if run.step else ""
    say(f"Run folder: {run.folder}{resuming}")
    if len(run.config["script_versions"]) > 1:
        say("Another version of this script trained part of this run. The folder keeps each version.")
    if has_images(env.observation_space):
        say("warning: the env gives images, which these networks flatten. wpo_spo_procgen.py has convolutions.")
    if run.args.file_costs:
        announce_costs(run.args, file_cost(run.args.file_costs, spaces.flatdim(env.action_space)))


@contextlib.contextmanager
def training(run: Run, also: Iterable[str] = ()) -> Iterator[None]:
    """Start the run's checkpoint and displays, and say how it ended."""
    announce(run)
    run.save()  # so that what cannot be saved is refused now
    write_files(run.folder, {"config": run.config, "metrics": run.progress.metrics, "script": SOURCE})
    folder = shlex.quote(str(run.folder))
    try:
        with contextlib.ExitStack() as stack:
            run.displays.append(stack.enter_context(tensorboard_display(run.folder, run.step)))
            if run.args.track:
                run.displays.append(stack.enter_context(wandb_display(run.args, run.folder, run.config)))
            run.displays.append(stack.enter_context(progress_display(run.args, run.step, also)))
            run.reset_clocks()
            yield
    except BaseException:
        say(f"The last checkpoint is at step {run.saved_step:,}. To go on from there, use --resume {folder}")
        raise

    if run.saved_step != run.step:  # the loop was left early
        run.save()
    late = [row for row in read_rows(run.progress.metrics) if int(row["global_step"]) > 0.9 * run.step]
    say(f"Finished {run.step:,} steps. In the last tenth: {summary(late, also)}. Run folder: {folder}")


@contextlib.contextmanager
def open_run(agent: Agent, loss: str) -> Iterator[Run]:
    """Lock the run folder, and bring the agent to its checkpoint if it has one. `loss` describes the method."""
    args = agent.args
    unannealed = dict(vars(args))
    num_stateful = count_stateful(agent)
    config = make_config(agent, loss)
    with contextlib.ExitStack() as stack:
        stack.callback(agent.envs.close)
        saved = trained_state(args.run_dir)
        if args.init_from is not None and not saved:
            start_from(args.init_from, agent)
        folder = make_run_dir(args)
        stack.enter_context(locked(folder))

        progress = Progress()
        if saved:
            progress = resume(saved, agent, folder)
            config = resumed_config(config, saved["config"])
        del saved  # which maps the whole checkpoint into memory

        signals = stack.enter_context(deferred_signals())
        run = Run(args, agent, folder, config, progress, unannealed, num_stateful, signals)
        if run.remaining_iterations():
            stack.enter_context(training(run, also=["beta"]))
        else:
            say(f"{folder} is finished. A larger --total-timesteps extends it.")
        yield run


# ------------------------------------------------------------------------------------------------- the command line

SWITCH_ON = ("true", "t", "yes", "y", "on", "1")  # the words that CleanRL's older scripts took
SWITCH_OFF = ("false", "f", "no", "n", "off", "0")


def whole_number(words: list[str]) -> int:
    """Reads 50000000, 50_000_000 and 50e6."""
    [word] = words
    if word.isdecimal() or not float(word).is_integer():
        return int(word)
    return int(float(word))


def read_options(words: list[str]) -> Options:
    """KEY=VALUE words. A value is True or False in any letter case, a Python literal, or else text."""
    options: Options = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not (key and equals):
            raise ValueError(f"write KEY=VALUE, not {word!r}")
        if text.lower() in ("true", "false"):
            text = text.capitalize()
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            value = text
        options[key.replace("-", "_")] = value
    return options


def choice_reader(choices: tuple[str, ...]) -> tyro.constructors.PrimitiveConstructorSpec:
    def plain(word: str) -> str:
        return word.lower().replace("_", "-")

    spellings = {plain(choice): choice for choice in choices}
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="{" + ",".join(choices) + "}",
        instance_from_str=lambda words: spellings.get(plain(words[0]), words[0]),
        is_instance=lambda value: value in choices,
        str_from_instance=lambda choice: [choice],
    )


def flag_reader(info: tyro.constructors.PrimitiveTypeInfo) -> tyro.constructors.PrimitiveConstructorSpec | None:
    """Counts may be written 50e6, choices in any letter case, and options as KEY=VALUE."""
    if get_origin(info.type) is Literal and all(type(choice) is str for choice in get_args(info.type)):
        return choice_reader(get_args(info.type))
    if info.type is int:
        return tyro.constructors.PrimitiveConstructorSpec(
            nargs=1,
            metavar="INT",
            instance_from_str=whole_number,
            is_instance=lambda value: type(value) is int,
            str_from_instance=lambda number: [str(number)],
        )
    if info.type == Options:
        return tyro.constructors.PrimitiveConstructorSpec(
            nargs="*",
            metavar="KEY=VALUE ...",
            instance_from_str=read_options,
            is_instance=lambda value: isinstance(value, dict),
            str_from_instance=lambda options: [f"{key}={value!r}" for key, value in options.items()],
            _action="append",  # a second use of the flag adds to the first
        )
    return None


def flag_registry() -> tyro.constructors.ConstructorRegistry:
    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(flag_reader)
    return registry


def spell_switches(argv: list[str]) -> list[str]:
    """`--track True` becomes `--track`, and a wandb sweep's `--norm_adv=False` becomes `--no-norm-adv`."""
    kinds = get_type_hints(Args)
    switches = {"--" + name.replace("_", "-") for name, kind in kinds.items() if kind in (bool, bool | None)}
    words: list[str] = []
    for word in argv:
        flag, equals, value = word.partition("=")
        if not equals and words:  # this may be the value of the word before
            flag, value = words[-1], word
        flag = flag.replace("_", "-")
        if flag not in switches or value.lower() not in (*SWITCH_ON, *SWITCH_OFF, "none"):
            words.append(word)
            continue

        if not equals:
            words.pop()
        if value.lower() in SWITCH_ON:
            words.append(flag)
        elif value.lower() in SWITCH_OFF:  # and None leaves the default
            words.append(flag.replace("--", "--no-", 1))
    return words


def show_help() -> None:
    """--help, with a box for each `# --- title` in Args."""
    first, *sections = re.split(r"(?m)^    # --- (.+)$", inspect.getsource(Args))
    boxes = []
    for title, source in [("own", first), *zip(sections[::2], sections[1::2])]:
        names = re.findall(r"(?m)^    (\w+):", source)
        others = [
            (flag.name, Annotated[Any, tyro.conf.Suppress], None) for flag in fields(Args) if flag.name not in names
        ]
        box = make_dataclass("Box", others, bases=(Args,), namespace={"__doc__": " "})
        boxes.append((re.sub(r"\W", "_", title), Annotated[box, tyro.conf.OmitArgPrefixes]))
    tyro.cli(make_dataclass("Flags", boxes), args=["--help"], description=__doc__, registry=flag_registry())


def parse_args(argv: list[str] | None = None) -> Args:
    """With --resume, the run's settings take the place of the defaults."""
    words = spell_switches(sys.argv[1:] if argv is None else argv)
    if "--help" in words or "-h" in words:
        show_help()
    args = tyro.cli(Args, args=words, registry=flag_registry())
    if args.resume is None:
        return args
    config = read_run(args.resume)["config"]
    require_own_script(config, local_folder(args.resume))  # even if the run has yet to train anything
    defaults = replace(saved_args(config), run_dir=args.resume)
    return tyro.cli(Args, args=words, default=defaults, registry=flag_registry())


def explain(error: Exception) -> str | None:
    """One line for a failure of the machine. Any other error keeps its traceback."""
    if isinstance(error, RunError | gym.error.Error):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"cannot write the run folder: {error}. Any earlier checkpoint is intact."
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return "out of memory. Lower --num-envs, --buffer-size or --hidden-size, or give the env fewer states."
    return None


def main() -> None:
    try:
        train(parse_args())
    except KeyboardInterrupt as stop:
        for stream in (1, 2):  # or Python's last flush, into a pipe that is gone, would replace the exit status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sys.exit(128 + (stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT))
    except Exception as error:
        explanation = explain(error)
        if explanation is None:
            raise
        sys.exit(f"error: {explanation}")


if __name__ == "__main__":
    main()
