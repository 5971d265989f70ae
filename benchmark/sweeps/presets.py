"""A preset, and the runs that it asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import yaml

from benchmark.analysis.published import GAMES, TABLE_1
from benchmark.folders.formats import is_gymnasium
from benchmark.sweeps.methods import Method
from benchmark.sweeps.settings import Request, flag_names


@dataclass
class Preset:
    summary: str
    flags: str
    methods: Sequence[str] = ("ppo", "daac", "dualadv")
    games: Sequence[str] = tuple(TABLE_1.index)
    seeds: Sequence[int] = (1, 2, 3)
    needs_gpu: bool = True
    tunings: dict[str, list[str]] = field(default_factory=dict)
    """groups of flags, for a game or for `any`. A script gets each group whose flags it has"""

    def request(self, method: Method, game: str, seed: int, overrides: list[str], out: Path) -> Request:
        """A later flag beats an earlier one: a method's own beat the preset's, and `overrides` beat them all."""
        flags = self.flags.split()
        for group in self.tunings.get("any", []) + self.tunings.get(game, []):
            if method.has_flags(flag_names(group.split())):
                flags += group.split()
        if not is_gymnasium(game):
            flags += method.procgen_flags

        name = f"{game}__{method.name}__{seed}"
        run_dir = out / "runs" / quote(name, safe="")  # as earlier releases named it
        if not run_dir.exists():
            run_dir = out / "runs" / re.sub(r"[^\w.,=+-]+", "_", name)
        return Request(method.name, method.script, (*flags, *method.flags, *overrides), game, seed, run_dir)


TABLE = yaml.safe_load(Path(__file__).with_name("presets.yaml").read_bytes())
PRESETS = {name: Preset(**keys) for name, keys in TABLE.items()}


def list_games(given: Sequence[str]) -> list[str]:
    """`all` is 16 separate games, and `all-joint` is one run on all of them."""
    games = []
    for word in given:
        game = word.strip() if is_gymnasium(word) else word.lower().replace(" ", "")
        games += {"all": GAMES, "all-joint": ["all"]}.get(game, [game])
    return list(dict.fromkeys(games))
