"""Writes format_4.tar.xz and losses.json beside this file, from the release 54d0892. They stay as they are for good.

git archive 54d0892 --prefix=release/ | tar -x && cd release && PYTHONPATH=. python PATH/TO/make.py

Earlier versions of this file wrote format 1 from db2452e, format 2 from 60b4625, and format 3 from 453f439.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

HERE = Path(__file__).resolve().parent
PROCGEN = "--no-cuda --no-bf16 --num-envs 2 --num-test-envs 1 --num-steps 8 --num-minibatches 2 --env-id fruitbot"
ONE_EPOCH = f"{PROCGEN} --update-epochs 1"
MAZE = "--env-id benchmark.maze.env:Maze-v0"
SMALL = "--no-cuda --num-envs 2 --num-steps 8 --critic-epochs 1 --replay-states 8 --minibatch-size 8"
LAKE = "--env-id FrozenLake-v1 --env-options reward_schedule=(1,0,-1)"
PHASES = "--phase-iterations 3 --aux-epochs 1 --aux-sequences 3"
RUNS = {  # by name: the script, and its flags
    "ppo": ("ppo_procgen", ONE_EPOCH),
    "dualadv": ("ppo_dualadv_procgen", ONE_EPOCH),
    "daac": ("daac_procgen", f"{PROCGEN} --value-epochs 1"),
    "table": ("wpo_spo", f"{SMALL} --env-id benchmark.wpo_spo_envs:NChain-v0"),
    "gaussian": ("wpo_spo", f"{SMALL} --env-id Pendulum-v1 --hidden-size 8"),
    "distill": ("ppo_dualadv_procgen", f"{ONE_EPOCH} --alpha 0 --distill-coef 1 --encoder impoola"),
    "maze": ("ppo_procgen", f"{PROCGEN} {MAZE} --keep-every 16 --test-env-options backgrounds=()"),
    "wpo": ("wpo_spo_procgen", f"{ONE_EPOCH} --encoder impoola"),
    "costs": ("wpo_spo_procgen", f"{ONE_EPOCH} {MAZE} --algo spo --cost costs.csv"),
    "lake": ("wpo_spo", f"{SMALL} {LAKE} --cost-matrix costs.csv --keep-every 16"),
    "levels": ("ppo_procgen", f"{ONE_EPOCH} --encoder impoola --test-env-options num_levels=100"),
    "child": ("ppo_procgen", f"{ONE_EPOCH} {MAZE} --init-from maze"),
    "ucb-drac": ("ucb_drac_procgen", f"{ONE_EPOCH} {MAZE}"),
    "plr": ("plr_procgen", f"{ONE_EPOCH} {MAZE} --num-levels 6"),
    "ppg": ("ppg_procgen", f"{PROCGEN} {MAZE} {PHASES}"),
    "blind": ("benchmark/sweeps/blind_ppo", f"{ONE_EPOCH} {MAZE} --exp-name blind"),
    "edited": ("mine", f"{ONE_EPOCH} {MAZE}"),
}
LOSSES = {name: RUNS[name] for name in "ppo dualadv daac table gaussian distill wpo costs ucb-drac plr ppg".split()}
LOSSES |= {
    "eq19": ("ppo_dualadv_procgen", f"{PROCGEN} {MAZE} --attack-divergence kl --update-order alternate"),
    "discrete": ("wpo_spo", f"{SMALL} --env-id CartPole-v1 --hidden-size 8 --algo spo --advantage gae"),
    "drac": ("drac_procgen", f"{ONE_EPOCH} {MAZE}"),
    "mixreg": ("mixreg_procgen", f"{ONE_EPOCH} {MAZE}"),
    "idaac": ("idaac_procgen", f"{PROCGEN} {MAZE} --value-epochs 1"),
    "dualadv-daac": ("dualadv_daac_procgen", f"{PROCGEN} {MAZE} --value-epochs 1"),
}
EDITS = [  # inverted frames, an annealed flag, and attributes of several kinds
    ("torch.from_numpy(seen.frames)", "torch.from_numpy(255 - seen.frames)"),
    ("        self.number = number\n", "        self.number = number\n        self.recent = deque(maxlen=3)\n"),
    (
        "            run.log(agent,",
        "            agent.recent.append(np.float32(losses['entropy']))\n"
        "            agent.counts = Counter(batch['actions'].flatten().tolist())\n"
        "            args.ent_coef *= 0.5\n"
        "            losses['recent'] = sum(agent.recent)\n"
        "            run.log(agent,",
    ),
]
COSTS = "0,1,2,1\n1,0,1,2\n2,1,0,1\n1,2,1,0\n"


def unpack(version, folder):
    with tarfile.open(HERE / f"format_{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def edit_source(source, edits):
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def train(script, flags, folder, steps):
    script.train(script.parse_args([*flags.split(), "--total-timesteps", str(steps), "--run-dir", str(folder)]))


def read_columns(folder):
    """metrics.csv by column, without those of the clock. An empty cell is None."""
    table = pd.read_csv(Path(folder, "metrics.csv"), dtype=float, float_precision="round_trip")
    table = table.drop(columns=["sps", "elapsed_seconds", "cpu_seconds"], errors="ignore")
    return table.replace({np.nan: None}).to_dict("list")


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
    if "fingerprints" not in state:  # wpo_spo.py's networks are small already
        return

    shrink(state)
    args = script.saved_args(state["config"])
    spaces = script.saved_spaces(state["config"])
    for index, agent in enumerate(state["agents"]):
        network = script.Network(args, spaces)
        network.load_state_dict(agent["network"])
        state["fingerprints"][index] = script.fingerprint(network, args, spaces, "cpu")
    torch.save(state, path)


def anonymous(member):
    keep = member.isdir() or Path(member.name).suffix in (".json", ".csv", ".pt", ".py")
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False) if keep else None


def load(module):
    from benchmark.common.scripts import import_script  # which only the release has

    script = import_script(Path(f"{module}.py").resolve())
    return getattr(script, "ppo", script)  # the blind control wraps PPO


def main():
    from benchmark.folders.upgrade import upgrade  # which only the release has

    from benchmark.recipes.build import RECIPES, write_script

    torch.set_num_threads(1)
    Path("costs.csv").write_text(COSTS)
    Path("mine.py").write_text(edit_source(Path("ppo_procgen.py").read_text(), EDITS))
    for method in RECIPES:
        write_script(method, ".")

    lines = []
    for name, (module, flags) in LOSSES.items():
        train(load(module), flags, f"losses/{name}", 48)
        lines.append(f'"{name}": {json.dumps(read_columns(f"losses/{name}"))}')
    (HERE / "losses.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    for name, (module, flags) in RUNS.items():
        script = load(module)
        train(script, flags, name, 32)
        for path in Path(name).rglob("*.pt"):
            shrink_file(path, script)

    unpack(2, "format_2")  # its maze run, as the release upgrades it, and as it then trains it on
    upgrade(Path("format_2/maze"))
    shutil.copytree("format_2/maze", "upgraded")
    shutil.copytree("format_2/maze", "resumed")
    ppo = load("ppo_procgen")
    train(ppo, "--resume resumed", "resumed", 48)
    for path in ("resumed/checkpoint.pt", "resumed/networks/48.pt"):
        shrink_file(path, ppo)

    with tarfile.open(HERE / "format_4.tar.xz", "w:xz", preset=9) as archive:
        for name in [*RUNS, "upgraded", "resumed"]:
            archive.add(name, filter=anonymous)


if __name__ == "__main__":
    main()
