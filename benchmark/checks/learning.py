"""The learning check: does a method learn one easy starpilot level, where a random policy gets 0.4?

It passes if each agent's final return, as a median over seeds, reaches the goal, and no run ends far below its best.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmark.analysis.curves import final_return
from benchmark.analysis.markup import markdown_table
from benchmark.analysis.runs import Run
from benchmark.checks.verdicts import Folders, Outcome, Verdict, begun_run, return_text, trains_on
from ppo_procgen import RunError

GAME = "starpilot"
GOAL = 4.0
GOAL_OF_SEVERAL_AGENTS = 3.5


def finals(run: Run) -> list[float]:
    """Each agent's train return in the run's last tenth."""
    return [final_return(rows, run.steps) for rows in run.agents.values()]


def medians(runs: list[Run]) -> np.ndarray:
    return np.median([finals(run) for run in runs], axis=0)


def judge(runs: list[Run | None]) -> Verdict:
    """For one method, with a run for each seed."""
    begun = [run for run in runs if run]
    if not all(run.game == GAME and trains_on(run, "easy", 1) for run in begun):
        return Verdict(Outcome.NOT_JUDGED, [f"the goal is for the first easy level of {GAME}"])
    if len(begun) < len(runs) or any(run.steps < run.planned_steps for run in begun):
        return Verdict(Outcome.UNFINISHED)

    reasons = [f"with seed {run.seed}, {run.collapse}" for run in begun if run.collapse]
    goal = GOAL if len(begun[0].agents) == 1 else GOAL_OF_SEVERAL_AGENTS
    if not (medians(begun) >= goal).all():
        reasons.append(f"below the goal of {goal:g}")
    return Verdict(Outcome.FAILS if reasons else Outcome.PASSES, reasons)


def by_agent(returns: list[float]) -> str:
    return " / ".join(map(return_text, returns))


def table_row(method: str, runs: list[Run | None], verdict: Verdict) -> list[str]:
    begun = [run for run in runs if run]
    if not begun:
        return [method, "0", "n/a", "n/a", str(verdict)]
    steps = min(run.steps for run in begun)
    seeds = ", ".join(by_agent(finals(run)) for run in begun)
    return [method, f"{steps:,}", seeds, by_agent(medians(begun).tolist()), str(verdict)]


def write_report(folders: Folders, out: Path) -> bool:
    runs = defaultdict(list)
    for (method, game, _), folder in folders.items():
        name = method if game == GAME else f"{method} on {game}"
        try:
            runs[name].append(begun_run(folder))
        except ValueError as error:
            raise RunError(str(error)) from None

    verdicts = {method: judge(own) for method, own in runs.items()}
    rows = [table_row(method, own, verdicts[method]) for method, own in runs.items()]
    table = markdown_table([["method", "steps", "final return, by seed", "median", "verdict"], *rows])
    (out / "learning.md").write_text(table + "\n", encoding="utf-8")
    print(table)
    return all(verdict.outcome is Outcome.PASSES for verdict in verdicts.values())
