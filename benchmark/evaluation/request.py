"""What the user asks of an evaluation: evaluate.py's flags."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from benchmark.folders.syntax import sha256
from ppo_procgen import Options, require, tidy_env_id

MOST_EPISODES = 1_000_000
LONGEST_NAME = 120  # letters; a file's name has room for 255 bytes


@dataclass
class Request:
    run_dir: tyro.conf.Positional[Path]
    """a run folder of any of the scripts"""
    episodes: int = 100
    """episodes for each agent on the training task, and as many on the test task"""
    seed: int = 0
    """picks the levels and the actions"""
    video: bool = False
    """also record an MP4 of two whole episodes side by side: a training level and an unseen one"""
    test_env_options: Options = field(default_factory=dict)
    """changes to the run's test task, as in the training scripts: distribution_mode=hard use_backgrounds=False"""
    env_id: str | None = None
    """test in this game; None takes the run's"""
    start_level: int | None = None
    """the first test level; with --num-levels alone it is 0"""
    num_levels: int | None = None
    """how many test levels there are; 0, or --start-level alone, takes all from there on"""
    step: int | None = None
    """evaluate the network that --keep-every kept at this step; None takes the last"""
    trust: bool = False
    """run the code that the folder names: an edited script.py, or the module of its env"""

    def check(self) -> None:
        require(2 <= self.episodes <= MOST_EPISODES, f"--episodes must be 2 to {MOST_EPISODES:,}, not {self.episodes}")
        for name in ("seed", "start_level", "num_levels", "step"):
            require((getattr(self, name) or 0) >= 0, f"--{name.replace('_', '-')} must be 0 or more")
        twice = {key.lower() for key in self.test_env_options} & self.levels().keys()
        require(not twice, "give the test levels by --start-level and --num-levels or by --test-env-options, not both")

    def levels(self) -> Options:
        if self.start_level is None and self.num_levels is None:
            return {}
        return {"start_level": self.start_level or 0, "num_levels": self.num_levels or 0}

    def test_env_id(self) -> str | None:
        return tidy_env_id(self.env_id) if self.env_id else None

    def file_stem(self) -> str:
        """Another task or step gives the files a name of their own, which the report passes over."""
        given = {"": self.test_env_id(), "from": self.start_level, "levels": self.num_levels, "step": self.step}
        words = [re.sub(r"[^\w.-]", "_", f"{name}{value}") for name, value in given.items() if value is not None]
        words += [f"{key}={value}" for key, value in sorted(self.test_env_options.items())]

        stem = "-".join(["evaluation", *words])
        plain = re.sub(r"[^\w.=-]", "_", stem, flags=re.ASCII)[:LONGEST_NAME]
        return stem if plain == stem else f"{plain}-{sha256(stem)[:8]}"
