"""Train what is missing of a sweep, then write its report. Flags after `--` go to every script.

docs/sweeps.md describes the presets and the methods.
"""

import math
import sys
import textwrap
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmark import report
from benchmark.analysis.score_files import read_scores
from benchmark.checks import evidence, learning, verify
from benchmark.common.flags import parse, split_overrides
from benchmark.studies.maze import report as maze
from benchmark.sweeps.cases import Case, list_cases, make_request
from benchmark.sweeps.grid import apply_grid
from benchmark.sweeps.methods import METHODS, parse_method, with_script
from benchmark.sweeps.presets import ALL_GAMES, PRESETS
from benchmark.sweeps.sweep import Options, Sweep, explained_exits, run_sweep
from ppo_procgen import RunError, require

OWN_REPORTS = {  # the presets that end in a check or a study's page. The others get benchmark/report.py's report
    "verify": verify.write_report,
    "learning": learning.write_report,
    "evidence": evidence.write_report,
    "maze": maze.write_report,
    "maze-demo": maze.write_report,
}


@dataclass
class Choices:
    preset: str = "paper"
    """one of the presets above"""
    games: tuple[str, ...] = ()
    """replaces the preset's games: those above, Gymnasium ids, or `all` for all 16"""
    seeds: tuple[int, ...] = ()
    """replaces the preset's seeds"""
    methods: tuple[str, ...] = ()
    """replaces the preset's methods: those above or your scripts, alone or as 'a3=dualadv --alpha 3'"""
    add: tuple[str, ...] = ()
    """more methods, written the same way"""
    grid: tuple[str, ...] = ()
    """such as alpha=0.3,1,3 or env-options=use_backgrounds=True,False: each method with the flag tries each value"""
    published: tuple[Path, ...] = ()
    """CSV files of other papers' scores, for the report"""
    cuda: bool = True
    """--no-cuda trains on the CPU even if there is a GPU"""
    minutes: float | None = None
    """stop after this many minutes, save and report; None is 9 for evidence, and no limit for the other presets"""
    slices: int = 3
    """how many times to train for --minutes; the same command goes on with more"""


@dataclass
class Args(Options, Choices):
    """Which runs to train, and how."""


def description() -> str:
    presets = [f"  {name:<10} {preset.summary}" for name, preset in PRESETS.items()]
    parts = [str(__doc__).strip(), "\n".join(["Presets:", *presets])]
    parts.append(textwrap.fill(f"Games: {', '.join(ALL_GAMES)}", break_on_hyphens=False))
    parts.append(textwrap.fill(f"Methods: {', '.join(METHODS)}", break_on_hyphens=False))
    return "\n\n".join(parts)


def check(args: Args) -> None:
    args.check()
    require(args.preset in PRESETS, f"--preset {args.preset!r} is unknown. Choose from: {', '.join(PRESETS)}")
    require(args.slices >= 1, "--slices must be 1 or more")
    if args.minutes is not None:
        require(args.minutes > 0, "--minutes must be above 0")
        require(not args.slurm, "--minutes is not for --slurm. Use --sbatch time=MINUTES.")

    if args.published:
        require(args.preset not in OWN_REPORTS, f"the preset {args.preset} has its own report, without --published")
    for path in args.published:  # now, and not after days of training
        try:
            read_scores(path)
        except ValueError as error:
            raise RunError(str(error)) from None


def write_report(args: Args, cases: list[Case], out: Path) -> bool:
    folders = {(case.method.name, case.game, case.seed): case.run_dir(out) for case in cases}
    if args.preset in OWN_REPORTS:
        return OWN_REPORTS[args.preset](folders, out)

    report.main(report.Args(out / "runs", out, paper=args.preset == "paper", published=args.published), set(folders))
    return True


def make_sweep(args: Args, overrides: list[str]) -> Sweep:
    preset = PRESETS[args.preset]
    out = args.folder(args.preset)
    if not args.cuda:
        overrides = [*overrides, "--no-cuda"]

    methods = [parse_method(text) for text in (*(args.methods or preset.methods), *args.add)]
    methods = apply_grid([with_script(method, out) for method in methods], args.grid)
    cases = list_cases(preset, methods, args.games, args.seeds)
    requests = [make_request(case, preset, overrides, out) for case in cases]

    sweep = Sweep(out, lambda: requests, partial(write_report, args, cases, out), preset.needs_gpu, slices=args.slices)
    if not args.slurm:
        sweep.minutes = args.minutes or preset.minutes or math.inf
    if args.preset == "verify":
        sweep.give_up = verify.has_failed
    return sweep


def main(argv: list[str]) -> None:
    own, overrides = split_overrides(argv)
    args = parse(Args, description(), own)
    args.preset = args.preset.lower().replace("_", "-")
    args.published = tuple(path.expanduser() for path in args.published)
    with explained_exits():
        check(args)
        run_sweep(make_sweep(args, overrides), args)


if __name__ == "__main__":
    main(sys.argv[1:])
