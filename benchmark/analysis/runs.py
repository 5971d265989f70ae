"""Find the runs in a folder, and read from each what it played, its settings and its log."""

import json
import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.analysis.curves import last_step, read_metrics
from benchmark.analysis.markup import count
from benchmark.cli import UserError, require
from benchmark.folders.code import run_codes, sha256
from benchmark.folders.formats import FREE_FLAGS, Record, read_config

ALL_LEVELS = 2**31 - 1
READERS = 2  # threads. Parsing a CSV frees the GIL for about half of the time, so more gain nothing
SPLITS = ("test", "train")
RETURNS = ("train_return", "train_episodes", "test_return", "test_episodes")
TASK_FLAGS = "env_id distribution_mode num_levels start_level env_options test_env_options".split()
NOT_OF_THE_METHOD = {*FREE_FLAGS, *TASK_FLAGS, "seed", "total_timesteps", "num_threads", "file_costs"}
# These may differ between one method's games. The authors of DAAC and IDAAC tune the first five for each game.
BY_GAME = ("value_epochs", "value_freq", "adv_coef", "order_coef", "order_hidden", "env_code", "parent_game")


@dataclass(frozen=True)
class Task:
    """All that decides what an env plays. A run has one task for training and one for testing."""

    env_id: str
    distribution_mode: str | None = None
    start_level: int = 0
    num_levels: int = 0
    options: Record = field(default_factory=dict)
    frame_max: int | None = field(default=None, compare=False)

    @property
    def levels(self) -> range:
        return range(int(self.start_level), int(self.start_level + self.num_levels) if self.num_levels else ALL_LEVELS)

    @property
    def scale(self) -> tuple:
        """Returns can be subtracted only where this is the same. Sequential levels sum several levels' returns."""
        return self.env_id, "sequential" if self.options.get("use_sequential_levels") else self.distribution_mode

    def __str__(self) -> str:
        """All but the game, such as "200 easy levels with use_backgrounds=False"."""
        noun = f"{self.distribution_mode} level" if self.distribution_mode else "level"
        text = f"all {noun}s" if self.levels.stop == ALL_LEVELS else count(self.num_levels, noun)
        if self.start_level:
            text += f" from level {self.start_level}"
        if self.options:
            text += " with " + " and ".join(f"{name}={value}" for name, value in sorted(self.options.items()))
        return text


def tasks_of(config: Record) -> dict[str, Task]:
    """By split. A run of wpo_spo.py has only its env."""
    env = {"env_id": config["settings"]["env_id"], "options": config["settings"].get("env_options", {})}
    return {split: Task(**config.get("tasks", {}).get(split, env)) for split in SPLITS}


def digest(value: Any) -> str:
    return "#" + sha256(json.dumps(value, sort_keys=True))[:8]


def method_settings(config: Record) -> Record:
    """Those in which two runs must agree to be seeds of one method."""
    given = config["settings"]
    tasks = tasks_of(config)
    settings = {"algorithm": config["algorithm"], "train_task": str(tasks["train"]), "test_task": str(tasks["test"])}
    settings |= {name: value for name, value in given.items() if name not in NOT_OF_THE_METHOD}
    if "," in tasks["train"].env_id:
        settings["joint_games"] = sorted(tasks["train"].env_id.split(","))
    if given.get("anneal_lr"):  # the length then changes every step's learning rate
        settings["total_timesteps"] = given["total_timesteps"]
    if given.get("file_costs"):  # a cost file counts by its numbers, and not by its name
        settings["cost" if "tasks" in config else "cost_matrix"] = digest([*given["file_costs"].values()])
    if any(config["env_versions"]):
        settings["env_code"] = digest(config["env_versions"])

    parent = config["parent"]  # without this record, a run has only the path in init_from
    if parent:
        inherited = method_settings(parent)
        own = digest({name: value for name, value in inherited.items() if name not in BY_GAME})
        settings["init_from"] = f"{parent['settings']['exp_name']}{own} at {parent['global_step']} steps"
        settings["parent_game"] = f"{inherited.get('parent_game', '')} {parent['settings']['env_id']}".strip()
    return settings


class Run:
    def __init__(self, path: Path, name: str = "", columns: Collection[str] = ()) -> None:
        """`name` is for messages, and `columns` are those of metrics.csv to read besides the returns."""
        self.path = path
        self.name = name or path.name
        self.config = read_config(path)
        self.settings = method_settings(self.config)
        self.tasks = tasks_of(self.config)
        self.code = run_codes(path, self.config["script_versions"])
        self.on_pixels = "tasks" in self.config  # and not of wpo_spo.py
        given = self.config["settings"]
        self.game: str = given["env_id"]
        self.seed: int = given["seed"]
        self.batch_size = given["num_envs"] * given["num_steps"]
        self.planned_steps = last_step(given["total_timesteps"], self.batch_size)
        holds_three_methods = given["exp_name"] in ("wpo_spo", "wpo_spo_procgen")
        self.exp_name = given["algo"].upper() if holds_three_methods else str(given["exp_name"])
        self.method = self.exp_name  # which gains whatever sets the run apart from others of that name

        wanted = {"global_step", "agent", "learning_rate" if given.get("anneal_lr") else "", *RETURNS, *columns}
        wanted |= {f"{column}_{game}" for column in RETURNS for game in self.game.split(",")}
        log = read_metrics(path / "metrics.csv", wanted)
        if given.get("anneal_lr") and (np.diff(log.get("learning_rate", [])) > 0).any():
            self.settings["anneal_lr"] = "twice"  # as when an earlier release extended the run
        numbers = log.pop("agent", np.ones_like(log["global_step"]))
        self.agents = {}
        for agent in np.union1d(numbers[~np.isnan(numbers)], 1):
            own = self.agents[int(agent)] = {name: column[numbers == agent] for name, column in log.items()}
            require(np.diff(own["global_step"]).all(), f"{path} has logged a step twice")
        self.steps = min(int(own["global_step"].max(initial=0)) for own in self.agents.values())

    def on_game(self, game: str) -> "Run":
        """One game of a run on several, as a run of a method whose name says so."""
        part = copy(self)
        part.game = game
        part.method += f" (trained jointly on {len(self.settings['joint_games'])} games)"
        part.tasks = {split: replace(task, env_id=game) for split, task in self.tasks.items()}
        part.agents = {}
        for agent, log in self.agents.items():
            empty = np.nan * log["global_step"]
            part.agents[agent] = log | {name: log.get(f"{name}_{game}", empty) for name in RETURNS}
        return part


def find_runs(folder: Path, columns: Collection[str] = ()) -> tuple[list[Run], list[str]]:
    """The readable runs at any depth, through links too, and what is wrong with the others."""
    seen = set()
    reading = {}
    with ThreadPoolExecutor(READERS) as pool:
        for top, folders, files in os.walk(folder, followlinks=True):
            is_new = os.path.realpath(top) not in seen
            seen.add(os.path.realpath(top))
            folders[:] = sorted(set(folders) - {"wandb", "replaced"}) if is_new else []
            if is_new and ("metrics.csv" in files or {"config.json", "checkpoint.pt"} <= set(files)):
                reading[top] = pool.submit(Run, Path(top), os.path.relpath(top, folder).strip("."), columns)

    runs: list[Run] = []
    errors = []
    for top, future in reading.items():
        try:
            run = future.result()
            runs += [run.on_game(game) for game in run.settings.get("joint_games", [])] or [run]
        except (UserError, OSError) as error:
            errors.append(str(error))
        except (KeyError, TypeError) as error:
            errors.append(f"{top}/config.json is not a run's settings ({error!r})")
    return runs, errors
