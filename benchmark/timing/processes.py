"""Child processes that end with all that they started, so that a hang on the GPU costs only its time limit."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from typing import Any

from benchmark.common.scripts import ROOT


class OutOfTime(Exception):
    """A process was stopped at its time limit. The message is what it had printed."""


@contextlib.contextmanager
def started(command: list[str], **options: Any) -> Iterator[subprocess.Popen]:
    """`options` are Popen's. This project can be imported in the child, whatever its folder."""
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    with subprocess.Popen(command, env=env, start_new_session=True, errors="replace", **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # it has ended already
                os.killpg(process.pid, signal.SIGKILL)


def run_to_end(command: list[str], seconds: float) -> subprocess.CompletedProcess:
    pipe = subprocess.PIPE
    with started(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as process:
        try:
            output, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired as error:
            raise OutOfTime((error.output or b"").decode(errors="replace")) from None
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def last_lines(text: str, count: int = 25) -> str:
    return "\n".join(text.strip().splitlines()[-count:])
