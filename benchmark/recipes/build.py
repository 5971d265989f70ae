"""Write the script of a recipe to the current folder: python -m benchmark.recipes.build plr"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark import ROOT
from benchmark.cli import plain_errors, require

RECIPES = {  # each method, with the script that it patches
    "drac": "ppo_procgen.py",
    "ucb-drac": "ppo_procgen.py",
    "mixreg": "ppo_procgen.py",
    "plr": "ppo_procgen.py",
    "ppg": "ppo_procgen.py",
    "ppo-lstm": "ppo_procgen.py",
    "ppo-stack": "ppo_procgen.py",
    "idaac": "daac_procgen.py",
    "dualadv-daac": "daac_procgen.py",
    "distill": "ppo_dualadv_procgen.py",
}


def method_name(word: str) -> str:
    """UCB_DrAC is ucb-drac."""
    return word.strip().lower().replace("_", "-")


def script_name(method: str) -> str:
    return f"{method.replace('-', '_')}_procgen.py"


def patch_path(method: str) -> Path:
    return ROOT / "benchmark" / "recipes" / f"{method}.patch"


def apply_patch(method: str, base: str) -> str:
    """The method's patch applied to this text. Each change needs one unchanged line on either side."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, RECIPES[method])
        path.write_text(base, encoding="utf-8")
        command = ["git", "apply", "-C1", "--whitespace=nowarn"]
        patch = patch_path(method).read_text(encoding="utf-8")
        no_repository = os.environ | {"GIT_DIR": os.devnull}
        result = subprocess.run(command, input=patch, cwd=folder, env=no_repository, capture_output=True, text=True)
        require(result.returncode == 0, f"the recipe {method} does not fit {ROOT / path.name}:\n{result.stderr}")
        return path.read_text(encoding="utf-8")


def script_source(method: str) -> str:
    return apply_patch(method, (ROOT / RECIPES[method]).read_text(encoding="utf-8"))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmark.recipes.build", description=__doc__)
    parser.add_argument("method", type=method_name, choices=RECIPES)
    method = parser.parse_args(argv).method
    path = Path(script_name(method))
    with plain_errors():
        source = script_source(method).encode()
        is_free = not path.exists() or path.read_bytes() == source
        require(is_free, f"{path} differs from the recipe, so it is left as it is. Rename it first.")
        path.write_bytes(source)
    print(f"Wrote {path}. To see its flags: {shlex.quote(sys.executable)} {path} --help")


if __name__ == "__main__":
    main()
