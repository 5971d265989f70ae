"""What is left of a sweep, judged by each run's config.json and the end of its metrics.csv."""

import contextlib
import json
import shlex
import sys
import time
from functools import cache
from pathlib import Path

import filelock

import gymnasium_games
from benchmark.common.cli import UserError, require
from benchmark.folders.code import code_id, read_source, run_codes, sha256
from benchmark.folders.formats import FORMAT_VERSION, is_gymnasium, logged_steps, read_config
from benchmark.sweeps.jobs import Job
from benchmark.sweeps.settings import Request

KEEP = "--changed keep counts the finished ones as they are, resumes the others with today's code, and is remembered."
RETRAIN = "--changed retrain moves them to replaced/ and trains them again. Another --out leaves them alone."
env_version = cache(gymnasium_games.env_version)


def saved_config(run_dir: Path) -> dict:
    """Empty if there is no result to lose: a script starts such a run afresh, or says what is wrong with it."""
    with contextlib.suppress(FileNotFoundError, UserError):
        config = read_config(run_dir)
        if logged_steps(run_dir) or "diverged" in config:
            return config
    return {}


def is_evaluated(run_dir: Path) -> bool:
    path = run_dir / "evaluation.json"
    record = json.loads(path.read_bytes()) if path.exists() else {}
    return record.get("robustness", False) and record["global_step"] == logged_steps(run_dir)


class Finding:
    """A requested run, and the config of what its folder holds."""

    def __init__(self, request: Request, config: dict) -> None:
        self.request = request
        self.config = config
        self.source = read_source(request.script)
        self.code = code_id(self.source)
        self.env = env_version(request.game) if request.args and is_gymnasium(request.game) else {}
        self.steps_left = request.steps - (logged_steps(request.run_dir) if config else 0)
        self.is_done = "diverged" in config or bool(request.args and self.steps_left <= 0)
        self.resumes = bool(config) and not self.is_done and hasattr(request.args, "edited")
        self.mismatch = request.other_settings(config, self.is_done) if config and request.args else ""
        self.change, self.history = self.changed_code() if config else ("", "")

    def changed_code(self) -> tuple[str, str]:
        """What has changed, and a text for kept.txt. Resuming with today's code leaves that text as it is."""
        today = {self.code, *self.env.values()}
        scripts = run_codes(self.request.run_dir, self.config)
        met = today.union(scripts, *map(dict.values, self.config["env_versions"]))
        history = f"{sorted(met)} count as {sorted(today)}\n"
        kept = self.request.run_dir / "kept.txt"
        if met == today or (kept.exists() and kept.read_text() == history):
            return "", history
        return "its env" if scripts == {self.code} else self.request.script.name, history

    def job(self, evaluate: bool) -> Job:
        request = self.request
        commands = [] if self.is_done else [request.command]
        if self.resumes:  # only a change that plan() has allowed gets --edited, and not one made while the job waits
            is_same_env = self.config["env_versions"][-1].items() <= self.env.items()
            if self.config["script_versions"][-1] != sha256(self.source) or not is_same_env:
                commands[0].append("--edited")

        if evaluate and "diverged" not in self.config and not (self.is_done and is_evaluated(request.run_dir)):
            commands.append([sys.executable, "-m", "benchmark.evaluate", str(request.run_dir), "--robustness"])
            kept = request.run_dir / "script.py"
            is_todays = kept.exists() and code_id(read_source(kept)) == self.code
            if request.args and (is_todays or not self.is_done):  # it will play the script that the user has named
                commands[-1].append("--trust")
            if not request.uses_gpu:
                commands[-1].append("--no-cuda")
        is_ppg = hasattr(request.args, "phase_iterations")  # which keeps 6.4 GB of frames, and twice that as it resumes
        return Job(request.name, commands, request.run_dir, request.steps, request.uses_gpu, 32 if is_ppg else 16)


def set_aside(run_dir: Path) -> None:
    replaced = next(folder for folder in run_dir.parents if folder.name == "runs").with_name("replaced")
    replaced.mkdir(exist_ok=True)
    with filelock.FileLock(run_dir / ".lock", timeout=0):  # not while it trains
        print(f"Moved to {run_dir.rename(replaced / f'{run_dir.name}__{time.time_ns()}')}")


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
    hours = sum(each.steps_left / each.request.rate / 3600 for each in left if each.request.rate)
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
        if each in stale and not dry_run:
            set_aside(each.request.run_dir)
        elif each.change and not dry_run:
            (each.request.run_dir / "kept.txt").write_text(each.history)

    announce(findings)
    jobs = [each.job(evaluate) for each in findings]
    return [job for job in jobs if job.commands]
