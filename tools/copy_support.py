"""`make support`: copy the support code of ppo_procgen.py to the other scripts.

The Procgen scripts get all of it, from the divider on. wpo_spo.py gets each definition that it has under the same
name, except those in OWN.
"""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIVIDER = re.compile(r"^# =+ support$", re.MULTILINE)
OWN = {
    *("make_env", "validate", "check_memory", "prepare", "announce", "package_versions", "load_policy"),
    *("Run.__init__", "Run.announce", "Run.parts", "Run.state_dict", "Run.load_state_dict", "Run.networks"),
    *("Run.start_from", "Run.log"),
}


def halves(source: str) -> tuple[str, str]:
    """The algorithm and the support."""
    [divider] = DIVIDER.finditer(source)
    return source[: divider.start()], source[divider.start() :]


def definitions(source: str) -> dict[str, slice]:
    """The lines of each top-level function and class, with the methods of Run in its place."""
    found = {}
    for top in ast.parse(source).body:
        is_run = isinstance(top, ast.ClassDef) and top.name == "Run"
        for node in ast.iter_child_nodes(top) if is_run else [top]:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                start = min(part.lineno for part in (node, *node.decorator_list))
                found["Run." * is_run + node.name] = slice(start - 1, node.end_lineno)
    return found


def copies(root: Path = ROOT) -> dict[Path, str]:
    """What each of the other scripts should hold."""

    def read(name: str) -> tuple[str, str]:
        return halves((root / name).read_text(encoding="utf-8"))

    support = read("ppo_procgen.py")[1]
    texts = {root / name: read(name)[0] + support for name in ("ppo_dualadv_procgen.py", "daac_procgen.py")}
    algorithm, own = read("wpo_spo.py")
    originals, lines = definitions(support), own.splitlines(keepends=True)
    for name, place in reversed(definitions(own).items()):
        if name in originals and name not in OWN:
            lines[place] = support.splitlines(keepends=True)[originals[name]]
    return texts | {root / "wpo_spo.py": algorithm + "".join(lines)}


if __name__ == "__main__":
    for path, text in copies().items():
        path.write_text(text, encoding="utf-8")
