"""How long a rollout waits for Procgen, in the plain loop and in lanes, when a sleep stands in for the GPU.

python -m benchmark.candidates.overlap
"""

import itertools
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchmark.analysis.markup import markdown_table
from benchmark.candidates.rollout import collect_rollouts, make_lanes
from benchmark.common.scripts import import_script
from benchmark.timing.cases import PPO

POLICY_SECONDS = (0.001, 0.003)


def sleeping_policy(seconds: float) -> Callable:
    def step(network: Any, frames: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        time.sleep(seconds)
        actions = (15 * noise).long().clamp(max=14)
        return actions, noise, noise

    return step


def timed(function: Callable, waits: list[float]) -> Callable:
    def call(*inputs: Any) -> Any:
        start = time.perf_counter()
        result = function(*inputs)
        waits.append(time.perf_counter() - start)
        return result

    return call


def wait_in_a_step(script: Any, args: Any, step: Callable, num_agents: int, in_lanes: bool) -> float:
    """Seconds in Procgen's act and observe, for one step of all the envs."""
    agents = [script.Agent(args, number, torch.device("cpu")) for number in range(num_agents)]
    lanes = make_lanes(script, agents, step) if in_lanes else {}
    waits: list[float] = []
    for agent in agents:
        for instance in agent.envs.games.instances:
            instance.act = timed(instance.act, waits)
            instance.observe = timed(instance.observe, waits)

    if in_lanes:
        collect_rollouts(script, lanes, args)
    else:
        for agent in agents:
            script.collect_rollout(agent, step, args)
    return sum(waits) / args.num_steps


def overlap_table(num_steps: int = 256) -> str:
    script = import_script(PPO)
    script.procgen_threads = lambda: 1  # an instance needs a thread of its own to step while the policy runs
    args = script.Args(num_test_envs=0, num_steps=num_steps)
    rows = [["agents", "a policy call, ms", "wait for Procgen in the plain loop, ms a step", "in lanes"]]
    for num_agents, seconds in itertools.product((1, 2), POLICY_SECONDS):
        step = sleeping_policy(seconds)
        plain = wait_in_a_step(script, args, step, num_agents, in_lanes=False)
        in_lanes = wait_in_a_step(script, args, step, num_agents, in_lanes=True)
        rows.append([str(num_agents), f"{1000 * seconds:g}", f"{1000 * plain:.1f}", f"{1000 * in_lanes:.1f}"])
    return markdown_table(rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(overlap_table())
