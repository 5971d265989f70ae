"""Write the script of a recipe to the current folder: python -m benchmark.recipes.build plr"""

import argparse
import shlex
import sys
from pathlib import Path

from benchmark.recipes.patches import PatchError, apply_patch

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parents[1]  # which holds the scripts, in a clone and in the installed package alike
RECIPES = {  # each method, with the script that it patches
    "drac": "ppo_procgen.py",
    "ucb-drac": "ppo_procgen.py",
    "mixreg": "ppo_procgen.py",
    "plr": "ppo_procgen.py",
    "ppg": "ppo_procgen.py",
    "idaac": "daac_procgen.py",
    "dualadv-daac": "daac_procgen.py",
}


def script_name(method: str) -> str:
    return f"{method.replace('-', '_')}_procgen.py"


def patch_path(method: str) -> Path:
    return FOLDER / f"{method}.patch"


def base_source(method: str) -> str:
    return (ROOT / RECIPES[method]).read_text(encoding="utf-8")


def script_source(method: str) -> str:
    try:
        return apply_patch(base_source(method), patch_path(method).read_text(encoding="utf-8"))
    except PatchError as error:
        raise PatchError(f"the recipe {method} does not fit {ROOT / RECIPES[method]}, since {error}") from None


def write_script(method: str, folder: Path | str) -> Path:
    """A file of that name which holds anything else is left as it is, with a FileExistsError."""
    source = script_source(method).encode()
    path = Path(folder, script_name(method))
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source)
    elif path.read_bytes() != source:
        raise FileExistsError(f"{path} differs from the recipe, so it is left as it is. Rename or delete it first.")
    return path


def method_name(word: str) -> str:
    """UCB_DrAC is ucb-drac."""
    return word.strip().lower().replace("_", "-")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmark.recipes.build", description=__doc__)
    parser.add_argument("method", type=method_name, choices=RECIPES)
    method = parser.parse_args(argv).method
    try:
        path = write_script(method, Path())
    except (OSError, PatchError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {path}. To see its flags: {shlex.quote(sys.executable)} {path} --help")


if __name__ == "__main__":
    main()
