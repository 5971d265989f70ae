# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = [
#     "filelock>=3.13",
#     "gymnasium>=1.3",
#     "imageio>=2.34",
#     "numpy>=1.26,<2",
#     "procgen==0.10.7; python_version < '3.11'",
#     "procgen-mirror==0.10.7; python_version >= '3.11'",
#     "pydantic>=2.8",
#     "tensorboard>=2.18",
#     "torch>=2.11",
#     "tqdm>=4.66",
#     "tyro>=1.0",
#     "wandb>=0.19",
# ]
# ///
"""Wasserstein and Sinkhorn policy optimization (Song et al., 2023) on Procgen, with costs from its joystick.

    python wpo_spo_procgen.py --env-id starpilot --algo wpo

This is ppo_procgen.py with another update: solve for the best policy within a trust region, then fit the network to it.
Equation numbers are those of Zhao's 2024 talk on the paper.
The algorithm ends with train(). --resume RUN_DIR goes on with a run, and load_policy(RUN_DIR) gives its policy.
"""

import contextlib
import csv
import ctypes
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
import warnings
import weakref
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

if not (3, 10) <= sys.version_info < (3, 13):
    sys.exit("error: Procgen needs Python 3.10 to 3.12. Use one of those, or start this script with `uv run`.")

import filelock
import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

with contextlib.redirect_stderr(io.StringIO()):  # Procgen imports gym, which prints a deprecation banner
    from procgen.env import ENV_NAMES, ProcgenGym3Env

ALGORITHM = "wpo_spo_procgen"
Positive = Annotated[float, Field(gt=0, le=1e30)]
NonNegative = Annotated[float, Field(ge=0, le=1e30)]
Share = Annotated[float, Field(ge=0, le=1)]
Tensors = dict[str, Tensor]


@dataclass
class Args:
    exp_name: str = Path(__file__).stem
    """the name of this experiment"""
    seed: NonNegativeInt = 1
    """seeds the networks, the actions and the levels"""
    torch_deterministic: bool = True
    """restrict cuDNN to deterministic algorithms"""
    cuda: bool = True
    """use a GPU if there is one"""
    track: bool = False
    """send the curves to Weights & Biases too"""
    wandb_project_name: str = "cleanRL"
    """the wandb project"""
    wandb_entity: str | None = None
    """the wandb team or user"""
    capture_video: bool = False
    """write GIFs of the first training env to the run folder"""
    run_dir: str | None = None
    """the run folder (default: a new one in runs/); a run that is already there resumes"""
    resume: str | None = None
    """go on with the run in this folder, with its saved settings but for the flags that you give"""
    init_from: str | None = None
    """start a new run from the weights of the run in this folder"""
    checkpoint_interval: NonNegative = 300.0
    """seconds between checkpoints; 0 writes one every iteration"""
    keep_every: NonNegativeInt = 0
    """keep the networks every this many steps, in the run folder's networks/; 0 keeps only the last"""
    stop_on_collapse: bool = True
    """end the run if a policy collapses"""
    bf16: tyro.conf.DisallowNone[bool | None] = None
    """run encoders in bfloat16 (default: where the hardware has it)"""
    compile: tyro.conf.DisallowNone[bool | None] = None
    """compile the losses and the policy step (default: on an A100 or a newer GPU)"""

    env_id: str = "starpilot"
    """a Procgen game, or a Gymnasium env with images and discrete actions, written module:Name-v0"""
    distribution_mode: Literal["easy", "hard", "extreme", "memory"] = "hard"
    """only some games have extreme or memory"""
    num_levels: NonNegativeInt = 500
    """how many levels to train on; 0 is all of them"""
    start_level: NonNegativeInt = 0
    """the first training level"""
    num_test_envs: NonNegativeInt = 16
    """envs that play the whole level distribution and are never learned from; 0 turns testing off"""
    max_episode_steps: PositiveInt | None = None
    """a Gymnasium env's time limit (default: its own, or 27,000 if it has none)"""

    algo: Literal["wpo", "spo", "kl"] = "wpo"
    """the trust region: wpo (Wasserstein), spo (Sinkhorn) or kl"""
    delta: Positive = 0.4
    """its size: the mean cost, or KL, from the old policy to the target"""
    min_beta: NonNegative = 0.3
    """the least advantage for which mass moves, per mean cost; with 0, noise spends whatever is left of delta"""
    cost: str | None = None
    """joystick, zero-one, or a text file of costs between actions (default: joystick on Procgen, else zero-one)"""
    sinkhorn_lambda: Positive = 100.0
    """spo's lambda; a smaller one gives a smoother target, and spo tends to wpo as it grows"""
    residual_share: Share = 0.7
    """how far the taken action's advantage rises from the head's prediction to GAE's estimate, if that is higher"""
    adv_coef: NonNegative = 0.25
    """the weight of the advantage head's loss"""
    adv_scale: Positive = 0.5
    """multiplies that head's output; a smaller one averages over more rollouts, so less noise decides what moves"""

    total_timesteps: PositiveInt = 50_000_000
    """training steps per agent, rounded down to whole iterations"""
    learning_rate: Positive = 5e-4
    """Adam's learning rate"""
    num_envs: PositiveInt = 64
    """training envs per agent"""
    num_steps: PositiveInt = 256
    """steps per env in one rollout"""
    anneal_lr: bool = False
    """lower the learning rate linearly to 0"""
    gamma: Share = 0.999
    """the discount factor"""
    reward_gamma: Share = 0.99
    """scale rewards by the return under this discount, or --gamma if that is lower; OpenAI has 0.99, CleanRL 1"""
    gae_lambda: Share = 0.95
    """lambda of generalized advantage estimation"""
    num_minibatches: PositiveInt = 8
    """minibatches per epoch"""
    update_epochs: PositiveInt = 3
    """passes over each rollout"""
    norm_adv: bool = True
    """normalise advantages once, over the whole rollout"""
    clip_coef: Positive = 0.2
    """how far a state's log-odds may move towards its target, and its value to its return, before they are clipped"""
    clip_vloss: bool = True
    """clip the value loss"""
    ent_coef: NonNegative = 0.01
    """the weight of the entropy bonus"""
    vf_coef: NonNegative = 0.5
    """the weight of the value loss"""
    max_grad_norm: Positive = 0.5
    """the norm at which gradients are clipped"""
    target_kl: Positive | None = None
    """end an update after an epoch whose last minibatch moved the policy further than this"""

    encoder: Literal["impala", "impoola"] = "impala"
    """impala, or impoola (Trumpp et al., 2025), which averages the last feature maps instead of flattening them"""
    encoder_width: PositiveInt = 1
    """multiplies the encoder's 16, 32 and 32 channels"""
    encoder_init: Literal["glorot", "pytorch"] = "glorot"
    """glorot, with zero biases, as in OpenAI's PPO; or pytorch, as in CleanRL's"""
    norm_features: bool = False
    """scale each frame's features to a root mean square of 1"""
    dropout: Share = 0.0
    """the rate of dropout before and after the encoder's dense layer, in updates only"""

    # Not flags: Procgen's spaces, which a Gymnasium env replaces by its own.
    frame_shape: tyro.conf.Suppress[tuple[int, ...]] = (64, 64, 3)
    frame_max: tyro.conf.Suppress[int | None] = None
    num_actions: tyro.conf.Suppress[int] = 15
    first_action: tyro.conf.Suppress[int] = 0
    file_costs: tyro.conf.Suppress[dict[str, list] | None] = None  # what --cost FILE held, so that a run keeps it


# ---------------------------------------------------------------------------------------------------- environments


class Envs:
    """One agent's training envs, followed by its test envs, with their episode and reward statistics."""

    def __init__(self, args: Args, seed: int) -> None:
        self.args, self.num = args, args.num_envs + args.num_test_envs
        self.episode_return, self.episode_length = np.zeros(self.num), np.zeros(self.num)
        self.discounted_return = np.zeros(args.num_envs)
        self.moments = np.array([1e-4, 0.0, 1.0])  # count, mean and variance of the discounted returns so far
        training = (args.num_envs, derive_seed(seed, 0), args.start_level, args.num_levels)
        self.games = make_games(args, training, (args.num_test_envs, derive_seed(seed, 1), 0, 0))

    def scale_rewards(self, rewards: np.ndarray, dones: np.ndarray) -> np.ndarray:
        """Divide (steps, training envs) rewards by the running deviation of the discounted return; clip to +-10."""
        scaled = np.empty_like(rewards)
        for t, (reward, done) in enumerate(zip(rewards, dones)):
            returns = self.discounted_return * min(self.args.gamma, self.args.reward_gamma) + reward
            count, mean, variance = self.moments
            share, shift = len(returns) / (count + len(returns)), returns.mean() - mean
            variance = (1 - share) * variance + share * returns.var() + share * (1 - share) * shift**2
            self.moments = np.array([count + len(returns), mean + share * shift, variance])
            scaled[t] = reward / math.sqrt(variance + 1e-8)
            self.discounted_return = returns * ~done
        return scaled.clip(-10, 10)

    def count_episodes(self, rewards: np.ndarray, dones: np.ndarray) -> dict[str, Any]:
        """Means over the episodes that end in these (steps, all envs) raw rewards; None where none does."""
        returns, lengths = np.empty(rewards.shape), np.empty(rewards.shape)
        for t, (reward, done) in enumerate(zip(rewards, dones)):
            returns[t], lengths[t] = self.episode_return + reward, self.episode_length + 1
            self.episode_return, self.episode_length = returns[t] * ~done, lengths[t] * ~done
        training = np.arange(self.num) < self.args.num_envs
        train, test = dones & training, dones & ~training
        return {
            "train_return": returns[train].mean() if train.any() else None,
            "train_episodes": train.sum(),
            "test_return": returns[test].mean() if test.any() else None,
            "test_episodes": test.sum(),
            "train_length": lengths[train].mean() if train.any() else None,
        }


# -------------------------------------------------------------------------------------------------------- networks


def glorot(network: nn.Module, *kinds: type[nn.Conv2d | nn.Linear]) -> None:
    """Start these kinds of layer as TensorFlow does: Glorot-uniform weights and zero biases."""
    for layer in network.modules():
        if isinstance(layer, kinds) and layer.bias is not None:
            # Drawn apart from the weight, so that its layout in memory does not change the numbers.
            layer.weight.detach().copy_(nn.init.xavier_uniform_(torch.empty(layer.weight.shape)))
            nn.init.zeros_(layer.bias)


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv0 = nn.Conv2d(channels, channels, 3, padding=1)
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv1(self.conv0(x.relu()).relu_())


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if torch.is_grad_enabled() else x  # the agent acts without it


class Encoder(nn.Module):
    """IMPALA's network (Espeholt et al., 2018): (batch, h, w, colours) frames in 0..255 to (batch, 256) features."""

    def __init__(self, args: Args) -> None:
        super().__init__()
        self.norm_features = args.norm_features
        height, width, colours = as_pixels(np.zeros(args.frame_shape, np.uint8), args).shape
        channels = [colours] + [args.encoder_width * c for c in (16, 32, 32)]
        layers: list[nn.Module] = []
        for c_in, c in zip(channels, channels[1:]):
            layers += [nn.Conv2d(c_in, c, 3, padding=1), nn.MaxPool2d(3, 2, 1), ResidualBlock(c), ResidualBlock(c)]
        cells = math.ceil(height / 8) * math.ceil(width / 8)
        pool, cells = (nn.AdaptiveAvgPool2d(1), 1) if args.encoder == "impoola" else (nn.Identity(), cells)
        layers += [nn.ReLU(), pool, nn.Flatten(), nn.Linear(cells * channels[-1], 256), nn.ReLU()]
        for i in (-3, -1) if args.dropout else ():
            layers[i] = nn.Sequential(layers[i], Dropout(args.dropout))
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if args.encoder_init == "glorot":
            glorot(self, nn.Conv2d, nn.Linear)

    def forward(self, frames: Tensor) -> Tensor:
        x = self.layers(frames.permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last) / 255)
        return F.rms_norm(x.float(), x.shape[-1:]) if self.norm_features else x


def encode(encoder: nn.Module, frames: Tensor, args: Args) -> Tensor:
    """Any encoder's features. Only this runs in bf16: heads and losses stay in fp32."""
    with torch.autocast(frames.device.type, torch.bfloat16, enabled=bool(args.bf16)):
        return encoder(frames).float()


def linear_head(inputs: int, outputs: int, gain: float) -> nn.Linear:
    head = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(head.weight, gain)  # type: ignore[arg-type]
    nn.init.zeros_(head.bias)
    return head


class Network(nn.Module):
    def __init__(self, args: Args) -> None:
        super().__init__()
        self.args, self.encoder = args, Encoder(args)
        self.actor = linear_head(256, args.num_actions, gain=0.01)
        self.critic = linear_head(256, 1, gain=1.0)
        self.advantage = linear_head(256, args.num_actions, gain=0.01)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(batch, actions) logits, (batch,) values and (batch, actions) scores, which centre to advantages."""
        features = encode(self.encoder, frames, self.args)
        return self.actor(features), self.critic(features).squeeze(-1), self.args.adv_scale * self.advantage(features)


class Agent:
    """A network, the envs that it plays and the optimizers that train it. Checkpoints hold any attribute added."""

    def __init__(self, args: Args, number: int, device: torch.device) -> None:
        self.args, self.number, self.device = args, number, device
        self.envs = Envs(args, derive_seed(args.seed, 0, number))
        seed_everything(args.seed, 0, number)
        self.network = Network(args).to(device)
        self.optimizers: list[torch.optim.Optimizer] = []
        if args.compile:
            self.network.apply(tune_layer)

    def add_optimizer(self, *modules: nn.Module) -> None:
        group = {"params": [parameter for module in modules for parameter in module.parameters()], "share": 1.0}
        self.optimizers.append(torch.optim.Adam([group], self.args.learning_rate, eps=1e-5, fused=True))


# --------------------------------------------------------------------------------------------------------- rollout


def policy_step(network: Network, frames: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Actions, all log-probabilities, values, scores. Uniform (batch,) noise picks the actions, so the step is pure."""
    logits, values, scores = network(frames)
    logprobs = logits.log_softmax(-1)
    actions = (logprobs.exp().cumsum(-1)[:, :-1] <= noise[:, None]).sum(-1)
    return actions, logprobs, values, scores


def gae(rewards: np.ndarray, values: np.ndarray, dones: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
    """(steps, envs) advantages. dones[t] marks an episode that step t ended; values has one more row to bootstrap."""
    advantages = rewards + gamma * values[1:] * ~dones - values[:-1]
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += gamma * gae_lambda * ~dones[t] * advantages[t + 1]
    return advantages


@torch.no_grad()
def collect_rollout(agent: Agent, step: Callable, args: Args) -> tuple[Tensors, dict[str, Any]]:
    """Play all envs with `step`, which is policy_step. Returns (steps, training envs, ...) tensors and episodes."""
    envs, device, shape = agent.envs, agent.device, (args.num_steps + 1, agent.envs.num)
    frames = torch.empty(shape + envs.games.observe()[1]["rgb"].shape[1:], dtype=torch.uint8, device=device)
    actions = torch.empty(shape, dtype=torch.int64, device=device)
    logprobs, scores = torch.empty((2, *shape, args.num_actions), device=device)
    values = torch.empty(shape, device=device)
    rewards, dones = np.empty(shape, np.float32), np.empty(shape, bool)
    noise = torch.tensor(np.random.random(shape[::-1]).T.copy(), dtype=torch.float32, device=device)
    cut_off = []

    for t in show_if_slow(range(args.num_steps + 1), "rollout"):
        rewards[t], observation, dones[t] = envs.games.observe()  # waits for the last act()
        frames[t].copy_(torch.from_numpy(observation["rgb"]))
        actions[t], logprobs[t], values[t], scores[t] = step(agent.network, frames[t], noise[t])
        cut_off += [(t - 1, i, frame) for i, frame in observation.get("cut_off", ()) if t and i < args.num_envs]
        if t < args.num_steps:
            envs.games.act(actions[t].cpu().numpy())  # returns at once

    # A step's reward arrives with the next frame, and the last frame only gives the value to bootstrap from.
    rewards, dones, n = rewards[1:], dones[1:], args.num_envs
    scaled = envs.scale_rewards(rewards[:, :n], dones[:, :n])
    for start in range(0, len(cut_off), 1024):  # a time limit is no death: its last frame has a value
        steps, columns, last = map(np.array, zip(*cut_off[start : start + 1024]))
        scaled[steps, columns] += args.gamma * agent.network(torch.tensor(last, device=device))[1].cpu().numpy()
    advantages = gae(scaled, values[:, :n].cpu().numpy(), dones[:, :n], args.gamma, args.gae_lambda)
    batch = {"frames": frames, "actions": actions, "logprobs": logprobs, "values": values, "scores": scores}
    batch = {name: tensor[:-1, :n] for name, tensor in batch.items()}
    batch["advantages"] = torch.from_numpy(advantages).to(device)
    batch["returns"] = batch["advantages"] + batch["values"]
    return batch, envs.count_episodes(rewards, dones)


# ----------------------------------------------------------------------------------------------------------- costs


def joystick_cost(combos: list[tuple[str, ...]]) -> Tensor:
    """L1 distances between the actions, each a place on the stick and the buttons that it holds. Their mean is 1."""
    buttons = sorted({key for keys in combos for key in keys} - {"LEFT", "RIGHT", "UP", "DOWN"})
    stick = [[("RIGHT" in keys) - ("LEFT" in keys), ("UP" in keys) - ("DOWN" in keys)] for keys in combos]
    points = torch.tensor([xy + [key in keys for key in buttons] for xy, keys in zip(stick, combos)]).double()
    distances = torch.cdist(points, points, p=1)
    return distances * len(combos) * (len(combos) - 1) / distances.sum().clamp_min(1)


def make_cost(games: Any, args: Args) -> Tensor:
    """M of --cost, in float64: [j, i] is the cost of moving all of a state's probability from action j to action i."""
    env, size = games.envs[0].unwrapped if is_gymnasium(args.env_id) else games, args.num_actions
    combos = env.get_combos() if hasattr(env, "get_combos") else []
    usual = "joystick" if combos else "zero-one"
    name = (given := args.cost or usual).lower().replace("_", "-")
    require(args.algo != "kl" or not args.cost, "--algo kl takes no account of costs. Drop --cost.")
    require(args.num_envs * args.num_steps * size**2 <= 2**27, "--num-envs x --num-steps x actions² is over 2^27")
    if name not in ("joystick", "zero-one"):
        args.file_costs = {given: (args.file_costs or {}).get(given) or read_cost_matrix(given, size).tolist()}
        return torch.tensor(args.file_costs[given], dtype=torch.float64)
    require(name == "zero-one" or len(combos) == size, f"--cost joystick needs get_combos() of {args.env_id}'s actions")
    args.cost = None if name == usual else name  # one spelling, for resuming and for the report
    return joystick_cost(combos) if name == "joystick" else 1 - torch.eye(size).double()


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


# ---------------------------------------------------------------------------------------------------- trust region


def kl_divergence(probs: Tensor, other_logprobs: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """KL(probs ‖ other), as a mean over the rows of (states, actions) tensors."""
    return (weights * (torch.xlogy(probs, probs) - probs * other_logprobs).sum(-1)).mean()


def closed_form(beta: Tensor, logprobs: Tensor, advantages: Tensor, cost: Tensor, args: Args) -> tuple[Tensor, Tensor]:
    """The (states, actions) policy that maximises advantage − β × distance from the old one, and that distance."""
    advantages = (advantages - advantages.amax(-1, keepdim=True)) / beta
    if args.algo == "kl":
        target = (logprobs + advantages).softmax(-1)
        return target, kl_divergence(target, logprobs)
    gains, probs = advantages[:, None, :] - cost, logprobs.exp()[:, :, None]  # [s, j, i]: from old action j to new i
    if args.algo == "wpo":  # Eq. 5: all the mass of j goes where it gains most
        plan = probs * F.one_hot(gains.argmax(-1), len(cost))
        return plan.sum(1), (plan * cost).sum() / len(plan)
    plan = probs * (args.sinkhorn_lambda * gains).softmax(-1)  # Eq. 6, at the distance of Eq. 3
    return plan.sum(1), (plan * cost + torch.xlogy(plan, plan) / args.sinkhorn_lambda).sum() / len(plan)


def solve(logprobs: Tensor, advantages: Tensor, cost: Tensor, args: Args) -> tuple[Tensor, Tensor, Tensor]:
    """Eq. 4: the best policy within δ of the old one, its distance and β, by a bisection that never waits for a GPU.

    WPO's β sits on a kink, where some mass is tied between two actions. One choice would break δ and the other waste
    it, so the policies at the two ends of the bracket are mixed to meet δ.
    """
    spread = (advantages.amax(-1) - advantages.amin(-1)).max().clamp_min(1e-30)
    low, high = 1e-12 * spread / max(args.delta, 1), 2 * spread / args.delta  # no gain pays for δ at `high`
    floor = args.min_beta / (cost.sum() / max(cost.numel() - len(cost), 1)).clamp_min(1e-30)
    low, high = low.maximum(floor), high.maximum(floor)
    for _ in range(24):  # to two parts in a million
        middle = (low * high).sqrt()
        beyond = closed_form(middle, logprobs, advantages, cost, args)[1] > args.delta
        low, high = middle.where(beyond, low), high.where(beyond, middle)
    (far, most), (near, least) = (closed_form(beta, logprobs, advantages, cost, args) for beta in (low, high))
    share = ((args.delta - least) / (most - least)).nan_to_num().clamp(0, 1)
    return near.lerp(far, share), least.lerp(most, share), high


def centred(scores: Tensor, logprobs: Tensor) -> Tensor:
    return scores - (logprobs.exp() * scores).sum(-1, keepdim=True)


def add_targets(batch: Tensors, cost: Tensor, args: Args) -> Tensors:
    """Give the batch GAE's estimates for the head, and a target policy for the actor. Returns the terms to log."""
    batch["estimates"] = normalize(batch["advantages"]) if args.norm_adv else batch["advantages"]
    logprobs = batch["logprobs"].double().log_softmax(-1)
    advantages, taken = centred(batch["scores"], logprobs), F.one_hot(batch["actions"], args.num_actions)
    # Only good surprises count here. After a bad one mass would go to the cheapest neighbour, so noise would drift.
    advantages += args.residual_share * taken * (batch["estimates"][..., None] - advantages).clamp_min(0)
    advantages -= args.ent_coef * logprobs  # the entropy bonus
    targets, distance, beta = solve(logprobs.flatten(0, 1), advantages.flatten(0, 1), cost, args)
    batch["targets"] = targets.view_as(logprobs).float()
    # A target says where mass goes, but not how much that matters. So a state that gains more weighs more in the fit.
    gains = ((batch["targets"] - logprobs.exp()) * advantages).sum(-1)
    weights = gains.maximum(gains.abs().mean()) + 1e-12
    batch["weights"] = (weights / weights.mean()).float()
    return {"beta": beta, "target_distance": distance}


def transport_cost(old: Tensor, new: Tensor, cost: Tensor) -> Tensor:
    """Estimates the mean Wasserstein distance of two policies: shared mass stays, and Sinkhorn routes the rest."""
    lost, gained = (old - new).clamp_min(1e-30), (new - old).clamp_min(1e-30)
    kernel, to = (-30 * cost / cost.max().clamp_min(1e-30)).exp(), gained
    for _ in range(50):
        away = lost / (to @ kernel.T)
        to = gained / (away @ kernel)
    return (away @ (kernel * cost) * to).sum(-1).mean()


@torch.no_grad()
def movement(network: Network, batch: Tensors, cost: Tensor, args: Args) -> Tensors:
    """How far the update really moved the policy, on one minibatch: by the trust region's measure, and in mass."""
    minibatch = next(minibatches(batch, args))
    old, new = (logits.double().log_softmax(-1) for logits in (minibatch["logprobs"], network(minibatch["frames"])[0]))
    distance = kl_divergence(new.exp(), old) if args.algo == "kl" else transport_cost(old.exp(), new.exp(), cost)
    return {"realised_distance": distance, "common_distance": (old.exp() - new.exp()).abs().sum(-1).mean() / 2}


# ---------------------------------------------------------------------------------------------------------- losses


def normalize(x: Tensor) -> Tensor:
    return (x - x.mean()) / (x.std() + 1e-8)


def clip(x: Tensor, low: float, high: float) -> Tensor:
    """With tensors for bounds, so that a compiled loss takes new ones without compiling again."""
    return x.clamp(x.new_ones(()) * low, x.new_ones(()) * high)


def policy_loss(logprobs: Tensor, minibatch: Tensors, args: Args) -> Tensor:
    """The weighted KL of (batch, actions) log-probabilities from the targets, with a clip like PPO's.

    One noisy return can send all of a state's mass to one action, and a network that fits that in full forgets. So a
    state drops out once the actions that should gain have risen by --clip-coef, in log-odds, over those that lose.
    """
    targets, old = minibatch["targets"], minibatch["logprobs"]
    shift = targets - old.exp()
    mass = (shift.abs().sum(-1) / 2).clamp_min(0.01)  # a state with nothing to move stays, to hold the old policy
    risen = (shift * (logprobs - old)).sum(-1) / mass
    return kl_divergence(targets, logprobs, minibatch["weights"] * (risen < args.clip_coef))


def value_loss(values: Tensor, minibatch: Tensors, args: Args) -> Tensor:
    """Half the squared error of (batch,) values, or of the values clipped around the rollout's if that is larger."""
    error = (values - minibatch["returns"]) ** 2
    if args.clip_vloss:
        clipped = minibatch["values"] + clip(values - minibatch["values"], -args.clip_coef, args.clip_coef)
        error = torch.maximum(error, (clipped - minibatch["returns"]) ** 2)
    return 0.5 * error.mean()


def agent_loss(network: Network, minibatch: Tensors, args: Args) -> tuple[Tensor, Tensors]:
    """The loss to minimise and the terms to log. A term added here reaches metrics.csv and TensorBoard."""
    logits, values, scores = network(minibatch["frames"])
    logprobs, old = logits.log_softmax(-1), minibatch["logprobs"]
    predicted = centred(scores, old).gather(-1, minibatch["actions"][:, None]).squeeze(-1)
    terms = {
        "value_loss": value_loss(values, minibatch, args),
        "advantage_loss": F.mse_loss(predicted, minibatch["estimates"]),
        "policy_loss": policy_loss(logprobs, minibatch, args),
        "entropy": -(logprobs.exp() * logprobs).sum(-1).mean(),
        "approx_kl": kl_divergence(old.exp(), logprobs),
    }
    loss = terms["policy_loss"] + args.vf_coef * terms["value_loss"] + args.adv_coef * terms["advantage_loss"]
    return loss, detached(loss=loss, **terms)


# ---------------------------------------------------------------------------------------------------------- update


def detached(**terms: Tensor) -> Tensors:
    return {name: term.detach() for name, term in terms.items()}


def minibatches(batch: Tensors, args: Args) -> Iterator[Tensors]:
    """One epoch: every (step, env) of the batch once, in random order."""
    order = torch.randperm(args.num_steps * args.num_envs, device=batch["frames"].device)
    for indices in show_if_slow(order.tensor_split(args.num_minibatches), "epoch"):
        steps, envs = indices // args.num_envs, indices % args.num_envs
        yield {name: tensor[steps, envs] for name, tensor in batch.items()}


def optimizer_step(optimizer: torch.optim.Optimizer, iteration: int, args: Args) -> Tensor:
    """Clip, apply and clear the gradients of the optimizer's parameters. Returns their norm before clipping."""
    for group in optimizer.param_groups:  # a group with a rate of its own keeps it, annealed in proportion
        group["lr"] = group.setdefault("share", group["lr"] / args.learning_rate) * learning_rate(iteration, args)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    norm = nn.utils.clip_grad_norm_(parameters, args.max_grad_norm)
    optimizer.step()
    optimizer.zero_grad()
    return norm


def learning_rate(iteration: int, args: Args) -> float:
    return args.learning_rate * (1 - (iteration - 1) / num_iterations(args) if args.anneal_lr else 1)


def update(agent: Agent, batch: Tensors, loss_fn: Callable, iteration: int, args: Args) -> dict[str, float]:
    """PPO's epochs on `loss_fn`, which is agent_loss."""
    history = []
    for _ in range(args.update_epochs):
        for minibatch in minibatches(batch, args):
            loss, terms = loss_fn(agent.network, minibatch, args)
            loss.backward()
            history.append({**terms, "grad_norm": optimizer_step(agent.optimizers[0], iteration, args)})
        if args.target_kl is not None and history[-1]["approx_kl"] > args.target_kl:
            break
    return average(history)


# ----------------------------------------------------------------------------------------------------------- train


def train(args: Args) -> None:
    with Run(args, f"{args.algo.upper()}, delta {args.delta:g}") as run:
        agent = Agent(args, 1, run.device)
        agent.add_optimizer(agent.network)
        cost = make_cost(agent.envs.games, args).to(run.device)
        step, loss_fn = compiled(policy_step, args, graph=True), compiled(agent_loss, args)
        for iteration in run.iterations(agent):
            batch, episodes = collect_rollout(agent, step, args)
            solution = add_targets(batch, cost, args)
            losses = update(agent, batch, loss_fn, iteration, args)
            terms = losses | solution | movement(agent.network, batch, cost, args)
            run.log(agent, batch, episodes, terms)


# ========================================================================================================== support
# The algorithm ends here, and you can stop reading. Nothing below needs to change when you edit it.
# It is the same in every Procgen script: envs, the GPU's code, settings, checkpoints, logs and the command line.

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


def show_if_slow(items: Any, name: str) -> tqdm:
    return tqdm(items, desc=name, leave=False, delay=2, disable=None)


def seed_everything(*keys: int) -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(derive_seed(*keys))


def derive_seed(*keys: int) -> int:
    """An independent seed for each tuple of keys, below 2^31."""
    return int(np.random.SeedSequence(keys[0], spawn_key=keys[1:]).generate_state(1)[0] >> 1)


def num_iterations(args: Args) -> int:
    return args.total_timesteps // (args.num_envs * args.num_steps)


def average(history: list[Tensors]) -> dict[str, float]:
    """Each term's mean over the minibatches that have it. This is where an update waits for the GPU."""
    names = list(dict.fromkeys(itertools.chain(*history)))
    means = torch.stack([torch.stack([terms[name] for terms in history if name in terms]).mean() for name in names])
    return dict(zip(names, means.tolist()))


# ------------------------------------------------------------------------------------------------------------ games


def is_gymnasium(env_id: str) -> bool:
    return bool(re.search(r"(?i):|-v\d+$", env_id))


def make_games(args: Args, *groups: tuple[int, int, int, int], **options: Any) -> Any:
    """Envs that step together. Each group is (envs, seed, first level, number of levels)."""
    if is_gymnasium(args.env_id):
        return GymnasiumGames(args, *groups)
    options |= {"env_name": args.env_id, "distribution_mode": args.distribution_mode}
    cores = len(os.sched_getaffinity(0)) if torch.cuda.is_initialized() else torch.get_num_threads()
    threads = min(cores, 16) if torch.cuda.is_initialized() or cores > 4 else 0  # or they fight torch's, which spin
    try:
        games = ProcgenGym3Env(sum(group[0] for group in groups), rand_seed=0, **{"num_threads": threads} | options)
    except OSError as error:
        raise RunError(f"Procgen cannot load: {error}. Fix: sudo apt-get install libgl1 libglib2.0-0") from error
    # A game's state holds its range of levels, so one Procgen instance can step all the groups.
    parts = (ProcgenGym3Env(n, rand_seed=s, start_level=a, num_levels=b, **options) for n, s, a, b in groups if n)
    games.set_state([state for part in parts for state in part.get_state()])
    return games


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


def as_pixels(frames: Any, args: Args) -> np.ndarray:
    """Frames as the env gives them, to (..., height, width, colours) in 0..255. A stack becomes more colours."""
    frames, shape, most = np.asarray(frames), args.frame_shape, args.frame_max or 255
    if frames.shape[-len(shape) :] != shape or frames.dtype.kind == "f" or frames.min() < 0 or frames.max() > most:
        given = f"{frames.dtype} from {frames.min():g} to {frames.max():g}, shaped {frames.shape}"
        raise RunError(f"frames of {args.env_id} must be whole numbers from 0 to {most}, shaped {shape}, not {given}")
    if len(shape) == 4:  # (stack, height, width, colours)
        frames = np.concatenate(list(np.moveaxis(frames, -4, 0)), -1)
    elif len(shape) == 2 or shape[0] < shape[2]:  # no axis for colours, or the first
        frames = frames[..., None] if len(shape) == 2 else np.moveaxis(frames, -3, -1)
    return (frames if most == 255 else frames * (255 / most) + 0.5).astype(np.uint8)


class GymnasiumGames:
    """Gymnasium envs with Procgen's interface. A level is the seed given to reset.

    A game's state is its range of levels, the number of its episode and the actions since, which set_state replays.
    """

    def __init__(self, args: Args, *groups: tuple[int, int, int, int]) -> None:
        self.args, stack = args, contextlib.ExitStack()
        self.close = weakref.finalize(self, stack.close)
        self.games: list[dict] = [
            {"levels": [start, count] if count else [0, 2**31 - 1], "key": [seed, i], "episode": 0}
            for num, seed, start, count in groups
            for i in range(num)
        ]
        limit = args.max_episode_steps or gym.spec(args.env_id.rpartition(":")[2]).max_episode_steps or 27_000
        self.envs: list[Any] = [stack.enter_context(gym.make(args.env_id, limit)) for _ in self.games]
        frames, actions = self.envs[0].observation_space, self.envs[0].action_space
        images = isinstance(frames, gym.spaces.Box) and frames.dtype == np.uint8 and 2 <= len(frames.shape) <= 4
        require(images, f"{args.env_id} gives {frames!s:.80}. Wrap it to give uint8 images, or stacks of them.")
        require(isinstance(actions, gym.spaces.Discrete), f"{args.env_id} takes {actions}. Wrap it to take Discrete.")
        args.frame_shape, args.frame_max = frames.shape, args.frame_max or int(frames.high.max())
        args.num_actions, args.first_action = int(actions.n), int(actions.start)
        self.frames = np.stack([self.start(i) for i in range(len(self.games))])
        self.rewards, self.first = np.zeros(len(self.games), np.float32), np.ones(len(self.games), bool)
        self.cut_off: list[tuple[int, np.ndarray]] = []  # the envs that have just met a time limit, with last frames

    def start(self, i: int, skip: int = 0) -> np.ndarray:
        game = self.games[i]
        game["episode"], game["actions"], (lowest, count) = game["episode"] + skip, [], game["levels"]
        frame, _ = self.envs[i].reset(seed=lowest + derive_seed(*game["key"], game["episode"]) % count)
        return as_pixels(frame, self.args)

    def step(self, i: int, action: int) -> None:
        frame, self.rewards[i], terminated, truncated, _ = self.envs[i].step(action)
        self.games[i]["actions"].append(action)
        self.first[i], frame = terminated or truncated, as_pixels(frame, self.args)
        self.cut_off += [(i, frame)] if truncated and not terminated else []
        self.frames[i] = self.start(i, skip=1) if self.first[i] else frame

    def observe(self) -> tuple[np.ndarray, dict[str, Any], np.ndarray]:
        return self.rewards.copy(), {"rgb": self.frames.copy(), "cut_off": self.cut_off}, self.first.copy()

    def act(self, actions: np.ndarray) -> None:
        self.cut_off = []
        for i, action in enumerate((actions + self.args.first_action).tolist()):
            self.step(i, action)

    def get_state(self) -> list[bytes]:
        return [json.dumps([game, zlib.crc32(x.tobytes())]).encode() for game, x in zip(self.games, self.frames)]

    def set_state(self, states: list[bytes]) -> None:
        for i, state in enumerate(states):
            self.games[i] = json.loads(state)[0]
            actions, self.frames[i] = self.games[i]["actions"], self.start(i)
            for action in actions:
                self.step(i, action)
        if self.get_state() != states:
            say(f"warning: {self.args.env_id} does not repeat itself from its seed, so resuming is not exact")


# ---------------------------------------------------------------------------------------------------- compiled code


class PaddedConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cuda and torch.compiler.is_compiling()):
            return super().forward(x)
        zeros = (0, 8 - x.shape[1])  # cuDNN's fast kernels need eight channels
        x, weight = (F.pad(t.permute(0, 2, 3, 1), zeros).permute(0, 3, 1, 2) for t in (x, self.weight))
        return self._conv_forward(x, weight, self.bias)


class CompiledPool(torch.autograd.Function):
    """Each pixel gathers its gradient from the windows that it won. torch.compile's own atomics do not repeat."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, size: int, stride: int, padding: int) -> Tensor:
        pooled, indices = F.max_pool2d(x, size, stride, padding, return_indices=True)
        ctx.save_for_backward(indices)
        ctx.sizes = size, stride, padding, *x.shape[2:]
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        size, stride, padding, height, width = ctx.sizes
        gradient, winners = gradient.permute(0, 2, 3, 1), ctx.saved_tensors[0].permute(0, 2, 3, 1)
        y, x = torch.arange(height, device=gradient.device)[:, None], torch.arange(width, device=gradient.device)
        total: Any = 0
        for up, left in itertools.product(range(math.ceil(size / stride)), repeat=2):
            i, j = (y + padding) // stride - up, (x + padding) // stride - left
            row, column = i.clamp(0, gradient.shape[1] - 1), j.clamp(0, gradient.shape[2] - 1)
            won = (winners[:, row, column] == (y * width + x)[..., None]) & ((i == row) & (j == column))[..., None]
            total = total + torch.where(won, gradient[:, row, column], 0)
        return total.permute(0, 3, 1, 2), None, None, None


class MaxPool(nn.MaxPool2d):
    """nn.MaxPool2d, with a backward pass of our own when it is compiled."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() and x.requires_grad:
            return CompiledPool.apply(x, self.kernel_size, self.stride, self.padding)
        return super().forward(x)


def tune_layer(layer: nn.Module) -> None:
    """Give a stock layer the form that compiles best. What it computes stays the same."""
    if type(layer) is nn.Conv2d and layer.in_channels < 8 and layer.groups == 1:
        layer.__class__ = PaddedConv
    elif repr(layer) == repr(nn.MaxPool2d(3, 2, 1)):
        layer.__class__ = MaxPool


def compiled(function: Callable, args: Args, graph: bool = False) -> Callable:
    """A Python number that changes, as under annealing, becomes an input of the compiled code."""
    if not args.compile:
        return function
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # the heads are meant to stay in fp32
    function = torch.compile(function, fullgraph=True)
    # Some operations take only constants, and compile again for each. That must not end the run.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = sys.maxsize
    return replayed(function, args.num_steps + 1) if graph and torch.cuda.is_initialized() else function


def replayed(step: Callable, every: int) -> Callable:
    """`step` as a CUDA graph, recorded anew for each rollout since a graph freezes the Python values that it read."""
    stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
    graphs: dict[tuple, tuple] = {}
    calls: Counter[tuple] = Counter()

    def call(*inputs: Any, **options: Any) -> Any:
        recordable = all(isinstance(x, nn.Module) or isinstance(x, Tensor) and x.is_cuda for x in inputs)
        if options or not recordable or torch.is_grad_enabled():
            return step(*inputs, **options)
        key = tuple(x.shape if isinstance(x, Tensor) else id(x) for x in inputs)
        if calls[key] % every == 0:
            graph, held = torch.cuda.CUDAGraph(), [x.clone() if isinstance(x, Tensor) else x for x in inputs]
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):  # torch.cuda.graph would also empty the allocator's cache
                step(*held)  # compiles, if need be
                graph.capture_begin(pool)
                outputs = step(*held)
                graph.capture_end()
            torch.cuda.current_stream().wait_stream(stream)
            graphs[key] = graph, held, outputs
        calls[key] += 1
        graph, held, outputs = graphs[key]
        for place, x in zip(held, inputs):
            if isinstance(x, Tensor):
                place.copy_(x)
        graph.replay()
        return outputs

    return call


# --------------------------------------------------------------------------------------------------------- settings

SETTINGS = TypeAdapter(Args)
FREE_SETTINGS = {  # these may change when a run resumes
    *("exp_name", "torch_deterministic", "cuda", "track", "wandb_project_name", "wandb_entity", "capture_video"),
    *("run_dir", "resume", "checkpoint_interval", "keep_every", "stop_on_collapse", "total_timesteps", "bf16"),
    *("compile", "frame_shape", "frame_max", "num_actions", "first_action"),
}
GAMES_WITH_MODE = {
    "extreme": ["chaser", "dodgeball", "leaper", "starpilot"],
    "memory": ["caveflyer", "dodgeball", "heist", "jumper", "maze", "miner"],
}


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
    """Tidy the env's name, and refuse settings that cannot work. Procgen would abort the process on some."""
    restored(stored(args))
    name = re.sub(r"(?i)^(procgen:)?procgen-(\w+)-v0$", r"\2", args.env_id.strip())  # the game's name in gym
    args.env_id, size = registered_id(name) if is_gymnasium(name) else name.lower(), args.num_envs * args.num_steps
    games, batch = GAMES_WITH_MODE.get(args.distribution_mode, ENV_NAMES), f"--num-envs x --num-steps = {size:,} steps"
    known = f"one of Procgen's games with --distribution-mode {args.distribution_mode}: {', '.join(games)}"
    require(is_gymnasium(name) or args.env_id in games, f"--env-id {name!r} is neither module:Name-v0 nor {known}")
    require(is_gymnasium(name) or not args.max_episode_steps, "--max-episode-steps is not for Procgen's games")
    require(args.start_level + args.num_levels < 2**31, "--start-level + --num-levels must be below 2^31")
    require(args.num_envs + args.num_test_envs <= 16_384, "--num-envs + --num-test-envs must be at most 16,384")
    require(args.encoder_width <= 64, "--encoder-width must be at most 64")
    require(size >= args.num_minibatches * (1 + args.norm_adv), f"{batch} cannot fill that --num-minibatches")
    require(size <= args.total_timesteps, f"--total-timesteps is less than one iteration: {batch}")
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


def prepare(args: Args) -> torch.device:
    """Check the settings, choose the device and settle the switches that depend on it."""
    validate(args)
    cuda = (device := choose_device(args.cuda)).type == "cuda"
    modern = cuda and torch.cuda.get_device_capability() >= (8, 0)  # older cards have neither bf16 nor Triton
    args.compile = modern if args.compile is None else args.compile
    if args.bf16 is None:  # emulated bf16 is far slower than fp32
        args.bf16 = modern if cuda else torch.cpu._is_avx512_bf16_supported()
    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.backends.cudnn.benchmark = not args.torch_deterministic
    torch.backends.cudnn.allow_tf32 = False  # so that fp32 is fp32
    if not cuda and sys.platform == "linux":
        for option, value in ((-4, 0), (-1, -1)):  # M_MMAP_MAX, M_TRIM_THRESHOLD: fresh pages cost more than the maths
            ctypes.CDLL(None).mallopt(option, value)
    return device


# ------------------------------------------------------------------------------------------------------ checkpoints

FORMAT_VERSION = 3
# Formats 1 and 2 had these speed switches, and these hashes are of our scripts that wrote them.
GONE = "channels_last|uint8_frames|fused_adam|reuse_memory|pin_memory|env_groups|env_threads|cuda_graphs|blocked_layout"
RELEASED = """571f4daa b6c7549a fae6ce2e 3df3cf1f 941ef86e ce0aa03e 8a5cb639 f9d26db8 e74aadd9 e666230b a35cc6a7
5bcf17f9 4efca500 4fd4fb57 75c89030 b7b53814 f313521c 4d38df27 4238145b bc4297cf 5a0098d8 59476eb6 1c32e7b7 91ea9663"""


def upgrade(config: dict[str, Any]) -> dict[str, Any]:
    """The config of a run of format 1 or 2, as today's. Such a run keeps the defaults that it began with."""
    if config["format_version"] >= 3 or "distribution_mode" not in config["settings"]:
        return config
    dual = {"attack_coef": 0.0, "attack_divergence": "kl", "update_order": "alternate", "train_peer": False}
    own: dict[str, dict] = {"ppo_dualadv": dual, "daac": {"relu_skip": False}}
    old = own.get(config["algorithm"], {}) | {"frame_max": 255}
    if config.get("first_format_version", config["format_version"]) == 1:
        old |= {"encoder_init": "pytorch", "reward_gamma": 1.0}
    settings = old | {name: x for name, x in config["settings"].items() if not re.fullmatch(GONE, name)}
    settings["bf16"] = settings["bf16"] and None  # these were stored as the machine had settled them
    settings["compile"] = None if settings["compile"] or config["device"] == "cpu" else False
    return config | {"settings": settings, "old_defaults": old}


def old_defaults(config: dict[str, Any]) -> str:
    kept = {name: x for name, x in config.get("old_defaults", {}).items() if x == config["settings"].get(name)}
    return ", ".join(f"{name} {x}" for name, x in kept.items() if name != "frame_max")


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
        version, state["config"] = state["config"]["format_version"], upgrade(state["config"])
    except Exception as error:
        raise RunError(f"{path} is damaged or not one of our checkpoints ({error!r:.80}). It is untouched.") from error
    require(version <= FORMAT_VERSION, f"{path} has format {version}, which needs a newer version of this script")
    steps = ", ".join(map(str, sorted({*kept, state["global_step"]})))
    require(step in (None, state["global_step"]), f"{folder} kept no network at step {step}, only at: {steps}")
    if version < 3:
        first_script = [hashlib.sha256(copy.read_bytes()).hexdigest() for copy in folder.glob("script.py")]
        state["config"].setdefault("script_versions", first_script)
        for agent in (agent for agent in state.get("agents", []) if "envs" in agent):
            arrays = {k: {"numpy": x} if torch.is_tensor(x) else x for k, x in agent["envs"].pop("statistics").items()}
            agent |= {"envs": agent["envs"] | arrays, "optimizers": [{"state": x} for x in agent["optimizers"]]}
    return state


def snapshot(value: Any) -> Any:
    """A copy on the CPU, of types that torch.load reads without running code."""
    if isinstance(value, Agent | Envs):
        own = {name: x for name, x in vars(value).items() if name not in ("args", "device") and name[0] != "_"}
        return snapshot({name: x for name, x in own.items() if hasattr(x, "state_dict") or not callable(x)})
    if isinstance(value, ProcgenGym3Env | GymnasiumGames):
        return [torch.frombuffer(bytearray(state), dtype=torch.uint8) for state in value.get_state()]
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
    if isinstance(value, Agent | Envs):
        vars(value).update(restore(vars(value), saved, device))
    elif isinstance(value, ProcgenGym3Env | GymnasiumGames):
        value.set_state([state.numpy().tobytes() for state in saved])
    elif isinstance(value, torch.optim.Optimizer):
        value.load_state_dict(value.state_dict() | saved)
        for weight, moments in value.state.items():  # fused kernels assume that a moment is laid out like its weight
            alike = {k: x for k, x in moments.items() if torch.is_tensor(x) and x.dim() == weight.dim() == 4}
            moments |= {k: torch.empty_like(weight).copy_(x) for k, x in alike.items() if x.shape == weight.shape}
    elif hasattr(value, "load_state_dict"):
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
def fingerprint(network: nn.Module, args: Args, device: Any) -> Tensor:
    """The logits for two fixed frames, in fp32. Other code gives others from the same weights."""
    frames = np.random.RandomState(0).randint((args.frame_max or 255) + 1, size=(2, *args.frame_shape))
    modes, bf16, args.bf16 = {part: part.training for part in network.modules()}, args.bf16, False
    logits = torch.tensor(math.nan)  # if the network is random, or takes more than frames
    with contextlib.suppress(TypeError):
        first, again = (network.eval()(torch.tensor(as_pixels(frames, args), device=device))[0] for _ in range(2))
        logits = first.cpu() if first.allclose(again) else logits
    args.bf16 = bf16
    for part, mode in modes.items():
        part.training = mode
    return logits


def load_policy(run_dir: str | Path, step: int | None = None, agent: int = 1) -> Callable[..., np.ndarray]:
    """The trained policy of a run folder, at its last step or at one that --keep-every kept. It runs on the CPU.

    policy(frames) samples one of the env's actions for a frame as the env gives it, or for each of a batch.
    policy(frames, greedy=True) takes the likeliest. policy.network is the Network.
    """
    state = read_run(run_dir, step)
    config, problem = state["config"], f"the run has another network. Use its own script, {Path(run_dir, 'script.py')}"
    args = replace(saved_args(config), bf16=False)
    require(1 <= agent <= len(state["agents"]), f"{run_dir} has {len(state['agents'])} agent(s), so no agent {agent}")
    if "fingerprints" not in state:  # formats 1 and 2 have neither those nor the spaces
        stock = all(version[:8] in RELEASED for version in config["script_versions"])
        require(stock and Path(__file__).stem == f"{ALGORITHM}_procgen", problem)
        validate(args)
        make_games(args, (1, 0, 0, 0)).close()
    load_weights(network := Network(args).eval().requires_grad_(False), state["agents"][agent - 1]["network"], problem)
    for saved in state.get("fingerprints", [])[agent - 1 : agent]:
        alike = (fingerprint(network, args, "cpu") - saved).norm() <= 1e-3 * saved.norm()
        require(alike or saved.isnan().all() and config["script_versions"][-1] == VERSION, problem)

    def policy(frames: Any, greedy: bool = False) -> np.ndarray:
        pixels = torch.from_numpy(as_pixels(frames, args))
        logits = network(pixels.reshape(-1, *pixels.shape[-3:]))[0]
        actions = logits.argmax(-1) if greedy else torch.distributions.Categorical(logits=logits).sample()
        return (actions + args.first_action).reshape(pixels.shape[:-3]).numpy()

    policy.network = network  # type: ignore[attr-defined]
    return policy


# --------------------------------------------------------------------------------------------------- the run folder

CHARTS = {"train_return": "episodic_return", "train_length": "episodic_length", "sps": "SPS"}  # CleanRL's names
CHARTS |= {name: name for name in "train_episodes test_return test_episodes learning_rate elapsed_seconds".split()}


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


def sign_of_collapse(rows: list[dict[str, Any]]) -> str | None:
    """From one agent's rows of metrics.csv: has its policy lost half of what it won, or turned rigid on no gain?"""
    returns = [float(row["train_return"]) for row in rows if float(row["train_episodes"])]
    if len(returns) < 3 * (window := max(5, len(returns) // 20)):
        return None
    means = np.convolve(returns, np.ones(window) / window, "valid")
    noise = np.median(np.abs(np.diff(returns, 2))) / 1.65 / math.sqrt(window)  # of one mean
    best, gain = means.max(), means.max() - means[: means.argmax() + 1].min()
    if gain > 7 * noise and best - means[-1] > max(gain / 2, abs(best) / 2, 7 * noise):
        return f"its train return fell from {best:.2f} to {means[-1]:.2f}"
    entropies = [float(row.get("entropy", "nan") or 0) for row in (rows[0], *rows[-window:])]
    if entropies[0] > 0.5 and max(entropies[1:]) < 0.1 and means[-1] - min(returns[0], means.min()) <= 4 * noise:
        return f"its entropy fell to {entropies[-1]:.3f}, and its train return has not risen"
    return None


def summary(rows: list[dict[str, Any]]) -> str:
    """Means over these rows of metrics.csv. A return is a mean over episodes."""
    parts = [] if any(float(row["train_episodes"]) for row in rows) else ["no episode ended"]
    for name in ("train_return", "test_return", "entropy", "kl_own", "kl_other"):
        weight = name.replace("return", "episodes") if "return" in name else ""
        if pairs := [(float(row[name]), float(row.get(weight, 1))) for row in rows if row.get(name) not in (None, "")]:
            parts.append(
                f"{name.removesuffix('_return')} {sum(x * n for x, n in pairs) / sum(n for _, n in pairs):.3g}"
            )
    return ", ".join(parts)


class Run(contextlib.ExitStack):
    """A run folder. It keeps the state after each iteration in memory, and saves that however training ends."""

    def __init__(self, args: Args, loss: str) -> None:
        super().__init__()
        self.typed = {"bf16": args.bf16, "compile": args.compile}  # what the machine settles may change, so is not kept
        self.args, self.device, self.size = args, prepare(args), args.num_envs * args.num_steps
        self.progress: dict[str, Any] = {"iteration": 0, "seconds": 0.0, "cpu_seconds": 0.0, "metrics": ""}
        commit = subprocess.getoutput(f"git -C {shlex.quote(str(Path(__file__).parent))} rev-parse HEAD")
        packages = {name: importlib.metadata.version(name) for name in ("torch", "numpy", "gym3", "gymnasium")}
        packages |= {"python": sys.version.split()[0], "procgen": sys.modules["procgen"].__version__.strip()}
        self.config: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "algorithm": ALGORITHM,
            "loss": loss,
            "run_id": os.urandom(16).hex(),
            "started": time.time(),
            "defaults": stored(Args()),
            "script": Path(__file__).name,
            "script_versions": [VERSION],
            "versions": packages,
            "device": torch.cuda.get_device_name() if self.device.type == "cuda" else "cpu",
            "path": ("bf16" if args.bf16 else "fp32") + (", compiled" if args.compile else ", not compiled"),
            "git_commit": commit if commit.isalnum() else None,
        }

    def open(self) -> dict[str, Any] | None:
        """Take the folder, and bring the agents to its checkpoint, which is returned if it has trained anything."""
        args, saved = self.args, read_run(self.args.run_dir or "") if has_checkpoint(self.args.run_dir) else None
        if args.init_from is not None and not (saved and saved["iteration"]):
            self.start_from(read_run(args.init_from), f"--init-from {args.init_from} does not fit this script")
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
        for agent, state in zip(self.agents, saved["agents"], strict=True):
            load_weights(agent.network, state["network"], f"{self.dir} does not fit this script")
            restore(agent, state, self.device)
        self.config |= {name: old[name] for name in ("run_id", "started", "old_defaults") if name in old}
        self.config["script_versions"][:0] = set(old["script_versions"]) - set(self.config["script_versions"])
        self.progress = {name: saved.get(name, start) for name, start in self.progress.items()}
        vars(args).update(restore(None, saved.get("annealed", {}), self.device))
        return saved

    def start_from(self, source: dict[str, Any], problem: str) -> None:
        require("agents" in source, f"{problem} (it is a run of {source['config']['algorithm']})")
        for agent, saved in zip(self.agents, itertools.cycle(source["agents"])):
            for name in (name for name in saved if isinstance(getattr(agent, name, None), nn.Module)):
                load_weights(getattr(agent, name), saved[name], problem)
        block = source["config"]["settings"].get("relu_skip")
        require(block == vars(self.args).get("relu_skip"), f"{problem} (it has --{'' if block else 'no-'}relu-skip)")

    def iterations(self, *agents: Agent) -> Iterator[int]:
        """The iterations still to do, counted from 1. Each is seeded afresh, so no generator needs saving."""
        args, size, last = self.args, self.size, num_iterations(self.args)
        self.agents, self.first, self.config["settings"] = agents, dict(vars(args)), stored(args) | self.typed
        for agent in agents:
            self.callback(agent.envs.games.close)
        saved, done = self.open(), self.progress["iteration"]
        self.rows: list[dict[str, Any]] = list(csv.DictReader(io.StringIO(self.progress["metrics"])))
        if saved:
            write_files(self.dir, saved)
            self.check_collapse()
        if done >= last:
            return say(f"{self.dir} is finished. A larger --total-timesteps extends it.")
        say(f"Loss: {self.config['loss']}\nDevice: {self.config['device']}, {self.config['path']}")
        say(f"Run folder: {self.dir}" + f" (resuming from step {done * size:,})" * (done > 0))
        if old := old_defaults(self.config):
            say(f"This run keeps the loss and the other defaults that it began with: {old}")
        self.snapshot(save=True)
        write_files(self.dir, self.state)
        self.start_curves()
        self.push(self.finish)
        bar = self.enter_context(tqdm(total=last * size, initial=done * size, unit=" steps", unit_scale=True))
        self.clock = np.array([time.monotonic(), time.process_time()])
        for iteration in range(done + 1, last + 1):
            seed_everything(args.seed, iteration)
            self.iteration, logged = iteration, len(self.rows)
            yield iteration
            self.write_rows(self.rows[logged:])
            if args.keep_every and iteration * size % args.keep_every < size:
                kept = {name: self.state[name] for name in ("config", "global_step", "fingerprints")}
                kept["agents"] = [{"network": agent["network"]} for agent in self.state["agents"]]
                write_atomically(self.dir / "networks" / f"{iteration * size}.pt", kept)
            bar.set_postfix_str(summary(self.rows[-4 * len(agents) :]), refresh=False)
            bar.update(size)
            self.check_collapse()

    def start_curves(self) -> None:
        args, purge = self.args, self.state["global_step"] + 1
        self.writer = self.enter_context(SummaryWriter(str(self.dir), purge_step=purge, flush_secs=10))
        if args.track:
            import wandb

            run = {"name": self.dir.name, "id": self.config["run_id"], "config": self.config["settings"]}
            wandb.init(entity=args.wandb_entity, project=args.wandb_project_name, dir=self.dir, resume="allow", **run)
            self.push(lambda failure, *_: wandb.finish(exit_code=int(failure is not None)))
            wandb.define_metric("*", step_metric="global_step")

    def log(self, agent: Agent, batch: Tensors, episodes: dict[str, Any], losses: dict[str, Any]) -> None:
        args, step, number = self.args, self.iteration * self.size, agent.number
        losses = {name: x.item() if isinstance(x, Tensor) else x for name, x in losses.items()}
        broken = ", ".join(name for name, x in losses.items() if x is not None and not math.isfinite(x))
        require(not broken, f"training diverged: agent {number} has a non-finite {broken} at step {step:,}")
        variance, residual = (tensor.var(correction=0).item() for tensor in (batch["returns"], batch["advantages"]))
        row = {"global_step": step, "agent": number, **episodes, **losses}
        row["explained_variance"] = 1 - residual / variance if variance else None
        self.rows.append(row | {"learning_rate": learning_rate(self.iteration, args)})
        if args.capture_video and self.iteration in (round(self.iteration ** (1 / 3)) ** 3, num_iterations(args)):
            frames, zoom = batch["frames"][:, 0].cpu().numpy(), max(1, 256 // max(batch["frames"].shape[2:4]))
            frames = frames[..., [0, 1, 2] if frames.shape[-1] == 3 else [-1] * 3].repeat(zoom, 1).repeat(zoom, 2)
            gif = imageio.imwrite("<bytes>", frames, extension=".gif", is_batch=True, duration=70, loop=0)
            write_atomically(path := self.dir / f"agent{number}-step{step}.gif", gif)
            if wandb := args.track and sys.modules["wandb"]:
                wandb.log({"global_step": step, f"videos/agent{number}": wandb.Video(str(path), format="gif")})

    def write_rows(self, rows: list[dict[str, Any]]) -> None:
        own, start, self.clock = self.progress, self.clock, np.array([time.monotonic(), time.process_time()])
        seconds, cpu_seconds = (self.clock - start).tolist()
        own |= {"seconds": own["seconds"] + seconds, "cpu_seconds": own["cpu_seconds"] + cpu_seconds}
        for row in rows:
            row |= {"sps": round(self.size / seconds, 1), "elapsed_seconds": round(own["seconds"], 2)}
        before, own["iteration"] = own["metrics"], self.iteration
        own["metrics"] = extend_csv(before, rows)
        due = time.monotonic() - self.saved_at >= self.args.checkpoint_interval
        self.snapshot(save=due or self.iteration == num_iterations(self.args))
        with open(self.dir / "metrics.csv", "ab" if own["metrics"].startswith(before) else "wb") as file:
            file.write(own["metrics"].removeprefix(before).encode())
        for row in rows:
            prefix, step = f"agent{row['agent']}/" * (row["agent"] > 1), row["global_step"]
            tags = {k: f"charts/{CHARTS[k]}" if k in CHARTS else f"losses/{k}" for k in list(row)[2:]}
            scalars = {prefix + tag: float(row[name]) for name, tag in tags.items() if row[name] is not None}
            for tag, value in scalars.items():
                self.writer.add_scalar(tag, value, step)
            if self.args.track:
                sys.modules["wandb"].log({"global_step": step, **scalars})

    def check_collapse(self) -> None:
        for number in (agent.number for agent in self.agents if self.args.stop_on_collapse):
            sign = sign_of_collapse([row for row in self.rows if int(row["agent"]) == number])
            require(not sign, f"the policy of agent {number} has collapsed: {sign}. --no-stop-on-collapse goes on.")

    def snapshot(self, save: bool) -> None:
        self.state: dict[str, Any] = self.progress | {
            "config": self.config,
            "script": SOURCE,
            "global_step": self.progress["iteration"] * self.size,
            "annealed": snapshot({name: x for name, x in vars(self.args).items() if x is not self.first.get(name)}),
            "agents": snapshot(self.agents),
            "fingerprints": [fingerprint(agent.network, self.args, self.device) for agent in self.agents],
        }
        if save:
            write_atomically(self.dir / "checkpoint.pt", self.state)
            self.saved_at = time.monotonic()

    def finish(self, failure: Any, *_: Any) -> None:
        step, folder = self.state["global_step"], shlex.quote(str(self.dir))
        if failure:
            write_atomically(self.dir / "checkpoint.pt", self.state)
            return say(f"Saved step {step:,}. To go on from there, use --resume {folder}")
        results = summary([row for row in self.rows if int(row["global_step"]) > 0.9 * step])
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
    """With --resume, the run's settings take the place of the defaults. With its --run-dir, its own defaults do."""
    (registry := tyro.constructors.ConstructorRegistry()).primitive_rule(flag_reader)
    args = tyro.cli(Args, args=argv, description=__doc__, registry=registry)
    if args.resume is None and not has_checkpoint(args.run_dir):
        return args
    config = read_run(folder := args.resume or args.run_dir or "")["config"]
    require(local_folder(args.run_dir or folder) == local_folder(folder), "--resume takes no other --run-dir")
    default = replace(saved_args(config), run_dir=folder) if args.resume else restored(config.get("old_defaults", {}))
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
            sys.exit("error: out of memory. Lower --num-envs, --num-steps or --encoder-width; raise --num-minibatches.")
        if isinstance(error, torch._dynamo.exc.ShortenTraceback):
            sys.exit(f"error: compiling failed: {error!r:.200}. Run `make gpu-check`, or pass --no-compile.")
        raise


if __name__ == "__main__":
    main()
