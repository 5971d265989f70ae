"""Without a GPU, say how long a run would take: python -m benchmark.timing.estimate SCRIPT FLAGS...

`make train` runs this first. It is silent where there is a GPU, for a short run, and for a task that was never timed.
It never fails, since the script itself says what is wrong with its flags.
"""

import contextlib
import io
import sys
from pathlib import Path

from benchmark.common.scripts import inspectable
from benchmark.timing import rates

SHORT_RUN_HOURS = 0.5


def in_words(hours: float) -> str:
    if hours >= 48:
        return f"{hours / 24:,.0f} days"
    if hours >= 1.5:
        return f"{hours:.2g} hours"
    return f"{60 * hours:.0f} minutes"


def advice(algorithm: str, steps: int) -> str | None:
    """A method that was not timed costs at least as much as PPO."""
    is_timed = algorithm in rates.CPU_RATES
    hours = steps / rates.CPU_RATES[algorithm if is_timed else "ppo"] / 3600
    if hours < SHORT_RUN_HOURS:
        return None

    estimate = f"about {in_words(hours)}" if is_timed else f"at least {in_words(hours)}"
    text = f"This run has no GPU. With the default network, its {steps:,} steps take {estimate} on {rates.CPU}"
    gpu_hours = rates.gpu_hours(algorithm, steps)
    if gpu_hours is not None and gpu_hours >= SHORT_RUN_HOURS:
        text += f", and about {in_words(gpu_hours)} on one {rates.CARD}"
    return f"{text}.\nFor something to watch within minutes, press Ctrl-C and run `make demo`."


def advice_for(path: Path, flags: list[str]) -> str | None:
    script = inspectable(path.resolve())
    if not hasattr(script, "make_procgen"):
        return None
    args, device = script.prepare(script.parse_args(flags))
    if device.type != "cpu" or script.is_gymnasium(args.env_id):
        return None

    steps = args.total_timesteps
    if script.has_checkpoint(args.run_dir):
        steps -= script.read_checkpoint(args.run_dir)["global_step"]
    return advice(script.ALGORITHM, steps)


def main(words: list[str]) -> None:
    text = None
    ignored = io.StringIO()  # such as --help, or a complaint about a flag
    with contextlib.redirect_stdout(ignored), contextlib.redirect_stderr(ignored):
        with contextlib.suppress(Exception, SystemExit):
            text = advice_for(Path(words[0]), words[1:])
    if text:
        print(text, file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
