"""A run's checkpoint, and the script that plays it. A folder may come from anyone, so its own code needs --trust."""

import hashlib
import os
import sys
import tempfile
from dataclasses import replace
from functools import cached_property
from importlib.metadata import packages_distributions
from operator import attrgetter
from pathlib import Path
from typing import Any

from benchmark.common.cli import UserError, require
from benchmark.common.scripts import ROOT, import_script
from benchmark.evaluation.request import Request
from benchmark.folders import checkpoints, code, formats

ASK = "If you trust the run, --trust runs that code."


def require_names(owner: Any, label: str, *names: str) -> None:
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise UserError(f"evaluation needs {name}, which the run's {label} lacks") from None


def is_ours(source: str) -> bool:
    if code.shipped_name(code.sha256(source)) or source in map(code.read_source, ROOT.glob("*.py")):
        return True
    return source in map(code.todays_source, code.OURS)


class SavedRun:
    def __init__(self, folder: Path, request: Request) -> None:
        self.folder = folder
        self.request = request
        self.state = checkpoints.load(folder, request.step)
        self.config = formats.current_config(folder, self.state["config"])
        is_old = self.config["format_version"] < formats.FORMAT_VERSION
        self.successor = code.successor(self.config) if is_old else None

        if self.successor:  # any other run is played by its own script, which reads its own format
            self.state = formats.read_state(folder, request.step)
        self.step: int = self.state["global_step"]
        if request.step is not None and "tasks" in self.config:  # only the last checkpoint holds more than networks
            last = SavedRun(folder, replace(request, step=None)).state["agents"]
            self.state["agents"] = [whole | kept for whole, kept in zip(last, self.state["agents"])]

    @cached_property
    def script(self) -> Any:
        """Today's, for an older run of a released script. Otherwise the very version that trained the run."""
        package = self.config["settings"]["env_id"].rpartition(":")[0].partition(".")[0]  # module:Name-v0 imports it
        if package not in ("", "benchmark") and not self.request.trust:
            require(package in packages_distributions(), f"its env's module, {package}, is not installed. {ASK}")
        if self.request.trust:  # a copy may import modules of the user's own
            sys.path.append(os.getcwd())
        if not self.successor:
            return import_script(self.own_script())
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, self.successor)
            path.write_bytes(code.todays_source(self.successor).encode())
            return import_script(path)

    def own_script(self) -> Path:
        fix = "Make its edit in a copy of today's script, and run: python benchmark/upgrade_run.py RUN --edited COPY.py"
        require(self.config["format_version"] >= 4, f"its script is an edited copy too old to have prepare(). {fix}")
        paths = [self.folder / "script.py"]
        if self.request.step is not None:  # an earlier version may have trained that network
            paths += self.folder.glob("script.*.py")
        for path in filter(Path.exists, paths):
            source = code.read_source(path)
            if code.sha256(source) == self.config["script_versions"][-1]:
                require(self.request.trust or is_ours(source), f"{path} is not one of this project's scripts. {ASK}")
                return path
        raise UserError(f"{paths[0]} is missing, or is not the version that trained this run. Put that one back.")

    def check_env(self) -> None:
        """Call this once an env is made, so that its modules have been imported."""
        for module, version in self.config["env_versions"][-1].items():
            file = getattr(sys.modules.get(module), "__file__", None)
            is_same = not file or hashlib.sha256(Path(file).read_bytes()).hexdigest() == version
            require(is_same or self.request.edited, f"{file} has changed since training. Undo that, or add --edited.")
