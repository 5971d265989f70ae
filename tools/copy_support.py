"""`make support`: copy the support that the Procgen scripts share from ppo_procgen.py to the others."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPIES = ("ppo_dualadv_procgen.py", "daac_procgen.py", "wpo_spo_procgen.py")
DIVIDER = re.compile(r"^# =+ support$", re.MULTILINE)
SHARED = re.compile(r"^# -+ basics$", re.MULTILINE)  # a script's own support stands between the divider and this


def halves(source: str, marker: re.Pattern = DIVIDER) -> tuple[str, str]:
    """What stands before the marker, and the rest: by default the algorithm and the support."""
    [found] = marker.finditer(source)
    return source[: found.start()], source[found.start() :]


def copies(root: Path = ROOT) -> dict[Path, str]:
    """What each of the other scripts should hold."""
    _, shared = halves((root / "ppo_procgen.py").read_text(encoding="utf-8"), SHARED)
    texts = {}
    for name in COPIES:
        own, _ = halves((root / name).read_text(encoding="utf-8"), SHARED)
        texts[root / name] = own + shared
    return texts


if __name__ == "__main__":
    for path, text in copies().items():
        path.write_text(text, encoding="utf-8")
