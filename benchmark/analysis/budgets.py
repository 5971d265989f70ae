"""Compare methods at equal cost. Two agents see twice the data of one, and take longer still."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmark.analysis.comparison import NO_EPISODES, NO_RUNS, Comparison, explain_missing, withheld
from benchmark.analysis.curves import SPLITS, final_return
from benchmark.analysis.markup import markdown, markdown_table
from benchmark.analysis.runs import Run, group
from benchmark.analysis.tables import mean_and_deviation

INTRODUCTION = (
    "On each game, the budget is what the cheapest run spent. A cell is the return over the last tenth of that budget, "
    "as mean ± sd over seeds. Env steps are summed over a run's agents. Seconds are wall time, and are compared only "
    "where all the runs name one device."
)
Cost = Callable[[Run, pd.DataFrame], pd.Series]  # what a run had spent at each of an agent's rows


def agent_steps(run: Run, rows: pd.DataFrame) -> pd.Series:
    return rows["global_step"]


def env_steps(run: Run, rows: pd.DataFrame) -> pd.Series:
    return rows["global_step"] * len(run.agents)


def seconds(run: Run, rows: pd.DataFrame) -> pd.Series:
    return rows["elapsed_seconds"]


def costs_of(runs: list[Run]) -> dict[str, Cost]:
    """Those that can be compared among these runs, by their unit."""
    costs: dict[str, Cost] = {"steps an agent": agent_steps}
    if len({len(run.agents) for run in runs}) > 1:
        costs["env steps"] = env_steps
    all_are_timed = all("elapsed_seconds" in rows for run in runs for rows in run.agents.values())
    if all_are_timed and len({run.device for run in runs}) == 1:
        costs["seconds"] = seconds
    return costs


def spent(run: Run, cost: Cost, steps: int) -> float:
    return min(cost(run, rows[rows["global_step"] <= steps]).max() for rows in run.agents.values())


def return_at(run: Run, cost: Cost, budget: float, split: str) -> float:
    """The final return of the run if it had ended there, as a mean over its agents."""
    logs = [rows.assign(global_step=cost(run, rows)) for rows in run.agents.values()]
    return float(np.mean([final_return(rows, budget, split) for rows in logs]))


def budget_cell(runs: list[Run], cost: Cost, budget: float, split: str) -> str:
    if not runs:
        return NO_RUNS
    reason = withheld(runs[0], split)
    if reason:
        return reason

    returns = np.array([return_at(run, cost, budget, split) for run in runs])
    returns = returns[~np.isnan(returns)]
    return mean_and_deviation(returns, len(runs)) if len(returns) else NO_EPISODES


def budget_rows(comparison: Comparison) -> list[list[str]]:
    table = []
    for game in comparison.games:
        runs = [run for run in comparison.runs if run.game == game]
        by_method = group(runs, lambda run: run.method)
        for unit, cost in costs_of(runs).items():
            budget = min(spent(run, cost, comparison.steps) for run in runs)
            for split in SPLITS:
                cells = [budget_cell(by_method.get(method, []), cost, budget, split) for method in comparison.methods]
                table.append([game, f"{budget:,.0f} {unit}", split, *cells])
    return table


def budgets_section(comparison: Comparison) -> list[str]:
    if len(comparison.methods) < 2:
        return []
    rows = [["game", "budget", "return", *comparison.labels.values()], *budget_rows(comparison)]
    return ["## At equal cost", markdown(INTRODUCTION + explain_missing(rows)), markdown_table(rows)]
