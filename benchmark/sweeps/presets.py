"""The sweeps that reproduce.py knows by name."""

from dataclasses import dataclass, field

from benchmark.analysis.published import GAMES, RANGES

ALL_GAMES = tuple(RANGES)
EASY = "--distribution-mode easy --num-levels 200"
ONE_LEVEL = "--distribution-mode easy --num-levels 1 --num-envs 16 --num-steps 64 --total-timesteps 40000"

# The settings behind the published easy scores of DAAC and IDAAC, where they differ from the defaults
# (hyperparams.py in rraileanu/idaac at 2fe3020).
DAAC_BY_GAME = {
    "bigfish": "--value-freq 32 --adv-coef 0.05",
    "chaser": "--value-epochs 1 --adv-coef 0.15",
    "climber": "--adv-coef 0.05",
    "dodgeball": "--value-freq 32",
    "miner": "--value-freq 32",
    "plunder": "--value-epochs 1 --value-freq 8 --adv-coef 0.3",
}
CLASSIFIER_BY_GAME = {
    "bigfish": "--order-coef 0.01 --order-hidden 4",
    "climber": "--order-hidden 64",
    "dodgeball": "--order-hidden 64",
    "miner": "--order-coef 0.1 --order-hidden 64",
    "plunder": "--order-coef 0.1",
}

# The maze's settings were chosen on PPO alone.
MAZE = "benchmark.maze.env:Maze-v0"
PLAIN_MAZE = "benchmark.maze.env:PlainMaze-v0"
HARMLESS_MAZE = "benchmark.maze.env:HarmlessMaze-v0"
MAZE_FLAGS = (
    "--num-levels 100 --num-envs 64 --num-steps 16 --num-minibatches 4 --gamma 0.9 --learning-rate 2e-3"
    " --total-timesteps 40960 --no-cuda --no-bf16"
)
TWICE = "ppo-twice=ppo --total-timesteps 81920"
LONG = "dualadv-long=dualadv --num-minibatches 128 --learning-rate 2.5e-4 --total-timesteps 195584"


@dataclass(frozen=True)
class Tuning:
    """Flags for the scripts with one of these values of ALGORITHM, so that a user's copy gets them too."""

    algorithms: tuple[str, ...]
    flags: str = ""
    flags_by_game: dict[str, str] = field(default_factory=dict)


EASY_TUNINGS = (
    Tuning(("daac", "idaac", "dualadv_daac"), flags_by_game=DAAC_BY_GAME),
    Tuning(("idaac",), flags_by_game=CLASSIFIER_BY_GAME),
)
ONE_LEVEL_TUNINGS = (Tuning(("ppg",), "--phase-iterations 8"),)  # at its 32, these 39 iterations would hold one phase


@dataclass(frozen=True)
class Preset:
    summary: str
    flags: str
    methods: tuple[str, ...] = ("ppo", "daac", "dualadv")
    games: tuple[str, ...] = GAMES
    seeds: tuple[int, ...] = (1, 2, 3)
    needs_gpu: bool = True
    flags_by_game: dict[str, str] = field(default_factory=dict)
    tunings: tuple[Tuning, ...] = ()
    seeds_by_game: dict[str, dict[str, int]] = field(default_factory=dict)
    """if the methods do not all play every game with every seed: each method's games, with their number of seeds"""
    minutes: float | None = None
    """how long it trains between reports, if it does not train to the end at once"""


PRESETS = {
    "paper": Preset(
        "the dual-agent paper's comparison, on 8 hard games",
        "--total-timesteps 50e6",
    ),
    "easy": Preset(
        "the same three methods on all 16 easy games",
        f"{EASY} --total-timesteps 25e6",
        games=ALL_GAMES,
        tunings=EASY_TUNINGS,
    ),
    "baselines": Preset(
        "those and the seven recipes on all 16 easy games",
        f"{EASY} --total-timesteps 25e6",
        methods=("ppo", "daac", "dualadv", "drac", "ucb-drac", "mixreg", "plr", "ppg", "idaac", "dualadv-daac"),
        games=ALL_GAMES,
        tunings=EASY_TUNINGS,
    ),
    "quick": Preset(
        "the paper's comparison, cut to two games and 8M steps",
        "--total-timesteps 8e6",
        games=("bigfish", "fruitbot"),
    ),
    "ablation": Preset(
        "the weights, the attack and the order of updates of the dual-agent loss",
        "--total-timesteps 25e6",
        methods=(
            "ppo",
            "alpha-0.1",
            "dualadv",
            "alpha-10",
            "no-attack",
            "weak-defence",
            "attack-weak",
            "eq19",
            "eq19-simultaneous",
        ),
        games=("bigfish", "fruitbot"),
    ),
    "frontier": Preset(
        "PPO and the dual agents, with and without the Impoola encoder",
        "--total-timesteps 50e6",
        methods=("ppo", "dualadv", "ppo-impoola2", "dualadv-impoola2"),
    ),
    "evidence": Preset(
        "a check: the shortest runs that can show the paper's gain",
        "--total-timesteps 6e6",
        methods=("ppo", "dualadv", "distill", "no-attack", "dropout"),
        games=("bigfish", "starpilot"),
        flags_by_game={"starpilot": "--total-timesteps 4e6"},
        minutes=9,
    ),
    "verify": Preset(
        "a check: does PPO follow OpenAI's published runs?",
        f"{EASY} --total-timesteps 524288",
        methods=("ppo",),
        games=("starpilot", "fruitbot"),
        seeds=(1,),
    ),
    "learning": Preset(
        "a check, for a CPU: does each method learn one starpilot level?",
        f"{ONE_LEVEL} --num-test-envs 2",
        games=("starpilot",),
        needs_gpu=False,
        tunings=ONE_LEVEL_TUNINGS,
    ),
    "cpu": Preset(
        "the same runs, with the usual report",
        f"{ONE_LEVEL} --num-test-envs 2",
        games=("starpilot",),
        needs_gpu=False,
        tunings=ONE_LEVEL_TUNINGS,
    ),
    "smoke": Preset(
        "two iterations of each method, to show that everything runs",
        "--num-envs 4 --num-steps 64 --num-minibatches 2 --total-timesteps 512 --num-test-envs 4 --no-compile",
        games=("starpilot",),
        seeds=(1, 2),
        needs_gpu=False,
        tunings=(Tuning(("ppg",), "--phase-iterations 2 --aux-epochs 1"),),
    ),
    "maze": Preset(
        "the dual agents and their controls on a small maze, for a CPU",
        MAZE_FLAGS,
        methods=("ppo", "dualadv", "no-attack", "weak-defence", TWICE, "daac", "distill", "eq19", LONG),
        games=(MAZE, PLAIN_MAZE, HARMLESS_MAZE),
        seeds=tuple(range(1, 11)),
        needs_gpu=False,
        seeds_by_game={
            "ppo": {MAZE: 10, PLAIN_MAZE: 5, HARMLESS_MAZE: 5},
            "dualadv": {MAZE: 10, HARMLESS_MAZE: 5},
            "no-attack": {MAZE: 10},
            "weak-defence": {MAZE: 10},
            "ppo-twice": {MAZE: 5},
            "daac": {MAZE: 5},
            "distill": {MAZE: 5},
            "eq19": {MAZE: 5},
            "dualadv-long": {MAZE: 2},
        },
    ),
    "maze-demo": Preset(
        "PPO beside the dual agents on that maze",
        MAZE_FLAGS,
        methods=("ppo", "dualadv"),
        games=(MAZE,),
        seeds=(1, 2, 3, 4, 5),
        needs_gpu=False,
    ),
}
