"""Import a training script by its path, so that a user's copy is treated like ours."""

import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SIGN_OF_OUR_SCRIPTS = b"def changed_settings("


def import_script(path: Path) -> Any:
    """From its text as it is now. Python's cache of bytecode can miss an edit."""
    module = ModuleType(f"script_{len(sys.modules)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def inspectable(script: Path) -> Any:
    """The script as a module, if it is a working copy of one of ours. Any other is simply run, and may fail then."""
    return import_once(script, script.read_bytes())


@cache
def import_once(script: Path, source: bytes) -> Any:
    if SIGN_OF_OUR_SCRIPTS not in source:
        return None
    try:
        return import_script(script)
    except (Exception, SystemExit):
        return None
