"""Convert run folders of formats 1 to 4, so that today's scripts resume them. Reports and evaluate.py need no upgrade.

Each original stays, under a name such as checkpoint.format4.pt. It is safe to interrupt this, and to repeat it.
"""

import filecmp
import json
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import torch
import tyro

from benchmark.common.cli import Folder, UserError, parse, plain_errors, require
from benchmark.folders.code import kept_sources, read_source, sha256, shipped_name, successor, todays_source
from benchmark.folders.formats import FORMAT_VERSION, as_json, read_state


@dataclass
class Args:
    run_dirs: tyro.conf.Positional[list[Folder]]
    """the folders of the runs"""
    edited: Path | None = None
    """for runs of an edited script: a copy of today's script with the same edit, which they then belong to"""


def keep_original(path: Path, version: int) -> None:
    """An earlier original stays too, as when a user has put it back and trained on."""
    original = path.with_stem(f"{path.stem}.format{version}")
    while original.exists() and not filecmp.cmp(path, original, shallow=False):
        original = original.with_stem(f"{original.stem}.later")
    shutil.copyfile(path, path.with_suffix(".copy")).replace(original)


def replace_file(path: Path, content: str | dict[str, Any], version: int) -> None:
    """With text or a checkpoint, in one step."""
    partial = path.with_suffix(".partial")
    with open(partial, "wb") as file:
        if isinstance(content, str):
            file.write(content.encode())
        else:
            torch.save(content, file)
        file.flush()
        os.fsync(file.fileno())
    if path.exists() and not filecmp.cmp(path, partial, shallow=False):
        keep_original(path, version)
    partial.replace(path)


def upgrade(run_dir: Path, edited: Path | None) -> str:
    """The checkpoint goes last, since it tells whether the folder is done."""
    state = read_state(run_dir)
    old = state["config"]
    version = old["format_version"]
    if version == FORMAT_VERSION:
        return f"{run_dir} needs no upgrade."

    name = edited.name if edited else successor(old)
    if name is None:
        fix = "To convert it, make its edit in a copy of today's script, and add --edited COPY.py"
        raise UserError(f"{run_dir} is not a run of a released script. It still resumes with its own. {fix}")
    source = read_source(edited) if edited else todays_source(name)
    require(edited or shipped_name(sha256(source)), f"{name} has been edited. To use it anyway, add --edited {name}")
    require(f"FORMAT_VERSION = {FORMAT_VERSION}" in source, f"{edited} is not a copy of one of today's scripts")

    versions = [*old["script_versions"], sha256(source)]
    config = old | {"format_version": FORMAT_VERSION, "script": name, "script_versions": versions}
    files: dict[Path, Any] = {}
    for path in run_dir.glob("networks/*.pt"):
        if path.stem.isdecimal():
            files[path] = read_state(run_dir, int(path.stem)) | {"config": config}
    sources = kept_sources(run_dir) | {sha256(text): text for text in [state.get("script", "")]}
    for number, earlier in enumerate(old["script_versions"], 1):
        if earlier in sources:
            files[run_dir / f"script.{number}.py"] = sources[earlier]
    files[run_dir / "script.py"] = source
    files[run_dir / "config.json"] = json.dumps(as_json(config), indent=2)
    files[run_dir / "checkpoint.pt"] = state | {"config": config, "script": source}

    for path, content in files.items():  # only now, so that a run that is refused stays as it was
        replace_file(path, content, version)
    command = shlex.join(["python", str(run_dir / "script.py"), "--resume", str(run_dir)])
    return f"{run_dir} is now a run of today's {name}. It resumes with that, or with: {command}"


def main(args: Args) -> None:
    require(args.run_dirs, "name one or more run folders, as in: python benchmark/upgrade_run.py runs/*")
    failures = 0
    for run_dir in args.run_dirs:
        try:
            require((run_dir / "checkpoint.pt").is_file(), f"{run_dir} has no checkpoint.pt")
            with filelock.FileLock(run_dir / ".lock", timeout=0):
                print(upgrade(run_dir, args.edited), flush=True)
        except (UserError, OSError) as error:
            cause = f"{run_dir} is in use by a live run" if isinstance(error, filelock.Timeout) else error
            print(f"error: {cause}", file=sys.stderr)
            failures += 1
    require(not failures, f"{failures} of {len(args.run_dirs)} could not be upgraded")


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
