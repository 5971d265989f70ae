"""Train several runs in one process, because most of the studies' runs are shorter than importing torch.

Each argument is one run: the path of a script with `parse_args` and `train`, then its flags, quoted as for a shell.
"""

import shlex
import signal
import sys
import traceback
from functools import cache
from pathlib import Path

from benchmark.common.scripts import import_script

load = cache(import_script)


def train_all(commands: list[str]) -> list[str]:
    """Returns the commands that failed. A failure does not stop the rest."""
    failed = []
    for command in commands:
        print(f"python {command}", flush=True)
        path, *flags = shlex.split(command)
        try:
            script = load(Path(path))
            script.train(script.parse_args(flags))
        except Exception:
            traceback.print_exc()
            failed.append(command)
    return failed


def main() -> None:
    try:
        failed = train_all(sys.argv[1:])
    except KeyboardInterrupt as stop:  # a script that has saved raises one, with the signal's number
        sys.exit(128 + (stop.args[0] if stop.args else signal.SIGINT))
    if failed:
        sys.exit("\n".join(f"failed: python {command}" for command in failed))


if __name__ == "__main__":
    main()
