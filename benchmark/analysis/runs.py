"""Find the Procgen runs in a folder and read what they stored."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark.analysis.curves import CHECKED, last_step, read_metrics

INCIDENTAL = {  # settings that do not make a run another method: the scripts' FREE_SETTINGS, the game and the seed
    *("exp_name", "torch_deterministic", "cuda", "track", "wandb_project_name", "wandb_entity", "capture_video"),
    *("run_dir", "checkpoint_interval", "total_timesteps", "bf16", "compile", "cuda_graphs", "channels_last"),
    *("uint8_frames", "pin_memory", "fused_adam", "reuse_memory", "env_threads", "env_groups", "env_id", "seed"),
    *("blocked_layout", "resume", "keep_every"),
}
FORMAT_1_SETTINGS = {"encoder_init": "pytorch", "reward_gamma": 1.0}  # what runs had before these flags existed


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
    defaults: dict[str, Any] = field(default_factory=dict)
    """of its script's flags; format 1 has no record of these, of the loss or of the script's name"""
    loss: str | None = None
    script: str | None = None
    versions: frozenset[str] = frozenset()
    """a hash of each version of the script that trained it"""
    warnings: list[str] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return min((int(rows["global_step"].max()) for rows in self.agents.values()), default=0)


def read_run(path: Path, name: str) -> Run | None:
    """None for a run that is not on Procgen. Raises ValueError, naming the file and the cause, if it is unreadable."""
    try:
        config = json.loads((path / "config.json").read_text(encoding="utf-8-sig"))
        given = config["settings"]
        if "distribution_mode" not in given:
            return None
        settings = {"algorithm": config["algorithm"]} | {k: v for k, v in given.items() if k not in INCIDENTAL}
        settings |= {key: old for key, old in FORMAT_1_SETTINGS.items() if key not in given}
        settings["init_from"] = "another run" if given.get("init_from") else None  # each seed has its own
        if given.get("anneal_lr"):  # the length then changes every step's learning rate
            settings["total_timesteps"] = given["total_timesteps"]
        planned = last_step(given["total_timesteps"], given["num_envs"] * given["num_steps"])
        identity = str(given["exp_name"]), str(given["env_id"]), int(given["seed"]), str(config["device"])
        versions = {hashlib.sha256(copy.read_bytes()).hexdigest() for copy in path.glob("script.py")}
        origin = dict(config.get("defaults", {})), config.get("loss"), config.get("script")
        versions |= set(config.get("script_versions", []))
    except (OSError, ValueError, KeyError, TypeError, ZeroDivisionError) as error:
        raise ValueError(f"{path / 'config.json'} is not a run's settings ({type(error).__name__}: {error})") from error
    run = Run(path, name, *identity, settings, planned, read_agents(path), *origin, frozenset(versions))
    if run.steps < planned and (log := longer_log(path, run.steps)):
        run.agents = read_agents(path, log)
        run.warnings.append(f"The metrics.csv of {name} is cut short, so its checkpoint's log is used.")
    return run


def read_agents(path: Path, text: str | None = None) -> dict[int, pd.DataFrame]:
    table = read_metrics(path / "metrics.csv", CHECKED, text)
    if len(table) and (missing := [column for column in CHECKED if column not in table]):
        raise ValueError(f"{path / 'metrics.csv'} has no column {missing[0]}")
    return {int(n): rows.reset_index(drop=True) for n, rows in table.groupby("agent")} if len(table) else {}


def longer_log(path: Path, steps: int) -> str | None:
    """The checkpoint's copy of metrics.csv, if it goes beyond `steps`."""
    if not (path / "checkpoint.pt").exists():
        return None
    from ppo_procgen import RunError, read_checkpoint  # slow to import, and finished runs do not need it

    try:
        state = read_checkpoint(path / "checkpoint.pt")
    except RunError:
        return None
    return state["metrics"] if state["global_step"] > steps else None


def find_runs(folder: Path) -> tuple[list[Run], list[str]]:
    """The readable runs at any depth, and what is wrong with the others."""
    runs, errors = [], []
    for path in sorted({path for path, files in walk(folder) if "metrics.csv" in files} | config_folders(folder)):
        try:
            if run := read_run(path, path.name if path == folder else str(path.relative_to(folder))):
                runs.append(run)
        except ValueError as error:
            errors.append(str(error))
    links = [path / name for path, files in walk(folder) for name in files if "." not in name]
    return runs, errors + [f"{link} is a link to a folder that is gone" for link in links if not link.exists()]


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files, through links too, and once however many ways lead to it."""
    seen = set()
    for top, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [] if os.path.realpath(top) in seen else sorted(set(folders) - {"wandb"})
        if os.path.realpath(top) not in seen:
            seen.add(os.path.realpath(top))
            yield Path(top), files


def config_folders(folder: Path) -> set[Path]:
    """Runs that have lost their metrics.csv. Other programs write a config.json too, hence the checkpoint."""
    return {path for path, files in walk(folder) if {"config.json", "checkpoint.pt"} <= set(files)}
