"""Train PPO on one easy starpilot level, on the CPU, and end with its learning curve and a video of the agent."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import ppo_procgen
from benchmark import evaluate
from benchmark.analysis.plotting import COLORS, draw_band, panels, save_figure
from benchmark.cli import parse, plain_errors
from benchmark.evaluation.saved import SavedRun
from benchmark.evaluation.video import FRAMES_PER_SECOND, encode_gif, film

TASK = "--env-id starpilot --distribution-mode easy --num-levels 1"
SIZE = "--no-cuda --num-envs 16 --num-test-envs 8 --num-steps 64 --checkpoint-interval 20"
LABELS = {"train_return": "the training level", "test_return": "unseen levels"}
CLIP_COLOURS = 48  # which keeps the GIF to about 2 MB


@dataclass
class Args:
    out: Path = Path("runs/demo")
    """the run folder; a run that was stopped goes on"""
    total_timesteps: int = 30_720
    """how long to train; a larger number extends the run"""
    gif: Path | None = None
    """also write the video here, as a GIF of every second frame at half the size"""


def main(args: Args) -> None:
    flags = f"{TASK} {SIZE} --total-timesteps {args.total_timesteps}".split()
    ppo_procgen.train(ppo_procgen.parse_args([*flags, f"--run-dir={args.out}"]))
    figure = panels(["PPO on one easy starpilot level"], "mean return of the episodes that ended", height=3.6)
    metrics = pd.read_csv(args.out / "metrics.csv", index_col="global_step")
    for (column, label), color in zip(LABELS.items(), COLORS):
        returns = metrics[column].dropna()
        draw_band(figure.axes[0], returns.index, [np.array([returns])], marker=".", color=color, label=label)
    save_figure(figure, args.out / "learning_curve")

    request = evaluate.Args([args.out], episodes=10, video=True, cuda=False)
    evaluate.main(request)
    print(f"\nLearning curve: {args.out / 'learning_curve.png'}")
    print(f"Video:          {args.out / 'evaluation-agent1.mp4'}")
    if args.gif:
        frames = itertools.islice(film(SavedRun(args.out, request), 1), 0, None, 2)
        args.gif.write_bytes(encode_gif((frame.reduce(2) for frame in frames), 2000 / FRAMES_PER_SECOND, CLIP_COLOURS))


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
