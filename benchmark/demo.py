"""Train PPO on one easy starpilot level, on the CPU, and end with its learning curve and a video of the agent.

Run it again, and it goes on from where it was stopped.
"""

import itertools
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark import evaluate
from benchmark.analysis.plotting import COLORS
from benchmark.common.cli import Folder, parse, plain_errors
from benchmark.common.scripts import ROOT
from benchmark.evaluation.saved import SavedRun
from benchmark.evaluation.video import FRAMES_PER_SECOND, encode_gif, film

TASK = "--env-id starpilot --distribution-mode easy --num-levels 1"
SIZE = "--no-cuda --num-envs 16 --num-test-envs 8 --num-steps 64 --checkpoint-interval 20"
CLIP_STRIDE = 2  # the GIF has every second frame, at half the size
CLIP_COLOURS = 48  # which keeps it below 2 MB


@dataclass
class Args:
    out: Folder = Path("runs/demo")
    """the run folder"""
    total_timesteps: int = 30_720
    """how long to train; a larger number extends the run"""
    gif: Path | None = None
    """also write the video here, as a small GIF"""


def train(args: Args) -> None:
    flags = f"{TASK} {SIZE} --total-timesteps {args.total_timesteps}".split()
    previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the script too, which saves first
    status = subprocess.call([sys.executable, ROOT / "ppo_procgen.py", *flags, f"--run-dir={args.out}"])
    signal.signal(signal.SIGINT, previous)
    if status:
        sys.exit(status)


def learning_curve(metrics: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    ax = figure.subplots()
    labels = {"train_return": "the training level", "test_return": "unseen levels"}
    for (column, label), color in zip(labels.items(), COLORS):
        ended = metrics.dropna(subset=column)
        ax.plot(ended["global_step"], ended[column], marker=".", color=color, label=label)

    ax.set(title="PPO on one easy starpilot level", xlabel="Steps", ylabel="Mean return of the episodes that ended")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.legend()
    return figure


def main(args: Args) -> None:
    train(args)
    curve = args.out / "learning_curve.png"
    learning_curve(pd.read_csv(args.out / "metrics.csv")).savefig(curve, dpi=130)
    request = evaluate.Args([args.out], episodes=10, video=True, cuda=False)
    evaluate.main(request)

    print(f"\nLearning curve: {curve}")
    print(f"Video:          {args.out / 'evaluation-agent1.mp4'}")
    if args.gif:
        frames = itertools.islice(film(SavedRun(args.out, request), 1), 0, None, CLIP_STRIDE)
        clip = encode_gif((frame.reduce(2) for frame in frames), 1000 * CLIP_STRIDE / FRAMES_PER_SECOND, CLIP_COLOURS)
        args.gif.expanduser().write_bytes(clip)
        print(f"GIF:            {args.gif}")


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
