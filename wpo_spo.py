# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = [
#     "filelock>=3.13", "gymnasium>=1.3", "numpy>=1.26,<2", "pydantic>=2.8", "tensorboard>=2.18",
#     "torch>=2.11,<2.14", "tqdm>=4.66", "tyro>=1.0", "wandb>=0.19",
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
import hashlib
import importlib
import io
import itertools
import json
import math
import os
import random
import re
import shlex
import signal
import sys
import time
import zipfile
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import filelock
import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from gymnasium import spaces
from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError
from torch import Tensor, nn
from torch.distributions import Normal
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
    edited: bool = False
    """let a run go on although this script, or the env's module, is not the one that trained it so far"""

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def num_iterations(self) -> int:
        return self.total_timesteps // self.batch_size

    def check(self, env: gym.Env) -> None:
        """The rules that span several of the algorithm's flags, and the defaults that depend on the env."""
        kind = policy_kind(env)
        for name, default in DEFAULTS[kind].items():
            if getattr(self, name) is None:
                setattr(self, name, default)

        require(self.num_iterations, f"--total-timesteps is less than one iteration of {self.batch_size:,} steps")
        require(
            self.batch_size <= self.buffer_size or self.advantage != "q", "--buffer-size is less than one iteration"
        )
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
    """The best update within distance δ, by bisection on ln β: the distance falls as β grows.

    WPO's β* sits on a kink, where some mass is tied between two actions. One choice would break δ and the other waste
    it, so the updates at the two ends of the bracket are mixed to meet δ.
    """
    spread = (advantages.amax(1) - advantages.amin(1)).max()
    spread = spread.where(spread > 0, 1.0)
    low = 1e-12 * spread / max(delta, 1.0)
    high = 2 * spread / delta  # no gain pays for δ at this β
    greedy = step_at(low)
    if greedy.distance <= delta:
        return greedy

    for _ in range(BISECTIONS):
        middle = low.new_tensor(math.sqrt(low * high)) if low.is_cpu else (low * high).sqrt()  # math rounds exactly
        beyond = step_at(middle).distance > delta
        low = torch.where(beyond, middle, low)
        high = torch.where(beyond, high, middle)

    far = step_at(low)
    near = step_at(high)
    share = (delta - near.distance) / (far.distance - near.distance)
    return Step(near.probs.lerp(far.probs, share), delta, high)


def scheduled_beta(args: Args, iteration: int, last_beta: float) -> float | None:
    """β for an iteration, counted from 1, under the four settings of slide 27. None means: solve for it."""
    if args.beta_schedule == "decaying":
        return args.initial_beta / iteration
    if args.beta_schedule == "optimal" or iteration <= max(1, args.solve_fraction * args.num_iterations):
        return None
    return last_beta if args.beta_schedule == "optimal-then-fix" else last_beta * (iteration - 1) / iteration


def improve(problem: Problem, beta: float | None, args: Args) -> Step:
    """The closed-form update of --algo: at the given β, or at the β that meets δ."""
    assert args.delta is not None
    forms: Any = {"wpo": wpo_step, "spo": partial(spo_step, sinkhorn_lambda=args.sinkhorn_lambda), "kl": kl_step}
    step_at = partial(forms[args.algo], problem)
    step = bisect(step_at, problem.advantages, args.delta) if beta is None else step_at(beta)
    return Step(step.probs, float(step.distance), float(step.beta))


def discrete_movement(old: Tensor, new: Tensor, cost: Tensor, algo: str) -> dict[str, Tensor]:
    """How far each row of (states, actions) probabilities moved: KL(new ‖ old) or a transport cost, and in mass.

    The plan leaves shared mass in place and spreads the rest in proportion. That is the Wasserstein distance under the
    0/1 cost, and an upper bound on it under any other.
    """
    lost = (old - new).clamp_min(0)
    gained = (new - old).clamp_min(0)
    transport = (lost @ cost * gained).sum(1) / lost.sum(1).clamp_min(1e-12)
    return {
        "realised_distance": kl_divergence(new, old) if algo == "kl" else transport,
        "common_distance": (old - new).abs().sum(1) / 2,
        "entropy": torch.special.entr(new).sum(1),
    }


# ----------------------------------------------------------------------------------------------------- environments


def env_of(args: Args, **options: Any) -> gym.Env:
    """The run's env, for training and evaluation alike. Add your own wrappers here."""
    limit = {"max_episode_steps": args.max_episode_steps} if args.max_episode_steps else {}
    return make_env(args.env_id, limit | args.env_options | options)


def policy_kind(env: gym.Env) -> str:
    actions = env.action_space
    if isinstance(actions, spaces.Discrete):
        return "table" if isinstance(env.observation_space, spaces.Discrete) else "discrete"
    is_box = isinstance(actions, spaces.Box) and actions.is_bounded() and np.issubdtype(actions.dtype, np.floating)
    require(is_box, "the env's actions must be Discrete, or a Box of floats with finite bounds. Wrap it.")
    return "continuous"


def encode_observation(env: gym.Env, observation: Any) -> np.ndarray:
    """A table's row, or a network's flat vector."""
    space: Any = env.observation_space
    if isinstance(space, spaces.Discrete) and isinstance(env.action_space, spaces.Discrete):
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
        self.cost = nn.Buffer(cost)
        self.probs = nn.Buffer(torch.full((num_states, len(cost)), 1 / len(cost), dtype=torch.float64))
        self.q = nn.Buffer(torch.zeros_like(self.probs))
        self.tried = nn.Buffer(torch.zeros_like(self.probs, dtype=torch.bool))
        self.values = nn.Buffer(torch.zeros(num_states, dtype=torch.float64))

    def act(self, obs: Tensor, greedy: bool = False) -> Tensor:
        return self.probs[obs].argmax(1) if greedy else torch.multinomial(self.probs[obs], 1)[:, 0]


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

    def act(self, obs: Tensor, greedy: bool) -> Tensor:
        return self(obs).argmax(1) if greedy else torch.multinomial(self(obs), 1)[:, 0]

    def candidates(self, obs: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """(states, actions) actions and their probabilities."""
        probs = self(obs)
        return torch.arange(len(self.cost), device=obs.device).expand_as(probs), probs

    def costs(self, obs: Tensor, actions: Tensor) -> Tensor:
        return self.cost

    def log_probs(self, obs: Tensor, actions: Tensor) -> Tensor:
        return self.net(obs)[0].log_softmax(1).gather(1, actions)

    def movement(self, old: Tensor, new: Tensor, algo: str) -> dict[str, Tensor]:
        return discrete_movement(old, new, self.cost, algo)


class GaussianActor(nn.Module):
    """A diagonal Gaussian policy on actions scaled to [−1, 1]. Its candidates are sampled particles (slide 23)."""

    def __init__(self, obs_size: int, action_size: int, hidden: int, min_std: float) -> None:
        super().__init__()
        self.net = MLP(obs_size, hidden, 2 * action_size)
        self.min_std = min_std

    def forward(self, obs: Tensor) -> Normal:
        mean, spread = self.net(obs)[0].chunk(2, dim=1)
        return Normal(mean.tanh(), self.min_std + (1 - self.min_std) * spread.sigmoid(), validate_args=False)

    def act(self, obs: Tensor, greedy: bool) -> Tensor:
        return self(obs).loc if greedy else self(obs).sample().clamp(-1, 1)

    def candidates(self, obs: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """(states, count, dims) particles of equal mass, in mirrored pairs so that their mean is the policy's."""
        policy = self(obs)
        noise = torch.randn(len(obs), (count + 1) // 2, policy.loc.shape[1], device=obs.device)
        actions = policy.loc[:, None] + policy.scale[:, None] * torch.cat([noise, -noise], dim=1)[:, :count]
        return actions, obs.new_full((len(obs), count), 1 / count, dtype=torch.float64)

    def costs(self, obs: Tensor, actions: Tensor) -> Tensor:
        """(states, count, count) mean squared differences between particles, in units of the policy's deviation."""
        z = (actions / self(obs).scale[:, None]).double()
        return (z[:, :, None] - z[:, None]).square().mean(-1)

    def log_probs(self, obs: Tensor, actions: Tensor) -> Tensor:
        policy = self(obs)
        return Normal(policy.loc[:, None], policy.scale[:, None], validate_args=False).log_prob(actions).sum(-1)

    def movement(self, old: Normal, new: Normal, algo: str) -> dict[str, Tensor]:
        """How far each state's policy moved: KL(new ‖ old), or W₂² a dimension in units of the old deviation."""
        shift = (new.loc - old.loc) / old.scale
        ratio = new.scale / old.scale
        kl = ((shift**2 + ratio**2 - 1) / 2 - ratio.log()).sum(1)
        transport = (shift**2 + (ratio - 1) ** 2).mean(1)
        entropy = (new.scale.log() + math.log(2 * math.pi * math.e) / 2).sum(1)
        realised = kl if algo == "kl" else transport
        return {"realised_distance": realised, "common_distance": transport, "entropy": entropy}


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

    def act(self, obs: Tensor, greedy: bool = False) -> Tensor:
        return self.actor.act(self.standardise(obs), greedy)


def make_network(env: gym.Env, args: Args) -> Table | Networks:
    obs_size = spaces.flatdim(env.observation_space)
    action_size = spaces.flatdim(env.action_space)
    if policy_kind(env) == "continuous":
        return Networks(obs_size, action_size, None, args)
    cost = file_cost(args.file_costs, action_size) if args.file_costs else 1 - torch.eye(action_size).double()
    return Table(obs_size, cost) if policy_kind(env) == "table" else Networks(obs_size, action_size, cost, args)


class Agent:
    """A table or networks, with envs and a replay. Checkpoints hold any attribute added."""

    def __init__(self, args: Args, device: torch.device) -> None:
        self.args = args
        self.device = device
        seed_everything(args.seed, 0)
        self.envs = Envs(args)
        seed_everything(args.seed, 0)  # an env's constructor may have seeded torch
        self.network: Any = make_network(self.envs.players[0].env, args).to(device)
        weights = list(self.network.parameters())  # a table has none
        self.optimizer: Any = torch.optim.Adam(weights, args.learning_rate, fused=True) if weights else None
        self.replay: list[Tensor] = []  # the fields of a Batch
        self.beta = 0.0  # of the last update


# ------------------------------------------------------------------------------------------- rollout and advantages


def collect_rollout(agent: Agent, args: Args) -> tuple[Batch, Metrics]:
    """Play --num-steps in each env. Also returns means over the episodes that ended, which are None if none did."""
    players = agent.envs.players
    transitions = []
    returns = []
    lengths = []
    with torch.no_grad():
        for _ in range(args.num_steps):
            obs = np.array([player.obs for player in players])
            actions = agent.network.act(torch.as_tensor(obs, device=agent.device))
            for player, before, action in zip(players, obs, actions.tolist()):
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
    kept = args.buffer_size // args.num_envs if args.advantage == "q" else args.num_steps
    earlier = agent.replay or [column[:0] for column in batch]
    agent.replay = [torch.cat(pair)[-kept:] for pair in zip(earlier, batch)]
    return Batch(*agent.replay)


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
        with torch.no_grad():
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
    with torch.no_grad():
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

    moved = discrete_movement(problem.probs, step.probs, table.cost, args.algo)
    means = {name: problem.weights @ values for name, values in moved.items()}
    return {"beta": step.beta, "target_distance": step.distance, **means, "value_loss": value_loss}


def update_networks(agent: Agent, batch: Batch, replay: Batch, beta: float | None, args: Args) -> Metrics:
    """Fit the critic, compute the closed-form update on sampled states, then fit the actor to it by cross-entropy."""
    nets, optimizer = agent.network, agent.optimizer
    fit_critic = fit_critic_replay if args.advantage == "q" else fit_critic_on_policy
    value_loss = fit_critic(nets, optimizer, replay, args)

    with torch.no_grad():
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

    with torch.no_grad():
        means = {name: x.mean() for name, x in nets.actor.movement(before, nets.actor(obs), args.algo).items()}
    fit = {"value_loss": value_loss, "policy_loss": torch.stack(losses).mean()}
    return {"beta": step.beta, "target_distance": step.distance, **means, **fit}


# ------------------------------------------------------------------------------------------------------------ train


def train(given: Args) -> None:
    args, device = prepare(given)
    agent = Agent(args, device)
    source = "a replay critic, unlike" if args.advantage == "q" else "the last rollout, as in"
    print(f"Advantages: {args.advantage}, from {source} the paper's Algorithm 1 (see --advantage)")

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
                update = update_networks(agent, batch, replay, beta, args)
            agent.beta = update["beta"]
            run.log(episodes | update)
            run.end_iteration()  # writes the log, and a checkpoint when one is due


# ========================================================================================================== support
# The algorithm ends here, and you can stop reading. The rest plays the envs and keeps the run folder.

SOURCE = Path(__file__).read_bytes().decode()  # as it was imported, whatever is edited while it runs
VERSION = hashlib.sha256(SOURCE.encode()).hexdigest()
FORMAT_VERSION = 5  # of the run folder


class RunError(Exception):
    """A problem that the user can fix, shown without a traceback."""


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise RunError(problem)


def checked(kind: Any, value: Any, name: str = "") -> Any:
    """`value` as that type, and within its limits. A field of a dataclass is refused by its flag."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        name = name or f"--{first['loc'][0]}".replace("_", "-")
        raise RunError(f"{name} {first['input']}: {first['msg']}") from None


def derive_seed(*keys: int) -> int:
    """An independent seed for each tuple of keys, below 2^31."""
    return int(np.random.SeedSequence(keys[0], spawn_key=keys[1:]).generate_state(1)[0] >> 1)


def seed_everything(*keys: int) -> None:
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(derive_seed(*keys))


# ------------------------------------------------------------------------------------------------- Gymnasium's envs


def registered_id(env_id: str) -> str:
    """The id in Gymnasium's spelling. The module of module:Name-v0 is imported, from the current folder too."""
    module, colon, name = env_id.strip().rpartition(":")
    sys.path.append(os.getcwd())
    try:
        importlib.import_module(module or "gymnasium")
        spellings = {known.lower(): known for known in gym.registry}
        return module + colon + gym.spec(spellings.get(name.lower(), name)).id
    except (gym.error.Error, ImportError) as error:
        raise RunError(f"{error} Write your own env as module:Name-v0. Procgen needs wpo_spo_procgen.py.") from error


def make_env(env_id: str, options: Options) -> gym.Env:
    """gymnasium.make, with a time limit for an env that has none."""
    spec = gym.spec(registered_id(env_id).rpartition(":")[2])
    return gym.make(spec.id, **{"max_episode_steps": spec.max_episode_steps or 1000, **options})


def env_version(env_id: str, env: gym.Env) -> dict[str, str]:
    """Hashes of the user's own modules that the id names or that define the env, and of those imported beside them."""
    modules = {name: x for name, x in list(sys.modules.items()) if name != __name__ and not name.endswith("main__")}
    files = {name: Path(getattr(module, "__file__", None) or "") for name, module in modules.items()}
    own = {name for name, file in files.items() if file.suffix == ".py" and "/python3." not in str(file)}
    roots = own & {env_id.rpartition(":")[0], type(env.unwrapped).__module__}
    beside = {name for root in roots for name in own if files[name].is_relative_to(files[root].parent)}
    names = roots | {name for name in beside if files[name].stem != "__init__"}
    return {name: hashlib.sha256(files[name].read_bytes()).hexdigest() for name in sorted(names)}


def get_statistics(env: gym.Env) -> dict[str, Any]:
    """What NormalizeObservation and NormalizeReward have learned, if the env has them."""
    names = filter(env.has_wrapper_attr, ("obs_rms", "return_rms", "discounted_reward"))
    learned = {name: copy.copy(env.get_wrapper_attr(name)) for name in names}
    return {name: getattr(value, "__dict__", value) for name, value in learned.items()}


def set_statistics(env: gym.Env, statistics: dict[str, Any]) -> None:
    for name, value in statistics.items():
        if isinstance(value, dict):
            vars(env.get_wrapper_attr(name)).update(value)
        else:
            env.set_wrapper_attr(name, value)


class Player:
    """An env in mid-episode. Its state cannot be saved, so a run that resumes replays the episode from its seed."""

    def __init__(self, env: gym.Env) -> None:
        self.env = env
        self.restart()

    def restart(self, seed: int | None = None) -> None:
        self.seed = random.getrandbits(31) if seed is None else seed
        self.statistics = get_statistics(self.env)  # as the episode began
        self.actions: list[Any] = []
        self.episode_return = 0.0
        self.obs = encode_observation(self.env, self.env.reset(seed=self.seed)[0])

    def step(self, action: Any) -> tuple[float, bool, bool]:
        """The reward, whether the episode terminated, and whether it ended in any way."""
        observation, reward, terminated, truncated, _ = self.env.step(decode_action(self.env, action))
        self.obs = encode_observation(self.env, observation)
        require(math.isfinite(reward + self.obs.sum()), "the env gave a reward or an observation that is not finite")
        self.actions.append(action)
        self.episode_return += float(reward)
        return float(reward), bool(terminated), bool(terminated or truncated)

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed, "statistics": self.statistics, "actions": self.actions, "obs": self.obs.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_statistics(self.env, state["statistics"])
        self.restart(state["seed"])
        ended = any(self.step(action)[2] for action in state["actions"])
        if ended or self.obs.tolist() != state["obs"]:
            print("warning: the env does not repeat an episode from its seed, so a new episode starts")
            self.restart()


class Envs:
    def __init__(self, args: Args) -> None:
        self.players = [Player(env_of(args)) for _ in range(args.num_envs)]


def prepare(given: Args) -> tuple[Args, torch.device]:
    """A checked copy of the settings, with the defaults that its env decides, and the device."""
    args = checked(Args, {name: str(x) if isinstance(x, Path) else x for name, x in vars(given).items()})
    args.env_id = registered_id(args.env_id)
    require(not re.match(r"\w+://|\s*$", str(args.run_dir)), f"--run-dir {args.run_dir!r} is not a local folder")
    with env_of(args) as env, env_of(args, **args.test_env_options):
        args.check(env)

    torch.set_num_threads(args.num_threads)
    if not args.cuda or policy_kind(env) == "table" or not torch.cuda.device_count():
        return args, torch.device("cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS needs it to repeat
    torch.use_deterministic_algorithms(args.torch_deterministic, warn_only=True)
    return args, torch.device("cuda")


# ------------------------------------------------------------------------------------------------------- cost files

NUMBER = re.compile(r"(?![1-9]\d{0,2},\d{3}$)(\d+[.,]?\d*|\.\d+)([eE][-+]?\d\d?)?")  # 1,5 is one, but 1,500 is unclear


def numeric_rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The cells of each line that is at least half numbers, by line number. That leaves out titles, names and notes."""
    rows = {}
    for number, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1):
        cells = [cell.strip() for cell in row]
        if len(list(filter(NUMBER.fullmatch, cells))) >= max(2, len(cells) / 2):
            rows[number] = cells
    return rows


def read_costs(path: str) -> list[list[float]]:
    """A table of N rows that end in N costs. Whatever stands before them names the action."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
        lines = [re.sub(r"(^|\s)#.*", "", line).strip(",; \t") for line in text.splitlines()]
        rows = max((numeric_rows(lines, separator) for separator in ";\t, "), key=len)
    except (OSError, UnicodeError, csv.Error) as error:
        raise RunError(f"the cost file {path} cannot be read as a table in UTF-8 text: {error}") from error
    require(rows, f"{path} holds no row of costs")
    header = list(itertools.dropwhile(lambda cell: not NUMBER.fullmatch(cell), rows[min(rows)]))
    counted = list(map(str, range(len(rows))))
    if header in (counted[:-1], counted[1:]):  # it numbers the actions
        del rows[min(rows)]
    written = "".join(filter(NUMBER.fullmatch, itertools.chain(*rows.values())))
    require("," not in written or "." not in written, f"{path}: the costs mix decimal commas with points")

    matrix = []
    for i, (number, cells) in enumerate(rows.items()):
        place = f"{path} has {len(rows)} rows of numbers (a note or a total must start with #), and in line {number}"
        require(len(cells) == len(rows[min(rows)]), f"{place} there are more or fewer entries than in line {min(rows)}")
        require(len(cells) >= len(rows), f"{place} there are only {len(cells)} entries")
        costs = cells[-len(rows) :]
        for cost in costs:
            require(NUMBER.fullmatch(cost), f"{place}, {cost!r:.40} is not a cost. Write one like 0, 1.5 or 1500.")
        matrix.append([float(cost.replace(",", ".")) for cost in costs])
        require(matrix[i][i] == 0, f"{place} the diagonal must be 0, not {costs[i]}")
    return matrix


def costs_of_file(path: str, args: Args) -> dict[str, list[list[float]]]:
    """What the file holds now, so that a run can tell an edit. If it is gone, what the run kept of it."""
    kept = args.file_costs
    config = Path(args.run_dir or "", "config.json").expanduser()
    if args.run_dir and config.exists():
        kept = json.loads(config.read_bytes())["settings"].get("file_costs")
    if kept and path in kept and not Path(path).expanduser().exists():
        return kept
    return {path: read_costs(path)}


def file_cost(file_costs: dict[str, list[list[float]]], size: int) -> Tensor:
    [(path, matrix)] = file_costs.items()
    require(len(matrix) == size, f"{path} has {len(matrix)} whole rows of costs, but the env has {size} actions")
    return torch.tensor(matrix, dtype=torch.float64)


# --------------------------------------------------------------------------------------------------- the run folder

CHARTS = {"train_return": "episodic_return", "train_length": "episodic_length", "sps": "SPS"}  # CleanRL's tags
FREE_FLAGS = """exp_name run_dir resume edited total_timesteps checkpoint_interval keep_every track wandb_project_name
wandb_entity cuda torch_deterministic num_threads test_env_options""".split()  # these may change when a run resumes
STOP_SIGNALS = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGXCPU".split()


def snapshot(value: Any) -> Any:
    """An agent's attributes, in types that torch.load reads without running code. Names like _x are left out."""
    if isinstance(value, Agent | Envs):
        value = {name: x for name, x in vars(value).items() if name not in ("args", "device") and name[0] != "_"}
    elif hasattr(value, "state_dict"):
        value = value.state_dict()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":  # of numbers
        return {"numpy": torch.from_numpy(np.require(value, requirements=["C", "W"]))}
    if type(value) is deque:
        return {"deque": snapshot([list(value), value.maxlen])}
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    if type(value) in (dict, OrderedDict):
        return type(value)((key, snapshot(item)) for key, item in value.items())
    return value.detach().cpu() if isinstance(value, Tensor) else value


def restore(live: Any, saved: Any, device: torch.device) -> Any:
    """The inverse of snapshot(). `live` is what a new agent has in that place, and is filled where it can be."""
    if isinstance(live, Agent | Envs):
        vars(live).update(restore(vars(live), saved, device))
    elif hasattr(live, "load_state_dict"):
        live.load_state_dict(restore(None, saved, torch.device("cpu")))
    elif isinstance(live, Tensor) and live.requires_grad:  # which an optimizer may hold
        live.data = saved.to(live.device)
    elif type(saved) in (list, tuple):
        known = itertools.chain(live or [], itertools.repeat(None))
        return type(saved)(restore(old, item, device) for old, item in zip(known, saved))
    elif type(saved) not in (dict, OrderedDict):
        return saved.to(getattr(live, "device", device)) if isinstance(saved, Tensor) else saved
    elif list(saved) == ["numpy"]:
        return saved["numpy"].numpy()[()]
    elif list(saved) == ["deque"]:
        return deque(*restore([live], saved["deque"], device))
    else:
        return type(saved)((key, restore((live or {}).get(key), item, device)) for key, item in saved.items())
    return live


def write_file(path: Path, contents: str | dict[str, Any]) -> None:
    """Text, or a checkpoint. A failure leaves what the path held, and so does a value that could not be read back."""
    partial = path.with_suffix(".partial")
    path.parent.mkdir(exist_ok=True)
    if isinstance(contents, str):
        partial.write_bytes(contents.encode())
    else:
        with open(partial, "wb") as file:
            torch.save(snapshot(contents), file)
            os.fsync(file.fileno())
        refused = torch.serialization.get_unsafe_globals_in_checkpoint(partial)
        require(not refused, f"a checkpoint cannot hold {refused}. Give it a state_dict, or a name like _x.")
    partial.replace(path)


def read_checkpoint(run_dir: str | Path, edited: bool = False, step: int | None = None) -> dict[str, Any]:
    """A run belongs to the script that trained it. `edited` lets another version of the script read it."""
    folder = Path(run_dir).expanduser()
    kept = folder / f"networks/{step}.pt"
    path = kept if kept.exists() else folder / "checkpoint.pt"
    require(zipfile.is_zipfile(path), f"{path} is missing or damaged")
    require(zipfile.ZipFile(path).testzip() is None, f"{path} is damaged")  # torch.load would accept flipped bits
    state = torch.load(path, map_location="cpu", weights_only=True)

    command = shlex.join(["python", str(folder / "script.py"), "--resume", str(folder)])
    problem = f"another script, or another version of this one, trained {folder}. It goes on with: {command}\n"
    require(state["config"]["format_version"] == FORMAT_VERSION, f"{problem}Or convert it: benchmark/upgrade_run.py")
    require(edited or state["config"]["script_versions"][-1] == VERSION, f"{problem}To use this one, add --edited.")
    require(step in (None, state["global_step"]), f"{kept} does not exist")
    return state


class Policy:
    """A trained policy, on the CPU. `network` is its Table or its Networks, and `args` are its run's settings."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.args = checked(Args, state["config"]["settings"] | state["annealed"])
        self.statistics = restore(None, state["statistics"], torch.device("cpu"))
        with env_of(self.args) as self.closed_env:  # for its spaces
            self.network = make_network(self.closed_env, self.args).eval().requires_grad_(False)
        self.needs_its_env = self.closed_env.has_wrapper_attr("obs_rms")
        self.network.load_state_dict(state["agents"][0]["network"])

    def make_env(self, **options: Any) -> gym.Env:
        """The run's env, with what its normalising wrappers learned, frozen. `options` go to gymnasium.make."""
        env = layer = env_of(self.args, **options)
        sizes = [(spaces.flatdim(own.observation_space), own.action_space) for own in (env, self.closed_env)]
        require(sizes[0] == sizes[1], f"with {options}, the env has other observations or actions than in training")
        is_lost = self.needs_its_env and "obs_rms" not in self.statistics
        require(not is_lost, "this run did not save what NormalizeObservation had learned. Resume it briefly.")
        set_statistics(env, self.statistics)
        while isinstance(layer, gym.Wrapper):
            layer.set_wrapper_attr("update_running_mean", False)
            layer = layer.env
        self.needs_its_env = False
        return env

    def __call__(self, observation: Any, greedy: bool = False) -> Any:
        """The env's action for one observation: sampled, or the likeliest."""
        require(not self.needs_its_env, "this policy needs NormalizeObservation's statistics. Play policy.make_env().")
        obs = torch.as_tensor(encode_observation(self.closed_env, observation))[None]
        return decode_action(self.closed_env, self.network.act(obs, greedy)[0].tolist())


def load_policy(run_dir: str | Path, step: int | None = None, edited: bool = False) -> Policy:
    """The trained policy of a run folder, at its last step or at one that --keep-every kept."""
    return Policy(read_checkpoint(run_dir, edited, step))


def extend_csv(text: str, rows: list[Metrics]) -> str:
    """`text` with `rows` appended. A metric that is new becomes a column, empty in the earlier rows."""
    known = next(csv.reader([text[: text.find("\n")]]))
    added = io.StringIO()
    table = csv.DictWriter(added, list(dict.fromkeys(itertools.chain(known, *rows))), lineterminator="\n")
    if table.fieldnames == known:
        table.writerows(rows)
        return text + added.getvalue()
    table.writeheader()
    table.writerows([*csv.DictReader(io.StringIO(text)), *rows])
    return added.getvalue()


class Run(contextlib.ExitStack):
    """A run in its folder. It logs each iteration, and writes checkpoints. open_run() builds one."""

    def __init__(self, agent: Agent, folder: Path, config: dict[str, Any]) -> None:
        super().__init__()
        self.agent = agent
        self.folder = folder
        self.config = config
        self.args = agent.args
        self.unannealed = dict(vars(self.args))
        self.step = self.stop_signal = 0
        self.seconds = self.next_save = 0.0
        self.cpu_start = time.process_time()
        self.metrics = ""  # the text of metrics.csv

    def start(self) -> None:
        if self.args.init_from:
            source = read_checkpoint(self.args.init_from, edited=True)
            self.config["parent"] = source["config"] | {"global_step": source["global_step"]}
            costs = {name: x for name, x in self.agent.network.state_dict().items() if name.endswith("cost")}
            self.agent.network.load_state_dict(source["agents"][0]["network"] | costs)  # the new run keeps its own
            for player in self.agent.envs.players:
                set_statistics(player.env, restore(None, source["statistics"], self.agent.device))
                player.restart(player.seed)
        self.save()

    def resume(self) -> None:
        saved = read_checkpoint(self.folder, self.args.edited)
        old, new = saved["config"], self.config
        require(old["algorithm"] == ALGORITHM, f"{self.folder} is a run of {old['algorithm']}")
        for name in new["settings"].keys() - FREE_FLAGS:
            was = old["settings"].get(name, new["defaults"][name])  # a flag that is newer than the run had its default
            require(was == new["settings"][name], f"{self.folder} has other settings: {name} was {was!s:.99}")
        same_env = old["env_versions"][-1].items() <= new["env_versions"][-1].items()
        require(same_env or self.args.edited, "the env's code has changed since this run. Undo that, or add --edited.")

        restore(self.agent, saved["agents"][0], self.agent.device)
        vars(self.args).update(restore(None, saved["annealed"], self.agent.device))
        self.step, self.seconds, self.metrics = saved["global_step"], saved["seconds"], saved["metrics"]
        self.cpu_start -= saved["cpu_seconds"]
        new |= {name: old[name] for name in ("run_id", "started", "script", "parent")}
        for name in ("script_versions", "env_versions"):
            new[name] = [version for version, _ in itertools.groupby(old[name] + new[name])]
        if saved["script"] != SOURCE:
            write_file(self.folder / f"script.{len(old['script_versions'])}.py", saved["script"])

    def open_displays(self) -> None:
        args = self.args
        if args.track:  # wandb gets all that TensorBoard does
            names = {"name": self.folder.name, "group": f"{args.env_id}__{args.exp_name}", "id": self.config["run_id"]}
            names |= {"config": self.config["settings"], "dir": self.folder, "resume": "allow"}
            wandb = importlib.import_module("wandb")  # only now, since that takes a second
            self.enter_context(wandb.init(args.wandb_entity, args.wandb_project_name, **names))
            wandb.tensorboard.patch(root_logdir=str(self.folder), save=False)  # a saved copy would be read again
            self.callback(wandb.tensorboard.unpatch)
        self.writer = self.enter_context(SummaryWriter(str(self.folder), purge_step=self.step + 1, flush_secs=10))
        total = args.num_iterations * args.batch_size
        self.bar = self.enter_context(tqdm(total=total, initial=self.step, unit=" steps", unit_scale=True))
        self.clock = time.monotonic()

    def write_state(self, file: str, **entries: Any) -> None:
        entries["annealed"] = {name: x for name, x in vars(self.args).items() if x is not self.unannealed.get(name)}
        entries["statistics"] = get_statistics(self.agent.envs.players[0].env)
        write_file(self.folder / file, entries | {"config": self.config, "global_step": self.step})

    def save(self) -> None:
        clocks = {"seconds": self.seconds, "cpu_seconds": time.process_time() - self.cpu_start}
        self.write_state("checkpoint.pt", agents=[self.agent], script=SOURCE, metrics=self.metrics, **clocks)
        write_file(self.folder / "script.py", SOURCE)
        write_file(self.folder / "config.json", json.dumps(self.config, indent=2, default=repr))

    def stop_soon(self, number: int, frame: Any) -> None:
        self.stop_signal = number
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with contextlib.suppress(OSError):  # Ctrl-C also ends a `| tee`
            os.write(2, b"\nFinishing this iteration, then saving. Press Ctrl-C again to quit without saving.\n")

    def remaining_iterations(self) -> range:
        return range(self.step // self.args.batch_size + 1, self.args.num_iterations + 1)

    def log(self, metrics: Metrics) -> None:
        """Make this iteration's row. A number that is not finite ends the run."""
        step = self.step + self.args.batch_size
        self.row: Metrics = {"global_step": step}
        for name, value in metrics.items():
            require(np.ndim(value) == 0, f"the metric {name} is not a scalar. Log its mean, or use run.writer.")
            self.row[name] = value.item() if isinstance(value, Tensor) else value
            if value is not None and not math.isfinite(value):
                write_file(self.folder / "config.json", json.dumps(self.config | {"diverged": step}, default=repr))
                raise RunError(f"training diverged: {name} is {value} at step {step:,}")

    def end_iteration(self) -> None:
        """Write a checkpoint if one is due, and then this iteration's row. After a signal, save and stop."""
        seconds = time.monotonic() - self.clock
        self.clock += seconds
        self.seconds += seconds
        self.step += self.args.batch_size
        self.row |= {"sps": round(self.args.batch_size / seconds, 1), "elapsed_seconds": round(self.seconds, 2)}
        self.row["cpu_seconds"] = round(time.process_time() - self.cpu_start, 2)
        before = self.metrics
        self.metrics = extend_csv(before, [self.row])

        stop_signal = self.stop_signal
        is_kept = self.args.keep_every and self.step % self.args.keep_every < self.args.batch_size
        if is_kept:
            self.write_state(f"networks/{self.step}.pt", agents=[{"network": self.agent.network}])
        if is_kept or stop_signal or self.clock >= self.next_save or not self.remaining_iterations():
            self.save()
            self.next_save = time.monotonic() + self.args.checkpoint_interval
        with open(self.folder / "metrics.csv", "a" if self.metrics.startswith(before) else "w") as file:
            file.write(self.metrics.removeprefix(before))
        for name, value in self.row.items():
            if name != "global_step" and value is not None:
                group = "losses" if name.endswith(("loss", "entropy")) else "charts"
                self.writer.add_scalar(f"{group}/{CHARTS.get(name, name)}", value, self.step)
        self.bar.set_postfix({name: self.row.get(name) for name in ("train_return", "entropy", "beta")}, refresh=False)
        self.bar.update(self.args.batch_size)
        if stop_signal:
            tqdm.write(f"Saved. To go on, run: {shlex.join([sys.executable, __file__, '--resume', str(self.folder)])}")
            sys.exit(128 + stop_signal)


def make_config(agent: Agent, loss: str) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "algorithm": ALGORITHM,
        "loss": loss,
        "run_id": os.environ["WANDB_RUN_ID"] if "WANDB_SWEEP_ID" in os.environ else os.urandom(16).hex(),
        "started": time.time(),
        "settings": asdict(replace(agent.args, resume=None, edited=False)),
        "defaults": asdict(Args()),
        "parent": None,
        "script": Path(__file__).name,
        "script_versions": [VERSION],
        "env_versions": [env_version(agent.args.env_id, agent.envs.players[0].env)],
        "versions": {name: str(sys.modules[name].__version__) for name in ("torch", "numpy", "gymnasium")},
        "device": torch.cuda.get_device_name() if agent.device.type == "cuda" else "cpu",
    }


@contextlib.contextmanager
def open_run(agent: Agent, loss: str) -> Iterator[Run]:
    for name in ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"):  # as torchrun and mpiexec set them
        require(os.environ.get(name, "1") == "1", f"{name} > 1, but each rank would train the same run. Use python.")
    args = agent.args
    config = make_config(agent, loss)
    name = re.sub(r"[^\w.-]", "_", f"{args.env_id}__{args.exp_name}__{args.seed}")
    stamp = config["run_id"] if "WANDB_SWEEP_ID" in os.environ else time.time_ns()  # a sweep's run can then resume
    folder = Path(args.resume or args.run_dir or f"runs/{name}__{stamp}").expanduser()
    require(not args.resume or args.run_dir in (None, args.resume), "--resume takes no other --run-dir")
    is_taken = any((folder / file).exists() for file in ("checkpoint.pt", "config.json", "metrics.csv", "script.py"))

    with Run(agent, folder, config) as run:
        run.enter_context(filelock.FileLock(folder / ".lock", timeout=0))  # which makes the folder
        if args.resume or (is_taken and read_checkpoint(folder, edited=True)["global_step"]):
            run.resume()
        else:
            run.start()
        write_file(folder / "metrics.csv", run.metrics)
        print(f"Loss: {loss}\nDevice: {config['device']}\nRun folder: {folder}, from step {run.step:,}", flush=True)
        run.open_displays()
        with contextlib.suppress(ValueError):  # only the main thread can catch signals
            for number in map(signal.Signals.__getitem__, STOP_SIGNALS):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as it is under nohup
                    run.callback(signal.signal, number, signal.signal(number, run.stop_soon))
        yield run
        if run.remaining_iterations():  # the loop was left early
            run.save()
    print(f"Finished {run.step:,} steps. Run folder: {folder}")


# ------------------------------------------------------------------------------------------------- the command line


def literal(text: str) -> Any:
    """True or False in any letter case, any other Python literal, and otherwise the text itself."""
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text.title() if text.lower() in ("true", "false") else text)
    return float(text) if text in ("inf", "-inf") else text


def read_options(words: list[str]) -> Options:
    require(all("=" in word for word in words), f"write options as KEY=VALUE, not {' '.join(words)}")
    pairs = [word.split("=", 1) for word in words]
    return {key.replace("-", "_"): literal(value) for key, value in pairs}


def flag_reader(info: tyro.constructors.PrimitiveTypeInfo) -> tyro.constructors.PrimitiveConstructorSpec | None:
    """Counts may be written 50e6, choices in any letter case, and options as KEY=VALUE. validate() checks them."""
    Spec = tyro.constructors.PrimitiveConstructorSpec
    if info.type is int:
        return Spec(1, "INT", lambda words: literal(words[0]), lambda x: type(x) is int, lambda x: [str(x)])
    if get_origin(info.type) is Literal and all(re.fullmatch("[a-z][a-z0-9-]*", str(x)) for x in get_args(info.type)):
        choices = "{" + ",".join(get_args(info.type)) + "}"
        return Spec(1, choices, lambda words: words[0].lower().replace("_", "-"), bool, lambda x: [x])
    if info.type == Options:
        return Spec("*", "KEY=VALUE ...", read_options, lambda x: type(x) is dict, list, _action="append")
    return None


def parse_args(argv: list[str] | None = None) -> Args:
    """With --resume, the run's settings take the place of the defaults."""
    command = shlex.join(sys.argv[1:] if argv is None else argv)
    command = re.sub(r"(?i)(?<!\S)--([\w-]+)[= ]true(?!\S)", r"--\1", command)  # as in CleanRL's `--track True`
    command = re.sub(r"(?i)(?<!\S)--([\w-]+)[= ]false(?!\S)", r"--no-\1", command)  # or wandb's `--norm_adv=False`
    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(flag_reader)
    args = tyro.cli(Args, args=shlex.split(command), registry=registry, description=__doc__)
    if args.resume is None:
        return args
    saved = checked(Args, read_checkpoint(args.resume, args.edited)["config"]["settings"] | {"run_dir": None})
    return tyro.cli(Args, args=shlex.split(command), registry=registry, default=saved)


def main() -> None:
    try:
        train(parse_args())
    except Exception as error:
        if isinstance(error, OSError) or type(error).__name__ == "RunError":  # gymnasium_games.py has its own
            sys.exit(f"error: {error}")
        raise


if __name__ == "__main__":
    main()
