"""Train what is missing of the studies of the WPO and SPO slides, on a CPU, and write their report."""

import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from benchmark.common.cli import parse, plain_errors, require
from benchmark.studies.design import BASELINES, COSTS_FILE, Variant, full_studies, smoke_studies
from benchmark.studies.report import write_report
from benchmark.studies.scores import choose_delta
from benchmark.sweeps.jobs import Job, logged_steps
from benchmark.sweeps.plan import plan
from benchmark.sweeps.settings import Request
from benchmark.sweeps.sweep import Options, run_jobs
from benchmark.wpo_spo_envs import GRID_WORLD_COSTS

EXTRAS = {"baselines": ("sb3_contrib", "sb3-contrib"), "hopper": ("mujoco", "'gymnasium[mujoco]'")}  # module, package


@dataclass(kw_only=True)
class Args(Options):
    name: tyro.conf.Positional[Literal["wpo-spo"]]
    preset: Literal["full", "smoke"] = "full"
    """smoke only shows that everything runs"""
    studies: tuple[str, ...] = ()
    """any of returns, tables, networks, hopper, baselines, grid, beta, lambda and nchain; none is all that can run"""


def choose_studies(args: Args) -> dict[str, list[Variant]]:
    studies = full_studies() if args.preset == "full" else smoke_studies()
    chosen = {}
    for name in map(str.lower, args.studies or studies):
        require(name in studies, f"--studies {name!r} is not in this preset. Choose from: {', '.join(studies)}")
        if name in EXTRAS and not args.report_only and not importlib.util.find_spec(EXTRAS[name][0]):
            problem = f"the {name} study needs: pip install {EXTRAS[name][1]}"
            require(not args.studies, problem)
            print(f"Skipped: {problem}")
        else:
            chosen[name] = studies[name]
    return chosen


def jobs_of(variants: list[Variant], args: Args, out: Path) -> list[Job]:
    """One for each run that is left, however many studies need it."""
    requests = {}
    baselines = {}
    for variant in variants:
        flags = [str(out / word) if word == COSTS_FILE else word for word in variant.flags]
        flags += ["--total-timesteps", str(variant.steps)]
        for seed, run_dir in variant.run_dirs(out).items():
            if variant.script != BASELINES:
                own = (*flags, "--no-cuda")  # these small networks stay on the CPU, so that run times can be compared
                requests[run_dir] = Request(variant.name, variant.script, own, variant.env_id, seed, run_dir)
            elif logged_steps(run_dir) < variant.steps:
                words = [*flags, "--env-id", variant.env_id, "--seed", str(seed), "--run-dir", str(run_dir)]
                name = f"{variant.name} on {variant.env_id}, seed {seed}"
                baselines[run_dir] = Job(name, [[sys.executable, str(BASELINES), *words]], run_dir)
    return [*plan(list(requests.values()), args.changed, args.dry_run), *baselines.values()]


def train(variants: list[Variant], args: Args, out: Path) -> list[Job]:
    """First all that need no δ chosen, then the others at their best. Returns the jobs that failed."""
    out.mkdir(parents=True, exist_ok=True)
    (out / COSTS_FILE).write_text(GRID_WORLD_COSTS)
    first = [run for variant in variants for run in variant.trials() or [variant]]
    failed = run_jobs(jobs_of(first, args, out), args, out)
    second = [choose_delta(variant, out) for variant in variants if variant.tuning_seeds]
    return failed + run_jobs(jobs_of(second, args, out), args, out)


def main(args: Args) -> None:
    studies = choose_studies(args)
    out = (args.out or Path("results/wpo_spo", args.preset)).resolve()
    failed = []
    if args.report_only:
        require((out / "runs").is_dir(), f"--out {out} holds no runs to report on")
    else:
        failed = train([variant for variants in studies.values() for variant in variants], args, out)
    if not args.dry_run:
        write_report(studies, out)
    require(not failed, f"{len(failed)} of the runs failed. Their logs are named above.")


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
