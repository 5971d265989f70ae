"""Make the envs of a run on pixels, as its tasks describe them."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

import gymnasium as gym

from benchmark.analysis.tasks import TASK_FLAGS
from ppo_procgen import (
    Args,
    Games,
    Group,
    Task,
    is_gymnasium,
    make_games,
    normalisers,
    require,
    set_statistics,
    tasks_of,
    tensor_to_bytes,
)


class EnvMaker(Protocol):
    tasks: dict[str, Task]
    """what the run played on each side, train and test"""
    takes_options: bool
    """whether Procgen's options can be changed, as twins need"""

    def make(self, group: Group) -> Games:
        """The envs of the side that the group is named after, changed to play the group's task."""

    def has_levels(self, side: str, task: Task) -> bool:
        """Whether the seed given to reset decides how an episode starts."""


def saved_tasks(config: dict[str, Any]) -> dict[str, Task]:
    """Format 4 stores them. Before that, the flags said all."""
    flags = {name: value for name, value in config["settings"].items() if name in (*TASK_FLAGS, "frame_max")}
    train, test = tasks_of(Args(**flags))
    stored = {side: Task(**task) for side, task in config.get("tasks", {}).items()}
    return {"train": stored.get("train", train), "test": stored.get("test", test)}


def on_all_levels(task: Task) -> Task:
    return replace(task, start_level=0, num_levels=0)


def saved_statistics(state: dict[str, Any], number: int) -> list[dict[str, Any]]:
    """What the normalising wrappers of this agent's first env had learned, if the file holds that."""
    agent = state["agents"][number - 1]
    if "envs" not in agent or not is_gymnasium(state["config"]["settings"]["env_id"]):
        return []
    episode, _ = json.loads(tensor_to_bytes(agent["envs"]["games"][0]))
    return episode.get("statistics", [])


def require_no_normaliser(envs: Iterable[gym.Env]) -> None:
    learns = any(isinstance(wrapper, gym.wrappers.NormalizeObservation) for env in envs for wrapper in normalisers(env))
    require(not learns, "this checkpoint does not hold what NormalizeObservation learned, so it cannot be played")


def restore_normalisers(games: Any, state: dict[str, Any], number: int) -> None:
    """Give Gymnasium envs the trained statistics, frozen."""
    for game in getattr(games, "games", []):
        if not (hasattr(game, "env") and any(normalisers(game.env))):
            return
        statistics = saved_statistics(state, number)
        if not statistics:
            require_no_normaliser([game.env])
        set_statistics(game.env, statistics)
        for wrapper in normalisers(game.env):
            wrapper.update_running_mean = False
        game.start(game.now)


class StockEnvs:
    """An EnvMaker for a run whose script made its envs as ours do."""

    def __init__(self, state: dict[str, Any], number: int) -> None:
        self.state = state
        self.number = number
        self.tasks = saved_tasks(state["config"])
        self.takes_options = True

    def make(self, group: Group) -> Games:
        games = make_games(group)
        restore_normalisers(games, self.state, self.number)
        return games

    def has_levels(self, side: str, task: Task) -> bool:
        games = make_games(Group(side, on_all_levels(task), 1, 0))
        games.close()
        return games.has_levels
