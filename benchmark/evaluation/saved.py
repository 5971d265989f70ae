"""A run as the user asks to evaluate it: the flags, its checkpoint, and the script that plays it."""

import hashlib
import os
import re
import sys
import tempfile
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import packages_distributions
from operator import attrgetter
from pathlib import Path
from typing import Any

import tyro

from benchmark import ROOT
from benchmark.cli import UserError, require
from benchmark.folders import checkpoints, code, formats
from ppo_procgen import parse_args

LONGEST_NAME = 120  # letters; a file's name has room for 255 bytes
ASK = "If you trust the run, --trust runs that code."
CONVERT = "Make its edit in a copy of today's script, and run: python benchmark/upgrade_run.py RUN --edited COPY.py"


@dataclass
class Request:
    runs: tyro.conf.Positional[list[Path]]
    """run folders, or folders that hold them"""
    episodes: int = 100
    """episodes for each agent, game and condition"""
    seed: int = 0
    """picks the levels and the actions"""
    robustness: bool = False
    """also play the test levels without backgrounds, with monochrome assets, and in the other difficulty"""
    video: bool = False
    """also record an MP4 of two whole episodes side by side: a training level and a test level"""
    test_env_options: list[str] = field(default_factory=list)
    """changes to the run's test task, as in the training scripts: distribution_mode=hard use_backgrounds=False"""
    env_id: str | None = None
    """test in this game; None takes the run's"""
    start_level: int | None = None
    """the first test level; with --num-levels alone, the first after the training levels"""
    num_levels: int | None = None
    """how many test levels there are; 0, or --start-level alone, takes all from there on"""
    step: int | None = None
    """evaluate the network that --keep-every kept at this step; None takes the last"""
    trust: bool = False
    """run the code that a folder names: a script.py that is not ours, or the module of its env"""
    edited: bool = False
    """evaluate although the env's code has changed since training"""
    cuda: bool = True
    """use a GPU if there is one"""

    def __post_init__(self) -> None:
        require(self.runs, "name a run folder, or a folder that holds some")
        require(2 <= self.episodes <= 1_000_000, f"--episodes must be 2 to 1,000,000, not {self.episodes}")
        require(0 <= self.seed < 2**31, f"--seed must be 0 or more, and below 2^31, not {self.seed}")
        if self.env_id and not formats.is_gymnasium(self.env_id):
            self.env_id = self.env_id.lower()
            require(self.env_id != "all" and "," not in self.env_id, "--env-id takes one game here")
        self.options = parse_args(["--test-env-options", *self.test_env_options]).test_env_options
        for name in ("start_level", "num_levels"):
            if getattr(self, name) is not None:
                require(name not in self.options, f"{name} is given twice: by its flag and in --test-env-options")
                self.options[name] = getattr(self, name)
        self.names_levels = not self.options.keys().isdisjoint(("start_level", "num_levels"))

    def suffix(self) -> str:
        """Another task or step gives the files a name of their own."""
        given = {"": self.env_id, "from": self.start_level, "levels": self.num_levels, "step": self.step}
        suffix = "".join(f"-{name}{value}" for name, value in given.items() if value is not None)
        suffix += "".join(f"-{key}={x}" for key, x in sorted(self.options.items()) if vars(self).get(key) is None)
        plain = re.sub(r"[^\w.=-]", "_", suffix, flags=re.ASCII)[:LONGEST_NAME]
        return suffix if plain == suffix else f"{plain}-{code.sha256(suffix)[:8]}"


def require_names(owner: Any, label: str, *names: str) -> None:
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise UserError(f"evaluation needs {name}, which the run's {label} lacks") from None


def is_ours(source: str) -> bool:
    if code.sha256(source) in code.RELEASES or source in map(code.read_source, ROOT.glob("*.py")):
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
            self.state = checkpoints.read_state(folder, request.step)
        self.step: int = self.state["global_step"]
        if request.step is not None and "tasks" in self.config:  # only the last checkpoint holds more than networks
            last = SavedRun(folder, replace(request, step=None)).state["agents"]
            self.state["agents"] = [whole | kept for whole, kept in zip(last, self.state["agents"])]

    @cached_property
    def script(self) -> Any:
        """Today's, for an older run of a released script. A folder may come from anyone, so its own needs --trust."""
        package = self.config["settings"]["env_id"].rpartition(":")[0].partition(".")[0]  # module:Name-v0 imports it
        if self.request.trust:  # a copy may import modules of the user's own
            sys.path.append(os.getcwd())
        elif package not in ("", "benchmark"):
            require(package in packages_distributions(), f"its env's module, {package}, is not installed. {ASK}")
        if self.successor:
            with tempfile.TemporaryDirectory() as scratch:
                return code.import_script(code.todays_script(self.successor, Path(scratch)))

        require(self.config["format_version"] >= 4, f"its script is an edited copy too old to evaluate. {CONVERT}")
        for path in sorted(self.folder.glob("script*.py"), reverse=True):  # script.py, and then the earlier versions
            source = code.read_source(path)
            if code.sha256(source) == self.config["script_versions"][-1]:
                require(self.request.trust or is_ours(source), f"{path} is not one of this project's scripts. {ASK}")
                return code.import_script(path)
        raise UserError("its script.py is missing, or is not the version that trained it. Put that one back.")

    def check_env(self) -> None:
        """Call this once an env is made, so that its modules have been imported."""
        for module, version in self.config["env_versions"][-1].items():
            file = getattr(sys.modules.get(module), "__file__", None)
            is_same = not file or hashlib.sha256(Path(file).read_bytes()).hexdigest() == version
            require(is_same or self.request.edited, f"{file} has changed since training. Undo that, or add --edited.")
