"""Each candidate, as a change to a private copy of a script.

To run one under the stopwatch: python -m benchmark.candidates.patches CANDIDATE SCRIPT FLAGS...
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmark.candidates.rollout import Lanes, collect_rollouts, make_lanes
from benchmark.common.scripts import import_script
from benchmark.timing.stopwatch import time_script


def lanes(script: Any) -> None:
    """The rollout of rollout.py takes the place of collect_rollout."""
    open_run = script.open_run
    lanes_of: dict[Any, Lanes] = {}  # for each agent, those of all the agents that play in its turn
    played: dict[Any, tuple] = {}

    def open_run_with_lanes(given: Any, agents: list, *rest: Any, **options: Any) -> Any:
        args = agents[0].args
        step = script.compiled(script.policy_step, args)
        together = getattr(args, "update_order", None) == "simultaneous"
        turns = [agents] if together else [[agent] for agent in agents]
        for turn in turns:
            lanes_of.update(dict.fromkeys(turn, make_lanes(script, turn, step)))
        return open_run(given, agents, *rest, **options)

    def collect_rollout(agent: Any, step: Callable, args: Any) -> tuple:
        if agent not in played:
            played.update(collect_rollouts(script, lanes_of[agent], args))
        return played.pop(agent)

    script.open_run = open_run_with_lanes
    script.collect_rollout = collect_rollout


def autotuner(script: Any) -> None:
    """cuDNN times its deterministic algorithms, and takes the fastest."""
    prepare = script.prepare

    def prepare_to_tune(given: Any) -> tuple:
        prepared = prepare(given)
        torch.backends.cudnn.benchmark = True
        return prepared

    script.prepare = prepare_to_tune


def graphed_update(script: Any) -> None:
    """The loss and its backward pass are replayed as CUDA graphs. For PPO: a replay overwrites the last gradients."""
    compiled = script.compiled

    def compiled_with_graphs(function: Callable, args: Any, graph: bool = False) -> Callable:
        if function is not script.agent_loss or not args.compile:
            return compiled(function, args, graph)
        options = {"deterministic": args.torch_deterministic, "triton.cudagraphs": True}
        replayed = torch.compile(function, fullgraph=True, options=options)

        def call(*inputs: Any) -> tuple:
            torch.compiler.cudagraph_mark_step_begin()
            loss, terms = replayed(*inputs)
            copies = torch.stack(list(terms.values()))  # which outlive the next replay
            return loss, dict(zip(terms, copies))

        return call

    script.compiled = compiled_with_graphs


def leave_stock(script: Any, kind: type[nn.Module]) -> None:
    tune_layer = script.tune_layer

    def tune_other_layers(layer: nn.Module) -> None:
        if not isinstance(layer, kind):
            tune_layer(layer)

    script.tune_layer = tune_other_layers


def stock_conv(script: Any) -> None:
    """The first convolution is not padded to eight channels."""
    leave_stock(script, nn.Conv2d)


def stock_pool(script: Any) -> None:
    """Max-pooling has the backward pass that torch.compile gives it."""
    leave_stock(script, nn.MaxPool2d)


CANDIDATES = {
    "lanes": lanes,
    "autotuner": autotuner,
    "graphed-update": graphed_update,
    "stock-conv": stock_conv,
    "stock-pool": stock_pool,
}
STOCK_LAYERS = {"stock-conv": "PaddedConv", "stock-pool": "CompiledPool"}  # with the layer of ours that each replaces


def patched(path: Path, candidate: str) -> Any:
    script = import_script(path)
    CANDIDATES[candidate](script)
    return script


if __name__ == "__main__":
    time_script(patched(Path(sys.argv[2]), sys.argv[1]), sys.argv[3:])
