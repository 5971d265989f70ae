"""Give a new Agent what the trained one had learned, and hold that still. Each env's own state starts afresh."""

import json
from collections import deque
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from benchmark.common.cli import UserError, require
from benchmark.evaluation.saved import SavedRun
from gymnasium_games import normalisers, set_statistics


def shapes(value: Any) -> set[tuple[int, ...]]:
    """Of all the arrays and lists in an attribute, or in its snapshot."""
    if hasattr(value, "state_dict"):
        value = value.state_dict()
    if isinstance(value, torch.Tensor | np.ndarray):
        return {tuple(value.shape)}
    if isinstance(value, dict):
        return shapes(value["deque"][0] if "deque" in value else tuple(value.values()))
    if isinstance(value, list | deque):
        return {(len(value),)} | shapes(tuple(value))
    return set().union(*map(shapes, value)) if isinstance(value, tuple) else set()


def sizes(settings: dict[str, Any]) -> tuple[int, ...]:
    train, test = settings["num_envs"], settings["num_test_envs"]
    return train, train + test, test, settings["num_steps"]


class Learned:
    """The agent must have another number of envs than training had, since that is how per-env state shows."""

    def __init__(self, run: SavedRun, agent: Any, number: int, args: Any) -> None:
        self.trained_sizes = sizes(run.config["settings"])
        self.sizes = sizes(vars(args))
        self.pixels = sorted(agent.envs.games.spaces.pixels)
        self.restore = lambda live, saved: run.script.restore(live, deepcopy(saved), agent.device)
        self.attributes: list[tuple[Any, dict]] = []
        self.parts: list[tuple[Any, dict]] = []  # of objects that also hold per-env state, such as wrapped games

        saved = run.state["agents"][number - 1]
        for name in saved.keys() - {"envs", "optimizers"}:
            self.take(agent, name, saved[name])
        for name, value in saved["envs"].items():
            self.take(agent.envs, name, value)
        if type(getattr(agent.envs.games, "games", None)) is list:  # Gymnasium's
            freeze_normalisers(agent.envs.games.games, saved["envs"]["games"])

    def is_per_env(self, live: Any, saved: Any) -> bool:
        """Whether the saved value is one of training's sizes, or has an axis of its envs that the new one lacks."""
        if type(live) is type(saved) is int:
            return (live, saved) in zip(self.sizes, self.trained_sizes)
        others = shapes(saved) - shapes(live)
        axes = [shape[:-3] if sorted(shape[-3:]) == self.pixels else shape for shape in others]  # 64 is also a width
        return any(count in shape for shape in axes for count in self.trained_sizes[:2])

    def take(self, owner: Any, name: str, saved: Any) -> None:
        live: Any = getattr(owner, name, None)
        if isinstance(live, torch.nn.Module):
            try:
                self.restore(live, saved)
            except RuntimeError as error:
                raise UserError(f"the run's {name} does not fit these envs: {error}") from error
            if list(live.buffers()):
                self.attributes.append((owner, {name: saved}))
        elif name != "games" and not self.is_per_env(live, saved):
            self.attributes.append((owner, {name: saved}))
        elif isinstance(saved, dict) and hasattr(live, "state_dict"):
            new = live.state_dict()
            self.parts.append((live, {key: x for key, x in saved.items() if not self.is_per_env(new.get(key), x)}))

    def before_rollout(self) -> None:
        for live, saved in self.parts:
            if saved:
                live.load_state_dict(live.state_dict() | self.restore(None, saved))
        self.after_step()

    def after_step(self) -> None:
        for owner, saved in self.attributes:
            self.restore(owner, saved)


def freeze_normalisers(games: list[Any], saved: Any) -> None:
    """Gymnasium's normalising wrappers get what those of the first training env had learned."""
    for game in games:
        for wrapper in normalisers(game.env):
            statistics = json.loads(saved[0].numpy().tobytes())[0].get("statistics")
            require(statistics, "this run's format did not save what its env's normalising wrappers had learned")
            set_statistics(game.env, statistics)
            wrapper.update_running_mean = False
            game.start(game.now)
