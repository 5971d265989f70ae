"""Other people's numbers, and the protocols under which they hold. None of these is a measurement of ours."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.analysis.runs import SPLITS, Run, Task

DATA = Path(__file__).with_name("data")  # its README.md has the credits
RLIABLE = "the runs that Agarwal et al. (2021) released with rliable (ten for each method and game)"
OPENAI_LABEL = "published: OpenAI's PPO (range of 3 runs)"
OPENAI_ENVS = {"easy": 64, "hard": 256}

GAMES = ("bigfish", "bossfight", "caveflyer", "chaser", "climber", "coinrun", "dodgeball", "fruitbot")

# Table 1 of "A Dual-Agent Adversarial Framework for Robust Generalization in Deep Reinforcement Learning":
# the mean return over a whole run of 50M steps on 500 hard levels, three seeds, in the order of GAMES.
TABLE_1 = {
    "PPO": (0.485, 6.196, 3.162, 2.634, 3.233, 4.592, 1.587, 1.037),
    "DAAC": (1.193, 4.655, 1.852, 1.955, 3.299, 6.735, 1.380, -0.860),
    "PPO + Adv. (Agent 1)": (7.904, 7.957, 2.768, 4.215, 4.473, 6.710, 1.554, 8.027),
    "PPO + Adv. (Agent 2)": (8.117, 7.970, 2.731, 4.270, 4.520, 6.803, 1.593, 8.050),
}

# The returns that normalise to 0 and 1 (Cobbe et al., 2020; openai/train-procgen).
RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "bigfish": {"hard": (0, 40), "easy": (1, 40)},
    "bossfight": {"hard": (0.5, 13), "easy": (0.5, 13)},
    "caveflyer": {"hard": (2, 13.4), "easy": (3.5, 12)},
    "chaser": {"hard": (0.5, 14.2), "easy": (0.5, 13)},
    "climber": {"hard": (1, 12.6), "easy": (2, 12.6)},
    "coinrun": {"hard": (5, 10), "easy": (5, 10)},
    "dodgeball": {"hard": (1.5, 19), "easy": (1.5, 19)},
    "fruitbot": {"hard": (-0.5, 27.2), "easy": (-1.5, 32.4)},
    "heist": {"hard": (2, 10), "easy": (3.5, 10)},
    "jumper": {"hard": (1, 10), "easy": (1, 10)},
    "leaper": {"hard": (1.5, 10), "easy": (1.5, 10)},
    "maze": {"hard": (4, 10), "easy": (5, 10)},
    "miner": {"hard": (1.5, 20), "easy": (1.5, 13)},
    "ninja": {"hard": (2, 10), "easy": (3.5, 10)},
    "plunder": {"hard": (3, 30), "easy": (4.5, 30)},
    "starpilot": {"hard": (1.5, 35), "easy": (2.5, 64)},
}


def score_range(task: Task) -> tuple[float, float]:
    """NaN for a task that has no published range."""
    game, mode, sums_levels = task.scale
    ranges = {} if sums_levels else RANGES.get(game, {})
    return ranges.get(mode, (np.nan, np.nan))


@dataclass(frozen=True)
class Protocol:
    """How published runs were trained: from scratch, on the first levels of one stock game, and tested on all."""

    mode: str
    levels: int
    steps: int

    def has_tasks_of(self, run: Run, splits: tuple[str, ...] = SPLITS) -> bool:
        tasks = {"train": Task(run.game, self.mode, num_levels=self.levels), "test": Task(run.game, self.mode)}
        is_alone = not run.settings.get("init_from") and not run.settings.get("joint_games")
        return is_alone and all(run.tasks[split] == tasks[split] for split in splits)

    def is_followed(self, runs: list[Run], steps: int) -> bool:
        """Whether the runs have exactly its tasks, and `steps` is its length to within an iteration."""
        return abs(steps - self.steps) < max(run.batch_size for run in runs) and all(map(self.has_tasks_of, runs))

    def __str__(self) -> str:
        return f"{self.steps:,} steps on {Task('', self.mode, 0, self.levels)}, tested on all {self.mode} levels"


EASY = Protocol("easy", 200, 25_000_000)
HARD = Protocol("hard", 500, 50_000_000)


@cache
def read_openai(name: str) -> pd.DataFrame:
    return pd.read_csv(DATA / f"openai_ppo_{name}.csv")


def first_million(game: str, measure: str) -> pd.DataFrame:
    """OpenAI's runs on 200 easy levels, as columns. Each row is a mean over the 65,536 steps that end at its index."""
    table = read_openai("first_million")
    return table[table["env_id"] == game].pivot(index="global_step", columns="run", values=measure)


def openai_curves(runs: list[Run], split: str, steps: float) -> pd.DataFrame:
    """The finest of OpenAI's curves that cover `steps`. Empty unless these runs of one game have exactly its tasks."""
    game = runs[0].game
    protocol = EASY if runs[0].tasks["train"].distribution_mode == "easy" else HARD
    if (
        game not in RANGES
        or split not in SPLITS
        or not all(protocol.has_tasks_of(run, ("train", split)) for run in runs)
    ):
        return pd.DataFrame()

    curves = first_million(game, "train_return")
    if protocol != EASY or split != "train" or steps > curves.index.max():
        table = read_openai("returns")
        rows = table[(table["distribution_mode"] == protocol.mode) & (table["env_id"] == game)]
        curves = rows[rows["split"] == split].set_index("run").filter(regex=r"^\d+$").T
        curves.index = curves.index.astype(int) * rows["bin_steps"].max()
    return curves[curves.index <= steps * 1.01]  # a run is rounded down to whole iterations
