"""Our scripts, and which code trained a run."""

import ast
import hashlib
import json
import sys
import threading
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmark import ROOT
from benchmark.recipes.build import RECIPES, script_name, script_source

RELEASES_FILE = Path(__file__).with_name("releases.json")
RELEASES: dict[str, str] = json.loads(RELEASES_FILE.read_bytes())  # the name of each script we shipped, by its sha256
SCRIPTS = ("ppo_procgen.py", "ppo_dualadv_procgen.py", "daac_procgen.py", "wpo_spo_procgen.py", "wpo_spo.py")
BLIND = "blind_ppo.py"  # PPO on blank frames: the control that the checks must fail
METHODS = {script_name(method): method for method in RECIPES}
OURS = (*SCRIPTS, *METHODS, BLIND)
PARSING = threading.Lock()  # a report reads runs on threads, and Python 3.11's ast.parse is not safe on two at once


def read_source(path: Path) -> str:
    """With its line ends as they are, which its hash depends on."""
    return path.read_bytes().decode(errors="replace")


def sha256(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()


def todays_source(name: str) -> str:
    if name == BLIND:
        blank = "return encoder(0 * frames[:1]).expand(len(frames), -1)"
        return todays_source("ppo_procgen.py").replace("return encoder(frames)", blank)
    return script_source(METHODS[name]) if name in METHODS else read_source(ROOT / name)


def todays_script(name: str, folder: Path) -> Path:
    """A recipe is written into `folder`, each version apart, so that no queued job finds its script replaced."""
    source = todays_source(name)
    path = ROOT / name if name in SCRIPTS else folder / sha256(source)[:8] / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, encoding="utf-8")
    return path


def import_script(path: Path) -> Any:
    """From its text as it is now. Python's cache of bytecode can miss an edit."""
    module = ModuleType(f"script_{len(sys.modules)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


class WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


@cache
def code_id(source: str) -> str:
    """A hash that ignores comments, docstrings and layout. It may differ between versions of Python."""
    try:
        with PARSING:
            return sha256(ast.dump(WithoutDocstrings().visit(ast.parse(source.encode()))))
    except (SyntaxError, ValueError):  # what is not Python matches only itself
        return sha256(source)


def kept_sources(run_dir: Path) -> dict[str, str]:
    """The text of each script in the folder, by its hash."""
    return {sha256(source): source for source in map(read_source, run_dir.glob("script*.py"))}


def run_codes(run_dir: Path, versions: list[str]) -> set[str]:
    """The code id of each of these versions of its script, or its sha256 if the folder has lost it."""
    kept = kept_sources(run_dir)
    return {code_id(kept[own]) if own in kept else own for own in versions}


def successor(config: dict[str, Any]) -> str | None:
    """Today's script for the config of read_config(), unless an edited copy trained some of that run."""
    if not RELEASES.keys() >= set(config["script_versions"]):
        return None
    if config["algorithm"] == "distill":
        return script_name("distill")
    return BLIND if config["script"] == BLIND else RELEASES[config["script_versions"][-1]]
