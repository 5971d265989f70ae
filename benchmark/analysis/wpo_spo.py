"""report.py for any folder of wpo_spo.py's runs: curves and a table, with a panel for each env."""

import sys
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from benchmark.analysis.comparison import (
    choose_methods,
    drop_repeats,
    equalise_lengths,
    fill_missing_settings,
    group,
    separate_settings,
)
from benchmark.analysis.markup import markdown, spreadsheet
from benchmark.analysis.plotting import save_figure
from benchmark.analysis.runs import Run
from benchmark.studies import report
from benchmark.studies.wpo_spo.plan import Variant


def write_folder_report(
    runs: list[Run], page: Path, steps: int | None, chosen: Iterable[str], rename: dict[str, str], titles: bool
) -> Path:
    """Defaults and lengths depend on the env, so runs are compared within one. Raises ValueError for a bad option."""
    warnings: list[str] = []
    for alike in group(runs, lambda run: run.game).values():
        fill_missing_settings(alike)
        separate_settings(alike, warnings)
    order, curves = list(choose_methods(runs, chosen, rename)), {}
    warnings += [warning for run in runs for warning in run.warnings]
    for env_id, alike in group(runs, lambda run: run.game).items():
        alike, length = equalise_lengths(drop_repeats(alike, warnings), steps, warnings)
        for method, own in sorted(group(alike, lambda run: run.method).items(), key=lambda pair: order.index(pair[0])):
            variant = Variant(env_id, method, env_id, method, length, len(own), ())
            curves[variant] = [log[log["global_step"] <= length] for run in own for log in run.agents.values()]
    summary = pd.DataFrame([report.summarise(variant, logs) for variant, logs in curves.items()]).drop(columns="delta")
    save_figure(report.draw("Training returns, mean ± sd over seeds" * titles, curves), page.with_name("wpo_spo"))
    stored = summary.assign(**{name: summary[name].map(spreadsheet) for name in ("task", "method")})
    stored.to_csv(page.with_name("wpo_spo.csv"), index=False, float_format="%.6g")
    notes = [f"- Warning: {markdown(warning)}\n" for warning in dict.fromkeys(warnings)]
    print("".join(f"warning: {warning}\n" for warning in dict.fromkeys(warnings)), end="", file=sys.stderr)
    introduction = report.INTRODUCTION.replace("studies", "runs", 1)
    parts = [introduction, "".join(notes), "![Returns](wpo_spo.png)\n", report.markdown(summary, with_targets=False)]
    page.write_text("\n".join(parts), encoding="utf-8")
    return page
