"""`make support`: copy the support from ppo_procgen.py to the other scripts."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPIES = ("ppo_dualadv_procgen.py", "daac_procgen.py", "wpo_spo_procgen.py")
DIVIDER = re.compile(r"^# =+ support$", re.MULTILINE)
SHARED = re.compile(r"^# -+ basics$", re.MULTILINE)  # a script's own support stands between the divider and this

# wpo_spo.py has no Procgen, so it takes single definitions. These are its own, though ppo_procgen.py has their names.
WPO_SPO_OWN = """
    DEFAULT_EPISODE_STEPS FREE_SETTINGS changed_settings validate prepare read_run fingerprint Policy make_policy
    load_policy video_path CHARTS Run make_config start_from resume announce open_run parse_args explain
""".split()


def halves(source: str, marker: re.Pattern = DIVIDER) -> tuple[str, str]:
    """What stands before the marker, and the rest: by default the algorithm and the support."""
    [found] = marker.finditer(source)
    return source[: found.start()], source[found.start() :]


def definitions(source: str) -> dict[str, str]:
    """The whole lines of each function, class and constant at the top level."""
    lines = source.splitlines(keepends=True)
    found = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            name = node.name
            first = min(part.lineno for part in [node, *node.decorator_list])
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            first = node.lineno
        else:
            continue
        found[name] = "".join(lines[first - 1 : node.end_lineno])
    return found


def with_definitions(source: str, shared: str) -> str:
    """wpo_spo.py's source, with each definition that it shares taken from `shared`."""
    algorithm, support = halves(source)
    theirs = definitions(shared)
    for name, text in definitions(support).items():
        if name in theirs and name not in WPO_SPO_OWN:
            support = support.replace(f"\n{text}", f"\n{theirs[name]}")
    return algorithm + support


def copies(root: Path = ROOT) -> dict[Path, str]:
    """What each of the other scripts should hold."""
    _, shared = halves((root / "ppo_procgen.py").read_text(encoding="utf-8"), SHARED)
    texts = {}
    for name in COPIES:
        own, _ = halves((root / name).read_text(encoding="utf-8"), SHARED)
        texts[root / name] = own + shared
    small = root / "wpo_spo.py"
    texts[small] = with_definitions(small.read_text(encoding="utf-8"), shared)
    return texts


if __name__ == "__main__":
    for path, text in copies().items():
        if text != path.read_text(encoding="utf-8"):
            path.write_text(text, encoding="utf-8")
