"""An agent's episodes under a condition, and how its policy shifts on twins of its frames.

A twin is the same level with other looks. Under the same actions it stays in step with the original.
"""

import itertools
import math
import zlib

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from benchmark.common.cli import require
from benchmark.evaluation.conditions import Condition
from benchmark.evaluation.player import Player, Step
from benchmark.evaluation.saved import SavedRun

MOST_ENVS = 64
SAMPLE_ENVS = 16  # for each game
SAMPLE_STEPS = 128


def play_episodes(run: SavedRun, number: int, condition: Condition) -> pd.DataFrame:
    """Each env plays a fixed number of episodes, since taking the first to end would favour short ones."""
    episodes = run.request.episodes
    games = condition.games
    envs = min(episodes, 2 * math.isqrt(episodes), MOST_ENVS // len(games))  # with several each, they end together
    player = Player(run, number, condition, envs)
    left = np.repeat([len(share) for share in np.array_split(range(episodes), envs)], len(games))
    returns = np.zeros(player.count)
    lengths = np.zeros(player.count, int)
    levels = np.zeros(player.count, int)

    rows = []
    with tqdm(total=left.sum(), desc=f"agent {number}, {condition.name}", leave=False, disable=None) as bar:
        for step in player.steps():
            levels = np.where(lengths == 0, step.levels, levels)
            returns += step.rewards
            lengths += 1
            for env in np.flatnonzero(step.dones & (left > 0)):
                rows.append((number, games[env % len(games)], condition.name, levels[env], returns[env], lengths[env]))
                left[env] -= 1
                bar.update()
            returns[step.dones] = lengths[step.dones] = 0
            player.playing = left > 0
            if not left.any():
                break

    table = pd.DataFrame(rows, columns=["agent", "game", "condition", "level", "return", "length"])
    asked = condition.task.levels
    is_asked = table["level"].between(asked.start, asked.stop - 1).all()
    require(is_asked, f"the run's script gave its test envs other levels than {asked}, which evaluation asked for")
    if not getattr(player.agent.envs.games, "has_levels", True):
        table["level"] = None
    return table


class Sample:
    """The first steps of some envs. Each measure is a mean over those steps, for each of a game's envs."""

    def __init__(self, run: SavedRun, number: int, condition: Condition, leader: "Sample | None" = None) -> None:
        player = Player(run, number, condition, min(SAMPLE_ENVS, run.request.episodes))
        played = player.steps(lambda frames: [zlib.crc32(x.tobytes()) for x in frames], leader.steps if leader else ())
        self.steps: list[Step] = list(itertools.islice(played, SAMPLE_STEPS))
        self.games = condition.games
        self.checksums = np.array([step.view for step in self.steps])
        logits = torch.stack([step.logits for step in self.steps])
        require(not logits.isnan().any(), "the run's network gives NaN, so it has no policy to play")
        self.logprobs = logits.double().log_softmax(-1).clamp(min=-1e30).cpu().numpy()  # 0 * -inf is no number

    def of_game(self, game: str, values: np.ndarray) -> np.ndarray:
        return values.mean(0)[self.games.index(game) :: len(self.games)]

    def looks_like(self, other: "Sample", game: str) -> bool:
        return not self.of_game(game, self.checksums != other.checksums).any()

    def entropy(self, game: str) -> np.ndarray:
        return self.of_game(game, -(np.exp(self.logprobs) * self.logprobs).sum(-1))

    def kl(self, twin: "Sample", game: str) -> np.ndarray:
        return self.of_game(game, (np.exp(self.logprobs) * (self.logprobs - twin.logprobs)).sum(-1))

    def agreement(self, twin: "Sample", game: str) -> np.ndarray:
        return self.of_game(game, self.logprobs.argmax(-1) == twin.logprobs.argmax(-1))
