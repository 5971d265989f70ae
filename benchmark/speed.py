"""Time our scripts beside CleanRL's PPO, on easy starpilot without test envs. Run it on an idle machine."""

import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from benchmark.common.cli import Folder, parse, plain_errors, require
from benchmark.sweeps.methods import parse_method
from benchmark.timing import cleanrl
from benchmark.timing.runs import Size, this_machine, time_method

SIZES = {"default": (64, 2048), "small": (16, 128)}  # envs, and steps in a minibatch
CPU_STEPS = {"default": 32, "small": 64}  # a CPU would need minutes for a whole default rollout


@dataclass
class Args:
    methods: tuple[str, ...] = ("cleanrl", "ppo", "dualadv")
    """cleanrl, or what a sweep takes, such as plr, my_ppo.py or "ppo --no-bf16"; ratios are to the first"""
    minibatches: tuple[Literal["default", "small"], ...] = ("default", "small")
    """default is 64 envs and minibatches of 2048 steps; small is 16 envs and minibatches of 128"""
    iterations: int | None = None
    """timed iterations, after one to warm up; None is 10 on a GPU and 3 on a CPU"""
    num_steps: int | None = None
    """the length of a rollout; None is 64 for small, and for default 256 on a GPU and 32 on a CPU"""
    minutes: float = 20
    """the time limit of each run"""
    peer_dir: Folder = cleanrl.FOLDER
    """where CleanRL is, or is to be installed"""
    out: Folder = Path("results/speed.csv")
    """a CSV, which gains a row for each run, with the hardware"""


def measure(args: Args, size_name: str, has_gpu: bool) -> pd.DataFrame:
    """A row for each method. They train one after the other."""
    envs, minibatch = SIZES[size_name]
    steps = args.num_steps or (256 if has_gpu and size_name == "default" else CPU_STEPS[size_name])
    size = Size(envs, steps, max(1, envs * steps // minibatch), args.iterations or (10 if has_gpu else 3))

    rows = []
    for name in args.methods:
        print(f"Timing {name} on {envs} envs x {steps} steps", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            if name.lower() == "cleanrl":
                rates, path = cleanrl.time_cleanrl(args.peer_dir, size, args.minutes, Path(scratch))
            else:
                rates, path = time_method(name, size, args.minutes, Path(scratch))
        speeds = {"steps_per_second": np.median(rates), "slowest": rates.min(), "fastest": rates.max()}
        rows.append({"method": name, "path": path} | asdict(size) | speeds)

    table = pd.DataFrame(rows)
    table["speed_ratio"] = table["steps_per_second"] / table["steps_per_second"][0]
    return table.round(2)


def main(args: Args) -> None:
    for flag, value in {"iterations": args.iterations, "num-steps": args.num_steps, "minutes": args.minutes}.items():
        require(value is None or value > 0, f"--{flag} must be above 0, not {value}")
    require(args.methods and args.minibatches, "--methods and --minibatches each need a value")
    for name in args.methods:
        if name.lower() == "cleanrl":
            require(cleanrl.install(args.peer_dir), cleanrl.MISSING)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                parse_method(name, Path(scratch))  # so that a typo is refused before anything is timed

    args.out.parent.mkdir(parents=True, exist_ok=True)
    tables = [pd.read_csv(args.out, dtype=str)] if args.out.exists() else []
    machine = this_machine(args.minutes)
    for size_name in args.minibatches:
        table = measure(args, size_name, bool(machine["gpu"]))
        print(table.to_string(index=False))
        tables.append(table.assign(baseline=args.methods[0], **machine))
        pd.concat(tables).to_csv(args.out, index=False)
    print(f"Added to {args.out}, with the hardware: {machine}")


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
