"""The check of an installation: does the start of PPO on 200 easy levels follow OpenAI's? limits.py has the rule."""

from functools import cache
from pathlib import Path

from benchmark.analysis.curves import read_metrics
from benchmark.analysis.plotting import save_figure
from benchmark.analysis.runs import Run, find_runs
from benchmark.checks import limits
from benchmark.checks.beside_openai import Log, draw_measures
from benchmark.checks.verdicts import Folders, Outcome, Verdict, begun_run, trains_on
from benchmark.sweeps.jobs import Job


def is_comparable(run: Run) -> bool:
    return trains_on(run, "easy", 200)


def log_of(run: Run) -> Log:
    """With every column, where a Run holds only those that reports need."""
    return Log(run.method, run.game, read_metrics(run.path / "metrics.csv"))


def judge(run: Run | None) -> Verdict:
    if run is None:
        return Verdict(Outcome.UNFINISHED, ["it has not logged an iteration"])
    if run.config["algorithm"] != "ppo":
        return Verdict(Outcome.NOT_JUDGED, ["only PPO is held to OpenAI's PPO"])
    if not is_comparable(run):
        return Verdict(Outcome.FAILS, ["it is not a run on 200 easy levels of a game with its default options"])

    misses = limits.misses(run.game, log_of(run).rows)
    if misses:
        return Verdict(Outcome.FAILS, misses)
    if run.steps < limits.STEPS:
        return Verdict(Outcome.UNFINISHED, [f"it has {run.steps:,} steps"])
    return Verdict(Outcome.PASSES)


def has_failed(job: Job) -> bool:
    """Whether a run that is training can be stopped, since its verdict is settled."""
    return has_failed_by(job.run_dir, job.logged_steps())


@cache
def has_failed_by(run_dir: Path, steps: int) -> bool:
    """`steps` keys the cache, so that the log is read only when it has grown."""
    try:
        run = begun_run(run_dir)
        return run is not None and is_comparable(run) and judge(run).outcome is Outcome.FAILS
    except ValueError:
        return False


def judge_folder(folder: Path) -> Verdict:
    try:
        return judge(begun_run(folder))
    except ValueError as error:
        return Verdict(Outcome.FAILS, [str(error)])


def write_report(folders: Folders, out: Path) -> bool:
    """The verdict is on these folders. The figure also shows the other runs that `out` holds."""
    lines = []
    outcomes = set()
    for (method, game, seed), folder in folders.items():
        verdict = judge_folder(folder)
        outcomes.add(verdict.outcome)
        lines.append(f"{method} on {game}, seed {seed}: {verdict.outcome.value}")
        lines += [f"  {reason}" for reason in verdict.reasons]

    passed = outcomes.isdisjoint({Outcome.FAILS, Outcome.UNFINISHED})
    if not passed:
        lines.append("Verdict: NOT VERIFIED.")
    elif Outcome.PASSES in outcomes:
        lines.append("Verdict: PPO follows OpenAI's runs.")
    else:
        lines.append("Verdict: none, without PPO.")

    runs, _ = find_runs(out / "runs")
    logs = [log_of(run) for run in runs if run.steps and is_comparable(run)]
    if logs:
        save_figure(draw_measures(logs), out / "verify")
        print(f"Figure: {out / 'verify.png'}")
    text = "\n".join(lines)
    (out / "verify.txt").write_text(text + "\n", encoding="utf-8")
    print(text)
    return passed
