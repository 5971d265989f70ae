"""OpenAI's published PPO runs (data/README.md has the credit), as (steps, runs) tables."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmark.analysis.published import RANGES

LABEL = "published: OpenAI's PPO (range of 3 runs)"
PROTOCOLS = {("easy", 200), ("hard", 500)}


@cache
def read(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("data") / f"openai_ppo_{name}.csv")


def first_million(game: str, measure: str) -> pd.DataFrame:
    """On 200 easy training levels. Each row is a mean over the 65,536 steps that end at its index."""
    table = read("first_million")
    return table[table["env_id"] == game].pivot(index="global_step", columns="run", values=measure)


def returns(settings: dict[str, Any], game: str, split: str, steps: int) -> pd.DataFrame | None:
    """The finest curves that cover `steps`, indexed by the ends of their bins. None for any other protocol."""
    mode, levels = settings["distribution_mode"], settings["num_levels"]
    if (mode, levels) not in PROTOCOLS or game not in RANGES:
        return None
    early = first_million(game, "train_return")
    if (mode, split) == ("easy", "train") and steps <= early.index.max():
        curves = early
    else:
        table = read("returns")
        rows = table[(table[["distribution_mode", "env_id", "split"]] == (mode, game, split)).all(axis=1)]
        curves = rows.set_index("run").loc[:, "1":].T  # type: ignore[misc]
        curves.index = np.arange(1, len(curves) + 1) * rows["bin_steps"].max()
    curves = curves[curves.index <= steps * 1.01]  # a run is rounded down to whole iterations
    return curves if curves.size else None
