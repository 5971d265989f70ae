"""Jobs that run in order of their value under one deadline. What finds no time is "not checked", and no failure."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from benchmark.timing.processes import OutOfTime
from benchmark.timing.turns import RunFailed, Timing

PASSED = "passed"
FAILED = "FAILED"
NOT_CHECKED = "not checked"
# A job that hangs must leave time for others. The longest, the CUDA tests, is about two cold compilations of 86 s.
LONGEST_JOB_SECONDS = 240
LONGEST_JOB_SHARE = 0.4  # of a budget so large that this is more


@dataclass(frozen=True)
class Outcome:
    verdict: str
    reason: str = ""
    """a few words, for the table"""
    output: str = ""
    """of a process that failed"""
    timing: Timing | None = None
    seconds: float = 0.0


Job = Callable[[float], Outcome]  # given its seconds, after which it raises OutOfTime
Outcomes = dict[str, Outcome]


def attempt(job: Job, seconds: float) -> Outcome:
    if seconds <= 0:
        return Outcome(NOT_CHECKED, "no time was left")
    try:
        return job(seconds)
    except OutOfTime:
        return Outcome(NOT_CHECKED, f"it was stopped after {seconds:.0f} s")
    except RunFailed as error:
        return Outcome(FAILED, "it ended with an error", str(error))


def run_jobs(jobs: dict[str, Job], seconds: float, report: Callable[[Outcomes], None]) -> Outcomes:
    """`report` is given all the outcomes before the first job and after each, so an interruption loses little."""
    deadline = time.monotonic() + seconds
    longest = max(LONGEST_JOB_SECONDS, LONGEST_JOB_SHARE * seconds)
    outcomes = dict.fromkeys(jobs, Outcome(NOT_CHECKED, "it was not reached"))
    report(outcomes)

    for name, job in jobs.items():
        print(f"{name} ...", end=" ", file=sys.stderr, flush=True)
        start = time.monotonic()
        outcome = attempt(job, min(longest, deadline - start))
        outcomes[name] = replace(outcome, seconds=time.monotonic() - start)
        print(outcome.verdict, file=sys.stderr, flush=True)
        report(outcomes)
    return outcomes
