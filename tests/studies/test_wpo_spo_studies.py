"""benchmark/wpo_spo.sh: its toy tasks, its plan, and the numbers in its report."""

import importlib.util
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import wpo_spo
from benchmark import wpo_spo_studies as studies
from benchmark.studies import envs, geometry
from benchmark.studies.wpo_spo.plan import BASELINES, DELTAS, PRESETS, on_task
from benchmark.studies.wpo_spo.report import choose_delta, write_report
from benchmark.studies.wpo_spo.worker import train_all


@pytest.mark.parametrize(
    ("actions", "expected"),
    [([envs.RIGHT] * 3 + [envs.PICKUP], 7), ([envs.LEFT] * 4 + [envs.PICKUP], 1), ([envs.PICKUP] * 10, -30)],
)
def test_grid_world_returns(actions, expected):
    env = gym.make(envs.GRID_WORLD)
    env.reset(seed=0)
    steps = [env.step(action) for action in actions]
    assert sum(step[1] for step in steps) == expected
    assert [step[2] or step[3] for step in steps] == [False] * (len(actions) - 1) + [True]


@pytest.mark.parametrize(("action", "advance"), [(envs.FORWARD, 0.8), (envs.BACK, 0.2)])
def test_nchain_pays_its_stationary_rate(action, advance):
    env = envs.NChain()
    env.reset(seed=0)
    mean = np.mean([env.step(action)[1] for _ in range(20_000)])
    assert mean == pytest.approx(2 * (1 - advance) + 10 * advance**5, rel=0.04)  # 10 needs five advances in a row


def test_every_planned_run_is_valid_and_is_packed_once(tmp_path):
    full = PRESETS["full"]()
    for variant in {v for variants in full.values() for v in variants if v.module != BASELINES}:
        args = wpo_spo.parse_args(variant.command(tmp_path, 1)[1:])
        wpo_spo.validate(args)
        assert args.num_envs * args.num_steps == variant.batch_size
    needed = {tuple(v.command(tmp_path, s + 1)) for variants in full.values() for v in variants for s in range(v.seeds)}
    jobs = studies.pack(studies.list_runs(full, tmp_path), tmp_path)
    assert sorted(tuple(shlex.split(run)) for job in jobs for run in job.command[3:]) == sorted(needed)


def test_the_report_weighs_episodes_and_leaves_out_unfinished_runs(tmp_path):
    variant = on_task("Taxi-v4", "WPO", "wpo", seeds=5)
    for seed, last_step in ((1, 99_840), (2, 99_840), (3, 99_840), (4, 95_000)):
        variant.run_dir(tmp_path, seed).mkdir(parents=True)
        rows = f"5000,-100,1\n91000,{seed**2},3\n{last_step},{seed**2 + 4},1\n"
        (variant.run_dir(tmp_path, seed) / "metrics.csv").write_text("global_step,train_return,train_episodes\n" + rows)
    page = write_report({"returns": [variant]}, tmp_path).read_text(encoding="utf-8")
    assert "| Taxi-v4 | WPO | 100,000 | 3 | 5.0 (2.0 to 10.0) | 7, not met |" in page
    assert "seed 4: at step 95,000 of 100,000" in page and "seed 5: not started" in page


def test_delta_is_chosen_on_other_seeds_than_those_reported(tmp_path):
    def write(variant, value):
        for seed in variant.seed_range:
            variant.run_dir(tmp_path, seed).mkdir(parents=True)
            text = f"global_step,train_return,train_episodes,common_distance\n512,{value},1,0.1\n99840,0,1,0.4\n"
            (variant.run_dir(tmp_path, seed) / "metrics.csv").write_text(text)

    variant = replace(on_task("Taxi-v4", "KL", "kl", seeds=2), tuning_seeds=2)
    for trial in variant.trials():
        assert choose_delta(variant, tmp_path) == variant and not set(trial.seed_range) & set(variant.seed_range)
        write(trial, 8 if trial.chosen_delta == DELTAS[3] else 2)
        write(variant.with_delta(trial.chosen_delta), 4 if trial.chosen_delta == DELTAS[3] else 100)
    assert wpo_spo.parse_args(choose_delta(variant, tmp_path).command(tmp_path, 1)[1:]).delta == DELTAS[3]
    write_report({"tables": [variant]}, tmp_path)
    row = pd.read_csv(tmp_path / "tables.csv").iloc[0]
    assert (row["delta"], row["whole_run_mean"], row["moved"]) == (DELTAS[3], 2, 0.1)


def test_baselines_get_our_tuning_effort_and_more_steps():
    def effort(variant):
        return [(trial.chosen_delta, trial.steps, trial.seed_range) for trial in variant.trials()]

    study = PRESETS["full"]()["baselines"]
    ours = {variant.panel: variant for variant in study if variant.label == "WPO"}
    assert len(theirs := [variant for variant in study if variant.module == BASELINES]) == 15
    for variant in theirs:
        assert effort(variant) == effort(ours[variant.panel]) != [] and variant.steps > ours[variant.panel].steps


def test_delta_sets_the_step_size_of_each_baseline():
    pytest.importorskip("sb3_contrib")
    from benchmark.studies.wpo_spo.sb3 import Args, hyperparameters

    assert hyperparameters(Args("", "trpo", delta=0.04))["target_kl"] == 0.04
    assert hyperparameters(Args("", "a2c", "Taxi-v4", table=True, delta=0.04))["learning_rate"] == 0.004
    assert hyperparameters(Args("", "ppo", "CartPole-v1", delta=0.04))["learning_rate"](0.5) == 0.002  # still annealed


def test_a_longer_run_is_also_scored_at_our_length(tmp_path):
    variant = replace(on_task("Taxi-v4", "PPO", "ppo", seeds=1), steps=300_000, tuning_steps=100_000)
    variant.run_dir(tmp_path, 1).mkdir(parents=True)
    rows = "global_step,train_return,train_episodes\n50000,-9,1\n95000,2,1\n200000,4,1\n300000,6,1\n"
    (variant.run_dir(tmp_path, 1) / "metrics.csv").write_text(rows)
    write_report({"baselines": [variant]}, tmp_path)
    assert pd.read_csv(tmp_path / "baselines.csv").loc[0, ["median_at_our_length", "final_median"]].tolist() == [2, 6]


def test_kl_is_in_every_comparison_of_methods():
    for study, variants in PRESETS["full"]().items():
        with_kl = {variant.panel for variant in variants if variant.label == "KL"}
        assert with_kl == {variant.panel for variant in variants} or study == "beta"


def test_wpo_takes_the_cheap_action_first_and_kl_the_best():
    assert geometry.updates("wpo", 100, np.array([0.5]))[0] == pytest.approx([0.4, 0.55, 0.05])
    _, right, pickup = geometry.updates("kl", 100, np.array([0.5]))[0]
    assert pickup > 3 * right


def test_a_failed_run_does_not_stop_its_job(tmp_path):
    good = shlex.join(["wpo_spo", "--env-id", "Taxi-v4", "--total-timesteps", "512", "--run-dir", str(tmp_path)])
    assert train_all(["wpo_spo --delta 0", good]) == ["wpo_spo --delta 0"]
    assert len(pd.read_csv(tmp_path / "metrics.csv")) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--preset huge", "Choose from: full, smoke"),
        ("--studies atari", "Choose from: returns"),
        ("--workers 0", "1 or more"),
        ("--report-only", "holds no runs"),
        ("--studies baselines", "pip install sb3-contrib"),
    ],
)
def test_mistakes_are_named_before_a_folder_is_made(tmp_path, monkeypatch, flags, message):
    monkeypatch.setitem(studies.EXTRAS, "baselines", ("not_installed", "sb3-contrib"))
    with pytest.raises(SystemExit, match=message):
        studies.main([*flags.split(), "--out", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()


def test_the_smoke_preset_runs_from_any_folder(tmp_path):
    script = Path(studies.__file__).with_name("wpo_spo.sh")
    command = ["bash", str(script), "--preset", "smoke", "--out", "my results"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    out = tmp_path / "my results"
    assert "Left out" not in (out / "report.md").read_text(encoding="utf-8")
    assert len(pd.read_csv(out / "grid_tuning.csv").dropna(subset="whole_run_mean")) == 3 * len(DELTAS)
    for study in (
        "returns",
        "tables",
        "networks",
        "grid",
        "beta",
        "lambda",
        "nchain",
        *["baselines"] * bool(importlib.util.find_spec("sb3_contrib")),
    ):
        assert (out / f"{study}.png").stat().st_size and (out / f"{study}.pdf").stat().st_size
        assert pd.read_csv(out / f"{study}.csv")["whole_run_mean"].notna().all()
