"""CleanRL's ppo_procgen.py, which our scripts are timed beside. To install it: python -m benchmark.timing.cleanrl"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmark import ROOT

PACKAGES = ("cleanrl==1.2.0", "gym==0.23.1", "setuptools")  # it needs that gym, so it has a folder of its own
FOLDER = ROOT / "results" / "cleanrl"
MISSING = "pip could not fetch CleanRL. Where there is a network, run: python -m benchmark.timing.cleanrl"
LAUNCHER = """
import runpy, sys
sys.path.insert(0, sys.argv.pop(1))
import setuptools  # gives Python 3.12 the distutils that CleanRL imports
runpy.run_module("cleanrl.ppo_procgen", run_name="__main__")
"""


def install(folder: Path) -> bool:
    """Whether CleanRL is in the folder, after fetching it if need be. Without a network, pip gives up in seconds."""
    script = folder / "cleanrl" / "ppo_procgen.py"
    if not script.exists():
        options = ["--quiet", "--no-deps", "--ignore-requires-python", "--retries", "0", "--timeout", "10"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", str(folder), *PACKAGES])
    return script.exists()


def iteration_seconds(folder: Path) -> np.ndarray:
    """Of the run that it made in this folder, by the clock of its log, since its own SPS includes the warm-up."""
    [run_dir] = folder.glob("runs/*")
    events = EventAccumulator(str(run_dir)).Reload().Scalars("charts/SPS")
    return np.diff([event.wall_time for event in events])


if __name__ == "__main__":
    sys.exit(0 if install(FOLDER) else f"error: {MISSING}")
