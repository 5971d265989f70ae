"""Turn a preset's methods, games and seeds into the runs that a sweep asks for."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from benchmark.common.scripts import inspectable
from benchmark.sweeps.jobs import Request
from benchmark.sweeps.methods import Method
from benchmark.sweeps.presets import ALL_GAMES, Preset
from ppo_procgen import is_gymnasium, require, tidy_env_id


@dataclass(frozen=True)
class Case:
    method: Method
    game: str
    seed: int

    def run_dir(self, out: Path) -> Path:
        game = quote(self.game, safe="")
        method = quote(self.method.name, safe="")
        return out.resolve() / "runs" / f"{game}__{method}__{self.seed}"


def list_games(given: tuple[str, ...]) -> list[str]:
    games: list[str] = []
    for game in map(tidy_env_id, given):
        games += ALL_GAMES if game == "all" else [game]
    return list(dict.fromkeys(games))


def list_cases(preset: Preset, methods: list[Method], games: tuple[str, ...], seeds: tuple[int, ...]) -> list[Case]:
    """First seeds first. Given `games` and `seeds` replace the preset's, for every method."""
    names = {method.name for method in methods}
    fix = "Give each its own: --add 'name=script.py --flag value'"
    require(len(names) == len(methods), f"two methods have one name. {fix}")

    all_seeds = dict.fromkeys(seeds or preset.seeds)
    all_games = list_games(games or preset.games)
    cases = [Case(method, game, seed) for seed, game, method in itertools.product(all_seeds, all_games, methods)]
    if not preset.seeds_by_game:
        return cases
    return [case for case in cases if is_played(case, preset, bool(games), bool(seeds))]


def is_played(case: Case, preset: Preset, any_game: bool, any_seed: bool) -> bool:
    """In a preset whose methods have games and seeds of their own. A method that is new to it plays its first game."""
    counts = preset.seeds_by_game.get(case.method.name, {preset.games[0]: len(preset.seeds)})
    if case.game not in counts and not any_game:
        return False
    return any_seed or case.seed <= counts.get(case.game, max(counts.values()))


def tuned_flags(case: Case, preset: Preset) -> list[str]:
    algorithm = getattr(inspectable(case.method.script), "ALGORITHM", None)
    flags = []
    for tuning in preset.tunings:
        if algorithm in tuning.algorithms:
            flags += tuning.flags.split()
            flags += tuning.flags_by_game.get(case.game, "").split()
    return flags


def make_request(case: Case, preset: Preset, overrides: list[str], out: Path) -> Request:
    """A later flag beats an earlier one: a method's own beat the preset's, and `overrides` beat them all."""
    method = case.method
    flags = preset.flags.split()
    flags += preset.flags_by_game.get(case.game, "").split()
    flags += tuned_flags(case, preset)
    if not is_gymnasium(case.game):
        flags += method.procgen_flags
    flags += method.flags
    flags += overrides
    flags += ["--env-id", case.game, "--seed", str(case.seed), f"--exp-name={method.name}"]

    name = f"{method.name} on {case.game}, seed {case.seed}"
    return Request(name, method.name, method.script, tuple(flags), case.run_dir(out))
