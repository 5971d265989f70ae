"""Scores with 95% intervals. Aggregates over games follow Agarwal et al. (2021)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 10_000
FEWER_RESAMPLES = 2_000  # for profiles and the probability of improvement, as in Agarwal et al.
ByGame = Sequence[np.ndarray]  # for each game, one score for each run
METRICS: dict[str, Callable] = {  # each takes an array for each game, whose last axis is its runs
    "mean": lambda *games: np.mean([game.mean(-1) for game in games], axis=0),
    "median": lambda *games: np.median([game.mean(-1) for game in games], axis=0),
    "IQM": lambda *games: stats.trim_mean(np.concatenate(games, -1), 0.25, axis=-1),
    "optimality gap": lambda *games: 1 - np.concatenate(games, -1).clip(max=1).mean(-1),
}


class Estimate(NamedTuple):
    """None where there is too little data to say."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    def text(self, missing: str = "n/a") -> str:
        if self.value is None:
            return missing
        return f"{self.value:.3f}" if self.low is None else "{:.3f} [{:.3f}, {:.3f}]".format(*self)

    def as_row(self, missing: str) -> dict:
        return dict(zip(self._fields, np.array(self, dtype=float))) | {"text": self.text(missing)}


def estimate(samples: ByGame, statistic: Callable = METRICS["mean"], resamples: int = RESAMPLES) -> Estimate:
    """Each sample is resampled on its own, so one sample per game makes the bootstrap stratified."""
    smallest = min(map(len, samples), default=0)
    if smallest < 2:
        return Estimate(float(statistic(*samples)) if smallest else None)
    options = {"vectorized": True, "n_resamples": resamples, "batch": 1000, "method": "percentile", "rng": 0}
    result = stats.bootstrap(samples, lambda *resampled, axis: statistic(*resampled), **options)
    return Estimate(float(statistic(*samples)), *map(float, result.confidence_interval))


def performance_profile(scores: ByGame, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs that score above each threshold, as rows: value, low and high (NaN for one seed)."""
    above = [np.greater.outer(game, thresholds).astype(float) for game in scores]
    generator = np.random.default_rng(0)
    resampled = np.zeros((FEWER_RESAMPLES, len(thresholds)))
    for game in above:
        times_drawn = generator.multinomial(len(game), np.full(len(game), 1 / len(game)), FEWER_RESAMPLES)
        resampled += (times_drawn / len(game)) @ game if len(game) > 1 else np.nan
    value = np.mean([game.mean(0) for game in above], axis=0)
    return np.vstack([value, np.percentile(resampled / len(above), [2.5, 97.5], axis=0)])


def probability_of_improvement(ours: ByGame, theirs: ByGame) -> Estimate:
    """The chance that a random run of ours beats a random run of theirs, on a random game. A tie counts half."""

    def statistic(*samples: np.ndarray) -> np.ndarray:
        pairs = zip(samples[: len(ours)], samples[len(ours) :], strict=True)
        signs = [np.sign(x[..., :, None] - y[..., None, :]) for x, y in pairs]
        return np.mean([(game.mean((-2, -1)) + 1) / 2 for game in signs], axis=0)

    return estimate([*ours, *theirs], statistic, FEWER_RESAMPLES)
