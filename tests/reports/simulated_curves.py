"""Raw, noisy logs of 64 envs whose policy follows a given curve. They are never a result.

Each env plays whole episodes. One is won or lost, wins are shorter, and a loss may last until the time limit. So the
logs have what real ones have: iterations with a handful of episodes, a first few that hold only wins, and waves of
time-outs.
"""

from functools import cache

import numpy as np
import pandas as pd

from benchmark.analysis import openai

ENVS = 64
ROLLOUT = 256
TIME_LIMIT = 1000
WIN = 10
SPARSE_GAMES = ("caveflyer", "jumper", "climber", "heist")


def simulate(curve, iterations, seed):
    """`curve` holds the policy's mean return at equal distances through the run."""
    generator = np.random.default_rng(seed)
    horizon = iterations * ROLLOUT
    chances = np.clip(np.asarray(curve) / WIN, 0, 1)
    clocks = np.zeros(ENVS)
    ends = []
    wins = []
    while clocks.min() < horizon:
        won = generator.random(ENVS) < np.interp(clocks / horizon, np.linspace(0, 1, len(chances)), chances)
        times_out = ~won & (generator.random(ENVS) < 0.7)
        clocks = clocks + np.where(times_out, TIME_LIMIT, generator.integers(20, 400, ENVS))
        ends.append(clocks)
        wins.append(won)

    iteration = (np.ravel(ends) // ROLLOUT).astype(int)
    episodes = np.bincount(iteration)[:iterations]
    totals = np.bincount(iteration, WIN * np.ravel(wins))[:iterations]
    returns = np.divide(totals, episodes, out=np.full(len(totals), np.nan), where=episodes > 0)
    return pd.DataFrame({"train_return": returns, "train_episodes": episodes})


@cache
def published_runs(game):
    return openai.whole_runs("hard", game, "train")


def healthy_log(game, run, iterations, seed):
    """The first `iterations` of one of OpenAI's three PPO runs on 500 hard levels, as a raw log."""
    published = published_runs(game)[run]
    steps = np.linspace(0, iterations * ENVS * ROLLOUT, 200)
    return simulate(np.interp(steps, published.index, published), iterations, seed)
