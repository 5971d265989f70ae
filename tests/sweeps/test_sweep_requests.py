"""Which runs a command asks for, and which commands are refused."""

import pytest
import torch
from sweeps.sweep_helpers import requests_of

from benchmark import reproduce
from benchmark.sweeps.methods import METHODS, script_of

ONE = "--preset smoke --seeds 1"


@pytest.mark.slow
def test_every_method_and_preset_has_flags_that_its_script_takes(tmp_path):
    assert all(request.steps == 512 for request in requests_of(tmp_path, f"{ONE} --methods {' '.join(METHODS)}"))
    for preset in reproduce.PRESETS:
        assert all(request.steps for request in requests_of(tmp_path, f"--preset {preset} --seeds 1"))


def test_a_methods_flag_beats_the_presets_and_one_after_the_dashes_beats_both(tmp_path):
    [request] = requests_of(tmp_path, f"{ONE} --methods 'a=PPO --num-envs 8 --num-steps 8' -- --num-steps 16")
    assert (request.method, request.args.num_envs, request.args.num_steps) == ("a", 8, 16)


def test_published_settings_go_to_the_scripts_that_have_them(tmp_path):
    ppo, daac, idaac = requests_of(tmp_path, "--preset easy --seeds 1 --games BigFish --methods ppo daac idaac")
    assert "--value-freq" not in ppo.flags
    assert daac.args.value_freq == 32
    assert (idaac.args.value_freq, idaac.args.order_hidden) == (32, 4)


def test_a_comma_makes_one_joint_run_and_all_makes_sixteen_runs(tmp_path):
    requests = requests_of(tmp_path, "--seeds 1 --methods ppo --games 'BigFish, starpilot' all-joint all")
    assert [request.args.env_id for request in requests[:3]] == ["bigfish,starpilot", "all", "bigfish"]
    assert len(requests) == 18


def test_a_grid_varies_the_methods_that_have_the_flag(tmp_path):
    grid = "alpha=0.1,3 env-options=use_backgrounds=True,False"
    requests = requests_of(tmp_path, f"{ONE} --methods ppo dualadv --grid {grid}")
    varied = [(getattr(each.args, "alpha", None), each.args.env_options["use_backgrounds"]) for each in requests]
    assert varied == [(None, True), (None, False), (0.1, True), (0.1, False), (3, True), (3, False)]


def test_a_grids_folders_can_be_typed_and_those_of_earlier_releases_are_found(tmp_path):
    (tmp_path / "runs/starpilot__dualadv%20alpha%3D3__1").mkdir(parents=True)
    names = [each.run_dir.name for each in requests_of(tmp_path, f"{ONE} --methods dualadv --grid alpha=0.1,3")]
    assert names == ["starpilot__dualadv_alpha=0.1__1", "starpilot__dualadv%20alpha%3D3__1"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-- --env-id bigfish", "sets --env-id .* --games"),
        ("-- --seed=7", "sets --seed .* --seeds"),
        ("--grid seed=1,2", "sets --seed"),
        ("-- --learning-rat 1", "does not take these flags"),
        ("-- --env-options use_background=False", "use_background"),
        ("--games starpilot bigfsh", "bigfsh"),
        ("--grid alpah=1,2", "none of the methods has a flag --alpah"),
        ("--methods pop", "neither a file nor one of"),
        ("--add ppo", "two methods have one name"),
        ("--sbatch time=1:00", "time takes minutes"),
        ("--published nowhere.csv", "nowhere.csv"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_submitted(tmp_path, monkeypatch, flags, message):
    monkeypatch.setattr(reproduce, "run_jobs", None)
    with pytest.raises(SystemExit, match=message):
        reproduce.main(["--preset", "smoke", "--slurm", "--out", str(tmp_path), *flags.split()])


@pytest.mark.slow
def test_the_papers_dry_run_gives_its_hours_and_names_our_loss(tmp_path, capsys):
    reproduce.main(["--out", str(tmp_path), "--dry-run", "--add", "ppo-impoola2"])
    text = capsys.readouterr().out
    hours = 24 * 3051 * 16_384 * (1 / 25_500 + 1 / 12_700 + 1 / 8_100) / 3600
    assert f"About {hours:.1f} GPU-hours on one H200. Methods that it has no rate for: ppo-impoola2." in text
    assert "bounded loss and simultaneous updates" in text
    assert text.count("--run-dir") == 96


@pytest.mark.slow
def test_the_blind_control_cannot_tell_frames_apart(tmp_path):
    [request] = requests_of(tmp_path, f"{ONE} --methods blind")
    network = script_of(request.script).Agent(request.args, 1, torch.device("cpu")).network
    logits = network(torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8))[0]
    assert torch.allclose(logits[0], logits[1], atol=1e-9)
