"""What a sweep finds in a run's folder: nothing, a run to resume, a finished one, or one that it must not touch."""

import json
import shlex
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

import filelock
import gymnasium as gym

from benchmark.common.scripts import ROOT, inspectable
from benchmark.folders.code import run_code, script_code
from benchmark.folders.formats import is_old, read_state
from benchmark.sweeps.grid import spell_flag
from benchmark.sweeps.jobs import Request
from ppo_procgen import OLDEST_FORMAT, RunError

BLIND = ROOT / "benchmark/sweeps/blind_ppo.py"


class Status(Enum):
    TO_TRAIN = auto()
    FINISHED = auto()
    OTHER_CODE = auto()
    OTHER_RUN = auto()  # the script would refuse to resume it
    OLD_FORMAT = auto()


@dataclass
class Finding:
    request: Request
    status: Status
    module: Any = None
    """the script, if it is like ours"""
    args: Any = None
    """the run's settings, as that script reads them"""
    reason: str = ""

    @property
    def has_changed(self) -> bool:
        return self.status in (Status.OTHER_CODE, Status.OTHER_RUN)

    @property
    def steps(self) -> int:
        """The run's length, or 0 if that is not known."""
        if self.module is None:
            return 0
        return self.module.num_iterations(self.args) * self.args.num_envs * self.args.num_steps


def module_of(script: Path) -> Any:
    """The script, if a sweep can ask it about flags and runs. Any other is simply run, and decides for itself."""
    module = inspectable(ROOT / "ppo_procgen.py" if script == BLIND else script)
    return module if getattr(module, "FORMAT_VERSION", 0) >= OLDEST_FORMAT else None


def trained_state(run_dir: Path) -> dict[str, Any] | None:
    """The checkpoint, if it has trained anything. Of a damaged one, the script's log will say more."""
    try:
        state = read_state(run_dir)
    except RunError:
        return None
    return state if state["iteration"] else None


def read_args(module: Any, request: Request) -> Any:
    """The checked settings. Another folder is named, so that the script takes nothing from the run's own."""
    try:
        args = module.parse_args([*request.flags, "--run-dir", f"{request.run_dir}.new"])
        return module.validate(args) or args  # a copy of an earlier release tidies them in place
    except (module.RunError, gym.error.Error) as error:
        raise RunError(f"{request.name}: {error}") from None
    except SystemExit:
        raise RunError(f"{request.script.name} does not take these flags: {shlex.join(request.flags)}") from None


def with_defaults(request: Request, module: Any, defaults: dict[str, Any]) -> Request:
    """The request, with flags that bring back these earlier defaults of its script."""
    today = module.stored(module.Args())
    flags = []
    for name, value in defaults.items():
        is_flag = name in today and name not in module.FREE_SETTINGS and not isinstance(value, dict | list)
        if is_flag and value != today[name]:
            flags.append(spell_flag(name, value))
    return replace(request, flags=(*flags, *request.flags))


def files_are_whole(run_dir: Path, state: dict[str, Any]) -> bool:
    """If they are not, running the script restores them from the checkpoint."""
    try:
        json.loads((run_dir / "config.json").read_bytes())
        return (run_dir / "metrics.csv").read_bytes() == state["metrics"].encode()
    except (OSError, ValueError):
        return False


def status_of_own_run(module: Any, args: Any, run_dir: Path, state: dict[str, Any]) -> tuple[Status, str]:
    """For a run whose code is the script's, or that the user keeps. The text says why it cannot go on."""
    config = state["config"]
    try:
        changes = module.changed_settings(config, args)
    except module.RunError as error:
        changes = [str(error)]
    if changes:
        return Status.OTHER_RUN, ", ".join(changes)

    is_finished = state["iteration"] >= module.num_iterations(args)
    if is_finished and (is_old(config) or files_are_whole(run_dir, state)):
        return Status.FINISHED, ""
    if is_old(config):
        return Status.OLD_FORMAT, f"it is unfinished, and has format {config['format_version']}"

    name = Path(module.__file__).name
    if config.get("script", name) != name and config["script_versions"][-1] != module.VERSION:
        return Status.OTHER_RUN, f"only a script named {config['script']} can resume it, and not {name}"
    return Status.TO_TRAIN, ""


def examine_settings(request: Request, module: Any, state: dict[str, Any]) -> Finding:
    args = read_args(module, request)
    status, reason = status_of_own_run(module, args, request.run_dir, state)
    return Finding(request, status, module, args, reason)


def examine(request: Request, keep_other_code: bool = False) -> Finding:
    """Checks the request's flags too. It writes nothing."""
    module = module_of(request.script)
    state = trained_state(request.run_dir)
    if state is None:
        return Finding(request, Status.TO_TRAIN, module, module and read_args(module, request))

    config = state["config"]
    codes = run_code(request.run_dir, config)
    current = script_code(request.script)
    if codes != {current} and not keep_other_code:
        part = "part of it" if current in codes else "it"
        reason = f"{part} was trained by other code than {request.script.name} has now"
        return Finding(request, Status.OTHER_CODE, module, module and read_args(module, request), reason)
    if module is None:
        return Finding(request, Status.TO_TRAIN)

    # The scripts let a run of format 1 or 2 go on with its release's defaults, so the sweep must expect those.
    request = with_defaults(request, module, config.get("old_defaults", {}))
    finding = examine_settings(request, module, state)
    if finding.status is Status.OTHER_RUN:  # perhaps only because a default has changed since it finished
        as_it_was = examine_settings(with_defaults(request, module, config.get("defaults", {})), module, state)
        if as_it_was.status is Status.FINISHED:
            return as_it_was
    return finding


def set_aside(run_dir: Path, out: Path) -> Path:
    """Move a run from runs/ to replaced/, where no report reads it. Returns its new place."""
    folder = out / "replaced" / run_dir.relative_to(out / "runs")
    folder.mkdir(parents=True, exist_ok=True)
    number = 1
    while (folder / str(number)).exists():
        number += 1

    try:
        with filelock.FileLock(run_dir / ".lock", timeout=0):
            return run_dir.rename(folder / str(number))
    except filelock.Timeout:
        raise RunError(f"{run_dir} is still training. Stop it first.") from None
