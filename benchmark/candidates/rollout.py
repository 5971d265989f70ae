"""A rollout in lanes, for Procgen: one lane's envs step while the device serves another.

A lane is half of one agent's envs, or all of those of one of two agents. Its step is one CUDA graph, which uploads the
frames from a pinned buffer, runs the policy, stores the results and downloads the actions. The host waits once.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from procgen.env import ProcgenGym3Env


class Halves(ProcgenGym3Env):
    """The games of one Procgen instance, moved into two. A checkpoint holds the same states as before."""

    def __init__(self, games: Any, make: Callable[[int], Any]) -> None:
        self.parts = [make(games.num // 2), make(games.num - games.num // 2)]
        self.set_state(games.get_state())

    def get_state(self) -> list[bytes]:
        return [state for part in self.parts for state in part.get_state()]

    def set_state(self, states: list[bytes]) -> None:
        self.parts[0].set_state(states[: self.parts[0].num])
        self.parts[1].set_state(states[self.parts[0].num :])


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream().synchronize()


class Lane:
    def __init__(self, agent: Any, games: Any, step: Callable) -> None:
        self.network, self.games, self.step, self.device = agent.network, games, step, agent.device
        shape, pin = (agent.args.num_steps + 1, games.num), self.device.type == "cuda"
        buffers = torch.empty(games.num, 64, 64, 3, dtype=torch.uint8), torch.empty(games.num, dtype=torch.int64)
        self.pixels, self.actions = (buffer.pin_memory() if pin else buffer for buffer in buffers)
        self.t, self.noise = (
            torch.zeros(1, dtype=torch.int64, device=self.device),
            torch.zeros(shape, device=self.device),
        )
        self.stores = {
            "frames": torch.empty(*shape, 64, 64, 3, dtype=torch.uint8, device=self.device),
            "actions": torch.empty(shape, dtype=torch.int64, device=self.device),
            "logprobs": torch.empty(shape, device=self.device),
            "values": torch.empty(shape, device=self.device),
        }
        self.rewards, self.dones = np.empty(shape, np.float32), np.empty(shape, bool)
        self.recorded = torch.cuda.is_initialized() and pin
        if self.recorded:
            self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def advance(self) -> None:
        frames = self.pixels.to(self.device, non_blocking=True)
        results = self.step(self.network, frames, self.noise.index_select(0, self.t)[0])
        for store, value in zip(self.stores.values(), (frames, *results)):
            store.index_copy_(0, self.t, value[None])
        self.actions.copy_(results[0], non_blocking=True)
        self.t += 1

    def begin(self, noise: np.ndarray) -> None:
        """The graph is recorded anew for each rollout, since it freezes the Python values that it read."""
        self.noise.copy_(torch.from_numpy(noise))
        if self.recorded:
            self.t.zero_()
            graph = torch.cuda.CUDAGraph()
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.advance()  # compiles, if need be
                graph.capture_begin(self.pool)
                self.advance()
                graph.capture_end()
            self.stream.synchronize()
            self.graph = graph
        self.t.zero_()

    def serve(self, t: int) -> None:
        self.rewards[t], observation, self.dones[t] = self.games.observe()  # waits for this lane's last act()
        np.copyto(self.pixels.numpy(), observation["rgb"])  # not torch's copy, whose threads would fight Procgen's
        self.graph.replay() if self.recorded else self.advance()
        wait(self.device)
        if t + 1 < len(self.rewards):
            self.games.act(self.actions.numpy())  # returns at once


@torch.no_grad()
def collect_rollouts(script: Any, lanes: dict[Any, list[Lane]], args: Any) -> dict[Any, tuple[dict, dict]]:
    """What the script's collect_rollout returns, for each agent."""
    for agent, own in lanes.items():
        noise = np.random.random((agent.envs.num, args.num_steps + 1)).T
        for lane, part in zip(own, np.split(noise, [own[0].games.num], axis=1)):
            lane.begin(part.astype(np.float32))
    for t, lane in itertools.product(range(args.num_steps + 1), itertools.chain(*lanes.values())):
        lane.serve(t)
    results, n = {}, args.num_envs
    for agent, own in lanes.items():
        played = {name: torch.cat([lane.stores[name] for lane in own], 1)[:, :n] for name in own[0].stores}
        rewards, dones = (np.hstack([getattr(lane, name) for lane in own])[1:] for name in ("rewards", "dones"))
        scaled = agent.envs.scale_rewards(rewards[:, :n], dones[:, :n])
        advantages = script.gae(scaled, played["values"].cpu().numpy(), dones[:, :n], args.gamma, args.gae_lambda)
        batch = {name: x[:-1] for name, x in played.items()} | {
            "advantages": torch.tensor(advantages, device=agent.device)
        }
        batch["returns"] = batch["advantages"] + batch["values"]
        results[agent] = batch, agent.envs.count_episodes(rewards, dones)
    return results


def make_lanes(script: Any, agents: list[Any], step: Callable, **options: Any) -> dict[Any, list[Lane]]:
    """For agents that play in the same turn."""
    if len(agents) > 1:
        return {agent: [Lane(agent, agent.envs.games, step)] for agent in agents}
    [agent] = agents
    agent.envs.games = Halves(agent.envs.games, lambda num: script.make_games(agent.args, (num, 0, 0, 0), **options))
    return {agent: [Lane(agent, part, step) for part in agent.envs.games.parts]}
