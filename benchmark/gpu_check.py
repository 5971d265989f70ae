"""`make gpu-check`: test and time this machine's GPU within ten minutes, and write a page that suits a bug report.

It needs no network. What finds no time is "not checked", which is no failure. Without a GPU it rehearses on the CPU.
"""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmark.analysis.markup import markdown_table
from benchmark.common.flags import Folder, parse
from benchmark.timing import cleanrl, tables
from benchmark.timing.cases import CLEANRL_TASK, DAAC, DUAL, PPO, README_TASK, WPO, Case
from benchmark.timing.checks import CANDIDATES_TESTS, Checks
from benchmark.timing.page import run_check, timings_of
from benchmark.timing.schedule import FAILED, NOT_CHECKED, Job, Outcomes
from benchmark.timing.turns import Timing

README = "The README's command"
TARGETS = {"PPO": 5.5, "Dual-agent": 2.0}  # steps a second for each agent, as a multiple of CleanRL's
ITERATIONS = 5
PAPER_STEPS = 50e6


@dataclass
class Args:
    out: Path = Path("results/gpu-check.md")
    """the page"""
    minutes: float = 9.5
    """the time for all the parts together"""
    peer_dir: Folder = cleanrl.FOLDER
    """where CleanRL is, or is to be installed if there is a network"""


def plan(checks: Checks, peer_dir: Path) -> dict[str, Job]:
    """The most valuable first. The CUDA tests also compare the last two scripts with eager fp32."""
    return {
        README: checks.script(Case(README, DUAL, f"{README_TASK} --alpha 1.0", agents=2)),
        "PPO": checks.script(Case("PPO", PPO)),
        cleanrl.NAME: checks.cleanrl(peer_dir),
        "Dual-agent": checks.script(Case("Dual-agent", DUAL, agents=2)),
        "CUDA tests": checks.cuda_tests("--ignore", CANDIDATES_TESTS),
        "DAAC": checks.script(Case("DAAC", DAAC)),
        "SPO": checks.script(Case("SPO", WPO, f"{CLEANRL_TASK} --algo spo")),  # that script's slowest solver
    }


def targets_table(timings: dict[str, Timing], has_gpu: bool) -> str:
    rows = [["", "target, × CleanRL", "measured", ""]]
    for name, target in TARGETS.items():
        if has_gpu and name in timings and cleanrl.NAME in timings:
            ratio = timings[name].speed_beside(timings[cleanrl.NAME])
            rows.append([name, f"{target:g}", f"{ratio:.2f}", "met" if ratio >= target else "not met"])
        else:
            rows.append([name, f"{target:g}", "–", NOT_CHECKED])
    return markdown_table(rows)


def findings(checks: Checks, outcomes: Outcomes) -> list[str]:
    timings = timings_of(outcomes)
    rows = []
    for name, timing in timings.items():
        baseline = None if name == README else timings.get(cleanrl.NAME)  # CleanRL cannot play the README's task
        rows.append(tables.row_of(timing, baseline))
    method = (
        f"{checks.sizes}, timed for {checks.iterations} iterations. The README's command trains the dual agents on hard"
        " fruitbot with 16 test envs, and the others play easy starpilot with none."
    )
    sections = ["## Speed", method, tables.table(rows, "CleanRL")]

    if checks.machine.gpu and README in timings:
        hours = PAPER_STEPS / timings[README].rate / 3600
        sections.append(f"The README's run of 50M steps would take {hours:.1f} hours here.")
    meaning = "The targets are for a GPU, and count the steps of one agent. To miss one is no failure."
    return [*sections, "## Targets", meaning, targets_table(timings, bool(checks.machine.gpu))]


def main(args: Args) -> None:
    jobs = partial(plan, peer_dir=args.peer_dir.resolve())
    outcomes = run_check("GPU check", jobs, findings, ITERATIONS, args.minutes, args.out)
    if any(outcome.verdict == FAILED for outcome in outcomes.values()):
        sys.exit(1)


if __name__ == "__main__":
    main(parse(Args, __doc__))
