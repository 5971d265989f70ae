"""Other people's numbers. None of these is a measurement of ours."""

from pathlib import Path

from benchmark.analysis.tasks import Protocol, plays_several_levels
from ppo_procgen import Task

DATA = Path(__file__).with_name("data")  # its README.md has the credits
EASY = Protocol("easy", 200, 25_000_000)
HARD = Protocol("hard", 500, 50_000_000)

GAMES = ("bigfish", "bossfight", "caveflyer", "chaser", "climber", "coinrun", "dodgeball", "fruitbot")

# Table 1 of "A Dual-Agent Adversarial Framework for Robust Generalization in Deep Reinforcement Learning":
# the mean return over a whole run of 50M steps on 500 hard levels, three seeds, in the order of GAMES.
TABLE_1 = {
    "PPO": (0.485, 6.196, 3.162, 2.634, 3.233, 4.592, 1.587, 1.037),
    "DAAC": (1.193, 4.655, 1.852, 1.955, 3.299, 6.735, 1.380, -0.860),
    "PPO + Adv. (agent 1)": (7.904, 7.957, 2.768, 4.215, 4.473, 6.710, 1.554, 8.027),
    "PPO + Adv. (agent 2)": (8.117, 7.970, 2.731, 4.270, 4.520, 6.803, 1.593, 8.050),
}

# The returns that normalise to 0 and 1 (Cobbe et al., 2020; openai/train-procgen).
RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "bigfish": {"hard": (0, 40), "easy": (1, 40)},
    "bossfight": {"hard": (0.5, 13), "easy": (0.5, 13)},
    "caveflyer": {"hard": (2, 13.4), "easy": (3.5, 12)},
    "chaser": {"hard": (0.5, 14.2), "easy": (0.5, 13)},
    "climber": {"hard": (1, 12.6), "easy": (2, 12.6)},
    "coinrun": {"hard": (5, 10), "easy": (5, 10)},
    "dodgeball": {"hard": (1.5, 19), "easy": (1.5, 19)},
    "fruitbot": {"hard": (-0.5, 27.2), "easy": (-1.5, 32.4)},
    "heist": {"hard": (2, 10), "easy": (3.5, 10)},
    "jumper": {"hard": (1, 10), "easy": (1, 10)},
    "leaper": {"hard": (1.5, 10), "easy": (1.5, 10)},
    "maze": {"hard": (4, 10), "easy": (5, 10)},
    "miner": {"hard": (1.5, 20), "easy": (1.5, 13)},
    "ninja": {"hard": (2, 10), "easy": (3.5, 10)},
    "plunder": {"hard": (3, 30), "easy": (4.5, 30)},
    "starpilot": {"hard": (1.5, 35), "easy": (2.5, 64)},
}


def score_range(task: Task) -> tuple[float, float] | None:
    """None for a task that has no published range."""
    if plays_several_levels(task):
        return None
    return RANGES.get(task.env_id, {}).get(str(task.distribution_mode))
