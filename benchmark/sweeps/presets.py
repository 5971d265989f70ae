"""The sweeps that reproduce.sh knows by name."""

from dataclasses import dataclass

from benchmark.analysis.published import GAMES, RANGES

EASY = "--distribution-mode easy --num-levels 200"
ONE_LEVEL = "--distribution-mode easy --num-levels 1 --num-envs 16 --num-steps 64 --total-timesteps 40000"


@dataclass(frozen=True)
class Preset:
    flags: str
    methods: tuple[str, ...] = ("ppo", "daac", "dualadv")
    games: tuple[str, ...] = GAMES
    seeds: tuple[int, ...] = (1, 2, 3)
    needs_gpu: bool = True
    tuned_daac: bool = False
    """whether DAAC gets its authors' settings for each game"""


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
    "frontier": Preset(
        "--total-timesteps 50e6",
        methods=tuple(m + encoder for encoder in ("", "-impoola", "-impoola4") for m in ("ppo", "dualadv", "distill")),
    ),
}
