"""Do the recipes with memory remember, where PPO cannot? python -m benchmark.recipes.memory_check --out runs/memory

Each method plays benchmark/cue_env.py at two delays: a stack of 4 frames spans the shorter one only. Every run that can
see the cue must solve it, and every other must stay at chance. The score is the mean return of the test episodes in the
last tenth of a run. The runs and their table, memory.csv, go to the folder.
"""

import itertools
import sys
from pathlib import Path

import pandas as pd

from benchmark.analysis.curves import final_return, read_metrics
from benchmark.common.cli import Folder, parse, plain_errors
from benchmark.common.scripts import ROOT, import_script
from benchmark.recipes.build import write_script

STEPS = 36_000
FLAGS = f"""--env-id benchmark.cue_env:Cue-v0 --num-levels 0 --total-timesteps {STEPS} --num-envs 32 --num-test-envs 32
--num-steps 15 --num-minibatches 4 --no-cuda --no-bf16""".split()  # 15 steps, so that episodes span two rollouts
FLAGS += ["--no-norm-adv", "--anneal-lr"]  # once the task is solved, normalised advantages are only noise
SEEDS = (1, 2, 3)
SOLVED = (0.9, 1.0)
CHANCE = (0.4, 0.6)  # 0.5, give or take over four standard errors of the 500 or more episodes that are scored
EXPECTED = {  # by method and delay
    ("ppo", 3): CHANCE,
    ("ppo-stack", 3): SOLVED,
    ("ppo-lstm", 3): SOLVED,
    ("ppo", 6): CHANCE,
    ("ppo-stack", 6): CHANCE,
    ("ppo-lstm", 6): SOLVED,
}


def check(out: Folder = Path("runs/memory")) -> None:
    rows = []
    for seed, (method, delay) in itertools.product(SEEDS, EXPECTED):
        script = import_script(ROOT / "ppo_procgen.py" if method == "ppo" else write_script(method, out))
        run_dir = out / f"{method}__delay{delay}__{seed}"
        flags = [*FLAGS, "--env-options", f"delay={delay}", "--seed", str(seed), "--run-dir", str(run_dir)]
        script.train(script.parse_args(flags))
        score = final_return(read_metrics(run_dir / "metrics.csv"), STEPS, "test")
        rows.append((method, delay, seed, STEPS, score, *EXPECTED[method, delay]))

    table = pd.DataFrame(rows, columns=["method", "delay", "seed", "steps", "test_return", "low", "high"])
    table["passes"] = table.test_return.between(table.low, table.high)
    table.round(3).to_csv(out / "memory.csv", index=False)
    print(table.round(3).to_string(index=False))
    sys.exit(0 if table.passes.all() else 1)


if __name__ == "__main__":
    with plain_errors():
        parse(check, __doc__)
