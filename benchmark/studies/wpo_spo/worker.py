"""Train several runs in one process, because most of the studies' runs are shorter than importing torch.

Each argument is one run: a module with `parse_args` and `train`, then its flags, quoted as for a shell.
"""

import importlib
import shlex
import signal
import sys
import traceback

import wpo_spo


def train_all(commands: list[str]) -> list[str]:
    """Returns the commands that failed. A failure does not stop the rest."""
    failed = []
    for command in commands:
        print(f"python -m {command}", flush=True)
        name, *flags = shlex.split(command)
        try:
            script = importlib.import_module(name)
            script.train(script.parse_args(flags))
        except wpo_spo.RunError as error:
            print(f"error: {error}", flush=True)
            failed.append(command)
        except Exception:
            traceback.print_exc()
            failed.append(command)
    return failed


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, wpo_spo.interrupt)
    try:
        failed = train_all(sys.argv[1:])
    except KeyboardInterrupt as stop:
        sys.exit(128 + stop.args[0])
    if failed:
        sys.exit("\n".join(f"failed: python -m {command}" for command in failed))


if __name__ == "__main__":
    main()
