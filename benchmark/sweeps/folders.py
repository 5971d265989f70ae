"""What a sweep finds in a run folder: a run that is done, or one whose script has been edited since."""

import ast
import itertools
import json
import sys
from pathlib import Path
from typing import Any

import filelock

import ppo_procgen
import wpo_spo
from benchmark.analysis.runs import read_run
from benchmark.common.scripts import ROOT


def checkpoint(run_dir: Path) -> dict[str, Any] | None:
    try:
        return ppo_procgen.read_run(run_dir)
    except ppo_procgen.RunError:  # the script will say why
        return None


def has_collapsed(run_dir: Path) -> bool:
    """Whether the run was stopped for that."""
    try:
        return bool((run := read_run(run_dir, run_dir.name)) and run.stopped)
    except ValueError:
        return False


def is_done(module: Any, args: Any, run_dir: Path, state: dict[str, Any]) -> bool:
    """Whether the script would neither train nor repair anything. If it would refuse, its log should say why."""
    try:
        json.loads((run_dir / "config.json").read_bytes())
        whole = (run_dir / "metrics.csv").read_bytes() == state["metrics"].encode()
        if module.FORMAT_VERSION < 3 or not whole or module.changed_settings(state["config"], args):
            return False
    except (OSError, ValueError, module.RunError):
        return False
    return state["iteration"] >= module.num_iterations(args) or args.stop_on_collapse and has_collapsed(run_dir)


def is_stale(script: Path, run_dir: Path, state: dict[str, Any]) -> bool:
    """Whether other code trained the run. Comments do not count, nor does an upgrade of one of our own scripts."""
    released = ppo_procgen.RELEASED + wpo_spo.RELEASED
    if script.parent == ROOT and all(version[:8] in released for version in state["config"]["script_versions"]):
        return False
    sources = [state["script"].encode()] if "script" in state else map(Path.read_bytes, run_dir.glob("script.py"))
    return any(ast.dump(ast.parse(source)) != ast.dump(ast.parse(script.read_bytes())) for source in sources)


def set_aside(run_dir: Path, runs: Path) -> None:
    """Move a stale run to replaced/, beside the folder of `runs`, where no report reads it."""
    (folder := runs.with_name("replaced") / run_dir.relative_to(runs)).mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(run_dir / ".lock", timeout=0):
            place = run_dir.rename(next(p for n in itertools.count(1) if not (p := folder / str(n)).exists()))
    except filelock.Timeout:
        sys.exit(f"error: {run_dir} is still training with an earlier version of its script. Stop it first.")
    print(f"The script of {run_dir.name} has been edited, so it trains again. The earlier run is now {place}")
