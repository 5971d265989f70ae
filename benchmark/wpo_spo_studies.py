"""Train what is missing of the studies in the WPO/SPO slides, then write their figures and tables."""

import importlib.util
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import tyro

from benchmark.common.flags import Folder
from benchmark.common.scripts import ROOT
from benchmark.studies.envs import GRID_WORLD_COSTS
from benchmark.studies.wpo_spo.plan import COSTS_FILE, PRESETS, Variant
from benchmark.studies.wpo_spo.report import choose_delta, write_report
from benchmark.sweeps.folders import checkpoint, is_stale, set_aside
from benchmark.sweeps.jobs import Job, usable_cores
from benchmark.sweeps.runner import run_jobs

STEPS_PER_JOB = 1_000_000
EXTRAS = {"baselines": ("sb3_contrib", "sb3-contrib"), "hopper": ("mujoco", "gymnasium[mujoco]")}  # module, package


@dataclass
class Args:
    preset: str = "full"
    """full, or smoke, which only shows that everything runs"""
    out: Folder | None = None
    """the folder for the runs and the report (default: results/wpo_spo/PRESET)"""
    studies: tuple[str, ...] = ()
    """any of returns, tables, networks, hopper, baselines, grid, beta, lambda, nchain (default: all that can run)"""
    workers: int | None = None
    """processes at a time (default: one per core)"""
    dry_run: bool = False
    """print the command of each run whose δ is known, and stop"""
    report_only: bool = False
    """train nothing, and report on the runs that have finished"""


def choose_studies(args: Args) -> dict[str, list[Variant]]:
    if args.preset.lower() not in PRESETS:
        sys.exit(f"error: --preset {args.preset!r} is unknown. Choose from: {', '.join(PRESETS)}")
    studies, chosen = PRESETS[args.preset.lower()](), {}
    for name in map(str.lower, args.studies or studies):
        if name not in studies:
            sys.exit(f"error: --studies {name!r} is not in this preset. Choose from: {', '.join(studies)}")
        if name in EXTRAS and not (args.report_only or importlib.util.find_spec(EXTRAS[name][0])):
            fix = f"the {name} study needs: {shlex.join([sys.executable, '-m', 'pip', 'install', EXTRAS[name][1]])}"
            if args.studies:
                sys.exit(f"error: {fix}")
            print(f"Skipped: {fix}")
        else:
            chosen[name] = studies[name]
    return chosen


def list_runs(studies: dict[str, list[Variant]], out: Path) -> list[tuple[list[str], int]]:
    """Each run's command and steps, once. A task's variants take turns, so that load on the machine hits all alike."""
    pairs = [(v, seed) for variants in studies.values() for v in variants for seed in v.seed_range]
    tasks = list(dict.fromkeys(v.env_id for v, _ in pairs))
    pairs.sort(key=lambda pair: (tasks.index(pair[0].env_id), pair[1]))
    return list({v.run_dir(out, seed): (v.command(out, seed), v.steps) for v, seed in pairs}.values())


def pack(runs: list[tuple[list[str], int]], out: Path) -> list[Job]:
    """Short runs share a process."""
    jobs: list[Job] = []
    room = 0
    for command, steps in runs:
        if steps > room:
            name, room = f"job{len(jobs) + 1}", STEPS_PER_JOB
            jobs.append(Job(name, [sys.executable, "-m", "benchmark.studies.wpo_spo.worker"], out / "logs" / name))
        jobs[-1].command.append(shlex.join(command))
        room -= steps
    return jobs


def train(studies: dict[str, list[Variant]], out: Path, args: Args) -> list[Job]:
    """Returns the jobs that failed."""
    runs = list_runs(studies, out)
    if args.dry_run or not runs:
        for command, _ in runs:
            print(shlex.join([sys.executable, "-m", *command]))
        return []
    for run_dir in (Path(command[-1]) for command, _ in runs):
        if (state := checkpoint(run_dir)) and is_stale(ROOT / "wpo_spo.py", run_dir, state):
            set_aside(run_dir, out / "runs")
    jobs, total = pack(runs, out), sum(steps for _, steps in runs)
    print(f"{len(runs)} runs, {total:,} steps, packed into {len(jobs)} job(s). Finished runs are skipped.")
    out.mkdir(parents=True, exist_ok=True)
    (out / COSTS_FILE).write_text(GRID_WORLD_COSTS)
    return run_jobs(jobs, args.workers or usable_cores())


def main(argv: list[str]) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__, prog="wpo_spo.sh")
    if args.workers is not None and args.workers < 1:
        sys.exit(f"error: --workers must be 1 or more, not {args.workers}")
    studies = choose_studies(args)
    out = (args.out or Path("results", "wpo_spo", args.preset.lower())).expanduser().absolute()
    if args.report_only and not (out / "runs").is_dir():
        sys.exit(f"error: --out {out} holds no runs to report on")

    def trials() -> dict[str, list[Variant]]:
        return {name: [trial for v in variants for trial in v.trials()] for name, variants in studies.items()}

    def reported() -> dict[str, list[Variant]]:
        chosen = {name: [choose_delta(v, out) for v in variants] for name, variants in studies.items()}
        return {name: [v for v in variants if not v.tuning_seeds] for name, variants in chosen.items()}

    try:
        failed = [job for stage in (trials, reported) * (not args.report_only) for job in train(stage(), out, args)]
        if not args.dry_run:
            print(f"Wrote {write_report(studies, out)}")
    except OSError as error:
        sys.exit(f"error: cannot write to --out {out}: {error}")
    if failed:
        sys.exit(f"error: {len(failed)} job(s) had a run that failed. Their logs are named above.")


if __name__ == "__main__":
    main(sys.argv[1:])
