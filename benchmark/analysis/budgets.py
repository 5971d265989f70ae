"""Compare methods at equal cost. Two agents see twice the data of one, and take longer still."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmark.analysis.comparison import SPLITS, Comparison, group
from benchmark.analysis.curves import final_return
from benchmark.analysis.markup import markdown_table
from benchmark.analysis.runs import Run
from benchmark.analysis.tables import cell

INTRODUCTION = (
    "On each game, a budget is what the cheapest run spent, and a cell is the return over the last tenth of it: mean ± "
    "sd over seeds. Env steps are summed over a run's agents. Times are compared only where the runs name one device."
)


def seconds(run: Run, rows: pd.DataFrame) -> pd.Series:
    """The rows that stand in after a collapse go on at the run's own rate."""
    elapsed = rows.get("elapsed_seconds", rows["global_step"] * np.nan)
    return elapsed.fillna(rows["global_step"] * (elapsed / rows["global_step"]).ffill())


COSTS: dict[str, Callable[[Run, pd.DataFrame], pd.Series]] = {
    "steps an agent": lambda run, rows: rows["global_step"],
    "env steps": lambda run, rows: rows["global_step"] * len(run.agents),
    "seconds": seconds,
}


def budget_rows(comparison: Comparison) -> list[list[str]]:
    table = []
    for game, runs in sorted(group(comparison.runs, lambda run: run.game).items()):
        logs = [(run, rows[rows["global_step"] <= comparison.steps]) for run in runs for rows in run.agents.values()]
        for unit, cost in COSTS.items():
            budget = np.min([cost(run, rows).max() for run, rows in logs])
            if np.isnan(budget) or unit == "seconds" and len({run.device for run in runs}) > 1:
                continue
            for split in SPLITS:
                finals = [final_return(rows.assign(global_step=cost(run, rows)), budget, split) for run, rows in logs]
                by_run = pd.Series(finals, pd.MultiIndex.from_tuples((run.method, run.seed) for run, _ in logs))
                by_run = by_run.groupby(level=[0, 1]).mean()
                cells = [cell(by_run.get(method, pd.Series(dtype=float)), 0) for method in comparison.methods]
                table.append([game, f"{budget:,.0f} {unit}", split, *cells])
    return table


def budgets_section(comparison: Comparison) -> list[str]:
    if len(comparison.methods) < 2:
        return []
    header = ["game", "budget", "levels", *comparison.methods]
    return ["## At equal cost", INTRODUCTION, markdown_table([header, *budget_rows(comparison)])]
