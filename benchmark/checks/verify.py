"""The check of an installation: does the start of PPO on 200 easy levels follow OpenAI's?"""

from pathlib import Path

import pandas as pd

from benchmark.analysis.published import RANGES
from benchmark.checks import begun_run
from benchmark.checks.beside_openai import MEASURES, Logs, draw, limits, windows
from benchmark.sweeps.settings import Request


def misses(game: str, means: pd.DataFrame) -> list[str]:
    """A value that is missing counts as outside its limits."""
    found = []
    for measure in MEASURES:
        for step, bounds in limits(game, measure).iterrows():
            value = means[measure].get(step, float("nan"))
            if not bounds.low <= value <= bounds.high:
                found.append(f"{measure} at {step:,} steps is {value:.3f}, not {bounds.low:.3f} to {bounds.high:.3f}")
    return found


def check(requests: list[Request], out: Path) -> bool:
    logs: Logs = {}
    verdicts = {}
    for request in requests:
        run = begun_run(request.run_dir, 200) if request.game in RANGES else None
        if run is None:
            verdicts[request.name] = "FAILS: it has logged nothing on 200 easy levels of one game with default options"
            continue
        means = logs[request.game, f"{request.method}, seed {request.seed}"] = windows(run.path / "metrics.csv")
        if run.config["algorithm"] == "ppo":
            found = misses(request.game, means)
            verdicts[request.name] = "\n  ".join(["FAILS", *found]) if found else "passes"

    if logs:
        draw(logs, MEASURES, out / "verify.png")
    text = "\n".join(f"{name}: {verdict}" for name, verdict in verdicts.items()) or "No verdict, without PPO."
    (out / "verify.txt").write_text(text + "\n", encoding="utf-8")
    print(text)
    return all(verdict == "passes" for verdict in verdicts.values())
