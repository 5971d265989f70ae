"""Train what is missing of a sweep, then write its report. Flags after `--` go to every script."""

import sys
from dataclasses import dataclass
from pathlib import Path

import tyro

from benchmark.sweeps.methods import parse_method, plan, split_overrides
from benchmark.sweeps.presets import PRESETS
from benchmark.sweeps.runner import run_jobs


@dataclass
class Args:
    preset: str = "paper"
    """paper, quick, cpu, smoke, ablation or frontier"""
    out: Path | None = None
    """the folder for the runs and the report (default: results/PRESET)"""
    games: tuple[str, ...] = ()
    """replaces the preset's games"""
    seeds: tuple[int, ...] = ()
    """replaces the preset's seeds"""
    methods: tuple[str, ...] = ()
    """replaces the preset's methods: names from benchmark/sweeps/methods.py, scripts, or 'name=script.py --flag value'"""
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


def sbatch_options(given: tuple[str, ...], needs_gpu: bool) -> dict[str, str]:
    defaults = {"gres": "gpu:1", "cpus-per-task": "8", "mem": "16G"} if needs_gpu else {"cpus-per-task": "1"}
    if wrong := [option for option in given if "=" not in option]:
        sys.exit(f"error: --sbatch takes name=value, not {wrong[0]!r}")
    return defaults | {name.replace("_", "-"): value for name, value in (option.split("=", 1) for option in given)}


def main(argv: list[str]) -> None:
    own, overrides = split_overrides(argv)
    args = tyro.cli(Args, args=own, description=__doc__, prog="reproduce.sh")
    if (name := args.preset.lower()) not in PRESETS:
        sys.exit(f"error: --preset {args.preset!r} is unknown. Choose from: {', '.join(PRESETS)}")
    if args.sbatch and not args.slurm:
        sys.exit("error: --sbatch needs --slurm")
    preset, out = PRESETS[name], (args.out or Path("results", name)).expanduser()
    slurm = sbatch_options(args.sbatch, preset.needs_gpu) if args.slurm else None
    methods = [parse_method(text) for text in (*(args.methods or preset.methods), *args.add)]
    games, seeds = [game.lower() for game in args.games or preset.games], list(args.seeds or preset.seeds)

    jobs = plan(methods, games, seeds, preset.flags.split(), overrides, out / "runs")
    try:
        failed = run_jobs(jobs, args.workers, slurm, args.dry_run)
    except OSError as error:
        sys.exit(f"error: cannot write to --out {out}: {error}")
    if not args.dry_run:
        from benchmark import report  # slow to import, and a dry run does not need it

        expected = {(method.name, game, seed) for method in methods for game in games for seed in seeds}
        report.main(report.Args(out / "runs", out), expected)
    if failed:
        sys.exit(f"error: {len(failed)} of {len(jobs)} runs failed. Their logs are named above.")


if __name__ == "__main__":
    main(sys.argv[1:])
