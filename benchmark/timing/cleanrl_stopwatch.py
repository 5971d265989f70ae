"""The stopwatch around CleanRL's script: python -m benchmark.timing.cleanrl_stopwatch SCRIPT FLAGS..."""

import runpy
import sys
from pathlib import Path

from benchmark.timing.stopwatch import Stopwatch


def time_cleanrl(script: str, flags: list[str]) -> None:
    """An iteration ends as the script prints its speed."""
    sys.path.insert(0, str(Path(script).parents[1]))  # where its own release of gym is
    import setuptools  # noqa: F401  (it gives Python 3.12 the distutils that CleanRL imports)

    watch = Stopwatch()

    def lap_on_print(*words: object) -> None:
        if words[:1] == ("SPS:",):
            watch.lap(path="fp32, not compiled")

    sys.argv = [script, *flags]
    runpy.run_path(script, {"print": lap_on_print}, run_name="__main__")


if __name__ == "__main__":
    time_cleanrl(sys.argv[1], sys.argv[2:])
