"""The verdict of the one-level learning check."""

import numpy as np
import pytest
from fake_runs import add_run, write_fake_run
from sweeps.sweep_helpers import planned

from benchmark import reproduce
from benchmark.checks.learning import judge
from benchmark.checks.verdicts import Outcome, begun_run

ONE_LEVEL = {"distribution_mode": "easy", "num_levels": 1}


@pytest.mark.parametrize(
    ("finals", "options", "outcome"),
    [
        ([[9], [4], [0]], {}, Outcome.PASSES),
        ([[9], [3.9], [0]], {}, Outcome.FAILS),
        ([[np.nan]], {}, Outcome.FAILS),
        ([[3.5, 3.6]], {}, Outcome.PASSES),
        ([[9, 3.4]], {}, Outcome.FAILS),
        ([[9]], {"total_timesteps": 10 * 64 * 256 + 999}, Outcome.PASSES),
        ([[9]], {"total_timesteps": 11 * 64 * 256}, Outcome.UNFINISHED),
        ([[9]], {"env_options": {"use_backgrounds": False}}, Outcome.NOT_JUDGED),
    ],
)
def test_the_median_of_each_agent_must_reach_the_goal(tmp_path, finals, options, outcome):
    runs = [begun_run(add_run(tmp_path, game="starpilot", level=level, **ONE_LEVEL, **options)) for level in finals]
    assert judge(runs).outcome is outcome


def test_a_missing_seed_leaves_the_check_unfinished(tmp_path):
    run = begun_run(add_run(tmp_path, game="starpilot", level=[9], **ONE_LEVEL))
    assert judge([run, None]).outcome is Outcome.UNFINISHED


def test_a_recipe_passes_unless_one_seed_ends_far_below_its_best(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.5, 39)
    learns = np.linspace(0, 9, 39) + noise
    falls = np.interp(range(39), [0, 20, 30], [0, 9, 1]) + noise
    flags = "--preset learning --methods plr ppo"
    for request in planned(tmp_path, flags):
        returns = falls if request.name == "ppo on starpilot, seed 2" else learns
        write_fake_run(
            request.run_dir, request.method, "starpilot", int(request.name[-1]), returns[:, None], **ONE_LEVEL
        )

    reproduce.main([*flags.split()[:-1], "--out", str(tmp_path), "--report-only"])
    with pytest.raises(SystemExit, match="1"):
        reproduce.main([*flags.split(), "--out", str(tmp_path), "--report-only"])
    plr, ppo = (tmp_path / "learning.md").read_text(encoding="utf-8").splitlines()[2:]
    assert plr.endswith("| passes |")
    assert "FAILS: with seed 2, its train return fell" in ppo
