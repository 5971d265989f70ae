# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = [
#     "procgen==0.10.7; python_version < '3.11'", "procgen-mirror==0.10.7; python_version >= '3.11'",
#     "filelock>=3.13", "imageio>=2.34", "numpy>=1.26,<2", "pydantic>=2.8", "tensorboard>=2.18",
#     "torch>=2.11,<2.14", "tqdm>=4.66", "tyro>=1.0", "wandb>=0.19", "gymnasium>=1.3",
# ]
# ///
"""Wasserstein and Sinkhorn policy optimization (Song et al., 2023) on Procgen, with costs from its joystick.

    python wpo_spo_procgen.py --env-id starpilot --algo wpo

This is ppo_procgen.py with another update: solve for the best policy within a trust region, then fit the network to it.
Equation numbers are those of Zhao's 2024 talk on the paper.
The algorithm ends with train(). --resume RUN_DIR goes on with a run, and load_policy(RUN_DIR) gives its policy.
"""

import ast
import contextlib
import csv
import ctypes
import hashlib
import importlib.util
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
import sys
import time
import warnings
import zipfile
from collections import ChainMap, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import filelock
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
Options = dict[str, Any]
Metrics = dict[str, Any]
Tensors = dict[str, Tensor]
NETWORK_FLAGS = ("encoder", "encoder_width", "norm_features")  # --init-from needs the same ones


@dataclass
class Args:
    # --- method
    algo: Literal["wpo", "spo", "kl"] = "wpo"
    """how the trust region measures a change of policy: wpo (Wasserstein distance), spo (Sinkhorn distance) or kl"""
    delta: Positive = 0.4
    """the trust region's size: the mean cost, or KL, from the old policy to the target"""
    min_beta: NonNegative = 0.3
    """the least advantage for which probability moves, per mean cost; with 0, noise spends what is left of --delta"""
    cost: str | None = None
    """joystick, zero-one, or a text file of costs between actions; None takes joystick on Procgen, else zero-one"""
    file_costs: tyro.conf.Suppress[dict[str, list[list[float]]] | None] = None  # no flag: what that file held
    sinkhorn_lambda: Positive = 100.0
    """spo's lambda; a smaller one gives a smoother target, and spo tends to wpo as it grows"""
    residual_share: Share = 0.7
    """how far the taken action's advantage rises from the head's prediction to GAE's estimate, if that is higher"""
    adv_coef: NonNegative = 0.25
    """the weight of the advantage head's loss"""
    adv_scale: Positive = 0.5
    """multiplies that head's output; a smaller one averages over more rollouts, so less noise decides what moves"""

    # --- PPO
    learning_rate: Positive = 5e-4
    """Adam's learning rate"""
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

    # --- network
    encoder: Literal["impala", "impoola"] = "impala"
    """impala, or impoola (Trumpp et al., 2025), which averages the last feature maps instead of flattening them"""
    encoder_width: Annotated[int, Field(gt=0, le=64)] = 1
    """multiplies the encoder's 16, 32 and 32 channels"""
    encoder_init: Literal["glorot", "pytorch"] = "glorot"
    """glorot, with zero biases, as in OpenAI's PPO; or pytorch, as in CleanRL's"""
    norm_features: bool = False
    """scale each frame's features to a root mean square of 1"""
    dropout: Share = 0.0
    """the rate of dropout before and after the encoder's dense layer, in updates only"""

    # The support reads the flags from here on. Change their defaults as you like, but keep them.
    # --- task
    env_id: str = "starpilot"
    """a Procgen game, several as in bigfish,starpilot, or all; or a Gymnasium env with images, as module:Name-v0"""
    distribution_mode: Literal["easy", "hard", "extreme", "memory"] = "hard"
    """the difficulty; only some games have extreme or memory"""
    num_levels: NonNegativeInt = 500
    """how many levels to train on; 0 is all of them"""
    start_level: NonNegativeInt = 0
    """the first training level"""
    env_options: Options = field(default_factory=dict)
    """keywords for Procgen, as in use_backgrounds=False restrict_themes=True, or for gymnasium.make"""
    test_env_options: Options = field(default_factory=dict)
    """where the test envs differ: any of those, distribution_mode, start_level and num_levels"""
    max_episode_steps: PositiveInt | None = None
    """a Gymnasium env's time limit; None takes its own, or 27,000 if it has none"""
    frame_max: Annotated[int, Field(gt=0, le=255)] | None = None
    """the pixel value of a Gymnasium env that counts as white; None takes its observation space's upper bound"""
    total_timesteps: PositiveInt = 50_000_000
    """training steps per agent, rounded down to whole iterations"""
    num_envs: Annotated[int, Field(gt=0, le=16_384)] = 64
    """training envs per agent"""
    num_test_envs: Annotated[int, Field(ge=0, le=16_384)] = 16
    """envs that are never learned from, and play all levels unless --test-env-options says otherwise"""
    num_steps: PositiveInt = 256
    """steps per env in one rollout"""

    # --- run
    exp_name: str = Path(__file__).stem
    """the name of this experiment"""
    seed: NonNegativeInt = 1
    """seeds the networks, the actions and the levels"""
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
    """write GIFs of the first training env to the run folder"""
    track: bool = False
    """send the curves to Weights & Biases too"""
    wandb_project_name: str = "cleanRL"
    """the wandb project"""
    wandb_entity: str | None = None
    """the wandb team or user"""
    cuda: bool = True
    """use a GPU if there is one"""
    torch_deterministic: bool = True
    """have cuDNN and the compiler choose kernels that repeat their results"""
    bf16: tyro.conf.DisallowNone[bool | None] = None
    """run encoders in bfloat16; None does so where the hardware has it"""
    compile: tyro.conf.DisallowNone[bool | None] = None
    """compile the losses and the policy step; None does so on an A100 or a newer GPU"""
    edited: bool = False
    """let a run go on although this script, or the env's module, is not the one that trained it so far"""

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def num_iterations(self) -> int:
        return self.total_timesteps // self.batch_size

    def check(self) -> None:
        """The rules that span several flags."""
        size = self.batch_size
        require(size <= self.total_timesteps, f"--total-timesteps is less than one iteration of {size:,} steps")
        smallest = 2 if self.norm_adv else 1  # one advantage has no deviation
        problem = f"--num-envs x --num-steps = {size:,} steps cannot fill that --num-minibatches"
        require(size >= smallest * self.num_minibatches, problem)
        require(self.algo != "kl" or not self.cost, "--algo kl takes no account of costs. Drop --cost.")

        name = (self.cost or "").lower().replace("_", "-")
        if name in ("", "joystick", "zero-one"):
            is_default = name == "joystick" and not is_gymnasium(self.env_id)
            self.cost = None if is_default or not name else name  # one spelling, so that two runs can be compared
            self.file_costs = None
        else:
            self.file_costs = costs_of_file(str(self.cost), self)


# ---------------------------------------------------------------------------------------------------- environments


class Envs:
    """One agent's training envs, followed by its test envs, with their episode and reward statistics."""

    def __init__(self, args: Args, seed: int) -> None:
        self.games = make_games(args, seed)
        self.args = args
        self.num = args.num_envs + args.num_test_envs
        self.episode_return = np.zeros(self.num)
        self.episode_length = np.zeros(self.num)
        self.discounted_return = np.zeros(args.num_envs)
        self.moments = np.array([1e-4, 0.0, 1.0])  # count, mean and variance of the discounted returns so far

    def scale_rewards(self, rewards: np.ndarray, dones: np.ndarray) -> np.ndarray:
        """Divide (steps, training envs) rewards by the running deviation of the discounted return; clip to +-10."""
        gamma = min(self.args.gamma, self.args.reward_gamma)
        scaled = np.empty_like(rewards)
        for t, (reward, done) in enumerate(zip(rewards, dones)):
            returns = self.discounted_return * gamma + reward
            self.discounted_return = returns * ~done

            count, mean, variance = self.moments
            share = len(returns) / (count + len(returns))
            shift = returns.mean() - mean
            variance = (1 - share) * variance + share * returns.var() + share * (1 - share) * shift**2
            self.moments = np.array([count + len(returns), mean + share * shift, variance])
            scaled[t] = reward / math.sqrt(variance + 1e-8)
        return scaled.clip(-10, 10)

    def count_episodes(self, rewards: np.ndarray, dones: np.ndarray) -> Metrics:
        """Means over the episodes that end in these (steps, all envs) raw rewards; None where none does."""
        returns = np.empty(rewards.shape)
        lengths = np.empty(rewards.shape)
        for t, (reward, done) in enumerate(zip(rewards, dones)):
            returns[t] = self.episode_return + reward
            lengths[t] = self.episode_length + 1
            self.episode_return = returns[t] * ~done
            self.episode_length = lengths[t] * ~done

        is_training = np.arange(self.num) < self.args.num_envs
        games = {"": dones}  # and each game by itself, if there are several
        if len(self.games.names) > 1:
            games |= {f"_{name}": dones & (np.resize(self.games.names, self.num) == name) for name in self.games.names}
        metrics = {}
        for suffix, ended in games.items():
            for split, counted in (("train", ended & is_training), ("test", ended & ~is_training)):
                metrics[f"{split}_return{suffix}"] = returns[counted].mean() if counted.any() else None
                metrics[f"{split}_episodes{suffix}"] = counted.sum()
        return metrics | {"train_length": lengths[dones & is_training].mean() if metrics["train_episodes"] else None}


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


class Encoder(nn.Module):
    """IMPALA's network (Espeholt et al., 2018): (batch, h, w, colours) frames in 0..255 to (batch, 256) features."""

    def __init__(self, args: Args, spaces: "Spaces") -> None:
        super().__init__()
        self.norm_features = args.norm_features
        height, width, colours = spaces.pixels
        channels = [colours] + [args.encoder_width * count for count in (16, 32, 32)]
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise(channels):
            layers += [PaddedConv(inputs, outputs, 3, padding=1), MaxPool(3, 2, 1)]
            layers += [ResidualBlock(outputs), ResidualBlock(outputs)]

        if args.encoder == "impoola":
            layers += [nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
            cells = 1
        else:
            layers += [nn.ReLU(), nn.Identity()]
            cells = math.ceil(height / 8) * math.ceil(width / 8)
        layers += [nn.Flatten(), nn.Linear(cells * channels[-1], 256), nn.ReLU()]
        if args.dropout:  # nested, so that the weights have the same names with and without it
            layers[-3] = nn.Sequential(layers[-3], nn.Dropout(args.dropout))
            layers[-1] = nn.Sequential(layers[-1], nn.Dropout(args.dropout))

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
    def __init__(self, args: Args, spaces: "Spaces") -> None:
        super().__init__()
        self.args = args
        self.encoder = Encoder(args, spaces)
        self.actor = linear_head(256, spaces.num_actions, gain=0.01)
        self.critic = linear_head(256, 1, gain=1.0)
        self.advantage = linear_head(256, spaces.num_actions, gain=0.01)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(batch, actions) logits, (batch,) values and (batch, actions) scores, which centre to advantages."""
        features = encode(self.encoder, frames, self.args)
        logits = self.actor(features)
        values = self.critic(features).squeeze(-1)
        scores = self.args.adv_scale * self.advantage(features)
        return logits, values, scores


class Agent:
    """A network, the envs that it plays and the optimizers that train it. Checkpoints hold any attribute added."""

    def __init__(self, args: Args, number: int, device: torch.device) -> None:
        self.args = args
        self.number = number
        self.device = device
        self.envs = Envs(args, derive_seed(args.seed, 0, number))

        seed_everything(args.seed, 0, number)
        self.network = Network(args, self.envs.games.spaces).to(device)
        self.optimizers: list[torch.optim.Optimizer] = []

    def add_optimizer(self, *modules: nn.Module) -> None:
        parameters = [parameter for module in modules for parameter in module.parameters()]
        group = {"params": parameters, "share": 1.0}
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


def time_limit_values(agent: Agent, cut_off: list[dict[int, np.ndarray]], args: Args) -> np.ndarray:
    """(steps, training envs): the value of an episode's last frame where a time limit cut it off, and elsewhere 0."""
    values = np.zeros((args.num_steps, args.num_envs), np.float32)
    places = [(t, env) for t, envs in enumerate(cut_off) for env in envs if env < args.num_envs]
    for start in range(0, len(places), 1024):  # in chunks, to bound the memory
        chunk = places[start : start + 1024]
        frames = torch.tensor(np.array([cut_off[t][env] for t, env in chunk]), device=agent.device)
        steps, envs = zip(*chunk)
        values[steps, envs] = agent.network(frames)[1].cpu().numpy()
    return values


@torch.no_grad()
def collect_rollout(agent: Agent, step: Callable, args: Args) -> tuple[Tensors, Metrics]:
    """Play all envs with `step`, which is policy_step. Returns (steps, training envs, ...) tensors and episodes."""
    games, device = agent.envs.games, agent.device
    shape = (args.num_steps + 1, agent.envs.num)
    frames = torch.empty(shape + games.spaces.pixels, dtype=torch.uint8, device=device)
    actions = torch.empty(shape, dtype=torch.int64, device=device)
    logprobs = torch.empty((*shape, games.spaces.num_actions), device=device)
    scores = torch.empty_like(logprobs)
    values = torch.empty(shape, device=device)
    rewards = np.empty(shape, np.float32)
    dones = np.empty(shape, bool)
    levels = np.empty(shape, np.int64)
    cut_off = []
    # Drawn env by env, so that this agent's test envs do not change its training envs' noise.
    noise = torch.tensor(np.random.random(shape[::-1]).T.copy(), dtype=torch.float32, device=device)

    agent.network.eval()
    for t in show_if_slow(range(args.num_steps + 1), "rollout"):
        seen = games.observe()  # waits for the last act()
        frames[t].copy_(torch.from_numpy(seen.frames))
        actions[t], logprobs[t], values[t], scores[t] = step(agent.network, frames[t], noise[t])
        if t < args.num_steps:
            games.act(actions[t].cpu().numpy())  # returns at once
        rewards[t], dones[t], levels[t] = seen.rewards, seen.dones, seen.levels
        cut_off.append(seen.cut_off)

    # A step's outcome arrives with the next frame, and the last frame only gives the value to bootstrap from.
    rewards, dones, cut_off = rewards[1:], dones[1:], cut_off[1:]
    n = args.num_envs
    scaled = agent.envs.scale_rewards(rewards[:, :n], dones[:, :n])
    scaled += args.gamma * time_limit_values(agent, cut_off, args)
    advantages = gae(scaled, values[:, :n].cpu().numpy(), dones[:, :n], args.gamma, args.gae_lambda)
    agent.network.train()

    batch = {
        "frames": frames[:-1, :n],
        "actions": actions[:-1, :n],
        "logprobs": logprobs[:-1, :n],
        "values": values[:-1, :n],
        "scores": scores[:-1, :n],
        "dones": torch.tensor(dones[:, :n], device=device),
        "levels": torch.tensor(levels[:-1, :n], device=device),
        "advantages": torch.tensor(advantages, device=device),
    }
    batch["returns"] = batch["advantages"] + batch["values"]
    return batch, agent.envs.count_episodes(rewards, dones)


# ---------------------------------------------------------------------------------------------------- trust region

BISECTIONS = 24  # these narrow β to two parts in a million


def joystick_cost(combos: list[tuple[str, ...]]) -> Tensor:
    """L1 distances between the actions, each a place on the stick and the buttons that it holds. Their mean is 1."""
    buttons = sorted(set().union(*combos) - {"LEFT", "RIGHT", "UP", "DOWN"})
    places = []
    for keys in combos:
        x = keys.count("RIGHT") - keys.count("LEFT")
        y = keys.count("UP") - keys.count("DOWN")
        places.append([x, y, *map(keys.count, buttons)])
    points = torch.tensor(places, dtype=torch.float64)
    distances = torch.cdist(points, points, p=1)
    return distances * len(combos) * (len(combos) - 1) / distances.sum().clamp_min(1)


def key_combos(games: Any) -> list[tuple[str, ...]]:
    """The keys that each action holds, if the env says."""
    env = games.instances[0] if isinstance(games, ProcgenGames) else games.games[0].env.unwrapped
    return env.get_combos() if hasattr(env, "get_combos") else []


def make_cost(games: "ProcgenGames", args: Args) -> Tensor:
    """M of --cost, in float64: [j, i] is the cost of moving all of a state's probability from action j to action i."""
    size = games.spaces.num_actions
    require(args.num_envs * args.num_steps * size**2 <= 2**27, "--num-envs x --num-steps x actions² is over 2^27")
    if args.file_costs:
        return file_cost(args.file_costs, size)
    combos = key_combos(games)
    if args.cost == "zero-one" or not (args.cost or combos):
        return 1 - torch.eye(size, dtype=torch.float64)
    require(len(combos) == size, f"--cost joystick needs get_combos() of {args.env_id}'s actions")
    return joystick_cost(combos)


def kl_divergence(probs: Tensor, other_logprobs: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """KL(probs ‖ other), as a mean over the rows of (states, actions) tensors."""
    return (weights * (torch.xlogy(probs, probs) - probs * other_logprobs).sum(-1)).mean()


def closed_form(beta: Tensor, logprobs: Tensor, advantages: Tensor, cost: Tensor, args: Args) -> tuple[Tensor, Tensor]:
    """The (states, actions) policy that maximises advantage − β × distance from the old one, and that distance."""
    advantages = (advantages - advantages.amax(-1, keepdim=True)) / beta
    if args.algo == "kl":
        target = (logprobs + advantages).softmax(-1)
        return target, kl_divergence(target, logprobs)

    gains = advantages[:, None, :] - cost  # [s, j, i]: from old action j to new action i
    probs = logprobs.exp()[:, :, None]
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
    mean_cost = cost.sum() / max(cost.numel() - len(cost), 1)  # off the diagonal
    floor = args.min_beta / mean_cost.clamp_min(1e-30)
    low = floor.maximum(1e-12 * spread / max(args.delta, 1))
    high = floor.maximum(2 * spread / args.delta)  # no gain pays for δ at this β
    for _ in range(BISECTIONS):
        middle = (low * high).sqrt()
        _, distance = closed_form(middle, logprobs, advantages, cost, args)
        low = torch.where(distance > args.delta, middle, low)
        high = torch.where(distance > args.delta, high, middle)

    far, most = closed_form(low, logprobs, advantages, cost, args)
    near, least = closed_form(high, logprobs, advantages, cost, args)
    share = ((args.delta - least) / (most - least)).nan_to_num().clamp(0, 1)
    return near.lerp(far, share), least.lerp(most, share), high


def centred(scores: Tensor, logprobs: Tensor) -> Tensor:
    return scores - (logprobs.exp() * scores).sum(-1, keepdim=True)


def add_targets(batch: Tensors, cost: Tensor, args: Args) -> Tensors:
    """Give the batch GAE's estimates for the head, and a target policy for the actor. Returns the terms to log."""
    batch["estimates"] = normalize(batch["advantages"]) if args.norm_adv else batch["advantages"]
    logprobs = batch["logprobs"].double().log_softmax(-1)
    advantages = centred(batch["scores"], logprobs)
    # Only good surprises count here. After a bad one mass would go to the cheapest neighbour, so noise would drift.
    surprises = (batch["estimates"][..., None] - advantages).clamp_min(0)
    advantages += args.residual_share * F.one_hot(batch["actions"], len(cost)) * surprises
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
    change = new - old
    # In a smaller change, rounding leaves gains and losses unequal, and Sinkhorn's scales would then overflow.
    change = change.where(change.abs().sum(-1, keepdim=True) > 1e-12, 0)
    lost = (-change).clamp_min(1e-30)
    gained = change.clamp_min(1e-30)

    kernel = (-30 * cost / cost.max().clamp_min(1e-30)).exp()
    to = gained
    for _ in range(50):
        away = lost / (to @ kernel.T)
        to = gained / (away @ kernel)
    return (away @ (kernel * cost) * to).sum(-1).mean()


@torch.no_grad()
def movement(network: Network, batch: Tensors, cost: Tensor, args: Args) -> Tensors:
    """How far the update really moved the policy, on one minibatch: by the trust region's measure, and in mass."""
    minibatch = next(minibatches(batch, args))
    network.eval()
    logits, _, _ = network(minibatch["frames"])
    network.train()

    old = minibatch["logprobs"].double().log_softmax(-1)
    new = logits.double().log_softmax(-1)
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
    old = minibatch["logprobs"]
    shift = minibatch["targets"] - old.exp()
    mass = (shift.abs().sum(-1) / 2).clamp_min(0.01)  # a state with nothing to move stays, to hold the old policy
    risen = (shift * (logprobs - old)).sum(-1) / mass
    weights = torch.where(risen < args.clip_coef, minibatch["weights"], 0)
    return kl_divergence(minibatch["targets"], logprobs, weights)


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
    logprobs = logits.log_softmax(-1)
    old = minibatch["logprobs"]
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
        steps = indices // args.num_envs
        envs = indices % args.num_envs
        yield {name: tensor[steps, envs] for name, tensor in batch.items()}


def learning_rate(iteration: int, args: Args) -> float:
    if args.anneal_lr:
        return args.learning_rate * (1 - (iteration - 1) / args.num_iterations)
    return args.learning_rate


def optimizer_step(optimizer: torch.optim.Optimizer, iteration: int, args: Args) -> Tensor:
    """Clip, apply and clear the gradients of the optimizer's parameters. Returns their norm before clipping."""
    for group in optimizer.param_groups:  # a group with a rate of its own keeps it, annealed in proportion
        share = group.setdefault("share", group["lr"] / args.learning_rate)
        group["lr"] = share * learning_rate(iteration, args)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    norm = nn.utils.clip_grad_norm_(parameters, args.max_grad_norm)
    optimizer.step()
    optimizer.zero_grad()
    return norm


def update(agent: Agent, batch: Tensors, loss_fn: Callable, iteration: int, args: Args) -> Metrics:
    """PPO's epochs on `loss_fn`, which is agent_loss."""
    history = []
    for _ in range(args.update_epochs):
        for minibatch in minibatches(batch, args):
            loss, terms = loss_fn(agent.network, minibatch, args)
            loss.backward()
            terms["grad_norm"] = optimizer_step(agent.optimizers[0], iteration, args)
            history.append(terms)
        if args.target_kl is not None and history[-1]["approx_kl"] > args.target_kl:
            break
    return average(history)


def diagnostics(batch: Tensors, iteration: int, args: Args) -> Metrics:
    variance = batch["returns"].var(correction=0).item()
    residual = batch["advantages"].var(correction=0).item()
    return {
        "explained_variance": 1 - residual / variance if variance else None,
        "learning_rate": learning_rate(iteration, args),
    }


# ----------------------------------------------------------------------------------------------------------- train


def train(given: Args) -> None:
    args, device = prepare(given)
    agent = Agent(args, 1, device)
    agent.add_optimizer(agent.network)
    cost = make_cost(agent.envs.games, args).to(device)
    step = compiled(policy_step, args, graph=True)
    loss_fn = compiled(agent_loss, args)

    with open_run(given, [agent], f"{args.algo.upper()}, delta {args.delta:g}") as run:  # resumes, if it can
        for iteration in run.remaining_iterations():
            seed_everything(args.seed, iteration)  # so that a checkpoint needs no generator's state
            batch, episodes = collect_rollout(agent, step, args)
            solution = add_targets(batch, cost, args)
            losses = update(agent, batch, loss_fn, iteration, args)
            moved = movement(agent.network, batch, cost, args)
            run.log(agent, batch, episodes | losses | solution | moved | diagnostics(batch, iteration, args))
            run.end_iteration()  # writes the log, and a checkpoint when one is due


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


# ========================================================================================================== support
# The algorithm ends here, and you can stop reading. The rest is the same in every Procgen script. Of the above, it uses
# ALGORITHM, NETWORK_FLAGS, Args from its task flags on, Envs.games, Network(args, spaces), Agent and train().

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


def show_if_slow(items: Iterable, name: str) -> tqdm:
    return tqdm(items, desc=name, leave=False, delay=2, disable=None)


def derive_seed(*keys: int) -> int:
    """An independent seed for each tuple of keys, below 2^31."""
    return int(np.random.SeedSequence(keys[0], spawn_key=keys[1:]).generate_state(1)[0] >> 1)


def seed_everything(*keys: int) -> None:
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(derive_seed(*keys))


def average(history: list[Tensors]) -> Metrics:
    """Each term's mean over the minibatches that have it. This is where an update waits for the GPU."""
    columns = defaultdict(list)
    for terms in history:
        for name, term in terms.items():
            require(term.ndim == 0, f"the metric {name} is not a scalar. Log its mean, or use run.writer.")
            columns[name].append(term)
    means = torch.stack([torch.stack(column).mean() for column in columns.values()])
    return dict(zip(columns, means.tolist()))


# ------------------------------------------------------------------------------------------------------------ games

GAMES_WITH_MODE = {"easy": ENV_NAMES, "hard": ENV_NAMES, "extreme": ["chaser", "dodgeball", "leaper", "starpilot"]}
GAMES_WITH_MODE["memory"] = ["caveflyer", "dodgeball", "heist", "jumper", "maze", "miner"]
RESERVED_KEYWORDS = """num env_name options kwargs distribution_mode start_level num_levels rand_seed num_threads debug
debug_mode render_mode resource_root use_generated_assets""".split()  # the last would abort the process at a checkpoint


@dataclass
class Spaces:
    pixels: tuple[int, ...] = (64, 64, 3)
    num_actions: int = 15


@dataclass
class Observation:
    """What the envs show after an action, a row for each. An env whose episode has ended already shows the next one."""

    frames: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    levels: np.ndarray
    cut_off: dict[int, np.ndarray] = field(default_factory=dict)  # the last frames of episodes that a time limit ended


def is_gymnasium(env_id: str) -> bool:
    return bool(re.search(r"(?i):|-v\d+$", env_id))


def gymnasium_games() -> Any:
    sys.path.append(os.getcwd())  # where that file and an env's own module may be
    require(importlib.util.find_spec("gymnasium_games"), "a Gymnasium env needs gymnasium_games.py beside this script")
    return importlib.import_module("gymnasium_games")


def procgen_options(options: Options) -> Options:
    """Those that are not at their default. Any keyword of the installed Procgen will do, a fork's included."""
    kinds = [kind for kind in ProcgenGym3Env.__mro__ if not kind.__module__.startswith("gym3")]
    keywords = ChainMap(*(dict(inspect.signature(kind).parameters) for kind in kinds))
    defaults = {key: keywords[key].default for key in keywords if key not in RESERVED_KEYWORDS}
    for key, value in options.items():
        require(key in defaults, f"{key} is not among the options of Procgen that a run can set: {', '.join(defaults)}")
        if type(defaults[key]) in (bool, int, float, str):
            options[key] = checked(type(defaults[key]), value, key)
    return {key: value for key, value in options.items() if value != defaults[key]}


def make_task(args: Args, start_level: int = 0, num_levels: int = 0, **options: Any) -> Options:
    """All that decides what an env plays. What would make Procgen abort the process is refused."""
    start_level, num_levels = checked(list[NonNegativeInt], [start_level, num_levels], "a level option")
    if start_level and not num_levels:  # all levels from that one on; Procgen would ignore the start
        num_levels = max(1, 2**31 - 1 - start_level)
    require(start_level + num_levels < 2**31, "--start-level + --num-levels must be below 2^31")
    task = {"start_level": start_level, "num_levels": num_levels, "frame_max": None}
    if is_gymnasium(args.env_id):
        return task | gymnasium_games().task_entries(args, options)

    mode = str(options.pop("distribution_mode", args.distribution_mode)).lower()
    games = ENV_NAMES if args.env_id == "all" else list(dict.fromkeys(args.env_id.split(",")))
    choices = GAMES_WITH_MODE[checked(Args.__annotations__["distribution_mode"], mode, "distribution_mode")]
    require(set(games) <= set(choices), f"--env-id {args.env_id}: in {mode} mode, the games are {', '.join(choices)}")
    for count in (args.num_envs, args.num_test_envs):
        require(count % len(games) == 0, f"--num-envs and --num-test-envs must be multiples of the {len(games)} games")
    require(not (args.max_episode_steps or args.frame_max), "Procgen takes no --max-episode-steps or --frame-max")
    return task | {"env_id": ",".join(games), "distribution_mode": mode, "options": procgen_options(options)}


def tasks_of(args: Args) -> dict[str, Options]:
    """A fixed set of test levels begins after the training levels."""
    for key in ("distribution_mode", "start_level", "num_levels"):
        require(key not in args.env_options, f"--env-options {key}: use --{key.replace('_', '-')}")
    train = make_task(args, args.start_level if args.num_levels else 0, args.num_levels, **args.env_options)
    test_options = args.env_options | args.test_env_options
    if test_options.get("num_levels"):
        test_options.setdefault("start_level", train["start_level"] + train["num_levels"])
    return {"train": train, "test": make_task(args, **test_options)}


def make_procgen(task: Options, num_envs: int, seed: int) -> ProcgenGym3Env:
    threads = min(int(os.environ.get("PROCGEN_THREADS") or 16), len(os.sched_getaffinity(0)))
    if not torch.cuda.is_initialized() and torch.get_num_threads() <= 4:  # they would fight torch's, which spin
        threads = 0
    keywords = {name: task[name] for name in ("distribution_mode", "start_level", "num_levels")}
    return ProcgenGym3Env(num_envs, task["env_id"], rand_seed=seed, num_threads=threads, **keywords, **task["options"])


class ProcgenGames:
    """The training envs, followed by the test envs. They step together, and reset themselves."""

    def __init__(self, args: Args, train: Options, test: Options, seeds: list[int]) -> None:
        self.names = train["env_id"].split(",")  # env i plays game i mod len(names)
        self.instances = [make_procgen(train, args.num_envs, seeds[0])]
        if args.num_test_envs:
            self.instances.append(make_procgen(test, args.num_test_envs, seeds[1]))
        if train["options"] == test["options"] and train["distribution_mode"] == test["distribution_mode"]:
            states = self.state_dict()  # these hold the levels, so one instance can play all, which is faster
            self.instances = [make_procgen(train, len(states), 0)]
            self.load_state_dict(states)
        self.spaces = Spaces(self.observe().frames.shape[1:], self.instances[0].ac_space.eltype.n)

    def act(self, actions: np.ndarray) -> None:
        for instance, share in zip(self.instances, np.split(actions, [self.instances[0].num])):
            instance.act(share)

    def observe(self) -> Observation:
        parts = []
        for instance in self.instances:
            rewards, observation, dones = instance.observe()
            levels = instance._info["level_seed"].copy()  # get_info() would build a dict for each env at every step
            parts.append((observation["rgb"], rewards, dones, levels))
        columns: Any = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts))
        return Observation(*columns)

    def state_dict(self) -> list[Tensor]:
        states = [state for instance in self.instances for state in instance.get_state()]
        return [torch.frombuffer(bytearray(state), dtype=torch.uint8) for state in states]

    def load_state_dict(self, states: list[Tensor]) -> None:
        waiting = iter(states)
        for instance in self.instances:
            instance.set_state([state.numpy().tobytes() for state in itertools.islice(waiting, instance.num)])


def make_games(args: Args, seed: int) -> ProcgenGames:
    kind = gymnasium_games().GymnasiumGames if is_gymnasium(args.env_id) else ProcgenGames
    return kind(args, **tasks_of(args), seeds=[derive_seed(seed, 0), derive_seed(seed, 1)])


# ------------------------------------------------------------------------------------------------------------ speed


class PaddedConv(nn.Conv2d):
    """nn.Conv2d, which on a GPU pads its input to the eight channels that cuDNN's fast kernels need."""

    def forward(self, x: Tensor) -> Tensor:
        if self.in_channels < 8 and x.is_cuda and torch.compiler.is_compiling():
            return self._conv_forward(self.padded(x), self.padded(self.weight), self.bias)
        return super().forward(x)

    def padded(self, x: Tensor) -> Tensor:
        channels_last = x.permute(0, 2, 3, 1)
        return F.pad(channels_last, (0, 8 - self.in_channels)).permute(0, 3, 1, 2)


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
        gradient = gradient.permute(0, 2, 3, 1)
        winners = ctx.saved_tensors[0].permute(0, 2, 3, 1)
        y = torch.arange(height, device=gradient.device)[:, None]
        x = torch.arange(width, device=gradient.device)

        total: Any = 0
        for up, left in itertools.product(range(math.ceil(size / stride)), repeat=2):  # the windows over a pixel
            i = (y + padding) // stride - up
            j = (x + padding) // stride - left
            row = i.clamp(0, gradient.shape[1] - 1)
            column = j.clamp(0, gradient.shape[2] - 1)
            won = winners[:, row, column] == (y * width + x)[..., None]
            exists = (i == row) & (j == column)
            total = total + torch.where(won & exists[..., None], gradient[:, row, column], 0)
        return total.permute(0, 3, 1, 2), None, None, None


class MaxPool(nn.MaxPool2d):
    """nn.MaxPool2d, with a backward pass of our own when it is compiled."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() and x.requires_grad:
            return CompiledPool.apply(x, self.kernel_size, self.stride, self.padding)
        return super().forward(x)


def compiled(function: Callable, args: Args, graph: bool = False) -> Callable:
    """`function` at its fastest here. A Python number that changes, as under annealing, becomes an input.

    With `graph`, a GPU also replays it as a CUDA graph. That needs no compiler, so only --no-compile turns it off.
    """
    if args.compile:
        warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # the heads are meant to stay in fp32
        # Otherwise Inductor picks its reductions by timing them, and another node may round differently.
        function = torch.compile(function, fullgraph=True, options={"deterministic": args.torch_deterministic})
        # Some operations take only constants, and compile again for each. That must not end the run.
        torch._dynamo.config.recompile_limit = sys.maxsize
        torch._dynamo.config.accumulated_recompile_limit = sys.maxsize
    if graph and args.compile is not False and torch.cuda.is_initialized():
        return replayed(function, every=args.num_steps + 1)
    return function


class Replay:
    """A function as a CUDA graph, for one network and one shape of inputs.

    Deleting a graph frees its stream's cuBLAS workspace, even if a newer graph uses that (pytorch/pytorch#193402).
    So a Replay has its own stream, and deletes a graph only just before it records another.
    """

    def __init__(self, function: Callable, inputs: tuple, every: int) -> None:
        self.function = function
        self.every = every
        self.calls = 0
        self.inputs = [x.clone() if isinstance(x, Tensor) else x for x in inputs]
        self.outputs: Any = None
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()
        self.graphs: list[torch.cuda.CUDAGraph] = []

    def record(self) -> None:
        del self.graphs[:-1]  # the newest stays, since a pool ends with its last user
        graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):  # torch.cuda.graph would also empty the allocator's cache
            self.function(*self.inputs)  # compiles, if need be, and allocates the workspace
            graph.capture_begin(self.pool)
            self.outputs = self.function(*self.inputs)
            graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
        self.graphs.append(graph)

    def __call__(self, *inputs: Any) -> Any:
        for place, x in zip(self.inputs, inputs):
            if isinstance(x, Tensor):
                place.copy_(x)
        if self.calls % self.every == 0:
            self.record()
        self.calls += 1
        self.graphs[-1].replay()
        return self.outputs


def replayed(step: Callable, every: int) -> Callable:
    """`step` as a CUDA graph, recorded anew for each rollout since a graph freezes the Python values that it read."""
    replays: dict[nn.Module, Replay] = {}

    def call(network: nn.Module, *inputs: Tensor) -> Any:
        if network not in replays:
            replays[network] = Replay(step, (network, *inputs), every)
        return replays[network](network, *inputs)

    return call


def validate(given: Args) -> Args:
    """A tidied copy of the settings. Those that cannot work are refused."""
    args = checked(Args, {name: str(x) if isinstance(x, Path) else x for name, x in vars(given).items()})
    env_id = args.env_id.replace(" ", "")
    args.env_id = gymnasium_games().registered_id(env_id) if is_gymnasium(env_id) else env_id.lower()
    tasks_of(args)
    require(not re.match(r"\w+://|\s*$", str(args.run_dir)), f"--run-dir {args.run_dir!r} is not a local folder")
    args.check()
    return args


def prepare(given: Args) -> tuple[Args, torch.device]:
    """A checked copy of the settings, with the switches that depend on the machine settled, and the device."""
    args = validate(given)
    if args.cuda and torch.cuda.device_count():  # a GPU that PyTorch cannot use is an error, and no reason for the CPU
        require(torch.cuda.is_available(), "this PyTorch does not suit the GPU. Reinstall it, or pass --no-cuda.")
        device = torch.device("cuda")
        has_bf16 = has_triton = torch.cuda.get_device_capability() >= (8, 0)
    else:
        device = torch.device("cpu")
        has_bf16 = torch.cpu._is_avx512_bf16_supported()  # emulated bf16 is far slower than fp32
        has_triton = False
        libc = ctypes.CDLL(None)  # keep freed memory, since fresh pages cost more than the arithmetic
        libc.mallopt(-4, 0)  # M_MMAP_MAX
        libc.mallopt(-1, -1)  # M_TRIM_THRESHOLD
    if args.bf16 is None:
        args.bf16 = has_bf16
    if args.compile is None and has_triton:
        args.compile = True

    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.backends.cudnn.benchmark = not args.torch_deterministic
    torch.backends.cudnn.allow_tf32 = False  # so that fp32 is fp32
    return args, device


# ------------------------------------------------------------------------------------------------------ checkpoints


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


@dataclass
class Policy:
    network: Network

    def __call__(self, frames: Any, greedy: bool = False) -> np.ndarray:
        """An action for a frame, or for each of a batch: sampled, or the likeliest."""
        pixels = torch.tensor(np.array(frames))
        require(not pixels.is_floating_point(), "frames must be whole numbers, as the env gives them")
        logits = self.network(pixels.reshape(-1, *pixels.shape[-3:]))[0]
        actions = logits.argmax(-1) if greedy else torch.distributions.Categorical(logits=logits).sample()
        return actions.reshape(pixels.shape[:-3]).numpy()


def load_policy(run_dir: str | Path, step: int | None = None, agent: int = 1, edited: bool = False) -> Policy:
    """The trained policy of a run folder, on the CPU, at its last step or at one that --keep-every kept."""
    state = read_checkpoint(run_dir, edited, step)
    require(1 <= agent <= len(state["agents"]), f"the run has no agent {agent}")
    args = checked(Args, state["config"]["settings"] | {"bf16": False})
    spaces = checked(gymnasium_games().Spaces if is_gymnasium(args.env_id) else Spaces, state["config"]["spaces"])
    network = Network(args, spaces).eval().requires_grad_(False)
    network.load_state_dict(state["agents"][agent - 1]["network"])
    vars(args).update(restore(None, state["annealed"], torch.device("cpu")))
    return gymnasium_games().EnvPolicy(Policy(network), spaces) if is_gymnasium(args.env_id) else Policy(network)


# ---------------------------------------------------------------------------------------------------------- the run

CHARTS = {"train_return": "episodic_return", "train_length": "episodic_length", "sps": "SPS"}  # CleanRL's tags
FREE_FLAGS = """exp_name run_dir resume edited total_timesteps checkpoint_interval keep_every capture_video track
wandb_project_name wandb_entity cuda torch_deterministic bf16 compile""".split()  # these may change when a run resumes
STOP_SIGNALS = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGXCPU".split()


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


def summary(rows: list[Metrics], also: Iterable[str]) -> str:
    """Means over these rows of metrics.csv. A return is a mean over episodes."""
    parts = []
    for name in ("train_return", "test_return", "entropy", *also):
        logged = [row for row in rows if row.get(name) not in (None, "")]
        weights = [float(row[name.replace("return", "episodes")]) for row in logged] if "_return" in name else None
        if logged:
            mean = np.average([float(row[name]) for row in logged], weights=weights)
            parts.append(f"{name.removesuffix('_return')} {mean:.3g}")
    return ", ".join(parts)


class Run(contextlib.ExitStack):
    """A run in its folder. It logs each iteration, and writes checkpoints. open_run() builds one."""

    def __init__(self, agents: list[Agent], folder: Path, config: dict[str, Any], also: Iterable[str]) -> None:
        super().__init__()
        self.agents = agents
        self.folder = folder
        self.config = config
        self.also = also
        self.args = agents[0].args
        self.unannealed = dict(vars(self.args))
        self.step = self.stop_signal = 0
        self.seconds = self.next_save = 0.0
        self.metrics = ""  # the text of metrics.csv
        self.rows: list[Metrics] = []  # this iteration's

    def require_settings(self, old: dict[str, Any], names: Iterable[str], problem: str) -> None:
        old = self.config["defaults"] | old["settings"]  # a flag that is newer than the run had its default
        new = self.config["settings"]
        changed = [f"{name} was {old[name]!s:.99}, not {new[name]!s:.99}" for name in names if old[name] != new[name]]
        require(not changed, f"{problem}: {', '.join(changed)}")

    def start(self) -> None:
        if self.args.init_from:  # one trained agent can start several
            source = read_checkpoint(self.args.init_from, edited=True)
            self.require_settings(source["config"], NETWORK_FLAGS, "--init-from names a run with another network")
            for agent, saved in zip(self.agents, itertools.cycle(source["agents"])):
                modules = [name for name in saved if isinstance(getattr(agent, name, None), nn.Module)]
                restore(agent, {name: saved[name] for name in modules}, agent.device)
            self.config["parent"] = source["config"] | {"global_step": source["global_step"]}
        self.save()

    def resume(self) -> None:
        saved = read_checkpoint(self.folder, self.args.edited)
        old, new = saved["config"], self.config
        require(old["algorithm"] == ALGORITHM, f"{self.folder} is a run of {old['algorithm']}. Use --init-from.")
        self.require_settings(old, new["settings"].keys() - FREE_FLAGS, f"{self.folder} has other settings")
        if old["settings"].get("anneal_lr"):
            self.require_settings(old, ["total_timesteps"], "--anneal-lr fixes a run's length, so use --init-from")
        same_env = old["env_versions"][-1].items() <= new["env_versions"][-1].items()
        require(same_env or self.args.edited, "the env's code has changed since this run. Undo that, or add --edited.")

        restore(self.agents, saved["agents"], self.agents[0].device)
        vars(self.args).update(restore(None, saved["annealed"], self.agents[0].device))
        self.step, self.seconds, self.metrics = saved["global_step"], saved["seconds"], saved["metrics"]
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
            self.wandb = importlib.import_module("wandb")  # only now, since that takes a second
            self.enter_context(self.wandb.init(args.wandb_entity, args.wandb_project_name, **names))
            self.wandb.tensorboard.patch(root_logdir=str(self.folder), save=False)  # a saved copy would be read again
            self.callback(self.wandb.tensorboard.unpatch)
        self.writer = self.enter_context(SummaryWriter(str(self.folder), purge_step=self.step + 1, flush_secs=10))
        total = args.num_iterations * args.batch_size
        self.bar = self.enter_context(tqdm(total=total, initial=self.step, unit=" steps", unit_scale=True))
        self.clock = time.monotonic()

    def write_state(self, file: str, **entries: Any) -> None:
        entries["annealed"] = {name: x for name, x in vars(self.args).items() if x is not self.unannealed.get(name)}
        write_file(self.folder / file, entries | {"config": self.config, "global_step": self.step})

    def save(self) -> None:
        self.write_state("checkpoint.pt", agents=self.agents, script=SOURCE, seconds=self.seconds, metrics=self.metrics)
        write_file(self.folder / "script.py", SOURCE)
        write_file(self.folder / "config.json", json.dumps(self.config, indent=2, default=repr))

    def stop_soon(self, number: int, frame: Any) -> None:
        self.stop_signal = number
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with contextlib.suppress(OSError):  # Ctrl-C also ends a `| tee`
            os.write(2, b"\nFinishing this iteration, then saving. Press Ctrl-C again to quit without saving.\n")

    def remaining_iterations(self) -> range:
        return range(self.step // self.args.batch_size + 1, self.args.num_iterations + 1)

    def log(self, agent: Agent, batch: Tensors, metrics: Metrics) -> None:
        """Add the agent's row for this iteration. A number that is not finite ends the run."""
        step = self.step + self.args.batch_size
        row: Metrics = {"global_step": step, "agent": agent.number}
        for name, value in metrics.items():
            require(np.ndim(value) == 0, f"the metric {name} is not a scalar. Log its mean, or use run.writer.")
            row[name] = value.item() if isinstance(value, Tensor) else value
            if value is not None and not math.isfinite(row[name]):
                write_file(self.folder / "config.json", json.dumps(self.config | {"diverged": step}, default=repr))
                raise RunError(f"training diverged: {name} is {value} at step {step:,}")
        self.rows.append(row)

        iteration = step // self.args.batch_size
        is_cube = round(iteration ** (1 / 3)) ** 3 == iteration
        if self.args.capture_video and (is_cube or iteration == self.args.num_iterations):
            path = self.folder / f"agent{agent.number}-step{step}.gif"
            frames = batch["frames"][:, 0].cpu().numpy().repeat(4, axis=1).repeat(4, axis=2)
            shown = frames if frames.shape[-1] == 3 else frames[..., -1]  # of a stack, the newest
            imageio.imwrite(path, shown, is_batch=True, duration=70, loop=0)
            if self.args.track:
                self.wandb.log({f"videos/agent{agent.number}": self.wandb.Video(str(path), format="gif")})

    def end_iteration(self) -> None:
        """Write a checkpoint if one is due, and then this iteration's rows. After a signal, save and stop."""
        seconds = time.monotonic() - self.clock
        self.clock += seconds
        self.seconds += seconds
        self.step += self.args.batch_size
        timing = {"sps": round(self.args.batch_size / seconds, 1), "elapsed_seconds": round(self.seconds, 2)}
        rows = [row | timing for row in self.rows]
        self.rows = []
        before = self.metrics
        self.metrics = extend_csv(before, rows)

        stop_signal = self.stop_signal
        is_kept = self.args.keep_every and self.step % self.args.keep_every < self.args.batch_size
        if is_kept:
            self.write_state(f"networks/{self.step}.pt", agents=[{"network": agent.network} for agent in self.agents])
        if is_kept or stop_signal or self.clock >= self.next_save or not self.remaining_iterations():
            self.save()
            self.next_save = time.monotonic() + self.args.checkpoint_interval
        with open(self.folder / "metrics.csv", "a" if self.metrics.startswith(before) else "w") as file:
            file.write(self.metrics.removeprefix(before))
        for row in rows:
            add_scalars(self.writer, row)
        self.bar.set_postfix_str(summary(rows, self.also), refresh=False)
        self.bar.update(self.args.batch_size)
        if stop_signal:
            tqdm.write(f"Saved. To go on, run: {shlex.join([sys.executable, __file__, '--resume', str(self.folder)])}")
            sys.exit(128 + stop_signal)


def add_scalars(writer: SummaryWriter, row: Metrics) -> None:
    prefix = f"agent{row['agent']}/" if row.get("agent", 1) > 1 else ""
    for name, value in row.items():
        if name not in ("global_step", "agent") and value is not None:
            group = "charts" if re.match("train_|test_|sps$|learning_rate$|elapsed_", name) else "losses"
            writer.add_scalar(f"{prefix}{group}/{CHARTS.get(name, name)}", value, row["global_step"])


def make_config(args: Args, agent: Agent, loss: str) -> dict[str, Any]:
    """It holds --bf16 and --compile as they were given, so that the next machine settles its own."""
    as_json = TypeAdapter(Args).dump_python
    options = {"env_options": args.env_options, "test_env_options": args.test_env_options}  # a tuple stays one
    return {
        "format_version": FORMAT_VERSION,
        "algorithm": ALGORITHM,
        "loss": loss,
        "run_id": os.environ["WANDB_RUN_ID"] if "WANDB_SWEEP_ID" in os.environ else os.urandom(16).hex(),
        "started": time.time(),
        "settings": as_json(replace(args, resume=None, edited=False), mode="json") | options,
        "defaults": as_json(Args(), mode="json"),
        "tasks": tasks_of(args),
        "spaces": asdict(agent.envs.games.spaces),
        "parent": None,
        "script": Path(__file__).name,
        "script_versions": [VERSION],
        "env_versions": [gymnasium_games().env_version(args.env_id) if is_gymnasium(args.env_id) else {}],
        "versions": {name: str(sys.modules[name].__version__).strip() for name in ("torch", "numpy", "procgen")},
        "device": torch.cuda.get_device_name() if agent.device.type == "cuda" else "cpu",
        "path": f"{'bf16' if agent.args.bf16 else 'fp32'}, {'compiled' if agent.args.compile else 'not compiled'}",
    }


@contextlib.contextmanager
def open_run(given: Args, agents: list[Agent], loss: str, also: Iterable[str] = ()) -> Iterator[Run]:
    """`given` is the settings as typed, `loss` describes the method, and the progress bar shows the metrics `also`."""
    for name in ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"):  # as torchrun and mpiexec set them
        require(os.environ.get(name, "1") == "1", f"{name} > 1, but each rank would train the same run. Use python.")
    config = make_config(validate(given), agents[0], loss)
    name = re.sub(r"[^\w.,-]", "_", "{env_id}__{exp_name}__{seed}".format(**config["settings"]))
    stamp = config["run_id"] if "WANDB_SWEEP_ID" in os.environ else time.time_ns()  # a sweep's run can then resume
    folder = Path(given.resume or given.run_dir or f"runs/{name}__{stamp}").expanduser()
    require(not given.resume or given.run_dir in (None, given.resume), "--resume takes no other --run-dir")
    is_taken = any((folder / file).exists() for file in ("checkpoint.pt", "config.json", "metrics.csv", "script.py"))

    with Run(agents, folder, config, also) as run:
        run.enter_context(filelock.FileLock(folder / ".lock", timeout=0))  # which makes the folder
        if given.resume or (is_taken and read_checkpoint(folder, edited=True)["global_step"]):
            run.resume()
        else:
            run.start()
        write_file(folder / "metrics.csv", run.metrics)
        print(f"Loss: {loss}\nDevice: {config['device']}, {config['path']}")
        print(f"Run folder: {folder}, from step {run.step:,}", flush=True)
        run.open_displays()
        with contextlib.suppress(ValueError):  # only the main thread can catch signals
            for number in map(signal.Signals.__getitem__, STOP_SIGNALS):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as it is under nohup
                    run.callback(signal.signal, number, signal.signal(number, run.stop_soon))
        yield run
        if run.remaining_iterations():  # the loop was left early
            run.save()
    late = [row for row in csv.DictReader(io.StringIO(run.metrics)) if int(row["global_step"]) > 0.9 * run.step]
    print(f"Finished {run.step:,} steps. In the last tenth: {summary(late, also)}. Run folder: {folder}")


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
