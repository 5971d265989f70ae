"""Aggregate scores and their intervals, by hand and against rliable."""

import numpy as np
import pytest

from benchmark.analysis import intervals
from benchmark.analysis.curves import fill_gaps, whole_run_mean
from benchmark.analysis.published import DATA, GAMES
from benchmark.analysis.score_files import read_scores

OURS = np.random.RandomState(0).gamma(2, 0.3, (5, 7)).round(2)  # games, runs
THEIRS = np.random.RandomState(1).gamma(2, 0.25, (5, 4)).round(2)

# What rliable 1.2.0 gave for those, as value, low and high. Its intervals come from other random draws than ours.
RLIABLE_AGGREGATES = {  # get_interval_estimates, with 20,000 resamples
    "mean": (0.638286, 0.494857, 0.788),
    "median": (0.635714, 0.414286, 0.838571),
    "IQM": (0.518421, 0.389474, 0.711066),
    "optimality gap": (0.459714, 0.360857, 0.558286),
}
THRESHOLDS = np.array([0, 0.25, 0.5, 0.75, 1, 1.5])
RLIABLE_PROFILE = [  # create_performance_profile, with 5,000
    [1.0, 0.714286, 0.485714, 0.285714, 0.228571, 0.085714],
    [1.0, 0.571429, 0.342857, 0.171429, 0.114286, 0.0],
    [1.0, 0.857143, 0.628571, 0.428571, 0.342857, 0.171429],
]
RLIABLE_IMPROVEMENT = (0.596429, 0.435625, 0.739375)  # with 2,000


@pytest.mark.parametrize("metric", RLIABLE_AGGREGATES)
def test_aggregates_agree_with_rliable(metric):
    estimate = intervals.estimate(list(OURS), intervals.METRICS[metric])
    assert estimate.value == pytest.approx(RLIABLE_AGGREGATES[metric][0], abs=1e-6)
    assert estimate == pytest.approx(RLIABLE_AGGREGATES[metric], abs=0.02)


def test_profiles_agree_with_rliable():
    profile = intervals.performance_profile(list(OURS), THRESHOLDS)
    np.testing.assert_allclose(profile[0], RLIABLE_PROFILE[0], atol=1e-6)
    np.testing.assert_allclose(profile, RLIABLE_PROFILE, atol=0.03)  # one run in 35


def test_the_probability_of_improvement_agrees_with_rliable():
    estimate = intervals.probability_of_improvement(list(OURS), list(THEIRS))
    assert estimate.value == pytest.approx(RLIABLE_IMPROVEMENT[0], abs=1e-6)
    assert estimate == pytest.approx(RLIABLE_IMPROVEMENT, abs=0.02)


@pytest.mark.parametrize(("other", "chance"), [("PPO", 0.945), ("PPG", 0.643125)])
def test_and_so_does_idaacs_on_the_published_runs(other, chance):
    scores = read_scores(DATA / "rliable_easy200_test.csv").groupby(["method", "game"])["final"]
    ours = [scores.get_group(("IDAAC", game)).to_numpy() for game in GAMES]
    theirs = [scores.get_group((other, game)).to_numpy() for game in GAMES]
    assert intervals.probability_of_improvement(ours, theirs).value == pytest.approx(chance)


def test_aggregates_by_hand():
    games = [np.array([0.0, 1]), np.array([0.2, 0.4]), np.array([2.0, 4])]
    values = {name: statistic(*games) for name, statistic in intervals.METRICS.items()}
    assert values == pytest.approx({"mean": 3.8 / 3, "median": 0.5, "IQM": 0.9, "optimality gap": 2.4 / 6})


def test_a_profile_by_hand():
    games = [np.array([0.0, 1]), np.array([0.2, 0.4]), np.array([2.0, 4])]
    profile = intervals.performance_profile(games, np.array([0.4, 3]))
    np.testing.assert_allclose(profile, [[1 / 2, 1 / 6], [1 / 3, 0], [2 / 3, 1 / 3]])


def test_a_tie_counts_half():
    games = [np.array([0.0, 1, 2, 100]), np.array([3.0, 4, 5, -50])]
    baseline = [np.array([1.0, 50]), np.array([9.0, 9])]
    assert intervals.probability_of_improvement(games, baseline).value == (3.5 / 8 + 0) / 2


def test_the_bootstrap_is_stratified():
    assert intervals.estimate([np.zeros(4), np.ones(4)], intervals.METRICS["IQM"]) == (0.5, 0.5, 0.5)


def test_the_bootstrap_has_the_textbook_width():
    sample = np.random.default_rng(0).normal(size=400)
    _, low, high = intervals.estimate([sample])
    assert high - low == pytest.approx(2 * 1.96 * sample.std() / 20, rel=0.05)


def test_one_seed_has_no_interval():
    assert intervals.estimate([np.array([3.0])]) == (3, None, None)


def test_an_empty_bin_takes_its_value_from_its_neighbours():
    curve = np.array([np.nan, 2, np.nan, np.nan, 8])
    assert whole_run_mean(curve) == (2 + 2 + 4 + 6 + 8) / 5
    np.testing.assert_equal(fill_gaps(curve), [np.nan, 2, 4, 6, 8])
