"""The flags of every command that trains many runs, and the call that runs its jobs."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmark.common.cli import Folder, require
from benchmark.sweeps.jobs import Job, run_locally
from benchmark.sweeps.plan import saved_config
from benchmark.sweeps.slurm import read_sbatch, run_on_slurm, sbatch_options


@dataclass
class Options:
    out: Folder | None = None
    """the folder for the runs and the report; None is a folder in results/, named after the preset or the study"""
    dry_run: bool = False
    """print the commands that are left to run, and stop"""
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

    def __post_init__(self) -> None:
        require(self.workers is None or self.workers >= 1, f"--workers must be 1 or more, not {self.workers}")
        require(self.slurm or not self.sbatch, "--sbatch needs --slurm")
        require(not (self.dry_run and self.report_only), "give --dry-run or --report-only, and not both")
        read_sbatch(self.sbatch)


def run_jobs(jobs: list[Job], options: Options, out: Path, needs_gpu: bool = False) -> list[Job]:
    """Returns those that failed. A run that diverges is a result, and no failure. `needs_gpu` is for Slurm."""
    if options.dry_run or not jobs:
        for job in jobs:
            print(*map(shlex.join, job.commands), sep="\n")
        return []

    if options.slurm:
        sbatch = sbatch_options(read_sbatch(options.sbatch), jobs, needs_gpu)
        stopped = run_on_slurm(jobs, options.workers, sbatch, out / "slurm")
    else:
        stopped = run_locally(jobs, options.workers)

    failed = [job for job in stopped if "diverged" not in saved_config(job.folder)]
    for job in stopped:
        outcome = "failed" if job in failed else "diverged"
        print(f"{outcome}: {job.name} (log: {job.folder / 'log.txt'})", file=sys.stderr)
    return failed
