"""Writes format_N.tar.xz beside this file, from a release. An archive stays as it is for good.

git archive COMMIT --prefix=release/ | tar -x && cd release && python PATH/TO/make.py

Format 1 is from db2452e, and format 2 from 60b4625.
"""

import importlib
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
SINCE_FORMAT_2 = {
    "distill": ("ppo_dualadv_procgen", f"{PROCGEN} --update-epochs 1 --alpha 0 --distill-coef 1 --encoder impoola"),
    "maze": ("ppo_procgen", f"{PROCGEN} --env-id benchmark.maze.env:Maze-v0 --keep-every 16"),
}


def shrink(state):
    """Make large float tensors repeat their first 61 values, so that the archive is small."""
    if isinstance(state, dict | list):
        for part in state.values() if isinstance(state, dict) else state:
            shrink(part)
    elif hasattr(state, "numel") and state.is_floating_point() and state.numel() > 100:
        memory = state.as_strided((state.numel(),), (1,))
        memory.copy_(memory[:61].repeat(len(memory) // 61 + 1)[: len(memory)])


def anonymous(member):
    keep = member.isdir() or Path(member.name).suffix in (".json", ".csv", ".pt", ".py")
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False) if keep else None


if __name__ == "__main__":
    import torch

    sys.path.insert(0, ".")
    version = importlib.import_module("ppo_procgen").FORMAT_VERSION
    with tarfile.open(HERE / f"format_{version}.tar.xz", "w:xz", preset=6) as archive:
        for name, (module, flags) in (RUNS | SINCE_FORMAT_2 if version > 1 else RUNS).items():
            script = importlib.import_module(module)
            script.train(script.parse_args([*flags.split(), "--total-timesteps", "32", "--run-dir", name]))
            for path in Path(name).rglob("*.pt"):
                shrink(state := torch.load(path))
                torch.save(state, path)
            archive.add(name, filter=anonymous)
