"""Import a training script by its path, so that a user's copy is treated like ours."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def import_script(path: Path) -> Any:
    """From its text as it is now. Python's cache of bytecode can miss an edit."""
    module = ModuleType(f"script_{len(sys.modules)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
