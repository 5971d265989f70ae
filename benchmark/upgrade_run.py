"""Convert run folders of formats 1 and 2, so that the scripts can resume them and load their policies.

Each original stays beside its converted file, as checkpoint.format2.pt. It is safe to interrupt this, and to repeat it.
Reports, sweeps and evaluate.py read old folders as they are.
"""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import tyro

from benchmark.common.flags import parse
from benchmark.folders.formats import read_state
from benchmark.folders.scripts import is_run_error, is_stock
from benchmark.folders.upgrade import upgrade
from ppo_procgen import local_folder


@dataclass
class Args:
    run_dirs: tyro.conf.Positional[list[str]]
    """the folders of the runs"""
    trust: bool = False
    """run the code that a folder names, where it is needed: a script.py with an edited network, or its env's module"""


def outcome(run_dir: Path, converted: list[Path]) -> str:
    if not converted:
        return f"{run_dir} needs no upgrade."

    files = ", ".join(str(path.relative_to(run_dir)) for path in converted)
    config = read_state(run_dir)["config"]
    if is_stock(run_dir, config):
        advice = f"It resumes with: python {config['script']} --resume {shlex.quote(str(run_dir))}"
    else:
        advice = f"An edited script trained it. To resume it, make that edit in a new copy named {config['script']}."
    return f"Upgraded {run_dir} ({files}), and kept the originals. {advice}"


def main(args: Args) -> None:
    if not args.run_dirs:
        sys.exit("error: name one or more run folders, as in: python benchmark/upgrade_run.py runs/*")

    failures = 0
    for name in args.run_dirs:
        try:
            run_dir = local_folder(name)
            print(outcome(run_dir, upgrade(run_dir, args.trust)), flush=True)
        except KeyboardInterrupt:
            sys.exit(130)
        except Exception as error:
            if not (is_run_error(error) or isinstance(error, OSError | gym.error.Error)):
                raise
            print(f"error: {error}", file=sys.stderr, flush=True)
            failures += 1
    if failures:
        sys.exit(f"error: {failures} of {len(args.run_dirs)} could not be upgraded")


if __name__ == "__main__":
    main(parse(Args, __doc__))
