"""Train a script for a few iterations through its command line, within a time limit, and read how fast it was."""

import json
import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.common.cli import UserError, require
from benchmark.sweeps.methods import parse_method

TASK = "--distribution-mode easy --num-levels 200 --num-test-envs 0".split()  # PLR cannot play all levels
LINES_SHOWN = 40
ASK_TORCH = """
import json, torch
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else ""
print(json.dumps({"gpu": gpu, "threads": torch.get_num_threads(), "torch": torch.__version__}))
"""


@dataclass
class Size:
    envs: int
    steps: int
    minibatches: int
    iterations: int  # those that are timed, after one that warms up and compiles

    def flags(self) -> list[str]:
        total = self.envs * self.steps * (self.iterations + 1)
        rollout = f"--env-id starpilot --num-envs {self.envs} --num-steps {self.steps}"
        return f"{rollout} --num-minibatches {self.minibatches} --total-timesteps {total}".split()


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
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", info.read_text() if info.exists() else "")
    return {"cpu": names[0] if names else platform.machine()} | json.loads(output.splitlines()[-1])


def time_method(name: str, size: Size, minutes: float, scratch: Path) -> tuple[np.ndarray, str]:
    """One agent's steps a second in each timed iteration, and the run's account of its device and precision."""
    method = parse_method(name, scratch)
    words = [str(method.script), *TASK, *size.flags()]
    if method.script.name == "ppg_procgen.py":  # so that every iteration holds its share of the auxiliary phase
        words += ["--phase-iterations", "1"]
    run_python(name, [*words, *method.flags, "--run-dir", str(scratch / "run")], minutes)

    iterations = pd.read_csv(scratch / "run/metrics.csv").drop_duplicates("global_step")
    config = json.loads((scratch / "run/config.json").read_bytes())
    return iterations["sps"].to_numpy()[1:], config["path"]
