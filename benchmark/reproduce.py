"""Train what is missing of a sweep, then write its report. Flags after `--` go to every script."""

import math
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmark import report, verify
from benchmark.analysis.evidence import write_evidence
from benchmark.common.flags import Folder, parse, split_overrides
from benchmark.studies.maze.report import write_report
from benchmark.sweeps.methods import apply_grid, parse_method
from benchmark.sweeps.plan import list_cases, plan, run_folder
from benchmark.sweeps.presets import PRESETS
from benchmark.sweeps.runner import run_jobs
from benchmark.sweeps.slurm import sbatch_options


@dataclass
class Args:
    preset: str = "paper"
    """paper, easy, evidence, verify, quick, cpu, smoke, ablation, frontier, maze or maze-demo"""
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
    minutes: float | None = None
    """train in slices of this length, each of which ends with checkpoints and the report (default: 9 for evidence)"""
    slices: int = 3
    """how many of those; the same command goes on with more"""


def write_results(preset: str, folders: dict[tuple[str, str, int], Path], out: Path) -> None:
    if preset == "verify":
        verify.main(verify.Args(out / "runs", out), set(folders.values()))
    elif preset in ("maze", "maze-demo"):
        print(f"Report: {write_report(folders, out)}")
    elif preset == "evidence":
        print(f"Report: {write_evidence(out / 'runs', out)}")
    else:
        report.main(report.Args(out / "runs", out), set(folders))


def main(argv: list[str]) -> None:
    own, overrides = split_overrides(argv)
    args = parse(Args, __doc__, own)
    if (name := args.preset.lower()) not in PRESETS:
        sys.exit(f"error: --preset {args.preset!r} is unknown. Choose from: {', '.join(PRESETS)}")
    if args.sbatch and not args.slurm:
        sys.exit("error: --sbatch needs --slurm")
    if args.slices < 1 or args.minutes is not None and (args.slurm or not args.minutes > 0):
        sys.exit("error: --minutes and --slices must be above 0, and are not for --slurm")
    preset, out = PRESETS[name], (args.out or Path("results", name)).expanduser()
    overrides += [] if args.cuda else ["--no-cuda"]
    needs_gpu = preset.needs_gpu and not {"--no-cuda", "--no_cuda"} & set(overrides)
    slurm = sbatch_options(args.sbatch, needs_gpu) if args.slurm else None
    methods = apply_grid([parse_method(text) for text in (*(args.methods or preset.methods), *args.add)], args.grid)
    cases = list_cases(preset, methods, args.games, args.seeds)
    folders = {(method.name, game, seed): run_folder(out / "runs", method, game, seed) for method, game, seed in cases}
    minutes = math.inf if args.slurm else args.minutes or preset.minutes or math.inf
    give_up = verify.has_failed if name == "verify" else lambda job: False
    for _ in range(args.slices if minutes < math.inf else 1):
        try:
            jobs = plan(cases, preset, overrides, out / "runs", args.dry_run)
            failed = run_jobs(jobs, args.workers, slurm, args.dry_run, give_up, minutes)
        except OSError as error:
            sys.exit(f"error: cannot write to --out {out}: {error}")
        if not args.dry_run:
            write_results(name, folders, out)
        if failed:
            sys.exit(f"error: {len(failed)} of {len(jobs)} runs failed. Their logs are named above.")
        if args.dry_run or not jobs:
            break


if __name__ == "__main__":
    main(sys.argv[1:])
