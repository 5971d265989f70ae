"""The learning check: train on one easy starpilot level, where a random policy gets 0.4. Exits 1 if a method fails.

A method passes if no seed collapses and each agent's median final return reaches the goal. A run that collapses is
stopped there. Flags after `--` go to every script.
"""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmark.analysis.curves import final_return, last_step, read_metrics
from benchmark.analysis.markup import markdown_table
from benchmark.flags import Folder
from benchmark.sweeps.jobs import Job
from benchmark.sweeps.methods import parse_method, plan, run_folder, split_overrides
from benchmark.sweeps.presets import PRESETS
from benchmark.sweeps.runner import run_jobs

GAME, FLAGS = PRESETS["cpu"].games[0], PRESETS["cpu"].flags.split()
GOALS = {1: 4.0, 2: 3.5}  # by the number of agents
COLLAPSED_ENTROPY = 0.1  # on starpilot, which no short run solves, entropy alone tells
BATCH_SIZE = 1024  # with FLAGS alone


@dataclass
class Args:
    methods: tuple[str, ...] = ("ppo", "daac", "dualadv")
    """names from benchmark/sweeps/methods.py, scripts, or 'name=script.py --flag value'"""
    seeds: tuple[int, ...] = (1, 2, 3)
    steps: float = 40_000
    """the length of a run"""
    out: Folder = Path("results/learning")
    """the folder for the runs; those that are there resume"""
    workers: int | None = None
    """runs at a time (default: one per GPU, or one per core without a GPU)"""
    train: bool = True
    """--no-train only judges what is there"""


def read_rows(run_dir: Path, steps: int) -> pd.DataFrame:
    path = run_dir / "metrics.csv"
    table = read_metrics(path) if path.exists() else pd.DataFrame(columns=["global_step"])
    return table[table["global_step"] <= steps]


def collapse_step(rows: pd.DataFrame) -> int | None:
    collapsed = rows[rows["entropy"] < COLLAPSED_ENTROPY] if len(rows) else rows
    return int(collapsed["global_step"].min()) if len(collapsed) else None


def has_collapsed(job: Job) -> bool:
    return collapsed_so_far(job.run_dir, job.steps, job.share_done())


@cache
def collapsed_so_far(run_dir: Path, steps: int, progress: float) -> bool:
    """`progress` keys the cache, so the file is read only when it has grown."""
    return collapse_step(read_rows(run_dir, steps)) is not None


def judge(runs: list[pd.DataFrame], steps: int) -> list[str]:
    """The cells for one method: returns by seed, their median, the largest gradient norm and the verdict."""
    cells, finals = [], []
    for rows in runs:
        if not len(rows):
            cells.append("not run")
            continue
        last = int(rows["global_step"].max())
        returns = [final_return(agent_rows, last) for _, agent_rows in rows.groupby("agent")]
        if finished := last >= last_step(steps, int(rows["global_step"].min())):
            finals.append(returns)
        collapse = collapse_step(rows)
        note = f" (collapsed at {collapse:,})" if collapse else "" if finished else f" (at {last:,})"
        cells.append(" / ".join(f"{value:.1f}" for value in returns) + note)
    medians = np.median(finals, axis=0) if len(finals) == len(runs) else []
    if any(map(collapse_step, runs)):
        verdict = "collapses"
    elif not len(medians):
        verdict = "unfinished"
    else:
        verdict = "passes" if all(median >= GOALS[len(medians)] for median in medians) else "below the goal"
    norms = [rows["grad_norm"].max() for rows in runs if len(rows)]
    norm = f"{max(norms):.2g}" if norms else "–"
    return [", ".join(cells), " / ".join(f"{median:.2f}" for median in medians) or "–", norm, verdict]


def main(argv: list[str]) -> None:
    own, overrides = split_overrides(argv)
    args = tyro.cli(Args, args=own, description=__doc__)
    if not 1 <= args.steps < 2**63:
        sys.exit(f"error: --steps must be finite and 1 or more, not {args.steps}")
    methods, seeds = [parse_method(text) for text in args.methods], list(dict.fromkeys(args.seeds))
    steps, failed = int(args.steps), []
    if args.train:
        jobs = plan(methods, [GAME], seeds, FLAGS, [*overrides, "--total-timesteps", str(steps)], args.out)
        failed = run_jobs([job for job in jobs if not has_collapsed(job)], args.workers, give_up=has_collapsed)

    header = ["method", f"final return in {steps:,} steps, by seed", "median", "largest gradient norm", "verdict"]
    rows = [
        [method.name, *judge([read_rows(run_folder(args.out, GAME, method, seed), steps) for seed in seeds], steps)]
        for method in methods
    ]
    print(markdown_table([header, *rows]))
    sys.exit(bool(failed) or any(row[-1] != "passes" for row in rows))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
