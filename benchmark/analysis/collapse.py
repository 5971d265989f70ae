"""The one rule for a run that ended far below its best.

A run is named if it first learned, and then lost most of what it had learned, both by more than the noise of its
episodes can explain. Returns are means over a window of a tenth of the run, in which every episode weighs the same.
"""

import math

import numpy as np
import pandas as pd

from benchmark.analysis.curves import FINAL_SHARE

SMALLEST_WINDOW = 3  # iterations
LOST_SHARE = 0.5  # of the rise, and of the best return
STANDARD_ERRORS = 5  # more than the usual 2, because the best of many windows is high by chance


def fell_from_best(rows: pd.DataFrame, split: str = "train") -> str | None:
    """From one agent's rows of metrics.csv: how far its return fell, in words, or None if the run is not named."""
    returns = rows[f"{split}_return"].to_numpy(float)
    episodes = rows[f"{split}_episodes"].to_numpy(float)
    played = (episodes > 0) & ~np.isnan(returns)
    returns = returns[played]
    episodes = episodes[played]

    window = max(SMALLEST_WINDOW, round(FINAL_SHARE * len(returns)))
    if len(returns) < 3 * window:  # one each for the start, the best and the end
        return None

    counts = np.convolve(episodes, np.ones(window), "valid")
    means = np.convolve(returns * episodes, np.ones(window), "valid") / counts
    best = int(means.argmax())
    start = int(means[: best + 1].argmin())
    rise = means[best] - means[start]
    fall = means[best] - means[-1]

    variance = episode_variance(returns, episodes)
    rise_error = math.sqrt(variance / counts[best] + variance / counts[start])
    fall_error = math.sqrt(variance / counts[best] + variance / counts[-1])
    is_beyond_noise = rise > STANDARD_ERRORS * rise_error and fall > STANDARD_ERRORS * fall_error
    is_far = fall > LOST_SHARE * max(rise, abs(means[best]))
    if is_beyond_noise and is_far:
        return f"its {split} return fell from {means[best]:.2f} to {means[-1]:.2f}"
    return None


def episode_variance(returns: np.ndarray, episodes: np.ndarray) -> float:
    """The variance of one episode's return, from how the means of neighbouring iterations differ.

    This is a mean, and not a median, which would be 0 where rewards are rare.
    """
    return float(np.mean(np.diff(returns) ** 2 / (1 / episodes[1:] + 1 / episodes[:-1])))
