"""What to time: a script with its flags, at some sizes."""

from dataclasses import dataclass
from pathlib import Path

from benchmark.common.scripts import ROOT
from benchmark.timing import cleanrl

PPO = ROOT / "ppo_procgen.py"
DUAL = ROOT / "ppo_dualadv_procgen.py"
DAAC = ROOT / "daac_procgen.py"
WPO = ROOT / "wpo_spo_procgen.py"
CLEANRL_TASK = "--env-id starpilot --distribution-mode easy --num-levels 0 --num-test-envs 0"
README_TASK = "--env-id fruitbot"  # and by default hard, with 500 levels and 16 test envs
STOPWATCH = ("benchmark.timing.stopwatch",)


@dataclass(frozen=True)
class Sizes:
    envs: int
    steps: int
    minibatches: int

    @property
    def batch(self) -> int:
        """An agent's steps in one iteration."""
        return self.envs * self.steps

    def __str__(self) -> str:
        return f"{self.envs} envs × {self.steps} steps, in minibatches of {self.batch // self.minibatches}"


DEFAULT_SIZES = Sizes(envs=64, steps=256, minibatches=8)


@dataclass(frozen=True)
class Case:
    label: str
    script: Path
    flags: str = CLEANRL_TASK
    agents: int = 1
    launcher: tuple[str, ...] = STOPWATCH
    """the module that runs the script under a stopwatch, and any arguments of its own"""

    def command(self, sizes: Sizes, iterations: int) -> list[str]:
        """Python's arguments. The run is never let finish, so that no timed iteration holds its last checkpoint."""
        words = ["-m", *self.launcher, str(self.script), *self.flags.split()]
        words += ["--num-envs", str(sizes.envs), "--num-steps", str(sizes.steps)]
        words += ["--num-minibatches", str(sizes.minibatches), "--total-timesteps", str(sizes.batch * (iterations + 2))]
        if self.label != cleanrl.NAME:
            words += ["--run-dir", "run", "--checkpoint-interval", "1e9"]
        return words


def cleanrl_case(folder: Path) -> Case:
    """Its task is fixed: easy mode, all levels and no test envs."""
    launcher = ("benchmark.timing.cleanrl_stopwatch",)
    return Case(cleanrl.NAME, cleanrl.script_in(folder), "--env-id starpilot", launcher=launcher)
