"""Time training processes that take turns, an iteration each, so that they share any drift in the machine's speed."""

import contextlib
import json
import math
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmark.timing.cases import Case, Sizes
from benchmark.timing.processes import OutOfTime, last_lines, started


class RunFailed(Exception):
    """A timed process ended by itself. The message has the end of its output."""


@dataclass
class Lap:
    """One iteration, as the stopwatch reports it."""

    seconds: float
    memory: float = 0.0
    """bytes, on the GPU if it trains on one"""
    parts: dict[str, float] = field(default_factory=dict)
    """seconds in rollout, in env (which is within rollout), in solve and in update"""
    path: str = ""
    """the precision, and whether it is compiled"""
    differences: dict[str, float] = field(default_factory=dict)
    """from eager fp32, if the run was asked to compare"""


@dataclass
class Timing:
    case: Case
    sizes: Sizes
    warm_up: float
    """seconds from the launch to the end of the first iteration, which is not among the laps"""
    laps: list[Lap] = field(default_factory=list)

    @property
    def rates(self) -> list[float]:
        """Steps a second for each agent."""
        return [self.sizes.batch / lap.seconds for lap in self.laps]

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    @property
    def start_up(self) -> float:
        """Seconds for imports and compiling."""
        return self.warm_up - self.sizes.batch / self.rate

    def share(self, part: str) -> float:
        spent = sum(lap.parts.get(part, 0.0) for lap in self.laps)
        return spent / sum(lap.seconds for lap in self.laps)

    def speed_beside(self, other: "Timing") -> float:
        """The median over the turns, of this one's rate over the other's."""
        return statistics.median(ours / theirs for ours, theirs in zip(self.rates, other.rates, strict=True))


@dataclass
class Runner:
    """A process under the stopwatch."""

    label: str
    process: Any
    log: Path
    deadline: float

    def read_lap(self) -> Lap:
        seconds = None if math.isinf(self.deadline) else max(0, self.deadline - time.monotonic())
        ready, _, _ = select.select([self.process.stdout], [], [], seconds)
        if not ready:
            raise OutOfTime
        line = self.process.stdout.readline()
        if not line:
            output = last_lines(self.log.read_text(errors="replace"))
            raise RunFailed(f"{self.label} ended with status {self.process.wait()}:\n{output}")
        return Lap(**json.loads(line))

    def take_turn(self) -> Lap:
        with contextlib.suppress(BrokenPipeError):  # read_lap says why
            self.process.stdin.buffer.raw.write(b"\n")
        return self.read_lap()


@contextlib.contextmanager
def launched(case: Case, sizes: Sizes, iterations: int, deadline: float) -> Iterator[Runner]:
    command = [sys.executable, *case.command(sizes, iterations)]
    pipe = subprocess.PIPE
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        log = Path(folder, "output.txt")
        with open(log, "wb") as file, started(command, cwd=folder, stdin=pipe, stdout=pipe, stderr=file) as process:
            yield Runner(case.label, process, log, deadline)


def time_in_turns(cases: list[Case], sizes: Sizes, iterations: int, seconds: float = math.inf) -> list[Timing]:
    """Each case warms up for one iteration, and is then timed for `iterations`. Only one of them runs at a time."""
    deadline = time.monotonic() + seconds
    timings = []
    runners = []
    with contextlib.ExitStack() as stack:
        for case in cases:
            start = time.monotonic()
            runner = stack.enter_context(launched(case, sizes, iterations, deadline))
            runner.read_lap()
            runners.append(runner)
            timings.append(Timing(case, sizes, warm_up=time.monotonic() - start))

        order = list(zip(runners, timings))
        for _ in range(iterations):
            for runner, timing in order:
                timing.laps.append(runner.take_turn())
            order.reverse()  # so that a steady drift favours none
    return timings
