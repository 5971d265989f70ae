"""CleanRL's ppo_procgen.py, which our scripts are timed beside.

To install it for a machine that has no network: python -m benchmark.timing.cleanrl
"""

import contextlib
import sys
from pathlib import Path

from benchmark.common.scripts import ROOT
from benchmark.timing.processes import OutOfTime, run_to_end

NAME = "CleanRL 1.2.0"
PACKAGES = ("cleanrl==1.2.0", "gym==0.23.1", "setuptools")  # it needs that gym, so it has a folder of its own
FOLDER = ROOT / "results" / "cleanrl"
INSTALL_SECONDS = 45


class NotInstalled(Exception):
    """CleanRL is not there, and could not be fetched."""


def script_in(folder: Path) -> Path:
    return folder / "cleanrl" / "ppo_procgen.py"


def install(folder: Path, seconds: float = INSTALL_SECONDS) -> None:
    """Unless it is there already. Without a network, this gives up within seconds."""
    if script_in(folder).exists():
        return
    options = ["--quiet", "--no-deps", "--ignore-requires-python", "--retries", "0", "--timeout", "10"]
    with contextlib.suppress(OutOfTime):
        run_to_end([sys.executable, "-m", "pip", "install", *options, "--target", str(folder), *PACKAGES], seconds)
    if not script_in(folder).exists():
        fix = f"Where there is a network, `python -m benchmark.timing.cleanrl` installs it in {FOLDER}"
        raise NotInstalled(f"{NAME} is not in {folder}, and pip could not fetch it. {fix}.")


if __name__ == "__main__":
    try:
        install(FOLDER, seconds=600)
    except NotInstalled as error:
        sys.exit(f"error: {error}")
    print(f"{NAME} is in {FOLDER}")
