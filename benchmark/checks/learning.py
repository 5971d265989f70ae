"""Does each method learn one easy starpilot level, where a random policy gets 0.4?"""

from pathlib import Path

import numpy as np

from benchmark.analysis.curves import final_return
from benchmark.analysis.markup import markdown_table
from benchmark.checks import begun_run
from benchmark.sweeps.settings import Request

GOALS = {1: 4.0, 2: 3.5}  # by the number of agents


def judge(requests: list[Request]) -> tuple[str, str]:
    """One method's final returns, and its verdict: each agent's median over the seeds must reach the goal."""
    finals = []
    for request in requests:
        run = begun_run(request.run_dir, 1)
        if run is None or run.game != "starpilot" or run.steps < (request.steps or run.planned_steps):
            return "", f"FAILS: seed {request.seed} has diverged, is unfinished, or is not on one easy starpilot level"
        finals.append([final_return(rows, request.steps or run.steps) for rows in run.agents.values()])

    goal = GOALS[min(len(finals[0]), 2)]
    by_seed = [" / ".join(map("{:.2f}".format, agents)) for agents in finals]
    passes = (np.median(finals, axis=0) >= goal).all()
    return ", ".join(by_seed), "passes" if passes else f"FAILS: below the goal of {goal:g}"


def check(requests: list[Request], out: Path) -> bool:
    rows = []
    for method in dict.fromkeys(request.method for request in requests):
        rows.append([method, *judge([request for request in requests if request.method == method])])
    table = markdown_table([["method", "final train return, by seed", "verdict"], *rows])
    (out / "learning.md").write_text(table + "\n", encoding="utf-8")
    print(table)
    return all(verdict == "passes" for _, _, verdict in rows)
