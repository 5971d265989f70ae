"""OpenAI's published PPO runs (data/README.md has the credit), as (steps, runs) tables."""

from functools import cache

import numpy as np
import pandas as pd

from benchmark.analysis.published import DATA, EASY, HARD, RANGES
from benchmark.analysis.tasks import Tasks

LABEL = "published: OpenAI's PPO (range of 3 runs)"
ROUNDING = 1.01  # a run is rounded down to whole iterations, so a bin may end just after it


@cache
def read(name: str) -> pd.DataFrame:
    return pd.read_csv(DATA / f"openai_ppo_{name}.csv")


def first_million(game: str, measure: str) -> pd.DataFrame:
    """On 200 easy training levels. Each row is a mean over the 65,536 steps that end at its index."""
    table = read("first_million")
    return table[table["env_id"] == game].pivot(index="global_step", columns="run", values=measure)


def whole_runs(mode: str, game: str, split: str) -> pd.DataFrame:
    """Each row is a mean over the fiftieth of the run that ends at its index."""
    table = read("returns")
    rows = table[(table["distribution_mode"] == mode) & (table["env_id"] == game) & (table["split"] == split)]
    bins = [name for name in table.columns if name.isdecimal()]
    curves = rows.set_index("run")[bins].T
    curves.index = pd.Index(np.arange(1, len(bins) + 1) * rows["bin_steps"].max())
    return curves


def returns(tasks: Tasks, split: str, steps: int) -> pd.DataFrame | None:
    """The finest curves that cover `steps`. None unless OpenAI's runs had exactly these tasks."""
    game = tasks["train"].env_id
    protocol = EASY if tasks["train"].distribution_mode == EASY.mode else HARD
    sides = {"train", split}  # a test return depends on both tasks, and a train return on its own
    if game not in RANGES or any(tasks[side] != protocol.task(game, side) for side in sides):
        return None

    curves = first_million(game, "train_return")
    if protocol != EASY or split != "train" or steps > curves.index.max():
        curves = whole_runs(protocol.mode, game, split)
    curves = curves[curves.index <= steps * ROUNDING]
    return curves if curves.size else None
