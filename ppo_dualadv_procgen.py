# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = [
#     "filelock>=3.13",
#     "gymnasium>=1.3",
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
The algorithm ends with train(). --resume RUN_DIR goes on with a run, and load_policy(RUN_DIR) gives its policy.
"""

import contextlib
import io
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

if not (3, 10) <= sys.version_info < (3, 13):
    sys.exit("error: Procgen needs Python 3.10 to 3.12. Use one of those, or start this script with `uv run`.")

import numpy as np
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn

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
    """a Procgen game, or a Gymnasium env with images and discrete actions, written module:Name-v0"""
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
    attack_divergence: Literal["kl", "js"] = "kl"
    """what the attack maximises: kl, or js (Jensen-Shannon), which is bounded"""
    update_order: Literal["alternate", "simultaneous"] = "alternate"
    """alternate (Algorithm 2), or simultaneous: both agents collect, then each step adds their losses"""
    distill_coef: float = 0.0
    """the weight of mutual distillation (MDPO, arXiv 2501.02481); with --alpha 0 it replaces L_KL"""

    encoder: Literal["impala", "impoola"] = "impala"
    """impala, or impoola (Trumpp et al., 2025), which averages the last feature maps instead of flattening them"""
    encoder_width: int = 1
    """multiplies the encoder's 16, 32 and 32 channels"""
    norm_features: bool = False
    """scale each frame's features to a root mean square of 1"""

    bf16: tyro.conf.DisallowNone[bool | None] = None
    """run encoders in bfloat16 (default: where the hardware has it)"""
    compile: tyro.conf.DisallowNone[bool | None] = None
    """compile the losses and the policy step (default: on CUDA; on CPU it is slower than eager)"""
    cuda_graphs: tyro.conf.DisallowNone[bool | None] = None
    """replay the compiled policy step as a CUDA graph (default: when compiling on CUDA)"""
    channels_last: bool = True
    """convolve frames in the layout that Procgen delivers"""
    uint8_frames: bool = True
    """store rollouts as bytes rather than as floats"""
    pin_memory: bool = False
    """copy frames to a GPU through pinned memory; slower where torch's threads compete with Procgen's"""
    fused_adam: bool = True
    """take each Adam step in one kernel"""
    reuse_memory: bool = True
    """on CPU, stop glibc from handing the activations' memory back after every minibatch"""
    env_threads: int | None = None
    """Procgen's threads (default: as many as torch has, up to 16; on a small CPU, none of its own)"""
    env_groups: int = 1
    """split the envs into groups, so that one steps while the GPU serves another"""

    encoder_init: Literal["glorot", "pytorch"] = "glorot"
    """glorot, with zero biases, as in OpenAI's PPO; or pytorch, as in CleanRL's"""
    reward_gamma: float = 0.99
    """scale rewards by the return under this discount, or --gamma if that is lower; OpenAI has 0.99, CleanRL 1"""
    blocked_layout: tyro.conf.DisallowNone[bool | None] = None
    """keep activations in oneDNN's own layout (default: on a CPU in bf16, if the encoder's layers allow it)"""
    resume: str | None = None
    """go on with the run in this folder, with its saved settings but for the flags that you give"""
    init_from: str | None = None
    """start a new run from the weights of the run in this folder"""
    keep_every: int = 0
    """keep the networks every this many steps, in the run folder's networks/; 0 keeps only the last"""


# ---------------------------------------------------------------------------------------------------- environments


class Envs:
    """One agent's training envs, followed by its test envs, with their episode and reward statistics."""

    def __init__(self, args: Args, seed: int) -> None:
        self.args, self.num = args, args.num_envs + args.num_test_envs
        self.episode_return, self.episode_length = np.zeros(self.num), np.zeros(self.num)
        self.discounted_return = np.zeros(args.num_envs)
        self.moments = np.array([1e-4, 0.0, 1.0])  # count, mean and variance of the discounted returns so far

        bounds = [self.num * i // args.env_groups for i in range(args.env_groups + 1)]
        threads = args.env_threads or spare_threads()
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

    def state_dict(self) -> dict[str, Any]:
        games = [torch.frombuffer(bytearray(s), dtype=torch.uint8) for _, env in self.groups for s in env.get_state()]
        return {"games": games, "statistics": save_attributes(self, "args", "num", "groups")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for columns, env in self.groups:
            env.set_state([game.numpy().tobytes() for game in state["games"][columns]])
        load_attributes(self, state["statistics"])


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
        self.conv0 = Conv(channels, channels, 3, padding=1)
        self.conv1 = Conv(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv1(self.conv0(x.relu()).relu_())


class Encoder(nn.Module):
    """IMPALA's network (Espeholt et al., 2018): (batch, h, w, colours) frames in 0..255 to (batch, 256) features."""

    def __init__(self, args: Args) -> None:
        super().__init__()
        self.bf16, self.blocked, self.norm_features = bool(args.bf16), bool(args.blocked_layout), args.norm_features
        self.layout = torch.channels_last if args.channels_last and not self.blocked else torch.contiguous_format
        height, width, colours = frame_shape(args)
        channels = [colours] + [args.encoder_width * c for c in (16, 32, 32)]
        layers: list[nn.Module] = []
        for c_in, c in zip(channels, channels[1:]):
            layers += [Conv(c_in, c, 3, padding=1), MaxPool(3, 2, 1), ResidualBlock(c), ResidualBlock(c)]
        cells = math.ceil(height / 8) * math.ceil(width / 8)
        pool, cells = (nn.AdaptiveAvgPool2d(1), 1) if args.encoder == "impoola" else (nn.Identity(), cells)
        layers += [nn.ReLU(), pool, nn.Flatten(), nn.Linear(cells * channels[-1], 256), nn.ReLU()]
        self.layers = nn.Sequential(*layers).to(memory_format=self.layout)  # type: ignore[call-overload]
        if args.encoder_init == "glorot":
            glorot(self, nn.Conv2d, nn.Linear)

    def forward(self, frames: Tensor) -> Tensor:
        x = frames.permute(0, 3, 1, 2).contiguous(memory_format=self.layout) / 255
        x = to_blocked_layout(x, self) if self.blocked else x
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16):
            for layer in self.layers:
                x = layer(x.to_dense() if x.is_mkldnn and isinstance(layer, nn.Flatten) else x)
        return F.rms_norm(x.float(), (256,)) if self.norm_features else x.float()


def linear_head(inputs: int, outputs: int, gain: float) -> nn.Linear:
    head = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(head.weight, gain)  # type: ignore[arg-type]
    nn.init.zeros_(head.bias)
    return head


class Network(nn.Module):
    def __init__(self, args: Args) -> None:
        super().__init__()
        self.encoder = Encoder(args)
        self.actor = linear_head(256, num_actions(args), gain=0.01)
        self.critic = linear_head(256, 1, gain=1.0)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, actions) logits and (batch,) values."""
        features = self.encoder(frames)
        return self.actor(features), self.critic(features).squeeze(-1)


class Agent:
    """A network, the envs that it plays and the optimizers that train it. Checkpoints hold any attribute added."""

    def __init__(self, args: Args, number: int, device: torch.device) -> None:
        seed_everything(args.seed, 0, number)
        self.args, self.number, self.device = args, number, device
        self.network = Network(args).to(device)
        self.envs = Envs(args, derive_seed(args.seed, 0, number))
        self.optimizers: list[torch.optim.Optimizer] = []

    def add_optimizer(self, *modules: nn.Module) -> None:
        parameters = [parameter for module in modules for parameter in module.parameters()]
        adam = torch.optim.Adam(parameters, self.args.learning_rate, eps=1e-5, fused=self.args.fused_adam)
        self.optimizers.append(adam)

    def state_dict(self) -> dict[str, Any]:
        moments = [optimizer.state_dict()["state"] for optimizer in self.optimizers]
        return {"optimizers": moments, **save_attributes(self, "args", "number", "device", "optimizers")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_attributes(self, {name: saved for name, saved in state.items() if name != "optimizers"}, self.device)
        for optimizer, moments in zip(self.optimizers, state["optimizers"], strict=True):
            load_optimizer(optimizer, {"state": moments})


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
    frames = torch.empty(shape + frame_shape(args), dtype=torch.uint8 if args.uint8_frames else None, device=device)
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
    loss, terms = ppo_loss(logits, values, minibatch, args)  # line 6 of Algorithm 2

    frozen_head = opponent.actor.weight.detach(), opponent.actor.bias.detach()
    peer, attacked = F.linear(other, *frozen_head), F.linear(own, *frozen_head)
    terms["kl_own"] = kl_divergence(logits, network.actor(other))  # Eq. 18
    terms["kl_other"] = kl_divergence(peer, attacked)  # Eq. 17
    terms["kl_peer"] = kl_divergence(peer.detach(), logits)  # mutual distillation
    attack = js_divergence(peer, attacked) if args.attack_divergence == "js" else terms["kl_other"]
    kl_loss = terms["kl_own"] - args.attack_coef * attack  # Eq. 19, line 7
    loss = loss + args.alpha * kl_loss + args.distill_coef * terms["kl_peer"]  # Eq. 20, line 8; distillation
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
        share = group.setdefault("initial_lr", group["lr"]) / args.learning_rate
        group["lr"] = share * learning_rate(iteration, args)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    norm = nn.utils.clip_grad_norm_(parameters, args.max_grad_norm)
    optimizer.step()
    optimizer.zero_grad()
    return norm


def learning_rate(iteration: int, args: Args) -> float:
    return args.learning_rate * (1 - (iteration - 1) / num_iterations(args) if args.anneal_lr else 1)


def take_turn(agent: Agent, opponent: Agent, batch: Tensors, loss_fn: Callable, iteration: int, args: Args) -> dict:
    """PPO's epochs on `loss_fn`, which is agent_loss."""
    history = []
    for _ in range(args.update_epochs):
        for minibatch in minibatches(batch, args):
            loss, terms = loss_fn(agent.network, opponent.network, minibatch, args)
            loss.backward()
            history.append({**terms, "grad_norm": optimizer_step(agent.optimizers[0], iteration, args)})
        if args.target_kl is not None and history[-1]["approx_kl"] > args.target_kl:
            break
    return average(history)


# ----------------------------------------------------------------------------------------------------------- train


def train(args: Args) -> None:
    """Algorithm 2, with its line numbers."""
    device = prepare(args)
    say(describe_loss(args))
    agents = [Agent(args, 1, device), Agent(args, 2, device)]  # 1: two encoders and two policies
    step, loss_fn = compiled(policy_step, args, graph=args.cuda_graphs), compiled(agent_loss, args)
    if args.update_order == "simultaneous":
        return train_simultaneously(agents, step, loss_fn, args)
    for agent, opponent in (agents, agents[::-1]):
        agent.add_optimizer(agent.network, opponent.network.encoder)  # 2: over what line 9 updates

    with Run(args, agents).open() as run:
        for iteration in run.iterations():  # 3: while training
            for agent, opponent in (agents, agents[::-1]):  # 4: for i = 1, 2
                batch, episodes = collect_rollout(agent, step, args)  # 5: collect data with agent i
                losses = take_turn(agent, opponent, batch, loss_fn, iteration, args)  # 6 to 9: losses and update
                run.log(agent, batch, episodes, losses)


def describe_loss(args: Args) -> str:
    attack = f"{args.attack_coef:g} * {args.attack_divergence.upper()}_other"
    loss = f"PPO + {args.alpha:g} * " + (f"(KL_own - {attack})" if args.attack_coef else "KL_own")
    loss += f" + {args.distill_coef:g} * KL_peer" if args.distill_coef else ""
    printed = args.attack_coef == 1 and args.attack_divergence == "kl"
    note = f"The attack term, {'Eq. 19 as printed' if printed else 'a changed one'}, may collapse the policies."
    if not (args.alpha and args.attack_coef):
        note = "It has no attack term: the paper's collapses as printed (--alpha 1 --attack-coef 1)."
    return f"Loss: {loss}, {args.update_order} updates. {note}"


# -------------------------------------------------------- simultaneous updates (an option that is not in the paper)


def train_simultaneously(agents: list[Agent], step: Callable, loss_fn: Callable, args: Args) -> None:
    [pairs] = make_turns(agents, args)
    with Run(args, agents).open() as run:
        for iteration in run.iterations():
            batches, episodes = zip(*(collect_rollout(agent, step, args) for agent in agents))
            for logged in zip(agents, batches, episodes, update(pairs, list(batches), loss_fn, iteration, args)):
                run.log(*logged)


def make_turns(agents: list[Agent], args: Args) -> list[list[tuple[Agent, Agent]]]:
    """The (agent, opponent) pairs that update together, turn by turn. Gives each agent its Adam."""
    pairs, together = [(agents[0], agents[1]), (agents[1], agents[0])], args.update_order == "simultaneous"
    for agent, opponent in pairs:  # together, an encoder's gradient already holds the opponent's part
        agent.add_optimizer(agent.network, *[] if together else [opponent.network.encoder])
    return [pairs] if together else [[pair] for pair in pairs]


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


# ========================================================================================================== support
# The algorithm ends here, and you can stop reading. Nothing below needs to change when you edit it.
# It is the same in every Procgen script: checks, settings, checkpoints, logs and the command line.

import argparse
import csv
import ctypes
import difflib
import enum
import functools
import hashlib
import importlib.metadata
import importlib.util
import itertools
import json
import os
import platform
import random
import re
import shlex
import shutil
import signal
import subprocess
import sysconfig
import threading
import time
import uuid
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Set
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import get_args, get_origin, get_type_hints

import filelock
import gymnasium as gym
import imageio.v3 as imageio
import psutil
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

FRAME_SHAPE = (64, 64, 3)  # Procgen's
NUM_ACTIONS = 15
FORMAT_VERSION = 2
FORMAT_1_SETTINGS = {"encoder_init": "pytorch", "reward_gamma": 1.0}  # what runs had before these flags existed
COLLAPSED_ENTROPY = 0.1  # nats; on Procgen a uniform policy has 2.7
AUTOMATIC = ("bf16", "compile", "cuda_graphs", "blocked_layout")  # prepare() settles these for the machine
FREE_SETTINGS = {  # these may change when a run resumes
    *("exp_name", "torch_deterministic", "cuda", "track", "wandb_project_name", "wandb_entity", "capture_video"),
    *("run_dir", "resume", "checkpoint_interval", "keep_every", "total_timesteps", "channels_last"),
    *("uint8_frames", "pin_memory", "fused_adam", "reuse_memory", "env_threads", "env_groups", *AUTOMATIC),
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
PLAIN = (bool, int, float, str, type(None))
CHOICES = {  # an edit adds a choice to its Literal in Args
    name: list(get_args(kind))
    for name, kind in get_type_hints(Args).items()
    if get_origin(kind) is Literal and all(type(choice) is str for choice in get_args(kind))
}
CHOICES |= {"env_id": ENV_NAMES, "distribution_mode": ["easy", "hard", "extreme", "memory"]}
GAMES_WITH_MODE = {
    "extreme": ["chaser", "dodgeball", "leaper", "starpilot"],
    "memory": ["caveflyer", "dodgeball", "heist", "jumper", "maze", "miner"],
}
POSITIVE = {
    *("total_timesteps", "learning_rate", "num_envs", "num_steps", "num_minibatches", "update_epochs", "clip_coef"),
    *("max_grad_norm", "target_kl", "encoder_width", "env_threads", "env_groups"),
    *(("value_epochs", "value_freq") if ALGORITHM == "daac" else ()),
}
MAY_BE_ZERO = {
    *("seed", "checkpoint_interval", "keep_every", "num_levels", "start_level", "num_test_envs", "gamma"),
    *("gae_lambda", "reward_gamma", "ent_coef", "vf_coef"),
    *{"ppo_dualadv": ("alpha", "attack_coef", "distill_coef"), "daac": ("adv_coef",)}.get(ALGORITHM, ()),
}
MAXIMUM = {"gamma": 1, "reward_gamma": 1, "gae_lambda": 1, "learning_rate": 1e30, "env_threads": 1024}
LESS_MEMORY = "Lower --num-envs, --num-test-envs, --num-steps or --encoder-width, or raise --num-minibatches."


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


def make_env(args: Args, num: int, **options: Any) -> "ProcgenGym3Env | GymnasiumEnvs":
    if is_gymnasium(args.env_id):
        return GymnasiumEnvs(args.env_id, num, **options)
    try:
        return ProcgenGym3Env(num, args.env_id, distribution_mode=args.distribution_mode, **options)
    except OSError as error:
        if "shared object" not in str(error):
            raise
        fix = "sudo apt-get install libgl1 libglib2.0-0"
        raise RunError(f"Procgen cannot load the system's libGL or glib. Fix: {fix}") from error


def show_if_slow(items: Any, name: str) -> tqdm:
    return tqdm(items, desc=name, leave=False, delay=2, disable=None)


def average(history: list[Tensors]) -> dict[str, float]:
    """Each term's mean over the minibatches that have it. This is where an update waits for the GPU."""
    names = list(dict.fromkeys(itertools.chain(*history)))
    means = torch.stack([torch.stack([terms[name] for terms in history if name in terms]).mean() for name in names])
    return dict(zip(names, means.tolist()))


# --------------------------------------------------------------------------------------------------- Gymnasium envs


def is_gymnasium(env_id: str) -> bool:
    return bool(re.search(r"(?i):|-v\d+\s*$", env_id))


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


@functools.cache
def pixel_spaces(env_id: str) -> tuple[tuple[int, ...], int]:
    """The (height, width, colours) of an env's frames, and its number of actions."""
    if not is_gymnasium(env_id):
        return FRAME_SHAPE, NUM_ACTIONS
    check_interface(env_id)
    with make_gymnasium_env(env_id) as env:
        frames, actions = env.observation_space, env.action_space
    if not isinstance(actions, gym.spaces.Discrete):
        raise RunError(f"{env_id} has {type(actions).__name__} actions. Wrap it so that they are Discrete.")
    is_box = isinstance(frames, gym.spaces.Box)
    shape = (*frames.shape, 1) if frames.shape and len(frames.shape) == 2 else frames.shape or ()
    if not (is_box and frames.dtype == np.uint8 and shape[2:] in ((1,), (3,)) and min(shape[:2]) >= 8):
        given = (
            f"{frames.dtype} observations of shape {frames.shape}"
            if is_box
            else f"{type(frames).__name__} observations"
        )
        wanted = "uint8 images, 8 x 8 or larger, shaped (height, width, 3), (height, width, 1) or (height, width)"
        raise RunError(f"{env_id} has {given}. Wrap it to give {wanted}.")
    return shape, int(actions.n)


def frame_shape(args: Args) -> tuple[int, ...]:
    return pixel_spaces(args.env_id)[0]


def num_actions(args: Args) -> int:
    return pixel_spaces(args.env_id)[1]


class GymnasiumEnvs:
    """Gymnasium envs with Procgen's interface. A level is the seed given to reset, and truncation ends an episode.

    A game's state is its range of levels, the number of its episode and the actions since, which set_state replays.
    """

    def __init__(
        self, env_id: str, num: int, rand_seed: int = 0, start_level: int = 0, num_levels: int = 0, num_threads: int = 0
    ) -> None:
        self.env_id, self.frames = env_id, np.zeros((num, *pixel_spaces(env_id)[0]), np.uint8)
        self.rewards, self.first = np.zeros(num, np.float32), np.ones(num, bool)
        self.envs: list[Any] = [make_gymnasium_env(env_id, disable_env_checker=True) for _ in range(num)]
        levels = [start_level, num_levels] if num_levels else [0, 2**31 - 1]
        self.games: list[dict] = [{"levels": levels, "key": [rand_seed, i], "episode": 0} for i in range(num)]
        for i in range(num):
            self.start(i)

    def start(self, i: int, skip: int = 0) -> None:
        game = self.games[i]
        game["episode"], game["actions"], (lowest, count) = game["episode"] + skip, [], game["levels"]
        self.show(i, self.envs[i].reset(seed=lowest + derive_seed(*game["key"], game["episode"]) % count)[0])

    def step(self, i: int, action: int) -> None:
        frame, self.rewards[i], terminated, truncated, _ = self.envs[i].step(action)
        self.games[i]["actions"].append(action)
        self.first[i] = terminated or truncated
        self.start(i, skip=1) if self.first[i] else self.show(i, frame)

    def show(self, i: int, frame: np.ndarray) -> None:
        self.frames[i] = np.reshape(frame, self.frames.shape[1:])

    def observe(self) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        return self.rewards.copy(), {"rgb": self.frames.copy()}, self.first.copy()

    def act(self, actions: np.ndarray) -> None:
        for i, action in enumerate((actions + self.envs[0].action_space.start).tolist()):
            self.step(i, action)

    def get_state(self) -> list[bytes]:
        return [json.dumps([game, zlib.crc32(frame.data)]).encode() for game, frame in zip(self.games, self.frames)]

    def set_state(self, states: list[bytes]) -> None:
        for i, state in enumerate(states):
            self.games[i] = json.loads(state)[0]
            actions = self.games[i]["actions"]
            self.start(i)
            for action in actions:
                self.step(i, action)
        if self.get_state() != states:
            warn_once(f"{self.env_id} does not repeat itself from its seed, so levels vary and resuming is not exact")


# --------------------------------------------------------------------------------------------------- the tuned path


class Conv(nn.Conv2d):
    """nn.Conv2d, and the same for bf16 inputs in oneDNN's layout, which nn.Conv2d refuses."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda and torch.compiler.is_compiling() and x.shape[1] < 8 and self.groups == 1:
            zeros = (0, 8 - x.shape[1])  # cuDNN's fast kernels need eight channels
            x, weight = (F.pad(t.permute(0, 2, 3, 1), zeros).permute(0, 3, 1, 2) for t in (x, self.weight))
            return self._conv_forward(x, weight, self.bias)
        if not x.is_mkldnn:
            return convolve_small(self, x) if x.shape[-2] * x.shape[-1] <= 16 else super().forward(x)
        weight, bias = self.weight.to(x.dtype), None if self.bias is None else self.bias.to(x.dtype)
        return torch.mkldnn_convolution(x, weight, bias, self.padding, self.stride, self.dilation, self.groups)  # type: ignore


def convolve_small(conv: Conv, x: Tensor) -> Tensor:
    """On a CPU, oneDNN spends longer setting up than convolving the maps of very small frames. Procgen has none."""
    (batch, channels, height, width), form = x.shape, (conv.stride, conv.padding, conv.dilation, conv.padding_mode)
    usual = conv.weight.shape[1:] == (channels, 3, 3) and form == ((1, 1), (1, 1), (1, 1), "zeros")
    if usual and conv.bias is not None and x.is_cpu and not torch.is_autocast_enabled("cpu"):
        if batch <= 16:
            return torch.ops.aten.thnn_conv2d(x, conv.weight, (3, 3), conv.bias, (1, 1), (1, 1))
        if (cells := height * width) <= 4:  # the whole convolution as one matrix
            taps = F.unfold(torch.eye(cells, dtype=x.dtype).view(-1, 1, height, width), 3, padding=1)
            matrix = torch.einsum("oik,qkp->poqi", conv.weight.flatten(2), taps).reshape(-1, cells * channels)
            flat = F.linear(x.permute(0, 2, 3, 1).flatten(1), matrix, conv.bias.repeat(cells))
            return flat.view(batch, height, width, -1).permute(0, 3, 1, 2)
    return nn.Conv2d.forward(conv, x)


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


def compiled(function: Callable, args: Args, graph: bool | None = False) -> Callable:
    if not args.compile:
        return function
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # the heads are meant to stay in fp32
    function = torch.compile(function, fullgraph=True, dynamic=False)
    return replayed(function, args.num_steps + 1) if graph and torch.cuda.is_available() else function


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


def spare_threads() -> int:
    """For Procgen. On a few cores its threads would only fight torch's, which spin between operations."""
    return min(torch.get_num_threads(), 16) if torch.cuda.is_initialized() or torch.get_num_threads() > 4 else 0


def compile_problem(cuda: bool) -> str | None:
    """What torch.compile lacks on this machine, if anything."""
    compiler = os.environ.get("CC", "gcc") if cuda else os.environ.get("CXX", "g++")
    if not shutil.which(compiler):
        return f"needs {compiler}, which is not installed"
    if cuda and not importlib.util.find_spec("triton"):
        return "needs Triton, which is not installed (pip install triton)"
    if cuda and torch.cuda.get_device_capability() < (7, 0):
        return "needs a V100 or a newer GPU"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "needs Python.h, which is not installed (on Debian: apt-get install python3-dev)"
    if not cuda and " " in torch.__file__:  # pytorch/pytorch#191010
        return "fails on a CPU when PyTorch's path has a space"
    return None


def to_blocked_layout(x: Tensor, encoder: Encoder) -> Tensor:
    """oneDNN's layout is opaque, so it is not for torch.compile, nor for an encoder that a hook looks into."""
    if not x.is_cpu or torch.compiler.is_compiling():
        return x
    hooked = any(part._forward_hooks or part._forward_pre_hooks or part._backward_hooks for part in encoder.modules())
    return x if hooked else x.to_mkldnn(torch.bfloat16 if encoder.bf16 else None)


def takes_blocked_layout(args: Args) -> bool:
    """oneDNN's layout has few operations, and an edit to the encoder may use others."""
    try:
        Encoder(replace(args, blocked_layout=True))(torch.zeros((2, *frame_shape(args)))).sum().backward()
    except (RuntimeError, NotImplementedError):
        say("--blocked-layout is off: this encoder does not run in oneDNN's layout")
        return False
    return True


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
    """Tidy the spelling of choices and refuse settings that cannot work. Procgen would abort the process on some."""
    args.env_id = re.sub(r"(?i)^\s*(procgen:)?procgen-(\w+)-v0\s*$", r"\2", args.env_id)  # the game's name in gym
    check_values(args, *["env_id"] * is_gymnasium(args.env_id))
    mode, size = args.distribution_mode, args.num_envs * args.num_steps
    games, batch = GAMES_WITH_MODE.get(mode, ENV_NAMES), f"--num-envs x --num-steps = {size:,} steps"
    if is_gymnasium(args.env_id):
        args.env_id = registered_id(args.env_id)
        pixel_spaces(args.env_id)
        if mode != Args.distribution_mode:
            warn_once(f"--distribution-mode {mode} is ignored, since {args.env_id} is not a Procgen game")
    elif args.env_id not in games:
        raise RunError(f"{args.env_id} has no --distribution-mode {mode}. These games do: {', '.join(games)}")
    if args.start_level + args.num_levels >= 2**31:
        raise RunError("--start-level + --num-levels must be below 2^31")
    if size < args.num_minibatches * (least := 2 if args.norm_adv else 1):
        raise RunError(f"{batch} cannot fill --num-minibatches {args.num_minibatches} with {least} or more each")
    if size > args.total_timesteps:
        raise RunError(f"--total-timesteps {args.total_timesteps} is less than one iteration: {batch}")
    if args.env_groups > args.num_envs + args.num_test_envs:
        raise RunError(f"--env-groups {args.env_groups} is more than the number of envs")
    if args.start_level and not args.num_levels:
        warn_once(f"--start-level {args.start_level} is ignored, since --num-levels 0 plays all levels")


def encoder_passes(args: Args) -> tuple[int, float]:
    """Encoder passes per env step, over all agents: (to act, forward and backward to learn). For estimates only."""
    own = vars(args)
    if ALGORITHM == "daac":
        return 2, args.update_epochs + own["value_epochs"] / own["value_freq"]
    if ALGORITHM == "ppo_dualadv":
        return 2, args.update_epochs * (4 if own["alpha"] else 8 / 3)
    return 1, args.update_epochs


def check_memory(args: Args, device: torch.device) -> None:
    """Refuse a run whose least need (frames, games, activations and weights) is more than there is."""
    rollouts, _ = encoder_passes(args)
    envs, minibatch = args.num_envs + args.num_test_envs, args.num_envs * args.num_steps // args.num_minibatches
    frames = (args.num_steps + 1) * envs * math.prod(frame_shape(args)) * (1 if args.uint8_frames else 4)
    activations = minibatch * args.encoder_width * math.prod(frame_shape(args)[:2]) * (100 if args.bf16 else 200)
    require_memory(rollouts * (frames + envs * 100_000 + activations + args.encoder_width**2 * 1_500_000), device)


def prepare(args: Args) -> torch.device:
    """Check the settings, choose the device and settle the speed switches that depend on it."""
    validate(args)
    device = choose_device(args.cuda)
    cuda = device.type == "cuda"
    if args.bf16 is None:  # emulated bf16 is far slower than fp32
        args.bf16 = torch.cuda.is_bf16_supported(False) if cuda else torch.cpu._is_avx512_bf16_supported()
    wanted = cuda if args.compile is None else args.compile
    if problem := wanted and compile_problem(cuda):
        if args.compile or args.cuda_graphs:
            raise RunError(f"--compile {problem}. Mend that, or pass --no-compile.")
        say(f"warning: this run is not compiled, and so slower: --compile {problem}")
    args.compile = wanted and not problem
    if args.cuda_graphs and not (cuda and args.compile):
        raise RunError("--cuda-graphs needs a GPU and --compile")
    if args.cuda_graphs is None:
        args.cuda_graphs = cuda and args.compile
    check_memory(args, device)
    if args.blocked_layout is None:
        args.blocked_layout = args.bf16 and not cuda and not args.compile and takes_blocked_layout(args)
    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.backends.cudnn.benchmark = not args.torch_deterministic
    if args.reuse_memory and not cuda and platform.libc_ver()[0] == "glibc":
        for option, value in ((-4, 0), (-1, -1)):  # M_MMAP_MAX, M_TRIM_THRESHOLD: fresh pages cost more than the maths
            ctypes.CDLL(None).mallopt(option, value)
    return device


def seconds_per_step(args: Args, device: torch.device) -> float:
    """Roughly, from the encoder alone. On a GPU that leaves out the wait for the envs."""
    size = 2048 if device.type == "cuda" else 32
    encoder, frames = Encoder(args).to(device), torch.zeros((size, *frame_shape(args)), device=device)
    for _ in range(3):  # time the last pass: the first ones allocate
        start = time.perf_counter()
        encoder(frames).sum().backward()
        next(encoder.parameters()).sum().item()  # waits for a GPU
    acting, learning = encoder_passes(args)
    return (time.perf_counter() - start) / size * (acting / 3 + learning)


def announce(args: Args, agent: Agent, run_dir: Path, done: int) -> None:
    cuda, size = agent.device.type == "cuda", args.num_envs * args.num_steps
    device = f"cuda, {torch.cuda.get_device_name()}" if cuda else f"cpu, {torch.get_num_threads()} thread(s)"
    path = "compiled, so the first iteration is slow" if args.compile else "not compiled"
    say(f"Device: {device}, {'bf16' if args.bf16 else 'fp32'}, {path}")
    say(f"Run folder: {run_dir}" + (f" (resuming from step {done * size:,})" if done else ""))
    steps = (num_iterations(args) - done) * size
    if not cuda and steps > 10_000:
        seconds = seconds_per_step(args, agent.device)
        hours = steps * seconds / 3600
        span = f"{hours:,.0f} hours" if hours > 2 else f"{math.ceil(hours * 60)} min"
        say(f"On this CPU, expect roughly {1 / seconds:,.0f} steps/s: {span} for {steps:,} steps.")
        if hours > 2 and not is_gymnasium(args.env_id):
            small = "--distribution-mode easy --num-levels 1 --num-envs 16 --num-steps 64 --total-timesteps 40e3"
            say(f"For a small run that learns in minutes, use: --env-id starpilot {small}")


# --------------------------------------------------------------------------------------------------------- settings


def package_versions() -> dict[str, str]:
    packages = {name: sys.modules[name].__version__.strip() for name in ("torch", "numpy", "procgen")}
    return packages | {name: importlib.metadata.version(name) for name in ("gym3", "gymnasium", "tyro", "tensorboard")}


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


def load_policy(run_dir: str | Path, step: int | None = None, agent: int = 1) -> Callable[..., np.ndarray]:
    """The trained policy of a run folder, at its last step or at one that --keep-every kept. It runs on the CPU.

    policy(frames) samples an action for each of (..., height, width, colours) frames, and
    policy(frames, greedy=True) takes the likeliest. Grey frames need no last axis. policy.network is the Network.
    """
    state = read_run(run_dir, step)
    args = replace(saved_args(state), bf16=False, blocked_layout=False)
    network, shape = Network(args).eval().requires_grad_(False), frame_shape(args)
    if not 1 <= agent <= len(state["agents"]):
        raise RunError(f"{run_dir} has {len(state['agents'])} agent(s), so no agent {agent}")
    load_weights(network, state["agents"][agent - 1]["network"], "network", run_dir)

    def policy(frames: Any, greedy: bool = False) -> np.ndarray:
        pixels = torch.as_tensor(np.array(frames))
        pixels = pixels[..., None] if shape[-1] == 1 != pixels.shape[-1] else pixels
        logits = network(pixels.reshape(-1, *shape))[0].unflatten(0, pixels.shape[:-3] or (1,))
        actions = logits.argmax(-1) if greedy else torch.distributions.Categorical(logits=logits).sample()
        return actions.reshape(pixels.shape[:-3]).numpy()

    policy.network = network  # type: ignore[attr-defined]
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


def sign_of_collapse(returns: list[float], entropy: float) -> str | None:
    """From each iteration's train return: has the policy lost half of what it won, or turned rigid and won nothing?"""
    window = min(max(len(returns) // 6, 1), 9)
    means = np.convolve(returns or [0.0], np.ones(window) / window, "valid")
    noise = np.median(np.abs(np.diff(returns, 2))) / 1.65 / math.sqrt(window) if len(returns) > 2 else 0.0  # of a mean
    best, gain = means.max(), means.max() - means[: means.argmax() + 1].min()
    if window > 2 and gain > 7 * noise and best - means[-1] > max(gain / 2, abs(best) / 2, 7 * noise):
        return f"its train return fell from {best:.2f} to {means[-1]:.2f}"
    if entropy < COLLAPSED_ENTROPY and means[-1] - means.min() <= 4 * noise:
        return f"its entropy is {entropy:.3f}, and its train return has not risen"
    return None


class Run:
    """A run folder. It keeps the state after each iteration in memory, and saves that however training ends."""

    def __init__(self, args: Args, agents: list[Agent]) -> None:
        self.args, self.agents, self.device = args, agents, agents[0].device
        self.collapsed: set[int] = set()
        self.curves: dict[int, list[float]] = {}
        self.set_up()

    def announce(self) -> None:
        announce(self.args, self.agents[0], self.dir, self.iteration)

    def parts(self) -> list[Any]:
        return [part for agent in self.agents for part in (*vars(agent).values(), *agent.optimizers)]

    def state_dict(self) -> dict[str, Any]:
        return {"agents": [cpu_copy(agent.state_dict()) for agent in self.agents]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for agent, saved in zip(self.agents, state["agents"], strict=True):
            agent.load_state_dict(saved)

    def networks(self) -> dict[str, Any]:
        return {"agents": [{"network": saved["network"]} for saved in self.state["agents"]]}

    def start_from(self, state: dict[str, Any], source: str) -> None:
        if "agents" not in state:
            raise RunError(f"{source} is not a run of a Procgen script")
        for agent, saved in zip(self.agents, itertools.cycle(state["agents"])):
            for name, module in vars(agent).items():
                if isinstance(module, nn.Module) and name in saved:
                    load_weights(module, saved[name], name, source)
                elif isinstance(module, nn.Module):
                    warn_once(f"{source} has no Agent.{name}, so it starts afresh")

    def log(self, agent: Agent, batch: Tensors, episodes: dict[str, Any], losses: dict[str, float]) -> None:
        step, name = self.iteration * self.batch_size, f"agent {agent.number}"
        losses = self.checked_numbers(losses, name)
        if agent.number not in self.curves:
            rows = [row for row in csv.DictReader(io.StringIO(self.metrics)) if row["agent"] == str(agent.number)]
            self.curves[agent.number] = [float(row["train_return"]) for row in rows if row["train_return"]]
        self.curves[agent.number] += [episodes["train_return"]] * (episodes["train_return"] is not None)
        entropy = math.inf if self.args.init_from else losses.get("entropy", math.inf)  # it may begin well trained
        if agent.number not in self.collapsed and (sign := sign_of_collapse(self.curves[agent.number], entropy)):
            self.collapsed.add(agent.number)
            say(f"warning: the policy of {name} has collapsed by step {step:,}: {sign}")
        variance, residual = (tensor.var(correction=0).item() for tensor in (batch["returns"], batch["advantages"]))
        row = {"global_step": step, "agent": agent.number, **episodes, **losses}
        row["explained_variance"] = 1 - residual / variance if variance else None
        self.rows.append(row | {"learning_rate": learning_rate(self.iteration, self.args)})
        for split in ("train", "test"):
            if episodes[f"{split}_return"] is not None:
                self.returns[f"{split}{agent.number}"] = f"{episodes[f'{split}_return']:.2f}"
        is_cube = round(self.iteration ** (1 / 3)) ** 3 == self.iteration
        if self.args.capture_video and (is_cube or self.iteration == num_iterations(self.args)):
            zoom = max(1, 256 // max(batch["frames"].shape[2:4]))
            frames = batch["frames"][:, 0].byte().expand(-1, -1, -1, 3).cpu().numpy().repeat(zoom, 1).repeat(zoom, 2)
            gif = imageio.imwrite("<bytes>", frames, extension=".gif", is_batch=True, duration=70, loop=0)
            write_atomically(path := self.dir / f"agent{agent.number}-step{step}.gif", gif)
            if self.wandb:
                video = sys.modules["wandb"].Video(str(path), format="gif")
                self.wandb.log({"global_step": step, f"videos/agent{agent.number}": video})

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
