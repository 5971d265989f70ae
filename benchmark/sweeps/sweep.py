"""The one path of every preset and study: plan what is missing, train it, and report."""

import contextlib
import math
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmark.analysis.markup import count
from benchmark.common.flags import Folder
from benchmark.sweeps.folders import Finding, Status, examine, set_aside
from benchmark.sweeps.hours import describe_hours
from benchmark.sweeps.jobs import Job, Request
from benchmark.sweeps.local import run_locally
from benchmark.sweeps.plan import make_job, refuse_obstacles, summary, warn_of_equal_methods
from benchmark.sweeps.slurm import read_sbatch, run_on_slurm, sbatch_options
from ppo_procgen import RunError, Stopped, require


@dataclass
class Options:
    """The flags of every command that runs a sweep."""

    out: Folder | None = None
    """the folder for the runs and the report; None is a folder in results/, named after the preset or the study"""
    dry_run: bool = False
    """print the commands that are left to run and how long they take, and stop"""
    report_only: bool = False
    """train nothing, and report on the runs that are there"""
    changed: Literal["stop", "keep", "retrain"] = "stop"
    """what to do with runs whose script has changed: stop and name them, keep them, or train them again"""
    workers: int | None = None
    """runs at a time; None is one per GPU, one per core without a GPU, and no limit on Slurm"""
    slurm: bool = False
    """submit the runs as a Slurm job array"""
    sbatch: tuple[str, ...] = ()
    """sbatch options, such as partition=gpu time=720 (minutes); name= removes a default"""

    def check(self) -> None:
        require(self.workers is None or self.workers >= 1, f"--workers must be 1 or more, not {self.workers}")
        require(self.slurm or not self.sbatch, "--sbatch needs --slurm")
        require(not (self.dry_run and self.report_only), "give --dry-run or --report-only, and not both")
        read_sbatch(self.sbatch)

    def folder(self, *default: str) -> Path:
        return (self.out or Path("results", *default)).resolve()


@dataclass
class Sweep:
    out: Path
    requests: Callable[[], list[Request]]
    """the runs that it needs, as far as those are known: a search may have to finish before it knows the rest"""
    report: Callable[[], bool]
    """writes the results, and returns False if a check is not passed"""
    needs_gpu: bool = False
    give_up: Callable[[Job], bool] = lambda job: False
    """whether a job on this machine can be stopped, since its verdict is settled"""
    pack: Callable[[list[Job]], list[Job]] = list
    """joins short jobs into longer ones"""
    minutes: float = math.inf
    """how long it trains between reports"""
    slices: int = 1
    """how many times it does that"""


def plan(sweep: Sweep, options: Options, tried: set[Path]) -> list[Finding]:
    """What is in the folder of each run that has not been tried yet, once nothing stands in the way."""
    requests = [request for request in sweep.requests() if request.run_dir not in tried]
    findings = [examine(request, keep_other_code=options.changed == "keep") for request in requests]
    if options.changed != "retrain":
        refuse_obstacles(findings)
        return findings

    refuse_obstacles([finding for finding in findings if not finding.has_changed])
    changed = [finding.request for finding in findings if finding.has_changed]
    if options.dry_run or not changed:
        return findings
    for request in changed:
        print(f"{request.name} will train again. The earlier run is now {set_aside(request.run_dir, sweep.out)}")
    return plan(sweep, options, tried)  # a search that starts again no longer knows what follows it


def announce(sweep: Sweep, findings: list[Finding]) -> None:
    warn_of_equal_methods(findings)
    lines = [summary(findings)]
    if sweep.needs_gpu:
        lines += describe_hours(findings)
    print("\n".join(lines), flush=True)


def jobs_of(findings: list[Finding]) -> list[Job]:
    return [make_job(finding) for finding in findings if finding.status is not Status.FINISHED]


def run_jobs(sweep: Sweep, options: Options, jobs: list[Job], deadline: float) -> list[Job]:
    """Returns those that failed."""
    if not jobs:
        return []
    if options.slurm:
        sbatch = sbatch_options(read_sbatch(options.sbatch), jobs, sweep.needs_gpu)
        return run_on_slurm(jobs, options.workers, sbatch, sweep.out / "slurm")
    return run_locally(jobs, options.workers, sweep.give_up, deadline)


def train(sweep: Sweep, options: Options) -> tuple[list[Job], bool]:
    """One slice. Returns the jobs that failed, and whether it ran out of time."""
    tried: set[Path] = set()
    failed = []
    findings = plan(sweep, options, tried)
    deadline = time.monotonic() + 60 * sweep.minutes
    while findings:
        announce(sweep, findings)
        for job in run_jobs(sweep, options, sweep.pack(jobs_of(findings)), deadline):
            print(f"failed: {job.name} (log: {job.log})", file=sys.stderr)
            failed.append(job)
        if time.monotonic() > deadline:
            return failed, True

        tried |= {finding.request.run_dir for finding in findings}
        findings = plan(sweep, options, tried)
    return failed, False


def train_and_report(sweep: Sweep, options: Options) -> bool:
    for _ in range(sweep.slices):
        failed, is_out_of_time = train(sweep, options)
        passed = sweep.report()
        require(not failed, f"{count(len(failed), 'job')} failed. The logs are named above.")
        if not is_out_of_time:
            break
    return passed


def dry_run(sweep: Sweep, options: Options) -> None:
    findings = plan(sweep, options, set())
    for job in jobs_of(findings):
        print(shlex.join(job.command))
    announce(sweep, findings)


def run_sweep(sweep: Sweep, options: Options) -> None:
    """Exits with 1 if a check is not passed."""
    if options.dry_run:
        dry_run(sweep, options)
        return

    if options.report_only:
        require((sweep.out / "runs").is_dir(), f"--out {sweep.out} holds no runs to report on")
        passed = sweep.report()
    else:
        passed = train_and_report(sweep, options)
    if not passed:
        sys.exit(1)


@contextlib.contextmanager
def explained_exits() -> Iterator[None]:
    """For a command: what the user can fix, and a signal, end it without a traceback."""
    try:
        yield
    except RunError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: cannot use the folder of --out: {error}")
    except KeyboardInterrupt as stop:
        with contextlib.suppress(OSError):  # Ctrl-C also ends a `| tee`
            print("Stopped. The same command resumes.", file=sys.stderr)
        sys.exit(128 + (stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT))
