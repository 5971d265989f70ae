"""Measure a run's returns on training and unseen levels, and how far its policy shifts when only the looks change.

Writes evaluation.json and a GIF for each agent in the run folder. A WPO or SPO run gets its return with sampled and
with greedy actions.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import tyro

from benchmark.common.flags import parse
from benchmark.evaluation.evaluation import evaluate_agents
from benchmark.evaluation.saved import load_policies
from benchmark.evaluation.wpo_spo import evaluate_policy
from ppo_procgen import read_run, require


@dataclass
class Args:
    run_dir: tyro.conf.Positional[Path]
    """a run folder of any of the scripts"""
    episodes: int = 100
    """episodes for each agent on training levels, and as many on unseen ones"""
    seed: int = 0
    """picks the levels and the actions"""
    env_id: str | None = None
    """play the unseen levels in this game (default: the run's)"""
    start_level: int | None = None
    """the first unseen level (default: 0 with --num-levels, else the levels beside the training ones)"""
    num_levels: int | None = None
    """how many unseen levels there are; 0 is all (default: all from --start-level on)"""
    step: int | None = None
    """evaluate the network that --keep-every kept at this step (default: the last)"""
    trust: bool = False
    """run the code that the folder names, where it is needed: an edited script.py, or the module of its env"""


def evaluate(args: Args) -> None:
    require(args.episodes >= 2, f"--episodes must be 2 or more, not {args.episodes}")
    for name in ("seed", "start_level", "num_levels", "step"):
        require((getattr(args, name) or 0) >= 0, f"--{name.replace('_', '-')} must be 0 or more")
    state = read_run(run_dir := args.run_dir.expanduser(), args.step)
    policies = load_policies(run_dir, state, args.step, args.trust)
    if "agents" in state:
        return evaluate_agents(run_dir, state, policies, args)
    plain = (args.env_id, args.start_level, args.num_levels) == (None, None, None)
    require(plain, "--env-id, --start-level and --num-levels are for the Procgen scripts, not for WPO and SPO")
    evaluate_policy(run_dir, state, policies[0], args.episodes, args.seed, args.step)


def main(args: Args) -> None:
    try:
        evaluate(args)
    except Exception as error:
        if not (isinstance(error, OSError | gym.error.Error) or type(error).__name__ == "RunError"):  # of any script
            raise
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main(parse(Args, __doc__))
