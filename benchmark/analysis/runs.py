"""Find the runs in a folder, and read from each what it played, its settings and its log."""

import hashlib
import json
import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmark.analysis.curves import last_step, read_metrics
from benchmark.analysis.markup import count
from benchmark.common.cli import UserError, require
from benchmark.folders.code import run_codes
from benchmark.folders.formats import read_config

ALL_LEVELS = 2**31 - 1
SPLITS = ("test", "train")
RETURNS = ("train_return", "train_episodes", "test_return", "test_episodes")
NOT_OF_THE_METHOD = """env_id seed exp_name run_dir resume edited total_timesteps checkpoint_interval keep_every
capture_video track wandb_project_name wandb_entity cuda torch_deterministic bf16 compile num_threads file_costs
test_env_options""".split()

# These may differ between one method's games. The authors of DAAC and IDAAC tune the first five for each game.
BY_GAME = ("value_epochs", "value_freq", "adv_coef", "order_coef", "order_hidden", "env_code", "parent_game")


@dataclass(frozen=True)
class Task:
    """All that decides what an env plays. A run has one task for training and one for testing."""

    env_id: str
    distribution_mode: str | None = None
    start_level: int = 0
    num_levels: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    frame_max: int | None = field(default=None, compare=False)

    @property
    def is_unlimited(self) -> bool:
        return self.num_levels in (0, ALL_LEVELS - self.start_level)

    @property
    def scale(self) -> tuple:
        """Returns can be subtracted only where this is the same. Sequential levels sum several levels' returns."""
        return self.env_id, self.distribution_mode, bool(self.options.get("use_sequential_levels"))

    def flags(self) -> dict[str, Any]:
        levels = {"start_level": self.start_level, "num_levels": self.num_levels}
        return {"distribution_mode": self.distribution_mode} | levels

    def __str__(self) -> str:
        """All but the game, such as "200 easy levels with use_backgrounds=False"."""
        noun = f"{self.distribution_mode} level" if self.distribution_mode else "level"
        text = f"all {noun}s" if self.is_unlimited else count(self.num_levels, noun)
        if self.start_level:
            text += f" from level {self.start_level}"
        if self.options:
            text += " with " + " and ".join(f"{name}={value}" for name, value in sorted(self.options.items()))
        return text


@dataclass(eq=False)
class Run:
    path: Path
    name: str
    """its path within the folder, for messages"""
    config: dict[str, Any]
    exp_name: str
    method: str
    """its exp_name, and then whatever sets it apart from other runs of that name"""
    game: str
    seed: int
    settings: dict[str, Any]
    """those in which two runs must agree to be seeds of one method"""
    tasks: dict[str, Task]
    """by split"""
    code: frozenset[str]
    """the id of each code that trained it"""
    planned_steps: int
    diverged: int | None
    """the step at which it did"""
    agents: dict[int, pd.DataFrame]
    """each agent's rows of metrics.csv"""

    @cached_property
    def steps(self) -> int:
        return min(int(log["global_step"].to_numpy().max(initial=0)) for log in self.agents.values())

    @property
    def batch_size(self) -> int:
        return self.settings["num_envs"] * self.settings["num_steps"]

    @property
    def on_pixels(self) -> bool:
        """False for a run of wpo_spo.py."""
        return "tasks" in self.config

    @property
    def age(self) -> float:
        """The earliest formats did not record when a run started."""
        return -(self.config["started"] or (self.path / "config.json").stat().st_mtime)

    @property
    def tests_on_training_levels(self) -> bool:
        """Whether a fixed set of test levels overlaps a fixed set of training levels."""
        train = self.tasks["train"]
        test = self.tasks["test"]
        first_end = min(task.start_level + task.num_levels for task in (train, test))
        overlaps = max(train.start_level, test.start_level) < first_end
        return overlaps and not train.is_unlimited and not test.is_unlimited

    def by_game(self) -> list["Run"]:
        """A run on several games becomes a run on each, of a method whose name says so."""
        games = self.settings.get("joint_games")
        if not games:
            return [replace(self)]

        runs = []
        method = f"{self.method} (trained jointly on {len(games)} games)"
        for game in games:
            own = {f"{name}_{game}": name for name in RETURNS}
            logs = {agent: log.drop(columns=list(RETURNS), errors="ignore") for agent, log in self.agents.items()}
            logs = {agent: log.rename(columns=own) for agent, log in logs.items()}
            tasks = {split: replace(task, env_id=game) for split, task in self.tasks.items()}
            runs.append(replace(self, method=method, game=game, tasks=tasks, agents=logs))
        return runs


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def task_settings(train: Task, test: Task) -> dict[str, Any]:
    """The flags that give these tasks, in one spelling."""
    usual = replace(train, start_level=0, num_levels=0).flags() | train.options
    tested = dict.fromkeys(train.options, "default") | test.flags() | test.options
    changed = {name: value for name, value in tested.items() if value != usual.get(name)}
    settings = train.flags() | {"env_options": train.options, "test_env_options": changed}
    if "," in train.env_id:
        settings["joint_games"] = sorted(set(train.env_id.split(",")))
    return settings


def method_settings(config: dict[str, Any]) -> dict[str, Any]:
    given = config["settings"]
    settings = {"script's algorithm": config["algorithm"]}
    settings |= {name: value for name, value in given.items() if name not in NOT_OF_THE_METHOD}
    if "tasks" in config:
        settings |= task_settings(Task(**config["tasks"]["train"]), Task(**config["tasks"]["test"]))
    if given.get("anneal_lr"):  # the length then changes every step's learning rate
        settings["total_timesteps"] = given["total_timesteps"]
    if given.get("file_costs"):  # a cost file counts by its numbers, and not by its name
        settings["cost" if "tasks" in config else "cost_matrix"] = "file#" + digest([*given["file_costs"].values()])
    if any(config["env_versions"]):
        settings["env_code"] = "#" + digest(config["env_versions"])

    parent = config["parent"]  # without this record, a run has only the path in init_from
    if parent:
        own = {name: value for name, value in method_settings(parent).items() if name not in BY_GAME}
        settings["init_from"] = f"{parent['settings']['exp_name']}#{digest(own)} at {parent['global_step']} steps"
        settings["parent_game"] = games_before(config)
    return settings


def games_before(config: dict[str, Any]) -> str:
    """Those of the run's parents, from the first."""
    parent = config["parent"]
    game = parent["settings"]["env_id"]
    return f"{games_before(parent)} then {game}" if parent["parent"] else game


def annealing(log: pd.DataFrame, planned_steps: int) -> bool | str:
    """True if the rate fell in one straight line. Earlier releases started another when a run was extended."""
    if len(log) < 2 or "learning_rate" not in log:
        return True
    rates = log["learning_rate"].to_numpy()
    steps = log["global_step"].to_numpy()
    if np.allclose(rates / rates[0], 1 - (steps - steps[0]) / planned_steps, atol=1e-4):
        return True
    return f"again after step {steps[np.diff(rates).argmax()]:.0f}"


def read_run(path: Path, name: str = "", columns: Collection[str] = ()) -> Run:
    """`columns` are those of metrics.csv to read besides the returns."""
    config = read_config(path)
    given = config["settings"]
    settings = method_settings(config)
    tasks = {split: Task(**config.get("tasks", {}).get(split, {"env_id": given["env_id"]})) for split in SPLITS}
    planned_steps = last_step(given["total_timesteps"], given["num_envs"] * given["num_steps"])

    wanted = {"global_step", "agent", *RETURNS, *columns}
    for game in settings.get("joint_games", []):
        wanted |= {f"{column}_{game}" for column in RETURNS}
    may_be_extended = given.get("anneal_lr") and "learning_rate" in given
    if may_be_extended:
        wanted.add("learning_rate")
    log = read_metrics(path / "metrics.csv", wanted)
    agents = {1: log}
    if "agent" in log and len(log):
        numbers = log.pop("agent").to_numpy(dtype=int)
        agents = {int(agent): log[numbers == agent].reset_index(drop=True) for agent in np.unique(numbers)}
    require(all(rows["global_step"].is_unique for rows in agents.values()), f"{path}/metrics.csv has a step twice")
    if may_be_extended:
        settings["anneal_lr"] = annealing(agents[min(agents)], planned_steps)

    exp_name = str(given["exp_name"])
    if exp_name == config["algorithm"] and exp_name.startswith("wpo_spo"):  # each of the two holds three methods
        exp_name = given["algo"].upper()
    return Run(
        path=path,
        name=name or path.name,
        config=config,
        exp_name=exp_name,
        method=exp_name,
        game=given["env_id"],
        seed=given["seed"],
        settings=settings,
        tasks=tasks,
        code=run_codes(path, config),
        planned_steps=planned_steps,
        diverged=config.get("diverged"),
        agents=agents,
    )


def find_runs(folder: Path, columns: Collection[str] = ()) -> tuple[list[Run], list[str]]:
    """The readable runs at any depth, through links too, and what is wrong with the others."""
    runs = []
    errors = []
    seen = set()
    for top, folders, files in os.walk(folder, followlinks=True):
        if os.path.realpath(top) in seen:
            folders.clear()
            continue
        seen.add(os.path.realpath(top))
        folders[:] = sorted(set(folders) - {"wandb", "replaced"})
        if "metrics.csv" in files or {"config.json", "checkpoint.pt"} <= set(files):
            try:
                runs.append(read_run(Path(top), os.path.relpath(top, folder).strip("."), columns))
            except (UserError, OSError) as error:
                errors.append(str(error))
            except (KeyError, TypeError) as error:
                errors.append(f"{top}/config.json is not a run's settings ({error!r})")
    return runs, errors
