"""Find what is left of a sweep, from each run's config.json and the end of its metrics.csv, and have that trained."""

import contextlib
import json
import shlex
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import filelock

import gymnasium_games
from benchmark.cli import UserError, require
from benchmark.folders.code import code_id, read_source, run_codes, sha256
from benchmark.folders.formats import FORMAT_VERSION, is_gymnasium, logged_steps, read_config
from benchmark.sweeps.jobs import Job, run_locally
from benchmark.sweeps.methods import Request
from benchmark.sweeps.slurm import run_on_slurm, sbatch_options

KEEP = "--changed keep counts the finished ones as they are, resumes the others with today's code, and is remembered."
RETRAIN = "--changed retrain moves them to replaced/ and trains them again. Another --out leaves them alone."
env_version = cache(gymnasium_games.env_version)


@dataclass
class Options:
    out: Path | None = None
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
        sbatch_options(self.sbatch, [], needs_gpu=False)  # which refuses a bad one


def run_jobs(jobs: list[Job], options: Options, out: Path, needs_gpu: bool = False) -> list[Job]:
    """Returns those that failed. A run that diverges is a result, and no failure. `needs_gpu` is for Slurm."""
    if options.dry_run or not jobs:
        for job in jobs:
            print(*map(shlex.join, job.commands), sep="\n")
        return []

    if options.slurm:
        sbatch = sbatch_options(options.sbatch, jobs, needs_gpu)
        stopped = list(run_on_slurm(jobs, options.workers, sbatch, out / "slurm"))
    else:
        stopped = run_locally(jobs, options.workers)

    failed = [job for job in stopped if "diverged" not in saved_config(job.folder)]
    for job in stopped:
        outcome = "failed" if job in failed else "diverged"
        print(f"{outcome}: {job.name} (log: {job.folder / 'log.txt'})", file=sys.stderr)
    return failed


def saved_config(run_dir: Path) -> dict:
    """Empty if there is no result to lose: a script starts such a run afresh, or says what is wrong with it."""
    with contextlib.suppress(FileNotFoundError, UserError):
        config = read_config(run_dir)
        if logged_steps(run_dir) or "diverged" in config:
            return config
    return {}


class Finding:
    """A requested run, and the config of what its folder holds."""

    def __init__(self, request: Request, config: dict) -> None:
        self.request = request
        self.config = config
        self.source = read_source(request.script)
        self.env = env_version(request.game) if request.args and is_gymnasium(request.game) else {}
        self.steps = logged_steps(request.run_dir) if config else 0
        self.is_done = "diverged" in config or bool(request.args and self.steps >= request.steps)
        self.resumes = bool(config) and not self.is_done and hasattr(request.args, "edited")
        self.mismatch = request.other_settings(config, self.is_done) if config and request.args else ""

        today = {code_id(self.source), *self.env.values()}
        scripts = run_codes(request.run_dir, config.get("script_versions", []))
        met = today.union(scripts, *map(dict.values, config.get("env_versions", [])))
        self.history = f"{sorted(met)} count as {sorted(today)}\n"  # resuming with today's code leaves it as it is
        kept = request.run_dir / "kept.txt"
        self.change = "its env" if scripts <= today else request.script.name
        if met == today or (kept.exists() and kept.read_text() == self.history):
            self.change = ""

    def job(self, evaluate: bool) -> Job:
        request = self.request
        commands = [] if self.is_done else [[*request.command]]
        if self.resumes:  # only a change that plan() has allowed gets --edited, and not one made while the job waits
            is_same_env = self.config["env_versions"][-1].items() <= self.env.items()
            if self.config["script_versions"][-1] != sha256(self.source) or not is_same_env:
                commands[0].append("--edited")

        path = request.run_dir / "evaluation.json"
        record = json.loads(path.read_bytes()) if evaluate and self.is_done and path.exists() else {}
        is_evaluated = record.get("robustness") and record["global_step"] == self.steps
        if evaluate and "diverged" not in self.config and not is_evaluated:
            commands.append([sys.executable, "-m", "benchmark.evaluate", str(request.run_dir), "--robustness"])
            last = run_codes(request.run_dir, self.config["script_versions"][-1:]) if self.is_done else set()
            if request.args and last <= {code_id(self.source)}:  # it will play the script that the user has named
                commands[-1].append("--trust")
            if not request.uses_gpu:
                commands[-1].append("--no-cuda")
        is_ppg = hasattr(request.args, "phase_iterations")  # which keeps 6.4 GB of frames, and twice that as it resumes
        return Job(request.name, commands, request.run_dir, request.steps, request.uses_gpu, 32 if is_ppg else 16)


def refuse_obstacles(findings: list[Finding], changed: str) -> None:
    lines = [f"  {each.request.name}: {each.mismatch}" for each in findings if each.mismatch]
    require(not lines, "\n".join(["these runs are not the ones asked for:", *lines, RETRAIN]))

    old = [each.request.run_dir for each in findings if each.resumes and each.config["format_version"] < FORMAT_VERSION]
    upgrade = shlex.join(["python", "-m", "benchmark.upgrade_run", *map(str, old)])
    require(not old, f"some unfinished runs have an older format. Run this first:\n  {upgrade}")

    lines = [f"  {each.request.name}: {each.change} has changed" for each in findings if each.change]
    require(not lines or changed == "keep", "\n".join(["other code trained these runs:", *lines, KEEP, RETRAIN]))


def announce(findings: list[Finding]) -> None:
    left = [each for each in findings if not each.is_done]
    diverged = sum("diverged" in each.config for each in findings)
    print(f"Runs: {len(left)} to train, {len(findings) - len(left) - diverged} finished, {diverged} diverged.")
    hours = sum((each.request.steps - each.steps) / each.request.rate / 3600 for each in left if each.request.rate)
    untimed = ", ".join(dict.fromkeys(each.request.method for each in left if not each.request.rate))
    if hours:
        print(f"About {hours:.3g} GPU-hours on one H200. Methods that it has no rate for: {untimed or 'none'}.")


def plan(requests: list[Request], changed: str, dry_run: bool, evaluate: bool = False) -> list[Job]:
    """It stops, having touched nothing, for the runs about which only the user can decide."""
    found = [Finding(request, saved_config(request.run_dir)) for request in requests]
    stale = [each for each in found if each.mismatch or each.change] if changed == "retrain" else []
    findings = [Finding(each.request, {}) if each in stale else each for each in found]
    refuse_obstacles(findings, changed)
    for each in found:
        run_dir = each.request.run_dir
        if each in stale and not dry_run:
            replaced = next(folder for folder in run_dir.parents if folder.name == "runs").with_name("replaced")
            replaced.mkdir(exist_ok=True)
            with filelock.FileLock(run_dir / ".lock", timeout=0):  # not while it trains
                print(f"Moved to {run_dir.rename(replaced / f'{run_dir.name}__{time.time_ns()}')}")
        elif each.change and not dry_run:
            (run_dir / "kept.txt").write_text(each.history)

    announce(findings)
    jobs = [each.job(evaluate) for each in findings]
    return [job for job in jobs if job.commands]
