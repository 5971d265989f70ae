"""`make gpu-candidates`: within ten minutes, time other ways of using the GPU beside the scripts' own, on one page.

benchmark/candidates/ has them. A candidate that fails is a result, and no error. Without a GPU it rehearses on the CPU.
"""

import statistics
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark.analysis.markup import markdown_table
from benchmark.candidates.patches import STOCK_LAYERS
from benchmark.common.flags import parse
from benchmark.timing import tables
from benchmark.timing.cases import DUAL, PPO, Case
from benchmark.timing.checks import CANDIDATES_TESTS, Checks
from benchmark.timing.page import run_check, timings_of
from benchmark.timing.schedule import FAILED, NOT_CHECKED, Job, Outcomes
from benchmark.timing.turns import Timing

ITERATIONS = 10
LEAST_GAIN_OF_OUR_LAYER = 0.10  # below this, a layer of our own is not worth its code
TRIALS = [  # each script, with the candidates to try on it, the most promising first
    (Case("PPO", PPO), ["lanes", "stock-conv", "stock-pool", "graphed-update", "autotuner"]),
    (Case("Dual-agent", DUAL, agents=2), ["lanes"]),
]


@dataclass
class Args:
    out: Path = Path("results/gpu-candidates.md")
    """the page"""
    minutes: float = 9.5
    """the time for all the parts together"""


def with_candidate(case: Case, candidate: str) -> Case:
    return replace(case, label=f"{case.label} + {candidate}", launcher=("benchmark.candidates.patches", candidate))


def plan(checks: Checks) -> dict[str, Job]:
    jobs = {"CUDA tests": checks.cuda_tests(CANDIDATES_TESTS)}  # they compile nothing, so they are quick
    for own, candidates in TRIALS:
        for case in [own, *(with_candidate(own, candidate) for candidate in candidates)]:
            jobs[case.label] = checks.script(case)
    return jobs


def verdict(candidate: str, timing: Timing, own: Timing) -> str:
    """A candidate wins if three quarters of its iterations are faster than three quarters of the script's own."""
    if candidate in STOCK_LAYERS:
        gain = own.speed_beside(timing) - 1
        advice = "keep it" if gain >= LEAST_GAIN_OF_OUR_LAYER else "delete it"
        return f"{STOCK_LAYERS[candidate]} gains {gain:.1%}: {advice}"

    lower_quartile = statistics.quantiles(timing.rates)[0]
    own_upper_quartile = statistics.quantiles(own.rates)[-1]
    advice = "it wins" if lower_quartile > own_upper_quartile else "it does not win"
    return f"it gains {timing.speed_beside(own) - 1:.1%}: {advice}"


def findings(checks: Checks, outcomes: Outcomes) -> list[str]:
    timings = timings_of(outcomes)
    speeds = []
    verdicts = [["candidate", "verdict"]]
    for own, candidates in TRIALS:
        baseline = timings.get(own.label)
        if baseline:
            speeds.append(tables.row_of(baseline, baseline))
        for candidate in candidates:
            label = with_candidate(own, candidate).label
            if label in timings:
                speeds.append(tables.row_of(timings[label], baseline))

            if outcomes[label].verdict == FAILED:
                verdicts.append([label, "it failed"])
            elif checks.machine.gpu and baseline and label in timings:
                verdicts.append([label, verdict(candidate, timings[label], baseline)])
            else:
                verdicts.append([label, NOT_CHECKED])

    rule = f"Only a GPU gives a verdict. A layer of our own must gain {LEAST_GAIN_OF_OUR_LAYER:.0%} over the stock one."
    method = f"Easy starpilot without test envs: {checks.sizes}, timed for {checks.iterations} iterations."
    return ["## Verdicts", rule, markdown_table(verdicts), "## Speed", method, tables.table(speeds, "the script's own")]


def main(args: Args) -> None:
    outcomes = run_check("Candidates", plan, findings, ITERATIONS, args.minutes, args.out)
    if any(outcomes[own.label].verdict == FAILED for own, _ in TRIALS):
        sys.exit(1)


if __name__ == "__main__":
    main(parse(Args, __doc__))
