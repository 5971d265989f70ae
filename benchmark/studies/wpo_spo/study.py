"""The WPO and SPO studies as a sweep: a search over δ, then the seeds at each method's best."""

import importlib.util
import shlex
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmark.studies.envs import GRID_WORLD_COSTS
from benchmark.studies.wpo_spo.design import COSTS_FILE, PRESETS, Studies, Variant
from benchmark.studies.wpo_spo.report import write_report
from benchmark.studies.wpo_spo.scores import choose_delta
from benchmark.sweeps.jobs import Job, Request
from benchmark.sweeps.sweep import Options, Sweep
from ppo_procgen import put_back, require

STEPS_PER_JOB = 1_000_000
WORKER = (sys.executable, "-m", "benchmark.studies.wpo_spo.worker")
EXTRAS = {"baselines": ("sb3_contrib", "sb3-contrib"), "hopper": ("mujoco", "gymnasium[mujoco]")}  # module, package


@dataclass
class Args(Options):
    """The studies of the WPO and SPO slides, on small tasks."""

    preset: str = "full"
    """full, or smoke, which only shows that everything runs"""
    studies: tuple[str, ...] = ()
    """any of returns, tables, networks, hopper, baselines, grid, beta, lambda and nchain; none is all that can run"""


def missing_package(study: str) -> str | None:
    if study not in EXTRAS:
        return None
    module, package = EXTRAS[study]
    return None if importlib.util.find_spec(module) else package


def choose_studies(args: Args) -> Studies:
    require(args.preset.lower() in PRESETS, f"--preset {args.preset!r} is unknown. Choose from: {', '.join(PRESETS)}")
    studies = PRESETS[args.preset.lower()]()
    chosen = {}
    for name in map(str.lower, args.studies or studies):
        require(name in studies, f"--studies {name!r} is not in this preset. Choose from: {', '.join(studies)}")
        package = missing_package(name)
        if package is None or args.report_only:
            chosen[name] = studies[name]
            continue

        problem = f"the {name} study needs: {shlex.join([sys.executable, '-m', 'pip', 'install', package])}"
        require(not args.studies, problem)
        print(f"Skipped: {problem}")
    return chosen


def known_variants(studies: Studies, out: Path) -> list[Variant]:
    """The trials of every search, and the variants whose δ is known."""
    known = []
    for variants in studies.values():
        for variant in variants:
            known += variant.trials()
            chosen = choose_delta(variant, out)
            if not chosen.tuning_seeds:
                known.append(chosen)
    return known


def list_requests(studies: Studies, out: Path) -> list[Request]:
    """Each run once. A task's variants take turns, so that load on the machine hits all alike."""
    variants = known_variants(studies, out)
    tasks = list(dict.fromkeys(variant.env_id for variant in variants))
    runs = [(variant, seed) for variant in variants for seed in variant.seed_range]
    runs.sort(key=lambda run: (tasks.index(run[0].env_id), run[1]))
    return list(dict.fromkeys(variant.request(out, seed) for variant, seed in runs))


def planned_steps(job: Job) -> int:
    return int(job.command[job.command.index("--total-timesteps") + 1])


def pack(jobs: list[Job], out: Path) -> list[Job]:
    """Short runs share a process."""
    packed: list[Job] = []
    room = 0
    for job in jobs:
        if planned_steps(job) > room:
            name = f"job{len(packed) + 1}"
            packed.append(Job(name, list(WORKER), out / "logs" / name, may_use_gpu=False))
            room = STEPS_PER_JOB
        packed[-1].command.append(shlex.join(job.command[1:]))
        room -= planned_steps(job)
    return packed


def make_sweep(args: Args) -> Sweep:
    studies = choose_studies(args)
    out = args.folder("wpo_spo", args.preset.lower())
    if "grid" in studies and not args.report_only:
        out.mkdir(parents=True, exist_ok=True)
        put_back(out / COSTS_FILE, GRID_WORLD_COSTS)

    requests = partial(list_requests, studies, out)
    return Sweep(out, requests, partial(write_report, studies, out), pack=partial(pack, out=out))
