"""The Markdown page of a check, which is written anew after each of its jobs."""

import sys
import textwrap
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from benchmark.analysis.markup import markdown, markdown_table
from benchmark.timing.agreement import TOLERANCE
from benchmark.timing.checks import Checks
from benchmark.timing.machine import Machine, this_machine
from benchmark.timing.schedule import Job, Outcomes, run_jobs
from benchmark.timing.turns import Timing

MOST_MINUTES = 24 * 60
Findings = Callable[[Checks, Outcomes], list[str]]  # a command's own sections


def timings_of(outcomes: Outcomes) -> dict[str, Timing]:
    return {name: outcome.timing for name, outcome in outcomes.items() if outcome.timing}


def machine_section(machine: Machine) -> list[str]:
    rows = [[name.replace("_", " "), str(value)] for name, value in asdict(machine).items() if value]
    return ["## Machine", markdown_table([["", ""], *rows])]


def verdicts_table(outcomes: Outcomes) -> str:
    rows = [["part", "result", "", "seconds"]]
    for name, outcome in outcomes.items():
        rows.append([name, outcome.verdict, outcome.reason, f"{outcome.seconds:.0f}"])
    return markdown_table(rows)


def agreement_section(outcomes: Outcomes) -> list[str]:
    rows = [["part", "path", "what", "difference"]]
    for name, timing in timings_of(outcomes).items():
        lap = timing.laps[-1]
        rows += [[name, lap.path, what, f"{difference:.4f}"] for what, difference in lap.differences.items()]
    meaning = f"Each difference is a share of the norm of eager fp32's result, and may be at most {TOLERANCE}."
    return ["## Agreement with eager fp32", meaning, markdown_table(rows)]


def output_sections(outcomes: Outcomes) -> list[str]:
    sections = []
    for name, outcome in outcomes.items():
        if outcome.output:
            sections += [f"## {markdown(name)}: output", textwrap.indent(outcome.output, "    ")]
    return sections


def write_page(path: Path, sections: list[str]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    except OSError as error:
        sys.exit(f"error: cannot write --out {path}: {error}")


def run_check(
    title: str, plan: Callable[[Checks], dict[str, Job]], findings: Findings, iterations: int, minutes: float, out: Path
) -> Outcomes:
    """Run the plan's jobs, and keep the page at `out` up to date. A machine that cannot train ends the process."""
    if not 0 < minutes <= MOST_MINUTES:
        sys.exit(f"error: --minutes must be above 0 and at most {MOST_MINUTES}, not {minutes}")
    deadline = time.monotonic() + 60 * minutes
    page = out.expanduser()
    machine = this_machine()
    if machine.problem:
        write_page(page, [f"# {title}", "Nothing was checked, since training cannot start.", *machine_section(machine)])
        sys.exit(f"error: {machine.problem}\nWrote {page}")

    checks = Checks(machine, iterations)
    heading = f"# {title}" if machine.gpu else f"# {title}: a rehearsal on the CPU, since there is no GPU"
    sections: list[str] = []

    def report(outcomes: Outcomes) -> None:
        sections[:] = [heading, verdicts_table(outcomes), *findings(checks, outcomes), *agreement_section(outcomes)]
        sections.extend(machine_section(machine) + output_sections(outcomes))
        write_page(page, sections)

    outcomes = run_jobs(plan(checks), deadline - time.monotonic(), report)
    print("\n\n".join([*sections, f"Wrote {page}"]))
    return outcomes
