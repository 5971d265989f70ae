"""A training command, and a progress bar over many of them."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm


@dataclass
class Job:
    name: str
    command: list[str]
    run_dir: Path
    steps: int = 0
    """the global_step at which it ends, if known; this lets the progress bar move within a run"""

    @property
    def log(self) -> Path:
        return self.run_dir / "log.txt"

    def start(self, env: dict[str, str], **options: Any) -> subprocess.Popen:
        self.run_dir.mkdir(parents=True, exist_ok=True)
        env = {**os.environ, "TQDM_MININTERVAL": "60", **env}  # keeps the script's bar from filling its log
        with open(self.log, "ab") as log:
            return subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, **options)

    def share_done(self) -> float:
        """From the last whole row of metrics.csv, whose first column is global_step."""
        try:
            with open(self.run_dir / "metrics.csv", "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
                return min(1.0, int(file.read().split(b"\n")[-2].partition(b",")[0]) / self.steps)
        except (OSError, ValueError, IndexError, ZeroDivisionError):
            return 0.0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def progress_bar(jobs: list[Job]) -> tqdm:
    layout = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} runs [{elapsed}<{remaining}{postfix}]"
    done = sum(job.share_done() for job in jobs)
    interval = 1 if os.isatty(2) else 60
    return tqdm(total=len(jobs), initial=done, bar_format=layout, smoothing=0, miniters=0, mininterval=interval)
