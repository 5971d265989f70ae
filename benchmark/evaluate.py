"""Measure a run's returns on training and unseen levels, and how far its policy shifts when only the looks change.

Writes evaluation.json and a GIF for each agent in the run folder. It imports that folder's script.py to build the
network, so evaluate only runs that you trust. A WPO or SPO run gets its return with sampled and with greedy actions.
"""

import json
import re
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
import tyro

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmark.analysis import intervals
from benchmark.robustness.animation import make_gif
from benchmark.robustness.episodes import TWINS, Episodes, Policy, play
from benchmark.studies.evaluation import evaluate_policy
from benchmark.sweeps.scripts import ROOT, load_script
from ppo_procgen import Args as Settings
from ppo_procgen import RunError, is_gymnasium, make_env, pixel_spaces, read_run, validate, write_atomically

FORMAT_VERSION = 1
LEVELS = 2**31 - 1


@dataclass
class Args:
    run_dir: tyro.conf.Positional[Path]
    """a run folder of any of the scripts"""
    episodes: float = 100
    """episodes for each agent on training levels, and as many on unseen ones"""
    seed: int = 0
    """picks the levels and the actions"""
    env_id: str | None = None
    """play the unseen levels in this game (default: the run's)"""
    start_level: float | None = None
    """the first unseen level (default: 0 with --num-levels, else the levels beside the training ones)"""
    num_levels: float | None = None
    """how many unseen levels there are; 0 is all (default: all from --start-level on)"""
    step: float | None = None
    """evaluate the network that --keep-every kept at this step (default: the last)"""


def as_policy(network: torch.nn.Module) -> Policy:
    network.eval().requires_grad_(False)
    return lambda frames: network(torch.from_numpy(frames))[0].numpy()


def load_run(run_dir: Path, step: int | None = None) -> tuple[dict[str, Any], Any, list[Policy]]:
    """The checkpoint, the run's Args and its policies, in fp32 on the CPU so that results repeat."""
    path, state = run_dir / "checkpoint.pt", read_run(run_dir, step)
    if "distribution_mode" not in state["config"].get("settings", {}):
        raise RunError(f"{path} is not from a Procgen script")
    if not (script := run_dir / "script.py").exists():
        script = ROOT / f"{state['config'].get('algorithm')}_procgen.py"
    try:
        module, settings = load_script(script), state["config"]["settings"] | {"bf16": False, "blocked_layout": False}
        settings = {f.name: settings[f.name] for f in fields(module.Args) if f.name in settings}
        args = module.restored(module.Args, settings) if hasattr(module, "restored") else module.Args(**settings)
        networks = [module.Network(args) for _ in state["agents"]]
        for network, saved in zip(networks, state["agents"]):
            network.load_state_dict(saved["network"])
    except Exception as error:
        if type(error).__name__ == "RunError":  # such as an env that cannot be imported
            raise
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise RunError(f"{path} does not fit the Args and Network of {script} ({cause})") from error
    return state, args, [as_policy(network) for network in networks]


def unseen_levels(start: int, count: int) -> dict[str, int]:
    """The larger range beside the training levels. A run that trained on all levels has none, and gets all."""
    if not count or count == LEVELS:
        return {"start_level": 0, "num_levels": 0}
    above = LEVELS - start - count
    return (
        {"start_level": start + count, "num_levels": above}
        if above >= start
        else {"start_level": 0, "num_levels": start}
    )


def summarise(train: Episodes, unseen: Episodes) -> dict[str, Any]:
    def stored(estimate: intervals.Estimate) -> dict[str, float | None]:
        return {name: None if value is None else round(value, 6) for name, value in estimate._asdict().items()}

    means = {name: stored(intervals.mean(values)) for name, values in unseen.means.items()}
    twins = [twin for twin in TWINS if f"{twin}_kl" in means]
    return {
        "train_return": stored(intervals.mean(train.returns)),
        "unseen_return": stored(intervals.mean(unseen.returns)),
        "gap": stored(intervals.difference(train.returns, unseen.returns)),
        "entropy": means["entropy"],
        "policy_shift": {twin: {k: means[f"{twin}_{k}"] for k in ("kl", "agreement", "entropy")} for twin in twins},
    }


def show(result: dict[str, Any], prefix: str = "") -> None:
    for name, value in result.items():
        if "value" in value:
            print(f"  {prefix + name:36}{intervals.Estimate(**value).text(3)}", flush=True)
        else:
            show(value, f"{prefix}{name}.")


def chosen_levels(args: Any, start: int | None, count: int | None) -> dict[str, int]:
    if start is None and count is None:
        return unseen_levels(args.start_level, args.num_levels)
    start = start or 0
    return {"start_level": start, "num_levels": count or (LEVELS - start if start else 0)}


def overlap(first: dict[str, int], second: dict[str, int]) -> bool:
    starts = [levels["start_level"] if levels["num_levels"] else 0 for levels in (first, second)]
    return max(starts) < min(start + (levels["num_levels"] or LEVELS) for start, levels in zip(starts, (first, second)))


def evaluate(
    run_dir: Path,
    episodes: int,
    seed: int,
    env_id: str | None = None,
    start_level: int | None = None,
    num_levels: int | None = None,
    step: int | None = None,
) -> None:
    """Any of the last four gives the files a name of their own, so that the report keeps to the plain evaluation."""
    if read_run(run_dir, step)["config"].get("algorithm") == "wpo_spo":
        if (env_id, start_level, num_levels) != (None, None, None):
            raise RunError("--env-id, --start-level and --num-levels are for the Procgen scripts, not for WPO and SPO")
        return evaluate_policy(run_dir, episodes, seed, step)
    state, args, policies = load_run(run_dir, step)
    levels = {
        "train_levels": {"start_level": args.start_level, "num_levels": args.num_levels},
        "unseen_levels": chosen_levels(args, start_level, num_levels),
    }
    target = Settings(env_id=env_id or args.env_id, distribution_mode=args.distribution_mode)
    vars(target).update(levels["unseen_levels"])
    validate(target)
    make_env(args, 1)  # names a missing system library
    if (ours := pixel_spaces(args.env_id)) != (theirs := pixel_spaces(target.env_id)):
        raise RunError(f"the run's frames and number of actions are {ours}, and those of {target.env_id} are {theirs}")
    twins = [] if is_gymnasium(target.env_id) else list(TWINS)
    game, other = (
        {"env_name": name, "distribution_mode": args.distribution_mode} for name in (args.env_id, target.env_id)
    )
    if game == other and overlap(*levels.values()):
        print("warning: the unseen levels include some that this run trained on")
    given = {
        "": env_id and re.sub(r"[^\w.-]", "_", target.env_id),
        "from": start_level,
        "levels": num_levels,
        "step": step,
    }
    stem = "evaluation" + "".join(f"-{name}{value}" for name, value in given.items() if value is not None)
    agents = []
    for number, policy in enumerate(policies, 1):
        caption = f"{target.env_id}, agent {number} after {state['global_step']:,} steps"
        print(f"{caption}: {episodes} episodes each on training and unseen levels, with 95% intervals", flush=True)
        train = play(policy, episodes, game | levels["train_levels"], [], 2 * seed)
        unseen = play(policy, episodes, other | levels["unseen_levels"], twins, 2 * seed + 1)
        no_gap = {} if game == other else {"gap": intervals.Estimate(None)._asdict()}  # two games have two scales
        show(result := summarise(train, unseen) | no_gap)
        agents.append({"agent": number, **result})
        write_atomically(run_dir / f"{stem}-agent{number}.gif", make_gif(unseen.film, f"{caption}, unseen level"))
    header = {"format_version": FORMAT_VERSION, "env_id": args.env_id, "global_step": state["global_step"]}
    evaluation = header | {
        "episodes": episodes,
        "seed": seed,
        "unseen_env_id": target.env_id,
        **levels,
        "agents": agents,
    }
    write_atomically(run_dir / f"{stem}.json", json.dumps(evaluation, indent=2).encode() + b"\n")
    print(f"Wrote {run_dir / stem}.json and {stem}-agent*.gif")


def main(args: Args) -> None:
    if not (args.episodes >= 2 and args.episodes % 1 == 0):
        sys.exit(f"error: --episodes must be a whole number, 2 or more, not {args.episodes:g}")
    if args.seed < 0:
        sys.exit(f"error: --seed must be 0 or more, not {args.seed}")
    counts = {name: getattr(args, name) for name in ("start_level", "num_levels", "step")}
    for name, value in counts.items():
        if value is not None and not (value >= 0 and value % 1 == 0):
            sys.exit(f"error: --{name.replace('_', '-')} must be a whole number, 0 or more, not {value:g}")
    try:
        whole = (None if value is None else int(value) for value in counts.values())
        evaluate(args.run_dir.expanduser(), int(args.episodes), args.seed, args.env_id, *whole)
    except Exception as error:
        if not (isinstance(error, OSError) or type(error).__name__ == "RunError"):  # each script has its own
            raise
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main(tyro.cli(Args, description=__doc__))
