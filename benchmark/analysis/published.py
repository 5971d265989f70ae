"""Other people's numbers, and the protocols under which they hold. data/README.md has the credits."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.analysis.runs import SPLITS, Run, Task

DATA = Path(__file__).with_name("data")
TABLE_1 = pd.read_csv(DATA / "dual_agent_table1.csv", index_col="game")
OPENAI_RETURNS = pd.read_csv(DATA / "openai_ppo_returns.csv")
OPENAI_FIRST_MILLION = pd.read_csv(DATA / "openai_ppo_first_million.csv")
OPENAI_LABEL = "published: OpenAI's PPO (range of 3 runs)"
OPENAI_ENVS = {"easy": 64, "hard": 256}
RANGES = {(game, mode): (low, high) for game, mode, low, high in pd.read_csv(DATA / "openai_ranges.csv").to_numpy()}
GAMES = sorted({game for game, _ in RANGES})


def score_range(task: Task) -> tuple[float, float]:
    """The returns that normalise to 0 and 1, or NaN for a task that has no published range."""
    return RANGES.get(task.scale, (np.nan, np.nan))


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
        return f"{self.steps:,} steps on {self.levels} {self.mode} levels, tested on all {self.mode} levels"


EASY = Protocol("easy", 200, 25_000_000)
HARD = Protocol("hard", 500, 50_000_000)


def first_million(game: str, measure: str) -> pd.DataFrame:
    """OpenAI's runs on 200 easy levels, as columns. Each row is a mean over the 65,536 steps that end at its index."""
    rows = OPENAI_FIRST_MILLION[OPENAI_FIRST_MILLION["env_id"] == game]
    return rows.pivot(index="global_step", columns="run", values=measure)


def openai_curves(runs: list[Run], split: str, steps: float) -> pd.DataFrame:
    """The finest of OpenAI's curves that cover `steps`. Empty unless these runs of one game have exactly its tasks."""
    game = runs[0].game
    protocol = EASY if runs[0].tasks["train"].distribution_mode == "easy" else HARD
    if split not in SPLITS or not all(protocol.has_tasks_of(run, ("train", split)) for run in runs):
        return pd.DataFrame()

    curves = first_million(game, "train_return")
    if protocol != EASY or split != "train" or steps > curves.index.max():
        rows = OPENAI_RETURNS.query("distribution_mode == @protocol.mode and env_id == @game and split == @split")
        curves = rows.set_index("run").filter(regex=r"^\d+$").T
        curves.index = curves.index.astype(int) * rows["bin_steps"].max()
    return curves[curves.index <= steps * 1.01]  # a run is rounded down to whole iterations
