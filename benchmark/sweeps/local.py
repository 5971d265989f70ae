"""Run jobs on this machine, several at a time. One failure does not stop the rest."""

import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from benchmark.sweeps.jobs import Job, progress_bar, thread_variables, usable_cores
from ppo_procgen import Stopped, deferred_signals

POLL_SECONDS = 0.2
Worker = dict[str, str]  # the environment variables that give a job its GPU and its share of the cores


def visible_gpus() -> list[str]:
    count = torch.cuda.device_count()
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    if names:
        return names.split(",")[:count]
    return [str(index) for index in range(count)]


def make_workers(gpus: list[str], cores: int, jobs: int, wanted: int | None) -> list[Worker]:
    """One worker per GPU, because processes that share one take turns; without a GPU, one per core."""
    count = min(wanted or len(gpus) or cores, jobs)
    workers = [thread_variables(max(1, cores // count)) for _ in range(count)]
    if gpus:
        for index, worker in enumerate(workers):
            worker["CUDA_VISIBLE_DEVICES"] = gpus[index % len(gpus)]
    return workers


@dataclass
class Running:
    job: Job
    worker: Worker
    share_at_start: float
    process: subprocess.Popen
    is_stopping: bool = False

    def stop(self) -> None:
        """The script finishes its iteration, saves and exits."""
        if not self.is_stopping:
            self.is_stopping = True
            self.process.terminate()

    def is_under_way(self) -> bool:
        return self.share_at_start < self.job.share_done() < 1


@dataclass
class Pool:
    waiting: list[Job]
    idle: list[Worker]
    running: list[Running] = field(default_factory=list)
    failed: list[Job] = field(default_factory=list)
    ended: float = 0.0
    """the runs that have ended; one that was stopped counts by its share"""

    def start_jobs(self) -> None:
        while self.waiting and self.idle:
            job = self.waiting.pop(0)
            worker = self.idle.pop(0)
            self.running.append(Running(job, worker, job.share_done(), job.start(worker)))

    def collect_ended(self) -> None:
        for each in list(self.running):
            if each.process.poll() is None:
                continue
            self.running.remove(each)
            self.idle.append(each.worker)
            self.ended += each.job.share_done() if each.is_stopping else 1
            if each.process.returncode and not each.is_stopping:
                self.failed.append(each.job)

    def wind_down(self) -> None:
        """Start nothing more, and stop each job once it has logged an iteration, so that every job gains something."""
        self.waiting.clear()
        for each in self.running:
            if each.is_under_way():
                each.stop()

    def runs_done(self) -> float:
        unfinished = self.waiting + [each.job for each in self.running]
        return self.ended + sum(job.share_done() for job in unfinished)

    def stop_and_wait(self) -> None:
        for each in self.running:
            each.stop()
        for each in self.running:
            each.process.wait()

    def kill(self) -> None:
        for each in self.running:
            each.process.kill()


def supervise(pool: Pool, signals: list[int], give_up: Callable[[Job], bool], deadline: float) -> None:
    """Until the jobs have ended, or a signal has come."""
    with progress_bar(pool.waiting) as bar:
        while (pool.waiting or pool.running) and not signals:
            pool.start_jobs()
            time.sleep(POLL_SECONDS)
            pool.collect_ended()

            if time.monotonic() > deadline:
                pool.wind_down()
            for each in pool.running:
                if give_up(each.job):
                    each.stop()

            bar.set_postfix(running=len(pool.running), failed=len(pool.failed), refresh=False)
            bar.update(pool.runs_done() - bar.n)


def run_locally(jobs: list[Job], workers: int | None, give_up: Callable[[Job], bool], deadline: float) -> list[Job]:
    """Returns the jobs that failed. One that is stopped, for `give_up` or the deadline, has not failed.

    After a signal it waits for the jobs to save, and raises Stopped. A second Ctrl-C ends them at once.
    """
    gpus = visible_gpus() if any(job.may_use_gpu for job in jobs) else []
    pool = Pool(list(jobs), make_workers(gpus, usable_cores(), len(jobs), workers))
    with deferred_signals() as signals:
        try:
            supervise(pool, signals, give_up, deadline)
            pool.stop_and_wait()
        except Stopped:
            pool.kill()
            raise
        finally:
            pool.stop_and_wait()  # also after an error of ours, so that no job is left behind
    if signals:
        raise Stopped(signals[0])
    return pool.failed
