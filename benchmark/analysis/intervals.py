"""Scores with 95% intervals. Aggregates over games follow Agarwal et al. (2021)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 10_000


class Estimate(NamedTuple):
    """None where there is too little data to say."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def text(self, digits: int = 2) -> str:
        if self.value is None:
            return "–"
        interval = "" if self.low is None else f" [{self.low:.{digits}f}, {self.high:.{digits}f}]"
        return f"{self.value:.{digits}f}{interval}"

    def array(self) -> np.ndarray:
        """Value, low and high, with NaN for what is missing."""
        return np.array(self, dtype=float)


def estimate(statistic: Callable, samples: Sequence[np.ndarray]) -> Estimate:
    """Each sample is resampled on its own, so one sample per game makes the bootstrap stratified."""
    smallest = min(map(len, samples), default=0)
    if smallest < 2:
        return Estimate(float(statistic(*samples)) if smallest else None)
    options = {"n_resamples": RESAMPLES, "batch": 1000, "method": "percentile", "rng": np.random.default_rng(0)}
    result = stats.bootstrap(samples, lambda *resampled, axis: statistic(*resampled), vectorized=True, **options)
    return Estimate(float(statistic(*samples)), *map(float, result.confidence_interval))


def mean(values: np.ndarray) -> Estimate:
    return estimate(lambda x: x.mean(-1), [values])


def difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    return estimate(lambda x, y: x.mean(-1) - y.mean(-1), [first, second])


def student(values: np.ndarray, baseline: np.ndarray | None = None) -> Estimate:
    """A mean, or its excess over a baseline's, with a t interval (Welch's). On few seeds a bootstrap is too narrow."""
    samples = [values] if baseline is None else [values, baseline]
    if not all(map(len, samples)):
        return Estimate(None)
    value = float(np.mean(values) - (0 if baseline is None else np.mean(baseline)))
    if min(map(len, samples)) < 2 or not any(map(np.ptp, samples)):
        return Estimate(value)
    test = stats.ttest_1samp(values, 0) if baseline is None else stats.ttest_ind(values, baseline, equal_var=False)
    return Estimate(value, *map(float, test.confidence_interval()))


def interquartile_mean(scores_by_game: Sequence[np.ndarray]) -> Estimate:
    return estimate(lambda *games: stats.trim_mean(np.concatenate(games, -1), 0.25, axis=-1), scores_by_game)


def aggregates(scores_by_game: Sequence[np.ndarray]) -> dict[str, Estimate]:
    """The mean and median are over the games' means. The optimality gap is how far runs fall short of 1, on average."""

    def game_means(*games: np.ndarray) -> np.ndarray:
        return np.array([game.mean(-1) for game in games])

    return {
        "mean": estimate(lambda *games: game_means(*games).mean(0), scores_by_game),
        "median": estimate(lambda *games: np.median(game_means(*games), axis=0), scores_by_game),
        "IQM": interquartile_mean(scores_by_game),
        "optimality gap": estimate(lambda *games: 1 - np.concatenate(games, -1).clip(max=1).mean(-1), scores_by_game),
    }


def performance_profile(scores_by_game: Sequence[np.ndarray], thresholds: np.ndarray) -> np.ndarray:
    """The share of runs that score above each threshold, as rows: value, low and high (NaN for one seed)."""
    rng, above = np.random.default_rng(0), [game[:, None] > thresholds for game in scores_by_game]
    value = np.mean([game.mean(0) for game in above], axis=0)
    if min(map(len, above)) < 2:
        return np.stack([value, value * np.nan, value * np.nan])
    resampled = sum(rng.multinomial(len(x), np.full(len(x), 1 / len(x)), 2000) @ (x / len(x)) for x in above)
    return np.stack([value, *np.percentile(resampled, [2.5, 97.5], axis=0) / len(above)])


def probability_of_improvement(ours: Sequence[np.ndarray], baseline: Sequence[np.ndarray]) -> Estimate:
    """The chance that a random run beats a random run of the baseline on a random game. A tie counts half."""

    def statistic(*samples: np.ndarray) -> np.ndarray:
        pairs = zip(samples[: len(ours)], samples[len(ours) :], strict=True)
        return np.mean([(np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) + 1) / 2 for x, y in pairs], axis=0)

    return estimate(statistic, [*ours, *baseline])
