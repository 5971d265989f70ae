"""Read a run of any format as one of today's. It keeps its format_version, and nothing here writes a file."""

import ast
import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from benchmark.cli import UserError, require
from benchmark.folders.code import BLIND, RELEASES, read_source, sha256

FORMAT_VERSION = 5
TAIL_BYTES = 8192  # enough for the last two rows of a metrics.csv
FREE_FLAGS = """exp_name run_dir resume edited checkpoint_interval keep_every capture_video track wandb_project_name
wandb_entity cuda torch_deterministic bf16 compile""".split()  # they do not make a run another one
Record = dict[str, Any]
OLDER = yaml.safe_load(Path(__file__).with_name("older_settings.yaml").read_bytes())


def is_gymnasium(env_id: str) -> bool:
    return bool(re.search(r"(?i):|-v\d+$", env_id))


def logged_steps(run_dir: Path) -> int:
    """From the last whole row of metrics.csv, whose first column is global_step."""
    with contextlib.suppress(OSError, ValueError, IndexError), open(run_dir / "metrics.csv", "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - TAIL_BYTES))
        last_row = file.read().split(b"\n")[-2]
        return int(last_row.partition(b",")[0])
    return 0


def read_config(run_dir: Path) -> Record:
    path = run_dir / "config.json"
    try:
        config = current_config(run_dir, json.loads(path.read_bytes()))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or is not a run's ({error!r:.80})") from error
    return json.loads(json.dumps(config, default=repr))


def current_config(run_dir: Path, old: Record) -> Record:
    version = old["format_version"]
    require(version <= FORMAT_VERSION, f"{run_dir} has format {version}, which needs a newer release")
    if version == FORMAT_VERSION:
        return old

    config: Record = {"loss": None, "started": 0, "defaults": {}, "script_versions": [], "env_versions": [{}]} | old
    for name in ("old_defaults", "first_format_version", "upgraded_from", "env"):
        config.pop(name, None)
    settings = OLDER["added"] | OLDER["added_by_algorithm"].get(old["algorithm"], {}) | old["settings"]
    for name in ("env_options", "test_env_options"):
        settings[name] = real_options(settings.get(name, {}))
    config["settings"] = settings
    if "distribution_mode" in settings:
        config |= pixel_entries(config, old.get("old_defaults", {}))
    else:
        settings.pop("capture_video", None)

    if version < 3 and old.get("first_format_version", version) == 1:  # which kept its first script, but no hash
        copies = [*run_dir.glob("script.format[12].py"), *run_dir.glob("script.py")]
        first = sha256(read_source(copies[0])) if copies else "lost"
        config["script_versions"] = list(dict.fromkeys([first, *config["script_versions"]]))
    shipped = RELEASES.get(config["script_versions"][-1])
    config.setdefault("script", shipped or f"{settings['exp_name']}.py")
    began_before_format_3 = version < 3 or "old_defaults" in old  # when the control gave PPO's hash as its own
    if shipped == BLIND or (began_before_format_3 and settings["exp_name"] == "blind"):
        config["script"] = BLIND

    config["parent"] = find_parent(run_dir, settings["init_from"]) if settings["init_from"] else None
    log = run_dir / "log.txt"  # a sweep's, with the output of every attempt
    if log.exists() and b"training diverged" in log.read_bytes().rpartition(b"Run folder")[2]:
        config["diverged"] = logged_steps(run_dir) + settings["num_envs"] * settings["num_steps"]
    return config


def real_options(options: Record) -> Record:
    """Format 4 stored tuples, lists, dicts and infinities as text."""
    real = dict(options)
    for name, value in options.items():
        if value in ("inf", "-inf", "nan"):
            real[name] = float(value)
        elif isinstance(value, str) and value.startswith(("(", "[", "{")):
            with contextlib.suppress(ValueError, SyntaxError):
                real[name] = ast.literal_eval(value)
    return real


def pixel_entries(config: Record, old_defaults: Record) -> Record:
    """What changes in the config of a Procgen script's run."""
    settings = OLDER["added_on_pixels"] | config["settings"]
    spaces = config.get("spaces")
    if "frame_shape" in settings:  # format 3
        spaces = {name: settings[name] for name in ("frame_shape", "frame_max", "num_actions", "first_action")}
        settings["frame_max"] = old_defaults.get("frame_max")
    if config["format_version"] < 3:  # as the machine had settled them. Only what the user turned off stays off
        settings["bf16"] = None if settings["bf16"] else False
        settings["compile"] = None if settings["compile"] or config["device"] == "cpu" else False
    if settings["test_env_options"].get("num_levels"):  # such a set began at level 0
        settings["test_env_options"].setdefault("start_level", 0)

    mode = None
    if not is_gymnasium(settings["env_id"]):
        mode = settings["distribution_mode"]
        spaces = {"pixels": [64, 64, 3], "num_actions": 15}
        settings["frame_max"] = None
    limit = {"max_episode_steps": settings["max_episode_steps"]} if settings["max_episode_steps"] else {}
    test = dict(env_id=settings["env_id"], distribution_mode=mode, start_level=0, num_levels=0, options=limit)
    levels = {name: settings[name] for name in ("start_level", "num_levels") if settings["num_levels"]}
    tasks = config.get("tasks", {"train": test | levels, "test": test})
    for task in tasks.values():
        task.update(options=real_options(task["options"]), frame_max=settings["frame_max"])

    algorithm = config["algorithm"]
    if algorithm == "ppo_dualadv" and settings.get("distill_coef"):
        algorithm = "distill"
    gone = OLDER["gone_on_pixels"] + (["distill_coef", "train_peer"] if algorithm == "ppo_dualadv" else [])
    settings = {name: value for name, value in settings.items() if name not in gone}
    return {"algorithm": algorithm, "settings": settings, "tasks": tasks, "spaces": spaces}


def find_parent(run_dir: Path, init_from: str) -> Record | None:
    """Older formats kept only its path, as it was typed. It is taken to be as it was when this run began."""
    run_dir = run_dir.resolve()
    for folder in run_dir.parents:
        parent = (folder / Path(init_from).expanduser()).resolve()
        if parent != run_dir and (parent / "config.json").exists():
            return read_config(parent) | {"global_step": logged_steps(parent)}
    return None
