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
#     "torch>=2.11,<2.14",
#     "tqdm>=4.66",
#     "tyro>=1.0",
#     "wandb>=0.19",
# ]
# ///
"""Dual-agent adversarial PPO on Procgen: each agent's encoder attacks the other's policy, and defends its own.

    python ppo_dualadv_procgen.py --env-id fruitbot --alpha 1.0

The attack is bounded, and both agents learn in one step, since the paper's loss collapses as printed.
--attack-divergence kl --update-order alternate is Eq. 19 and Algorithm 2 exactly; --attack-coef 0 has no attack.
Defaults are Table 2 of "A Dual-Agent Adversarial Framework for Robust Generalization in Deep Reinforcement Learning".
The algorithm ends with train(). --resume RUN_DIR goes on with a run, and load_policy(RUN_DIR) gives its policy.
"""

import ast
import contextlib
import csv
import ctypes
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
import warnings
import weakref
import zipfile
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields, make_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, get_args, get_origin, get_type_hints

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

ALGORITHM = "ppo_dualadv"
Positive = Annotated[float, Field(gt=0, le=1e30)]
NonNegative = Annotated[float, Field(ge=0, le=1e30)]
Share = Annotated[float, Field(ge=0, le=1)]
Options = dict[str, Any]
Metrics = dict[str, Any]
Tensors = dict[str, Tensor]


@dataclass
class Args:
    # --- method
    alpha: NonNegative = 1.0
    """how much defending and attacking count beside PPO's loss (Eq. 20); 0 gives two independent PPO agents"""
    attack_coef: NonNegative = 1.0
    """how much the attack counts beside the defence; 0 leaves only the defence"""
    attack_divergence: Literal["js", "kl"] = "js"
    """what the attack maximises: js (Jensen-Shannon), which is bounded, or kl, as in Eq. 19"""
    update_order: Literal["simultaneous", "alternate"] = "simultaneous"
    """simultaneous: both agents collect, then each step adds their losses; or alternate, as in Algorithm 2"""
    distill_coef: NonNegative = 0.0
    """the weight of KL(opponent || agent); --alpha 0 --distill-coef 1 is MDPO (arXiv 2501.02481)"""
    train_peer: bool = True
    """distil as MDPO does: that term trains both agents, and a step takes the mean of their losses"""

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
    """normalise advantages in each minibatch"""
    clip_coef: Positive = 0.2
    """how far the probability ratio, and the value, may move before they are clipped"""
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
    """a Gymnasium env with images, written module:Name-v0, or a Procgen game:
    bigfish, bossfight, caveflyer, chaser, climber, coinrun, dodgeball, fruitbot,
    heist, jumper, leaper, maze, miner, ninja, plunder, starpilot"""
    distribution_mode: Literal["easy", "hard", "extreme", "memory"] = "hard"
    """the difficulty; only some games have extreme or memory"""
    num_levels: NonNegativeInt = 500
    """how many levels to train on; 0 is all of them"""
    start_level: NonNegativeInt = 0
    """the first training level"""
    env_options: Options = field(default_factory=dict)
    """keywords for gymnasium.make, or Procgen's switches, each True or False:
    use_backgrounds, restrict_themes, use_monochrome_assets, paint_vel_info, center_agent, use_sequential_levels"""
    test_env_options: Options = field(default_factory=dict)
    """where the test envs differ: any of those, distribution_mode, start_level and num_levels"""
    max_episode_steps: PositiveInt | None = None
    """a Gymnasium env's time limit; None takes its own, or 27,000 if it has none"""
    frame_max: Annotated[int, Field(gt=0, le=255)] | None = None
    """the pixel value of a Gymnasium env that counts as white; None takes its observation space's upper bound"""
    total_timesteps: PositiveInt = 50_000_000
    """training steps per agent, rounded down to whole iterations"""
    num_envs: PositiveInt = 64
    """training envs per agent"""
    num_test_envs: NonNegativeInt = 16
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

    def check(self) -> None:
        """The rules that span several of the algorithm's flags."""
        size = self.num_envs * self.num_steps
        smallest = 2 if self.norm_adv else 1  # one advantage has no deviation
        problem = f"--num-envs x --num-steps = {size:,} steps cannot fill that --num-minibatches"
        require(size >= smallest * self.num_minibatches, problem)
        require(self.update_order == "simultaneous" or not is_mdpo(self), "MDPO needs --update-order simultaneous")


# ---------------------------------------------------------------------------------------------------- environments


class Envs:
    """One agent's training envs, followed by its test envs, with their episode and reward statistics."""

    def __init__(self, args: Args, seed: int) -> None:
        train_task, test_task = tasks_of(args)
        train = Group("train", train_task, args.num_envs, derive_seed(seed, 0))
        test = Group("test", test_task, args.num_test_envs, derive_seed(seed, 1))
        self.games = make_games(train, test)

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
        train = dones & is_training
        test = dones & ~is_training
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


class Encoder(nn.Module):
    """IMPALA's network (Espeholt et al., 2018): (batch, h, w, colours) frames in 0..255 to (batch, 256) features."""

    def __init__(self, args: Args, spaces: "Spaces") -> None:
        super().__init__()
        self.norm_features = args.norm_features
        height, width, colours = spaces.pixels
        channels = [colours] + [args.encoder_width * count for count in (16, 32, 32)]
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise(channels):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, 2, 1)]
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

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, actions) logits and (batch,) values."""
        features = encode(self.encoder, frames, self.args)
        return self.actor(features), self.critic(features).squeeze(-1)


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
        if args.compile:
            self.network.apply(tune_layer)

    def add_optimizer(self, *modules: nn.Module) -> None:
        parameters = [parameter for module in modules for parameter in module.parameters()]
        group = {"params": parameters, "share": 1.0}
        self.optimizers.append(torch.optim.Adam([group], self.args.learning_rate, eps=1e-5, fused=True))


# --------------------------------------------------------------------------------------------------------- rollout


def policy_step(network: Network, frames: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Actions, their log-probabilities and values. Uniform (batch,) noise picks the actions, so the step is pure."""
    logits, values = network(frames)
    logprobs = logits.log_softmax(-1)
    actions = (logprobs.exp().cumsum(-1)[:, :-1] <= noise[:, None]).sum(-1)
    return actions, logprobs.gather(-1, actions[:, None]).squeeze(-1), values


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
    logprobs = torch.empty(shape, device=device)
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
        actions[t], logprobs[t], values[t] = step(agent.network, frames[t], noise[t])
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
        "dones": torch.tensor(dones[:, :n], device=device),
        "levels": torch.tensor(levels[:-1, :n], device=device),
        "advantages": torch.tensor(advantages, device=device),
    }
    batch["returns"] = batch["advantages"] + batch["values"]
    return batch, agent.envs.count_episodes(rewards, dones)


# ---------------------------------------------------------------------------------------------------------- losses


def normalize(x: Tensor) -> Tensor:
    return (x - x.mean()) / (x.std() + 1e-8)


def clip(x: Tensor, low: float, high: float) -> Tensor:
    """With tensors for bounds, so that a compiled loss takes new ones without compiling again."""
    return x.clamp(x.new_ones(()) * low, x.new_ones(()) * high)


def policy_terms(logits: Tensor, advantages: Tensor, minibatch: Tensors, args: Args) -> Tensors:
    """PPO's clipped surrogate, the entropy and how far the policy has moved, from (batch, actions) logits."""
    logprobs = logits.log_softmax(-1)
    log_ratio = logprobs.gather(-1, minibatch["actions"][:, None]).squeeze(-1) - minibatch["logprobs"]
    ratio = log_ratio.exp()
    clipped = clip(ratio, 1 - args.clip_coef, 1 + args.clip_coef)
    return {
        "policy_loss": -torch.minimum(ratio * advantages, clipped * advantages).mean(),
        "entropy": -(logprobs.exp() * logprobs).sum(-1).mean(),
        "old_approx_kl": -log_ratio.mean(),
        "approx_kl": (ratio - 1 - log_ratio).mean(),
        "clipfrac": (ratio != clipped).float().mean(),
    }


def value_loss(values: Tensor, minibatch: Tensors, args: Args) -> Tensor:
    """Half the squared error of (batch,) values, or of the values clipped around the rollout's if that is larger."""
    error = (values - minibatch["returns"]) ** 2
    if args.clip_vloss:
        clipped = minibatch["values"] + clip(values - minibatch["values"], -args.clip_coef, args.clip_coef)
        error = torch.maximum(error, (clipped - minibatch["returns"]) ** 2)
    return 0.5 * error.mean()


def ppo_loss(logits: Tensor, values: Tensor, minibatch: Tensors, args: Args) -> tuple[Tensor, Tensors]:
    """L_RL = surrogate - ent_coef * entropy + vf_coef * value loss, and its terms."""
    advantages = normalize(minibatch["advantages"]) if args.norm_adv else minibatch["advantages"]
    terms = {"value_loss": value_loss(values, minibatch, args)}
    terms |= policy_terms(logits, advantages, minibatch, args)
    loss = terms["policy_loss"] - args.ent_coef * terms["entropy"] + args.vf_coef * terms["value_loss"]
    return loss, terms


def kl_divergence(logits_p: Tensor, logits_q: Tensor) -> Tensor:
    """Mean KL(p || q) over a batch of (batch, actions) logits, as in Eqs. 17 and 18."""
    log_p = logits_p.log_softmax(-1)
    log_q = logits_q.log_softmax(-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1).mean()


def js_divergence(logits_p: Tensor, logits_q: Tensor) -> Tensor:
    """Mean Jensen-Shannon divergence, which is at most ln 2."""
    mixture = torch.stack([logits_p, logits_q]).log_softmax(-1).logsumexp(0)
    return (kl_divergence(logits_p, mixture) + kl_divergence(logits_q, mixture)) / 2


def frozen(head: nn.Linear, features: Tensor) -> Tensor:
    """The head's output, with a gradient for the features and none for the head."""
    return F.linear(features, head.weight.detach(), head.bias.detach())


def adversarial_loss(
    logits: Tensor, own: Tensor, other: Tensor, actor: nn.Linear, opponent_actor: nn.Linear, args: Args
) -> tuple[Tensor, Tensors]:
    """L_KL and its terms. `own` and `other` are the two encoders' (batch, 256) features, and `logits` is actor(own).

    Eq. 17, the attack:   KL_other = KL(opponent_actor(other) || opponent_actor(own))
    Eq. 18, the defence:  KL_own   = KL(actor(own) || actor(other))
    Eq. 19:               L_KL     = KL_own - KL_other, where by default Jensen-Shannon takes the place of KL_other
    """
    undisturbed = frozen(opponent_actor, other)
    attacked = frozen(opponent_actor, own)
    kl_own = kl_divergence(logits, actor(other))
    kl_other = kl_divergence(undisturbed, attacked)
    attack = js_divergence(undisturbed, attacked) if args.attack_divergence == "js" else kl_other
    return kl_own - args.attack_coef * attack, {"kl_own": kl_own, "kl_other": kl_other}


def is_mdpo(args: Args) -> bool:
    return args.train_peer and args.distill_coef > 0


def distillation_loss(logits: Tensor, opponent_logits: Tensor, args: Args) -> Tensor:
    """KL(opponent || agent). It is MDPO's term and not the paper's, so its weight is 0 by default."""
    if not is_mdpo(args):
        opponent_logits = opponent_logits.detach()
    return kl_divergence(opponent_logits, logits)


def agent_loss(network: Network, opponent: Network, minibatch: Tensors, args: Args) -> tuple[Tensor, Tensors]:
    """The loss to minimise and the terms to log. A term added here reaches metrics.csv and TensorBoard."""
    own = encode(network.encoder, minibatch["frames"], args)
    other = encode(opponent.encoder, minibatch["frames"], args)
    if args.alpha == 0 and not is_mdpo(args):  # nothing else reaches the opponent
        other = other.detach()
    logits = network.actor(own)
    values = network.critic(own).squeeze(-1)

    rl_loss, terms = ppo_loss(logits, values, minibatch, args)  # line 6 of Algorithm 2
    kl_loss, kl_terms = adversarial_loss(logits, own, other, network.actor, opponent.actor, args)  # line 7
    loss = rl_loss + args.alpha * kl_loss  # Eq. 20, line 8

    kl_peer = distillation_loss(logits, opponent.actor(other), args)
    loss = loss + args.distill_coef * kl_peer
    logged = detached(loss=loss, **terms, **kl_terms, kl_peer=kl_peer)
    if is_mdpo(args):  # MDPO takes the mean of the two agents' losses
        loss = loss / 2
    return loss, logged


# ---------------------------------------------------------------------------------------------------------- update


def detached(**terms: Tensor) -> Tensors:
    return {name: term.detach() for name, term in terms.items()}


def minibatches(batch: Tensors, args: Args) -> Iterator[Tensors]:
    """One epoch: every (step, env) of the batch once, in random order."""
    order = torch.randperm(args.num_steps * args.num_envs, device=batch["frames"].device)
    for indices in show_if_slow(order.tensor_split(args.num_minibatches), "epoch"):
        steps = indices // args.num_envs
        envs = indices % args.num_envs
        minibatch = {name: tensor[steps, envs] for name, tensor in batch.items()}
        if args.compile and len(order) % args.num_minibatches:
            compile_for_any_length(minibatch)
        yield minibatch


def learning_rate(iteration: int, args: Args) -> float:
    if args.anneal_lr:
        return args.learning_rate * (1 - (iteration - 1) / num_iterations(args))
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


Turn = dict[Agent, Agent]  # the agents that learn together, each with its opponent


def update(
    turn: Turn, batches: dict[Agent, Tensors], loss_fn: Callable, iteration: int, args: Args
) -> dict[Agent, Metrics]:
    """PPO's epochs on `loss_fn`, which is agent_loss, summed over the agents of a turn."""
    history: dict[Agent, list[Tensors]] = {agent: [] for agent in turn}
    for _ in range(args.update_epochs):
        epochs = [minibatches(batches[agent], args) for agent in turn]
        for together in zip(*epochs, strict=True):
            for agent, minibatch in zip(turn, together):
                loss, terms = loss_fn(agent.network, turn[agent].network, minibatch, args)
                loss.backward()  # gradients accumulate, which adds the losses
                history[agent].append(terms)
            for agent in turn:
                history[agent][-1]["grad_norm"] = optimizer_step(agent.optimizers[0], iteration, args)
        if args.target_kl is not None and any(history[agent][-1]["approx_kl"] > args.target_kl for agent in turn):
            break
    return {agent: average(history[agent]) for agent in turn}


def diagnostics(batch: Tensors, iteration: int, args: Args) -> Metrics:
    variance = batch["returns"].var(correction=0).item()
    residual = batch["advantages"].var(correction=0).item()
    return {
        "explained_variance": 1 - residual / variance if variance else None,
        "learning_rate": learning_rate(iteration, args),
    }


# ----------------------------------------------------------------------------------------------------------- train


def make_turns(first: Agent, second: Agent, args: Args) -> list[Turn]:
    """The turns of an iteration. Gives each agent an Adam over what its turn updates (line 9)."""
    if args.update_order == "simultaneous":  # an encoder's gradient then holds the opponent's part already
        first.add_optimizer(first.network)
        second.add_optimizer(second.network)
        return [{first: second, second: first}]
    first.add_optimizer(first.network, second.network.encoder)
    second.add_optimizer(second.network, first.network.encoder)
    return [{first: second}, {second: first}]


def describe_loss(args: Args) -> str:
    loss = "PPO"
    attack = "no attack"
    if args.alpha and args.attack_coef:
        loss += f" + {args.alpha:g} * (KL_own - {args.attack_coef:g} * {args.attack_divergence.upper()}_other)"
        attack = "with the attack"
    elif args.alpha:
        loss += f" + {args.alpha:g} * (KL_own alone)"
    if args.distill_coef:
        loss += f" + {args.distill_coef:g} * KL_peer ({'MDPO' if args.train_peer else 'frozen peer'})"
    return f"{loss}, {args.update_order} updates, {attack}"


def train(given: Args) -> None:
    """Algorithm 2, with its line numbers."""
    args, device = prepare(given)
    agents = [Agent(args, 1, device), Agent(args, 2, device)]  # 1: two encoders and two policies
    turns = make_turns(agents[0], agents[1], args)  # 2
    step = compiled(policy_step, args, graph=True)
    loss_fn = compiled(agent_loss, args)

    with open_run(given, agents, describe_loss(args), also=("kl_own", "kl_other")) as run:  # resumes, if it can
        for iteration in run.remaining_iterations():  # 3
            seed_everything(args.seed, iteration)  # so that a checkpoint needs no generator's state
            for turn in turns:  # 4: both agents at once, or one after the other
                batches = {}
                episodes = {}
                for agent in turn:
                    batches[agent], episodes[agent] = collect_rollout(agent, step, args)  # 5
                losses = update(turn, batches, loss_fn, iteration, args)  # 6 to 9
                for agent, batch in batches.items():
                    run.log(agent, batch, episodes[agent] | losses[agent] | diagnostics(batch, iteration, args))
            run.end_iteration()  # writes the log, and a checkpoint when one is due


# ========================================================================================================== support
# The algorithm ends here, and you can stop reading. Of the above, the support uses ALGORITHM, Args.check(), the task
# and run flags, Envs.games, Network(args, spaces), Agent and train(). You can change or delete anything else.

# ----------------------------------------------------------------------------------------------------------- basics
# From here on, every Procgen script is the same: envs, the GPU's code, settings, checkpoints, logs, the command line.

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


def show_if_slow(items: Iterable, name: str) -> tqdm:
    return tqdm(items, desc=name, leave=False, delay=2, disable=None)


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


def average(history: list[Tensors]) -> Metrics:
    """Each term's mean over the minibatches that have it. This is where an update waits for the GPU."""
    columns = defaultdict(list)
    for terms in history:
        for name, term in terms.items():
            columns[name].append(term)
    means = torch.stack([torch.stack(column).mean() for column in columns.values()])
    return dict(zip(columns, means.tolist()))


# ------------------------------------------------------------------------------------------------------------ tasks

ALL_LEVELS = 2**31 - 1
LEVEL_OPTIONS = ("start_level", "num_levels")
PROCGEN_OPTIONS = {  # with Procgen's defaults
    "use_backgrounds": True,
    "restrict_themes": False,
    "use_monochrome_assets": False,
    "paint_vel_info": False,
    "center_agent": True,
    "use_sequential_levels": False,
}
GAMES_WITH_MODE = {
    "easy": ENV_NAMES,
    "hard": ENV_NAMES,
    "extreme": ["chaser", "dodgeball", "leaper", "starpilot"],
    "memory": ["caveflyer", "dodgeball", "heist", "jumper", "maze", "miner"],
}


@dataclass(frozen=True)
class Task:
    """All that decides what an env plays. A run has one task for training and one for testing."""

    env_id: str
    distribution_mode: str | None = None
    """None for a Gymnasium env"""
    start_level: int = 0
    num_levels: int = 0
    """0 is all levels"""
    options: Options = field(default_factory=dict)
    """Procgen's options that are not at their default, or keywords for gymnasium.make"""
    frame_max: int | None = None


def is_gymnasium(env_id: str) -> bool:
    return bool(re.search(r"(?i):|-v\d+$", env_id))


def tasks_of(args: Args) -> tuple[Task, Task]:
    """The training task and the test task."""
    if is_gymnasium(args.env_id):
        limit = {"max_episode_steps": args.max_episode_steps} if args.max_episode_steps else {}
        task = Task(args.env_id, options=limit, frame_max=args.frame_max)
    else:
        task = Task(args.env_id, args.distribution_mode)
    task = with_options(task, args.env_options)

    levels = {"start_level": args.start_level if args.num_levels else 0, "num_levels": args.num_levels}
    return with_options(task, levels), with_options(task, args.test_env_options)


def with_options(task: Task, options: Options) -> Task:
    """`task` with these options changed. What would make Procgen abort the process is refused."""
    for key, value in options.items():
        if key in LEVEL_OPTIONS:
            whole = type(value) in (int, float) and value >= 0 and value % 1 == 0
            require(whole, f"{key} must be a whole number, 0 or more, not {value!r}")
            task = replace(task, **{key: int(value)})  # type: ignore[arg-type]
        elif is_gymnasium(task.env_id):
            task = replace(task, options=task.options | {key: value})
        elif key == "distribution_mode":
            task = replace(task, distribution_mode=str(value).lower())
        else:
            task = with_procgen_option(task, key, value)

    if task.start_level and not task.num_levels:  # all levels from that one on; Procgen would ignore the start
        task = replace(task, num_levels=max(1, ALL_LEVELS - task.start_level))
    require(task.start_level + task.num_levels <= ALL_LEVELS, "--start-level + --num-levels must be below 2^31")
    if not is_gymnasium(task.env_id):
        mode = str(task.distribution_mode)
        require(mode in GAMES_WITH_MODE, f"distribution_mode {mode!r} is not one of: {', '.join(GAMES_WITH_MODE)}")
        games = f"one of Procgen's games with distribution mode {mode}: {', '.join(GAMES_WITH_MODE[mode])}"
        require(task.env_id in GAMES_WITH_MODE[mode], f"--env-id {task.env_id!r} is neither module:Name-v0 nor {games}")
    return task


def with_procgen_option(task: Task, key: str, value: Any) -> Task:
    choices = (
        f"Choose from: {', '.join(PROCGEN_OPTIONS)}; for test envs also distribution_mode, start_level, num_levels"
    )
    require(key != "use_generated_assets", f"Procgen cannot save a game with use_generated_assets. {choices}")
    require(key in PROCGEN_OPTIONS, f"Procgen has no option {key!r}. {choices}")
    require(value in (True, False), f"{key} must be True or False, not {value!r}")
    options = task.options | {key: bool(value)}
    return replace(task, options={name: on for name, on in options.items() if on != PROCGEN_OPTIONS[name]})


# ------------------------------------------------------------------------------------------------------------ games

BYTES_PER_GAME = 1_000_000  # a new Procgen game takes 0.1 to 0.8 MB


@dataclass(frozen=True)
class Spaces:
    """What an env shows and takes. The defaults are Procgen's."""

    frame_shape: tuple[int, ...] = (64, 64, 3)
    """as the env gives a frame"""
    frame_max: int = 255
    num_actions: int = 15
    first_action: int = 0

    @property
    def pixels(self) -> tuple[int, ...]:
        """(height, width, colours), as the network gets a frame."""
        return self.as_pixels(np.zeros(self.frame_shape, np.uint8)).shape

    def as_pixels(self, frames: Any) -> np.ndarray:
        """Frames as the env gives them, to (..., height, width, colours) in 0..255. A stack becomes more colours."""
        frames = np.asarray(frames)
        shape = self.frame_shape
        in_range = frames.dtype.kind != "f" and 0 <= frames.min() and frames.max() <= self.frame_max
        if not in_range or frames.shape[-len(shape) :] != shape:
            given = f"{frames.dtype} from {frames.min():g} to {frames.max():g}, shaped {frames.shape}"
            raise RunError(f"frames must be whole numbers from 0 to {self.frame_max}, shaped {shape}, not {given}")

        if len(shape) == 4:  # (stack, height, width, colours)
            frames = np.concatenate(list(np.moveaxis(frames, -4, 0)), -1)
        elif len(shape) == 2:  # (height, width)
            frames = frames[..., None]
        elif shape[0] < shape[2]:  # (colours, height, width)
            frames = np.moveaxis(frames, -3, -1)
        if self.frame_max != 255:
            frames = frames * (255 / self.frame_max) + 0.5
        return frames.astype(np.uint8)


@dataclass(frozen=True)
class Group:
    """Some envs that play one task."""

    name: str
    task: Task
    num_envs: int
    seed: int


@dataclass
class Observation:
    """What all the envs show after an action. An env whose episode has ended already shows the next one."""

    frames: np.ndarray
    """(envs, height, width, colours), uint8"""
    rewards: np.ndarray
    """(envs,): the action's raw reward"""
    dones: np.ndarray
    """(envs,): whether the action ended an episode"""
    levels: np.ndarray
    """(envs,): the level that each frame is from"""
    cut_off: dict[int, np.ndarray] = field(default_factory=dict)
    """the envs whose episode a time limit ended, each with that episode's last frame"""


class Games(Protocol):
    """Envs that step together, in the order of their groups, and reset themselves."""

    groups: list[Group]
    spaces: Spaces
    has_levels: bool
    """whether a level's number decides how an episode starts"""

    def observe(self) -> Observation:
        """Waits for the last act()."""

    def act(self, actions: np.ndarray) -> None:
        """Starts a step with (envs,) actions, counted from 0."""

    def state_dict(self) -> list[Tensor]:
        """Each env's state, as bytes."""

    def load_state_dict(self, states: list[Tensor]) -> None:
        """Puts each env back in such a state."""

    def close(self) -> None:
        """Frees the envs."""


def make_games(*groups: Group, **options: Any) -> Games:
    """`options` change every group's task, as in make_games(train, test, use_backgrounds=False)."""
    changed = [replace(group, task=with_options(group.task, options)) for group in groups]
    if is_gymnasium(changed[0].task.env_id):
        return GymnasiumGames(changed)
    return ProcgenGames(changed)


def bytes_to_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def tensor_to_bytes(tensor: Tensor) -> bytes:
    return tensor.cpu().numpy().tobytes()


def procgen_keywords(task: Task) -> Options:
    """ProcgenGym3Env's, but for the levels."""
    return {"env_name": task.env_id, "distribution_mode": task.distribution_mode, **task.options}


def procgen_threads() -> int:
    """On a GPU, this process's share of the cores. On a few CPU cores none, or they fight torch's, which spin."""
    if torch.cuda.is_initialized():
        share = int(os.environ.get("PROCGEN_THREADS") or 16)  # a sweep sets it for each worker
        return min(share, len(os.sched_getaffinity(0)))
    cores = torch.get_num_threads()
    return min(cores, 16) if cores > 4 else 0


def make_procgen(groups: list[Group]) -> ProcgenGym3Env:
    """One instance for groups that differ only in their levels, which a game's state holds."""
    keywords = procgen_keywords(groups[0].task)
    num_envs = sum(group.num_envs for group in groups)
    np.empty((num_envs, BYTES_PER_GAME), np.uint8)  # raises MemoryError where Procgen would abort the process
    states = []
    try:
        for group in groups:
            levels = {"start_level": group.task.start_level, "num_levels": group.task.num_levels}
            states += ProcgenGym3Env(group.num_envs, rand_seed=group.seed, **levels, **keywords).get_state()
    except OSError as error:
        raise RunError(f"Procgen cannot load: {error}. Fix: sudo apt-get install libgl1 libglib2.0-0") from error

    instance = ProcgenGym3Env(num_envs, rand_seed=0, num_threads=procgen_threads(), **keywords)
    instance.set_state(states)
    return instance


class ProcgenGames:
    """Games on Procgen. Groups with other options need an instance of their own, since an instance caches images."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups
        self.spaces = Spaces()
        self.has_levels = True
        played = [group for group in groups if group.num_envs]
        runs = itertools.groupby(played, lambda group: procgen_keywords(group.task))
        self.instances = [make_procgen(list(alike)) for _, alike in runs]

    def shares(self) -> Iterator[tuple[ProcgenGym3Env, slice]]:
        """Each instance, with the envs that it steps."""
        start = 0
        for instance in self.instances:
            yield instance, slice(start, start + instance.num)
            start += instance.num

    def observe(self) -> Observation:
        parts = []
        for instance in self.instances:
            rewards, observation, dones = instance.observe()
            levels = instance._info["level_seed"].copy()  # get_info() would build a dict for each env at every step
            parts.append((observation["rgb"], rewards, dones, levels))
        if len(parts) == 1:
            return Observation(*parts[0])
        return Observation(*map(np.concatenate, zip(*parts)))  # type: ignore[arg-type]

    def act(self, actions: np.ndarray) -> None:
        for instance, envs in self.shares():
            instance.act(actions[envs])

    def state_dict(self) -> list[Tensor]:
        return [bytes_to_tensor(state) for instance in self.instances for state in instance.get_state()]

    def load_state_dict(self, states: list[Tensor]) -> None:
        for instance, envs in self.shares():
            instance.set_state([tensor_to_bytes(state) for state in states[envs]])

    def close(self) -> None:
        for instance in self.instances:
            instance.close()


# -------------------------------------------------------------------------------------------------- Gymnasium's envs

DEFAULT_EPISODE_STEPS = 27_000  # the usual limit on Atari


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


def spaces_of(env: gym.Env, task: Task) -> Spaces:
    frames: Any = env.observation_space
    actions: Any = env.action_space
    images = isinstance(frames, gym.spaces.Box) and frames.dtype == np.uint8 and 2 <= len(frames.shape) <= 4
    require(images, f"{task.env_id} gives {frames!s:.80}. Wrap it to give uint8 images, or stacks of them.")
    require(isinstance(actions, gym.spaces.Discrete), f"{task.env_id} takes {actions}. Wrap it to take Discrete.")
    return Spaces(frames.shape, task.frame_max or int(frames.high.max()), int(actions.n), int(actions.start))


def trial_reset(env: gym.Env, seed: int, trial: int) -> np.ndarray:
    """An episode's first frame. The env's normalising wrappers learn nothing from it."""
    statistics = get_statistics(env)
    with own_generators(seed, trial):
        frame, _ = env.reset(seed=seed)
    set_statistics(env, statistics)
    return np.array(frame)


def follows_its_seed(env: gym.Env) -> bool:
    """Whether two resets with one seed give one frame. Several seeds are tried, since an env may have few starts."""
    return all(np.array_equal(trial_reset(env, seed, 0), trial_reset(env, seed, 1)) for seed in range(8))


@dataclass
class Episode:
    """Where a Gymnasium env stands. Its state cannot be saved, so a run that resumes replays the episode."""

    levels: list[int]
    """the first of the levels to draw from, and their number"""
    key: list[int]
    """the group's seed, and the env's place in it"""
    episode: int = 0
    actions: list[int] = field(default_factory=list)
    statistics: list[dict[str, Any]] = field(default_factory=list)
    """those of the env's normalising wrappers, as the episode began"""

    @property
    def level(self) -> int:
        start, count = self.levels
        return start + derive_seed(*self.key, self.episode) % count


class GymnasiumGame:
    """One Gymnasium env in mid-episode. A level is the seed given to reset."""

    def __init__(self, env: gym.Env, group: Group, place: int) -> None:
        self.env = env
        self.name = f"the {group.name} env {group.task.env_id}"
        self.spaces = spaces_of(env, group.task)
        self.now = Episode([group.task.start_level, group.task.num_levels or ALL_LEVELS], [group.seed, place])
        self.level = self.now.level
        self.frame = np.zeros(self.spaces.pixels, np.uint8)
        self.reward = np.float32(0)
        self.done = True
        self.last_frame: np.ndarray | None = None  # of an episode that a time limit has just ended

    def start(self, episode: Episode) -> None:
        self.now = replace(episode, actions=[], statistics=get_statistics(self.env))
        self.level = episode.level
        with own_generators(*episode.key, episode.episode, 0):
            frame, _ = self.env.reset(seed=self.level)
        self.frame = self.spaces.as_pixels(frame)

    def step(self, action: int) -> None:
        frame, reward, terminated, truncated, _ = self.env.step(action)
        self.now.actions.append(action)
        self.frame = self.spaces.as_pixels(frame)
        self.reward = np.float32(reward)  # type: ignore[arg-type]
        require(np.isfinite(self.reward), f"{self.name} gave a reward of {reward} on level {self.level}")

        self.done = terminated or truncated
        self.last_frame = self.frame if truncated and not terminated else None
        if self.done:
            self.start(Episode(self.now.levels, self.now.key, self.now.episode + 1))

    def get_state(self) -> bytes:
        return json.dumps([asdict(self.now), zlib.crc32(self.frame.tobytes())]).encode()

    def set_state(self, state: bytes) -> bool:
        """Returns whether the replay led to the saved frame."""
        saved, checksum = json.loads(state)
        episode = Episode(**saved)
        set_statistics(self.env, episode.statistics)
        self.start(episode)
        for action in episode.actions:
            self.step(action)
        return self.now.episode == episode.episode and zlib.crc32(self.frame.tobytes()) == checksum


class GymnasiumGames:
    """Games on Gymnasium envs, which step one after another."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups
        self.has_levels = True
        self.games: list[GymnasiumGame] = []
        self.stack = contextlib.ExitStack()
        weakref.finalize(self, self.stack.close)  # for a run that is refused before it starts
        for group in groups:
            for place in range(group.num_envs):
                self.games.append(self.make_game(group, place))

        self.spaces = self.games[0].spaces
        for game in self.games:
            require(game.spaces == self.spaces, f"{game.name} has {game.spaces}, but training has {self.spaces}")
            game.start(game.now)

    def make_game(self, group: Group, place: int) -> GymnasiumGame:
        with own_generators(group.seed, place):
            env = self.stack.enter_context(make_env(group.task.env_id, group.task.options))
        env.unwrapped.np_random = np.random.default_rng([group.seed, place])  # in case reset does not seed it
        game = GymnasiumGame(env, group, place)
        if place == 0 and not follows_its_seed(env):
            self.has_levels = False
            problem = f"{game.name} ignores the seed given to reset, so it has no fixed set of levels"
            require(not group.task.num_levels, f"{problem}. Make reset follow its seed, or use --num-levels 0.")
        return game

    def observe(self) -> Observation:
        return Observation(
            frames=np.stack([game.frame for game in self.games]),
            rewards=np.array([game.reward for game in self.games], np.float32),
            dones=np.array([game.done for game in self.games], bool),
            levels=np.array([game.level for game in self.games]),
            cut_off={i: game.last_frame for i, game in enumerate(self.games) if game.last_frame is not None},
        )

    def act(self, actions: np.ndarray) -> None:
        for game, action in zip(self.games, actions.tolist()):
            game.step(action + self.spaces.first_action)

    def state_dict(self) -> list[Tensor]:
        return [bytes_to_tensor(game.get_state()) for game in self.games]

    def load_state_dict(self, states: list[Tensor]) -> None:
        repeated = [game.set_state(tensor_to_bytes(state)) for game, state in zip(self.games, states)]
        if not all(repeated):
            say(f"warning: {self.groups[0].task.env_id} does not repeat itself from its seed, so resuming is not exact")

    def close(self) -> None:
        self.stack.close()


# ---------------------------------------------------------------------------------------------------- compiled code


class PaddedConv(nn.Conv2d):
    """nn.Conv2d, which on a GPU pads its input to the eight channels that cuDNN's fast kernels need."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda and torch.compiler.is_compiling():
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


def tune_layer(layer: nn.Module) -> None:
    """Give a stock layer the form that compiles best. What it computes stays the same."""
    if type(layer) is nn.Conv2d and layer.in_channels < 8 and layer.groups == 1:
        layer.__class__ = PaddedConv
    elif repr(layer) == repr(nn.MaxPool2d(3, 2, 1)):
        layer.__class__ = MaxPool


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


def compile_for_any_length(minibatch: Tensors) -> None:
    """Minibatches of two lengths then share one compilation."""
    for tensor in minibatch.values():
        torch._dynamo.maybe_mark_dynamic(tensor, 0)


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


def can_be_recorded(x: Any) -> bool:
    return x.is_cuda if isinstance(x, Tensor) else isinstance(x, nn.Module)


def replayed(step: Callable, every: int) -> Callable:
    """`step` as a CUDA graph, recorded anew for each rollout since a graph freezes the Python values that it read."""
    replays: dict[tuple, Replay] = {}

    def call(*inputs: Any, **options: Any) -> Any:
        if options or torch.is_grad_enabled() or not all(map(can_be_recorded, inputs)):
            return step(*inputs, **options)
        key = tuple(x.shape if isinstance(x, Tensor) else id(x) for x in inputs)
        if key not in replays:
            replays[key] = Replay(step, inputs, every)
        return replays[key](*inputs)

    return call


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
    "bf16",
    "compile",
}
MOST_ENVS = 16_384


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
    changed = [name for name in old if name not in FREE_SETTINGS and old[name] != new[name]]
    return [describe_change(name, old[name], new[name]) for name in changed]


def describe_change(name: str, old: Any, new: Any) -> str:
    change = f"{name} was {old}, not {new}"
    return change if len(change) <= 200 else f"{name} has changed"  # such as a whole matrix from a file


def local_folder(text: str | Path) -> Path:
    is_url = re.match(r"\w[\w+.-]+://", str(text))
    require(str(text).strip() and not is_url, f"{text!r} is not a local folder")
    return Path(text).expanduser()


def tidy_env_id(env_id: str) -> str:
    """A Procgen game's plain name, also from its id in gym, or a Gymnasium id in its registered spelling."""
    name = re.sub(r"(?i)^(procgen:)?procgen-(\w+)-v0$", r"\2", env_id.strip())
    return registered_id(name) if is_gymnasium(name) else name.lower()


def validate(given: Args) -> Args:
    """A tidied copy of the settings. Those that cannot work are refused."""
    args = restored(stored(given))
    args.env_id = tidy_env_id(args.env_id)
    if not is_gymnasium(args.env_id):
        require(args.max_episode_steps is None, "--max-episode-steps is not for Procgen's games")
        require(args.frame_max in (None, 255), "--frame-max is not for Procgen's games")
        args.env_options = {key.lower(): value for key, value in args.env_options.items()}
        args.test_env_options = {key.lower(): value for key, value in args.test_env_options.items()}
    for key in ("distribution_mode", *LEVEL_OPTIONS):
        has_flag = key in LEVEL_OPTIONS or not is_gymnasium(args.env_id)
        require(not (has_flag and key in args.env_options), f"--env-options {key}: use --{key.replace('_', '-')}")
    tasks_of(args)

    size = steps_per_iteration(args)
    require(
        args.num_envs + args.num_test_envs <= MOST_ENVS, f"--num-envs + --num-test-envs must be at most {MOST_ENVS:,}"
    )
    require(size <= args.total_timesteps, f"--total-timesteps is less than one iteration of {size:,} steps")
    settle_run_dir(args)
    args.check()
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


def keep_freed_memory() -> None:
    """On a CPU, getting fresh pages for each activation costs more than the arithmetic."""
    m_trim_threshold, m_mmap_max = -1, -4  # from glibc's malloc.h
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, -1)


def prepare(given: Args) -> tuple[Args, torch.device]:
    """A checked copy of the settings, with the switches that depend on the machine settled, and the device."""
    refuse_several_ranks()
    args = validate(given)
    device = choose_device(args.cuda)
    if device.type == "cuda":
        has_bf16 = has_triton = torch.cuda.get_device_capability() >= (8, 0)
    else:
        has_bf16 = torch.cpu._is_avx512_bf16_supported()  # emulated bf16 is far slower than fp32
        has_triton = False
    if args.bf16 is None:
        args.bf16 = has_bf16
    if args.compile is None and has_triton:
        args.compile = True

    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.backends.cudnn.benchmark = not args.torch_deterministic
    torch.backends.cudnn.allow_tf32 = False  # so that fp32 is fp32
    if device.type == "cpu" and sys.platform == "linux":
        keep_freed_memory()
    return args, device


# ---------------------------------------------------------------------------------------- saving an agent's attributes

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
    return state | {"config": current_config(state["config"])}


def current_config(config: dict[str, Any]) -> dict[str, Any]:
    """Format 3 kept the env's spaces among the settings, beside a switch that is gone."""
    if config["format_version"] != 3 or "frame_shape" not in config["settings"]:
        return config
    settings = dict(config["settings"])
    settings.pop("stop_on_collapse", None)
    spaces = {name: settings.pop(name) for name in ("frame_shape", "num_actions", "first_action")}
    spaces["frame_max"] = settings["frame_max"] or 255
    settings["frame_max"] = config.get("old_defaults", {}).get("frame_max")
    return config | {"settings": settings, "spaces": spaces}


def saved_spaces(config: dict[str, Any]) -> Spaces:
    return TypeAdapter(Spaces).validate_python(config["spaces"])


def load_weights(module: nn.Module, saved: dict[str, Tensor], problem: str) -> None:
    here = {key: tuple(weight.shape) for key, weight in module.state_dict().items()}
    there = {key: tuple(weight.shape) for key, weight in saved.items()}
    for key in here | there:
        cause = f"{key} is {there.get(key, 'missing')} there and {here.get(key, 'missing')} here"
        require(here.get(key) == there.get(key), f"{problem} ({cause})")
    module.load_state_dict(saved)


def extra_inputs(network: nn.Module) -> list[str]:
    """What forward() takes after the frames, such as a recurrent state. Keyword-only switches do not count."""
    _, *others = inspect.signature(network.forward).parameters.values()
    return [p.name for p in others if p.kind is not p.KEYWORD_ONLY or p.default is p.empty]


@torch.no_grad()
def fingerprint(network: nn.Module, args: Args, spaces: Spaces, device: torch.device) -> Tensor:
    """The logits for two fixed frames, in fp32. Other code gives others from the same weights.

    It is NaN for a network that is random or takes more than frames.
    """
    if extra_inputs(network):
        return torch.tensor(math.nan)
    noise = np.random.RandomState(0).randint(spaces.frame_max + 1, size=(2, *spaces.frame_shape))
    frames = torch.tensor(spaces.as_pixels(noise), device=device)

    modes = {part: part.training for part in network.modules()}
    bf16 = args.bf16
    network.eval()
    args.bf16 = False
    first = network(frames)[0].cpu()
    again = network(frames)[0].cpu()
    args.bf16 = bf16
    for part, mode in modes.items():
        part.training = mode
    return first if first.allclose(again) else torch.tensor(math.nan)


def require_same_logits(ours: Tensor, saved: Tensor, problem: str) -> None:
    """Compares two fingerprints, with room for another device's rounding."""
    if saved.isnan().all():
        alike = ours.isnan().all()
    else:
        alike = (ours - saved).norm() <= 1e-3 * saved.norm()
    require(alike, f"{problem} (its weights give other logits here, so the network's code or flags differ)")


class Policy:
    """A trained policy, on the CPU. `network` is its Network."""

    def __init__(self, network: nn.Module, spaces: Spaces) -> None:
        self.network = network
        self.spaces = spaces

    def __call__(self, frames: Any, greedy: bool = False) -> np.ndarray:
        """The env's action for a frame as the env gives it, or for each of a batch: sampled, or the likeliest."""
        pixels = torch.from_numpy(self.spaces.as_pixels(frames))
        logits = self.network(pixels.reshape(-1, *pixels.shape[-3:]))[0]
        actions = logits.argmax(-1) if greedy else torch.distributions.Categorical(logits=logits).sample()
        return (actions + self.spaces.first_action).reshape(pixels.shape[:-3]).numpy()


def make_policy(state: dict[str, Any], agent: int, problem: str) -> Policy:
    """From what read_run gives. `problem` is the message if this script's network is not the run's."""
    require(1 <= agent <= len(state["agents"]), f"the run has no agent {agent}, only {len(state['agents'])}")
    cpu = torch.device("cpu")
    config = state["config"]
    spaces = saved_spaces(config)
    args = replace(saved_args(config), bf16=False)
    network = Network(args, spaces).eval().requires_grad_(False)
    vars(args).update(restore(None, state.get("annealed", {}), cpu))
    load_weights(network, state["agents"][agent - 1]["network"], problem)

    extra = ", ".join(extra_inputs(network))
    fix = "Play a recurrent network with your own loop, or make a mere switch keyword-only."
    require(not extra, f"a loaded policy gets only frames, and Network.forward also takes: {extra}. {fix}")
    saved = state["fingerprints"][agent - 1]
    require_same_logits(fingerprint(network, args, spaces, cpu), saved, problem)
    require(saved.isfinite().all() or config["script_versions"][-1] == VERSION, problem)
    return Policy(network, spaces)


def load_policy(run_dir: str | Path, step: int | None = None, agent: int = 1) -> Policy:
    """The trained policy of a run folder, at its last step or at one that --keep-every kept."""
    state = read_run(run_dir, step)
    saved_args(state["config"])  # refuses another algorithm's run
    return make_policy(state, agent, f"the run has another network. Use its own script, {Path(run_dir, 'script.py')}")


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
    return folder / f"agent{row['agent']}-step{row['global_step']}.gif"


def is_filmed(iteration: int, args: Args) -> bool:
    """At iterations 1, 8, 27 and so on, and at the last."""
    is_cube = round(iteration ** (1 / 3)) ** 3 == iteration
    return args.capture_video and (is_cube or iteration == num_iterations(args))


def make_gif(frames: np.ndarray) -> bytes:
    """(steps, height, width, colours) frames, enlarged to about 256 pixels. Of a stack, the newest is shown."""
    if frames.shape[-1] != 3:
        frames = frames[..., -1:].repeat(3, axis=-1)
    zoom = max(1, 256 // max(frames.shape[1:3]))
    frames = frames.repeat(zoom, axis=1).repeat(zoom, axis=2)
    return imageio.imwrite("<bytes>", frames, extension=".gif", is_batch=True, duration=70, loop=0)


# ---------------------------------------------------------------------------------------------------------- displays

Display = Callable[[list[Metrics]], None]  # is shown the rows of metrics.csv that an iteration adds
CHARTS = {  # CleanRL's tags where it has one; any other metric goes under losses/
    "train_return": "charts/episodic_return",
    "train_length": "charts/episodic_length",
    "train_episodes": "charts/train_episodes",
    "test_return": "charts/test_return",
    "test_episodes": "charts/test_episodes",
    "learning_rate": "charts/learning_rate",
    "sps": "charts/SPS",
    "elapsed_seconds": "charts/elapsed_seconds",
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


# ----------------------------------------------------------------------------------------------------------- signals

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


# ----------------------------------------------------------------------------------------------------------- the run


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
    agents: list[Agent]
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

    def log(self, agent: Agent, batch: Tensors, metrics: Metrics) -> None:
        """Add the agent's row for this iteration. A number that is not finite ends the run."""
        row: Metrics = {"global_step": self.step + steps_per_iteration(self.args), "agent": agent.number}
        row |= {name: x.item() if isinstance(x, Tensor) else x for name, x in metrics.items()}
        broken = ", ".join(name for name, x in row.items() if x is not None and not math.isfinite(x))
        where = f"at step {row['global_step']:,}"
        require(not broken, f"training diverged: agent {agent.number} has a non-finite {broken} {where}")
        self.rows.append(row)

        if is_filmed(self.progress.iteration + 1, self.args):
            write_atomically(video_path(self.folder, row), make_gif(batch["frames"][:, 0].cpu().numpy()))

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

        before = self.progress.metrics
        self.progress.metrics = extend_csv(before, self.rows)
        write_metrics(self.folder / "metrics.csv", before, self.progress.metrics)

    def reset_clocks(self) -> None:
        self.clock = time.monotonic()
        self.cpu_clock = time.process_time()

    def policy_state(self) -> dict[str, Any]:
        """What load_policy needs besides the weights."""
        annealed = {name: x for name, x in vars(self.args).items() if x is not self.unannealed.get(name)}
        fingerprints = [fingerprint_of(agent, agent.envs.games.spaces) for agent in self.agents]
        return {
            "config": self.config,
            "global_step": self.step,
            "annealed": snapshot(annealed),
            "fingerprints": fingerprints,
        }

    def keep_networks(self) -> None:
        networks = [{"network": snapshot(agent.network)} for agent in self.agents]
        write_atomically(self.folder / "networks" / f"{self.step}.pt", self.policy_state() | {"agents": networks})

    def save(self) -> None:
        late = "a module or an optimizer that is made after __init__ cannot be resumed. Create it in Agent.__init__."
        require(count_stateful(self.agents) <= self.num_stateful, late)
        state = self.policy_state() | asdict(self.progress) | {"script": SOURCE, "agents": snapshot(self.agents)}
        write_atomically(self.folder / "checkpoint.pt", state)
        self.saved_at = time.monotonic()
        self.saved_step = self.step


def fingerprint_of(agent: Agent, spaces: Spaces) -> Tensor:
    return fingerprint(agent.network, agent.args, spaces, agent.device)


def git_commit() -> str | None:
    answer = subprocess.getoutput(f"git -C {shlex.quote(str(Path(__file__).parent))} rev-parse HEAD")
    return answer if answer.isalnum() else None


def make_config(given: Args, agent: Agent, loss: str) -> dict[str, Any]:
    """config.json for a new run. It holds --bf16 and --compile as given, so that the next machine settles its own."""
    versions = {name: importlib.metadata.version(name) for name in ("torch", "numpy", "gym3", "gymnasium")}
    versions["python"] = sys.version.split()[0]
    versions["procgen"] = sys.modules["procgen"].__version__.strip()
    precision = "bf16" if agent.args.bf16 else "fp32"
    return {
        "format_version": FORMAT_VERSION,
        "algorithm": ALGORITHM,
        "loss": loss,
        "run_id": sweep_run_id() or os.urandom(16).hex(),
        "started": time.time(),
        "settings": stored(validate(given)),
        "defaults": stored(Args()),
        "tasks": {group.name: as_json(group.task) for group in agent.envs.games.groups},
        "spaces": as_json(agent.envs.games.spaces),
        "script": Path(__file__).name,
        "script_versions": [VERSION],
        "versions": versions,
        "device": torch.cuda.get_device_name() if agent.device.type == "cuda" else "cpu",
        "path": f"{precision}, {'compiled' if agent.args.compile else 'not compiled'}",
        "git_commit": git_commit(),
    }


def as_json(record: Any) -> dict[str, Any]:
    return TypeAdapter(type(record)).dump_python(record, mode="json")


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


def start_from(run_dir: str, agents: list[Agent]) -> None:
    """--init-from. One trained agent can start several."""
    source = read_run(run_dir)
    problem = f"--init-from {run_dir} does not fit this script"
    require("agents" in source, f"{problem} (it is a run of {source['config']['algorithm']})")
    trained = zip(source["agents"], source["fingerprints"])
    for agent, (saved, logits) in zip(agents, itertools.cycle(trained)):
        for name, part in attributes(agent).items():
            if isinstance(part, nn.Module) and name in saved:
                load_weights(part, saved[name], problem)
        require_same_logits(fingerprint_of(agent, saved_spaces(source["config"])), logits, problem)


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


def resume(saved: dict[str, Any], agents: list[Agent], config: dict[str, Any], folder: Path) -> Progress:
    """Bring the agents to the checkpoint, unless `config` describes another run."""
    args = agents[0].args
    old = saved["config"]
    require_own_script(old, folder)
    if not agents[0].envs.games.has_levels:  # format 3 let such an env have --num-levels, which did nothing
        old = old | {"settings": old["settings"] | {"num_levels": 0}}
    changes = changed_settings(old, restored(config["settings"]))
    require(not changes, f"{folder} holds a run with other settings: {', '.join(changes)}")
    for name in ("tasks", "spaces"):
        before = old.get(name, config[name])
        require(before == config[name], f"{folder} holds a run with other {name}: {before}, not {config[name]}")

    problem = f"{folder} does not fit this script"
    vars(args).update(restore(None, saved.get("annealed", {}), agents[0].device))
    for agent, state, logits in zip(agents, saved["agents"], saved["fingerprints"], strict=True):
        load_weights(agent.network, state["network"], problem)
        restore(agent, state, agent.device)
        require_same_logits(fingerprint_of(agent, agent.envs.games.spaces), logits, problem)
    write_files(folder, saved)
    return Progress(saved["iteration"], saved["seconds"], saved["cpu_seconds"], saved["metrics"])


def announce(run: Run) -> None:
    config = run.config
    say(f"Loss: {config['loss']}")
    say(f"Device: {config['device']}, {config['path']}")
    resuming = f" (resuming from step {run.step:,})" if run.step else ""
    say(f"Run folder: {run.folder}{resuming}")
    if len(config["script_versions"]) > 1:
        say("Another version of this script trained part of this run. The folder keeps each version.")
    if config.get("old_defaults"):
        kept = ", ".join(f"{name} {config['settings'].get(name)}" for name in config["old_defaults"])
        say(f"This run keeps the loss and the other defaults that it began with: {kept}")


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
def open_run(given: Args, agents: list[Agent], loss: str, also: Iterable[str] = ()) -> Iterator[Run]:
    """Lock the run folder, and bring the agents to its checkpoint if it has one.

    `given` holds the settings as they were typed, `loss` describes the method, and the progress bar shows the metrics
    named in `also`.
    """
    args = agents[0].args
    unannealed = dict(vars(args))
    num_stateful = count_stateful(agents)
    config = make_config(given, agents[0], loss)
    with contextlib.ExitStack() as stack:
        for agent in agents:
            stack.callback(agent.envs.games.close)
        saved = trained_state(args.run_dir)
        if args.init_from is not None and not saved:
            start_from(args.init_from, agents)
        folder = make_run_dir(args)
        stack.enter_context(locked(folder))

        progress = Progress()
        if saved:
            progress = resume(saved, agents, config, folder)
            config = resumed_config(config, saved["config"])
        del saved  # which maps the whole checkpoint into memory

        signals = stack.enter_context(deferred_signals())
        run = Run(args, agents, folder, config, progress, unannealed, num_stateful, signals)
        if run.remaining_iterations():
            stack.enter_context(training(run, also))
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
    """With --resume, the run's settings take the place of the defaults. With its --run-dir, its own defaults do."""
    words = spell_switches(sys.argv[1:] if argv is None else argv)
    if "--help" in words or "-h" in words:
        show_help()
    args = tyro.cli(Args, args=words, registry=flag_registry())
    if args.resume is not None:
        config = read_run(args.resume)["config"]
        require_own_script(config, local_folder(args.resume))  # even if the run has yet to train anything
        defaults = replace(saved_args(config), run_dir=args.resume)
    elif args.run_dir is not None and has_checkpoint(args.run_dir):
        defaults = restored(read_run(args.run_dir)["config"].get("old_defaults", {}))
    else:
        return args
    return tyro.cli(Args, args=words, default=defaults, registry=flag_registry())


def explain(error: Exception) -> str | None:
    """One line for a failure of the machine. Any other error keeps its traceback."""
    if isinstance(error, RunError | gym.error.Error):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"cannot write the run folder: {error}. Any earlier checkpoint is intact."
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return "out of memory. Lower --num-envs, --num-steps or the network's size, or use smaller minibatches."
    if isinstance(error, torch._dynamo.exc.ShortenTraceback):
        return f"compiling failed: {error!r:.200}. It needs gcc, Triton and Python.h; --no-compile does without."
    if "stream is capturing" in str(error):
        return "the policy step waits for the GPU, as .item() does, so it cannot be replayed. Pass --no-compile."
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
