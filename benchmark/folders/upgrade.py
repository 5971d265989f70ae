"""Convert a run folder of format 1 or 2 into one that the scripts open.

Each file is copied before it is replaced, and each is replaced in one step. So whenever this is interrupted, every
file is whole, and running it again does the rest.
"""

import json
from pathlib import Path
from typing import Any

from benchmark.folders.fingerprints import with_our_fingerprints, with_own_fingerprints
from benchmark.folders.formats import is_old, read_state
from benchmark.folders.scripts import ASK, is_run_error, own_script, require_installed_envs
from ppo_procgen import OLDEST_FORMAT, RunError, locked, require, unused_name, write_atomically


def checkpoint_files(run_dir: Path) -> dict[Path, int | None]:
    """Each kept network with its step, and then the checkpoint, by which the scripts judge the folder."""
    kept = sorted(path for path in run_dir.glob("networks/*.pt") if path.stem.isdecimal())
    return {path: int(path.stem) for path in kept} | {run_dir / "checkpoint.pt": None}


def with_fingerprints(run_dir: Path, state: dict[str, Any], trust: bool) -> dict[str, Any]:
    if not trust:
        require_installed_envs(state["config"])
    try:
        return with_our_fingerprints(run_dir, state)
    except Exception as error:
        if not is_run_error(error):
            raise
        if not trust:
            raise RunError(f"only its own script can convert {run_dir} ({error}). {ASK}") from error
    return with_own_fingerprints(own_script(run_dir, state["config"]), state)


def keep_original(path: Path, version: int) -> None:
    """As checkpoint.format2.pt, for example."""
    data = path.read_bytes()
    original = path.with_stem(f"{path.stem}.format{version}")
    if not original.exists():
        write_atomically(original, data)
    elif original.read_bytes() != data:  # the user went back to it, and trained on with the old script
        write_atomically(unused_name(original), data)


def write_config(run_dir: Path, config: dict[str, Any]) -> None:
    path = run_dir / "config.json"
    data = json.dumps(config, indent=2).encode() + b"\n"
    if path.exists() and path.read_bytes() != data:
        keep_original(path, config["upgraded_from"])
    write_atomically(path, data)


def upgrade(run_dir: Path, trust: bool = False) -> list[Path]:
    """Returns the files that it converted, which are none for a folder that the scripts open already."""
    require((run_dir / "checkpoint.pt").is_file(), f"{run_dir} has no checkpoint.pt. Name the folder of one run.")
    with locked(run_dir):
        states = {path: read_state(run_dir, step) for path, step in checkpoint_files(run_dir).items()}
        old = {path: state for path, state in states.items() if is_old(state["config"])}
        converted = {path: with_fingerprints(run_dir, state, trust) for path, state in old.items()}

        for path, state in converted.items():  # only now, so that a run that is refused stays as it was
            config = state["config"] | {"format_version": OLDEST_FORMAT}
            keep_original(path, config["upgraded_from"])
            if path.name == "checkpoint.pt":
                write_config(run_dir, config)
            write_atomically(path, state | {"config": config})
    return list(converted)
