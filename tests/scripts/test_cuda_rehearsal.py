"""The CUDA path of the real training loops, on a pretend GPU."""

import collections

import pretend_gpu
import pytest
import torch
from helpers import daac, dual, ppo, train

import wpo_spo_procgen

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("light_encoder")]


def rehearse(script, folder, flags, monkeypatch):
    pretend_gpu.install(script, monkeypatch)
    with pretend_gpu.PretendGpu() as gpu:
        gpu.rows = train(script, folder, f"--cuda --no-bf16 {flags}")
    return gpu


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        (ppo, "--target-kl 1 --capture-video"),
        (ppo, "--env-id Lamp-v0"),
        (dual, "--update-order alternate --no-compile"),
        (dual, ""),
        (daac, ""),
        (wpo_spo_procgen, ""),
        (wpo_spo_procgen, "--algo spo --cost zero-one"),
    ],
)
def test_no_device_is_mixed_up_as_a_run_moves_between_them(script, flags, tmp_path, monkeypatch):
    for steps, device in ((16, "--cuda"), (32, "--no-cuda"), (48, "--cuda")):
        gpu = rehearse(script, tmp_path, f"{flags} {device} --total-timesteps {steps}", monkeypatch)
        assert gpu.mix_ups == []
        assert bool(gpu.storages) == (device == "--cuda")
    assert gpu.rows[-1]["global_step"] == "48"


def test_one_wait_for_each_env_step_and_none_inside_an_epoch(script, tmp_path, monkeypatch):
    """Doubling the steps adds that many waits, and more epochs and minibatches add none."""
    more = "--num-minibatches 4 --update-epochs 3"
    if script is daac:
        more += " --value-epochs 2"
    cases = {"base": "--total-timesteps 16", "steps": "--num-steps 16", "epochs": f"--total-timesteps 16 {more}"}
    counts = {}
    for name, flags in cases.items():
        gpu = rehearse(script, tmp_path / name, flags, monkeypatch)
        counts[name] = collections.Counter(callers[0][0] for callers in gpu.waits)
    assert counts["epochs"] == counts["base"]
    assert counts["steps"] - counts["base"] == {"collect_rollout": 16 if script is dual else 8}


def test_the_rehearsal_catches_a_planted_mix_up_and_a_planted_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(ppo, "normalize", lambda x: x - torch.zeros(len(x)) - x.mean().item())
    gpu = rehearse(ppo, tmp_path, "--total-timesteps 16", monkeypatch)
    assert [callers[0][0] for _, callers in gpu.mix_ups] == ["ppo_loss"] * 2
    assert [callers[0][0] for callers in gpu.waits].count("ppo_loss") == 2


@pytest.mark.parametrize(
    ("capability", "flags", "expected"), [(7, "", None), (8, "", True), (8, "--no-compile", False)]
)
def test_each_machine_settles_compilation_unless_the_run_chose(capability, flags, expected, tmp_path, monkeypatch):
    train(ppo, tmp_path, f"--env-id Lamp-v0 --total-timesteps 16 {flags}")
    pretend_gpu.install(ppo, monkeypatch)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (capability, 0))
    args, _ = ppo.prepare(ppo.parse_args(["--resume", str(tmp_path), "--cuda"]))
    assert (args.compile, args.bf16) == (expected, capability == 8)
