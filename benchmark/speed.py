"""Time our scripts beside CleanRL's PPO, on easy starpilot without test envs. Run it on an idle machine."""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from benchmark.cli import UserError, parse, plain_errors, require
from benchmark.sweeps.methods import parse_method
from benchmark.timing import cleanrl

SIZES = {"default": (64, 2048), "small": (16, 128)}  # envs, and steps in a minibatch
CPU_STEPS = {"default": 32, "small": 64}  # a CPU would need minutes for a whole default rollout
TASK = "--distribution-mode easy --num-levels 200 --num-test-envs 0".split()  # PLR cannot play all levels
LINES_SHOWN = 40
ASK_TORCH = """
import json, torch
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else ""
print(json.dumps({"gpu": gpu, "threads": torch.get_num_threads(), "torch": torch.__version__}))
"""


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
    peer_dir: Path = cleanrl.FOLDER
    """where CleanRL is, or is to be installed"""
    out: Path = Path("results/speed.csv")
    """a CSV, which gains a row for each run, with the hardware"""


def last_lines(output: bytes | None) -> str:
    lines = (output or b"").decode(errors="replace").splitlines()
    return "\n".join(lines[-LINES_SHOWN:])


def run_python(name: str, words: list[str], minutes: float, cwd: Path | None = None) -> str:
    """The end of what Python printed, run with these arguments. A failure or a timeout is an error."""
    command = [sys.executable, "-u", *words]
    try:
        run = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=60 * minutes)
    except subprocess.TimeoutExpired as error:
        raise UserError(f"{name} did not end within --minutes {minutes:g}:\n{last_lines(error.output)}") from None
    require(run.returncode == 0, f"{name} failed with exit status {run.returncode}:\n{last_lines(run.stdout)}")
    return last_lines(run.stdout)


def this_machine(minutes: float) -> dict[str, str]:
    """PyTorch is asked in a child process, so that this one holds no GPU memory, and outlives a driver that hangs."""
    output = run_python("Looking for a GPU", ["-c", ASK_TORCH], minutes)
    cpus = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return {"cpu": ", ".join(set(cpus))} | json.loads(output.splitlines()[-1])


def time_method(name: str, flags: list[str], minutes: float, scratch: Path) -> tuple[np.ndarray, str]:
    """One agent's steps a second in each iteration but the first, and the run's account of its device and precision."""
    method = parse_method(name, scratch)
    words = [str(method.script), *TASK, *flags]
    if method.script.name == "ppg_procgen.py":  # so that every iteration holds its share of the auxiliary phase
        words += ["--phase-iterations", "1"]
    run_python(name, [*words, *method.flags, "--run-dir", str(scratch / "run")], minutes)

    iterations = pd.read_csv(scratch / "run/metrics.csv").drop_duplicates("global_step")
    return iterations["sps"].to_numpy()[1:], json.loads((scratch / "run/config.json").read_bytes())["path"]


def measure(args: Args, size_name: str, has_gpu: bool) -> pd.DataFrame:
    """A row for each method. They train one after the other."""
    envs, minibatch = SIZES[size_name]
    steps = args.num_steps or (256 if has_gpu and size_name == "default" else CPU_STEPS[size_name])
    minibatches = max(1, envs * steps // minibatch)
    iterations = args.iterations or (10 if has_gpu else 3)
    size = {"envs": envs, "steps": steps, "minibatches": minibatches, "iterations": iterations}
    flags = f"--env-id starpilot --num-envs {envs} --num-steps {steps} --num-minibatches {minibatches}".split()
    flags += ["--total-timesteps", str(envs * steps * (iterations + 1))]

    rows = []
    for name in args.methods:
        print(f"Timing {name} on {envs} envs x {steps} steps", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            if name.lower() == "cleanrl":
                words = ["-c", cleanrl.LAUNCHER, str(args.peer_dir.resolve()), *flags]
                run_python("CleanRL", words, args.minutes, Path(scratch))
                rates = envs * steps / cleanrl.iteration_seconds(Path(scratch))
                path = "fp32, not compiled"
            else:
                rates, path = time_method(name, flags, args.minutes, Path(scratch))
        speeds = {"steps_per_second": np.median(rates), "slowest": rates.min(), "fastest": rates.max()}
        rows.append({"method": name, "path": path} | size | speeds)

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
