"""The jobs that `make gpu-check` and `make gpu-candidates` are made of.

All use PyTorch's usual cache of compiled code. So a job reuses what an earlier one compiled, a second check reaches
what the first had no time for, and the first real run starts sooner.
"""

import importlib.util
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark.common.scripts import ROOT
from benchmark.timing import cleanrl
from benchmark.timing.agreement import TOLERANCE
from benchmark.timing.cases import DEFAULT_SIZES, Case, Sizes, cleanrl_case
from benchmark.timing.machine import Machine
from benchmark.timing.processes import OutOfTime, last_lines, run_to_end
from benchmark.timing.schedule import FAILED, NOT_CHECKED, PASSED, Job, Outcome
from benchmark.timing.stopwatch import COMPARE
from benchmark.timing.turns import RunFailed, time_in_turns

REHEARSAL_SIZES = Sizes(envs=4, steps=8, minibatches=2)
CANDIDATES_TESTS = "tests/timing/test_candidates.py"
MOST_TEST_WORKERS = 8  # each holds a CUDA context


@dataclass(frozen=True)
class Checks:
    """One process runs at a time, so that a small card has room for it."""

    machine: Machine
    iterations: int

    @property
    def sizes(self) -> Sizes:
        return DEFAULT_SIZES if self.machine.gpu else REHEARSAL_SIZES

    def script(self, case: Case) -> Job:
        """That it runs, that it agrees with eager fp32, and how fast it is: one process, and so one compilation."""

        def job(seconds: float) -> Outcome:
            compared = replace(case, flags=f"{case.flags} {COMPARE}")
            [timing] = time_in_turns([compared], self.sizes, self.iterations, seconds)
            differences = timing.laps[-1].differences
            wrong = [name for name, difference in differences.items() if not difference <= TOLERANCE]  # or is NaN
            if wrong:
                return Outcome(FAILED, f"too far from eager fp32: {', '.join(wrong)}", timing=timing)
            return Outcome(PASSED, timing=timing)

        return job

    def cleanrl(self, folder: Path) -> Job:
        """It is only the yardstick, so trouble with it is no failure of ours."""

        def job(seconds: float) -> Outcome:
            deadline = time.monotonic() + seconds
            try:
                cleanrl.install(folder, min(seconds, cleanrl.INSTALL_SECONDS))
                left = deadline - time.monotonic()
                [timing] = time_in_turns([cleanrl_case(folder)], self.sizes, self.iterations, left)
            except cleanrl.NotInstalled as error:
                return Outcome(NOT_CHECKED, str(error))
            except RunFailed as error:
                return Outcome(NOT_CHECKED, "it does not run here", str(error))
            return Outcome(PASSED, timing=timing)

        return job

    def cuda_tests(self, *selection: str) -> Job:
        def job(seconds: float) -> Outcome:
            if not (ROOT / "tests").is_dir() or not importlib.util.find_spec("xdist"):
                return Outcome(NOT_CHECKED, "they need a clone of the project, and `make dev`")
            command = [sys.executable, "-u", "-m", "pytest", "-m", "cuda", "-v", "--tb=short", *selection]
            if self.machine.gpu:
                command += ["-n", str(min(MOST_TEST_WORKERS, self.machine.cores))]
            try:
                done = run_to_end(command, seconds)
            except OutOfTime as error:
                if "FAILED" not in str(error):
                    raise
                return Outcome(FAILED, "a test failed before time ran out", last_lines(str(error)))

            if done.returncode:
                return Outcome(FAILED, "see below", last_lines(done.stdout + done.stderr, 60))
            if not self.machine.gpu:
                return Outcome(NOT_CHECKED, "they need a GPU")
            return Outcome(PASSED, last_lines(done.stdout, 1).strip("= "))

        return job
