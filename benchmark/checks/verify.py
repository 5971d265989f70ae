"""The check of an installation: does the start of PPO on 200 easy levels follow OpenAI's?"""

from pathlib import Path

from benchmark.analysis.published import RANGES
from benchmark.checks import begun_run
from benchmark.checks.beside_openai import MEASURES, draw, misses, windows
from benchmark.sweeps.settings import Request


def check(requests: list[Request], out: Path) -> bool:
    logs = {}
    verdicts = {}
    for request in requests:
        run = begun_run(request.run_dir, 200) if request.game in RANGES else None
        if run is None:
            verdicts[request.name] = "FAILS: it has logged nothing on 200 easy levels of one game with default options"
            continue
        means = logs[request.game, f"{request.method}, seed {request.seed}"] = windows(run.path / "metrics.csv")
        if run.config["algorithm"] == "ppo":
            found = list(misses(request.game, means))
            verdicts[request.name] = "\n  ".join(["FAILS", *found]) if found else "passes"

    if logs:
        draw(logs, MEASURES, out / "verify.png")
    text = "\n".join(f"{name}: {verdict}" for name, verdict in verdicts.items()) or "No verdict, without PPO."
    (out / "verify.txt").write_text(text + "\n", encoding="utf-8")
    print(text)
    return all(verdict == "passes" for verdict in verdicts.values())
