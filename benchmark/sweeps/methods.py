"""A method is a script with flags. This turns methods, games and seeds into the jobs that are still to do."""

import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import quote

from benchmark.analysis.curves import last_step
from benchmark.analysis.published import DAAC_EASY
from benchmark.sweeps.jobs import Job
from benchmark.sweeps.scripts import ROOT, load_script

DUAL = "ppo_dualadv_procgen.py"
TOGETHER = f"{DUAL} --update-order simultaneous"
METHODS = {
    "ppo": "ppo_procgen.py",
    "daac": "daac_procgen.py",
    "dualadv": DUAL,
    "blind": "benchmark/blind_ppo.py",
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
    """A name from METHODS or `path/to/script.py`. Either may be written `name=... --flag value`."""
    known = re.fullmatch(r"(?:((?:(?!\s--).)+?)=)?([\w.-]+)(\s+-.*)?", text.strip())
    if known and (name := known[2].lower()) in METHODS:
        script, *flags = METHODS[name].split()
        return Method(known[1] or name + (known[3] or ""), ROOT / script, (*flags, *split_flags(known[3] or "")))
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
    return folder.expanduser().resolve() / f"{quote(game, safe='')}__{quote(method.name, safe='')}__{seed}"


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
    if hasattr(module, "changed_settings"):
        same = not module.changed_settings(state["config"], args)
    else:  # a copy of the first release
        old = asdict(module.Args()) | state["config"]["settings"]
        same = all(old[name] == value for name, value in asdict(args).items() if name not in module.FREE_SETTINGS)
    logs = [log.read_bytes() for log in run_dir.glob("metrics.csv")]
    whole = same and state["config"]["algorithm"] == module.ALGORITHM and logs == [state["metrics"].encode()]
    return whole and state["global_step"] >= last_step(args.total_timesteps, args.num_envs * args.num_steps)


def apply_grid(methods: list[Method], grid: Iterable[str]) -> list[Method]:
    """Each `flag=a,b,c` turns every method that has the flag into one for each value, named `method flag=a`."""
    for axis in grid:
        name, _, listed = (part.strip() for part in axis.partition("="))
        name, values = name.lstrip("-").replace("_", "-").lower(), [v.strip() for v in listed.split(",") if v.strip()]
        if not (name and values):
            sys.exit(f"error: --grid takes flag=value,value, such as alpha=0.3,1,3, not {axis!r}")
        modules = [inspectable(method.script) for method in methods]
        has_it = [not module or name.replace("-", "_") in module.Args.__annotations__ for module in modules]
        if not any(has_it):
            sys.exit(f"error: --grid {axis}: none of the methods has a flag --{name}")
        methods = [
            Method(f"{method.name} {name}={value}", method.script, (*method.flags, grid_flag(name, value)))
            if has
            else method
            for method, has in zip(methods, has_it)
            for value in (dict.fromkeys(values) if has else [""])
        ]
    return methods


def grid_flag(name: str, value: str) -> str:
    return {"true": f"--{name}", "false": f"--no-{name}"}.get(value.lower(), f"--{name}={value}")


def game_name(text: str) -> str:
    """A Procgen game, also from its id in gym, or a Gymnasium id in its registered spelling."""
    name = re.sub(r"^(procgen:)?procgen-(\w+)-v0$", r"\2", text.strip().lower())
    if name.isalpha():
        return name
    import ppo_procgen  # slow to import

    try:
        return ppo_procgen.registered_id(text) if ppo_procgen.is_gymnasium(text) else name
    except ppo_procgen.RunError as error:
        sys.exit(f"error: {error}")


def edited_since(method: Method, run_dir: Path) -> bool:
    is_ours = inspectable(method.script) is not None
    return is_ours and any(copy.read_bytes() != method.script.read_bytes() for copy in run_dir.glob("script.py"))


def plan(
    methods: list[Method],
    games: list[str],
    seeds: list[int],
    flags: list[str],
    overrides: list[str],
    folder: Path,
    tuned_daac: bool = False,
    left_out: Container[tuple[Method, str, int]] = (),
) -> list[Job]:
    """Check every command, say how much work there is, and return the unfinished jobs, first seeds first.

    A method's own flags beat the common `flags` and DAAC's settings by game, and `overrides` beat them all.
    """
    if not (methods and games and seeds):
        sys.exit("error: a sweep needs at least one method, one game and one seed")
    if len({method.name for method in methods}) < len(methods):
        sys.exit("error: two methods have one name. Give each its own: --add 'name=script.py --flag value'")
    games, seeds = list(dict.fromkeys(map(game_name, games))), list(dict.fromkeys(seeds))
    cases = [(seed, game, method) for seed in seeds for game in games for method in methods]
    cases = [(seed, game, method) for seed, game, method in cases if (method, game, seed) not in left_out]
    grid = f"{len(games)} games x {len(methods)} methods x {len(seeds)} seeds"
    jobs, steps, alike = [], 0, defaultdict(list)
    for seed, game, method in cases:
        run_dir, module = run_folder(folder, game, method, seed), inspectable(method.script)
        tuned = DAAC_EASY.get(game, {}) if tuned_daac and module and module.ALGORITHM == "daac" else {}
        argv = [*flags, *(f"--{name.replace('_', '-')}={value}" for name, value in tuned.items())]
        argv += [*method.flags, *overrides, "--env-id", game, "--seed", str(seed)]
        argv += [f"--exp-name={method.name}", "--run-dir", str(run_dir)]
        job = Job(f"{method.name} on {game}, seed {seed}", [sys.executable, str(method.script), *argv], run_dir)
        if module:
            try:
                module.validate(args := module.parse_args(argv))
            except module.RunError as error:
                sys.exit(f"error: {job.name}: {error}")
            except SystemExit:
                sys.exit(f"error: {method.script.name} does not take these flags: {shlex.join(argv)}")
            alike[method.script, repr(replace(args, exp_name="", run_dir=""))].append(method.name)
            job.steps = last_step(args.total_timesteps, args.num_envs * args.num_steps)
            steps += job.steps
            if is_finished(module, args, run_dir):
                if edited_since(method, run_dir):
                    print(f"note: {job.name} is finished, but {method.script.name} has changed since it started")
                continue
        jobs.append(job)
    for names in dict.fromkeys(" and ".join(names) for names in alike.values() if len(names) > 1):
        cause = f"the flags after -- ({shlex.join(overrides)}) beat their own" if overrides else "they have one script"
        print(f"warning: {names} are the same method: {cause}, and no setting differs", file=sys.stderr)
    left = round(sum(job.steps * (1 - job.share_done()) for job in jobs))
    print(
        f"{len(cases)} runs ({'of ' * bool(left_out)}{grid}), {steps:,} steps, "
        f"which a dual-agent run takes once per agent. To do: {len(jobs)} runs, {left:,} steps.",
        flush=True,
    )
    return jobs
