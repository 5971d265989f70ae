"""A job is a few commands with a log. This runs jobs on this machine, several at a time."""

import os
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import Any

import torch
from tqdm import tqdm

from benchmark.folders.formats import logged_steps


@dataclass
class Job:
    name: str
    commands: list[list[str]]
    folder: Path
    steps: int = 0
    """the step at which its run ends, if that is known"""
    uses_gpu: bool = False
    memory_gb: int = 16
    process: Popen | None = field(default=None, init=False)
    is_stopped: bool = field(default=False, init=False)

    def run(self, cores: int, gpu: str = "", **options: Any) -> int:
        """Runs the commands in turn until one fails, and returns the last exit status."""
        env = {"OMP_NUM_THREADS": str(cores), "PROCGEN_THREADS": str(min(cores, 16))}
        env |= {"TQDM_MININTERVAL": "60", **os.environ}  # or the script's bar would fill its log
        if gpu:
            env["CUDA_VISIBLE_DEVICES"] = gpu

        self.folder.mkdir(parents=True, exist_ok=True)
        for command in self.commands:
            with open(self.folder / "log.txt", "ab") as log:
                self.process = Popen(command, stdin=DEVNULL, stdout=log, stderr=log, env=env, **options)
            if self.is_stopped:  # just as it was starting
                self.process.terminate()
            while self.process.poll() is None:  # wait() would hold a lock that Slurm's signal handler needs
                time.sleep(0.02)
            if self.process.returncode:
                return self.process.returncode
        return 0

    def stop(self, number: int = signal.SIGTERM) -> None:
        """At SIGTERM a script finishes its iteration, saves and exits."""
        self.is_stopped = True
        if self.process:
            self.process.send_signal(number)


def runs_done(jobs: list[Job]) -> float:
    return sum(min(1, logged_steps(job.folder) / job.steps) for job in jobs if job.steps)


def show_progress(jobs: list[Job], jobs_left: Callable[[], list[Job]]) -> None:
    """Until no job is left. `jobs_left` should wait a while before it answers."""
    layout = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} runs [{elapsed}<{remaining}]"
    interval = 1 if sys.stderr.isatty() else 60
    with tqdm(total=len(jobs), initial=runs_done(jobs), bar_format=layout, smoothing=0, mininterval=interval) as bar:
        for left in iter(jobs_left, []):
            bar.update(len(jobs) - len(left) + runs_done(left) - bar.n)
        bar.n = len(jobs)


def visible_gpus() -> list[str]:
    count = torch.cuda.device_count()
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return names.split(",")[:count] if names else [str(index) for index in range(count)]


def run_locally(jobs: list[Job], workers: int | None) -> list[Job]:
    """Returns the jobs that failed. After Ctrl-C or SIGTERM it starts no more, and waits for the others to save."""
    gpus = visible_gpus() if any(job.uses_gpu for job in jobs) else []
    cores = len(os.sched_getaffinity(0))
    workers = min(workers or len(gpus) or cores, len(jobs))
    free_gpus = list(islice(cycle(gpus or [""]), workers))

    def run(job: Job) -> int:
        gpu = free_gpus.pop(0)
        status = job.run(max(1, cores // workers), gpu)
        free_gpus.append(gpu)
        return status

    usual_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = {pool.submit(run, job): job for job in jobs}
            show_progress(jobs, lambda: [futures[future] for future in wait(futures, timeout=1).not_done])
        except KeyboardInterrupt:
            print("Each run finishes its iteration and saves. Press Ctrl-C again to quit without saving.")
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for job in jobs:
                job.stop()
            signal.signal(signal.SIGTERM, usual_handler)
    return [job for future, job in futures.items() if future.result()]
