"""Find the runs in a folder and read what they stored."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

import ppo_procgen
import wpo_spo
from benchmark.analysis.curves import CHECKED, REQUIRED, last_step, read_metrics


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
    planned_steps: int
    agents: dict[int, pd.DataFrame]
    """each agent's rows of metrics.csv"""
    config: dict[str, Any]
    """config.json, in today's format"""
    versions: frozenset[str]
    """a hash of each version of the script that trained it"""
    collapse: str | None = None
    """why, by the scripts' rule, a policy had collapsed at the run's end"""
    warnings: list[str] = field(default_factory=list)

    @property
    def on_pixels(self) -> bool:
        return self.config["algorithm"] != "wpo_spo"

    @property
    def stopped(self) -> bool:
        """Whether the script ended it for a collapse."""
        return bool(self.collapse and self.config["settings"].get("stop_on_collapse"))

    @property
    def started(self) -> float:
        """Formats 1 and 2 have it only in a folder's usual name."""
        stamp = self.config.get("started") or "".join(re.findall(r"__(\d{10})$", self.path.name))
        return float(stamp or (self.path / "metrics.csv").stat().st_mtime)

    @property
    def steps(self) -> int:
        return min((int(rows["global_step"].max()) for rows in self.agents.values()), default=0)


def read_run(path: Path, name: str) -> Run | None:
    """None for a folder of another program. Raises ValueError, naming the file and the cause, if it is unreadable."""
    try:
        config = json.loads((path / "config.json").read_text(encoding="utf-8-sig"))
        given, script = config["settings"], wpo_spo if config.get("algorithm") == "wpo_spo" else ppo_procgen
        if script is ppo_procgen and "distribution_mode" not in given:
            return None
        config = ppo_procgen.upgrade(config)
        given, incidental = config["settings"], script.FREE_SETTINGS - {"cost_matrix"} | {"env_id", "seed"}
        own = {"--" * (key == "algorithm") + key: value for key, value in given.items() if key not in incidental}
        settings = {"algorithm": config["algorithm"], **own, "init_from": given.get("init_from") and "another run"}
        if given.get("anneal_lr"):  # the length then changes every step's learning rate
            settings["total_timesteps"] = given["total_timesteps"]
        planned = last_step(given["total_timesteps"], given["num_envs"] * given["num_steps"])
        by_algo = given["exp_name"] == config["algorithm"] in ("wpo_spo", "wpo_spo_procgen")
        method = given["algo"].upper() if by_algo else given["exp_name"]
        identity = str(method), str(given["env_id"]), int(given["seed"]), str(config["device"])
        first = [hashlib.sha256(copy.read_bytes()).hexdigest() for copy in path.glob("script.py")]
        run = Run(path, name, *identity, settings, planned, {}, config, frozenset(config.get("script_versions", first)))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise ValueError(f"{path / 'config.json'} is not a run's settings ({type(error).__name__}: {error})") from error
    run.agents = read_agents(run)
    if run.steps < planned and (log := longer_log(path, run.steps)):
        run.agents = read_agents(run, log)
        run.warnings.append(f"The metrics.csv of {name} is cut short, so its checkpoint's log is used.")
    for rows in run.agents.values() if run.on_pixels else ():
        run.collapse = run.collapse or ppo_procgen.sign_of_collapse(rows.to_dict("records"))
    if run.collapse:
        run.warnings.append(f"{name} had collapsed at {run.steps:,} steps: {run.collapse}.")
    return run


def read_agents(run: Run, text: str | None = None) -> dict[int, pd.DataFrame]:
    table = read_metrics(
        run.path / "metrics.csv", (*CHECKED, "entropy", "elapsed_seconds") if run.on_pixels else (), text
    )
    if len(table) and (missing := [name for name in (CHECKED if run.on_pixels else REQUIRED) if name not in table]):
        raise ValueError(f"{run.path / 'metrics.csv'} has no column {missing[0]}")
    return {int(n): rows.reset_index(drop=True) for n, rows in table.groupby(table.get("agent", lambda _: 1))}


def longer_log(path: Path, steps: int) -> str | None:
    """The checkpoint's copy of metrics.csv, if it goes beyond `steps`."""
    try:
        state = ppo_procgen.read_run(path)
    except ppo_procgen.RunError:
        return None
    return state["metrics"] if state["global_step"] > steps else None


def find_runs(folder: Path) -> tuple[list[Run], list[str]]:
    """The readable runs at any depth, and what is wrong with the others."""
    runs, errors = [], []
    for path, files in walk(folder):
        gone = [path / name for name in files if "." not in name and not (path / name).exists()]
        errors += [f"{link} is a link to a folder that is gone" for link in gone]
        if "metrics.csv" in files or {"config.json", "checkpoint.pt"} <= set(files):
            try:
                runs.append(read_run(path, path.name if path == folder else str(path.relative_to(folder))))
            except ValueError as error:
                errors.append(str(error))
    return [run for run in runs if run], errors


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files, through links too, and once however many ways lead to it."""
    seen = set()
    for top, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [] if os.path.realpath(top) in seen else sorted(set(folders) - {"wandb", "replaced"})
        if os.path.realpath(top) not in seen:
            seen.add(os.path.realpath(top))
            yield Path(top), files
