"""Train what is missing of a sweep, then write its report. Flags after `--` go to every script."""

import itertools
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import yaml

from benchmark import ROOT, report
from benchmark.analysis.published import GAMES
from benchmark.analysis.score_files import read_scores
from benchmark.checks.verdicts import CHECKS, judge
from benchmark.cli import parse, plain_errors, require
from benchmark.folders.formats import is_gymnasium
from benchmark.sweeps.methods import METHODS, Request, apply_grid, flag_names, parse_method
from benchmark.sweeps.plan import Options, plan, run_jobs

PRESETS = yaml.safe_load((ROOT / "benchmark/sweeps/presets.yaml").read_bytes())
OUR_LOSS = "By default, dualadv has our bounded loss and simultaneous updates. `--add eq19` trains the paper's own."


@dataclass
class Args(Options):
    preset: str = "paper"
    """one of the presets above"""
    games: tuple[str, ...] = ()
    """replaces the preset's: games, Gymnasium ids, `all` for all 16, or joint runs: bigfish,starpilot or all-joint"""
    seeds: tuple[int, ...] = ()
    """replaces the preset's"""
    methods: tuple[str, ...] = ()
    """replaces the preset's: those above or your scripts, alone or as 'a3=dualadv --alpha 3'"""
    add: tuple[str, ...] = ()
    """more methods, written the same way"""
    grid: tuple[str, ...] = ()
    """such as alpha=0.3,1,3 or env-options=use_backgrounds=True,False: each method with the flag tries each value"""
    evaluate: bool = False
    """evaluate each run with --robustness, for the report's robustness table"""
    published: tuple[Path, ...] = ()
    """CSV files of other papers' scores, for the report"""
    cuda: bool = True
    """--no-cuda trains on the CPU even if there is a GPU"""


def list_requests(args: Args, overrides: list[str], out: Path) -> list[Request]:
    """First seeds first. A later flag beats an earlier one: a method's beat the preset's, and `overrides` beat both."""
    preset = PRESETS["paper"] | PRESETS[args.preset]
    methods = [parse_method(text, out / "scripts") for text in (*(args.methods or preset["methods"]), *args.add)]
    for text in args.grid:
        methods = list(apply_grid(methods, text))
    games = []
    for word in args.games or preset["games"]:
        game = word.strip() if is_gymnasium(word) else word.lower().replace(" ", "")
        games += {"all": GAMES, "all-joint": ["all"]}.get(game, [game])

    requests = []
    seeds = dict.fromkeys(args.seeds or preset["seeds"])
    for seed, game, method in itertools.product(seeds, dict.fromkeys(games), methods):
        flags = preset["flags"].split()
        for tuning in preset["tunings"].get("any", []) + preset["tunings"].get(game, []):
            if method.has_flags(flag_names(tuning.split())):
                flags += tuning.split()
        if not is_gymnasium(game):
            flags += method.procgen_flags
        name = f"{game}__{method.name}__{seed}"
        run_dir = out / "runs" / quote(name, safe="")  # as earlier releases named it
        if not run_dir.exists():
            run_dir = out / "runs" / re.sub(r"[^\w.,=+-]+", "_", name)
        requests.append(Request(method.name, method.script, (*flags, *method.flags, *overrides), game, seed, run_dir))
    is_distinct = len({request.run_dir for request in requests}) == len(requests)
    require(is_distinct, "two methods have one name. Give each its own: --add 'name=script.py --flag value'")
    return requests


def sweep(args: Args, overrides: list[str]) -> None:
    args.preset = args.preset.lower().replace("_", "-")
    require(args.preset in PRESETS, f"--preset {args.preset!r} is unknown. Choose from: {', '.join(PRESETS)}")
    require(min(args.seeds, default=0) >= 0, "--seeds must be 0 or more")
    for path in args.published:  # now, and not after days of training
        read_scores(path)
    out = (args.out or Path("results", args.preset)).resolve()
    requests = list_requests(args, overrides if args.cuda else [*overrides, "--no-cuda"], out)
    expected = {(each.method, each.args.env_id, each.seed): each.steps for each in requests if each.args}

    failed = []
    if not args.report_only:
        jobs = plan(requests, args.changed, args.dry_run, args.evaluate)
        if any(request.method == "dualadv" for request in requests):
            print(OUR_LOSS, flush=True)
        failed = run_jobs(jobs, args, out, PRESETS[args.preset].get("needs_gpu", True))
    if args.dry_run:
        return

    report.main(report.Args(out / "runs", out=out, paper=args.preset == "paper", published=args.published), expected)
    passed = args.preset not in CHECKS or judge(args.preset, requests, out)
    require(not failed, f"{len(failed)} of the jobs failed. Their logs are named above.")
    require(passed, f"the check {args.preset} is not passed")


def main(argv: list[str]) -> None:
    end = argv.index("--") if "--" in argv else len(argv)
    presets = [f"  {name:<10} {preset['summary']}" for name, preset in PRESETS.items()]
    description = "\n".join([str(__doc__), "", "Presets:", *presets, "", f"Methods: {', '.join(METHODS)}"])
    with plain_errors():
        sweep(parse(Args, description, argv[:end]), argv[end + 1 :])


if __name__ == "__main__":
    main(sys.argv[1:])
