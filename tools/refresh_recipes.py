"""`make recipes`: write each recipe's patch anew, against its script as that is now.

To change a recipe, write its script with `make script`, edit that above the divider, and name it here.
"""

import argparse
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from benchmark.recipes import build  # noqa: E402
from benchmark.recipes.patches import PatchError, apply_patch, make_patch  # noqa: E402
from tools.copy_support import halves  # noqa: E402

CHECKS = (["ruff", "check"], ["ruff", "format", "--diff"], ["mypy"])


def patch_for(method: str, source: str) -> str:
    """The patch that turns the method's base script into `source`."""
    base = build.base_source(method)
    name = build.script_name(method)
    if not source.endswith(halves(base)[1]):
        fix = "Write it anew with `make script`, and edit only what stands above the divider."
        raise PatchError(f"{name} has other support than {build.RECIPES[method]}. {fix}")

    patch = make_patch(base, source, build.RECIPES[method], name)
    if apply_patch(base, patch) != source:
        raise PatchError(f"the patch for {name} would not give that script back")
    return patch


def read_edited(paths: list[Path]) -> dict[str, str]:
    """The text of each edited script, by its method."""
    methods = {build.script_name(method): method for method in build.RECIPES}
    for path in paths:
        if path.name not in methods:
            raise PatchError(f"{path} is none of the recipes' scripts: {', '.join(methods)}")
    return {methods[path.name]: path.read_text(encoding="utf-8-sig") for path in paths}


def refresh(paths: list[Path]) -> None:
    """Nothing is written unless every recipe fits."""
    edited = read_edited(paths)
    patches = {}
    for method in build.RECIPES:
        source = edited[method] if method in edited else build.script_source(method)
        patches[build.patch_path(method)] = patch_for(method, source)

    for path, patch in patches.items():
        if path.read_text(encoding="utf-8") != patch:
            path.write_text(patch, encoding="utf-8")
            print(f"Refreshed {path}")


def lint() -> bool:
    """Whether all the recipes' scripts pass. They go to one fixed folder, so that mypy's cache serves."""
    folder = ROOT / "build" / "recipes"
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for method in build.RECIPES:
        path = folder / build.script_name(method)
        path.write_text(build.script_source(method), encoding="utf-8")
        paths.append(str(path))
    results = [subprocess.run([sys.executable, "-m", *check, *paths], cwd=ROOT) for check in CHECKS]
    return not any(result.returncode for result in results)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("edited", nargs="*", default=[], type=Path, help="edited scripts, such as plr_procgen.py")
    choice.add_argument("--lint", action="store_true", help="only run ruff and mypy on the recipes' scripts")
    args = parser.parse_args(argv)
    try:
        if args.lint:
            sys.exit(0 if lint() else 1)
        refresh(args.edited)
    except (OSError, PatchError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
