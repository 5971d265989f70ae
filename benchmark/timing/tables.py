"""Timings as Markdown and as CSV."""

import csv
import datetime
import io
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmark.analysis.markup import markdown_table, spreadsheet
from benchmark.timing.cases import Case, Sizes
from benchmark.timing.machine import Machine
from benchmark.timing.turns import Lap, Timing

HEADER = [
    "",
    "path",
    "steps/s for each agent: median (range)",
    "speed, × {}",
    "cost of one agent's step, × {}",
    "% env / policy / solve / update",
    "start-up, s",
    "memory, GB",
]


def shares(timing: Timing) -> dict[str, float]:
    """Of an iteration's time. CleanRL's is not split."""
    if not timing.share("rollout"):
        return {}
    return {
        "env": timing.share("env"),
        "policy": timing.share("rollout") - timing.share("env"),
        "solve": timing.share("solve"),
        "update": timing.share("update"),
    }


def peak_memory(timing: Timing) -> float:
    """In GB."""
    return max(lap.memory for lap in timing.laps) / 1e9


def cost_beside(timing: Timing, baseline: Timing) -> float:
    """Two agents take two steps in the envs for each one that their rate counts."""
    return baseline.case.agents / timing.case.agents / timing.speed_beside(baseline)


def row_of(timing: Timing, baseline: Timing | None) -> list[str]:
    rates = f"{timing.rate:,.0f} ({min(timing.rates):,.0f} to {max(timing.rates):,.0f})"
    split = " / ".join(f"{100 * share:.1f}" for share in shares(timing).values())
    ratios = ["–", "–"]
    if baseline:
        ratios = [f"{timing.speed_beside(baseline):.2f}", f"{cost_beside(timing, baseline):.2f}"]
    resources = [f"{timing.start_up:.0f}", f"{peak_memory(timing):.1f}"]
    return [timing.case.label, timing.laps[0].path, rates, *ratios, split or "–", *resources]


def table(rows: list[list[str]], baseline_label: str) -> str:
    header = [title.format(baseline_label) for title in HEADER]
    return markdown_table([header, *rows])


def record_of(part: str, timing: Timing, baseline: Timing, machine: Machine) -> dict[str, Any]:
    """A row of the CSV."""
    record = {
        "part": part,
        "method": timing.case.label,
        "path": timing.laps[0].path,
        "agents": timing.case.agents,
        **asdict(timing.sizes),
        "iterations": len(timing.laps),
        "steps_per_second": round(timing.rate, 1),
        "slowest": round(min(timing.rates), 1),
        "fastest": round(max(timing.rates), 1),
        "baseline": baseline.case.label,
        "speed_ratio": round(timing.speed_beside(baseline), 3),
        "cost_of_an_agent_step": round(cost_beside(timing, baseline), 3),
        "start_up_seconds": round(timing.start_up, 1),
        "peak_memory_gb": round(peak_memory(timing), 2),
    }
    split = shares(timing)
    for name in ("env", "policy", "solve", "update"):
        record[f"{name}_share"] = round(split[name], 3) if split else ""
    record |= asdict(machine)
    record["date"] = datetime.date.today().isoformat()
    del record["problem"]
    return {name: spreadsheet(value) if isinstance(value, str) else value for name, value in record.items()}


def columns() -> list[str]:
    timing = Timing(Case("", Path()), Sizes(1, 1, 1), 0.0, [Lap(1.0)])
    return list(record_of("", timing, timing, Machine()))


def append_records(path: Path, records: list[dict[str, Any]]) -> None:
    """Earlier rows stay. A file with other columns is left as it is, with a ValueError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    header = next(csv.reader(io.StringIO(before)), None)
    if header not in (None, columns()):
        raise ValueError("it holds a table with other columns")

    with open(path, "a", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns(), lineterminator="\n")
        if not header:
            writer.writeheader()
        elif not before.endswith("\n"):
            file.write("\n")
        writer.writerows(records)
