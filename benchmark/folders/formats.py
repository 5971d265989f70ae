"""Read a run of any released format as today's. Nothing here writes a file, or runs code that a folder names.

Format 3 differs little from format 4, and the scripts read it themselves. Formats 1 and 2 are known only here.
"""

from pathlib import Path
from typing import Any

import torch

import wpo_spo
from benchmark.folders.code import releases, run_code, script_versions
from ppo_procgen import (
    OLDEST_FORMAT,
    Spaces,
    as_json,
    current_config,
    is_gymnasium,
    local_folder,
    read_checkpoint,
    require,
)

SPEED_SWITCHES = {  # of formats 1 and 2. None of them changed what a run learned
    "blocked_layout",
    "channels_last",
    "cuda_graphs",
    "env_groups",
    "env_threads",
    "fused_adam",
    "pin_memory",
    "reuse_memory",
    "uint8_frames",
}
DEFAULTS_BEFORE_FORMAT_3: dict[str, dict[str, Any]] = {
    "ppo_dualadv": {"attack_coef": 0.0, "attack_divergence": "kl", "update_order": "alternate", "train_peer": False},
    "daac": {"relu_skip": False},
}
DEFAULTS_OF_FORMAT_1 = {"encoder_init": "pytorch", "reward_gamma": 1.0}


def is_old(config: dict[str, Any]) -> bool:
    """Whether the scripts need benchmark/upgrade_run.py to open the file that this config came from."""
    return config["format_version"] < OLDEST_FORMAT


def is_on_pixels(config: dict[str, Any]) -> bool:
    """Whether it is a run of a Procgen script, and not of wpo_spo.py."""
    return "distribution_mode" in config["settings"]


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    """Any config.json, with today's settings. It keeps its format_version.

    A run of format 1 or 2 gains "old_defaults": what it began with, where today's defaults differ.
    """
    if not is_on_pixels(config):
        return config
    if not is_old(config) or "old_defaults" in config:
        return current_config(config)

    old_defaults = DEFAULTS_BEFORE_FORMAT_3.get(config["algorithm"], {}) | {"frame_max": 255}
    if config.get("first_format_version", config["format_version"]) == 1:
        old_defaults |= DEFAULTS_OF_FORMAT_1
    settings = old_defaults | {name: value for name, value in config["settings"].items() if name not in SPEED_SWITCHES}

    # These two were stored as the machine had settled them. Only what the user must have turned off stays off.
    if settings.get("bf16"):
        settings["bf16"] = None
    if settings.get("compile") or config.get("device") == "cpu":
        settings["compile"] = None

    upgraded = config | {"settings": settings, "old_defaults": old_defaults}
    if not is_gymnasium(config["settings"]["env_id"]):  # a Gymnasium env's are known only once it is made
        upgraded["spaces"] = as_json(Spaces())
    return upgraded


def script_name(run_dir: Path, config: dict[str, Any]) -> str:
    """The name that a script needs to resume this run of format 1 or 2. An edited script never gets one of ours."""
    stock = {release.script for release in releases()}
    codes = run_code(run_dir, config)
    if len(codes) == 1 and codes <= stock:
        [ours] = codes
        return config.get("script", ours)

    name = config.get("script", config["settings"]["exp_name"] + ".py")  # which is the file's name unless it was given
    return f"edited_{name}" if name in stock else name


def upgraded_agent(agent: dict[str, Any]) -> dict[str, Any]:
    if "envs" not in agent:  # a kept network
        return agent

    envs = dict(agent["envs"])
    for name, value in envs.pop("statistics").items():
        envs[name] = {"numpy": value} if torch.is_tensor(value) else value
    optimizers = [{"state": moments} for moments in agent["optimizers"]]
    return agent | {"envs": envs, "optimizers": optimizers}


def read_state(run_dir: str | Path, step: int | None = None) -> dict[str, Any]:
    """A run's checkpoint, or the networks that it kept at `step`, in today's layout. It keeps its format_version.

    Formats 1 and 2 stored no fingerprints. Those take running a network, so benchmark.folders.fingerprints adds them.
    """
    state = read_checkpoint(run_dir, step)
    whole = {"settings", "algorithm"} <= state["config"].keys() and ("agents" in state or "agent" in state)
    require(whole, f"{run_dir} has a checkpoint that is not one of ours. It is untouched.")

    config = upgraded_config(state["config"])
    if is_old(config):
        folder = local_folder(run_dir)
        config = config | {"script": script_name(folder, config), "script_versions": script_versions(folder, config)}
        config["upgraded_from"] = config["format_version"]  # until the run resumes
        state.setdefault("cpu_seconds", 0.0)
        if is_on_pixels(config):
            state["agents"] = [upgraded_agent(agent) for agent in state["agents"]]

    state["config"] = config
    return state if is_on_pixels(config) else wpo_spo.current_state(state)
