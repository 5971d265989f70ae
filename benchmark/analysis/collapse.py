"""The one rule for a run that ended far below its best.

Returns are means over a window of a tenth of the run, in which every episode weighs the same. A run is named if its
last window has lost over half of its best one, by more than the noise of its episodes can explain.

A healthy run can start high too, since the first episodes to end are often the won ones. So a second sign is needed:
the run had risen to its best, or it ended at its lowest with a rigid policy.
"""

import math

import numpy as np
import pandas as pd

from benchmark.analysis.curves import FINAL_SHARE

SMALLEST_WINDOW = 3  # iterations
LOST_SHARE = 0.5  # of the rise, and of the best return
RIGID_ENTROPY = 0.1  # in nats: about 98% of the probability is on one action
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
    variance = episode_variance(returns, episodes)

    def is_above(first: int, second: int) -> bool:
        """Of two windows, beyond noise."""
        error = math.sqrt(variance / counts[first] + variance / counts[second])
        return means[first] - means[second] > STANDARD_ERRORS * error

    best = int(means.argmax())
    start = int(means[: best + 1].argmin())
    rise = means[best] - means[start]
    fall = means[best] - means[-1]
    if not is_above(best, -1) or fall <= LOST_SHARE * max(rise, abs(means[best])):
        return None

    had_learned = is_above(best, start)
    is_stuck = is_rigid(rows.tail(window)) and not is_above(-1, int(means.argmin()))
    if had_learned or is_stuck:
        return f"its {split} return fell from {means[best]:.2f} to {means[-1]:.2f}"
    return None


def is_rigid(rows: pd.DataFrame) -> bool:
    """Whether the policy has all but stopped trying other actions."""
    return "entropy" in rows and bool(rows["entropy"].median() < RIGID_ENTROPY)


def episode_variance(returns: np.ndarray, episodes: np.ndarray) -> float:
    """The variance of one episode's return, from how the means of neighbouring iterations differ.

    This is a mean, and not a median, which would be 0 where rewards are rare.
    """
    return float(np.mean(np.diff(returns) ** 2 / (1 / episodes[1:] + 1 / episodes[:-1])))
