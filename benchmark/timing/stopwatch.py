"""Run a Procgen script as it is, timing its parts:

python -m benchmark.timing.stopwatch RESULT.json SCRIPT FLAGS...
"""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmark.candidates.patches import patched

PARTS = {"collect_rollout": "rollout", "add_targets": "solve"}
PARTS |= dict.fromkeys(("update", "update_actor", "update_critic"), "update")


def main(result: Path, script: str, flags: list[str]) -> None:
    module, process = patched(script), psutil.Process()
    spent: dict[str, float] = defaultdict(float)
    iterations: list[dict[str, float]] = []

    def timed(function: Callable, part: str, wait_for_gpu: bool) -> Callable:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            value = function(*args, **kwargs)
            if wait_for_gpu and torch.cuda.is_initialized():
                torch.cuda.synchronize()
            spent[part] += time.perf_counter() - start
            return value

        return wrapper

    def timed_iterations(run: Any, *agents: Any, original: Callable = module.Run.iterations) -> Iterator[int]:
        """An iteration lasts until the next begins, so its logging and its snapshot count."""
        start = None
        for iteration in original(run, *agents):
            if start is not None:
                record(start)
            spent.clear()
            start = time.time()
            yield iteration
        record(start)

    def record(start: Any) -> None:
        times = {"started": start, "seconds": time.time() - start, "memory": process.memory_info().rss}
        iterations.append(times | {part: spent[part] for part in ("env", *PARTS.values())})

    for name in ("observe", "act"):
        setattr(module.ProcgenGym3Env, name, timed(getattr(module.ProcgenGym3Env, name), "env", False))
    for name in vars(module).keys() & PARTS:
        setattr(module, name, timed(getattr(module, name), PARTS[name], True))
    module.Run.iterations = timed_iterations

    module.train(module.parse_args(flags))
    gpu_memory = torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else None
    result.write_text(json.dumps({"iterations": iterations, "gpu_memory": gpu_memory}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
