"""Train what is missing of the studies of the WPO and SPO slides, on a CPU, and write their report."""

import importlib.util
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import tyro
import yaml

from benchmark import ROOT
from benchmark.analysis.output import TEXTS
from benchmark.cli import parse, plain_errors, require
from benchmark.folders.formats import logged_steps
from benchmark.studies import geometry
from benchmark.studies.variants import Variant, draw, variants_of, write_scores
from benchmark.sweeps.jobs import Job
from benchmark.sweeps.methods import Request
from benchmark.sweeps.plan import Options, plan, run_jobs
from benchmark.wpo_spo_envs import GRID_WORLD_COSTS

STUDIES = yaml.safe_load((ROOT / "benchmark/studies/studies.yaml").read_bytes())
COSTS_FILE = "grid_costs.csv"  # in the output folder
SMOKE_STEPS = {False: 2048, True: 3200}  # by is_baseline: their 16 envs need that many to end an episode of Taxi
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
        steps = SMOKE_STEPS[variant.is_baseline]
        short.append(replace(variant, steps=steps, our_steps=steps, seeds=1, tuning_seeds=int(study == "grid")))
    return [variant for variant in short if variant.panel == short[0].panel]


def train(variants: list[Variant], args: Args, out: Path) -> list[Job]:
    """Each run that is left is trained once, however many studies need it. Returns the jobs that failed."""
    out.mkdir(parents=True, exist_ok=True)
    (out / COSTS_FILE).write_text(GRID_WORLD_COSTS)
    requests = {}
    baselines = {}
    for variant in variants:
        flags = [str(out / word) if word == COSTS_FILE else word for word in variant.flags.split()]
        flags += ["--total-timesteps", str(variant.steps)]
        for seed, run_dir in variant.run_dirs(out).items():
            if not variant.is_baseline:
                own = (*flags, "--no-cuda")  # these small networks stay on the CPU, so that run times can be compared
                requests[run_dir] = Request(variant.name, ROOT / "wpo_spo.py", own, variant.env_id, seed, run_dir)
            elif logged_steps(run_dir) < variant.steps:
                command = [sys.executable, "-m", "benchmark.studies.sb3", *flags, "--env-id", variant.env_id]
                command += ["--seed", str(seed), "--run-dir", str(run_dir)]
                baselines[run_dir] = Job(str(run_dir.relative_to(out)), [command], run_dir, variant.steps)
    return run_jobs([*plan(list(requests.values()), args.changed, args.dry_run), *baselines.values()], args, out)


def write_report(studies: dict[str, list[Variant]], out: Path) -> None:
    page = [TEXTS["studies"]]
    for name, variants in studies.items():
        trials = [trial for variant in variants for trial in variant.trials()]
        if trials:
            write_scores(trials, out, f"{name}_tuning")
        chosen = [variant.at_best_delta(out) for variant in variants]
        draw(chosen, out, name)
        page += [f"## {name}", f"![Training returns]({name}.png)", write_scores(chosen, out, name)]
        if name == "grid":
            geometry.draw(out / "geometry")
            page.append("![Where one update moves probability, with the grid world's costs](geometry.png)")
    (out / "report.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    print(f"Report: {out / 'report.md'}")


def main(args: Args) -> None:
    names = [name for name in STUDIES if args.preset == "full" or name != "hopper"]
    studies = {}
    for name in map(str.lower, args.studies or names):
        require(name in names, f"--studies {name!r} is not in this preset. Choose from: {', '.join(names)}")
        if name in EXTRAS and not args.report_only and not importlib.util.find_spec(EXTRAS[name][0]):
            problem = f"the {name} study needs: pip install {EXTRAS[name][1]}"
            require(not args.studies, problem)
            print(f"Skipped: {problem}")
        else:
            studies[name] = list_variants(name, args.preset)

    out = (args.out or Path("results/wpo_spo", args.preset)).resolve()
    require(not args.report_only or (out / "runs").is_dir(), f"--out {out} holds no runs to report on")
    failed = []
    if not args.report_only:  # first all that need no δ chosen, and then the others at their best
        every = [variant for variants in studies.values() for variant in variants]
        failed += train([own for variant in every for own in variant.trials() or [variant]], args, out)
        failed += train([variant.at_best_delta(out) for variant in every if variant.tuning_seeds], args, out)
    if not args.dry_run:
        write_report(studies, out)
    require(not failed, f"{len(failed)} of the runs failed. Their logs are named above.")


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
