"""The sweeps that reproduce.sh knows by name."""

from dataclasses import dataclass, field

from benchmark.analysis.published import GAMES, RANGES

EASY = "--distribution-mode easy --num-levels 200"
ONE_LEVEL = "--distribution-mode easy --num-levels 1 --num-envs 16 --num-steps 64 --total-timesteps 40000"

# The maze's settings were chosen on PPO alone. docs/maze.md has the pass marks.
MAZE, PLAIN_MAZE, HARMLESS_MAZE = (f"benchmark.maze.env:{name}Maze-v0" for name in ("", "Plain", "Harmless"))
MAZE_FLAGS = "--num-levels 100 --num-envs 64 --num-steps 16 --num-minibatches 4 --gamma 0.9 --learning-rate 2e-3"
MAZE_FLAGS += " --total-timesteps 40960 --no-cuda --no-bf16"
TWICE = "ppo-twice=ppo --total-timesteps 81920"
LONG = "attack-js-long=attack-js --num-minibatches 128 --learning-rate 2.5e-4 --total-timesteps 195584"


@dataclass(frozen=True)
class Preset:
    flags: str
    methods: tuple[str, ...] = ("ppo", "daac", "dualadv")
    games: tuple[str, ...] = GAMES
    seeds: tuple[int, ...] = (1, 2, 3)
    needs_gpu: bool = True
    tuned_daac: bool = False
    """whether DAAC gets its authors' settings for each game"""
    seeds_by_game: dict[str, dict[str, int]] = field(default_factory=dict)
    """for a method that does not play every game with every seed: its games, each with the number of seeds"""


PRESETS = {
    "paper": Preset("--total-timesteps 50e6"),
    "easy": Preset(f"{EASY} --total-timesteps 25e6", games=tuple(RANGES), tuned_daac=True),
    "verify": Preset(f"{EASY} --total-timesteps 524288", ("ppo",), ("starpilot", "fruitbot"), (1,)),
    "quick": Preset("--total-timesteps 8e6", games=("bigfish", "fruitbot")),
    "cpu": Preset(f"{ONE_LEVEL} --num-test-envs 2", games=("starpilot",), needs_gpu=False),
    "smoke": Preset(
        "--num-envs 4 --num-steps 64 --num-minibatches 2 --total-timesteps 512 --num-test-envs 4 --no-compile",
        games=("starpilot",),
        seeds=(1, 2),
        needs_gpu=False,
    ),
    "ablation": Preset(
        "--total-timesteps 25e6",
        methods=("ppo", "alpha-0.1", "dualadv", "alpha-10", "simultaneous")
        + ("eq19-weak", "eq19", "attack-weak", "eq19-simultaneous"),
        games=("bigfish", "fruitbot"),
    ),
    "maze": Preset(
        MAZE_FLAGS,
        methods=("ppo", "dualadv", "attack-js", TWICE, "daac", "distill", "attack-weak", "eq19", LONG),
        games=(MAZE, PLAIN_MAZE, HARMLESS_MAZE),
        seeds=tuple(range(1, 11)),
        needs_gpu=False,
        seeds_by_game={
            "ppo": {MAZE: 10, PLAIN_MAZE: 5, HARMLESS_MAZE: 5},
            **dict.fromkeys(("dualadv", "attack-js"), {MAZE: 10, HARMLESS_MAZE: 5}),
            **dict.fromkeys(("ppo-twice", "daac", "distill", "attack-weak", "eq19"), {MAZE: 5}),
            "attack-js-long": {MAZE: 2},
        },
    ),
    "maze-demo": Preset(MAZE_FLAGS, ("ppo", "dualadv"), (MAZE,), (1, 2, 3, 4, 5), needs_gpu=False),
    "frontier": Preset(
        "--total-timesteps 50e6",
        methods=tuple(m + encoder for encoder in ("", "-impoola", "-impoola4") for m in ("ppo", "dualadv", "distill")),
    ),
}
