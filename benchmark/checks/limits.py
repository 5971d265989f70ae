"""The limits within which the start of a run follows OpenAI's three PPO runs of the same game.

In every window of 65,536 steps, return, entropy and explained variance must each lie within the range of their runs,
widened on both sides by three standard deviations between those runs. Three runs can agree by chance, so no window's
deviation counts as less than the root mean square over all eight.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from benchmark.analysis import openai

WINDOW = 65_536
STEPS = 524_288
DEVIATIONS = 3
MEASURES = {"train_return": "return", "entropy": "entropy", "explained_variance": "explained variance"}


def limits(game: str, measure: str) -> pd.DataFrame:
    """For each window: the `least` and `most` of OpenAI's runs, and the `low` and `high` that pass."""
    runs = openai.first_million(game, measure).loc[:STEPS]
    variance = runs.var(axis=1)
    margin = DEVIATIONS * np.sqrt(variance.clip(lower=variance.mean()))
    least = runs.min(axis=1)
    most = runs.max(axis=1)
    return pd.DataFrame({"least": least, "most": most, "low": least - margin, "high": most + margin})


def windows(rows: pd.DataFrame, columns: Iterable[str] = MEASURES) -> pd.DataFrame:
    """The mean of one agent's rows in each whole window, indexed by the window's end, as OpenAI's were reduced."""
    ends = (np.ceil(rows["global_step"] / WINDOW) * WINDOW).astype(int)
    means = rows.reindex(columns=list(columns)).groupby(ends).mean()
    return means[means.index <= min(rows["global_step"].max(), STEPS)]


def misses(game: str, rows: pd.DataFrame) -> list[str]:
    """Each measure and window that is outside its limits, earliest first. A missing value is outside."""
    bounds = {measure: limits(game, measure) for measure in MEASURES}
    found = []
    for step, values in windows(rows).iterrows():
        for measure, name in MEASURES.items():
            low, high = bounds[measure].loc[step, ["low", "high"]]
            if not low <= values[measure] <= high:
                found.append(f"{name} at {step:,} steps is {values[measure]:.3f}, outside {low:.3f} to {high:.3f}")
    return found
