"""The study's tasks and methods. Every method has the same search, on a seed that is not reported."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import wpo_spo_procgen
from benchmark.maze.env import StickMaze
from benchmark.sweeps.cases import Case, make_request
from benchmark.sweeps.jobs import Request
from benchmark.sweeps.methods import Method, our_method, write_script
from benchmark.sweeps.presets import MAZE_FLAGS, ONE_LEVEL, Preset
from ppo_procgen import put_back

STEP_SIZES = (0.1, 0.2, 0.4)
SEARCH_SEED = 100
METHODS = {"joystick": "wpo", "zero-one": "wpo-zero-one", "shuffled": "wpo", "spo": "spo", "kl": "kl", "ppo": "ppo"}
STICK_MAZE = "benchmark.maze.env:StickMaze-v0"
GAME_FLAGS = f"{ONE_LEVEL} --num-test-envs 0 --no-cuda --no-bf16"
TASKS = {
    "maze": Preset("the maze, with Procgen's 15 actions", MAZE_FLAGS, games=(STICK_MAZE,), seeds=tuple(range(1, 11))),
    "starpilot": Preset("one easy level", GAME_FLAGS, games=("starpilot",), seeds=(1, 2, 3, 4, 5)),
    "bigfish": Preset("one easy level", GAME_FLAGS, games=("bigfish",), seeds=(1, 2, 3, 4, 5)),
}
SMALL_ENCODER = '''
class Encoder(nn.Sequential):
    """The network of Mnih et al. (2015), with 256 features."""

    def __init__(self, args: Args, spaces: "Spaces") -> None:
        super().__init__(
            *(nn.Conv2d(3, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(1024, 256), nn.ReLU()),
        )
        glorot(self.to(memory_format=torch.channels_last), nn.Conv2d, nn.Linear)

    def forward(self, frames: Tensor) -> Tensor:
        return super().forward(frames.permute(0, 3, 1, 2) / 255)

'''


def small_copy(script: Path, out: Path) -> Path:
    """The script with an encoder that trains on a CPU in a seventh of the time."""
    text = script.read_text(encoding="utf-8")
    start = text.index("\nclass Encoder(")
    end = text.index("\ndef encode(")
    return write_script(f"small_{script.name}", text[:start] + SMALL_ENCODER + text[end:], out)


def shuffled_cost(seed: int, out: Path) -> Path:
    """A file of the joystick's costs with the actions dealt anew: a geometry as rich, but wrong."""
    cost = wpo_spo_procgen.joystick_cost(StickMaze().get_combos()).numpy()
    order = np.random.default_rng(seed).permutation(len(cost))
    text = io.StringIO()
    np.savetxt(text, cost[order][:, order])

    path = out / "inputs" / f"shuffled_{seed}.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    put_back(path, text.getvalue())
    return path


@dataclass(frozen=True)
class Trial:
    """One run of the study."""

    task: str
    method: str
    step_size: float
    """δ, or the clip range of PPO"""
    seed: int

    def request(self, overrides: list[str], out: Path) -> Request:
        """This also writes the script and the cost file that the run needs, under `out`."""
        base = our_method(METHODS[self.method])
        step_flag = "--clip-coef" if self.method == "ppo" else "--delta"
        flags = [*base.flags, f"{step_flag}={self.step_size}"]
        if self.method == "shuffled":
            flags.append(f"--cost={shuffled_cost(self.seed, out)}")
        script = base.script if self.task == "maze" else small_copy(base.script, out)

        preset = TASKS[self.task]
        method = Method(f"{self.method}-{self.step_size}", script, tuple(flags))
        return make_request(Case(method, preset.games[0], self.seed), preset, overrides, out)
