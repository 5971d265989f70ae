"""What the user asks of an evaluation: evaluate.py's flags."""

import re
from dataclasses import dataclass, field
from typing import Any

import tyro

from benchmark.common.cli import Folder, require
from benchmark.folders.code import sha256
from benchmark.folders.formats import is_gymnasium
from ppo_procgen import parse_args

LONGEST_NAME = 120  # letters; a file's name has room for 255 bytes


@dataclass
class Request:
    runs: tyro.conf.Positional[list[Folder]]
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
        if self.env_id and not is_gymnasium(self.env_id):  # a Procgen game
            self.env_id = self.env_id.lower()
            require(self.env_id != "all" and "," not in self.env_id, "--env-id takes one game here")

        self.options: dict[str, Any] = parse_args(["--test-env-options", *self.test_env_options]).test_env_options
        for name in ("start_level", "num_levels"):
            if getattr(self, name) is not None:
                require(name not in self.options, f"{name} is given twice: by its flag and in --test-env-options")
                self.options[name] = getattr(self, name)
        self.names_levels = not self.options.keys().isdisjoint(("start_level", "num_levels"))

    def suffix(self) -> str:
        """Another task or step gives the files a name of their own."""
        given = {"": self.env_id, "from": self.start_level, "levels": self.num_levels, "step": self.step}
        words = [f"{name}{value}" for name, value in given.items() if value is not None]
        words += [f"{key}={value}" for key, value in sorted(self.options.items()) if vars(self).get(key) is None]
        suffix = "".join(f"-{word}" for word in words)
        plain = re.sub(r"[^\w.=-]", "_", suffix, flags=re.ASCII)[:LONGEST_NAME]
        return suffix if plain == suffix else f"{plain}-{sha256(suffix)[:8]}"
