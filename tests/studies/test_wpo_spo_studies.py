"""The WPO and SPO studies: their toy tasks, their plan, and the numbers in their report."""

import shlex
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import wpo_spo
from benchmark import study
from benchmark.studies import envs
from benchmark.studies.wpo_spo import design, geometry, report
from benchmark.studies.wpo_spo.design import BASELINES, COSTS_FILE, DELTAS, full_studies, on_task
from benchmark.studies.wpo_spo.scores import choose_delta
from benchmark.studies.wpo_spo.study import EXTRAS, WORKER, list_requests, pack
from benchmark.studies.wpo_spo.worker import train_all
from benchmark.sweeps import sweep
from benchmark.sweeps.jobs import Job

HEADER = "global_step,train_return,train_episodes"


def write_log(variant, out, seed, text):
    variant.run_dir(out, seed).mkdir(parents=True)
    (variant.run_dir(out, seed) / "metrics.csv").write_text(text)


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(report, "save_figure", lambda *_: None)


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


@pytest.mark.slow
def test_every_variant_has_valid_flags_and_its_batch_size(tmp_path):
    (tmp_path / COSTS_FILE).write_text(envs.GRID_WORLD_COSTS)
    ours = {variant for variants in full_studies().values() for variant in variants if variant.script != BASELINES}
    for variant in ours:
        args = wpo_spo.parse_args(list(variant.request(tmp_path, 1).flags))
        if variant.env_id != "Hopper-v5":  # which needs MuJoCo
            wpo_spo.validate(args)
        assert args.num_envs * args.num_steps == variant.batch_size


def test_every_known_run_is_packed_once(tmp_path):
    studies = full_studies()
    needed = set()
    for variant in sum(studies.values(), []):
        for known in variant.trials() or [variant]:
            needed |= {known.run_dir(tmp_path, seed) for seed in known.seed_range}

    jobs = [Job(request.name, request.command, request.run_dir) for request in list_requests(studies, tmp_path)]
    commands = [run for job in pack(jobs, tmp_path) for run in job.command[len(WORKER) :]]
    assert sorted(shlex.split(command)[-1] for command in commands) == sorted(map(str, needed))


def test_the_report_weighs_episodes_and_leaves_out_unfinished_runs(tmp_path, no_figures):
    variant = on_task("Taxi-v4", "WPO", "wpo", seeds=5)
    for seed, last_step in ((1, 99_840), (2, 99_840), (3, 99_840), (4, 95_000)):
        write_log(variant, tmp_path, seed, f"{HEADER}\n5000,-100,1\n91000,{seed**2},3\n{last_step},{seed**2 + 4},1\n")
    report.write_report({"returns": [variant]}, tmp_path)

    page = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "| Taxi-v4 | WPO | 100,000 | 3 | 5.0 (2.0 to 10.0) |" in page
    assert "| 7, not met |" in page
    assert "seed 4: at step 95,000 of 100,000" in page
    assert "seed 5: not started" in page


def test_delta_is_chosen_on_other_seeds_than_those_reported(tmp_path, no_figures):
    def write(variant, value):
        for seed in variant.seed_range:
            write_log(variant, tmp_path, seed, f"{HEADER},common_distance\n512,{value},1,0.1\n99840,0,1,0.4\n")

    variant = replace(on_task("Taxi-v4", "KL", "kl", seeds=2), tuning_seeds=2)
    for trial in variant.trials():
        assert choose_delta(variant, tmp_path) == variant
        assert set(trial.seed_range).isdisjoint(variant.seed_range)
        write(trial, 8 if trial.chosen_delta == DELTAS[3] else 2)
        write(variant.with_delta(trial.chosen_delta), 4 if trial.chosen_delta == DELTAS[3] else 100)
    assert wpo_spo.parse_args(list(choose_delta(variant, tmp_path).request(tmp_path, 1).flags)).delta == DELTAS[3]

    report.write_report({"tables": [variant]}, tmp_path)
    row = pd.read_csv(tmp_path / "tables.csv").iloc[0]
    assert (row["delta"], row["whole_run_mean"], row["moved"]) == (DELTAS[3], 2, 0.1)


def test_baselines_get_our_tuning_effort_and_more_steps():
    def effort(variant):
        return [(trial.chosen_delta, trial.steps, trial.seed_range) for trial in variant.trials()]

    variants = full_studies()["baselines"]
    ours = {variant.panel: variant for variant in variants if variant.label == "WPO"}
    theirs = [variant for variant in variants if variant.script == BASELINES]
    assert len(theirs) == 15
    for variant in theirs:
        assert effort(variant) == effort(ours[variant.panel]) != []
        assert variant.steps > ours[variant.panel].steps


@pytest.mark.slow
def test_delta_sets_the_step_size_of_each_baseline():
    pytest.importorskip("sb3_contrib")
    from benchmark.studies.wpo_spo.sb3 import Args, hyperparameters

    assert hyperparameters(Args("", "trpo", delta=0.04))["target_kl"] == 0.04
    assert hyperparameters(Args("", "a2c", "Taxi-v4", table=True, delta=0.04))["learning_rate"] == 0.004
    assert hyperparameters(Args("", "ppo", "CartPole-v1", delta=0.04))["learning_rate"](0.5) == 0.002  # still annealed


@pytest.mark.slow
def test_each_baseline_trains_for_its_steps(tmp_path):
    pytest.importorskip("sb3_contrib")
    variants = [replace(own, steps=640) for own in design.smoke_studies()["baselines"] if own.script == BASELINES]
    assert train_all([shlex.join(variant.request(tmp_path, 1).command[1:]) for variant in variants]) == []
    assert [pd.read_csv(path)["global_step"].max() for path in tmp_path.rglob("metrics.csv")] == [640] * 3


def test_a_longer_run_is_also_scored_at_our_length(tmp_path, no_figures):
    variant = replace(on_task("Taxi-v4", "PPO", "ppo", seeds=1), steps=300_000, tuning_steps=100_000)
    write_log(variant, tmp_path, 1, f"{HEADER}\n50000,-9,1\n95000,2,1\n200000,4,1\n300000,6,1\n")
    report.write_report({"baselines": [variant]}, tmp_path)
    assert pd.read_csv(tmp_path / "baselines.csv").loc[0, ["median_at_our_length", "final_median"]].tolist() == [2, 6]


def test_kl_is_in_every_comparison_of_methods():
    studies = full_studies()
    del studies["beta"]
    for variants in studies.values():
        with_kl = {variant.panel for variant in variants if variant.label == "KL"}
        assert with_kl == {variant.panel for variant in variants}


def test_wpo_takes_the_cheap_action_first_and_kl_the_best():
    [wpo] = geometry.updates(geometry.METHODS["WPO"], np.array([0.5]))
    assert wpo == pytest.approx([0.4, 0.55, 0.05])
    [(_, right, pickup)] = geometry.updates(geometry.METHODS["KL"], np.array([0.5]))
    assert pickup > 3 * right


def test_a_failed_run_does_not_stop_its_job(tmp_path):
    bad = shlex.join([str(design.OURS), "--delta", "0"])
    good = shlex.join([str(design.OURS), "--env-id", "Taxi-v4", "--total-timesteps", "512", "--run-dir", str(tmp_path)])
    assert train_all([bad, good]) == [bad]
    assert len(pd.read_csv(tmp_path / "metrics.csv")) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--preset huge", "Choose from: full, smoke"),
        ("--studies atari", "Choose from: returns"),
        ("--workers 0", "1 or more"),
        ("--report-only", "holds no runs"),
        ("--studies baselines", "pip install sb3-contrib"),
        ("-- --gamma 0.5", "take no flags after --"),
    ],
)
def test_mistakes_are_named_before_a_folder_is_made(tmp_path, monkeypatch, flags, message):
    monkeypatch.setitem(EXTRAS, "baselines", ("not_installed", "sb3-contrib"))
    with pytest.raises(SystemExit, match=message):
        study.main(["wpo-spo", "--out", str(tmp_path / "out"), *flags.split()])
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_study_searches_then_trains_its_seeds_and_then_has_nothing_left(tmp_path, monkeypatch, capsys):
    rounds = []

    def run_locally(jobs, *_):
        [job] = jobs
        rounds.append(job.command[len(WORKER) :])
        assert train_all(rounds[-1]) == []
        return []

    monkeypatch.setattr(sweep, "run_locally", run_locally)
    monkeypatch.setattr(design, "DELTAS", (0.01, 0.6))
    monkeypatch.setitem(design.SMOKE_STEPS, design.OURS, 100)
    out = tmp_path / "my results"
    command = ["wpo-spo", "--preset", "smoke", "--studies", "grid", "--out", str(out)]
    study.main(command)

    assert list(map(len, rounds)) == [6, 3]
    assert "Left out" not in (out / "report.md").read_text(encoding="utf-8")
    assert pd.read_csv(out / "grid.csv")["whole_run_mean"].notna().tolist() == [True] * 3
    assert all((out / name).stat().st_size for name in ("grid.png", "grid.pdf", "geometry.png"))
    study.main([*command, "--dry-run"])
    assert capsys.readouterr().out.endswith("To do: 0 runs, 0 steps.\n")
