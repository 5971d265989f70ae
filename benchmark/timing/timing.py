"""Time one training process: ours under the stopwatch, or CleanRL's by the line that it prints each iteration."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.common.scripts import ROOT

PEER = ("cleanrl==1.2.0", "gym==0.23.1", "setuptools")


@dataclass(frozen=True)
class Sizes:
    envs: int
    steps: int
    minibatches: int
    iterations: int
    """the first warms up, and the rest are timed"""

    def flags(self) -> list[str]:
        sizes = f"--num-envs {self.envs} --num-steps {self.steps} --num-minibatches {self.minibatches}"
        return f"--env-id starpilot {sizes} --total-timesteps {self.envs * self.steps * self.iterations}".split()


@dataclass
class Timing:
    sizes: Sizes
    iterations: pd.DataFrame
    """those after the first: seconds and, for our scripts, rollout, env, solve, update and memory"""
    start_up: float
    """seconds from launch to the end of the first iteration, less a usual iteration"""
    gpu_memory: float | None = None

    @property
    def seconds(self) -> float:
        return float(self.iterations["seconds"].median())

    @property
    def rate(self) -> float:
        return self.sizes.envs * self.sizes.steps / self.seconds


def time_ours(script: str, flags: list[str], sizes: Sizes, cache: Path) -> Timing:
    """On CleanRL's task: easy mode, all levels. `cache` holds compiled code, so a first use of it starts cold."""
    task = ["--distribution-mode", "easy", "--num-levels", "0", "--num-test-envs", "0"]
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [
            sys.executable,
            "-m",
            "benchmark.timing.stopwatch",
            str(result),
            script,
            *sizes.flags(),
            *task,
            *flags,
        ]
        env, launched = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(cache)}, time.time()
        process = subprocess.run([*command, "--run-dir", folder], cwd=ROOT, env=env, capture_output=True, text=True)
        if process.returncode:
            sys.exit(f"error: {script} {' '.join(flags)} failed:\n{process.stderr[-2000:]}")
        measured = json.loads(result.read_text())
    rest = pd.DataFrame(measured["iterations"][1:])
    return Timing(sizes, rest, rest["started"][0] - launched - rest["seconds"].median(), measured["gpu_memory"])


def install_peer(folder: Path) -> None:
    if not (folder / "cleanrl").exists():
        options = ["--quiet", "--no-deps", "--ignore-requires-python", "--target", str(folder)]
        if subprocess.run([sys.executable, "-m", "pip", "install", *options, *PEER]).returncode:
            sys.exit(
                "error: pip could not install CleanRL. Pass --peer-dir with a copy, or leave `peer` out of --parts."
            )


def time_peer(folder: Path, sizes: Sizes) -> Timing:
    launcher = "import setuptools, runpy; runpy.run_module('cleanrl.ppo_procgen', run_name='__main__')"  # for distutils
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path]), "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch, "errors"), "w+") as errors:
        command, launched = [sys.executable, "-c", launcher, *sizes.flags()], time.time()
        with subprocess.Popen(command, cwd=scratch, env=env, stdout=subprocess.PIPE, stderr=errors) as process:
            ends = [time.time() for line in process.stdout or [] if line.startswith(b"SPS:")]
        if len(ends) < sizes.iterations:
            sys.exit(f"error: CleanRL failed:\n{Path(errors.name).read_text()[-2000:]}")
    seconds = np.diff(ends)
    return Timing(sizes, pd.DataFrame({"seconds": seconds}), ends[0] - launched - float(np.median(seconds)))
