"""The report's files, and what its figures plot."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from fake_runs import SIZE, add_run, edit_config, edit_log
from report_helpers import compared, last_values, legend, write

from benchmark import ROOT
from benchmark.cli import UserError

pytestmark = pytest.mark.slow


def test_the_command_draws_without_torch_or_a_script(tmp_path):
    add_run(tmp_path, game="Toy-v0")
    command = [sys.executable, "-X", "importtime", "-m", "benchmark.report", tmp_path]
    imports = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    assert {"torch", "ppo_procgen", "wpo_spo"}.isdisjoint(imports.split())
    assert (tmp_path / "test_curves.pdf").read_bytes().startswith(b"%PDF")


def test_curves_are_means_over_agents_and_then_over_seeds(tmp_path):
    for seed, level in enumerate([(4.0, 8.0), (10.0, 14.0)]):
        edit_log(add_run(tmp_path, "dualadv", seed=seed, level=level), kl_own=np.arange(20) + seed)
    figures = write(tmp_path, curves=("KL_own",)).figures
    [ax] = figures["train_curves"].axes
    assert last_values(ax) == {"dualadv": 9}
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(9 + np.std([6, 12], ddof=1))
    assert last_values(figures["normalised_curves"].axes[1]) == {"dualadv": 4.5 / 40}
    assert last_values(figures["kl_own_curves"].axes[0]) == {"dualadv": 19}
    each = write(tmp_path, agents="each").figures["train_curves"]
    assert last_values(each.axes[0]) == {"dualadv (Agent 1)": 7, "dualadv (Agent 2)": 11}


def test_a_grid_is_listed_in_the_order_of_its_values(tmp_path):
    for alpha in (10, 2):
        add_run(tmp_path, f"dualadv alpha={alpha}")
    assert list(compared(tmp_path).labels) == ["dualadv alpha=2", "dualadv alpha=10"]


def test_a_flag_that_a_method_lacks_is_not_said_to_be_shared(tmp_path):
    add_run(tmp_path)
    edit_config(add_run(tmp_path, "mine", l2_coef=1e-4), defaults={"l2_coef": 1e-4})
    page = write(tmp_path).page
    assert "| l2_coef | not used | 0.0001 |" in page
    assert "l2_coef =" not in page


def test_text_stays_text_but_for_maths_in_rename(tmp_path):
    add_run(tmp_path, "=a_b & 50% --x $y$", level=[8.0])
    add_run(tmp_path, "ppo")
    written = write(tmp_path, rename={"PPO": r"$\alpha=0$ for $5"})
    table = (tmp_path / "returns.tex").read_text()
    assert r"$\alpha=0$ for \$5 & 2.00" in table
    assert r"=a\_b \& 50\% {-}-x \$y\$ & 4.00" in table
    assert legend(written.figures["test_curves"])[:2] == [r"$\alpha=0$ for \$5", r"=a_b & 50% --x \$y\$"]
    assert "'=a_b" in (tmp_path / "returns.csv").read_text()
    assert {path.read_text().count(r"\begin{table}") for path in tmp_path.glob("*.tex")} == {1}


def test_a_second_report_removes_only_what_the_first_wrote(tmp_path):
    add_run(tmp_path)
    (tmp_path / "grid.png").write_text("mine")
    write(tmp_path)
    (tmp_path / "returns.md").write_text("edited")
    write(tmp_path, paper=True)
    assert [path.name for path in tmp_path.glob("returns*")] == ["returns.md"]
    assert (tmp_path / "grid.png").exists()


@pytest.mark.parametrize("option", [{"steps": 11 * SIZE}, {"curves": ("kl",)}, {"rename": {"ppo": r"$\alfa$"}}])
def test_a_bad_option_is_named(tmp_path, option):
    add_run(tmp_path)
    with pytest.raises(UserError, match=f"--{next(iter(option))} "):
        write(tmp_path, **option)


def test_each_env_of_wpo_spo_has_its_own_length(tmp_path):
    for seed, (env, level, iterations) in enumerate([("A-v0", 1.0, 40), ("A-v0", 3.0, 40), ("B-v0", 5.0, 10)]):
        path = add_run(tmp_path, "wpo_spo", env, seed, [level], iterations, algo="spo") / "config.json"
        config = json.loads(path.read_text()) | {"algorithm": "wpo_spo"}
        del config["tasks"]
        path.write_text(json.dumps(config))
    write(tmp_path)
    for env, expected in {"A-v0": ["SPO", 40 * SIZE, 2, 2], "B-v0": ["SPO", 10 * SIZE, 5, 1]}.items():
        table = pd.read_csv(tmp_path / f"{env}_returns.csv").query("measure == 'final'")
        assert table[["method", "steps", "mean", "seeds"]].values.tolist() == [expected]

    add_run(tmp_path, iterations=30)
    (tmp_path / "mine.csv").write_text("Game,Theirs\nBigFish,20.5\n")
    theirs = {"published": (tmp_path / "mine.csv",), "published_protocol": ("hard", 500, 20 * SIZE)}
    page = write(tmp_path, steps=20 * SIZE, baseline="ppo", **theirs).page
    assert "published: Theirs" in page
    assert "mine.csv are left out" not in page
    assert "The runs on B-v0 are left out: --steps" in page
    assert "2 runs on A-v0: 327,680 steps" in page
