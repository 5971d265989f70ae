"""Run many training commands, on this machine or on Slurm. One failure does not stop the rest."""

import math
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable
from subprocess import Popen

import torch

from benchmark.sweeps.folders import has_collapsed
from benchmark.sweeps.jobs import Job, progress_bar, usable_cores
from benchmark.sweeps.slurm import run_on_slurm


def visible_gpus() -> list[str]:
    count, names = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return names.split(",")[:count] if names else [str(index) for index in range(count)]


def worker_environments(gpus: list[str], cores: int, jobs: int, workers: int | None) -> list[dict[str, str]]:
    """One worker per GPU, because processes that share one take turns; without a GPU, one per core."""
    count = min(workers or len(gpus) or cores, jobs)
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, cores // count))}
    return [threads | ({"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} if gpus else {}) for i in range(count)]


def local_workers(jobs: list[Job], workers: int | None) -> list[dict[str, str]]:
    gpus = [] if all("--no-cuda" in job.command for job in jobs) else visible_gpus()
    return worker_environments(gpus, usable_cores(), len(jobs), workers)


def run_locally(jobs: list[Job], workers: int | None, give_up: Callable[[Job], bool], minutes: float) -> list[Job]:
    """After `minutes` no job starts, and each is stopped as soon as it has logged an iteration."""
    idle, end = local_workers(jobs, workers), time.monotonic() + 60 * minutes
    waiting, failed, ended = list(jobs), [], 0
    running: dict[Popen, tuple[Job, dict[str, str], float]] = {}
    abandoned: set[Popen] = set()
    stops = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
    previous = {n: signal.signal(n, signal.default_int_handler) for n in stops if signal.getsignal(n) != signal.SIG_IGN}
    try:
        with progress_bar(jobs) as bar:
            while waiting or running:
                while waiting and idle:
                    job, env = waiting.pop(0), idle.pop(0)
                    running[job.start(env)] = job, env, job.share_done()
                time.sleep(0.2)
                for process in [process for process in running if process.poll() is not None]:
                    job, env, _ = running.pop(process)
                    idle.append(env)
                    ended += 1
                    if process.returncode and process not in abandoned:
                        failed.append(job)
                waiting *= not (late := time.monotonic() > end)
                for process, (job, _, share) in running.items():
                    if process not in abandoned and (give_up(job) or late and share < job.share_done() < 1):
                        abandoned.add(process)
                        process.terminate()
                bar.set_postfix(running=len(running), failed=len(failed), refresh=False)
                unfinished = [job for job, *_ in running.values()] + waiting
                bar.update(ended + sum(job.share_done() for job in unfinished) - bar.n)
    except KeyboardInterrupt:
        print("Stopping. The same command resumes.", file=sys.stderr)
        raise SystemExit(130) from None
    finally:
        for process in running:
            process.terminate()
        for process in running:
            process.wait()
        for number, handler in previous.items():
            signal.signal(number, handler)
    return failed


def run_jobs(
    jobs: list[Job],
    workers: int | None = None,
    slurm: dict[str, str] | None = None,
    dry_run: bool = False,
    give_up: Callable[[Job], bool] = lambda job: False,
    minutes: float = math.inf,
) -> list[Job]:
    """Returns the jobs that failed, after naming each with its log.

    `slurm` holds sbatch options. A local job for which `give_up` becomes true is stopped, and does not count as failed.
    """
    if workers is not None and workers < 1:
        sys.exit(f"error: --workers must be 1 or more, not {workers}")
    if dry_run or not jobs:
        for job in jobs:
            print(shlex.join(job.command))
        return []
    failed = []
    for job in run_locally(jobs, workers, give_up, minutes) if slurm is None else run_on_slurm(jobs, workers, slurm):
        collapsed = has_collapsed(job.run_dir)  # which is a result
        print(f"{'collapsed' if collapsed else 'failed'}: {job.name} (log: {job.log})", file=sys.stderr)
        failed += [] if collapsed else [job]
    return failed
