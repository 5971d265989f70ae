"""Lay the start of easy, 200-level runs over OpenAI's, and judge those of PPO. Exits 1 unless they pass.

`reproduce.sh --preset verify` trains the runs and then calls this. analysis/verdict.py has the rule.
"""

import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
import tyro
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark.analysis import openai, verdict
from benchmark.analysis.comparison import method_order
from benchmark.analysis.curves import read_metrics
from benchmark.analysis.figures import add_legend
from benchmark.analysis.plotting import COLORS, PUBLISHED_BAND, save_figure
from benchmark.analysis.runs import Run, find_runs, read_run
from benchmark.common.flags import Folder
from benchmark.sweeps.jobs import Job


@dataclass
class Args:
    runs: tyro.conf.Positional[Path] = Path("results/verify/runs")
    """a folder that holds run folders"""
    out: Folder | None = None
    """where to write verify.png and verify.txt (default: the folder of runs)"""


def is_comparable(run: Run) -> bool:
    return (run.settings["distribution_mode"], run.settings["num_levels"]) == ("easy", 200) and bool(run.steps)


def rows_by_agent(run: Run) -> dict[int, pd.DataFrame]:
    return {int(agent): rows for agent, rows in read_metrics(run.path / "metrics.csv").groupby("agent")}


def judge(run: Run) -> tuple[str, list[str]]:
    """One of passes, FAILS, unfinished and not judged, with the reasons."""
    if run.settings["algorithm"] != "ppo":
        return "not judged", ["only PPO is held to OpenAI's PPO"]
    if run.steps and not is_comparable(run):
        return "FAILS", ["it is not a run on 200 easy levels"]
    if run.steps and (found := verdict.misses(run.game, rows_by_agent(run)[1])):
        return "FAILS", found
    return ("passes", []) if run.steps >= verdict.STEPS else ("unfinished", [f"it has {run.steps:,} steps"])


def has_failed(job: Job) -> bool:
    """Whether a run that is training can be stopped, since its verdict is settled."""
    logs = [log.stat().st_size for log in job.run_dir.glob("metrics.csv")]
    return bool(logs) and failed_so_far(job.run_dir, logs[0])


@cache
def failed_so_far(run_dir: Path, size: int) -> bool:
    """`size` keys the cache, so the log is read only when it has grown."""
    try:
        run = read_run(run_dir, run_dir.name)
        return bool(run and is_comparable(run) and judge(run)[0] == "FAILS")
    except ValueError:
        return False


def draw(runs: list[Run]) -> Figure:
    games = sorted({run.game for run in runs}, reverse=True)
    methods = sorted({run.method for run in runs}, key=method_order)
    figure, keys = Figure(figsize=(12, 0.6 + 2.7 * len(games)), layout="constrained"), {}
    panels = {"train_return": "train return", "test_return": "test return"} | dict(list(verdict.MEASURES.items())[1:])
    for game, axes in zip(games, figure.subplots(len(games), len(panels), squeeze=False)):
        axes[1].sharey(axes[0])
        for (measure, name), ax in zip(panels.items(), axes):
            if measure in verdict.MEASURES:
                limits = verdict.limits(game, measure)
                keys[openai.LABEL] = ax.fill_between(limits.index, limits["least"], limits["most"], **PUBLISHED_BAND)
                keys["PPO's pass marks"], _ = ax.plot(limits[["low", "high"]], ":", color="grey", linewidth=1)
            ax.set(title=f"{game}: {name}", xlabel="steps" * (game == games[-1]), xlim=(0, verdict.STEPS * 1.02))
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        for run in sorted((run for run in runs if run.game == game), key=lambda run: methods.index(run.method)):
            for agent, rows in rows_by_agent(run).items():
                label = f"{run.method} (agent {agent})" if len(run.agents) > 1 else run.method
                look = {
                    "color": COLORS[methods.index(run.method) % len(COLORS)],
                    "linestyle": "-" if agent == 1 else "--",
                }
                means = verdict.windows(rows, list(panels)).loc[: verdict.STEPS]
                for measure, ax in zip(panels, axes):
                    [keys[label]] = ax.plot(means[measure], marker=".", label=label, **look)
    add_legend(figure, keys)
    seeds = len({run.seed for run in runs})
    figure.suptitle(f"The first {verdict.STEPS:,} steps on 200 easy levels, {seeds} seed(s), beside OpenAI's PPO")
    return figure


def main(args: Args, wanted: Collection[Path] = ()) -> None:
    """The figure shows every run in the folder. The verdict is on the `wanted` run folders, or else on all."""
    folder, out = args.runs.expanduser(), (args.out or args.runs).expanduser()
    runs, errors = find_runs(folder)
    runs = [run for run in runs if run.on_pixels]
    wanted = {path.resolve() for path in wanted or (run.path for run in runs)}
    errors += [f"{path} holds no run" for path in sorted(wanted - {run.path.resolve() for run in runs})]
    lines, results = [f"error: {error}" for error in errors], set()
    for run in (run for run in runs if run.path.resolve() in wanted):
        result, reasons = judge(run)
        results.add(result)
        lines += [f"{run.method} on {run.game}, seed {run.seed}: {result}", *(f"  {reason}" for reason in reasons)]
    if not (drawn := [run for run in runs if is_comparable(run)]):
        sys.exit("\n".join([*lines, f"error: {folder} holds no run on 200 easy levels"]))
    failed = bool(errors or results & {"FAILS", "unfinished"})
    summary = "NOT VERIFIED" if failed else "PPO follows OpenAI's runs" if "passes" in results else "none, without PPO"
    text = "\n".join([*lines, f"Verdict: {summary}."])
    try:
        save_figure(draw(drawn), out / "verify")
        (out / "verify.txt").write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        sys.exit(f"error: cannot write to --out {out}: {error}")
    print(f"Figure: {out / 'verify.png'}\n{text}")
    if failed:
        sys.exit(1)


if __name__ == "__main__":
    main(tyro.cli(Args, description=__doc__))
