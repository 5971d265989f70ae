# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = [
#     "filelock>=3.13",
#     "imageio>=2.34",
#     "numpy>=1.26,<2",
#     "procgen==0.10.7; python_version < '3.11'",
#     "procgen-mirror==0.10.7; python_version >= '3.11'",
#     "psutil>=5.9",
#     "tensorboard>=2.18",
#     "torch>=2.11",
#     "tqdm>=4.66",
#     "tyro>=1.0",
#     "wandb>=0.19",
# ]
# ///
"""Dual-agent adversarial PPO on Procgen: two agents, each of which must also act well on the other's features.

    python ppo_dualadv_procgen.py --env-id fruitbot --alpha 1.0

The default loss leaves out the paper's attack term, which collapses both policies. --attack-coef 1 restores it.
The steadiest attack that we know, from short runs, is --update-order simultaneous --attack-coef 0.1.
Defaults are Table 2 of "A Dual-Agent Adversarial Framework for Robust Generalization in Deep Reinforcement Learning".
To resume a run, repeat its command with its --run-dir.
"""

import contextlib
import csv
import ctypes
import difflib
import importlib.metadata
import io
import json
import math
import os
import platform
import random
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
from typing import Any

if not (3, 10) <= sys.version_info < (3, 13):
    sys.exit("error: Procgen needs Python 3.10 to 3.12. Use one of those, or start this script with `uv run`.")

import filelock
import imageio.v3 as imageio
import numpy as np
import psutil
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

with contextlib.redirect_stderr(io.StringIO()):  # Procgen imports gym, which prints a deprecation banner
    from procgen.env import ENV_NAMES, ProcgenGym3Env

ALGORITHM = "ppo_dualadv"


@dataclass
class Args:
    exp_name: str = Path(__file__).stem
    """the name of this experiment"""
    seed: int = 1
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
    checkpoint_interval: float = 300.0
    """seconds between checkpoints; 0 writes one every iteration"""

    env_id: str = "starpilot"
    """the Procgen game"""
    distribution_mode: str = "hard"
    """easy or hard; some games also have extreme or memory"""
    num_levels: int = 500
    """how many levels to train on; 0 is all of them"""
    start_level: int = 0
    """the first training level"""
    num_test_envs: int = 16
    """envs that play the whole level distribution and are never learned from; 0 turns testing off"""

    total_timesteps: int = 50_000_000
    """training steps per agent, rounded down to whole iterations"""
    learning_rate: float = 5e-4
    """Adam's learning rate"""
    num_envs: int = 64
    """training envs per agent"""
    num_steps: int = 256
    """steps per env in one rollout"""
    anneal_lr: bool = False
    """lower the learning rate linearly to 0"""
    gamma: float = 0.999
    """the discount factor"""
    gae_lambda: float = 0.95
    """lambda of generalized advantage estimation"""
    num_minibatches: int = 8
    """minibatches per epoch"""
    update_epochs: int = 3
    """passes over each rollout"""
    norm_adv: bool = True
    """normalise advantages in each minibatch"""
    clip_coef: float = 0.2
    """how far the probability ratio, and the value, may move before they are clipped"""
    clip_vloss: bool = True
    """clip the value loss"""
    ent_coef: float = 0.01
    """the weight of the entropy bonus"""
    vf_coef: float = 0.5
    """the weight of the value loss"""
    max_grad_norm: float = 0.5
    """the norm at which gradients are clipped"""
    target_kl: float | None = None
    """end an update after an epoch whose last minibatch moved the policy further than this"""

    alpha: float = 1.0
    """the weight of L_KL in Eq. 20"""
    attack_coef: float = 0.0
    """L_KL = KL_own - attack_coef * KL_other; 1 is Eq. 19 as printed"""
    attack_divergence: str = "kl"
    """what the attack maximises: kl, or js (Jensen-Shannon), which is bounded"""
    update_order: str = "alternate"
    """alternate (Algorithm 2), or simultaneous: both agents collect, then each step adds their losses"""
    distill_coef: float = 0.0
    """the weight of mutual distillation (MDPO, arXiv 2501.02481); with --alpha 0 it replaces L_KL"""

    encoder: str = "impala"
    """impala, or impoola (Trumpp et al., 2025), which averages the last feature maps instead of flattening them"""
    encoder_width: int = 1
    """multiplies the encoder's 16, 32 and 32 channels"""
    norm_features: bool = False
    """scale each frame's features to a root mean square of 1"""

    bf16: tyro.conf.DisallowNone[bool | None] = None
    """run encoders in bfloat16 (default: where the hardware has it)"""
    compile: tyro.conf.DisallowNone[bool | None] = None
    """compile the losses and the policy step (default: on CUDA; on CPU it is slower than eager)"""
    cuda_graphs: bool = False
    """replay the compiled policy step as a CUDA graph"""
    channels_last: bool = True
    """convolve frames in the layout that Procgen delivers"""
    uint8_frames: bool = True
    """store rollouts as bytes rather than as floats"""
    pin_memory: bool = True
    """copy frames to a GPU through pinned memory"""
    fused_adam: bool = True
    """take each Adam step in one kernel"""
    reuse_memory: bool = True
    """on CPU, stop glibc from handing the activations' memory back after every minibatch"""
    env_threads: int | None = None
    """Procgen's threads (default: as many as torch has, up to 16)"""
    env_groups: int = 1
    """split the envs into groups, so that one steps while the GPU serves another"""


def encoder_passes(args: Args) -> tuple[int, float]:
    """Encoder passes per env step, over all agents: (to act, forward and backward to learn). For estimates only."""
    return 2, args.update_epochs * (4 if args.alpha else 8 / 3)


# ---------------------------------------------------------------------------------------------------- environments

FRAME_SHAPE = (64, 64, 3)
NUM_ACTIONS = 15


def derive_seed(*keys: int) -> int:
    """An independent seed for each tuple of keys, below Procgen's limit of 2^31."""
    return int(np.random.SeedSequence(keys[0], spawn_key=keys[1:]).generate_state(1)[0] >> 1)


def seed_everything(*keys: int) -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(derive_seed(*keys))


def make_env(args: Args, num: int, **options: Any) -> ProcgenGym3Env:
    try:
        return ProcgenGym3Env(num, args.env_id, distribution_mode=args.distribution_mode, **options)
    except OSError as error:
        fix = "sudo apt-get install libgl1 libglib2.0-0"
        raise RunError(f"Procgen cannot load the system's libGL or glib. Fix: {fix}") from error


class Envs:
    """One agent's training envs, followed by its test envs, with their episode and reward statistics."""

    def __init__(self, args: Args, seed: int) -> None:
        self.args, self.num = args, args.num_envs + args.num_test_envs
        self.episode_return, self.episode_length = np.zeros(self.num), np.zeros(self.num)
        self.discounted_return = np.zeros(args.num_envs)
        self.moments = np.array([1e-4, 0.0, 1.0])  # count, mean and variance of the discounted returns so far

        bounds = [self.num * i // args.env_groups for i in range(args.env_groups + 1)]
        threads = args.env_threads or min(torch.get_num_threads(), 16)
        self.groups = [
            (slice(start, stop), make_env(args, stop - start, num_threads=threads))
            for start, stop in zip(bounds, bounds[1:])
        ]
        # A game's state holds its range of levels, so one Procgen instance can step both kinds of env.
        levels = {"num_levels": args.num_levels, "start_level": args.start_level}
        games = make_env(args, args.num_envs, rand_seed=derive_seed(seed, 0), **levels).get_state()
        if args.num_test_envs:
            games += make_env(args, args.num_test_envs, rand_seed=derive_seed(seed, 1), num_levels=0).get_state()
        for columns, env in self.groups:
            env.set_state(games[columns])

    def scale_rewards(self, rewards: np.ndarray, dones: np.ndarray) -> np.ndarray:
        """Divide (steps, training envs) rewards by the running deviation of the discounted return; clip to +-10."""
        scaled = np.empty_like(rewards)
        for t, (reward, done) in enumerate(zip(rewards, dones)):
            returns = self.discounted_return * self.args.gamma + reward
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

    def state_dict(self) -> dict[str, Any]:
        games = [torch.frombuffer(bytearray(s), dtype=torch.uint8) for _, env in self.groups for s in env.get_state()]
        arrays = {name: torch.tensor(value) for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return {"games": games, "statistics": arrays}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for columns, env in self.groups:
            env.set_state([game.numpy().tobytes() for game in state["games"][columns]])
        vars(self).update({name: value.numpy() for name, value in state["statistics"].items()})


# -------------------------------------------------------------------------------------------------------- networks


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv0 = nn.Conv2d(channels, channels, 3, padding=1)
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv1(self.conv0(x.relu()).relu_())


class Encoder(nn.Module):
    """IMPALA's network (Espeholt et al., 2018): (batch, 64, 64, 3) frames in 0..255 to (batch, 256) fp32 features."""

    def __init__(self, args: Args) -> None:
        super().__init__()
        self.bf16, self.norm_features = bool(args.bf16), args.norm_features
        self.layout = torch.channels_last if args.channels_last else torch.contiguous_format
        channels = [3] + [args.encoder_width * c for c in (16, 32, 32)]
        layers: list[nn.Module] = []
        for c_in, c in zip(channels, channels[1:]):
            layers += [nn.Conv2d(c_in, c, 3, padding=1), nn.MaxPool2d(3, 2, 1), ResidualBlock(c), ResidualBlock(c)]
        pool, cells = (nn.AdaptiveAvgPool2d(1), 1) if args.encoder == "impoola" else (nn.Identity(), 8 * 8)
        layers += [nn.ReLU(), pool, nn.Flatten(), nn.Linear(cells * channels[-1], 256), nn.ReLU()]
        self.layers = nn.Sequential(*layers).to(memory_format=self.layout)  # type: ignore[call-overload]

    def forward(self, frames: Tensor) -> Tensor:
        x = frames.permute(0, 3, 1, 2).contiguous(memory_format=self.layout) / 255
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16):
            features = self.layers(x).float()
        return F.rms_norm(features, (256,)) if self.norm_features else features


def linear_head(inputs: int, outputs: int, gain: float) -> nn.Linear:
    head = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(head.weight, gain)  # type: ignore[arg-type]
    nn.init.zeros_(head.bias)
    return head


class Network(nn.Module):
    def __init__(self, args: Args) -> None:
        super().__init__()
        self.encoder = Encoder(args)
        self.actor = linear_head(256, NUM_ACTIONS, gain=0.01)
        self.critic = linear_head(256, 1, gain=1.0)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, actions) logits and (batch,) values."""
        features = self.encoder(frames)
        return self.actor(features), self.critic(features).squeeze(-1)


class Agent:
    """A network, the envs that it plays and the optimizers that train it."""

    def __init__(self, args: Args, number: int, device: torch.device) -> None:
        seed_everything(args.seed, 0, number)
        self.args, self.number, self.device = args, number, device
        self.network = Network(args).to(device)
        self.envs = Envs(args, derive_seed(args.seed, 0, number))
        self.optimizers: list[torch.optim.Adam] = []

    def add_optimizer(self, *modules: nn.Module) -> None:
        parameters = [parameter for module in modules for parameter in module.parameters()]
        adam = torch.optim.Adam(parameters, self.args.learning_rate, eps=1e-5, fused=self.args.fused_adam)
        self.optimizers.append(adam)

    def state_dict(self) -> dict[str, Any]:
        moments = [optimizer.state_dict()["state"] for optimizer in self.optimizers]
        return {"network": self.network.state_dict(), "optimizers": moments, "envs": self.envs.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.envs.load_state_dict(state["envs"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict({**optimizer.state_dict(), "state": saved})
            # Fused Adam assumes that moments are laid out like their parameter, and --channels-last may have changed.
            for parameter, moments in optimizer.state.items():
                for name in ("exp_avg", "exp_avg_sq"):
                    moments[name] = torch.empty_like(parameter).copy_(moments[name])


# --------------------------------------------------------------------------------------------------------- rollout

Tensors = dict[str, Tensor]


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


@torch.no_grad()
def collect_rollout(agent: Agent, step: Callable, args: Args) -> tuple[Tensors, dict[str, Any]]:
    """Play all envs with `step`, which is policy_step. Returns (steps, training envs, ...) tensors and episodes."""
    envs, device, shape = agent.envs, agent.device, (args.num_steps + 1, agent.envs.num)
    frames = torch.empty(shape + FRAME_SHAPE, dtype=torch.uint8 if args.uint8_frames else torch.float32, device=device)
    actions = torch.empty(shape, dtype=torch.int64, device=device)
    logprobs, values = torch.empty(shape, device=device), torch.empty(shape, device=device)
    rewards, dones = np.empty(shape, np.float32), np.empty(shape, bool)
    noise = torch.tensor(np.random.random(shape[::-1]).T.copy(), dtype=torch.float32, device=device)
    pin = args.pin_memory and device.type == "cuda"

    for t in show_if_slow(range(args.num_steps + 1), "rollout"):
        for columns, env in envs.groups:
            at = (t, columns)
            rewards[at], observation, dones[at] = env.observe()  # waits for this group's last act()
            pixels = torch.from_numpy(observation["rgb"])
            frames[at].copy_(pixels.pin_memory() if pin else pixels, non_blocking=pin)
            actions[at], logprobs[at], values[at] = step(agent.network, frames[at], noise[at])
            if t < args.num_steps:
                env.act(actions[at].cpu().numpy())  # returns at once

    # A step's reward arrives with the next frame, and the last frame only gives the value to bootstrap from.
    rewards, dones, n = rewards[1:], dones[1:], args.num_envs
    scaled = envs.scale_rewards(rewards[:, :n], dones[:, :n])
    advantages = gae(scaled, values[:, :n].cpu().numpy(), dones[:, :n], args.gamma, args.gae_lambda)
    batch = {"frames": frames, "actions": actions, "logprobs": logprobs, "values": values}
    batch = {name: tensor[:-1, :n] for name, tensor in batch.items()}
    batch["advantages"] = torch.from_numpy(advantages).to(device)
    batch["returns"] = batch["advantages"] + batch["values"]
    return batch, envs.count_episodes(rewards, dones)


# ---------------------------------------------------------------------------------------------------------- losses


def normalize(x: Tensor) -> Tensor:
    return (x - x.mean()) / (x.std() + 1e-8)


def policy_terms(logits: Tensor, advantages: Tensor, minibatch: Tensors, args: Args) -> Tensors:
    """PPO's clipped surrogate, the entropy and how far the policy has moved, from (batch, actions) logits."""
    logprobs = logits.log_softmax(-1)
    log_ratio = logprobs.gather(-1, minibatch["actions"][:, None]).squeeze(-1) - minibatch["logprobs"]
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)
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
        clipped = minibatch["values"] + (values - minibatch["values"]).clamp(-args.clip_coef, args.clip_coef)
        error = torch.maximum(error, (clipped - minibatch["returns"]) ** 2)
    return 0.5 * error.mean()


def ppo_loss(logits: Tensor, values: Tensor, minibatch: Tensors, args: Args) -> tuple[Tensor, Tensors]:
    """L_RL = surrogate - ent_coef * entropy + vf_coef * value loss, and its terms."""
    advantages = normalize(minibatch["advantages"]) if args.norm_adv else minibatch["advantages"]
    terms = {"value_loss": value_loss(values, minibatch, args), **policy_terms(logits, advantages, minibatch, args)}
    return terms["policy_loss"] - args.ent_coef * terms["entropy"] + args.vf_coef * terms["value_loss"], terms


def kl_divergence(logits_p: Tensor, logits_q: Tensor) -> Tensor:
    """Mean KL(p || q) over a batch of (batch, actions) logits, as in Eqs. 17 and 18."""
    log_p, log_q = logits_p.log_softmax(-1), logits_q.log_softmax(-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1).mean()


def js_divergence(logits_p: Tensor, logits_q: Tensor) -> Tensor:
    """Mean Jensen-Shannon divergence, which is at most ln 2."""
    mixture = torch.stack([logits_p, logits_q]).log_softmax(-1).logsumexp(0)
    return (kl_divergence(logits_p, mixture) + kl_divergence(logits_q, mixture)) / 2


def agent_loss(network: Network, opponent: Network, minibatch: Tensors, args: Args) -> tuple[Tensor, Tensors]:
    """The loss to minimise and the terms to log. A term added here reaches metrics.csv and TensorBoard."""
    own = network.encoder(minibatch["frames"])
    with torch.set_grad_enabled(args.alpha > 0):  # only L_KL reaches the opponent's encoder
        other = opponent.encoder(minibatch["frames"])
    logits, values = network.actor(own), network.critic(own).squeeze(-1)
    loss, terms = ppo_loss(logits, values, minibatch, args)

    frozen_head = opponent.actor.weight.detach(), opponent.actor.bias.detach()
    peer, attacked = F.linear(other, *frozen_head), F.linear(own, *frozen_head)
    terms["kl_own"] = kl_divergence(logits, network.actor(other))  # Eq. 18
    terms["kl_other"] = kl_divergence(peer, attacked)  # Eq. 17
    terms["kl_peer"] = kl_divergence(peer.detach(), logits)  # mutual distillation
    attack = js_divergence(peer, attacked) if args.attack_divergence == "js" else terms["kl_other"]
    kl_loss = terms["kl_own"] - args.attack_coef * attack  # Eq. 19
    loss = loss + args.alpha * kl_loss + args.distill_coef * terms["kl_peer"]  # Eq. 20, and distillation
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


def optimizer_step(optimizer: torch.optim.Adam, iteration: int, args: Args) -> Tensor:
    """Clip, apply and clear the gradients of the optimizer's parameters. Returns their norm before clipping."""
    [group] = optimizer.param_groups
    group["lr"] = learning_rate(iteration, args)
    norm = nn.utils.clip_grad_norm_(group["params"], args.max_grad_norm)
    optimizer.step()
    optimizer.zero_grad()
    return norm


def learning_rate(iteration: int, args: Args) -> float:
    return args.learning_rate * (1 - (iteration - 1) / num_iterations(args) if args.anneal_lr else 1)


def num_iterations(args: Args) -> int:
    return args.total_timesteps // (args.num_envs * args.num_steps)


def average(history: list[Tensors]) -> dict[str, float]:
    """Each term's mean over minibatches. This is where an update waits for the GPU."""
    means = torch.stack([torch.stack([terms[name] for terms in history]).mean() for name in history[0]])
    return dict(zip(history[0], means.tolist()))


def update(
    pairs: list[tuple[Agent, Agent]], batches: list[Tensors], loss_fn: Callable, iteration: int, args: Args
) -> list[dict[str, float]]:
    """PPO's epochs on `loss_fn`, which is agent_loss, summed over one (agent, opponent) pair or over both."""
    histories: list[list[Tensors]] = [[] for _ in pairs]
    for _ in range(args.update_epochs):
        for together in zip(*(minibatches(batch, args) for batch in batches), strict=True):
            for (agent, opponent), minibatch, history in zip(pairs, together, histories):
                loss, terms = loss_fn(agent.network, opponent.network, minibatch, args)
                loss.backward()  # gradients accumulate, which adds the losses
                history.append(terms)
            for (agent, _), history in zip(pairs, histories):
                history[-1]["grad_norm"] = optimizer_step(agent.optimizers[0], iteration, args)
        if args.target_kl is not None and any(history[-1]["approx_kl"] > args.target_kl for history in histories):
            break
    return [average(history) for history in histories]


# --------------------------------------------------------------------------------------------------------- records
# Logs, checkpoints and start-up checks. The algorithm goes on at train().

FORMAT_VERSION = 1
COLLAPSED_ENTROPY = 0.1  # nats; a uniform policy has 2.7
FREE_SETTINGS = {  # these may change when a run resumes
    *("exp_name", "torch_deterministic", "cuda", "track", "wandb_project_name", "wandb_entity", "capture_video"),
    *("run_dir", "checkpoint_interval", "total_timesteps", "bf16", "compile", "cuda_graphs", "channels_last"),
    *("uint8_frames", "pin_memory", "fused_adam", "reuse_memory", "env_threads", "env_groups"),
}
CHARTS = {  # TensorBoard's tags; every other column goes under losses/
    "train_return": "charts/episodic_return",
    "train_length": "charts/episodic_length",
    "train_episodes": "charts/train_episodes",
    "test_return": "charts/test_return",
    "test_episodes": "charts/test_episodes",
    "learning_rate": "charts/learning_rate",
    "sps": "charts/SPS",
    "elapsed_seconds": "charts/elapsed_seconds",
}


class RunError(Exception):
    """A problem that the user can fix, shown without a traceback."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def say(message: str) -> None:
    tqdm.write(message)
    sys.stdout.flush()


def show_if_slow(items: Any, name: str) -> tqdm:
    return tqdm(items, desc=name, leave=False, delay=2, disable=None)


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
    packages = {name: sys.modules[name].__version__.strip() for name in ("torch", "numpy", "procgen")}
    packages |= {name: importlib.metadata.version(name) for name in ("gym3", "tyro", "tensorboard")}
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
    stamp = int(time.time())
    while True:  # a sweep starts many runs within one second
        path = Path("runs", f"{args.env_id}__{args.exp_name}__{args.seed}__{stamp}")
        with contextlib.suppress(FileExistsError):
            path.mkdir(parents=True)
            return path
        stamp += 1


class Run:
    """A run folder. It keeps the state after each iteration in memory, and saves that however training ends."""

    def __init__(self, args: Args, agents: list[Agent]) -> None:
        self.args, self.agents, self.dir = args, agents, make_run_dir(args)
        self.config = describe_run(args, agents[0].device)
        self.batch_size = args.num_envs * args.num_steps
        self.iteration, self.seconds, self.metrics = 0, 0.0, ""
        self.rows: list[dict[str, Any]] = []
        self.returns: dict[str, str] = {}
        self.collapsed: set[int] = set()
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
                announce(self.args, self.agents[0], self.dir, self.iteration)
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
        try:
            for agent, saved in zip(self.agents, state["agents"], strict=True):
                agent.load_state_dict(saved)
        except (RuntimeError, ValueError) as error:
            raise RunError(f"the checkpoint in --run-dir {self.dir} does not fit this script's networks") from error
        self.config["run_id"] = state["config"]["run_id"]
        self.iteration, self.seconds, self.metrics = state["iteration"], state["seconds"], state["metrics"]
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
        self.state = {
            "config": self.config,
            "iteration": self.iteration,
            "global_step": self.iteration * self.batch_size,
            "seconds": self.seconds,
            "metrics": self.metrics,
            "agents": [cpu_copy(agent.state_dict()) for agent in self.agents],
        }

    def save(self) -> None:
        torch.save(self.state, buffer := io.BytesIO())
        write_atomically(self.dir / "checkpoint.pt", buffer.getvalue())
        self.saved_at = time.monotonic()

    def iterations(self) -> Iterator[int]:
        """The iterations still to do, counted from 1. Each is seeded afresh, so no generator needs saving."""
        size, first, last = self.batch_size, self.iteration + 1, num_iterations(self.args)
        if first > last:
            return
        with tqdm(total=last * size, initial=self.iteration * size, unit=" steps", unit_scale=True) as progress:
            progress.set_postfix_str("no returns yet")
            clock = time.monotonic()
            for self.iteration in range(first, last + 1):
                seed_everything(self.args.seed, self.iteration)
                yield self.iteration
                seconds, clock = time.monotonic() - clock, time.monotonic()
                self.seconds += seconds
                self.write_rows({"sps": round(size / seconds, 1), "elapsed_seconds": round(self.seconds, 2)})
                self.snapshot()
                if time.monotonic() - self.saved_at >= self.args.checkpoint_interval:
                    self.writer.flush()
                    self.save()
                progress.set_postfix(dict(sorted(self.returns.items())), refresh=False)
                progress.update(size)

    def log(self, agent: Agent, batch: Tensors, episodes: dict[str, Any], losses: dict[str, float]) -> None:
        step, name = self.iteration * self.batch_size, f"agent {agent.number}"
        if broken := [key for key, value in losses.items() if not math.isfinite(value)]:
            cause = f"{name} has a non-finite {', '.join(broken)} at step {step:,}"
            raise RunError(f"training diverged: {cause}. {self.dir / 'checkpoint.pt'} holds the last good iteration.")
        if losses["entropy"] < COLLAPSED_ENTROPY and agent.number not in self.collapsed:
            self.collapsed.add(agent.number)
            say(f"warning: the policy of {name} has collapsed (entropy {losses['entropy']:.3f} at step {step:,})")
        variance, residual = (tensor.var(correction=0).item() for tensor in (batch["returns"], batch["advantages"]))
        row = {"global_step": step, "agent": agent.number, **episodes, **losses}
        row["explained_variance"] = 1 - residual / variance if variance else None
        self.rows.append(row | {"learning_rate": learning_rate(self.iteration, self.args)})
        for split in ("train", "test"):
            if episodes[f"{split}_return"] is not None:
                self.returns[f"{split}{agent.number}"] = f"{episodes[f'{split}_return']:.2f}"
        is_cube = round(self.iteration ** (1 / 3)) ** 3 == self.iteration
        if self.args.capture_video and (is_cube or self.iteration == num_iterations(self.args)):
            frames = batch["frames"][:, 0].byte().cpu().numpy().repeat(4, axis=1).repeat(4, axis=2)
            gif = imageio.imwrite("<bytes>", frames, extension=".gif", is_batch=True, duration=70, loop=0)
            write_atomically(self.dir / f"agent{agent.number}-step{step}.gif", gif)

    def write_rows(self, timing: dict[str, float]) -> None:
        rows, self.rows = [row | timing for row in self.rows], []
        columns = next(csv.reader([self.metrics[: self.metrics.find("\n")]])) or list(rows[0])
        table = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n", extrasaction="ignore")
        if not self.metrics:
            table.writeheader()
        table.writerows(rows)
        with open(self.dir / "metrics.csv", "ab") as file:
            file.write(text.getvalue().encode())
        self.metrics += text.getvalue()
        for row in rows:
            step, number = row.pop("global_step"), row.pop("agent")
            prefix = "" if number == 1 else f"agent{number}/"
            scalars = {prefix + CHARTS.get(k, f"losses/{k}"): float(v) for k, v in row.items() if v is not None}
            for tag, value in scalars.items():
                self.writer.add_scalar(tag, value, step)
            if self.wandb:
                self.wandb.log({"global_step": step, **scalars})


CHOICES = {
    "env_id": ENV_NAMES,
    "distribution_mode": ["easy", "hard", "extreme", "memory"],
    "encoder": ["impala", "impoola"],
    "attack_divergence": ["kl", "js"],
    "update_order": ["alternate", "simultaneous"],
}
GAMES_WITH_MODE = {
    "extreme": ["chaser", "dodgeball", "leaper", "starpilot"],
    "memory": ["caveflyer", "dodgeball", "heist", "jumper", "maze", "miner"],
}
POSITIVE = {
    *("total_timesteps", "learning_rate", "num_envs", "num_steps", "num_minibatches", "update_epochs", "clip_coef"),
    *("max_grad_norm", "target_kl", "encoder_width", "env_threads", "env_groups"),
}
MAXIMUM = {"gamma": 1, "gae_lambda": 1, "learning_rate": 1e30, "env_threads": 1024}


def validate(args: Args) -> None:
    """Tidy the spelling of choices and refuse settings that cannot work. Procgen would abort the process on some."""
    for name, value in asdict(args).items():
        if name in CHOICES:
            setattr(args, name, choice := value.strip().lower())
            if choice not in CHOICES[name]:
                hint = "".join(f"Did you mean {n}? " for n in difflib.get_close_matches(choice, CHOICES[name], n=1))
                raise RunError(f"{flag(name)} {value!r} is unknown. {hint}Choose from: {', '.join(CHOICES[name])}")
        elif type(value) in (int, float):
            if not 0 <= value < math.inf or (value == 0 and name in POSITIVE):
                wanted = "above 0" if name in POSITIVE else "0 or more"
                raise RunError(f"{flag(name)} must be finite and {wanted}, not {value}")
            if value > MAXIMUM.get(name, math.inf):
                raise RunError(f"{flag(name)} must be at most {MAXIMUM[name]}, not {value}")

    mode, size = args.distribution_mode, args.num_envs * args.num_steps
    games, batch = GAMES_WITH_MODE.get(mode, ENV_NAMES), f"--num-envs x --num-steps = {size:,} steps"
    if args.env_id not in games:
        raise RunError(f"{args.env_id} has no --distribution-mode {mode}. These games do: {', '.join(games)}")
    if args.start_level + args.num_levels >= 2**31:
        raise RunError("--start-level + --num-levels must be below 2^31")
    if size < args.num_minibatches * (least := 2 if args.norm_adv else 1):
        raise RunError(f"{batch} cannot fill --num-minibatches {args.num_minibatches} with {least} or more each")
    if size > args.total_timesteps:
        raise RunError(f"--total-timesteps {args.total_timesteps} is less than one iteration: {batch}")
    if args.env_groups > args.num_envs + args.num_test_envs:
        raise RunError(f"--env-groups {args.env_groups} is more than the number of envs")
    if args.run_dir is None and Path(args.exp_name).name != args.exp_name:
        raise RunError(f"--exp-name {args.exp_name!r} cannot be part of a folder's name. Use --run-dir for a path.")


def check_memory(args: Args, device: torch.device) -> None:
    """Refuse a run whose least need (frames, games, activations and weights) is more than there is."""
    rollouts, _ = encoder_passes(args)
    envs, minibatch = args.num_envs + args.num_test_envs, args.num_envs * args.num_steps // args.num_minibatches
    frames = (args.num_steps + 1) * envs * math.prod(FRAME_SHAPE) * (1 if args.uint8_frames else 4)
    activations = minibatch * args.encoder_width * (400_000 if args.bf16 else 800_000)
    need = rollouts * (frames + envs * 100_000 + activations + args.encoder_width**2 * 1_500_000)
    have = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if need > have:
        raise RunError(
            f"this run needs at least {need // 10**9:,} GB of memory and {device} has {have / 1e9:.1f} GB free. "
            "Lower --num-envs, --num-test-envs, --num-steps or --encoder-width, or raise --num-minibatches."
        )


def prepare(args: Args) -> torch.device:
    """Check the settings, choose the device and settle the speed switches that depend on it."""
    validate(args)
    cuda = args.cuda and torch.cuda.is_available()
    device = torch.device("cuda" if cuda else "cpu")
    compiler = os.environ.get("CC", "gcc") if cuda else os.environ.get("CXX", "g++")
    if args.bf16 is None:  # emulated bf16 is far slower than fp32
        args.bf16 = torch.cuda.is_bf16_supported(False) if cuda else torch.cpu._is_avx512_bf16_supported()
    if args.compile is None:
        args.compile = cuda and shutil.which(compiler) is not None
    if args.compile and not shutil.which(compiler):
        raise RunError(f"--compile needs {compiler}. Install it, or pass --no-compile.")
    if args.compile and not cuda and " " in torch.__file__:  # pytorch/pytorch#191010
        raise RunError("--compile fails on a CPU when PyTorch's path has a space. Leave it out: eager is faster there.")
    if args.cuda_graphs and not (cuda and args.compile):
        raise RunError("--cuda-graphs needs a GPU and --compile")
    check_memory(args, device)
    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.backends.cudnn.benchmark = not args.torch_deterministic
    if args.reuse_memory and not cuda and platform.libc_ver()[0] == "glibc":
        for option, value in ((-4, 0), (-1, -1)):  # M_MMAP_MAX, M_TRIM_THRESHOLD: fresh pages cost more than the maths
            ctypes.CDLL(None).mallopt(option, value)
    return device


def compiled(function: Callable, args: Args, graph: bool = False) -> Callable:
    mode = "reduce-overhead" if graph else None
    return torch.compile(function, fullgraph=True, dynamic=False, mode=mode) if args.compile else function


def announce(args: Args, agent: Agent, run_dir: Path, done: int) -> None:
    cuda, size = agent.device.type == "cuda", args.num_envs * args.num_steps
    device = f"cuda, {torch.cuda.get_device_name()}" if cuda else f"cpu, {torch.get_num_threads()} thread(s)"
    path = "compiled, so the first iteration is slow" if args.compile else "not compiled"
    say(f"Device: {device}, {'bf16' if args.bf16 else 'fp32'}, {path}")
    say(f"Run folder: {run_dir}" + (f" (resuming from step {done * size:,})" if done else ""))
    steps = (num_iterations(args) - done) * size
    if not cuda and steps > 10_000:
        encoder, frames = Encoder(args), torch.zeros((32, *FRAME_SHAPE))
        for _ in range(3):  # time the last pass: the first ones allocate
            start = time.perf_counter()
            encoder(frames).sum().backward()
        acting, learning = encoder_passes(args)
        seconds = (time.perf_counter() - start) / len(frames) * (acting / 3 + learning)
        hours = steps * seconds / 3600
        span = f"{hours:,.0f} hours" if hours > 2 else f"{math.ceil(hours * 60)} min"
        say(f"On this CPU, expect roughly {1 / seconds:,.0f} steps/s: {span} for {steps:,} steps.")
        if hours > 2:
            small = "--distribution-mode easy --num-levels 1 --num-envs 16 --num-steps 64 --total-timesteps 40e3"
            say(f"For a small run that learns in minutes, use: --env-id starpilot {small}")


# ----------------------------------------------------------------------------------------------------------- train


def make_turns(agents: list[Agent], args: Args) -> list[list[tuple[Agent, Agent]]]:
    """The (agent, opponent) pairs that update together, turn by turn. Gives each agent its Adam."""
    pairs = [(agents[0], agents[1]), (agents[1], agents[0])]
    if args.update_order == "simultaneous":
        for agent in agents:
            agent.add_optimizer(agent.network)  # its encoder's gradient already holds the opponent's part
        return [pairs]
    for agent, opponent in pairs:
        agent.add_optimizer(agent.network, opponent.network.encoder)  # line 9 of Algorithm 2
    return [[pair] for pair in pairs]


def describe_loss(args: Args) -> str:
    attack = f"{args.attack_coef:g} * {args.attack_divergence.upper()}_other"
    loss = f"PPO + {args.alpha:g} * " + (f"(KL_own - {attack})" if args.attack_coef else "KL_own")
    loss += f" + {args.distill_coef:g} * KL_peer" if args.distill_coef else ""
    note = "The attack term may collapse the policies."
    if not (args.alpha and args.attack_coef):
        note = "It has no attack term: the paper's collapses as printed (--alpha 1 --attack-coef 1)."
    return f"Loss: {loss}, {args.update_order} updates. {note}"


def train(args: Args) -> None:
    device = prepare(args)
    agents = [Agent(args, 1, device), Agent(args, 2, device)]
    turns = make_turns(agents, args)
    step, loss_fn = compiled(policy_step, args, graph=args.cuda_graphs), compiled(agent_loss, args)
    say(describe_loss(args))

    with Run(args, agents).open() as run:
        for iteration in run.iterations():
            for pairs in turns:
                rollouts = [collect_rollout(agent, step, args) for agent, _ in pairs]
                results = update(pairs, [batch for batch, _ in rollouts], loss_fn, iteration, args)
                for (agent, _), (batch, episodes), losses in zip(pairs, rollouts, results):
                    run.log(agent, batch, episodes, losses)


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
        sys.exit("error: the GPU ran out of memory. Raise --num-minibatches, or lower --num-envs or --num-steps.")


if __name__ == "__main__":
    main()
