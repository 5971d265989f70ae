"""Measure a run's returns on its training and test task, and how far its policy shifts when only the looks change.

Writes evaluation.json and a GIF for each agent into the run folder, and with --video an MP4 too. A run of wpo_spo.py
gets its return with sampled and with greedy actions.
"""

import sys

import gymnasium as gym
import torch

from benchmark.common.flags import parse
from benchmark.evaluation.pixels import evaluate_agents
from benchmark.evaluation.request import Request as Args
from benchmark.evaluation.saved import load_run
from benchmark.evaluation.vectors import evaluate_policy
from benchmark.folders.formats import is_on_pixels
from benchmark.folders.scripts import is_run_error


@torch.no_grad()
def evaluate(args: Args) -> None:
    args.check()
    run = load_run(args.run_dir, args.step, args.trust)
    if is_on_pixels(run.state["config"]):
        evaluate_agents(run, args)
    else:
        evaluate_policy(run, args)


def main(args: Args) -> None:
    try:
        evaluate(args)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if not (is_run_error(error) or isinstance(error, OSError | gym.error.Error)):
            raise
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(parse(Args, __doc__))
