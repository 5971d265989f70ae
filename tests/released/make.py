"""Writes format_N.tar.xz beside this file, from a release. An archive stays as it is for good.

git archive COMMIT --prefix=release/ | tar -x && cd release && python PATH/TO/make.py

Format 1 is from db2452e, format 2 from 60b4625, and format 3 from 453f439.
"""

import importlib
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import torch

HERE = Path(__file__).resolve().parent
PROCGEN = "--no-cuda --no-bf16 --num-envs 2 --num-test-envs 1 --num-steps 8 --num-minibatches 2 --env-id fruitbot"
MAZE = f"{PROCGEN} --env-id benchmark.maze.env:Maze-v0"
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
    "maze": ("ppo_procgen", f"{MAZE} --keep-every 16"),
}
SINCE_FORMAT_3 = {
    "wpo": ("wpo_spo_procgen", f"{PROCGEN} --update-epochs 1 --encoder impoola"),
    "costs": ("wpo_spo_procgen", f"{MAZE} --update-epochs 1 --algo spo --cost costs.csv"),
    "stopped": ("ppo_procgen", f"{MAZE} --update-epochs 1 --max-episode-steps 2 --learning-rate 0.03"),
    "resumed": SINCE_FORMAT_2["maze"],  # format 2's run, trained for one more iteration
}
COMMANDS = RUNS | SINCE_FORMAT_2 | SINCE_FORMAT_3
NAMES = {1: list(RUNS), 2: list(RUNS | SINCE_FORMAT_2), 3: list(COMMANDS)}
STEPS = {"stopped": 640, "resumed": 48}  # the others have 32
COSTS = "0,1,2,1\n1,0,1,2\n2,1,0,1\n1,2,1,0\n"


def unpack(version, folder):
    with tarfile.open(HERE / f"format_{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def train(name):
    module, flags = COMMANDS[name]
    script = importlib.import_module(module)
    if name == "resumed":
        unpack(2, "format_2")
        shutil.move("format_2/maze", name)
    try:
        script.train(script.parse_args(f"{flags} --total-timesteps {STEPS.get(name, 32)} --run-dir {name}".split()))
    except script.RunError as error:
        if name != "stopped" or "has collapsed" not in str(error):
            raise
    else:
        assert name != "stopped", "the run was meant to collapse"
    return script


def shrink(state):
    """Make large float tensors repeat their first 61 values, so that the archive is small."""
    if isinstance(state, dict):
        shrink(list(state.values()))
    elif isinstance(state, list | tuple):
        for part in state:
            shrink(part)
    elif torch.is_tensor(state) and state.is_floating_point() and state.numel() > 100:
        memory = state.as_strided((state.numel(),), (1,))
        memory.copy_(torch.from_numpy(np.resize(memory[:61].numpy(), len(memory))))


def shrink_file(path, script):
    state = torch.load(path)
    if "fingerprint" in state:  # wpo_spo.py's networks are small already
        return

    shrink(state)
    for index in range(len(state.get("fingerprints", []))):
        args = script.saved_args(state["config"])
        network = script.Network(args)
        network.load_state_dict(state["agents"][index]["network"])
        state["fingerprints"][index] = script.fingerprint(network, args, "cpu")
    torch.save(state, path)


def evaluate(name):
    """With the release's own command. The result gets a name that reports pass over."""
    subprocess.run([sys.executable, "-m", "benchmark.evaluate", name, "--episodes", "2"], check=True)
    Path(name, "evaluation.json").rename(Path(name, "evaluation-released.json"))


def anonymous(member):
    keep = member.isdir() or Path(member.name).suffix in (".json", ".csv", ".pt", ".py")
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False) if keep else None


def main():
    sys.path.insert(0, ".")
    version = importlib.import_module("ppo_procgen").FORMAT_VERSION
    Path("costs.csv").write_text(COSTS)
    for name in NAMES[version]:
        script = train(name)
        for path in Path(name).rglob("*.pt"):
            shrink_file(path, script)
    if version >= 3:
        shutil.copy("costs.csv", "costs")
        evaluate("wpo")
        evaluate("gaussian")

    with tarfile.open(HERE / f"format_{version}.tar.xz", "w:xz", preset=6) as archive:
        for name in NAMES[version]:
            archive.add(name, filter=anonymous)


if __name__ == "__main__":
    main()
