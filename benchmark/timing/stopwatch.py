"""The inside of a timed process: python -m benchmark.timing.stopwatch SCRIPT FLAGS...

It trains the script as it is. As each iteration ends, it writes a line of JSON about it to standard output, and waits
for a line on standard input, so that several processes can take turns. When that input is closed, it leaves.
"""

import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmark.common.scripts import import_script
from benchmark.timing.agreement import compare_with_eager

COMPARE = "--compare-with-eager"
PARTS = {  # a script's function, and the part of an iteration that it counts towards
    "collect_rollout": "rollout",
    "add_targets": "solve",
    "update": "update",
    "update_actor": "update",
    "update_actors": "update",
    "update_critic": "update",
    "auxiliary_phase": "update",
}


def wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def memory_in_use() -> int:
    """On a GPU, the most that was reserved since the last call. On a CPU, the process's resident memory."""
    if not torch.cuda.is_initialized():
        return psutil.Process().memory_info().rss
    peak = torch.cuda.max_memory_reserved()
    torch.cuda.reset_peak_memory_stats()
    return peak


class Stopwatch:
    """It takes standard output for itself. What the script prints goes to standard error."""

    def __init__(self) -> None:
        self.channel = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        self.laps = 0
        self.started = time.perf_counter()
        self.spent: dict[str, float] = defaultdict(float)

    def timed(self, function: Callable, part: str) -> Callable:
        def call(*inputs: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = function(*inputs, **options)
            if part != "env":  # which is called at every step, and does not use the GPU
                wait_for_gpu()
            self.spent[part] += time.perf_counter() - start
            return result

        return call

    def lap(self, **facts: Any) -> None:
        """Report the iteration that has just ended, and wait for the next turn."""
        wait_for_gpu()
        seconds = time.perf_counter() - self.started
        if self.laps == 0 and torch.cuda.is_initialized():
            torch.cuda.empty_cache()  # so that what compiling and comparing took does not count as training's memory
        report = {"seconds": seconds, "memory": memory_in_use(), "parts": self.spent, **facts}
        print(json.dumps(report), file=self.channel, flush=True)
        if not sys.stdin.readline():
            os._exit(0)

        self.laps += 1
        self.spent.clear()
        self.started = time.perf_counter()


def time_script(script: Any, words: list[str]) -> None:
    """An iteration lasts until the next one is seeded, so its logging counts. Earlier releases seed theirs alike."""
    watch = Stopwatch()
    differences: dict[str, float] = {}
    if COMPARE in words:
        compare_with_eager(script, differences)

    for name in ("observe", "act"):
        setattr(script.ProcgenGym3Env, name, watch.timed(getattr(script.ProcgenGym3Env, name), "env"))
    for name, part in PARTS.items():
        if hasattr(script, name):
            setattr(script, name, watch.timed(getattr(script, name), part))

    flags = [word for word in words if word != COMPARE]
    args = script.parse_args(flags)
    seed_everything = script.seed_everything

    def seed_and_lap(seed: int, *keys: int) -> None:
        is_iteration = len(keys) == 1  # an agent is seeded with two keys
        if is_iteration and keys[0] > 1:
            config = json.loads(Path(args.run_dir, "config.json").read_text(encoding="utf-8"))
            watch.lap(path=config["path"], differences=differences)
        seed_everything(seed, *keys)

    script.seed_everything = seed_and_lap
    sys.argv = [script.__file__, *flags]
    script.main()


if __name__ == "__main__":
    time_script(import_script(Path(sys.argv[1])), sys.argv[2:])
