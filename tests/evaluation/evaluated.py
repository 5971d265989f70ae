"""What the tests of evaluate.py share."""

import json

import pandas as pd
import telling_envs  # noqa: F401, registers them
from helpers import edited, ppo, train

from benchmark import evaluate
from benchmark.cli import parse
from benchmark.evaluation import pixels

pixels.SAMPLE_STEPS = 40  # more than one rollout
LIGHT = ("encode(self.encoder, frames, self.args)", "F.adaptive_avg_pool2d(frames[..., 2] / 255, 16).flatten(1)")
RULE = (  # the action is the shade // 64, which is 1 on Pays-v0
    "        return self.actor(features), ",
    "        rule = frames[:, 0, 0, 0].long() // 64 + int(self.args.ent_coef)\n"
    "        return self.actor(features) + 1e3 * F.one_hot(rule, 4), ",
)


def evaluated(folder, flags="", trust=True):
    """What evaluate.py writes: its record, and its episodes."""
    args = parse(evaluate.Args, "", [str(folder), "--episodes", "2", *flags.split()])
    args.trust = trust
    evaluate.main(args)
    record = json.loads((folder / f"evaluation{args.suffix()}.json").read_text())
    return record, pd.read_csv(folder / f"episodes{args.suffix()}.csv")


def light_run(folder, flags, *edits, script=ppo):
    """Without the encoder, which would take most of the time."""
    copy = edited(script, folder, LIGHT, *edits)
    train(copy, folder, flags)
    return copy


def copy_run(folder, *edits, flags=""):
    """A run on Pays-v0 of a copy of PPO that follows the rule."""
    light_run(folder, f"--env-id Pays-v0 {flags}", RULE, *edits)
    return folder


def pay_per_step(folder, flags=""):
    """On the test task."""
    episodes = evaluated(folder, flags)[1].query("condition != 'train'")
    return set(episodes["return"] / episodes["length"])
