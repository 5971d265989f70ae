"""Run calls in child processes under a deadline, so that a hang or a crash on the GPU is a result."""

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any


def in_children(calls: Sequence[tuple], seconds: float | None = None) -> list[Any]:
    """The result of each (function, *args), run side by side in forks.

    A call that fails, or is not done in `seconds`, has a ChildProcessError with the cause as its result.
    """

    def work(sender: Connection, function: Callable, *args: Any) -> None:
        os.setpgid(0, 0)  # so that what it starts ends with it
        try:
            sender.send(function(*args))
        except (Exception, SystemExit) as error:
            sender.send(ChildProcessError(str(error) or type(error).__name__))

    start, children, results = time.monotonic(), [], []
    try:
        for call in calls:
            receiver, sender = multiprocessing.Pipe(duplex=False)
            child = multiprocessing.get_context("fork").Process(target=work, args=(sender, *call))
            child.start()
            sender.close()
            children.append((child, receiver))
        for _, receiver in children:
            try:
                ready = receiver.poll(None if seconds is None else max(0, start + seconds - time.monotonic()))
                results.append(receiver.recv() if ready else ChildProcessError("ran out of time"))
            except EOFError:
                results.append(ChildProcessError("the process died"))
    finally:
        for child, _ in children:
            child.kill()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)  # type: ignore[arg-type]
            child.join()
    return results
