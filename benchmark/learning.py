"""The learning check: train on one easy starpilot level, where a random policy gets 0.4. Exits 1 if a method fails.

A method passes if no seed collapses and each agent's median final return reaches the goal. Flags after `--` go to
every script.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmark.analysis.curves import final_return
from benchmark.analysis.markup import markdown_table
from benchmark.analysis.runs import Run, read_run
from benchmark.common.flags import Folder, parse, split_overrides
from benchmark.sweeps.methods import parse_method
from benchmark.sweeps.plan import list_cases, plan, run_folder
from benchmark.sweeps.presets import PRESETS
from benchmark.sweeps.runner import run_jobs

GOALS = {1: 4.0, 2: 3.5}  # by the number of agents


@dataclass
class Args:
    methods: tuple[str, ...] = ("ppo", "daac", "dualadv")
    """names from benchmark/sweeps/methods.py, scripts, or 'name=script.py --flag value'"""
    seeds: tuple[int, ...] = (1, 2, 3)
    steps: int = 40_000
    """the length of a run"""
    out: Folder = Path("results/learning")
    """the folder for the runs; those that are there resume"""
    workers: int | None = None
    """runs at a time (default: one per GPU, or one per core without a GPU)"""
    train: bool = True
    """--no-train only judges what is there"""


def judge(runs: list[Run | None]) -> list[str]:
    """The cells for one method: returns by seed, their median and the verdict."""
    begun = [run for run in runs if run and run.steps]
    finals = [[final_return(rows, run.steps) for rows in run.agents.values()] for run in begun]
    cells = [" / ".join(f"{x:.1f}" for x in own) + f" at {run.steps:,}" for run, own in zip(begun, finals)]
    if any(run.collapse for run in begun):
        return [", ".join(cells), "–", "collapses"]
    if len(begun) < len(runs) or any(run.steps < run.planned_steps for run in begun):
        return [", ".join(cells), "–", "unfinished"]
    medians = np.median(finals, axis=0)
    verdict = "passes" if medians.min() >= GOALS[len(medians)] else "below the goal"
    return [", ".join(cells), " / ".join(f"{median:.2f}" for median in medians), verdict]


def main(argv: list[str]) -> None:
    own, overrides = split_overrides(argv)
    args, preset = parse(Args, __doc__, own), PRESETS["cpu"]
    cases = list_cases(preset, methods := [parse_method(text) for text in args.methods], (), args.seeds)
    overrides += ["--total-timesteps", str(args.steps)]
    failed = args.train and run_jobs(plan(cases, preset, overrides, args.out), args.workers)
    rows = [["method", "final return, by seed", "median", "verdict"]]
    for method in methods:
        folders = [run_folder(args.out, *case) for case in cases if case[0] == method]
        rows.append([method.name, *judge([read_run(f, f.name) if f.exists() else None for f in folders])])
    print(markdown_table(rows))
    sys.exit(bool(failed) or any(row[-1] != "passes" for row in rows[1:]))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
