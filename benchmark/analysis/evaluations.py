"""The report's table of what evaluate.py has written into the run folders."""

import json
from typing import Any

from benchmark.analysis.intervals import Estimate
from benchmark.analysis.markup import markdown, markdown_table
from benchmark.analysis.runs import Run

INTRODUCTION = (
    "These are from evaluate.py, with 95% intervals over episodes. There is no gap where the two tasks have different "
    "scales, or where the env has no fixed levels. A shift is the KL divergence, in nats, between the policy on a "
    "Procgen frame and on the same frame without its background, or with monochrome assets. Read it with the entropy: "
    "a uniform policy (2.71 on Procgen) shifts by nothing."
)
HEADER = [
    *("method", "game", "seed", "agent", "steps", "episodes", "train return", "unseen return", "gap", "entropy"),
    *("background shift", "same action", "asset shift", "same action"),
]
NOT_MEASURED = "not measured"


def estimate_text(stored: dict[str, float] | None, missing: str = NOT_MEASURED) -> str:
    return Estimate(**stored).text(missing=missing) if stored else missing


def agent_cells(agent: dict[str, Any]) -> list[str]:
    cells = [
        estimate_text(agent["train_return"]),
        estimate_text(agent["unseen_return"]),
        estimate_text(agent["gap"], "no gap"),
        estimate_text(agent["entropy"]),
    ]
    for change in ("background", "assets"):
        shift = agent["policy_shift"].get(change, {})
        cells += [estimate_text(shift.get("kl")), estimate_text(shift.get("agreement"))]
    return cells


def evaluation_rows(run: Run, label: str) -> list[list[str]]:
    evaluation = json.loads((run.path / "evaluation.json").read_text(encoding="utf-8-sig"))
    steps = f"{evaluation['global_step']:,}"
    rows = []
    for agent in evaluation["agents"]:
        place = [label, run.game, str(run.seed), str(agent["agent"]), steps, str(evaluation["episodes"])]
        rows.append(place + agent_cells(agent))
    return rows


def evaluations_section(runs: list[Run], labels: dict[str, str]) -> list[str]:
    rows = []
    problems = []
    for run in runs:
        try:
            rows += evaluation_rows(run, labels[run.method])
        except FileNotFoundError:
            continue
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            problems.append(markdown(f"Warning: the evaluation.json of {run.name} cannot be read: {error!r}"))

    if not rows and not problems:
        return []
    return ["## Evaluations", INTRODUCTION, markdown_table([HEADER, *rows]), *problems]
