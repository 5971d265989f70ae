"""Train what is missing of the joystick study, then write its report. Flags after `--` go to every script.

On each task, every method first tries three step sizes on one seed, and then runs its best on the other seeds.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark.common.flags import Folder, parse, split_overrides
from benchmark.studies.joystick.design import METHODS, SEARCH_SEED, STEP_SIZES, TASKS, make_method
from benchmark.studies.joystick.report import measure, write_report
from benchmark.sweeps.plan import plan, run_folder
from benchmark.sweeps.runner import run_jobs


@dataclass
class Args:
    tasks: tuple[str, ...] = tuple(TASKS)
    """some of these"""
    seeds: tuple[int, ...] = ()
    """replaces each task's seeds"""
    out: Folder = Path("results/joystick")
    """the folder for the runs and the report; runs that are there resume"""
    workers: int | None = None
    """runs at a time (default: one per core)"""


def train(task: str, trials: list[tuple[str, float, int]], args: Args, overrides: list[str]) -> pd.DataFrame:
    """A row of measures for each (method, step size, seed)."""
    preset, runs = TASKS[task], args.out / "runs"
    cases = [(make_method(name, size, task, seed, args.out), preset.games[0], seed) for name, size, seed in trials]
    if failed := run_jobs(plan(cases, preset, [*overrides, "--no-stop-on-collapse"], runs), args.workers):
        sys.exit(f"error: {len(failed)} runs failed. Their logs are named above.")
    rows: list[dict[str, Any]] = [
        {"task": task, "method": name, "step_size": size, "seed": seed, **measure(run_folder(runs, *case))}
        for (name, size, seed), case in zip(trials, cases)
    ]
    return pd.DataFrame(rows)


def main(argv: list[str]) -> None:
    own, overrides = split_overrides(argv)
    args, tables = parse(Args, __doc__, own), []
    if not (tasks := dict.fromkeys(task.lower() for task in args.tasks)) or set(tasks) - set(TASKS):
        sys.exit(f"error: --tasks takes some of {', '.join(TASKS)}, not {' '.join(args.tasks)!r}")
    if SEARCH_SEED in args.seeds:
        sys.exit(f"error: --seeds cannot hold {SEARCH_SEED}, which chooses the step sizes")
    for task in tasks:
        search = train(task, [(name, size, SEARCH_SEED) for name in METHODS for size in STEP_SIZES], args, overrides)
        best = search.sort_values("whole_run", ascending=False, kind="stable").groupby("method")["step_size"].first()
        seeds = dict.fromkeys(args.seeds or TASKS[task].seeds)
        trials = [(name, best[name], seed) for seed in seeds for name in METHODS]
        tables += [search, train(task, trials, args, overrides)]
    print(f"Report: {write_report(pd.concat(tables), args.out)}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
