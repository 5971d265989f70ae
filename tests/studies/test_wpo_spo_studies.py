"""The WPO and SPO studies: their plan, their search, and the numbers in their report."""

import pandas as pd
import pytest

import wpo_spo
from benchmark import study
from benchmark.cli import UserError
from benchmark.studies import geometry, variants
from benchmark.studies.variants import DELTAS, variants_of
from benchmark.study import STUDIES, list_variants


def on_taxi(algo, **fields):
    return next(variants_of({"Taxi-v4": 100_000}, {algo.upper(): algo}, **fields))


def write_run(run_dir, rows, config="{}"):
    run_dir.mkdir(parents=True)
    (run_dir / "metrics.csv").write_text(f"global_step,train_return,train_episodes,cpu_seconds\n{rows}\n")
    (run_dir / "config.json").write_text(config)


def test_a_table_weighs_episodes_and_counts_the_seeds_that_it_leaves_out(tmp_path):
    variant = on_taxi("wpo", seeds=6)
    run_dirs = variant.run_dirs(tmp_path)
    for seed, last_step in ((1, 99_840), (2, 99_840), (3, 99_840), (4, 95_000)):
        write_run(run_dirs[seed], f"5000,-100,1,1\n91000,{seed**2},3,2\n{last_step},{seed**2 + 4},1,3")
    write_run(run_dirs[5], "512,0,1,1", '{"diverged": 1024}')
    assert "| Taxi-v4 | WPO | 100000 | 3 of 6 | 1 | 5 | 2 | 10 |" in variants.write_scores(
        [variant], tmp_path, "returns"
    )


def test_delta_is_the_best_on_other_seeds_of_those_that_do_not_diverge(tmp_path):
    variant = on_taxi("kl", seeds=2, tuning_seeds=2)
    for trial, value in zip(variant.trials(), (2, 8, 8, 4, 100)):
        assert variant.at_best_delta(tmp_path) == variant
        first, second = trial.run_dirs(tmp_path).values()
        write_run(first, f"512,{value},1,1\n99840,0,1,1")
        if value == 100:
            write_run(second, "512,0,1,1", '{"diverged": 1024}')
        else:
            write_run(second, f"512,{value},1,1\n99840,0,1,1")
        assert first.name == "seed101"
    assert variant.at_best_delta(tmp_path).flags.split() == ["--algo", "kl", "--delta", str(DELTAS[1])]


def test_a_longer_run_is_also_scored_at_our_length(tmp_path):
    variant = on_taxi("ppo", seeds=1, is_baseline=True)
    write_run(variant.run_dirs(tmp_path)[1], "50000,-9,1,1\n95000,2,1,1\n200000,4,1,1\n300000,6,1,1")
    row = variant.score(tmp_path)
    assert (row["median_at_our_length"], row["final_median"]) == (2, 6)


def test_all_methods_in_a_panel_have_the_same_tuning_effort():
    for name in STUDIES:
        efforts = {}
        for variant in list_variants(name):
            effort = [(trial.delta, trial.steps, trial.seeds) for trial in variant.trials()]
            assert efforts.setdefault(variant.panel, effort) == effort


@pytest.mark.slow
def test_every_variant_has_valid_flags_and_its_batch_size():
    sizes = {own.flags: own.samples for name in STUDIES for own in list_variants(name) if not own.is_baseline}
    for flags, size in sizes.items():
        args = wpo_spo.parse_args(flags.split())
        assert args.num_envs * args.num_steps == size


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "trpo", "a2c"])
def test_a_baseline_takes_its_step_size_and_trains_for_its_steps(tmp_path, algo):
    sb3 = pytest.importorskip("benchmark.studies.sb3")
    model = sb3.train(tmp_path, algo, "Taxi-v4", 640, seed=1, delta=0.04)
    assert (model.target_kl if algo == "trpo" else 10 * model.learning_rate) == 0.04
    assert pd.read_csv(tmp_path / "metrics.csv")["global_step"].max() == 640


def test_wpo_takes_the_cheap_action_first_and_kl_the_best():
    assert geometry.update("wpo", 0.5) == pytest.approx([0.4, 0.55, 0.05])
    _, right, pickup = geometry.update("kl", 0.5)
    assert pickup > 3 * right


def test_an_unknown_study_is_refused(tmp_path):
    with pytest.raises(UserError, match="Choose from: returns"):
        study.main(study.Args(name="wpo-spo", studies=("atari",), out=tmp_path))


@pytest.mark.slow
def test_a_study_searches_then_trains_its_seeds_and_then_has_nothing_left(tmp_path, monkeypatch):
    rounds = []

    def run_jobs(jobs, *_):
        rounds.append({job.folder.name for job in jobs})
        for job in jobs:
            wpo_spo.train(wpo_spo.parse_args(job.commands[0][2:]))
        return []

    monkeypatch.setattr(study, "run_jobs", run_jobs)
    monkeypatch.setattr(variants, "DELTAS", (0.01, 0.6))
    monkeypatch.setattr(study, "SMOKE_STEPS", {False: 100})
    args = study.Args(name="wpo-spo", preset="smoke", studies=("GRID",), out=tmp_path / "my results", changed="keep")
    study.main(args)
    study.main(args)
    assert rounds == [{"seed101"}, {"seed1"}, set(), set()]
    assert pd.read_csv(tmp_path / "my results/grid.csv")["whole_run_mean"].notna().tolist() == [True] * 3
