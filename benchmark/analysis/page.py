"""report.md: the warnings, the results, and the runs and settings behind them."""

from pathlib import Path

from benchmark.analysis.aggregates import write_aggregates
from benchmark.analysis.beside_published import Source, write_beside_published
from benchmark.analysis.budgets import budgets_section
from benchmark.analysis.comparison import Comparison
from benchmark.analysis.evaluations import evaluations_section
from benchmark.analysis.figures import write_curves
from benchmark.analysis.markup import count, listed, markdown, markdown_table
from benchmark.analysis.methods import differing, setting_text
from benchmark.analysis.output import Output
from benchmark.analysis.runs import Run
from benchmark.analysis.tables import Returns, write_returns

FINAL = (
    "A run's final return is the mean over the episodes that ended in the last tenth of its steps. The gap is its "
    "train return less its test return."
)


def opening(comparison: Comparison) -> list[str]:
    size = f"{count(len(comparison.runs), 'run')} on {count(len(comparison.games), 'game')}"
    warnings = "\n".join(f"- Warning: {markdown(warning)}" for warning in comparison.warnings)
    return [
        "# Procgen report",
        markdown(f"{size}: {comparison.protocol}. Steps are counted for each agent."),
        warnings or "No run is missing, and all have the same length and task.",
    ]


def final_section(comparison: Comparison, returns: Returns) -> list[str]:
    parts = ["## Final returns", FINAL]
    if returns.summary:
        parts.append(returns.summary.markdown())
    if len(comparison.games) > 1:  # the summary of one game has these numbers already
        parts += [table.markdown() for table in returns.final]
    return parts


def whole_run_section(comparison: Comparison, returns: Returns, heading: str) -> list[str]:
    definition = (
        f"A run is cut into {count(len(comparison.edges) - 1, 'equal bin')} of steps, and the bins' mean returns are "
        "averaged. A bin in which no episode ended takes its value from its neighbours."
    )
    return [f"## {heading}", definition, *(table.markdown() for table in returns.whole_run)]


def runs_section(comparison: Comparison) -> list[str]:
    rows = [["method", "loss, by its settings", "runs", "games", "seeds", "device"]]
    for method, label in comparison.labels.items():
        runs = comparison.runs_of(method)
        loss = runs[0].config.get("loss") or runs[0].config["algorithm"].upper()
        games = listed(run.game for run in runs)
        seeds = listed(run.seed for run in runs)
        devices = listed(run.device for run in runs)
        rows.append([label, loss.removeprefix("Loss: "), str(len(runs)), games, seeds, devices])
    return ["## Runs", markdown_table(rows)]


def setting_cell(runs: list[Run], name: str) -> str:
    values = {setting_text(run.settings.get(name, "not used")) for run in runs}
    return f"{listed(values)} (by game)" if len(values) > 1 else listed(values)


def settings_section(comparison: Comparison) -> list[str]:
    names = differing(comparison.runs)
    settings = dict(comparison.runs[0].settings)
    if not any(run.tasks["train"].distribution_mode for run in comparison.runs):  # a Gymnasium env ignores the flag
        del settings["distribution_mode"]
    common = ", ".join(f"{name} = {setting_text(value)}" for name, value in settings.items() if name not in names)
    parts = ["## Settings", markdown(f"All methods have {common}.")]
    if not names:
        return parts

    rows = [["setting", *comparison.methods]]
    for name in names:
        rows.append([name, *(setting_cell(comparison.runs_of(method), name) for method in comparison.methods)])
    return [*parts, markdown_table(rows)]


def write_report(comparison: Comparison, sources: list[Source], output: Output) -> Path:
    """Writes every file of the report, and returns the path of its page."""
    output.folder.mkdir(parents=True, exist_ok=True)
    returns = write_returns(comparison, output)
    curves = write_curves(comparison, output)

    parts = opening(comparison)
    if output.paper:
        headings = ["## Figure 5: test return", "## Figure 6: train return", "## Figure 1: normalised return"]
        parts += whole_run_section(comparison, returns, "Table 1: whole-run returns")
        parts += [part for section in zip(headings, curves) for part in section]
        parts += final_section(comparison, returns)
    else:
        parts += final_section(comparison, returns)
        parts += ["## Learning curves", *curves]

    parts += write_beside_published(comparison, sources, output)
    parts += write_aggregates(comparison, output)
    if not output.paper:
        parts += whole_run_section(comparison, returns, "Whole-run returns")
    parts += budgets_section(comparison)
    parts += evaluations_section(comparison.runs, comparison.labels)
    parts += runs_section(comparison)
    parts += settings_section(comparison)

    page = output.folder / "report.md"
    page.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return page
