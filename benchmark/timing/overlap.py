"""How long a rollout waits for Procgen, plainly and in the candidate's lanes, when the device only sleeps."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import torch

import ppo_procgen
from benchmark.analysis.markup import markdown_table
from benchmark.candidates.rollout import collect_rollouts, make_lanes

ARGS, DELAYS = ppo_procgen.Args(env_id="starpilot", num_test_envs=0), (0.001, 0.003)


def milliseconds(delay: float, agents: int, in_lanes: bool) -> float:
    """Spent in Procgen's act and observe, for one step of all envs. Each Procgen instance has one thread."""
    waits = []

    def step(network: Any, frames: torch.Tensor, noise: torch.Tensor) -> tuple:
        time.sleep(delay)
        return (15 * noise).long().clamp(max=14), noise, noise

    def timed(function: Callable) -> Callable:
        def call(*inputs: Any) -> Any:
            start, result = time.perf_counter(), function(*inputs)
            waits.append(time.perf_counter() - start)
            return result

        return call

    players = [ppo_procgen.Agent(ARGS, number, torch.device("cpu")) for number in range(agents)]
    for number, agent in enumerate(players):
        agent.envs.games = ppo_procgen.make_games(ARGS, (ARGS.num_envs, number, 0, 0), num_threads=1)
    lanes = make_lanes(ppo_procgen, players, step, num_threads=1) if in_lanes else {}
    for games in [lane.games for own in lanes.values() for lane in own] or [agent.envs.games for agent in players]:
        games.act, games.observe = timed(games.act), timed(games.observe)
    if in_lanes:
        collect_rollouts(ppo_procgen, lanes, ARGS)
    for agent in [] if in_lanes else players:
        ppo_procgen.collect_rollout(agent, step, ARGS)
    return 1000 * sum(waits) / ARGS.num_steps


def overlap_table() -> str:
    torch.set_num_threads(1)
    rows = [["agents", "a policy call, ms", "wait for Procgen in the plain loop, ms a step", "in lanes"]]
    for agents, delay in itertools.product((1, 2), DELAYS):
        waits = (f"{milliseconds(delay, agents, in_lanes):.1f}" for in_lanes in (False, True))
        rows.append([str(agents), f"{1000 * delay:g}", *waits])
    return markdown_table(rows)
