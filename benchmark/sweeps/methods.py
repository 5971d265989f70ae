"""A method is a script with flags. This turns methods, games and seeds into the jobs that are still to do."""

import re
import shlex
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import quote

from benchmark.sweeps.jobs import Job
from benchmark.sweeps.scripts import ROOT, load_script

DUAL = "ppo_dualadv_procgen.py"
TOGETHER = f"{DUAL} --update-order simultaneous"
METHODS = {
    "ppo": "ppo_procgen.py",
    "daac": "daac_procgen.py",
    "dualadv": DUAL,
    "distill": f"{DUAL} --alpha 0 --distill-coef 1",
    "alpha-0.1": f"{DUAL} --alpha 0.1",
    "alpha-10": f"{DUAL} --alpha 10",
    "simultaneous": TOGETHER,
    "eq19": f"{DUAL} --attack-coef 1",
    "eq19-weak": f"{DUAL} --attack-coef 0.1",
    "eq19-simultaneous": f"{TOGETHER} --attack-coef 1",
    "attack-weak": f"{TOGETHER} --attack-coef 0.1",
    "attack-js": f"{TOGETHER} --attack-coef 1 --attack-divergence js",
    "attack-normed": f"{TOGETHER} --attack-coef 1 --norm-features",
}
ENCODERS = {
    "impoola": "--encoder impoola",
    "wide": "--encoder-width 2",
    "impoola4": "--encoder impoola --encoder-width 4",
}
METHODS |= {
    f"{method}-{encoder}": f"{METHODS[method]} {flags}"
    for method in ("ppo", "daac", "dualadv", "distill")
    for encoder, flags in ENCODERS.items()
}


@dataclass(frozen=True)
class Method:
    name: str
    script: Path
    flags: tuple[str, ...] = ()


def parse_method(text: str) -> Method:
    """A name from METHODS, `path/to/script.py`, or `name=path/to/script.py --flag value`."""
    if (name := text.lower()) in METHODS:
        script, *flags = METHODS[name].split()
        return Method(name, ROOT / script, tuple(flags))
    if Path(text).is_file():
        return Method(Path(text).stem, Path(text).resolve())
    match = re.fullmatch(r"(?:(.+?)=)?([^=]+?\.py)(\s+-.*)?", text)
    if not match:
        sys.exit(f"error: method {text!r} is neither a script nor one of: {', '.join(METHODS)}")
    name, path = match[1], Path(match[2]).expanduser()
    if not (path.is_file() or (ROOT / path).is_file()):
        sys.exit(f"error: method {text!r}: there is no file {path}")
    return Method(name or path.stem, path.resolve() if path.is_file() else ROOT / path, split_flags(match[3] or ""))


def split_flags(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        sys.exit(f"error: cannot read the flags {text!r}: {error}")


def split_overrides(argv: list[str]) -> tuple[list[str], list[str]]:
    """A sweep's own arguments, and those after `--`, which are for the scripts."""
    split = argv.index("--") if "--" in argv else len(argv)
    return argv[:split], argv[split + 1 :]


def run_folder(folder: Path, game: str, method: Method, seed: int) -> Path:
    return folder.expanduser().resolve() / f"{game}__{quote(method.name, safe='')}__{seed}"


def inspectable(script: Path) -> ModuleType | None:
    """The script as a module, if it is a working copy of one of ours. Any other is simply run, and may fail then."""
    try:
        return load_script(script) if b"def parse_args(" in script.read_bytes() else None
    except (Exception, SystemExit):
        return None


def is_finished(module: ModuleType, args: Any, run_dir: Path) -> bool:
    """Whether the script would exit at once. If it would refuse the folder instead, its log should say why."""
    try:
        state = module.read_checkpoint(run_dir / "checkpoint.pt")
    except module.RunError:
        return False
    old = asdict(module.Args()) | state["config"]["settings"]
    same = all(old[name] == value for name, value in asdict(args).items() if name not in module.FREE_SETTINGS)
    finished = same and state["config"]["algorithm"] == module.ALGORITHM
    finished = finished and (run_dir / "metrics.csv").exists()
    return finished and state["iteration"] >= module.num_iterations(args)


def plan(
    methods: list[Method], games: list[str], seeds: list[int], flags: list[str], overrides: list[str], folder: Path
) -> list[Job]:
    """Check every command, say how much work there is, and return the unfinished jobs, first seeds first.

    A method's own flags beat the common `flags`, and `overrides` beat both.
    """
    if not (methods and games and seeds):
        sys.exit("error: a sweep needs at least one method, one game and one seed")
    if len({method.name for method in methods}) < len(methods):
        sys.exit("error: two methods have one name. Give each its own: --add 'name=script.py --flag value'")
    games, seeds = list(dict.fromkeys(game.lower() for game in games)), list(dict.fromkeys(seeds))
    cases = [(seed, game, method) for seed in seeds for game in games for method in methods]
    jobs, steps = [], 0
    for seed, game, method in cases:
        run_dir = run_folder(folder, game, method, seed)
        argv = [*flags, *method.flags, *overrides, "--env-id", game, "--seed", str(seed)]
        argv += [f"--exp-name={method.name}", "--run-dir", str(run_dir)]
        job = Job(f"{method.name} on {game}, seed {seed}", [sys.executable, str(method.script), *argv], run_dir)
        if module := inspectable(method.script):
            try:
                module.validate(args := module.parse_args(argv))
            except module.RunError as error:
                sys.exit(f"error: {job.name}: {error}")
            except SystemExit:
                sys.exit(f"error: {method.script.name} does not take these flags: {shlex.join(argv)}")
            job.steps = module.num_iterations(args) * args.num_envs * args.num_steps
            steps += job.steps
            if is_finished(module, args, run_dir):
                if any(copy.read_bytes() != method.script.read_bytes() for copy in run_dir.glob("script.py")):
                    print(f"note: {job.name} is finished, but {method.script.name} has changed since it started")
                continue
        jobs.append(job)
    left = round(sum(job.steps * (1 - job.share_done()) for job in jobs))
    print(
        f"{len(cases)} runs ({len(games)} games x {len(methods)} methods x {len(seeds)} seeds), {steps:,} steps, "
        f"which a dual-agent run takes once per agent. To do: {len(jobs)} runs, {left:,} steps.",
        flush=True,
    )
    return jobs
