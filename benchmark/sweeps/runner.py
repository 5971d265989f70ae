"""Run many training commands, on this machine or on Slurm. One failure does not stop the rest."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Callable
from subprocess import Popen

import psutil

from benchmark.sweeps.hardware import unusable_gpu
from benchmark.sweeps.jobs import Job, progress_bar


def visible_gpus() -> list[str]:
    import torch  # slow, and a dry run does not need it

    count, names = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return names.split(",")[:count] if names else [str(index) for index in range(count)]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1


def worker_environments(gpus: list[str], cores: int, jobs: int, workers: int | None) -> list[dict[str, str]]:
    """One worker per GPU, because processes that share one take turns; without a GPU, one per core."""
    count = min(workers or len(gpus) or cores, jobs)
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, cores // count))}
    return [threads | ({"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} if gpus else {}) for i in range(count)]


def local_workers(jobs: list[Job], workers: int | None) -> list[dict[str, str]]:
    gpus = [] if all("--no-cuda" in job.command for job in jobs) else visible_gpus()
    return worker_environments(gpus, usable_cores(), len(jobs), workers)


def run_locally(jobs: list[Job], workers: int | None, give_up: Callable[[Job], bool] | None) -> list[Job]:
    idle = local_workers(jobs, workers)
    waiting, failed, ended = list(jobs), [], 0
    running: dict[Popen, tuple[Job, dict[str, str]]] = {}
    abandoned: set[Popen] = set()
    stops = [
        n
        for n in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
        if signal.getsignal(n) != signal.SIG_IGN
    ]
    previous = {number: signal.signal(number, signal.default_int_handler) for number in stops}
    try:
        with progress_bar(jobs) as bar:
            while waiting or running:
                while waiting and idle:
                    job, env = waiting.pop(0), idle.pop(0)
                    running[job.start(env)] = job, env
                time.sleep(0.2)
                for process in [process for process in running if process.poll() is not None]:
                    job, env = running.pop(process)
                    idle.append(env)
                    ended += 1
                    if process.returncode and process not in abandoned:
                        failed.append(job)
                for process, (job, _) in running.items():
                    if give_up and process not in abandoned and give_up(job):
                        abandoned.add(process)
                        process.terminate()
                bar.set_postfix(running=len(running), failed=len(failed), refresh=False)
                unfinished = [job for job, _ in running.values()] + waiting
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
    give_up: Callable[[Job], bool] | None = None,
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
    if slurm is None:
        if any(job.needs_gpu for job in jobs) and (problem := unusable_gpu()):
            sys.exit(f"error: {problem}")
        failed = run_locally(jobs, workers, give_up)
    else:
        from benchmark.sweeps.slurm import run_on_slurm

        failed = run_on_slurm(jobs, workers, slurm)
    for job in failed:
        print(f"failed: {job.name} (log: {job.log})", file=sys.stderr)
    return failed
