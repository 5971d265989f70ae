"""Turn methods, games and seeds into the jobs that are still to do."""

import re
import shlex
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import ppo_procgen
from benchmark.analysis.curves import last_step
from benchmark.analysis.published import DAAC_EASY, RANGES
from benchmark.common.scripts import inspectable
from benchmark.sweeps.folders import checkpoint, is_done, is_stale, set_aside
from benchmark.sweeps.jobs import Job
from benchmark.sweeps.methods import Method
from benchmark.sweeps.presets import Preset

Case = tuple[Method, str, int]  # with a game and a seed


def game_name(text: str) -> str:
    """A Procgen game, also from its id in gym, or a Gymnasium id in its registered spelling."""
    name = re.sub(r"^(procgen:)?procgen-(\w+)-v0$", r"\2", text.strip().lower())
    try:
        return ppo_procgen.registered_id(text) if ppo_procgen.is_gymnasium(name) else name
    except ppo_procgen.RunError as error:
        sys.exit(f"error: {error}")


def list_cases(preset: Preset, methods: list[Method], games: tuple[str, ...], seeds: tuple[int, ...]) -> list[Case]:
    """First seeds first. Given `games` and `seeds` replace the preset's, for every method."""
    if len({method.name for method in methods}) < len(methods):
        sys.exit("error: two methods have one name. Give each its own: --add 'name=script.py --flag value'")
    names = list(dict.fromkeys(map(game_name, games or preset.games)))
    cases = []
    for seed in dict.fromkeys(seeds or preset.seeds):
        for game in RANGES if "all" in names else names:
            for method in methods:  # one that is new to an uneven preset plays its first game
                counts = preset.seeds_by_game.get(method.name, {preset.games[0]: len(preset.seeds)})
                plays = (games or game in counts) and (seeds or seed <= counts.get(game, max(counts.values())))
                cases += [(method, game, seed)] * bool(plays or not preset.seeds_by_game)
    return cases


def run_folder(runs: Path, method: Method, game: str, seed: int) -> Path:
    return runs.expanduser().resolve() / f"{quote(game, safe='')}__{quote(method.name, safe='')}__{seed}"


def plan(cases: list[Case], preset: Preset, overrides: list[str], runs: Path, dry_run: bool = False) -> list[Job]:
    """Check every command, say how much work there is, and return the unfinished jobs.

    A method's own flags beat the preset's and DAAC's settings by game, and `overrides` beat them all.
    """
    jobs, stale, steps, alike = [], list[Path](), 0, defaultdict(list)
    for method, game, seed in cases:
        run_dir, module = run_folder(runs, method, game, seed), inspectable(method.script)
        tuned = DAAC_EASY.get(game, {}) if preset.tuned_daac and module and module.ALGORITHM == "daac" else {}
        argv = f"{preset.flags} {preset.flags_by_game.get(game, '')}".split()
        argv += [f"--{name.replace('_', '-')}={value}" for name, value in tuned.items()]
        argv += [*method.flags, *overrides, "--env-id", game, "--seed", str(seed)]
        argv += [f"--exp-name={method.name}", "--run-dir", str(run_dir)]
        job = Job(f"{method.name} on {game}, seed {seed}", [sys.executable, str(method.script), *argv], run_dir)
        if module:
            state = checkpoint(run_dir)
            if state and is_stale(method.script, run_dir, state):
                stale, state = [*stale, run_dir], None
            try:  # a run that starts afresh must not take its defaults from the folder, so another is named
                module.validate(args := module.parse_args(argv if state else argv[:-1] + [f"{run_dir}.new"]))
            except module.RunError as error:
                sys.exit(f"error: {job.name}: {error}")
            except SystemExit:
                sys.exit(f"error: {method.script.name} does not take these flags: {shlex.join(argv)}")
            alike[method.script, repr(replace(args, exp_name="", run_dir=""))].append(method.name)
            job.steps = last_step(args.total_timesteps, args.num_envs * args.num_steps)
            steps += job.steps
            if state and is_done(module, args, run_dir, state):
                continue
        jobs.append(job)
    for names in dict.fromkeys(" and ".join(names) for names in alike.values() if len(names) > 1):
        cause = f"the flags after -- ({shlex.join(overrides)}) beat their own" if overrides else "they have one script"
        print(f"warning: {names} are the same method: {cause}, and no setting differs", file=sys.stderr)
    left = round(sum(job.steps * (1 if job.run_dir in stale else 1 - job.share_done()) for job in jobs))
    print(f"{len(cases)} runs, {steps:,} steps an agent. To do: {len(jobs)} runs, {left:,} steps.", flush=True)
    for run_dir in [] if dry_run else stale:
        set_aside(run_dir, run_dir.parent)
    return jobs
