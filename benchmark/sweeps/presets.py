"""The sweeps that reproduce.sh knows by name."""

from dataclasses import dataclass, field

from benchmark.analysis.published import GAMES, RANGES

EASY = "--distribution-mode easy --num-levels 200"
ONE_LEVEL = "--distribution-mode easy --num-levels 1 --num-envs 16 --num-steps 64 --total-timesteps 40000"

# The maze's settings were chosen on PPO alone. docs/results.md has the pass marks.
MAZE, PLAIN_MAZE, HARMLESS_MAZE = (f"benchmark.maze.env:{name}Maze-v0" for name in ("", "Plain", "Harmless"))
MAZE_FLAGS = "--num-levels 100 --num-envs 64 --num-steps 16 --num-minibatches 4 --gamma 0.9 --learning-rate 2e-3"
MAZE_FLAGS += " --total-timesteps 40960 --no-cuda --no-bf16"
TWICE = "ppo-twice=ppo --total-timesteps 81920"
LONG = "dualadv-long=dualadv --num-minibatches 128 --learning-rate 2.5e-4 --total-timesteps 195584"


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
    flags_by_game: dict[str, str] = field(default_factory=dict)
    minutes: float | None = None
    """the length of a slice, if it runs in slices"""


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
        methods=("ppo", "alpha-0.1", "dualadv", "alpha-10", "no-attack", "weak-defence", "attack-weak")
        + ("eq19", "eq19-simultaneous"),
        games=("bigfish", "fruitbot"),
    ),
    "maze": Preset(
        MAZE_FLAGS,
        methods=("ppo", "dualadv", "no-attack", "weak-defence", TWICE, "daac", "distill", "eq19", LONG),
        games=(MAZE, PLAIN_MAZE, HARMLESS_MAZE),
        seeds=tuple(range(1, 11)),
        needs_gpu=False,
        seeds_by_game={
            "ppo": {MAZE: 10, PLAIN_MAZE: 5, HARMLESS_MAZE: 5},
            "dualadv": {MAZE: 10, HARMLESS_MAZE: 5},
            **dict.fromkeys(("no-attack", "weak-defence"), {MAZE: 10}),
            **dict.fromkeys(("ppo-twice", "daac", "distill", "eq19"), {MAZE: 5}),
            "dualadv-long": {MAZE: 2},
        },
    ),
    "maze-demo": Preset(MAZE_FLAGS, ("ppo", "dualadv"), (MAZE,), (1, 2, 3, 4, 5), needs_gpu=False),
    "frontier": Preset("--total-timesteps 50e6", ("ppo", "dualadv", "ppo-impoola2", "dualadv-impoola2")),
    "evidence": Preset(
        "--total-timesteps 6e6",
        methods=("ppo", "dualadv", "distill", "no-attack", "dropout"),
        games=("bigfish", "starpilot"),
        flags_by_game={"starpilot": "--total-timesteps 4e6"},
        minutes=9,
    ),
}
