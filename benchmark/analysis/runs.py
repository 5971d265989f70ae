"""Find the runs in a folder and read what they stored, in any released format."""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

import ppo_procgen
import wpo_spo
from benchmark.analysis.collapse import fell_from_best
from benchmark.analysis.curves import CHECKED, REQUIRED, last_step, read_metrics
from benchmark.analysis.tasks import Tasks, as_flags, read_tasks
from benchmark.folders.code import releases, run_code
from benchmark.folders.formats import is_on_pixels, upgraded_config
from benchmark.folders.scripts import is_stock, run_parts

Agents = dict[int, pd.DataFrame]
NOT_OF_THE_METHOD = {"env_id", "seed", "file_costs"}  # with the settings that may change when a run resumes
PIXEL_COLUMNS = (*CHECKED, "entropy", "elapsed_seconds")
SKIPPED_FOLDERS = {"wandb", "replaced"}
COST_FLAGS = {"wpo_spo_procgen": "cost", "wpo_spo": "cost_matrix"}  # by ALGORITHM
CHOOSES_ITS_LEVELS = "plr"  # an ALGORITHM


@dataclass
class Run:
    path: Path
    name: str
    """its path within the folder, for messages"""
    method: str
    game: str
    seed: int
    device: str
    settings: dict[str, Any]
    """those that define the method, with the algorithm"""
    tasks: Tasks
    """empty for a run of wpo_spo.py"""
    planned_steps: int
    config: dict[str, Any]
    """config.json, with today's settings"""
    code: frozenset[str]
    """each distinct code that trained it: the name of one of our unedited scripts, or else a hash"""
    agents: Agents
    """each agent's rows of metrics.csv"""
    warnings: list[str]

    @property
    def on_pixels(self) -> bool:
        return bool(self.tasks)

    @property
    def steps(self) -> int:
        return steps_of(self.agents)

    @property
    def started(self) -> float:
        """Formats 1 and 2 have it only in a folder's usual name."""
        stamp = re.search(r"__(\d{10})$", self.path.name)
        if self.config.get("started"):
            return float(self.config["started"])
        if stamp:
            return float(stamp[1])
        return (self.path / "config.json").stat().st_mtime

    @property
    def is_from_scratch(self) -> bool:
        """A run with --init-from has had more steps than it logs, so no published result is like it."""
        return not self.settings["init_from"]

    @property
    def chooses_its_levels(self) -> bool:
        """PLR replays the levels on which it errs most, so its train return is not that of the training set."""
        return self.config["algorithm"] == CHOOSES_ITS_LEVELS

    @property
    def collapse(self) -> str | None:
        """How far an agent's return fell, if one ended far below its best."""
        split = "test" if self.chooses_its_levels else "train"
        for rows in self.agents.values():
            fall = fell_from_best(rows, split)
            if fall:
                return fall
        return None


def group(runs: Iterable[Run], key: Callable[[Run], Any]) -> dict[Any, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def steps_of(agents: Agents) -> int:
    return min((int(rows["global_step"].iloc[-1]) for rows in agents.values()), default=0)


def read_run(path: Path, name: str) -> Run | None:
    """None for a folder of another program. Raises ValueError, naming the file and the cause, if it is unreadable."""
    try:
        config = json.loads((path / "config.json").read_text(encoding="utf-8-sig"))
        if not is_on_pixels(config) and config.get("algorithm") != "wpo_spo":
            return None
        config = upgraded_config(config)
        given = config["settings"]
        tasks = read_tasks(config) if is_on_pixels(config) else {}
        description = {
            "method": method_name(config),
            "game": str(given["env_id"]),
            "seed": int(given["seed"]),
            "device": str(config["device"]),
            "settings": method_settings(path, config, tasks),
            "planned_steps": last_step(given["total_timesteps"], given["num_envs"] * given["num_steps"]),
            "code": run_code(path, config),
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError, ppo_procgen.RunError) as error:
        raise ValueError(f"{path / 'config.json'} is not a run's settings ({type(error).__name__}: {error})") from error

    return with_log(path, name, config, tasks, description)


def with_log(path: Path, name: str, config: dict[str, Any], tasks: Tasks, description: dict[str, Any]) -> Run:
    """The run with its metrics.csv, or with the checkpoint's copy of that if the copy goes further."""
    agents = read_agents(path, bool(tasks))
    warnings = []
    if steps_of(agents) < description["planned_steps"]:
        state = saved_state(path)
        if state.get("global_step", 0) > steps_of(agents):
            agents = read_agents(path, bool(tasks), state["metrics"])
            warnings.append(f"The metrics.csv of {name} is cut short, so its checkpoint's log is used.")
    return Run(path, name, config=config, tasks=tasks, agents=agents, warnings=warnings, **description)


def method_name(config: dict[str, Any]) -> str:
    """--exp-name. The two WPO scripts each hold three methods, so under the script's own name it is --algo."""
    name = str(config["settings"]["exp_name"])
    if name == config["algorithm"] and name in ("wpo_spo", "wpo_spo_procgen"):
        return config["settings"]["algo"].upper()
    return name


def method_settings(path: Path, config: dict[str, Any], tasks: Tasks) -> dict[str, Any]:
    """The settings in which two runs must agree to be seeds of one method."""
    given = config["settings"]
    script = ppo_procgen if tasks else wpo_spo
    settings = {"algorithm": config["algorithm"]}
    for name, value in given.items():
        if name == "algorithm":  # a copy's own flag
            settings["--algorithm"] = value
        elif name not in script.FREE_SETTINGS | NOT_OF_THE_METHOD:
            settings[name] = value

    if tasks:
        settings.pop("max_episode_steps", None)  # it is among the task's options
        settings |= as_flags(tasks)
    settings["init_from"] = "another run" if given.get("init_from") else None
    if given.get("anneal_lr"):  # the length then changes every step's learning rate
        settings["total_timesteps"] = given["total_timesteps"]
    return settings | cost_setting(path, config) | env_code_setting(path, config)


def env_code_setting(path: Path, config: dict[str, Any]) -> dict[str, Any]:
    """A copy that edits the code of its envs may play another task than it stores, so only its like are its seeds."""
    if is_stock(path, config):
        return {}
    released = {release.envs for release in releases()}
    edited = sorted(filter(None, run_parts(path, config, "envs") - released))
    return {"env_code": f"edited#{edited[0][:8]}"} if edited else {}


def cost_setting(path: Path, config: dict[str, Any]) -> dict[str, Any]:
    """WPO's cost file counts by the numbers that it held when the run read it, and not by its name."""
    given = config["settings"]
    flag = COST_FLAGS.get(config["algorithm"])
    if flag is None:
        return {}

    matrices = list((given.get("file_costs") or {}).values())
    if not matrices and given.get("cost_matrix"):  # before format 4, wpo_spo.py kept them only among its weights
        weights = saved_state(path).get("agent", {})
        matrices = [weight.tolist() for name, weight in weights.items() if name.endswith("cost")]
    return {flag: cost_name(matrices) if matrices else given.get(flag)}


def cost_name(matrices: list) -> str:
    return "file#" + hashlib.sha256(json.dumps(matrices).encode()).hexdigest()[:8]


def saved_state(path: Path) -> dict[str, Any]:
    """The checkpoint, or nothing. A report can do without one."""
    try:
        return ppo_procgen.read_checkpoint(path)
    except ppo_procgen.RunError:
        return {}


def read_agents(path: Path, on_pixels: bool, text: str | None = None) -> Agents:
    table = read_metrics(path / "metrics.csv", PIXEL_COLUMNS if on_pixels else (), text)
    if table.empty:
        return {}
    needed = CHECKED if on_pixels else REQUIRED
    for name in needed:
        if name not in table:
            raise ValueError(f"{path / 'metrics.csv'} has no column {name}")

    if "agent" not in table:
        return {1: table}
    return {int(agent): rows.reset_index(drop=True) for agent, rows in table.groupby("agent")}


def find_runs(folder: Path) -> tuple[list[Run], list[str]]:
    """The readable runs at any depth, and what is wrong with the others."""
    runs = []
    errors = []
    for path, files in walk(folder):
        for name in files:
            if "." not in name and not (path / name).exists():
                errors.append(f"{path / name} is a link to a folder that is gone")

        if "metrics.csv" in files or {"config.json", "checkpoint.pt"} <= set(files):
            name = path.name if path == folder else str(path.relative_to(folder))
            try:
                runs.append(read_run(path, name))
            except ValueError as error:
                errors.append(str(error))
    return [run for run in runs if run], errors


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files, through links too, and once however many ways lead to it."""
    seen = set()
    for top, folders, files in os.walk(folder, followlinks=True):
        place = os.path.realpath(top)
        if place in seen:
            folders.clear()
            continue
        seen.add(place)
        folders[:] = sorted(set(folders) - SKIPPED_FOLDERS)
        yield Path(top), files
