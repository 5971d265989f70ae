"""Each candidate, as a change to a private copy of a script."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from benchmark.candidates.rollout import collect_rollouts, make_lanes
from benchmark.common.scripts import ROOT, import_script

SMALL = "--env-id fruitbot --num-envs 6 --num-test-envs 2 --num-steps 16 --num-minibatches 2 --update-epochs 1"
TOLERANCE = 0.02  # another kernel rounds differently, and Adam's first steps enlarge that


def lanes(script: Any) -> None:
    """rollout.py's, in place of collect_rollout."""
    turns: dict[Any, dict] = {}
    played: dict[Any, tuple] = {}

    def iterations(run: Any, *agents: Any, original: Callable = script.Run.iterations) -> Iterator[int]:
        step = script.compiled(script.policy_step, run.args)
        together = getattr(run.args, "update_order", "") == "simultaneous"
        for turn in [agents] if together else [[agent] for agent in agents]:
            turns.update(dict.fromkeys(turn, make_lanes(script, list(turn), step)))
        return original(run, *agents)

    def collect_rollout(agent: Any, _: Callable, args: Any) -> tuple:
        if agent not in played:
            played.update(collect_rollouts(script, turns[agent], args))
        return played.pop(agent)

    script.Run.iterations, script.collect_rollout = iterations, collect_rollout


def autotuner(script: Any) -> None:
    """cuDNN times its deterministic algorithms, and takes the fastest."""

    def prepare(args: Any, original: Callable = script.prepare) -> torch.device:
        device, torch.backends.cudnn.benchmark = original(args), True
        return device

    script.prepare = prepare


def graphed_update(script: Any) -> None:
    """The loss and its backward pass are replayed as CUDA graphs. For PPO: a replay overwrites the last gradients."""

    def compiled(function: Callable, args: Any, graph: bool = False, original: Callable = script.compiled) -> Callable:
        if graph or not args.compile:
            return original(function, args, graph)
        replayed = torch.compile(function, fullgraph=True, mode="reduce-overhead")

        def call(*inputs: Any) -> tuple:
            torch.compiler.cudagraph_mark_step_begin()
            loss, terms = replayed(*inputs)
            return loss, dict(zip(terms, torch.stack(list(terms.values()))))  # copies, which outlive the next replay

        return call

    script.compiled = compiled


def lazy_state(script: Any) -> None:
    """The state is taken only for a checkpoint. So a signal waits for its iteration, and a crash loses more."""
    signals: list[int] = []

    def snapshot(run: Any, save: bool, original: Callable = script.Run.snapshot) -> None:
        if save or signals or run.args.keep_every:
            original(run, save)

    def write_rows(run: Any, *rest: Any, original: Callable = script.Run.write_rows) -> None:
        stop = signals[:1]  # one that comes while the rows are written waits for the next iteration
        original(run, *rest)
        if stop:
            raise KeyboardInterrupt(*stop)

    script.Run.write_rows = write_rows
    script.Run.snapshot, script.interrupt = snapshot, lambda number, _: signals.append(number)


CANDIDATES = {"lanes": lanes, "autotuner": autotuner, "graphed-update": graphed_update, "lazy-state": lazy_state}


def patched(name: str) -> Any:
    """`name` is a script, followed by any candidates: ppo_procgen.py+lanes."""
    path, *candidates = name.split("+")
    script = import_script(ROOT / path)
    for candidate in candidates:
        CANDIDATES[candidate](script)
    return script


def difference(name: str) -> float:
    """How far two iterations in fp32 lie from the script's own: the largest relative change in what must agree."""
    logs = []
    for script in (patched(name.partition("+")[0]), patched(name)):
        with tempfile.TemporaryDirectory() as folder:
            script.train(script.parse_args([*SMALL.split(), "--no-bf16", "--total-timesteps=192", "--run-dir", folder]))
            log = pd.read_csv(Path(folder, "metrics.csv"))
        logs.append(log[["train_episodes", "test_episodes", "entropy", "value_loss", "grad_norm"]].to_numpy())
    return float((abs(logs[1] - logs[0]) / (abs(logs[0]) + 1e-9)).max())
