"""Train what is missing of the studies of the WPO and SPO slides, on a CPU, and write their report."""

import importlib.util
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import tyro
import yaml

from benchmark.common.cli import parse, plain_errors, require
from benchmark.common.scripts import ROOT
from benchmark.folders.formats import logged_steps
from benchmark.studies.report import write_report
from benchmark.studies.variants import Variant, variants_of
from benchmark.sweeps.jobs import Job
from benchmark.sweeps.plan import plan
from benchmark.sweeps.settings import Request
from benchmark.sweeps.sweep import Options, run_jobs
from benchmark.wpo_spo_envs import GRID_WORLD_COSTS

STUDIES = yaml.safe_load((ROOT / "benchmark/studies/studies.yaml").read_bytes())
COSTS_FILE = "grid_costs.csv"  # in the output folder
SMOKE_STEPS = 2048
SMOKE_STEPS_OF_BASELINES = 3200  # their 16 envs need that many to end an episode of Taxi
EXTRAS = {"baselines": ("sb3_contrib", "sb3-contrib"), "hopper": ("mujoco", "'gymnasium[mujoco]'")}  # module, package


@dataclass(kw_only=True)
class Args(Options):
    name: tyro.conf.Positional[Literal["wpo-spo"]]
    preset: Literal["full", "smoke"] = "full"
    """smoke only shows that everything runs"""
    studies: tuple[str, ...] = ()
    """any of returns, tables, networks, hopper, baselines, grid, beta, lambda and nchain; none is all that can run"""


def list_variants(study: str, preset: str = "full") -> list[Variant]:
    """The preset smoke has a study's first panel, cut to a length that shows only that it runs. One study is tuned."""
    variants = [variant for group in STUDIES[study] for variant in variants_of(**group)]
    if preset == "full":
        return variants
    short = []
    for variant in variants:
        steps = SMOKE_STEPS_OF_BASELINES if variant.is_baseline else SMOKE_STEPS
        short.append(replace(variant, steps=steps, our_steps=steps, seeds=1, tuning_seeds=int(study == "grid")))
    return [variant for variant in short if variant.panel == short[0].panel]


def choose_studies(args: Args) -> dict[str, list[Variant]]:
    names = [name for name in STUDIES if args.preset == "full" or name != "hopper"]
    chosen = {}
    for name in map(str.lower, args.studies or names):
        require(name in names, f"--studies {name!r} is not in this preset. Choose from: {', '.join(names)}")
        if name in EXTRAS and not args.report_only and not importlib.util.find_spec(EXTRAS[name][0]):
            problem = f"the {name} study needs: pip install {EXTRAS[name][1]}"
            require(not args.studies, problem)
            print(f"Skipped: {problem}")
        else:
            chosen[name] = list_variants(name, args.preset)
    return chosen


def jobs_of(variants: list[Variant], args: Args, out: Path) -> list[Job]:
    """One for each run that is left, however many studies need it."""
    requests = {}
    baselines = {}
    for variant in variants:
        flags = [str(out / word) if word == COSTS_FILE else word for word in variant.flags]
        flags += ["--total-timesteps", str(variant.steps)]
        for seed, run_dir in variant.run_dirs(out).items():
            if not variant.is_baseline:
                own = (*flags, "--no-cuda")  # these small networks stay on the CPU, so that run times can be compared
                requests[run_dir] = Request(variant.name, ROOT / "wpo_spo.py", own, variant.env_id, seed, run_dir)
            elif logged_steps(run_dir) < variant.steps:
                command = [sys.executable, "-m", "benchmark.studies.sb3", *flags, "--env-id", variant.env_id]
                command += ["--seed", str(seed), "--run-dir", str(run_dir)]
                baselines[run_dir] = Job(str(run_dir.relative_to(out)), [command], run_dir, variant.steps)
    return [*plan(list(requests.values()), args.changed, args.dry_run), *baselines.values()]


def train(variants: list[Variant], args: Args, out: Path) -> list[Job]:
    """First all that need no δ chosen, then the others at their best. Returns the jobs that failed."""
    out.mkdir(parents=True, exist_ok=True)
    (out / COSTS_FILE).write_text(GRID_WORLD_COSTS)
    first = [run for variant in variants for run in variant.trials() or [variant]]
    failed = run_jobs(jobs_of(first, args, out), args, out)
    second = [variant.at_best_delta(out) for variant in variants if variant.tuning_seeds]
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
