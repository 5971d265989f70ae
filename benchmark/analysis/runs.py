"""Find the Procgen runs in a folder and read what they stored."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark.analysis.curves import CHECKED, read_metrics

INCIDENTAL = {  # settings that do not make a run another method: the scripts' FREE_SETTINGS, the game and the seed
    *("exp_name", "torch_deterministic", "cuda", "track", "wandb_project_name", "wandb_entity", "capture_video"),
    *("run_dir", "checkpoint_interval", "total_timesteps", "bf16", "compile", "cuda_graphs", "channels_last"),
    *("uint8_frames", "pin_memory", "fused_adam", "reuse_memory", "env_threads", "env_groups", "env_id", "seed"),
}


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
        if given.get("anneal_lr"):  # the length then changes every step's learning rate
            settings["total_timesteps"] = given["total_timesteps"]
        planned = given["total_timesteps"] - given["total_timesteps"] % (given["num_envs"] * given["num_steps"])
        identity = str(given["exp_name"]), str(given["env_id"]), int(given["seed"]), str(config["device"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path / 'config.json'} is not a run's settings ({type(error).__name__}: {error})") from error
    table = read_metrics(path / "metrics.csv")
    if len(table) and (missing := [column for column in CHECKED if column not in table]):
        raise ValueError(f"{path / 'metrics.csv'} has no column {missing[0]}")
    agents = {int(n): rows[list(CHECKED)] for n, rows in table.groupby("agent")} if len(table) else {}
    return Run(path, name, *identity, settings, planned, agents)


def find_runs(folder: Path) -> tuple[list[Run], list[str]]:
    """The readable runs at any depth, and what is wrong with the others."""
    runs, errors = [], []
    for path in sorted({file.parent for file in folder.rglob("metrics.csv")} | config_folders(folder)):
        try:
            if run := read_run(path, path.name if path == folder else str(path.relative_to(folder))):
                runs.append(run)
        except ValueError as error:
            errors.append(str(error))
    return runs, errors


def config_folders(folder: Path) -> set[Path]:
    """Runs that have lost their metrics.csv. Other programs write a config.json too, hence the checkpoint."""
    return {file.parent for file in folder.rglob("config.json") if file.with_name("checkpoint.pt").exists()}
