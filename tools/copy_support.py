"""`make support`: copy the support code of ppo_procgen.py, from its divider on, to the other Procgen scripts."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIVIDER = re.compile(r"^# =+ support$", re.MULTILINE)


def halves(source: str) -> tuple[str, str]:
    """The algorithm and the support."""
    [divider] = DIVIDER.finditer(source)
    return source[: divider.start()], source[divider.start() :]


def copies(root: Path = ROOT) -> dict[Path, str]:
    """What each of the other scripts should hold."""
    support = halves((root / "ppo_procgen.py").read_text(encoding="utf-8"))[1]
    others = (root / f"{name}_procgen.py" for name in ("ppo_dualadv", "daac", "wpo_spo"))
    return {path: halves(path.read_text(encoding="utf-8"))[0] + support for path in others}


if __name__ == "__main__":
    for path, text in copies().items():
        path.write_text(text, encoding="utf-8")
