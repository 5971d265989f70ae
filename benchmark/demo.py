"""Train PPO on one easy starpilot level, on the CPU, and end with its learning curve and a video of the agent.

Run it again, and it goes on from where it was stopped.
"""

import itertools
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from PIL import Image

import ppo_procgen
from benchmark import evaluate
from benchmark.analysis.plotting import COLORS
from benchmark.common.flags import Folder, parse
from benchmark.evaluation.animation import encode_gif
from benchmark.evaluation.pixels import make_player, video_frames
from benchmark.evaluation.saved import load_run
from benchmark.evaluation.video import FRAMES_PER_SECOND

TASK = "--env-id starpilot --distribution-mode easy --num-levels 1"
SIZE = "--no-cuda --num-envs 16 --num-test-envs 8 --num-steps 64 --checkpoint-interval 20"
EPISODES = 10
CLIP_STRIDE = 2  # the GIF has every second frame, at half the size
CLIP_COLORS = 48  # which keeps it below 2 MB


@dataclass
class Args:
    out: Folder = Path("runs/demo")
    """the run folder"""
    total_timesteps: int = 30_720
    """how long to train; a larger number extends the run"""
    gif: Path | None = None
    """also write the video here, as a small GIF"""


def train(args: Args) -> None:
    flags = f"{TASK} {SIZE} --total-timesteps {args.total_timesteps}"
    ppo_procgen.train(ppo_procgen.parse_args([*flags.split(), "--run-dir", str(args.out)]))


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


def is_filmed(video: Path, step: int) -> bool:
    try:
        return video.exists() and json.loads(video.with_name("evaluation.json").read_bytes())["global_step"] == step
    except (OSError, ValueError):
        return False


def make_clip(run_dir: Path) -> bytes:
    """The video's episodes again."""
    run = load_run(run_dir)
    request = evaluate.Args(run_dir)
    frames = video_frames(run, make_player(run, 1, request), request.seed)
    images: list[Image.Image] = [frame.reduce(2) for frame in itertools.islice(frames, 0, None, CLIP_STRIDE)]
    return encode_gif(images, 1000 * CLIP_STRIDE / FRAMES_PER_SECOND, CLIP_COLORS)


def demo(args: Args) -> None:
    train(args)

    metrics = pd.read_csv(args.out / "metrics.csv")
    curve = args.out / "learning_curve.png"
    learning_curve(metrics).savefig(curve, dpi=130)

    video = args.out / "evaluation-agent1.mp4"
    if not is_filmed(video, metrics["global_step"].max()):
        evaluate.main(evaluate.Args(args.out, EPISODES, video=True))

    print(f"\nLearning curve: {curve}")
    print(f"Video:          {video}")
    if args.gif:
        ppo_procgen.write_atomically(args.gif.expanduser(), make_clip(args.out))
        print(f"GIF:            {args.gif}")


def main(args: Args) -> None:
    try:
        demo(args)
    except KeyboardInterrupt:
        print("Stopped. Run the demo again to go on.", file=sys.stderr)
        sys.exit(130)
    except (ppo_procgen.RunError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(parse(Args, __doc__))
