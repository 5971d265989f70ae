# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = [
#     "filelock>=3.13",
#     "gymnasium>=1.3",
#     "imageio>=2.34",
#     "numpy>=1.26,<2",
#     "psutil>=5.9",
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

import copy
import math
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

if sys.version_info < (3, 10):
    sys.exit("error: this script needs Python 3.10 or newer. Use one, or start it with `uv run`.")

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from gymnasium import spaces
from torch import Tensor, nn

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

    algo: Literal["wpo", "spo", "kl"] = "wpo"
    """the trust region: wpo (Wasserstein), spo (Sinkhorn) or kl"""
    delta: float | None = None
    """its size (default: 0.02 for a table, 0.03 for a network over discrete actions, 0.2 for continuous actions)"""
    cost_matrix: str | None = None
    """a text file of costs between discrete actions, from the row's to the column's (default: 1 for any change)"""
    sinkhorn_lambda: float = 100.0
    """spo's lambda; a smaller one gives a smoother policy, and spo tends to wpo as it grows"""
    beta_schedule: Literal["optimal", "optimal-then-decay", "optimal-then-fix", "decaying"] = "optimal"
    """when to solve for beta; only a solved beta keeps to --delta"""
    solve_fraction: float = 0.2
    """the share of iterations for which the optimal-then-* schedules solve for beta"""
    initial_beta: float = 10.0
    """the decaying schedule's first beta, in units of advantage per unit of cost"""

    advantage: Literal["q", "mc", "nstep", "gae"] = "q"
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

    resume: str | None = None
    """go on with the run in this folder, with its saved settings but for the flags that you give"""
    init_from: str | None = None
    """start a new run from the weights of the run in this folder"""
    keep_every: int = 0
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
    """A policy update: the new (states, actions) probabilities, their weighted distance from the old ones, and β.

    Both numbers are floats. Given a tensor for β they are tensors, so that nothing has to wait for a GPU.
    """

    probs: Tensor
    distance: Any
    beta: Any


def make_step(probs: Tensor, distance: Tensor, beta: float | Tensor) -> Step:
    return Step(probs, distance if isinstance(beta, Tensor) else float(distance), beta)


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
    return make_step(torch.zeros_like(probs).scatter_add(1, choice, probs), weights @ (probs * paid).sum(1), beta)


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
    return make_step(plan.sum(1), weights @ distance, beta)


def kl_step(problem: Problem, beta: float | Tensor) -> Step:
    """The KL baseline: π' ∝ π exp(A / β), at distance KL(π' ‖ π)."""
    probs, advantages, weights, _ = problem
    best = advantages.masked_fill(probs == 0, -math.inf).amax(1, keepdim=True)  # keeps ln π from rounding away
    new_probs = (probs.log() + (advantages - best) / beta).softmax(1)
    return make_step(new_probs, weights @ kl_divergence(new_probs, probs), beta)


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
    inside = torch.as_tensor(greedy.distance <= delta, device=low.device)
    for _ in range(0 if inside.is_cpu and inside else BISECTIONS):
        middle = low.new_tensor(math.sqrt(low * high)) if low.is_cpu else (low * high).sqrt()  # math rounds exactly
        beyond = torch.as_tensor(step_at(middle).distance > delta, device=low.device)
        low, high = middle.where(beyond, low), high.where(beyond, middle)
    far, near = step_at(low), step_at(high)
    gap = torch.as_tensor(far.distance - near.distance, dtype=low.dtype, device=low.device)
    mixed = Step(near.probs.lerp(far.probs, (delta - near.distance) / gap), torch.full_like(high, delta), high)
    return Step(*(torch.where(inside, *pair) for pair in zip(greedy, mixed)))


def solve(step_at: Callable[[Any], Step], advantages: Tensor, delta: float) -> Step:
    """bisect(), with its two numbers read back for the log."""
    probs, *numbers = bisect(step_at, advantages, delta)
    return Step(probs, *torch.stack(numbers).tolist())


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
    step_at: Callable[[Any], Step] = {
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


# ========================================================================================================== support
# The algorithm ends here, and you can stop reading. Nothing below needs to change when you edit it.
# What it shares with the Procgen scripts is the same text: checks, settings, checkpoints, logs and the command line.

import argparse
import contextlib
import csv
import difflib
import enum
import functools
import hashlib
import importlib.metadata
import io
import itertools
import json
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import threading
import time
import uuid
import zipfile
from collections.abc import Collection, Iterable, Set
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import get_args, get_origin, get_type_hints

import filelock
import imageio.v3 as imageio
import psutil
import tyro
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

FORMAT_VERSION = 2
FORMAT_1_SETTINGS: dict[str, Any] = {}  # what runs had before a flag existed, where that is not its default
AUTOMATIC: tuple[str, ...] = ()  # switches that prepare() settles for the machine
FREE_SETTINGS = {  # these may change when a run resumes; of --cost-matrix, the costs may not
    *("exp_name", "cuda", "num_threads", "track", "wandb_project_name", "wandb_entity", "run_dir", "resume"),
    *("checkpoint_interval", "keep_every", "total_timesteps", "cost_matrix", "capture_video", "torch_deterministic"),
}
CHARTS = {  # TensorBoard's tags; every other column goes under losses/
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
PLAIN = (bool, int, float, str, type(None))
CHOICES = {  # an edit adds a choice to its Literal in Args
    name: list(get_args(kind))
    for name, kind in get_type_hints(Args).items()
    if get_origin(kind) is Literal and all(type(choice) is str for choice in get_args(kind))
}
POSITIVE = {
    *("num_threads", "max_episode_steps", "total_timesteps", "num_envs", "num_steps", "delta", "sinkhorn_lambda"),
    *("initial_beta", "td_steps", "buffer_size", "table_sweeps", "table_learning_rate", "learning_rate", "polyak"),
    *("hidden_size", "minibatch_size", "critic_epochs", "update_epochs", "num_particles", "min_std"),
}
MAY_BE_ZERO = {"seed", "checkpoint_interval", "keep_every", "gamma", "gae_lambda", "solve_fraction", "replay_states"}
MAXIMUM = {
    **dict.fromkeys(("gamma", "gae_lambda", "solve_fraction", "table_learning_rate", "polyak", "min_std"), 1),
    **{"num_threads": 1024, "learning_rate": 1e30},
}
LESS_MEMORY = (
    "Lower --buffer-size, --hidden-size, --minibatch-size, --replay-states or --num-particles, "
    "or give the env fewer states or actions."
)


class RunError(Exception):
    """A problem that the user can fix, shown without a traceback."""


class FolderError(OSError):
    """A failure to write the run folder, as against an OSError in the user's own code."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # Ctrl-C also ends a `| tee`
        tqdm.write(message)
        sys.stdout.flush()


@functools.cache
def warn_once(message: str) -> None:
    say(f"warning: {message}")


def seed_everything(*keys: int) -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(derive_seed(*keys))


def derive_seed(*keys: int) -> int:
    """An independent seed for each tuple of keys, below 2^31."""
    return int(np.random.SeedSequence(keys[0], spawn_key=keys[1:]).generate_state(1)[0] >> 1)


def num_iterations(args: Args) -> int:
    return args.total_timesteps // (args.num_envs * args.num_steps)


def make_gymnasium_env(env_id: str, **options: Any) -> gym.Env:
    try:
        return gym.make(registered_id(env_id), **options)
    except (gym.error.Error, ImportError) as error:
        raise RunError(f"--env-id {env_id}: {explain_env_error(env_id, error)}") from error


def registered_id(env_id: str) -> str:
    """The id in Gymnasium's spelling. The module of module:Name-v0 is imported, from the current folder too."""
    if not (parts := re.fullmatch(r"((\w[\w.]*):)?([^:]+)", env_id.strip())):
        raise RunError(f"--env-id {env_id!r} is neither Name-v0 nor module:Name-v0")
    if parts[2]:
        sys.path += {os.getcwd()} - set(sys.path)
        try:
            importlib.import_module(parts[2])
        except ImportError as error:
            raise RunError(f"--env-id {env_id}: {explain_env_error(env_id, error)}") from error
    return (parts[1] or "") + {name.lower(): name for name in gym.registry}.get(parts[3].lower(), parts[3])


def explain_env_error(env_id: str, error: Exception) -> str:
    """Gymnasium's own messages suggest the nearest name or the extra to install."""
    cause = " ".join(str(error).split()).rstrip(".") + "."
    if isinstance(error, gym.error.NameNotFound):
        if ":" in env_id and env_id.partition(":")[2] in getattr(sys.modules.get("gym.envs"), "registry", ()):
            return "it is registered with the old gym. Port it to Gymnasium, and call gymnasium.register."
        return f"{cause} For an env of your own, write module:Name-v0."
    if isinstance(error, ImportError) and ":" in env_id:
        return f"{cause} Install the module, or put its folder on PYTHONPATH."
    return cause


def check_interface(env_id: str) -> None:
    """Play one step, to name the ways in which an env written for the old gym differs."""
    try:
        with make_gymnasium_env(env_id, disable_env_checker=True, max_episode_steps=-1) as env:
            if not all(isinstance(space, gym.Space) for space in (env.observation_space, env.action_space)):
                cause = "its spaces are not those of gymnasium.spaces"
            elif not (isinstance(first := env.reset(seed=0), tuple) and len(first) == 2 and isinstance(first[1], dict)):
                cause = "its reset does not return (observation, info)"
            elif len(env.step(env.action_space.sample())) != 5:
                cause = "its step does not return (observation, reward, terminated, truncated, info)"
            else:
                return
    except TypeError as error:
        if not re.search(r"gymnasium\.Env|reset\(\) got an unexpected keyword", str(error)):
            raise
        cause = "it is not a gymnasium.Env whose reset takes a seed and options"
    raise RunError(f"{env_id} seems to be written for the old gym: {cause}. Port it to Gymnasium.")


def make_env(args: Args, **options: Any) -> gym.Env:
    env = make_gymnasium_env(args.env_id, max_episode_steps=args.max_episode_steps, **options)
    return env if env.spec and env.spec.max_episode_steps else gym.wrappers.TimeLimit(env, DEFAULT_EPISODE_STEPS)


# ----------------------------------------------------------------------------------------------------------- checks


def check_values(args: Args, *unlisted: str) -> None:
    """Tidy the spelling of choices, other than the `unlisted` ones, and hold our own flags to their limits."""
    for name, value in vars(args).items():
        if name in CHOICES and name not in unlisted and isinstance(value, str):
            known = {choice.lower().replace("_", "-"): choice for choice in CHOICES[name]}
            if (typed := value.strip().lower().replace("_", "-")) not in known:
                hint = "".join(f"Did you mean {known[n]}? " for n in difflib.get_close_matches(typed, known, n=1))
                raise RunError(f"{flag(name)} {value!r} is unknown. {hint}Choose from: {', '.join(CHOICES[name])}")
            setattr(args, name, known[typed])
        elif name in POSITIVE | MAY_BE_ZERO and type(value) in (int, float):
            if not 0 <= value < math.inf or (value == 0 and name in POSITIVE):
                wanted = "above 0" if name in POSITIVE else "0 or more"
                raise RunError(f"{flag(name)} must be finite and {wanted}, not {value}")
            if value > MAXIMUM.get(name, math.inf):
                raise RunError(f"{flag(name)} must be at most {MAXIMUM[name]}, not {value}")
        elif name in ("run_dir", "resume", "init_from") and value is not None:
            local_folder(name, value)
    if args.resume and args.run_dir and local_folder("resume", args.resume) != local_folder("run_dir", args.run_dir):
        raise RunError("--resume goes on in the run's own folder. Drop --run-dir, or start a new run with --init-from.")
    args.run_dir = args.run_dir or args.resume
    if args.run_dir is None and Path(args.exp_name).name != args.exp_name:
        raise RunError(f"--exp-name {args.exp_name!r} cannot be part of a folder's name. Use --run-dir for a path.")


def local_folder(name: str, text: str | Path) -> Path:
    if not str(text).strip() or re.match(r"\w[\w+.-]+://", str(text)):
        raise RunError(f"{flag(name)} must name a folder on this machine, not {text!r}")
    return Path(text).expanduser()


def gpu_problem() -> str | None:
    """Why PyTorch cannot use a GPU that this machine has, with the fix. None if it can, or if there is none."""
    build, fix = torch.version.cuda, "run `make setup`, or: uv pip install --reinstall torch --torch-backend"
    if not torch.cuda.is_available():
        if build and torch.cuda.device_count():
            cause = f"the NVIDIA driver is broken, or too old for this PyTorch's CUDA {build} (CUDA 13 needs 580)"
            return f"{cause}. Update the driver, or {fix} cu126"
        if not build and shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
            if b"GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout:
                return f"this PyTorch was built without CUDA. To replace it, {fix} auto"
    elif build:
        major, minor = torch.cuda.get_device_capability()
        kernels = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
        if not any((int(a), int(b)) <= (major, minor) and (int(a) == major or k != "sm") for k, a, b in kernels):
            cause = f"this PyTorch has no kernels for {torch.cuda.get_device_name()} (sm_{major}{minor})"
            return f"{cause}. For a build that has, {fix} {'cu126' if major < 10 else 'auto'}"
    return None


def choose_device(cuda: bool) -> torch.device:
    if cuda and (problem := gpu_problem()):
        say(f"warning: there is a GPU, but this run will use the CPU: {problem}")
        return torch.device("cpu")
    return torch.device("cuda" if cuda and torch.cuda.is_available() else "cpu")


def require_memory(need: int, device: torch.device) -> None:
    have = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if device.type == "cpu" and psutil.LINUX and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        have = min(have, limit - psutil.Process().memory_info().vms)  # ulimit -v
    if need > have:
        cause = f"this run needs at least {need // 10**9:,} GB of memory and {device} has {have / 1e9:.1f} GB free"
        raise RunError(f"{cause}. {LESS_MEMORY}")


def validate(args: Args) -> None:
    """Tidy the spelling of choices and refuse settings that cannot work."""
    check_values(args)
    if re.match(r"(?i)\s*procgen[:-]", args.env_id):
        raise RunError(f"{args.env_id} gives images. Use ppo_procgen.py, ppo_dualadv_procgen.py or daac_procgen.py.")
    args.env_id = registered_id(args.env_id)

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
    if has_images(observations):
        advice = "ppo_procgen.py has convolutions."
        warn_once(f"{args.env_id} gives images, which these networks flatten and learn poorly from. {advice}")


def has_images(space: gym.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(has_images, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Box) and sum(side >= 8 for side in space.shape) >= 2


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
    require_memory(need, device)


def split_cells(line: str) -> list[str]:
    """At semicolons, commas or blanks, and without any # comment. A name keeps its words together."""
    text = re.sub(r'"([^"]*)"', lambda cell: re.sub(r"[\s,;#]+", "-", cell[1].strip()), line)
    text = text.partition("#")[0].strip(",; \t")
    if re.search("[,;\t]", text):
        text = re.sub(r"(?<=[^\d\s,;.]) +(?=[^\s,;])|(?<=[\d.]) +(?=[^\d\s,;.+-])", "-", text)
    return re.split(r" *[;\t] *" if re.search("[;\t]", text) else r"\s*,\s*|\s+", text) if text else []


def is_name(cell: str) -> bool:
    with contextlib.suppress(ValueError):
        float(cell)
        return False
    return bool(re.search(r"[^\d\s.,-]", cell))


def read_cost_matrix(path: str, num_actions: int) -> Tensor:
    """One row a line. The actions' names or numbers may stand in a header and in a first column."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise RunError(f"--cost-matrix {path} cannot be read as UTF-8 text: {error}") from error
    lines = [(number, cells) for number, line in enumerate(text.splitlines(), 1) if (cells := split_cells(line))]
    names = lines[0][1][-num_actions:] if lines else []
    counted = any(names == [str(start + i) for i in range(num_actions)] for start in (0, 1))
    has_header = len(names) == num_actions and (all(map(is_name, names)) or counted and len(lines) > num_actions)
    shape = f"the env has {num_actions} actions, so the file needs {num_actions} x {num_actions} numbers"
    rows: list[list[float]] = []
    for number, cells in lines[has_header:]:
        place, row = f"--cost-matrix {path}, line {number}", []
        named = len(cells) == num_actions + 1 and (has_header or is_name(cells[0]))
        if named and has_header and cells[0].lower() in (header := [name.lower() for name in names]):
            if header.index(cells[0].lower()) != len(rows):
                raise RunError(
                    f"{place}: row {len(rows) + 1} is {cells[0]!r}. Give rows the header's order, the env's."
                )
        for column, cell in enumerate(cells[named:], 1 + named):
            try:
                row.append(float(cell))
            except ValueError:
                fix = f"Write decimals with a point, and start titles with #; {shape}."
                raise RunError(f"{place}, column {column}: {cell!r} is not a number. {fix}") from None
            if not 0 <= row[-1] < math.inf:
                raise RunError(f"{place}, column {column}: a cost must be finite and 0 or more, not {cell}")
        if len(row) != num_actions or len(rows) == num_actions:
            raise RunError(f"{place} is row {len(rows) + 1} and has {len(row)} entries; {shape}")
        if row[len(rows)] != 0:
            raise RunError(f"{place}, column {len(rows) + 1 + named}: the diagonal must be 0, not {row[len(rows)]:g}")
        rows.append(row)
    if len(rows) < num_actions:
        raise RunError(f"--cost-matrix {path} ends after {len(rows)} row(s); {shape}")
    return torch.tensor(rows, dtype=torch.float64)


def prepare(args: Args) -> torch.device:
    """Check the settings and the env, settle the defaults that depend on its spaces, and choose the device."""
    validate(args)
    check_interface(args.env_id)
    with make_env(args) as env:
        check_spaces(env, args)
        device = choose_device(args.cuda and policy_kind(env) != "table")
        for name, value in DEFAULTS[policy_kind(env)].items():
            setattr(args, name, getattr(args, name) or value)
        check_memory(env, args, device)
    if args.capture_video:
        film_episode(args, 0, [])
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS needs it to repeat
        torch.use_deterministic_algorithms(args.torch_deterministic, warn_only=True)
    torch.set_num_threads(args.num_threads)
    return device


def announce(args: Args, env: gym.Env, device: torch.device, run_dir: Path, done: int) -> None:
    name = f"cuda, {torch.cuda.get_device_name()}" if device.type == "cuda" else f"cpu, {args.num_threads} thread(s)"
    limit = env.spec and env.spec.max_episode_steps
    say(f"Device: {name}")
    say(f"{args.algo} on {args.env_id}: {policy_kind(env)} policy, delta {args.delta}, episodes of up to {limit} steps")
    say(f"Run folder: {run_dir}" + (f" (resuming from step {done * args.num_envs * args.num_steps:,})" if done else ""))


def announce_costs(args: Args, cost: Tensor) -> None:
    assert args.delta is not None
    least, most = cost[cost > 0].min().item(), cost.max().item()
    shares = " to ".join(dict.fromkeys(f"{100 * min(args.delta / c, 1):.3g}%" for c in (most, least)))
    say(f"Costs are {least:g} to {most:g}, so --delta pays for moving {shares} of the probability mass in an update.")
    if args.delta / least < min(0.002, 1 / num_iterations(args)):
        fix = f"Divide the costs by {least:g}, or multiply --delta by it."
        say(f"warning: that is next to none: {num_iterations(args) * args.delta / least:.1%} in the whole run. {fix}")


def film_episode(args: Args, seed: int, actions: Iterable[Any]) -> bytes:
    """A GIF of an episode's first 300 steps, replayed in an env of its own so that training is not touched."""
    with make_env(args) as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise RunError(f"{args.env_id} cannot be filmed: it has no render mode rgb_array")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame prints an error where there is no display
    with make_env(args, render_mode="rgb_array") as env:
        env.reset(seed=seed)
        try:
            frames: list[Any] = [env.render()]
        except Exception as error:
            cause = " ".join(str(error).split())
            raise RunError(
                f"{args.env_id} cannot be filmed: {cause} (for MuJoCo, set MUJOCO_GL=egl or osmesa)"
            ) from error
        for action in itertools.islice(actions, 300):
            env.step(action)
            frames.append(env.render())
        duration, stride = max(20, 1000 / env.metadata.get("render_fps", 30)), math.ceil(max(frames[0].shape) / 400)
    small = np.array([frame[::stride, ::stride] for frame in frames])
    return imageio.imwrite("<bytes>", small, extension=".gif", is_batch=True, duration=duration, loop=0)


# --------------------------------------------------------------------------------------------------------- settings


def package_versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in ("torch", "numpy", "gymnasium", "tyro")}


def stored(value: Any) -> Any:
    """A flag's value, or all of Args, as JSON can hold it."""
    if is_dataclass(value):
        return {field.name: stored(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {str(stored(key)): stored(item) for key, item in value.items()}
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        return [stored(item) for item in (sorted(value, key=str) if isinstance(value, Set) else value)]
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, np.generic):
        return value.item()
    return value if type(value) in PLAIN else value.decode() if isinstance(value, bytes) else str(value)


def restored(kind: Any, value: Any) -> Any:
    """The inverse of stored(): tyro reads the value again, as if it had been typed."""

    def words(part: Any) -> list[str]:
        items = part.items() if isinstance(part, dict) else part
        return (
            [word for item in items for word in words(item)] if isinstance(part, dict | list | tuple) else [str(part)]
        )

    if isinstance(kind, type) and is_dataclass(kind):
        kinds = get_type_hints(kind)
        return kind(**{name: restored(kinds[name], item) for name, item in value.items() if name in kinds})
    if value is None or kind in (type(value), type(value) | None) or get_origin(kind) is Literal:
        return value
    return tyro.cli(kind, args=["--", *words(value)])


def default_settings() -> dict[str, Any]:
    made = {field.name: field.default_factory() for field in fields(Args) if field.default_factory is not MISSING}
    return stored(made | {field.name: field.default for field in fields(Args) if field.default is not MISSING})


def saved_settings(config: dict[str, Any]) -> dict[str, Any]:
    """A run's settings. A flag that is newer than the run gets the value that the run had in effect."""
    return (
        default_settings() | (FORMAT_1_SETTINGS if config["format_version"] == 1 else {}) | stored(config["settings"])
    )


def inherited_settings(config: dict[str, Any], args: Args) -> dict[str, Any]:
    """The old defaults that a run begun in format 1 keeps, since its command could not name them."""
    if config.get("first_format_version", config["format_version"]) > 1:
        return {}
    return {name: old for name, old in FORMAT_1_SETTINGS.items() if getattr(args, name) == getattr(Args, name)}


def changed_settings(config: dict[str, Any], args: Args) -> list[str]:
    """What stops `args` from resuming the run of `config`."""
    old, new = saved_settings(config), stored(args) | inherited_settings(config, args)
    changed = [name for name in old if name not in FREE_SETTINGS and old[name] != new.get(name)]
    return [f"{flag(name)} was {old[name]}, not {new.get(name)}" for name in changed]


def describe_run(args: Args, device: torch.device) -> dict[str, Any]:
    """The contents of config.json."""
    git = ["git", "-C", str(Path(__file__).parent), "rev-parse", "--verify", "--quiet", "HEAD"]
    commit = subprocess.run(git, capture_output=True, text=True).stdout.strip() if shutil.which("git") else ""
    return {
        "format_version": FORMAT_VERSION,
        "first_format_version": FORMAT_VERSION,
        "algorithm": ALGORITHM,
        "run_id": uuid.uuid4().hex,
        "settings": stored(args),
        "defaults": default_settings(),
        "loss": globals()["describe_loss"](args) if "describe_loss" in globals() else None,
        "script": Path(__file__).name,
        "script_versions": [hashlib.sha256(Path(__file__).read_bytes()).hexdigest()],
        "versions": {"python": platform.python_version(), **package_versions()},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "git_commit": commit or None,
    }


# ------------------------------------------------------------------------------------------------------ checkpoints


def cpu_copy(state: Any, device: Any = "cpu") -> Any:
    if isinstance(state, dict):
        return {key: cpu_copy(value, device) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(cpu_copy(value, device) for value in state)
    return state.detach().to(device, copy=True) if isinstance(state, Tensor) else state


def is_plain(state: Any) -> bool:
    """Whether torch.load(weights_only=True) can read it back."""
    if isinstance(state, dict):
        return all(map(is_plain, state.items()))
    return (
        all(map(is_plain, state)) if type(state) in (list, tuple) else isinstance(state, Tensor) or type(state) in PLAIN
    )


def save_attributes(owner: Any, *fixed: str) -> dict[str, Any]:
    """The state of every attribute but the `fixed` ones, so that what an edit adds is in the checkpoint too."""
    state = {}
    for name, value in vars(owner).items():
        if name in fixed or callable(value) and not hasattr(value, "state_dict"):
            continue
        saved = value.state_dict() if hasattr(value, "state_dict") else value
        if isinstance(saved, np.ndarray | np.generic):
            saved = torch.tensor(saved) if isinstance(saved, np.ndarray) else saved.item()
        if is_plain(saved):
            state[name] = saved
        else:
            fix = "Give it a state_dict() of tensors and numbers, and a load_state_dict()."
            warn_once(f"checkpoints leave out {type(owner).__name__}.{name}, so resuming resets it. {fix}")
    return state


def load_attributes(owner: Any, state: dict[str, Any], device: Any = "cpu") -> None:
    for name, saved in state.items():
        value: Any = getattr(owner, name, None)
        if isinstance(value, torch.optim.Optimizer):
            load_optimizer(value, saved)
        elif hasattr(value, "load_state_dict"):
            value.load_state_dict(saved)
        elif isinstance(value, Tensor) and isinstance(saved, Tensor) and value.shape == saved.shape:
            value.detach().copy_(saved)  # in place, since an optimizer may hold it
        else:
            setattr(owner, name, saved.numpy() if isinstance(value, np.ndarray) else cpu_copy(saved, device))
    for name, value in vars(owner).items():
        if name not in state and hasattr(value, "state_dict"):
            warn_once(f"{type(owner).__name__}.{name} is not in the checkpoint, so it starts afresh")


def load_optimizer(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """Only the state and the rates come back, since speed switches such as `fused` may have changed."""
    groups = optimizer.state_dict()["param_groups"]
    for group, old in zip(groups, saved.get("param_groups", [])):
        group |= {name: old[name] for name in ("lr", "initial_lr") if name in old}
    optimizer.load_state_dict({"state": saved["state"], "param_groups": groups})
    for parameter, moments in optimizer.state.items():
        for name, moment in moments.items():  # fused kernels assume that a moment is laid out like its parameter
            if isinstance(moment, Tensor) and moment.dim() and moment.shape == parameter.shape:
                moments[name] = torch.empty_like(parameter).copy_(moment)


def load_weights(module: nn.Module, saved: dict[str, Tensor], name: str, source: Any) -> None:
    ours, theirs = ({key: tuple(x.shape) for key, x in part.items()} for part in (module.state_dict(), saved))
    if wrong := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
        cause = f"{wrong[0]} is {theirs.get(wrong[0], 'missing')} there and {ours.get(wrong[0], 'missing')} here"
        raise RunError(f"{source} does not fit this script's {name}: {cause} ({len(wrong)} such tensors)")
    module.load_state_dict(saved)


@contextlib.contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FolderError(error.errno, error.strerror or str(error), error.filename) from error


@writing()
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


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    torch.save(state, buffer := io.BytesIO())
    write_atomically(path, buffer.getvalue())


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


def read_run(run_dir: str | Path, step: int | None = None) -> dict[str, Any]:
    """A run's checkpoint, or the networks that --keep-every kept at `step`."""
    folder = Path(run_dir).expanduser()
    if not (folder / "checkpoint.pt").is_file():
        raise RunError(f"{folder / 'checkpoint.pt'} does not exist. Name the folder of one run.")
    kept = {int(path.stem): path for path in folder.glob("networks/*.pt") if path.stem.isdecimal()}
    state = read_checkpoint(kept[step] if step in kept else folder / "checkpoint.pt")
    if step is not None and step != state["global_step"]:
        steps = ", ".join(map(str, sorted({*kept, state["global_step"]})))
        raise RunError(f"{folder} kept no network at step {step} (see --keep-every). It has these steps: {steps}")
    return state


def saved_args(state: dict[str, Any]) -> Args:
    if (algorithm := state["config"]["algorithm"]) != ALGORITHM:
        raise RunError(f"that folder holds a run of {algorithm}, not of {ALGORITHM}")
    return restored(Args, saved_settings(state["config"]))


def load_policy(run_dir: str | Path, step: int | None = None) -> Callable[..., Any]:
    """The trained policy of a run folder, at its last step or at one that --keep-every kept. It runs on the CPU.

    policy(observation) samples an action for the run's env, and policy(observation, greedy=True) takes the likeliest.
    policy.network is the Table or the Networks.
    """
    state = read_run(run_dir, step)
    args = replace(saved_args(state), cost_matrix=None)  # the costs are among the weights
    with make_env(args) as env:
        player, agent = Player(env), make_agent(env, args).eval().requires_grad_(False)
    load_weights(agent, state["agent"], "networks", run_dir)

    def policy(observation: Any, greedy: bool = False) -> Any:
        obs = torch.as_tensor(player.encode(observation))[None]
        if not greedy:
            return player.decode(agent.act(obs)[0].tolist())
        output = agent.probs[obs] if isinstance(agent, Table) else agent.actor(agent.standardise(obs))
        return player.decode((output[0] if isinstance(output, tuple) else output.argmax(1))[0].tolist())

    policy.network = agent  # type: ignore[attr-defined]
    return policy


# --------------------------------------------------------------------------------------------------- the run folder


@writing()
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


def extend_csv(text: str, rows: list[dict[str, Any]]) -> str:
    """`text` with `rows` appended. A metric that is new becomes a column, empty in the earlier rows."""
    earlier = csv.DictReader(io.StringIO(text))
    columns = list(dict.fromkeys(itertools.chain(earlier.fieldnames or [], *rows)))
    table = csv.DictWriter(added := io.StringIO(), columns, lineterminator="\n", extrasaction="ignore")
    if columns != earlier.fieldnames:
        table.writeheader()
        text, rows = "", [*earlier, *rows]
    table.writerows(rows)
    return text + added.getvalue()


class Run:
    """A run folder. It keeps the state after each iteration in memory, and saves that however training ends."""

    def __init__(
        self, args: Args, agent: Table | Networks, optimizer: torch.optim.Optimizer | None, players: list[Player]
    ) -> None:
        self.args, self.agent, self.optimizer, self.players = args, agent, optimizer, players
        self.device, self.beta = next(agent.buffers()).device, 0.0
        self.replay: Batch | None = None
        self.set_up()

    def announce(self) -> None:
        announce(self.args, self.players[0].env, self.device, self.dir, self.iteration)
        for name, cost in self.agent.named_buffers():
            if name.endswith("cost") and self.args.cost_matrix and cost.any():
                announce_costs(self.args, cost)

    def parts(self) -> list[Any]:
        return [self.agent, self.optimizer, *vars(self.agent).values()]

    def state_dict(self) -> dict[str, Any]:
        return {
            "beta": self.beta,
            "agent": cpu_copy(self.agent.state_dict()),
            "attributes": cpu_copy(save_attributes(self.agent, *vars(nn.Module()))),
            "optimizer": self.optimizer and cpu_copy(self.optimizer.state_dict()),
            "players": [player.state_dict() for player in self.players],
            "replay": self.replay and [x.cpu() for x in self.replay],  # never changed in place, so it needs no copy
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, cost in self.agent.state_dict().items():
            if name.endswith("cost") and not cost.cpu().equal(state["agent"].get(name, torch.empty(0))):
                raise RunError(f"--run-dir {self.dir} holds a run with other costs. Give it the same --cost-matrix.")
        self.agent.load_state_dict(state["agent"])
        load_attributes(self.agent, state.get("attributes", {}), self.device)
        if self.optimizer:
            load_optimizer(self.optimizer, state["optimizer"])
        for player, saved in zip(self.players, state["players"], strict=True):
            player.load_state_dict(saved)
        self.beta, self.replay = state["beta"], state["replay"] and Batch(*(x.to(self.device) for x in state["replay"]))

    def networks(self) -> dict[str, Any]:
        return {"agent": self.state["agent"]}

    def start_from(self, state: dict[str, Any], source: str) -> None:
        if "agent" not in state:
            raise RunError(f"{source} is not a run of {ALGORITHM}")
        costs = {name: cost for name, cost in self.agent.state_dict().items() if name.endswith("cost")}
        load_weights(self.agent, state["agent"] | costs, "networks", source)

    def log(self, episodes: dict[str, Any], update: dict[str, float]) -> None:
        update = self.checked_numbers(update, "the update")
        self.row, self.beta = {"global_step": self.iteration * self.batch_size, **episodes, **update}, update["beta"]
        self.rows.append(self.row)
        if episodes["train_episodes"]:
            self.returns.update({"return": f"{episodes['train_return']:.2f}", "beta": f"{self.beta:.2g}"})
        is_cube, step = round(self.iteration ** (1 / 3)) ** 3 == self.iteration, self.iteration * self.batch_size
        if self.args.capture_video and (is_cube or self.iteration == num_iterations(self.args)):
            player = self.players[0]
            seed, actions = player.finished or (player.seed, player.actions)
            write_atomically(
                path := self.dir / f"step{step}.gif", film_episode(self.args, seed, map(player.decode, actions))
            )
            if self.wandb:
                self.wandb.log({"global_step": step, "videos": sys.modules["wandb"].Video(str(path), format="gif")})

    def write_row(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        self.write_rows({})

    def set_up(self) -> None:
        args = self.args
        checkpoint = args.run_dir and Path(args.run_dir, "checkpoint.pt").expanduser()
        if args.init_from and not (checkpoint and checkpoint.exists() and read_checkpoint(checkpoint)["iteration"]):
            self.start_from(read_run(args.init_from), f"--init-from {args.init_from}")
        self.dir, self.config = make_run_dir(args), describe_run(args, self.device)
        self.batch_size = args.num_envs * args.num_steps
        self.iteration, self.seconds, self.cpu_seconds, self.metrics = 0, 0.0, 0.0, ""
        self.rows: list[dict[str, Any]] = []
        self.returns: dict[str, str] = {}
        self.checked: set[torch.optim.Optimizer] = set()
        self.wandb: Any = None

    @contextlib.contextmanager
    def open(self) -> Iterator["Run"]:
        with contextlib.ExitStack() as stack:
            self.lock(stack)
            self.restore()
            if self.iteration >= num_iterations(self.args):
                say(f"{self.dir} is finished. A larger --total-timesteps extends it.")
                yield self
                return
            self.announce()
            self.snapshot()
            self.start_files()
            self.start_curves(stack)
            stack.callback(register_optimizer_step_post_hook(self.check_saved).remove)
            try:
                yield self
            finally:
                try:
                    self.save()
                except KeyboardInterrupt:  # interrupt() lets no further signal through while this one is handled
                    self.save()
                    raise
                step, folder = self.state["global_step"], shlex.quote(str(self.dir))
                say(f"Saved step {step:,}. To go on from there, use --resume {folder}")

    @writing()
    def lock(self, stack: contextlib.ExitStack) -> None:
        try:
            stack.enter_context(filelock.FileLock(self.dir / ".lock", timeout=0))
        except filelock.Timeout:
            raise RunError(f"--run-dir {self.dir} is in use by a live run") from None

    def restore(self) -> None:
        if not (self.dir / "checkpoint.pt").exists():
            for name in ("config.json", "metrics.csv", "script.py"):
                if (self.dir / name).exists():
                    raise RunError(f"--run-dir {self.dir} holds a {name} but no checkpoint.pt. Choose another folder.")
            return
        state = read_checkpoint(self.dir / "checkpoint.pt")
        config, script = state["config"], self.dir / "script.py"
        if not (state["iteration"] or any(log.stat().st_size for log in self.dir.glob("metrics.csv"))):
            return  # it has trained nothing, so it starts again with these settings
        if config["algorithm"] != ALGORITHM:
            raise RunError(f"--run-dir {self.dir} holds a run of {config['algorithm']}, not of {ALGORITHM}")
        if changes := changed_settings(config, self.args):
            raise RunError(f"--run-dir {self.dir} holds a run with other settings: {', '.join(changes)}")
        if inherited := inherited_settings(config, self.args):
            vars(self.args).update(inherited)
            say(
                "This run keeps the defaults that it began with:"
                + "".join(f" {flag(k)} {v}" for k, v in inherited.items())
            )
        if script.exists() and script.read_bytes() != Path(__file__).read_bytes():
            say(f"warning: this script differs from {script}, which started the run")
        try:
            self.load_state_dict(state)
        except (RuntimeError, ValueError) as error:
            raise RunError(f"the checkpoint in --run-dir {self.dir} does not fit this script's networks") from error
        first = config.get("first_format_version", config["format_version"])
        self.config |= {"run_id": config["run_id"], "first_format_version": first, "settings": stored(self.args)}
        self.config["script_versions"] = sorted({*config.get("script_versions", []), *self.config["script_versions"]})
        self.iteration, self.metrics = state["iteration"], state["metrics"]
        self.seconds, self.cpu_seconds = state["seconds"], state.get("cpu_seconds", 0.0)
        self.restore_log()

    @writing()
    def restore_log(self) -> None:
        """Rebuild metrics.csv from the checkpoint. Rows that were logged after it are about to be logged again."""
        path, saved = self.dir / "metrics.csv", self.metrics.encode()
        if (found := path.read_bytes() if path.exists() else b"") != saved:
            if found and not (found.startswith(saved) and self.iteration < num_iterations(self.args)):
                spare = next(p for n in itertools.count(1) if not (p := self.dir / f"metrics.{n}.csv").exists())
                write_atomically(spare, found)
                say(f"warning: {path} differed from the checkpoint's log. It is restored, and kept as {spare.name}")
            write_atomically(path, saved)

    def start_files(self) -> None:
        """The checkpoint goes first, since the rest can be rebuilt from it."""
        self.save()
        write_atomically(self.dir / "config.json", json.dumps(self.config, indent=2).encode() + b"\n")
        write_atomically(self.dir / "metrics.csv", self.metrics.encode())
        if not (self.iteration and (self.dir / "script.py").exists()):
            write_atomically(self.dir / "script.py", Path(__file__).read_bytes())

    @writing()
    def start_curves(self, stack: contextlib.ExitStack) -> None:
        self.writer = SummaryWriter(str(self.dir), purge_step=self.iteration * self.batch_size + 1, flush_secs=10)
        stack.callback(writing()(self.writer.close))
        if self.args.track:
            import wandb

            try:
                self.wandb = wandb.init(
                    project=self.args.wandb_project_name,
                    entity=self.args.wandb_entity,
                    name=self.dir.name,
                    id=self.config["run_id"],
                    resume="allow",
                    config=self.config["settings"],
                    dir=self.dir,
                )
            except wandb.Error as error:
                raise RunError(f"--track: {error} (run `wandb login`, or set WANDB_MODE=offline)") from error
            stack.push(lambda failure, *_: self.wandb.finish(exit_code=int(failure is not None)))
            self.wandb.define_metric("*", step_metric="global_step")

    def check_saved(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        """Warn of an optimizer, or of weights that it trains, that no checkpoint would hold."""
        if optimizer not in self.checked:
            self.checked.add(optimizer)
            parts = self.parts()
            parts += [weight for part in parts if isinstance(part, nn.Module) for weight in part.parameters()]
            trained = [weight for group in optimizer.param_groups for weight in group["params"]]
            if not set(map(id, parts)) >= set(map(id, [optimizer, *trained])):
                cause = (
                    f"checkpoints may leave out an optimizer ({type(optimizer).__name__}) or the weights that it trains"
                )
                say(f"warning: {cause}, so that resuming resets them. Make each an attribute of the agent.")

    def snapshot(self) -> None:
        self.state: dict[str, Any] = {
            "config": self.config,
            "iteration": self.iteration,
            "global_step": self.iteration * self.batch_size,
            "seconds": self.seconds,
            "cpu_seconds": self.cpu_seconds,
            "metrics": self.metrics,
            **self.state_dict(),
        }

    def save(self) -> None:
        write_checkpoint(self.dir / "checkpoint.pt", self.state)
        self.saved_at = time.monotonic()

    @writing()
    def keep_networks(self) -> None:
        (self.dir / "networks").mkdir(exist_ok=True)
        kept = {"config": self.config, "global_step": self.state["global_step"], **self.networks()}
        write_checkpoint(self.dir / "networks" / f"{kept['global_step']}.pt", kept)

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
                self.write_rows({"sps": round(size / seconds, 1), **{k: v for k, v in times.items() if k in CHARTS}})
                if self.args.keep_every and self.iteration * size % self.args.keep_every < size:
                    self.keep_networks()
                if time.monotonic() - self.saved_at >= self.args.checkpoint_interval:
                    self.save()
                    writing()(self.writer.flush)()
                progress.set_postfix(dict(sorted(self.returns.items())), refresh=False)
                progress.update(size)

    def checked_numbers(self, metrics: dict[str, Any], owner: str) -> dict[str, Any]:
        numbers = {name: x.item() if isinstance(x, Tensor) else x for name, x in metrics.items()}
        if broken := [name for name, x in numbers.items() if x is not None and not math.isfinite(x)]:
            cause = f"{owner} has a non-finite {', '.join(broken)} at step {self.iteration * self.batch_size:,}"
            raise RunError(f"training diverged: {cause}. {self.dir / 'checkpoint.pt'} holds the last good iteration.")
        return numbers

    def write_rows(self, timing: dict[str, float]) -> None:
        rows, self.rows, before = [row | timing for row in self.rows], [], self.metrics
        self.metrics = extend_csv(before, rows)
        self.snapshot()  # before any write can fail, so that the last save holds every row that was logged
        with writing():
            if self.metrics.startswith(before):
                with open(self.dir / "metrics.csv", "ab") as file:
                    file.write(self.metrics.removeprefix(before).encode())
            else:
                write_atomically(self.dir / "metrics.csv", self.metrics.encode())
            for row in rows:
                step, number = row.pop("global_step"), row.pop("agent", 1)
                prefix = "" if number == 1 else f"agent{number}/"
                scalars = {prefix + CHARTS.get(k, f"losses/{k}"): float(v) for k, v in row.items() if v is not None}
                for tag, value in scalars.items():
                    self.writer.add_scalar(tag, value, step)
                if self.wandb:
                    self.wandb.log({"global_step": step, **scalars})


# ------------------------------------------------------------------------------------------------- the command line


def whole_number(words: list[str]) -> int:
    """Reads 50000000, 50_000_000 and 50e6."""
    with contextlib.suppress(ValueError):
        return int(words[0])
    if not float(words[0]).is_integer():
        raise ValueError(f"{words[0]} is not a whole number")
    return int(float(words[0]))


def flag_reader(info: tyro.constructors.PrimitiveTypeInfo) -> tyro.constructors.PrimitiveConstructorSpec | None:
    """Counts may be written 50e6, and a choice in any spelling that check_values() knows."""
    spec, choices = tyro.constructors.PrimitiveConstructorSpec, list(get_args(info.type))
    if info.type is int:
        return spec(1, "INT", whole_number, lambda n: type(n) is int, lambda n: [str(n)])
    if get_origin(info.type) is Literal and choices in CHOICES.values():
        return spec(1, "{" + ",".join(choices) + "}", lambda words: words[0], lambda s: type(s) is str, lambda s: [s])
    return None


def parse_args(argv: list[str] | None = None) -> Args:
    """With --resume, the run's saved settings take the place of the defaults."""
    argv = sys.argv[1:] if argv is None else argv
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--resume")
    default: Any = tyro.MISSING_NONPROP
    if (folder := finder.parse_known_args(argv)[0].resume) is not None:
        default = replace(saved_args(read_run(local_folder("resume", folder))), run_dir=None)
        vars(default).update({name: None for name in AUTOMATIC if getattr(default, name)})  # the machine may differ
    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(flag_reader)
    try:
        return tyro.cli(Args, args=argv, default=default, description=__doc__, registry=registry)
    except SystemExit:
        switches = [flag(name) for name, kind in get_type_hints(Args).items() if kind is bool or name in AUTOMATIC]
        for name in re.findall(r"(--[\w-]+)[ =](?i:true|false|0|1)\b", " ".join(argv).replace("_", "-")):
            if name in switches:
                raise RunError(f"{name} takes no value. Write {name}, or --no-{name[2:]} to turn it off.") from None
        raise


def interrupt(number: int, frame: Any) -> None:
    if not isinstance(sys.exc_info()[1], KeyboardInterrupt):  # a second signal must not cut the checkpoint short
        raise KeyboardInterrupt(number)


def catch_signals() -> None:
    """Every signal that asks a job to stop then saves it. One that our parent ignores, as nohup does, stays ignored."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"):
        if (number := getattr(signal, name, None)) and (name == "SIGINT" or signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, interrupt)


def report_thread_error(failure: threading.ExceptHookArgs) -> None:
    if not type(failure.thread).__module__.startswith("tensorboard"):  # which raises it again in the main thread
        threading.__excepthook__(failure)


def main() -> None:
    threading.excepthook = report_thread_error
    catch_signals()
    try:
        train(parse_args())
    except RunError as error:
        sys.exit(f"error: {error}")
    except FolderError as error:
        sys.exit(f"error: cannot write the run folder (--run-dir): {error}. Any earlier checkpoint is intact.")
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)):
            raise
        sys.exit(f"error: the run ran out of memory. {LESS_MEMORY}")
    except (KeyboardInterrupt, BrokenPipeError) as error:  # Ctrl-C may have ended the reader of our output first
        if not isinstance(stop := error.__context__ if isinstance(error, OSError) else error, KeyboardInterrupt):
            raise
        for stream in (1, 2):  # or Python's last flush would replace the exit status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sys.exit(128 + stop.args[0])


if __name__ == "__main__":
    main()
