"""Wrote the two files beside it, from the first release. They stay as they are for good.

git archive db2452e --prefix=release/ | tar -x && cd release && python PATH/TO/make.py
"""

import ast
import importlib
import json
import sys
import tarfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROCGEN = "--no-cuda --no-bf16 --num-envs 2 --num-test-envs 1 --num-steps 8 --num-minibatches 2 --env-id fruitbot"
SMALL = "--no-cuda --num-envs 2 --num-steps 8 --critic-epochs 1 --replay-states 8 --minibatch-size 8"
RUNS = {
    "ppo": ("ppo_procgen", f"{PROCGEN} --update-epochs 1"),
    "dualadv": ("ppo_dualadv_procgen", f"{PROCGEN} --update-epochs 1"),
    "daac": ("daac_procgen", f"{PROCGEN} --value-epochs 1"),
    "table": ("wpo_spo", f"{SMALL} --env-id benchmark.wpo_spo_envs:NChain-v0"),
    "gaussian": ("wpo_spo", f"{SMALL} --env-id Pendulum-v1 --hidden-size 8"),
}


def names(nodes, prefix):
    """Each name, with a function's parameters (`=` marks a default) or a class's fields and their plain defaults."""
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            given, first_default = node.args.args, len(node.args.args) - len(node.args.defaults)
            yield f"{prefix}{node.name}", [a.arg + "=" * (i >= first_default) for i, a in enumerate(given)]
        elif isinstance(node, ast.ClassDef):
            fields = [part for part in node.body if isinstance(part, ast.AnnAssign)]
            yield f"{prefix}{node.name}", {f.target.id: f.value and ast.unparse(f.value) for f in fields}
            yield from names([part for part in node.body if part not in fields], f"{prefix}{node.name}.")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = [
                name for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)
            ]
            yield from ((f"{prefix}{name.id}", None) for name in targets if name.id.isupper())


def shrink(state):
    """Make large float tensors repeat their first 61 values, so that the archive is small."""
    if isinstance(state, dict | list):
        for part in state.values() if isinstance(state, dict) else state:
            shrink(part)
    elif hasattr(state, "numel") and state.is_floating_point() and state.numel() > 100:
        memory = state.as_strided((state.numel(),), (1,))
        memory.copy_(memory[:61].repeat(len(memory) // 61 + 1)[: len(memory)])


def anonymous(member):
    keep = member.isdir() or Path(member.name).name in ("config.json", "metrics.csv", "checkpoint.pt", "script.py")
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False) if keep else None


if __name__ == "__main__":
    import torch

    sys.path.insert(0, ".")
    lines = []
    for path in sorted([*Path().glob("*.py"), *Path("benchmark").glob("[a-z]*.py")]):
        module = ".".join(path.with_suffix("").parts)
        lines += [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in names(ast.parse(path.read_text()).body, f"{module}:")]
    (HERE / "names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    with tarfile.open(HERE / "format_1.tar.xz", "w:xz", preset=6) as archive:
        for name, (module, flags) in RUNS.items():
            script = importlib.import_module(module)
            script.train(script.parse_args([*flags.split(), "--total-timesteps", "32", "--run-dir", name]))
            shrink(state := torch.load(f"{name}/checkpoint.pt"))
            torch.save(state, f"{name}/checkpoint.pt")
            archive.add(name, filter=anonymous)
