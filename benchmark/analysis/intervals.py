"""Scores with 95% intervals. Aggregates over games follow Agarwal et al. (2021)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 10_000
FEWER_RESAMPLES = 2_000  # for profiles and the probability of improvement, as in Agarwal et al.
ByGame = Sequence[np.ndarray]  # for each game, one score for each run


class Estimate(NamedTuple):
    """None where there is too little data to say."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def text(self, missing: str = "n/a") -> str:
        if self.value is None:
            return missing
        return f"{self.value:.3f}" if self.low is None else "{:.3f} [{:.3f}, {:.3f}]".format(*self)

    def as_row(self, missing: str) -> dict:
        return dict(zip(self._fields, np.array(self, dtype=float))) | {"text": self.text(missing)}


def estimate(statistic: Callable, samples: Sequence[np.ndarray], resamples: int = RESAMPLES) -> Estimate:
    """Each sample is resampled on its own, so one sample per game makes the bootstrap stratified."""
    smallest = min(map(len, samples), default=0)
    if smallest == 0:
        return Estimate(None)
    value = float(statistic(*samples))
    if smallest == 1:
        return Estimate(value)

    options = {"vectorized": True, "n_resamples": resamples, "batch": 1000, "method": "percentile", "rng": 0}
    result = stats.bootstrap(samples, lambda *resampled, axis: statistic(*resampled), **options)
    return Estimate(value, *map(float, result.confidence_interval))


def mean(values: np.ndarray) -> Estimate:
    return estimate(mean_over_games, [values])


def difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    return estimate(lambda x, y: x.mean(-1) - y.mean(-1), [first, second])


# Each statistic takes an array for each game, whose last axis is its runs.


def mean_over_games(*games: np.ndarray) -> np.ndarray:
    return np.mean([game.mean(-1) for game in games], axis=0)


def median_over_games(*games: np.ndarray) -> np.ndarray:
    return np.median([game.mean(-1) for game in games], axis=0)


def interquartile_mean(*games: np.ndarray) -> np.ndarray:
    """The mean of the middle half of all runs."""
    return stats.trim_mean(np.concatenate(games, -1), 0.25, axis=-1)


def optimality_gap(*games: np.ndarray) -> np.ndarray:
    """How far a run falls short of 1, on average."""
    return 1 - np.concatenate(games, -1).clip(max=1).mean(-1)


METRICS = {"mean": mean_over_games, "median": median_over_games, "IQM": interquartile_mean}
METRICS["optimality gap"] = optimality_gap


def performance_profile(scores: ByGame, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs that score above each threshold, as rows: value, low and high (NaN for one seed)."""
    above = [game[:, None] > thresholds for game in scores]
    profile = np.full((3, len(thresholds)), np.nan)
    profile[0] = np.mean([game.mean(0) for game in above], axis=0)
    if min(map(len, above)) < 2:
        return profile

    generator = np.random.default_rng(0)
    resampled = np.zeros((FEWER_RESAMPLES, len(thresholds)))
    for game in above:
        runs = len(game)
        times_drawn = generator.multinomial(runs, np.full(runs, 1 / runs), FEWER_RESAMPLES)
        resampled += (times_drawn / runs) @ game.astype(float)
    profile[1:] = np.percentile(resampled / len(above), [2.5, 97.5], axis=0)
    return profile


def probability_of_improvement(ours: ByGame, theirs: ByGame) -> Estimate:
    """The chance that a random run of ours beats a random run of theirs, on a random game. A tie counts half."""

    def statistic(*samples: np.ndarray) -> np.ndarray:
        chances = []
        for first, second in zip(samples[: len(ours)], samples[len(ours) :], strict=True):
            signs = np.sign(first[..., :, None] - second[..., None, :])
            chances.append((signs.mean((-2, -1)) + 1) / 2)
        return np.mean(chances, axis=0)

    return estimate(statistic, [*ours, *theirs], FEWER_RESAMPLES)
