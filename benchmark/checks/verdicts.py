"""What the checks share: a verdict, and the runs that it is about."""

import math
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from benchmark.analysis.runs import Run, read_run
from ppo_procgen import Task

Folders = dict[tuple[str, str, int], Path]  # a sweep's run folders, by method, game and seed


class Outcome(Enum):
    PASSES = "passes"
    FAILS = "FAILS"
    UNFINISHED = "unfinished"
    NOT_JUDGED = "not judged"


@dataclass
class Verdict:
    outcome: Outcome
    reasons: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.reasons:
            return self.outcome.value
        return f"{self.outcome.value}: {'; '.join(self.reasons)}"


def return_text(value: float) -> str:
    return "no episode ended" if math.isnan(value) else f"{value:.2f}"


def trains_on(run: Run, mode: str, levels: int) -> bool:
    """Whether it trains on the first so many levels of its game, with none of the game's options changed."""
    return run.tasks.get("train") == Task(run.game, mode, num_levels=levels)


def begun_run(folder: Path) -> Run | None:
    """None until the folder's run has logged an iteration. Raises ValueError if it cannot be read."""
    if not (folder / "metrics.csv").exists():
        return None
    run = read_run(folder, folder.name)
    return run if run and run.steps else None
