"""The script that a run's network and envs come from: one of ours where that is the same, or else the run's own.

A run folder may come from anyone, so its code runs only when the user trusts it.
"""

import importlib
import importlib.metadata
import os
import sys
import tempfile
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from benchmark.common.scripts import ROOT, import_script
from benchmark.folders.code import BLIND, find_source, released_as, releases, run_code, script_versions, stock_name
from benchmark.folders.syntax import part_ids
from benchmark.recipes.build import RECIPES, script_name, script_source
from ppo_procgen import RunError, require

Part = Literal["envs", "network"]
SCRIPTS = {
    "ppo": "ppo_procgen.py",
    "ppo_dualadv": "ppo_dualadv_procgen.py",
    "daac": "daac_procgen.py",
    "wpo_spo_procgen": "wpo_spo_procgen.py",
    "wpo_spo": "wpo_spo.py",
}
ASK = "If you trust the run, --trust runs that code."


def is_run_error(error: BaseException) -> bool:
    """Each script has a class of its own."""
    return type(error).__name__ == "RunError"


def written_format(config: dict[str, Any]) -> int:
    """The format of the script that wrote the checkpoint, whatever it has been converted to since."""
    return config.get("upgraded_from", config["format_version"])


def last_versions(run_dir: Path, config: dict[str, Any]) -> list[str]:
    """The hash of the script that wrote the checkpoint. Format 2 sorted the hashes, so there it may be any of them."""
    versions = script_versions(run_dir, config)
    return versions if written_format(config) < 3 else versions[-1:]


def part_of(run_dir: Path, version: str, part: Part) -> str | None:
    """The id of that part of the script with this hash. None if the script is lost."""
    release = released_as(version)
    if release:
        return getattr(release, part)
    source = find_source(run_dir, version)
    return getattr(part_ids(source), part) if source else None


def run_parts(run_dir: Path, config: dict[str, Any], part: Part) -> set[str | None]:
    return {part_of(run_dir, version, part) for version in last_versions(run_dir, config)}


def script_part(script: Any, part: Part) -> str:
    """The blind control's are those of the script that it wraps."""
    source = script.SOURCE
    if stock_name(source) == BLIND:
        source = import_ours(SCRIPTS["ppo"]).SOURCE
    return getattr(part_ids(source), part)


def can_stand_in(script: Any, run_dir: Path, config: dict[str, Any], part: Part) -> bool:
    """Whether that part is a release's, both in the run and in our script, which the user may have edited since."""
    released = {getattr(release, part) for release in releases() if release.script != BLIND}  # which has no such parts
    run_is_released = is_stock(run_dir, config) or run_parts(run_dir, config, part) <= released
    return run_is_released and script_part(script, part) in released


def last_code(run_dir: Path, config: dict[str, Any]) -> frozenset[str]:
    return run_code(run_dir, config | {"script_versions": last_versions(run_dir, config)})


def is_stock(run_dir: Path, config: dict[str, Any]) -> bool:
    """Whether an unedited script of ours wrote the checkpoint."""
    return last_code(run_dir, config) <= {release.script for release in releases()}


def import_source(source: str, name: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, Path(name).name)
        path.write_bytes(source.encode())
        script = import_script(path)
    script.SOURCE = source  # which formats 1 and 2 did not keep
    return script


@cache
def import_ours(name: str) -> Any:
    """A script, a recipe's script or the blind control, by its file name."""
    if name == BLIND:
        return import_script(ROOT / "benchmark" / "sweeps" / BLIND).ppo
    if name in SCRIPTS.values():
        return importlib.import_module(Path(name).stem)
    [method] = [method for method in RECIPES if script_name(method) == name]
    return import_source(script_source(method), name)


def our_script(run_dir: Path, config: dict[str, Any]) -> Any:
    """Ours for the run's algorithm. For a copy that has a name of its own, ours with the same network."""
    if BLIND in last_code(run_dir, config):
        return import_ours(BLIND)

    names = SCRIPTS | {method.replace("-", "_"): script_name(method) for method in RECIPES}
    if config["algorithm"] in names:
        return import_ours(names[config["algorithm"]])

    networks = run_parts(run_dir, config, "network")
    alike = [release.script for release in releases() if {release.network} == networks]
    alike = [name for name in alike if name in names.values()]
    require(alike, f"it is a run of {config['algorithm']}, with a network of its own")
    return import_ours(alike[0])


def own_script(run_dir: Path, config: dict[str, Any]) -> Any:
    """The script that wrote the checkpoint, imported. This runs the folder's code."""
    versions = last_versions(run_dir, config)
    unsure = f"{len(versions)} versions of a script trained this run, and its format does not say which was last"
    require(len(versions) == 1, f"{unsure}. Resume it with that one.")
    source = find_source(run_dir, versions[0])
    if source is None:
        raise RunError(f"{run_dir} has lost the script that trained it. Put that back as script.py.")

    if os.getcwd() not in sys.path:  # for modules of the user's own
        sys.path.append(os.getcwd())
    try:
        return import_source(source, config["script"])
    except ImportError as error:
        raise RunError(f"the script of {run_dir} cannot be imported here: {error}") from error


def own_args(script: Any, state: dict[str, Any]) -> Any:
    """The run's settings as the Args of its own script, of any format, for eager fp32 on the CPU."""
    config = state["config"]
    settings = config["settings"] | {"bf16": False, "compile": False}
    if written_format(config) == 3:  # which kept the env's spaces among the settings
        settings |= config.get("spaces", {})
    known = {flag.name for flag in fields(script.Args)}
    settings = {name: value for name, value in settings.items() if name in known}
    if written_format(config) < 3:
        return TypeAdapter(script.Args).validate_python(settings)

    args = script.restored(settings)
    vars(args).update(script.restore(None, state.get("annealed", {}), "cpu"))
    return args


def require_installed_envs(config: dict[str, Any]) -> None:
    """An env id such as module:Name-v0 imports that module, which may have come with the folder."""
    for task in (config["settings"], *config.get("tasks", {}).values()):
        module = task["env_id"].strip().rpartition(":")[0]
        package = module.partition(".")[0]
        if module and module not in sys.modules and package != "benchmark":
            problem = f"the run's env comes from the module {module}, which is not an installed package"
            require(package in importlib.metadata.packages_distributions(), f"{problem}. {ASK}")
