"""`make sync`: carry a change of ppo_procgen.py to the other scripts, and a change of any script to its recipes.

Run it before you commit, since the change is what differs from HEAD. To change a recipe, write its script with
`make script`, edit that above the divider, and name it here.
"""

import argparse
import ast
import difflib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark import ROOT
from benchmark.cli import UserError, plain_errors, require
from benchmark.recipes.build import RECIPES, apply_patch, patch_path, script_name, script_source

COPIES = ("ppo_dualadv_procgen.py", "daac_procgen.py", "wpo_spo_procgen.py")
DIVIDER = re.compile(r"^# =+ support$", re.MULTILINE)
CONFLICT = "\n<<<<<<< "
CHECKS = (["ruff", "check"], ["ruff", "format", "--diff"], ["mypy"])


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def write(path: Path, text: str) -> None:
    if not path.exists() or read(path) != text:
        path.write_text(text, encoding="utf-8")
        print(f"Wrote {path}")


def git(*words: str | Path) -> str:
    return subprocess.check_output(["git", *words], cwd=ROOT, encoding="utf-8")


def halves(source: str) -> tuple[str, str]:
    """The algorithm and the support."""
    divider = DIVIDER.search(source)
    if divider is None:
        raise UserError("a script has lost the divider above its support")
    return source[: divider.start()], source[divider.start() :]


def follow(source: str, old: str, new: str) -> str:
    """`source` with the change of algorithm from `old` to `new`, and with new's support. Git marks any conflict."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"script": source, "old": old, "new": new}.items():
            Path(folder, name).write_text(halves(text)[0], encoding="utf-8")
        subprocess.run(["git", "merge-file", "script", "old", "new"], cwd=folder)
        return read(Path(folder, "script")) + halves(new)[1]


def definitions(source: str) -> dict[str, str]:
    """Each function, class and constant at the top level, from the line break before it to the one after it."""
    lines = source.splitlines(keepends=True)
    found = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            first = min(part.lineno for part in [node, *node.decorator_list])
            found[node.name] = "\n" + "".join(lines[first - 1 : node.end_lineno])
        elif isinstance(node, ast.Assign):
            found[ast.unparse(node.targets[0])] = "\n" + "".join(lines[node.lineno - 1 : node.end_lineno])
    return found


def follow_definitions(source: str, old: str, new: str) -> str:
    """For wpo_spo.py, which has a support of its own: a definition that it shared with `old` becomes new's."""
    before = definitions(old)
    after = definitions(new)
    for name, text in definitions(source).items():
        if text == before.get(name) and name in after:
            source = source.replace(text, after[name])
    return source


def sync_scripts() -> None:
    old = git("show", "HEAD:ppo_procgen.py")
    new = read(ROOT / "ppo_procgen.py")
    write(ROOT / "wpo_spo.py", follow_definitions(read(ROOT / "wpo_spo.py"), old, new))
    for name in COPIES:
        write(ROOT / name, follow(read(ROOT / name), old, new))
    conflicts = [name for name in COPIES if CONFLICT in read(ROOT / name)]
    require(not conflicts, f"settle the conflicts marked in {', '.join(conflicts)}. Commit, and run `make sync` again.")


def recipe_source(method: str) -> str:
    """The recipe's script on today's base. Where the patch no longer fits, git merges the base's change into it."""
    try:
        return script_source(method)
    except UserError:
        commit = git("rev-list", "-1", "HEAD", "--", patch_path(method)).strip()
        old = git("show", f"{commit}:{RECIPES[method]}")
        return follow(apply_patch(method, old), old, read(ROOT / RECIPES[method]))


def sync_recipes(edited: dict[str, Path]) -> None:
    for method, base_name in RECIPES.items():
        name = script_name(method)
        source = read(edited[name]) if name in edited else recipe_source(method)
        if CONFLICT in source:
            if name not in edited:
                require(not Path(name).exists(), f"the recipe {method} has conflicts. Move {name} away, to see them.")
                write(Path(name), source)
            raise UserError(f"settle the conflicts marked in {name}, and run `make sync EDITED={name}`")

        base = read(ROOT / base_name)
        problem = f"{name} has other support than {base_name}. Write it anew, and edit only above the divider."
        require(halves(source)[1] == halves(base)[1], problem)
        old_lines = base.splitlines(keepends=True)
        new_lines = source.splitlines(keepends=True)
        patch = difflib.unified_diff(old_lines, new_lines, f"a/{base_name}", f"b/{base_name}")
        write(patch_path(method), "".join(patch))


def lint() -> bool:
    """Whether all the recipes' scripts pass. They go to one fixed folder, so that mypy's cache serves."""
    folder = ROOT / "build" / "recipes"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / script_name(method) for method in RECIPES]
    for method, path in zip(RECIPES, paths):
        path.write_text(script_source(method), encoding="utf-8")
    results = [subprocess.run([sys.executable, "-m", *check, *paths], cwd=ROOT) for check in CHECKS]
    return not any(result.returncode for result in results)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edited", nargs="*", type=Path, help="edited scripts of recipes, such as plr_procgen.py")
    parser.add_argument("--lint", action="store_true", help="only run ruff and mypy on the recipes' scripts")
    args = parser.parse_args(argv)
    with plain_errors():
        if args.lint:
            sys.exit(0 if lint() else 1)
        names = [script_name(method) for method in RECIPES]
        for path in args.edited:
            require(path.name in names, f"{path} is none of the recipes' scripts: {', '.join(names)}")
        sync_scripts()
        sync_recipes({path.name: path for path in args.edited})


if __name__ == "__main__":
    main()
