"""A run that a sweep asks for, the process that trains it, and a progress bar over many of them."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

TAIL_BYTES = 4096  # enough for the last two rows of a metrics.csv
MOST_PROCGEN_THREADS = 16  # as in a script that runs alone


@dataclass(frozen=True)
class Request:
    """One run that a sweep needs, whether or not it has been trained."""

    name: str
    method: str
    script: Path
    flags: tuple[str, ...]
    run_dir: Path

    @property
    def command(self) -> list[str]:
        return [sys.executable, str(self.script), *self.flags, "--run-dir", str(self.run_dir)]


@dataclass
class Job:
    """A command that is still to run."""

    name: str
    command: list[str]
    run_dir: Path
    steps: int = 0
    """the global_step at which it ends, if known; this lets the progress bar move within a run"""
    algorithm: str | None = None
    may_use_gpu: bool = True

    @property
    def log(self) -> Path:
        return self.run_dir / "log.txt"

    def start(self, env: dict[str, str], **options: Any) -> subprocess.Popen:
        self.run_dir.mkdir(parents=True, exist_ok=True)
        env = {**os.environ, "TQDM_MININTERVAL": "60", **env}  # keeps the script's bar from filling its log
        with open(self.log, "ab") as log:
            return subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, **options)

    def logged_steps(self) -> int:
        """From the last whole row of metrics.csv, whose first column is global_step."""
        try:
            with open(self.run_dir / "metrics.csv", "rb") as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(0, size - TAIL_BYTES))
                last_row = file.read().split(b"\n")[-2]
            return int(last_row.partition(b",")[0])
        except (OSError, ValueError, IndexError):
            return 0

    def share_done(self) -> float:
        if not self.steps:
            return 0.0
        return min(1.0, self.logged_steps() / self.steps)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_variables(cores: int) -> dict[str, str]:
    """Holds PyTorch and Procgen to a job's share of the cores, unless the user has chosen otherwise."""
    shares = {"OMP_NUM_THREADS": cores, "PROCGEN_THREADS": min(cores, MOST_PROCGEN_THREADS)}
    return {name: os.environ.get(name) or str(share) for name, share in shares.items()}


def progress_bar(jobs: list[Job]) -> tqdm:
    layout = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} runs [{elapsed}<{remaining}{postfix}]"
    done = sum(job.share_done() for job in jobs)
    interval = 1 if os.isatty(2) else 60
    return tqdm(total=len(jobs), initial=done, bar_format=layout, smoothing=0, miniters=0, mininterval=interval)
