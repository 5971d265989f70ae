"""The study's tasks and methods. Every method has the same search, on a seed that is not reported."""

from pathlib import Path

import numpy as np

import wpo_spo_procgen
from benchmark.maze.env import StickMaze
from benchmark.sweeps.methods import Method, parse_method
from benchmark.sweeps.presets import MAZE_FLAGS, ONE_LEVEL, Preset

STICK_MAZE = "benchmark.maze.env:StickMaze-v0"
STEP_SIZES, SEARCH_SEED = (0.1, 0.2, 0.4), 100
METHODS = {"joystick": "wpo", "zero-one": "wpo-zero-one", "shuffled": "wpo", "spo": "spo", "kl": "kl", "ppo": "ppo"}
GAME_FLAGS = f"{ONE_LEVEL} --num-test-envs 0 --no-cuda --no-bf16"
TASKS = {
    "maze": Preset(MAZE_FLAGS, games=(STICK_MAZE,), seeds=tuple(range(1, 11))),
    **{game: Preset(GAME_FLAGS, games=(game,), seeds=(1, 2, 3, 4, 5)) for game in ("starpilot", "bigfish")},
}
SMALL_ENCODER = '''
class Encoder(nn.Sequential):
    """The network of Mnih et al. (2015), with 256 features."""

    def __init__(self, args: Args) -> None:
        super().__init__(
            *(nn.Conv2d(3, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(1024, 256), nn.ReLU()),
        )
        glorot(self.to(memory_format=torch.channels_last), nn.Conv2d, nn.Linear)

    def forward(self, frames: Tensor) -> Tensor:
        return super().forward(frames.permute(0, 3, 1, 2) / 255)

'''


def small_copy(script: Path, folder: Path) -> Path:
    """The script with an encoder that trains on a CPU in a seventh of the time."""
    text, copy = script.read_text(encoding="utf-8"), folder / f"small_{script.name}"
    start, end = text.index("\nclass Encoder("), text.index("\ndef encode(")
    copy.write_text(text[:start] + SMALL_ENCODER + text[end:], encoding="utf-8")
    return copy


def shuffled_cost(seed: int, folder: Path) -> Path:
    """A file of the joystick's costs with the actions dealt anew: a geometry as rich, but wrong."""
    cost = wpo_spo_procgen.joystick_cost(StickMaze().get_combos()).numpy()
    order = np.random.default_rng(seed).permutation(len(cost))
    np.savetxt(path := folder / f"shuffled_{seed}.txt", cost[order][:, order])
    return path


def make_method(name: str, size: float, task: str, seed: int, out: Path) -> Method:
    """`size` is δ, or the clip range of PPO. What the method needs on disk goes to out/inputs."""
    (folder := out.resolve() / "inputs").mkdir(parents=True, exist_ok=True)
    base = parse_method(METHODS[name])
    flags = [*base.flags, f"--clip-coef={size}" if name == "ppo" else f"--delta={size}"]
    flags += [f"--cost={shuffled_cost(seed, folder)}"] if name == "shuffled" else []
    return Method(f"{name}-{size}", base.script if task == "maze" else small_copy(base.script, folder), tuple(flags))
