# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = [
#     "filelock>=3.13",
#     "gymnasium>=1.3",
#     "numpy>=1.26,<2",
#     "psutil>=5.9",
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
numbers are those of Zhao's 2024 talk on the paper. To resume a run, repeat its command with its --run-dir.
"""

import contextlib
import copy
import csv
import importlib.metadata
import io
import json
import math
import os
import platform
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

if sys.version_info < (3, 10):
    sys.exit("error: this script needs Python 3.10 or newer. Use one, or start it with `uv run`.")

import filelock
import gymnasium as gym
import numpy as np
import psutil
import torch
import torch.nn.functional as F
import tyro
from gymnasium import spaces
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

ALGORITHM = "wpo_spo"


@dataclass
class Args:
    exp_name: str = Path(__file__).stem
    """the name of this experiment"""
    seed: int = 1
    """seeds the networks, the actions and the envs"""
    cuda: bool = True
    """run networks on a GPU if there is one; tables stay on the CPU"""
    num_threads: int = 1
    """torch's CPU threads; more help only much wider networks"""
    track: bool = False
    """send the curves to Weights & Biases too"""
    wandb_project_name: str = "cleanRL"
    """the wandb project"""
    wandb_entity: str | None = None
    """the wandb team or user"""
    run_dir: str | None = None
    """the run folder (default: a new one in runs/); a run that is already there resumes"""
    checkpoint_interval: float = 300.0
    """seconds between checkpoints; 0 writes one every iteration"""

    env_id: str = "CartPole-v1"
    """a Gymnasium env; write module:Name-v0 for one that your own module registers"""
    max_episode_steps: int | None = None
    """cut episodes off at this length (default: the env's own limit, or 1000 if it has none)"""
    total_timesteps: int = 50_000
    """training steps, rounded down to whole iterations"""
    num_envs: int = 8
    """envs played side by side"""
    num_steps: int = 64
    """steps per env in one rollout"""

    algo: str = "wpo"
    """the trust region: wpo (Wasserstein), spo (Sinkhorn) or kl"""
    delta: float | None = None
    """its size (default: 0.02 for a table, 0.03 for a network over discrete actions, 0.2 for continuous actions)"""
    cost_matrix: str | None = None
    """a text file of costs between discrete actions, from the row's to the column's (default: 1 for any change)"""
    sinkhorn_lambda: float = 100.0
    """spo's lambda; a smaller one gives a smoother policy, and spo tends to wpo as it grows"""
    beta_schedule: str = "optimal"
    """optimal, optimal-then-decay, optimal-then-fix or decaying; only a solved beta keeps to --delta"""
    solve_fraction: float = 0.2
    """the share of iterations for which the optimal-then-* schedules solve for beta"""
    initial_beta: float = 10.0
    """the decaying schedule's first beta, in units of advantage per unit of cost"""

    advantage: str = "q"
    """q (a critic trained on replayed steps), or mc, nstep or gae (the last rollout only, as in Algorithm 1)"""
    gamma: float = 0.99
    """the discount factor"""
    gae_lambda: float = 0.5
    """lambda of --advantage gae"""
    td_steps: int | None = None
    """rewards summed before bootstrapping, by nstep and by a q network (default: 10 for discrete networks, else 5)"""
    buffer_size: int = 200_000
    """steps kept for --advantage q"""

    table_sweeps: int = 20
    """tables: sweeps of expected SARSA in an iteration of --advantage q"""
    table_learning_rate: float = 0.5
    """tables: the step size of the state values under mc, nstep and gae"""

    learning_rate: float = 1e-3
    """networks: Adam's learning rate"""
    hidden_size: int | None = None
    """networks: units in each of the two hidden layers (default: 64, or 128 for continuous actions)"""
    minibatch_size: int = 128
    """networks: samples in one gradient step"""
    critic_epochs: int = 6
    """networks: passes over the rollout, or under --advantage q rounds of 16 replayed minibatches, in an iteration"""
    polyak: float = 0.05
    """networks: how far the slow critic moves towards the critic after each gradient step"""
    replay_states: int = 512
    """networks: replayed states that join the rollout's in the policy update"""
    update_epochs: int = 2
    """networks: passes that fit the actor to the updated policy"""
    num_particles: int = 8
    """continuous actions: actions sampled in each state to stand for the policy; even"""
    min_std: float = 0.3
    """continuous actions: the least deviation of the policy, where actions span -1 to 1"""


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
    distance: float
    beta: float


class Problem(NamedTuple):
    """Eq. 4 on a batch of states, in float64: maximise the expected advantage within δ of the old policy."""

    probs: Tensor  # (states, actions): the old policy π
    advantages: Tensor  # (states, actions)
    weights: Tensor  # (states,): sum to 1
    cost: Tensor  # (actions, actions) or (states, actions, actions): [..., j, i] is the cost from old j to new i


def wpo_step(problem: Problem, beta: float) -> Step:
    """Eq. 5: all the mass of each old action j moves to argmax_i A(s, i) − β M(j, i)."""
    probs, advantages, weights, cost = problem
    choice = (advantages[:, None, :] - beta * cost).max(-1).indices
    paid = cost.expand(len(probs), -1, -1).gather(-1, choice[..., None])[..., 0]
    return Step(torch.zeros_like(probs).scatter_add(1, choice, probs), float(weights @ (probs * paid).sum(1)), beta)


def spo_step(problem: Problem, beta: float, sinkhorn_lambda: float) -> Step:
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
    return Step(plan.sum(1), float(weights @ distance), beta)


def kl_step(problem: Problem, beta: float) -> Step:
    """The KL baseline: π' ∝ π exp(A / β), at distance KL(π' ‖ π)."""
    probs, advantages, weights, _ = problem
    best = advantages.masked_fill(probs == 0, -math.inf).amax(1, keepdim=True)  # keeps ln π from rounding away
    new_probs = (probs.log() + (advantages - best) / beta).softmax(1)
    return Step(new_probs, float(weights @ kl_divergence(new_probs, probs)), beta)


def kl_divergence(p: Tensor, q: Tensor) -> Tensor:
    """KL(p ‖ q) for each row of (states, actions) probabilities."""
    return (torch.xlogy(p, p) - torch.xlogy(p, q)).sum(1)


def solve(step_at: Callable[[float], Step], advantages: Tensor, delta: float) -> Step:
    """The best update within distance δ, by bisection on ln β: the distance falls as β grows.

    WPO's β* sits on a kink, where some mass is tied between two actions. One choice would break δ and the other waste
    it, so the updates at the two ends of the bracket are mixed to meet δ.
    """
    spread = float((advantages.amax(1) - advantages.amin(1)).max()) or 1.0
    far = step_at(1e-12 * spread / max(delta, 1.0))
    if far.distance <= delta:  # the greedy policy is inside the trust region
        return far
    near = step_at(2 * spread / delta)  # no update gains more than `spread`, so this one pays for at most δ / 2
    for _ in range(BISECTIONS):
        middle = step_at(math.sqrt(far.beta * near.beta))
        far, near = (middle, near) if middle.distance > delta else (far, middle)
    share = (delta - near.distance) / (far.distance - near.distance)
    return Step(near.probs.lerp(far.probs, share), delta, near.beta)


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
    if not problem.advantages.isfinite().all():
        raise RunError(
            "training diverged: the advantages are not finite. The checkpoint holds the last good iteration."
        )
    step_at: Callable[[float], Step] = {
        "wpo": lambda beta: wpo_step(problem, beta),
        "spo": lambda beta: spo_step(problem, beta, args.sinkhorn_lambda),
        "kl": lambda beta: kl_step(problem, beta),
    }[args.algo]
    return solve(step_at, problem.advantages, args.delta) if beta is None else step_at(beta)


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


# ---------------------------------------------------------------------------------------------------- environments


def derive_seed(*keys: int) -> int:
    """An independent seed for each tuple of keys, below 2^31."""
    return int(np.random.SeedSequence(keys[0], spawn_key=keys[1:]).generate_state(1)[0] >> 1)


def seed_everything(*keys: int) -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(derive_seed(*keys))


def make_env(args: Args) -> gym.Env:
    try:
        env = gym.make(args.env_id, max_episode_steps=args.max_episode_steps)
    except (gym.error.Error, ImportError, ValueError) as error:
        raise RunError(f"--env-id {args.env_id}: {explain_env_error(args.env_id, error)}") from error
    return env if env.spec and env.spec.max_episode_steps else gym.wrappers.TimeLimit(env, DEFAULT_EPISODE_STEPS)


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
            if not (math.isfinite(reward) and (player.tabular or np.isfinite(player.obs).all())):
                raise RunError(
                    f"the env gave a non-finite reward or observation at step {len(player.actions)} of an episode"
                )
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
    return group_mean(batch.obs * table.q.shape[1] + batch.actions, estimates, table.q), float(
        estimates.square().mean()
    )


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
    table.probs[seen] = step.probs
    return {
        "beta": step.beta,
        "target_distance": step.distance,
        "realised_distance": float(
            problem.weights @ discrete_distance(problem.probs, step.probs, table.cost, args.algo)
        ),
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
            "entropy": float(nets.actor.entropy(obs).mean()),
            "value_loss": value_loss,
            "policy_loss": float(torch.stack(losses).mean()),
        }


# --------------------------------------------------------------------------------------------------------- records
# Logs, checkpoints and start-up checks. The algorithm goes on at train().

FORMAT_VERSION = 1
FREE_SETTINGS = {  # these may change when a run resumes; of --cost-matrix, the costs may not
    *("exp_name", "cuda", "num_threads", "track", "wandb_project_name", "wandb_entity", "run_dir"),
    *("checkpoint_interval", "total_timesteps", "cost_matrix"),
}
CHARTS = {  # TensorBoard's tags; every other column goes under losses/
    "train_return": "charts/episodic_return",
    "train_length": "charts/episodic_length",
    "train_episodes": "charts/train_episodes",
    "beta": "charts/beta",
    "target_distance": "charts/target_distance",
    "realised_distance": "charts/realised_distance",
    "sps": "charts/SPS",
    "elapsed_seconds": "charts/elapsed_seconds",
    "cpu_seconds": "charts/cpu_seconds",
}


class RunError(Exception):
    """A problem that the user can fix, shown without a traceback."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def say(message: str) -> None:
    tqdm.write(message)
    sys.stdout.flush()


def cpu_copy(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: cpu_copy(value) for key, value in state.items()}
    if isinstance(state, list):
        return [cpu_copy(value) for value in state]
    return state.to("cpu", copy=True) if isinstance(state, Tensor) else state


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load would accept flipped bits
                raise ValueError("wrong checksum")
        state = torch.load(path, map_location="cpu", weights_only=True)
        version = state["config"]["format_version"]
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:80]}"
        raise RunError(f"{path} is damaged or not one of our checkpoints ({cause}). It was left as it is.") from error
    if version > FORMAT_VERSION:
        raise RunError(f"{path} has format version {version}, which needs a newer version of this script")
    return state


def describe_run(args: Args, device: torch.device) -> dict[str, Any]:
    """The contents of config.json."""
    packages = {name: importlib.metadata.version(name) for name in ("torch", "numpy", "gymnasium", "tyro")}
    git = ["git", "-C", str(Path(__file__).parent), "rev-parse", "--verify", "--quiet", "HEAD"]
    commit = subprocess.run(git, capture_output=True, text=True).stdout.strip() if shutil.which("git") else ""
    return {
        "format_version": FORMAT_VERSION,
        "algorithm": ALGORITHM,
        "run_id": uuid.uuid4().hex,
        "settings": asdict(args),
        "versions": {"python": platform.python_version(), **packages},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "git_commit": commit or None,
    }


def make_run_dir(args: Args) -> Path:
    if args.run_dir is not None:
        path = Path(args.run_dir).expanduser()
        path.mkdir(parents=True, exist_ok=True)
        return path
    name, stamp = re.sub(r"[^\w.-]", "_", args.env_id), int(time.time())
    while True:  # a sweep starts many runs within one second
        path = Path("runs", f"{name}__{args.exp_name}__{args.seed}__{stamp}")
        with contextlib.suppress(FileExistsError):
            path.mkdir(parents=True)
            return path
        stamp += 1


def num_iterations(args: Args) -> int:
    return args.total_timesteps // (args.num_envs * args.num_steps)


class Run:
    """A run folder. It keeps the state after each iteration in memory, and saves that however training ends."""

    def __init__(
        self, args: Args, agent: Table | Networks, optimizer: torch.optim.Optimizer | None, players: list[Player]
    ) -> None:
        self.args, self.agent, self.optimizer, self.players = args, agent, optimizer, players
        self.device, self.dir = next(agent.buffers()).device, make_run_dir(args)
        self.config = describe_run(args, self.device)
        self.batch_size = args.num_envs * args.num_steps
        self.iteration, self.seconds, self.cpu_seconds, self.metrics, self.beta = 0, 0.0, 0.0, "", 0.0
        self.replay: Batch | None = None
        self.wandb: Any = None

    @contextlib.contextmanager
    def open(self) -> Iterator["Run"]:
        try:
            with filelock.FileLock(self.dir / ".lock", timeout=0), contextlib.ExitStack() as stack:
                self.restore()
                if self.iteration >= num_iterations(self.args):
                    say(f"{self.dir} is finished. A larger --total-timesteps extends it.")
                    yield self
                    return
                announce(self.args, self.players[0].env, self.device, self.dir, self.iteration)
                self.snapshot()
                self.start_files()
                self.start_curves(stack)
                try:
                    yield self
                finally:
                    self.save()
                    step, folder = self.state["global_step"], shlex.quote(str(self.dir))
                    say(f"Saved step {step:,}. To go on from there, rerun with --run-dir {folder}")
        except filelock.Timeout:
            raise RunError(f"--run-dir {self.dir} is in use by a live run") from None

    def restore(self) -> None:
        if not (self.dir / "checkpoint.pt").exists():
            for name in ("config.json", "metrics.csv", "script.py"):
                if (self.dir / name).exists():
                    raise RunError(f"--run-dir {self.dir} holds a {name} but no checkpoint.pt. Choose another folder.")
            return
        state = read_checkpoint(self.dir / "checkpoint.pt")
        if state["config"]["algorithm"] != ALGORITHM:
            raise RunError(f"--run-dir {self.dir} holds a run of {state['config']['algorithm']}, not of {ALGORITHM}")
        old, new = asdict(Args()) | state["config"]["settings"], asdict(self.args)
        changed = [name for name in old if name not in FREE_SETTINGS and old[name] != new.get(name)]
        if changed:
            changes = ", ".join(f"{flag(name)} was {old[name]}, not {new.get(name)}" for name in changed)
            raise RunError(f"--run-dir {self.dir} holds a run with other settings: {changes}")
        script = self.dir / "script.py"
        if script.exists() and script.read_bytes() != Path(__file__).read_bytes():
            say(f"warning: this script differs from {script}, which started the run")
        for name, cost in self.agent.state_dict().items():
            if name.endswith("cost") and not cost.cpu().equal(state["agent"].get(name, torch.empty(0))):
                raise RunError(f"--run-dir {self.dir} holds a run with other costs. Give it the same --cost-matrix.")
        try:
            self.agent.load_state_dict(state["agent"])
            if self.optimizer:
                self.optimizer.load_state_dict(state["optimizer"])
        except (RuntimeError, ValueError) as error:
            raise RunError(f"the checkpoint in --run-dir {self.dir} does not fit this script's networks") from error
        for player, saved in zip(self.players, state["players"], strict=True):
            player.load_state_dict(saved)
        self.beta, self.replay = state["beta"], state["replay"] and Batch(*(x.to(self.device) for x in state["replay"]))
        self.config["run_id"] = state["config"]["run_id"]
        self.iteration, self.metrics = state["iteration"], state["metrics"]
        self.seconds, self.cpu_seconds = state["seconds"], state["cpu_seconds"]
        if not (self.dir / "metrics.csv").exists():
            write_atomically(self.dir / "metrics.csv", self.metrics.encode())

    def start_files(self) -> None:
        """The checkpoint goes first: the rest is rebuilt from it, which drops rows logged after it was written."""
        self.save()
        write_atomically(self.dir / "config.json", json.dumps(self.config, indent=2).encode() + b"\n")
        write_atomically(self.dir / "metrics.csv", self.metrics.encode())
        if not (self.dir / "script.py").exists():
            write_atomically(self.dir / "script.py", Path(__file__).read_bytes())

    def start_curves(self, stack: contextlib.ExitStack) -> None:
        writer = SummaryWriter(str(self.dir), purge_step=self.iteration * self.batch_size + 1, flush_secs=10)
        self.writer = stack.enter_context(writer)
        if self.args.track:
            import wandb

            try:
                self.wandb = wandb.init(
                    project=self.args.wandb_project_name,
                    entity=self.args.wandb_entity,
                    name=self.dir.name,
                    id=self.config["run_id"],
                    resume="allow",
                    config=asdict(self.args),
                    dir=self.dir,
                )
            except wandb.Error as error:
                raise RunError(f"--track: {error} (run `wandb login`, or set WANDB_MODE=offline)") from error
            stack.callback(self.wandb.finish)
            self.wandb.define_metric("*", step_metric="global_step")

    def snapshot(self) -> None:
        self.state: dict[str, Any] = {
            "config": self.config,
            "iteration": self.iteration,
            "global_step": self.iteration * self.batch_size,
            "seconds": self.seconds,
            "cpu_seconds": self.cpu_seconds,
            "metrics": self.metrics,
            "beta": self.beta,
            "agent": cpu_copy(self.agent.state_dict()),
            "optimizer": self.optimizer and cpu_copy(self.optimizer.state_dict()),
            "players": [player.state_dict() for player in self.players],
            "replay": self.replay and list(self.replay),  # never changed in place, so it needs no copy
        }

    def save(self) -> None:
        torch.save(cpu_copy(self.state), buffer := io.BytesIO())
        write_atomically(self.dir / "checkpoint.pt", buffer.getvalue())
        self.saved_at = time.monotonic()

    def iterations(self) -> Iterator[int]:
        """The iterations still to do, counted from 1. Each is seeded afresh, so no generator needs saving."""
        size, first, last = self.batch_size, self.iteration + 1, num_iterations(self.args)
        if first > last:
            return
        with tqdm(total=last * size, initial=self.iteration * size, unit=" steps", unit_scale=True) as progress:
            progress.set_postfix_str("no returns yet")
            clock, cpu_start = time.monotonic(), time.process_time() - self.cpu_seconds
            for self.iteration in range(first, last + 1):
                seed_everything(self.args.seed, self.iteration)
                yield self.iteration
                seconds, clock = time.monotonic() - clock, time.monotonic()
                self.seconds, self.cpu_seconds = self.seconds + seconds, time.process_time() - cpu_start
                times = {"elapsed_seconds": round(self.seconds, 2), "cpu_seconds": round(self.cpu_seconds, 2)}
                self.write_row(self.row | {"sps": round(size / seconds, 1), **times})
                self.snapshot()
                if time.monotonic() - self.saved_at >= self.args.checkpoint_interval:
                    self.writer.flush()
                    self.save()
                if self.row["train_episodes"]:
                    progress.set_postfix_str(
                        f"return={self.row['train_return']:.2f}, beta={self.beta:.2g}", refresh=False
                    )
                progress.update(size)

    def log(self, episodes: dict[str, Any], update: dict[str, float]) -> None:
        step = self.iteration * self.batch_size
        if broken := [key for key, value in update.items() if not math.isfinite(value)]:
            cause = f"non-finite {', '.join(broken)} at step {step:,}"
            raise RunError(f"training diverged: {cause}. {self.dir / 'checkpoint.pt'} holds the last good iteration.")
        self.row, self.beta = {"global_step": step, **episodes, **update}, update["beta"]

    def write_row(self, row: dict[str, Any]) -> None:
        table = csv.DictWriter(text := io.StringIO(), list(row), lineterminator="\n")
        if not self.metrics:
            table.writeheader()
        table.writerow(row)
        with open(self.dir / "metrics.csv", "ab") as file:
            file.write(text.getvalue().encode())
        self.metrics += text.getvalue()
        step = row.pop("global_step")
        scalars = {CHARTS.get(key, f"losses/{key}"): float(value) for key, value in row.items() if value is not None}
        for tag, value in scalars.items():
            self.writer.add_scalar(tag, value, step)
        if self.wandb:
            self.wandb.log({"global_step": step, **scalars})


CHOICES = {
    "algo": ["wpo", "spo", "kl"],
    "beta_schedule": ["optimal", "optimal-then-decay", "optimal-then-fix", "decaying"],
    "advantage": ["q", "mc", "nstep", "gae"],
}
MAY_BE_ZERO = {"seed", "checkpoint_interval", "gamma", "gae_lambda", "solve_fraction", "replay_states"}
MAXIMUM = {
    **dict.fromkeys(("gamma", "gae_lambda", "solve_fraction", "table_learning_rate", "polyak", "min_std"), 1),
    **{"num_threads": 1024, "learning_rate": 1e30},
}


def validate(args: Args) -> None:
    """Tidy the spelling of choices and refuse settings that cannot work."""
    for name, value in asdict(args).items():
        if name in CHOICES:
            setattr(args, name, choice := value.strip().lower().replace("_", "-"))
            if choice not in CHOICES[name]:
                raise RunError(f"{flag(name)} {value!r} is unknown. Choose from: {', '.join(CHOICES[name])}")
        elif type(value) in (int, float):
            if not 0 <= value < math.inf or (value == 0 and name not in MAY_BE_ZERO):
                wanted = "0 or more" if name in MAY_BE_ZERO else "above 0"
                raise RunError(f"{flag(name)} must be finite and {wanted}, not {value}")
            if value > MAXIMUM.get(name, math.inf):
                raise RunError(f"{flag(name)} must be at most {MAXIMUM[name]}, not {value}")
    args.env_id = {name.lower(): name for name in gym.registry}.get(args.env_id.strip().lower(), args.env_id.strip())

    size = args.num_envs * args.num_steps
    for name in ("total_timesteps", "buffer_size") if args.advantage == "q" else ("total_timesteps",):
        if (value := getattr(args, name)) < size:
            raise RunError(
                f"{flag(name)} {value} is less than one iteration: --num-envs x --num-steps = {size:,} steps"
            )
    if args.num_particles % 2:
        raise RunError(f"--num-particles must be even, as they come in mirrored pairs, not {args.num_particles}")
    if args.cost_matrix and args.algo == "kl":
        raise RunError("--algo kl takes no account of costs. Drop --cost-matrix, or use --algo wpo or spo.")
    if args.run_dir is None and Path(args.exp_name).name != args.exp_name:
        raise RunError(f"--exp-name {args.exp_name!r} cannot be part of a folder's name. Use --run-dir for a path.")


def explain_env_error(env_id: str, error: Exception) -> str:
    """Gymnasium's own messages suggest the nearest name or the extra to install."""
    cause = " ".join(str(error).split())
    if isinstance(error, gym.error.NameNotFound):
        return f"{cause} For an env of your own, write module:Name-v0."
    if isinstance(error, ImportError) and ":" in env_id:
        return f"{cause} Install the module, or put its folder on PYTHONPATH."
    return cause


def check_spaces(env: gym.Env, args: Args) -> None:
    observations, actions = env.observation_space, env.action_space
    if isinstance(actions, spaces.Box):
        if not (actions.is_bounded() and np.issubdtype(actions.dtype, np.floating)):
            raise RunError(f"{args.env_id} has actions in {actions}. Give it a Box of floats with finite bounds.")
        if args.cost_matrix:
            raise RunError(f"--cost-matrix is for discrete actions, and {args.env_id} has continuous ones. Drop it.")
    elif not isinstance(actions, spaces.Discrete):
        raise RunError(
            f"{args.env_id} has {type(actions).__name__} actions. Wrap it so that they are Discrete or a Box."
        )
    if not observations.is_np_flattenable:
        raise RunError(
            f"{args.env_id} has {type(observations).__name__} observations of no fixed size. Wrap it to give a Box."
        )
    if isinstance(observations, spaces.Box) and len(observations.shape) > 2 and observations.dtype == np.uint8:
        raise RunError(
            f"{args.env_id} gives images, and these networks have no convolutions. Wrap it to give features."
        )


def check_memory(env: gym.Env, args: Args, device: torch.device) -> None:
    """Refuse a run whose least need (replay, tables or weights, and one transport plan) is more than there is."""
    obs_size, size = spaces.flatdim(env.observation_space), args.num_envs * args.num_steps
    actions = args.num_particles if policy_kind(env) == "continuous" else spaces.flatdim(env.action_space)
    steps = min(args.buffer_size, args.total_timesteps) if args.advantage == "q" else size
    if policy_kind(env) == "table":
        need = 60 * steps + 50 * obs_size * actions + 16 * min(obs_size, steps) * actions**2
    else:
        assert args.hidden_size is not None
        weights = args.hidden_size * (args.hidden_size + obs_size + MINIBATCHES_PER_ROUND * args.minibatch_size)
        need = 16 * (steps * (obs_size + 2) + (size + args.replay_states) * actions**2 + 3 * weights)
    have = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if need > have:
        raise RunError(
            f"this run needs at least {need // 10**9:,} GB of memory and {device} has {have / 1e9:.1f} GB free. "
            "Lower --buffer-size, --hidden-size, --minibatch-size, --replay-states or --num-particles, "
            "or give the env fewer states or actions."
        )


def read_cost_matrix(path: str, num_actions: int) -> Tensor:
    """One row a line, its entries split by semicolons, commas or blanks. Blank rows and # comments are skipped."""
    try:
        lines = Path(path).expanduser().read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise RunError(f"--cost-matrix {path} cannot be read as UTF-8 text: {error}") from error
    shape = f"the env has {num_actions} actions, so the file needs {num_actions} x {num_actions} numbers"
    rows: list[list[float]] = []
    for number, line in enumerate(lines, 1):
        place, text = f"--cost-matrix {path}, line {number}", line.partition("#")[0].replace('"', "").strip(",; \t")
        if not text:
            continue
        row = []
        for column, cell in enumerate(re.split(r" *[;\t] *" if re.search("[;\t]", text) else r"\s*,\s*|\s+", text), 1):
            try:
                row.append(float(cell))
            except ValueError:
                fix = "Write decimals with a point, and start titles and headers with #."
                raise RunError(f"{place}, column {column}: {cell!r} is not a number. {fix}") from None
            if not 0 <= row[-1] < math.inf:
                raise RunError(f"{place}, column {column}: a cost must be finite and 0 or more, not {cell}")
        if len(row) != num_actions or len(rows) == num_actions:
            raise RunError(f"{place} is row {len(rows) + 1} and has {len(row)} entries; {shape}")
        if row[len(rows)] != 0:
            raise RunError(f"{place}, column {len(rows) + 1}: the diagonal must be 0, not {row[len(rows)]:g}")
        rows.append(row)
    if len(rows) < num_actions:
        raise RunError(f"--cost-matrix {path} ends after {len(rows)} row(s); {shape}")
    return torch.tensor(rows, dtype=torch.float64)


def prepare(args: Args) -> torch.device:
    """Check the settings and the env, settle the defaults that depend on its spaces, and choose the device."""
    validate(args)
    with make_env(args) as env:
        check_spaces(env, args)
        cuda = args.cuda and policy_kind(env) != "table" and torch.cuda.is_available()
        device = torch.device("cuda" if cuda else "cpu")
        for name, value in DEFAULTS[policy_kind(env)].items():
            setattr(args, name, getattr(args, name) or value)
        check_memory(env, args, device)
    torch.set_num_threads(args.num_threads)
    return device


def announce(args: Args, env: gym.Env, device: torch.device, run_dir: Path, done: int) -> None:
    name = f"cuda, {torch.cuda.get_device_name()}" if device.type == "cuda" else f"cpu, {args.num_threads} thread(s)"
    limit = env.spec and env.spec.max_episode_steps
    say(f"Device: {name}")
    say(f"{args.algo} on {args.env_id}: {policy_kind(env)} policy, delta {args.delta}, episodes of up to {limit} steps")
    say(f"Run folder: {run_dir}" + (f" (resuming from step {done * args.num_envs * args.num_steps:,})" if done else ""))


# ----------------------------------------------------------------------------------------------------------- train


def train(args: Args) -> None:
    device = prepare(args)
    seed_everything(args.seed, 0)
    players = [Player(make_env(args)) for _ in range(args.num_envs)]
    agent = make_agent(players[0].env, args).to(device)
    optimizer = (
        None if isinstance(agent, Table) else torch.optim.Adam(agent.parameters(), args.learning_rate, fused=True)
    )

    with Run(args, agent, optimizer, players).open() as run:
        for iteration in run.iterations():
            batch, episodes = collect_rollout(agent, players, args.num_steps, device)
            run.replay = remember(run.replay, batch, args)
            beta = scheduled_beta(args, iteration, run.beta)
            if isinstance(agent, Table):
                update = update_table(agent, run.replay, beta, args)
            else:
                assert optimizer is not None
                agent.observe(batch, iteration)
                update = update_networks(agent, optimizer, batch, run.replay, beta, args)
            run.log(episodes, update)


def whole_number(words: list[str]) -> int:
    """Reads 50000000, 50_000_000 and 50e6."""
    with contextlib.suppress(ValueError):
        return int(words[0])
    if not float(words[0]).is_integer():
        raise ValueError(f"{words[0]} is not a whole number")
    return int(float(words[0]))


def parse_args(argv: list[str] | None = None) -> Args:
    registry = tyro.constructors.ConstructorRegistry()
    spec = tyro.constructors.PrimitiveConstructorSpec(
        1, "INT", whole_number, lambda n: type(n) is int, lambda n: [str(n)]
    )
    registry.primitive_rule(lambda info: spec if info.type is int else None)
    return tyro.cli(Args, args=argv, description=__doc__, registry=registry)


def interrupt(number: int, frame: Any) -> None:
    if not isinstance(sys.exc_info()[1], KeyboardInterrupt):  # a second signal must not cut the checkpoint short
        raise KeyboardInterrupt(number)


def report_thread_error(failure: threading.ExceptHookArgs) -> None:
    if not isinstance(failure.exc_value, OSError):  # TensorBoard raises its writer's error again in the main thread
        threading.__excepthook__(failure)


def main() -> None:
    threading.excepthook = report_thread_error
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    try:
        train(parse_args())
    except KeyboardInterrupt as stop:
        sys.exit(128 + stop.args[0])
    except RunError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: cannot write the run folder (--run-dir): {error}. Any earlier checkpoint is intact.")
    except torch.OutOfMemoryError:
        sys.exit("error: the GPU ran out of memory. Lower --buffer-size or --replay-states, or pass --no-cuda.")


if __name__ == "__main__":
    main()
