"""A rollout in lanes, for Procgen: one lane's envs step while the device serves another.

A lane is half of one agent's envs, or all of those of one of two agents. Its step is one CUDA graph, which uploads the
frames from a pinned buffer, runs the policy, stores the results and downloads the actions. The host waits once.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

FRAME_SHAPE = (64, 64, 3)


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream().synchronize()


def host_buffer(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    buffer = torch.empty(shape, dtype=dtype)
    return buffer.pin_memory() if device.type == "cuda" else buffer


class Lane:
    """One Procgen instance, with the buffers that its graph reads and writes."""

    def __init__(self, script: Any, agent: Any, instance: Any, step: Callable) -> None:
        self.network = agent.network
        self.device = agent.device
        self.instance = instance
        self.step = step
        self.pixels = host_buffer((instance.num, *FRAME_SHAPE), torch.uint8, self.device)
        self.actions = host_buffer((instance.num,), torch.int64, self.device)

        length = agent.args.num_steps + 1
        shape = (length, instance.num)
        self.times = torch.arange(length, device=self.device)[:, None].unbind()
        self.noise = torch.zeros(shape, device=self.device)
        self.stores = {
            "frames": torch.empty(shape + FRAME_SHAPE, dtype=torch.uint8, device=self.device),
            "actions": torch.empty(shape, dtype=torch.int64, device=self.device),
            "logprobs": torch.empty(shape, device=self.device),
            "values": torch.empty(shape, device=self.device),
        }
        self.rewards = np.empty(shape, np.float32)
        self.dones = np.empty(shape, bool)
        self.levels = np.empty(shape, np.int64)

        # The script's own Replay, which keeps a graph's cuBLAS workspace alive, and records anew for each rollout.
        self.play = script.replayed(self.advance, every=length) if torch.cuda.is_initialized() else self.advance

    def advance(self, t: Tensor) -> None:
        """Step `t`, a (1,) tensor, on the device. Doing it twice does no harm, which recording a graph relies on."""
        frames = self.pixels.to(self.device, non_blocking=True)
        results = self.step(self.network, frames, self.noise.index_select(0, t)[0])
        for store, value in zip(self.stores.values(), (frames, *results), strict=True):
            store.index_copy_(0, t, value[None])
        self.actions.copy_(results[0], non_blocking=True)

    def serve(self, t: int) -> None:
        self.rewards[t], observation, self.dones[t] = self.instance.observe()  # waits for this lane's last act()
        self.levels[t] = self.instance._info["level_seed"]
        np.copyto(self.pixels.numpy(), observation["rgb"])  # not torch's copy, whose threads would fight Procgen's
        self.play(self.times[t])
        wait(self.device)
        if t + 1 < len(self.times):
            self.instance.act(self.actions.numpy())  # returns at once


Lanes = dict[Any, list[Lane]]  # each agent's, in the order of its envs


def split_in_two(script: Any, games: Any) -> None:
    """Move the envs of one Procgen instance into two. A checkpoint holds the same states as before."""
    states = games.state_dict()
    half = len(states) // 2
    groups = [replace(games.groups[0], num_envs=count) for count in (half, len(states) - half)]
    games.instances = [script.make_procgen([group]) for group in groups]
    games.load_state_dict(states)


def make_lanes(script: Any, agents: list[Any], step: Callable) -> Lanes:
    """For agents that play in the same turn."""
    if sum(len(agent.envs.games.instances) for agent in agents) == 1:
        split_in_two(script, agents[0].envs.games)
    lanes = {}
    for agent in agents:
        lanes[agent] = [Lane(script, agent, instance, step) for instance in agent.envs.games.instances]
    return lanes


def draw_noise(agent: Any, lanes: list[Lane], args: Any) -> None:
    """As the script's collect_rollout does, so that the agent takes the same actions."""
    noise = np.random.random((agent.envs.num, args.num_steps + 1)).astype(np.float32)
    for lane, (_, envs) in zip(lanes, agent.envs.games.shares(), strict=True):
        lane.noise.copy_(torch.from_numpy(noise[envs].T))


def gather(script: Any, agent: Any, lanes: list[Lane], args: Any) -> tuple[dict, dict]:
    """The batch and the episodes. Procgen has no time limit to bootstrap at."""
    n = args.num_envs
    played = {}
    for name in lanes[0].stores:
        played[name] = torch.cat([lane.stores[name] for lane in lanes], 1)[:, :n]
    rewards = np.hstack([lane.rewards for lane in lanes])[1:]
    dones = np.hstack([lane.dones for lane in lanes])[1:]
    levels = np.hstack([lane.levels for lane in lanes])[:-1]

    scaled = agent.envs.scale_rewards(rewards[:, :n], dones[:, :n])
    advantages = script.gae(scaled, played["values"].cpu().numpy(), dones[:, :n], args.gamma, args.gae_lambda)
    batch = {name: tensor[:-1] for name, tensor in played.items()}
    batch["dones"] = torch.tensor(dones[:, :n], device=agent.device)
    batch["levels"] = torch.tensor(levels[:, :n], device=agent.device)
    batch["advantages"] = torch.tensor(advantages, device=agent.device)
    batch["returns"] = batch["advantages"] + batch["values"]
    return batch, agent.envs.count_episodes(rewards, dones)


@torch.no_grad()
def collect_rollouts(script: Any, lanes: Lanes, args: Any) -> dict[Any, tuple[dict, dict]]:
    """What the script's collect_rollout returns, for each agent."""
    for agent, own in lanes.items():
        draw_noise(agent, own, args)
        agent.network.eval()

    all_lanes = [lane for own in lanes.values() for lane in own]
    for t in range(args.num_steps + 1):
        for lane in all_lanes:
            lane.serve(t)

    for agent in lanes:
        agent.network.train()
    return {agent: gather(script, agent, own, args) for agent, own in lanes.items()}
