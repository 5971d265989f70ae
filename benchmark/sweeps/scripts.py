"""Import a training script by its path, so that a user's copy is treated like ours."""

import importlib.util
import sys
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[2]


@cache
def load_script(path: Path) -> ModuleType:
    loader = SourceFileLoader(f"script_{len(sys.modules)}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up
    loader.exec_module(module)
    return module
