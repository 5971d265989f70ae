"""Train what is missing of a sweep, then write its report. Flags after `--` go to every script."""

import itertools
import sys
from dataclasses import dataclass
from pathlib import Path

import tyro

from benchmark.analysis.published import RANGES
from benchmark.flags import Folder
from benchmark.sweeps.costs import describe_costs
from benchmark.sweeps.methods import (
    Method,
    apply_grid,
    edited_since,
    game_name,
    parse_method,
    plan,
    run_folder,
    split_overrides,
)
from benchmark.sweeps.presets import PRESETS, Preset
from benchmark.sweeps.runner import run_jobs

RIVALS = {  # sbatch options that cannot stand beside one of our defaults
    "gres": {"gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"},
    "cpus-per-task": {"cpus-per-gpu"},
    "mem": {"mem-per-cpu", "mem-per-gpu"},
}


@dataclass
class Args:
    preset: str = "paper"
    """paper, easy, verify, quick, cpu, smoke, ablation, frontier, maze or maze-demo"""
    out: Folder | None = None
    """the folder for the runs and the report (default: results/PRESET)"""
    games: tuple[str, ...] = ()
    """replaces the preset's games; `all` is all 16"""
    seeds: tuple[int, ...] = ()
    """replaces the preset's seeds"""
    methods: tuple[str, ...] = ()
    """replaces the preset's methods: names from sweeps/methods.py or scripts, alone or as 'a3=dualadv --alpha 3'"""
    add: tuple[str, ...] = ()
    """more methods, written the same way"""
    workers: int | None = None
    """runs at a time (default: one per GPU, or one per core without a GPU)"""
    slurm: bool = False
    """submit the runs as a Slurm job array"""
    sbatch: tuple[str, ...] = ()
    """sbatch options, such as partition=gpu time=720 (minutes); name= removes a default"""
    dry_run: bool = False
    """print the commands and stop"""
    grid: tuple[str, ...] = ()
    """such as alpha=0.3,1,3: every method that has the flag runs with each value"""
    cuda: bool = True
    """--no-cuda trains on the CPU even if there is a GPU"""


def sbatch_options(given: tuple[str, ...], needs_gpu: bool) -> dict[str, str]:
    defaults = {"gres": "gpu:1", "cpus-per-task": "8", "mem": "16G"} if needs_gpu else {"cpus-per-task": "1"}
    if wrong := [option for option in given if "=" not in option]:
        sys.exit(f"error: --sbatch takes name=value, not {wrong[0]!r}")
    own = {name.lstrip("-").replace("_", "-"): value for name, value in (option.split("=", 1) for option in given)}
    return {name: value for name, value in defaults.items() if not RIVALS[name] & own.keys()} | own


def is_left_out(method: Method, game: str, seed: int, preset: Preset, args: Args) -> bool:
    """--games and --seeds apply to every method. One that is new to such a preset plays its first game."""
    if not preset.seeds_by_game:
        return False
    counts = preset.seeds_by_game.get(method.name, {preset.games[0]: len(preset.seeds)})
    return not (args.games or game in counts) or not (args.seeds or seed <= counts.get(game, max(counts.values())))


def main(argv: list[str]) -> None:
    own, overrides = split_overrides(argv)
    args = tyro.cli(Args, args=own, description=__doc__, prog="reproduce.sh")
    if (name := args.preset.lower()) not in PRESETS:
        sys.exit(f"error: --preset {args.preset!r} is unknown. Choose from: {', '.join(PRESETS)}")
    if args.sbatch and not args.slurm:
        sys.exit("error: --sbatch needs --slurm")
    preset, out = PRESETS[name], (args.out or Path("results", name)).expanduser()
    overrides += [] if args.cuda else ["--no-cuda"]
    needs_gpu = preset.needs_gpu and not {"--no-cuda", "--no_cuda"} & set(overrides)
    slurm = sbatch_options(args.sbatch, needs_gpu) if args.slurm else None
    methods = apply_grid([parse_method(text) for text in (*(args.methods or preset.methods), *args.add)], args.grid)
    games, seeds = [game_name(game) for game in args.games or preset.games], list(args.seeds or preset.seeds)
    games = list(RANGES) if "all" in games else games
    cases = list(itertools.product(methods, games, seeds))
    left_out = {case for case in cases if is_left_out(*case, preset, args)}

    jobs = plan(methods, games, seeds, preset.flags.split(), overrides, out / "runs", preset.tuned_daac, left_out)
    for job in jobs:
        job.needs_gpu = needs_gpu
    if jobs and (args.workers is None or args.workers > 0):
        print(describe_costs(jobs, args.workers, out, timed=not args.slurm), file=sys.stderr, flush=True)
    from benchmark import report, verify  # slow to import, so mistakes are named first

    try:
        failed = run_jobs(jobs, args.workers, slurm, args.dry_run, verify.has_failed if name == "verify" else None)
    except OSError as error:
        sys.exit(f"error: cannot write to --out {out}: {error}")
    folders = {(m, game, seed): run_folder(out / "runs", game, m, seed) for m, game, seed in cases}
    folders = {case: folder for case, folder in folders.items() if case not in left_out}
    if name == "verify" and not args.dry_run:
        verify.main(verify.Args(out / "runs", out), set(folders.values()))
    elif name in ("maze", "maze-demo") and not args.dry_run:
        from benchmark.maze.report import write_report

        print(f"Report: {write_report({(m.name, game, seed): f for (m, game, seed), f in folders.items()}, out)}")
    elif not args.dry_run:
        edited = dict.fromkeys(method for (method, _, _), folder in folders.items() if edited_since(method, folder))
        warnings = [f"{m.script.name} has been edited since runs of {m.name} were started." for m in edited]
        report.main(report.Args(out / "runs", out), {(m.name, game, seed) for m, game, seed in folders}, warnings)
    if failed:
        sys.exit(f"error: {len(failed)} of {len(jobs)} runs failed. Their logs are named above.")


if __name__ == "__main__":
    main(sys.argv[1:])
