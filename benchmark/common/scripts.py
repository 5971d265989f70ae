"""Import a training script by its path, so that a user's copy is treated like ours."""

import importlib.util
import sys
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def import_script(path: Path) -> Any:
    """From its text as it is now. Python's cache of bytecode can miss an edit."""
    loader = SourceFileLoader(f"script_{len(sys.modules)}", str(path))
    spec: Any = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


@cache
def inspectable(script: Path) -> Any:
    """The script as a module, if it is a working copy of one of ours. Any other is simply run, and may fail then."""
    try:
        return import_script(script) if b"def parse_args(" in script.read_bytes() else None
    except (Exception, SystemExit):
        return None
