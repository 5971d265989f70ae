"""The checks `learning` and `memory`, and what every check does with its verdicts."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmark.analysis.curves import final_return
from benchmark.analysis.markup import markdown
from benchmark.analysis.runs import Run, Task
from benchmark.analysis.selection import group
from benchmark.checks.beside_openai import verify
from benchmark.folders.formats import logged_steps
from benchmark.sweeps.methods import Request

Verdicts = Iterator[tuple[str, bool]]  # what was found, and whether it passes
GOALS = {1: 4.0, 2: 3.5}  # by the number of agents. A random policy gets 0.4
SOLVED = (0.9, 1.0)
CHANCE = (0.4, 0.6)  # 0.5, give or take over four standard errors of the 500 or more episodes that are scored
LONGEST_DELAYS = {"ppo_stack": 3, "ppo_lstm": np.inf}  # that each algorithm can span. Any other has no memory


def learning(runs: list[Run], out: Path) -> Verdicts:
    """Does each method learn one easy starpilot level? Each agent's median over the seeds must reach the goal."""
    for method, own in group(runs).items():
        if any(run.tasks["train"] != Task("starpilot", "easy", num_levels=1) for run in own):
            yield f"{method} is not on one easy starpilot level", False
            continue
        finals = []
        for run in own:
            finals.append([final_return(log, run.steps) for log in run.agents.values()])
        goal = GOALS[min(len(finals[0]), 2)]
        by_seed = ", ".join(" / ".join(map("{:.2f}".format, agents)) for agents in finals)
        yield f"{method} ends at {by_seed}, for a goal of {goal:g}", (np.median(finals, axis=0) >= goal).all()


def memory(runs: list[Run], out: Path) -> Verdicts:
    """Every run that can see cue_env.py's cue must solve it, and every other must stay at chance."""
    for run in runs:
        can_see = run.tasks["test"].options.get("delay", 3) <= LONGEST_DELAYS.get(run.config["algorithm"], 0)
        low, high = SOLVED if can_see else CHANCE
        final = final_return(run.agents[1], run.steps, "test_return")
        yield f"{run.name} ends at {final:.3f}, for a goal of {low} to {high}", low <= final <= high


CHECKS = {"verify": (verify, "verify.txt"), "learning": (learning, "learning.md"), "memory": (memory, "memory.md")}


def judge(preset: str, requests: list[Request], out: Path) -> bool:
    """Print and write the verdicts. A run is judged at the length that was asked for, and fails if it is shorter."""
    runs = []
    verdicts = []
    for request in requests:
        run = Run(request.run_dir) if logged_steps(request.run_dir) else None
        if run and run.steps >= (request.steps or run.planned_steps):
            run.steps = request.steps or run.steps
            runs.append(run)
        else:
            verdicts.append((f"{request.name} has diverged, or is unfinished", False))
    check, name = CHECKS[preset]
    verdicts += check(runs, out)
    lines = [f"{'passes' if passes else 'FAILS'}: {found}" for found, passes in verdicts]
    escape = markdown if name.endswith(".md") else str
    (out / name).write_text("".join(f"- {escape(line)}\n" for line in lines), encoding="utf-8")
    print("\n".join(lines) or "No run is judged.")
    return all(passes for _, passes in verdicts)
