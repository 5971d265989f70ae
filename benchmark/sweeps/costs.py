"""Estimate the hours and the disk space that a sweep's jobs need on this machine."""

import contextlib
import io
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmark.sweeps.hardware import in_children
from benchmark.sweeps.jobs import Job
from benchmark.sweeps.methods import inspectable
from benchmark.sweeps.runner import local_workers

BYTES_PER_GAME, BYTES_PER_ROW = 40_000, 2_000  # a saved env; a row in metrics.csv, the checkpoint and TensorBoard


def env_seconds(module: ModuleType, args: Any, threads: int) -> float:
    """For one step of one env."""
    env = module.make_env(args, 16, num_threads=threads)
    env.observe()
    start = time.perf_counter()
    for _ in range(10):
        env.act(np.zeros(16, np.int32))
        env.observe()
    return (time.perf_counter() - start) / 160


def disk_bytes(module: ModuleType, args: Any, weights: int) -> float:
    agents = 2 if module.ALGORITHM == "ppo_dualadv" else 1
    moments = 4 if getattr(args, "update_order", "") == "alternate" else 2  # each encoder is then in two Adams
    kept = args.total_timesteps // args.keep_every if getattr(args, "keep_every", 0) else 0
    envs = BYTES_PER_GAME * (args.env_id in module.ENV_NAMES) * (args.num_envs + args.num_test_envs)
    return agents * (4 * weights * (1 + moments + kept) + envs + BYTES_PER_ROW * module.num_iterations(args))


def measure(jobs: list[Job], worker: dict[str, str], timed: bool) -> list[tuple[float, float]]:
    """(seconds, bytes) for each job of a script like ours. Each network and each game is timed once."""
    import torch

    os.environ.update(worker)
    torch.set_num_threads(threads := int(worker["OMP_NUM_THREADS"].partition(",")[0]))
    networks: dict[str, tuple[float, int]] = {}
    games: dict[str, float] = {}
    costs = []
    for job in jobs:
        if not (module := inspectable(Path(job.command[1]))) or not hasattr(module, "seconds_per_step"):
            continue
        module.validate(args := module.parse_args(job.command[2:]))
        kind = args.env_id * (args.env_id not in module.ENV_NAMES)  # Procgen's games share one network
        if (key := job.command[1] + repr(replace(args, env_id=kind, seed=0, run_dir=""))) not in networks:
            with contextlib.redirect_stdout(io.StringIO()):
                seconds = module.seconds_per_step(args, module.prepare(args)) if timed else 0.0
            networks[key] = seconds, sum(weight.numel() for weight in module.Network(args).parameters())
        if args.env_id not in games:
            games[args.env_id] = env_seconds(module, args, threads) if timed else 0.0
        (seconds, weights), agents = networks[key], 2 if module.ALGORITHM == "ppo_dualadv" else 1
        seconds += agents * games[args.env_id] * (1 + args.num_test_envs / args.num_envs)
        costs.append((seconds * job.steps * (1 - job.share_done()), disk_bytes(module, args, weights)))
    return costs


def describe_costs(jobs: list[Job], workers: int | None, out: Path, timed: bool = True) -> str:
    """Without `timed`, as for Slurm, whose nodes are other machines, it gives only the space."""
    slots = local_workers(jobs, workers)
    [costs] = in_children([(measure, jobs, slots[0], timed)])
    if isinstance(costs, ChildProcessError):
        return f"No estimate of time or space: {costs}"
    if not costs:
        return "No estimate of time or space: these scripts are not copies of today's."
    ends = np.zeros(len(slots))
    for seconds, _ in costs:  # each job goes to the first worker that is free
        ends[ends.argmin()] += seconds
    hours, space = ends.max() / 3600, sum(size for _, size in costs)
    span = f"{hours:,.0f} hours" if hours > 2 else f"{np.ceil(hours * 60):.0f} min"
    free = shutil.disk_usage(next(path for path in (out, *out.absolute().parents) if path.exists())).free
    text = "Estimate: " + f"roughly {span} on this machine, {len(slots)} run(s) at a time, and " * timed
    text += (
        f"{space / 1e9:.2f} GB of disk ({free / 1e9:,.0f} GB are free{', which is too little' * bool(space > free)})."
    )
    return text + f" It leaves out {len(jobs) - len(costs)} run(s) of other scripts." * (len(costs) < len(jobs))
