"""Convert run folders of formats 1 to 4, so that today's scripts resume them. Reports and evaluate.py need no upgrade.

Each original stays, under a name such as checkpoint.format4.pt. It is safe to interrupt this, and to repeat it.
"""

import filecmp
import json
import os
import shlex
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import filelock
import torch
import tyro

import gymnasium_games
from benchmark.cli import UserError, parse, plain_errors, require
from benchmark.folders.checkpoints import read_state
from benchmark.folders.code import RELEASES, kept_sources, read_source, sha256, successor, todays_source
from benchmark.folders.formats import FORMAT_VERSION


@dataclass
class Args:
    run_dirs: tyro.conf.Positional[list[Path]]
    """the folders of the runs"""
    edited: Path | None = None
    """for runs of an edited script: a copy of today's script with the same edit, which they then belong to"""
    trust: bool = False
    """import the module of a run's own env, which formats 2 and 3 need, since they do not describe it in full"""


def replace_file(path: Path, content: str | dict[str, Any], version: int) -> None:
    """With text or a checkpoint, in one step. The original stays, under a name with its format."""
    partial = path.with_suffix(".partial")
    with open(partial, "wb") as file:
        if isinstance(content, str):
            file.write(content.encode())
        else:
            torch.save(content, file)
        file.flush()
        os.fsync(file.fileno())
    if path.exists() and not filecmp.cmp(path, partial, shallow=False):
        original = path.with_stem(f"{path.stem}.format{version}")
        while original.exists() and not filecmp.cmp(path, original, shallow=False):  # it was put back, and trained on
            original = original.with_stem(f"{original.stem}.later")
        shutil.copyfile(path, path.with_suffix(".copy")).replace(original)
    partial.replace(path)


def new_script(run_dir: Path, config: dict[str, Any], edited: Path | None) -> tuple[str, str]:
    """Its name and text. A released script's run goes to an edited one only under that script's own name."""
    name = successor(config)
    if edited and name in (None, edited.name):
        source = read_source(edited)
        marks = [f"FORMAT_VERSION = {FORMAT_VERSION}", f'ALGORITHM = "{config["algorithm"]}"']
        require(all(mark in source for mark in marks), f"{run_dir} needs a script with {' and '.join(marks)}")
        return edited.name, source
    if name is None:
        fix = "To convert it, make its edit in a copy of today's script, and add --edited COPY.py"
        raise UserError(f"{run_dir} is not a run of a released script. It still resumes with its own. {fix}")
    source = todays_source(name)
    require(sha256(source) in RELEASES, f"{name} has been edited. To use it anyway, add --edited {name}")
    return name, source


def describe_env(config: dict[str, Any], trust: bool) -> None:
    task = config["tasks"]["train"]
    module = task["env_id"].rpartition(":")[0]
    is_ours = not module or module.startswith("benchmark.")
    require(trust or is_ours, f"converting a run on {task['env_id']} imports {module}. To allow that, add --trust")
    with gymnasium_games.make_env(task["env_id"], task["options"]) as env:
        config["spaces"] = asdict(gymnasium_games.spaces_of(env, task))
        if not gymnasium_games.follows_its_seed(env):  # --num-levels did nothing there, and is now refused
            config["settings"]["num_levels"] = task["num_levels"] = 0


def upgrade(run_dir: Path, edited: Path | None, trust: bool) -> str:
    """The checkpoint goes last, since it tells whether the folder is done."""
    state = read_state(run_dir)
    old = state["config"]
    version = old["format_version"]
    if version == FORMAT_VERSION:
        return f"{run_dir} needs no upgrade."

    name, source = new_script(run_dir, old, edited)
    versions = [*old["script_versions"], sha256(source)]
    config = old | {"format_version": FORMAT_VERSION, "script": name, "script_versions": versions}
    if version < 4 and "tasks" in config and not config["tasks"]["train"]["distribution_mode"]:
        describe_env(config, trust)

    files: dict[Path, Any] = {}
    for path in run_dir.glob("networks/*.pt"):
        if path.stem.isdecimal():
            files[path] = read_state(run_dir, int(path.stem)) | {"config": config}
    saved = state.get("script", "")  # in case script.py has been edited since
    sources = kept_sources(run_dir) | {sha256(saved): saved}
    for number, earlier in enumerate(old["script_versions"], 1):
        if earlier in sources:
            files[run_dir / f"script.{number}.py"] = sources[earlier]
    files[run_dir / "script.py"] = source
    files[run_dir / "config.json"] = json.dumps(config, indent=2, default=repr)
    files[run_dir / "checkpoint.pt"] = state | {"config": config, "script": source}

    for path, content in files.items():  # only now, so that a run that is refused stays as it was
        replace_file(path, content, version)
    command = shlex.join(["python", str(run_dir / "script.py"), "--resume", str(run_dir)])
    return f"{run_dir} is now a run of {name}. It resumes with that, or with: {command}"


def main(args: Args) -> None:
    require(args.run_dirs, "name one or more run folders, as in: python benchmark/upgrade_run.py runs/*")
    failures = 0
    for run_dir in args.run_dirs:
        try:
            require((run_dir / "checkpoint.pt").is_file(), f"{run_dir} has no checkpoint.pt")
            with filelock.FileLock(run_dir / ".lock", timeout=0):
                print(upgrade(run_dir, args.edited, args.trust), flush=True)
        except (UserError, OSError, gymnasium_games.RunError) as error:
            cause = f"{run_dir} is in use by a live run" if isinstance(error, filelock.Timeout) else error
            print(f"error: {cause}", file=sys.stderr)
            failures += 1
    require(not failures, f"{failures} of {len(args.run_dirs)} could not be upgraded")


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
