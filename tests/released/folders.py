"""For tests: the archives' run folders, unpacked once."""

import atexit
import hashlib
import shutil
import tempfile
from functools import cache
from pathlib import Path

import torch
from released.make import unpack


@cache
def unpacked(version):
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    unpack(version, folder)
    return folder


def stored(version, name, to):
    return shutil.copytree(unpacked(version) / name, to)


def edit_source(source, *edits):
    for old, new in edits:
        assert old in source, old
        source = source.replace(old, new)
    return source


def stored_with_edits(version, name, to, *edits):
    """A run of format 1 or 2 as an edited script would have left it."""
    folder = stored(version, name, to)
    script = folder / "script.py"
    script.write_bytes(edit_source(script.read_bytes().decode(), *edits).encode())
    if version == 2:
        state = torch.load(folder / "checkpoint.pt")
        state["config"]["script_versions"] = [hashlib.sha256(script.read_bytes()).hexdigest()]
        torch.save(state, folder / "checkpoint.pt")
    return folder
