"""report.md: one page with the warnings, the runs behind the numbers, the figures and the tables."""

import json
from typing import Any

from benchmark.analysis.budgets import budgets_section
from benchmark.analysis.comparison import MEASURES, SPLITS, Comparison, differing, group
from benchmark.analysis.intervals import Estimate, interquartile_mean, probability_of_improvement
from benchmark.analysis.markup import markdown, markdown_table
from benchmark.analysis.runs import Run

SCORES = (
    "Returns are scaled to the published range of each game. IQM is the mean of the middle half of all runs' scores. "
    "Brackets are 95% stratified bootstrap intervals; they need two seeds, and with three they are still too narrow. "
    "The two agents of a run are averaged into one score, since they are not independent."
)
ROBUSTNESS = (
    "From evaluate.py, with 95% intervals over episodes. A shift is the KL, in nats, between the policy on a frame "
    "and on its twin. Read it with the entropy: a uniform policy (2.71 on Procgen) shifts by nothing."
)


def listed(values: Any) -> str:
    return ", ".join(map(str, sorted(set(values))))


def runs_table(by_method: dict[str, list[Run]]) -> str:
    rows = [["method", "loss, by its settings", "runs", "games", "seeds", "device"]]
    for method, runs in by_method.items():
        games, seeds, devices = (listed(getattr(run, name) for run in runs) for name in ("game", "seed", "device"))
        loss = (runs[0].config.get("loss") or runs[0].config["algorithm"].upper()).removeprefix("Loss: ")
        rows.append([method, loss, str(len(runs)), games, seeds, devices])
    return markdown_table(rows)


def settings_section(by_method: dict[str, list[Run]]) -> list[str]:
    every = [run for runs in by_method.values() for run in runs]
    names = differing(every)
    common = ", ".join(f"{name} = {value}" for name, value in every[0].settings.items() if name not in names)
    rows = [["setting", *by_method]]
    for name in names:
        values = [{str(run.settings.get(name, "–")) for run in runs} for runs in by_method.values()]
        rows.append([name, *(listed(own) + " (by game)" * (len(own) > 1) for own in values)])
    return [markdown(f"All methods: {common}."), *([markdown_table(rows)] if names else [])]


def scores_table(comparison: Comparison, measure: str, baseline: str | None) -> str:
    rows = [["method", *(f"IQM, {split}" for split in SPLITS)]]
    rows[0] += [f"P(better than {baseline}), {split}" for split in SPLITS] if baseline else []
    scores = {(m, split): comparison.normalised(m, split, measure) for m in comparison.methods for split in SPLITS}
    for method in comparison.methods:
        row = [interquartile_mean(scores[method, split]).text(3) for split in SPLITS]
        if method == baseline:
            row += ["–"] * len(SPLITS)
        elif baseline:
            row += [probability_of_improvement(scores[method, s], scores[baseline, s]).text() for s in SPLITS]
        rows.append([method, *row])
    return markdown_table(rows)


def evaluation_rows(run: Run) -> list[list[str]]:
    evaluation, rows = json.loads((run.path / "evaluation.json").read_text(encoding="utf-8-sig")), []
    for agent in evaluation["agents"]:
        row = [run.method, run.game, str(run.seed), str(agent["agent"]), f"{evaluation['global_step']:,}"]
        row += [str(evaluation["episodes"])]
        row += [Estimate(**agent[name]).text() for name in ("train_return", "unseen_return", "gap", "entropy")]
        for twin in ("background", "assets"):
            shift = agent["policy_shift"].get(twin)  # only Procgen has twins
            row += [Estimate(**shift[name]).text() if shift else "–" for name in ("kl", "agreement")]
        rows.append(row)
    return rows


def robustness_section(runs: list[Run]) -> list[str]:
    rows, problems = [], []
    for run in (run for run in runs if (run.path / "evaluation.json").exists()):
        try:
            rows += evaluation_rows(run)
        except (OSError, ValueError, KeyError, TypeError) as error:
            problems.append(markdown(f"Warning: the evaluation.json of {run.name} cannot be read: {error!r}"))
    header = ["method", "game", "seed", "agent", "steps", "episodes", "train return", "unseen return", "gap", "entropy"]
    header += ["background shift", "same action", "asset shift", "same action"]
    return ["## Robustness", ROBUSTNESS, markdown_table([header, *rows]), *problems] if rows or problems else []


def make_page(comparison: Comparison, tables: str, baseline: str | None, aggregates: str = "") -> str:
    runs = sorted(comparison.runs, key=lambda run: (comparison.methods.index(run.method), run.game, run.seed))
    by_method = group(runs, lambda run: run.method)
    warnings = "\n".join(f"- Warning: {markdown(warning)}" for warning in comparison.warnings)
    parts = [
        "# Procgen report",
        f"{len(runs)} run(s): {comparison.protocol()}. Steps are counted per agent.",
        warnings or "No run is missing or unequal.",
        "## Runs",
        runs_table(by_method),
        "## Figures",
        *["![Figure 1: normalised return on train and test levels](figure1.png)"] * bool(comparison.shared_games),
        "![Figure 5: test return on each game](figure5.png)",
        "![Figure 6: train return on each game](figure6.png)",
        "## Table 1",
        f"The whole-run mean gives equal weight to {len(comparison.edges) - 1} ranges of steps, "
        "and interpolates any in which no episode ended.",
        tables,
        *budgets_section(comparison),
    ]
    if comparison.shared_games:
        advice = "" if baseline else " There is no PPO to compare with: name a method with --baseline."
        parts += ["## Normalised scores", SCORES + advice, *filter(None, [aggregates])]
        for measure in reversed(MEASURES):
            title = f"Of the {measure.replace('_', '-')} return, over {listed(comparison.shared_games)}:"
            parts += [markdown(title), scores_table(comparison, measure, baseline)]
    return "\n\n".join([*parts, *robustness_section(runs), "## Settings", *settings_section(by_method)]) + "\n"
