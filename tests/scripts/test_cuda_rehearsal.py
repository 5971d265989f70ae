"""The CUDA path of the real training loops, on a pretend GPU."""

import collections
import json

import pretend_gpu
import pytest
import torch
from helpers import daac, dual, pixel_wpo, ppo, train, wpo_spo

pytestmark = pytest.mark.usefixtures("light_encoder")
GRAPHS = "--capture-video"


def rehearse(script, folder, flags, monkeypatch):
    pretend_gpu.install(script, monkeypatch)
    if script is not wpo_spo:
        flags += " --no-bf16"
    with pretend_gpu.PretendGpu() as gpu:
        gpu.rows = train(script, folder, f"--cuda {flags}")
    return gpu


def waits_within(gpu, *functions):
    return sum(any(name in functions for name, _ in callers) for callers in gpu.waits)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags", "gpu_flags"),
    [
        (ppo, "--target-kl 1", GRAPHS),
        (ppo, "--env-id benchmark.maze.env:HarmlessMaze-v0 --max-episode-steps 3", ""),
        (dual, "--update-order alternate", "--no-compile"),
        (dual, "", GRAPHS),
        (daac, "", GRAPHS),
        (pixel_wpo, "", GRAPHS),
        (pixel_wpo, "--algo spo --cost zero-one", "--no-compile"),
        (wpo_spo, "--env-id CartPole-v1", ""),
        (wpo_spo, "--env-id Pendulum-v1 --algo spo", ""),
        (wpo_spo, "--env-id CartPole-v1 --advantage gae --algo kl", ""),
    ],
)
def test_no_device_is_mixed_up_as_a_run_moves_between_them(script, flags, gpu_flags, tmp_path, monkeypatch):
    for steps, device in ((16, gpu_flags), (32, "--no-cuda"), (48, gpu_flags)):
        gpu = rehearse(script, tmp_path, f"{flags} {device} --total-timesteps {steps}", monkeypatch)
        on_gpu = json.loads((tmp_path / "config.json").read_text())["device"] == "pretend"
        assert gpu.mix_ups == [] and on_gpu == bool(gpu.storages) == (steps != 32)
    assert gpu.rows[-1]["global_step"] == "48" and waits_within(gpu, "write_atomically") == 0


@pytest.mark.slow
def test_one_wait_for_each_env_step_and_none_inside_an_epoch(any_script, tmp_path, monkeypatch):
    """Doubling the steps adds that many waits, and more epochs and minibatches add none."""
    more = "--critic-epochs 2 --minibatch-size 4" if any_script is wpo_spo else "--num-minibatches 4"
    more += " --update-epochs 3"
    if any_script is daac:
        more += " --value-epochs 2"
    cases = {"base": "--total-timesteps 16", "steps": "--num-steps 16", "epochs": f"--total-timesteps 16 {more}"}
    counts = {}
    for name, flags in cases.items():
        gpu = rehearse(any_script, tmp_path / name, flags, monkeypatch)
        counts[name] = collections.Counter(callers[0][0] for callers in gpu.waits)
    assert counts["epochs"] == counts["base"]
    assert counts["steps"] - counts["base"] == {"collect_rollout": 16 if any_script is dual else 8}


@pytest.mark.slow
def test_the_rehearsal_catches_a_planted_mix_up_and_a_planted_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(ppo, "normalize", lambda x: x - torch.zeros(len(x)) - x.mean().item())
    gpu = rehearse(ppo, tmp_path, "--total-timesteps 16", monkeypatch)
    assert [callers[0][0] for _, callers in gpu.mix_ups] == ["ppo_loss"] * 2 and waits_within(gpu, "ppo_loss") == 2


@pytest.mark.slow
def test_what_one_machine_settled_is_settled_again_on_the_next(tmp_path, monkeypatch):
    paths = []
    for typed in ("", "--no-compile --no-bf16"):
        monkeypatch.undo()
        folder = tmp_path / str(len(typed))
        train(ppo, folder, f"--total-timesteps 16 {typed}")
        pretend_gpu.install(ppo, monkeypatch)
        args, _ = ppo.prepare(ppo.parse_args(["--resume", str(folder), "--cuda"]))
        paths.append((args.compile, args.bf16))
    assert paths == [(True, True), (False, False)]
