"""Nothing is lost: signals, a full disk, divergence, damage and mistakes."""

import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import daac, dual, launch, ppo, read_rows, train, wait_for_rows

LONG = "--env-id fruitbot --num-steps 16 --total-timesteps 384"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


@pytest.mark.parametrize(
    ("script", "stop", "flags"),
    [
        (ppo, signal.SIGKILL, "--checkpoint-interval 0"),
        (ppo, signal.SIGINT, ""),
        (dual, signal.SIGKILL, "--checkpoint-interval 0.3"),
        (dual, signal.SIGTERM, "--update-order simultaneous --attack-coef 0.1"),
        (daac, signal.SIGKILL, ""),
        (daac, signal.SIGTERM, "--value-freq 3 --anneal-lr"),
    ],
    ids=lambda value: getattr(value, "ALGORITHM", getattr(value, "name", "")),
)
def test_a_killed_copy_resumes_to_exactly_the_undisturbed_log(script, stop, flags, tmp_path):
    """Each script is also copied alone into an empty folder, and run there."""
    folder, flags = tmp_path / "my run", f"{LONG} {flags}"
    process = launch(script, folder, flags, path=shutil.copy(script.__file__, tmp_path), cwd=tmp_path)
    wait_for_rows(process, folder, 4)
    process.send_signal(stop)
    output = process.communicate(timeout=60)[0]
    saved = torch.load(folder / "checkpoint.pt")["global_step"]
    assert saved < 384 and "Traceback" not in output
    if stop != signal.SIGKILL:
        assert process.returncode == 128 + stop and saved > 0 and f"--run-dir '{folder}'" in output
    rows = train(script, folder, flags)
    assert rows == train(script, tmp_path / "undisturbed", flags)
    assert any(row["train_return"] for row in rows)


def test_a_finished_run_is_left_alone_and_can_be_extended(script, tmp_path, capsys):
    train(script, tmp_path / "a")
    before = contents(tmp_path / "a")
    train(script, tmp_path / "a")
    assert contents(tmp_path / "a") == before and "is finished" in capsys.readouterr().out
    assert train(script, tmp_path / "a", "--total-timesteps 64") == train(
        script, tmp_path / "b", "--total-timesteps 64"
    )


@pytest.fixture
def finished(tmp_path):
    train(ppo, tmp_path)
    return tmp_path


def assert_refused(script, folder, flags, message):
    before = contents(folder)
    with pytest.raises(script.RunError, match=message):
        train(script, folder, f"--total-timesteps 64 {flags}")
    assert contents(folder) == before


def test_other_settings_and_other_algorithms_are_refused(finished):
    assert_refused(ppo, finished, "--gamma 0.9 --seed 2", "--seed was 1, not 2, --gamma was 0.999, not 0.9")
    assert_refused(dual, finished, "", "a run of ppo, not of ppo_dualadv")


def test_speed_switches_may_change(finished):
    shutil.copytree(finished, copy := finished / "copy")
    switched = train(ppo, copy, "--total-timesteps 64 --no-bf16 --no-channels-last --env-groups 3")
    plain = train(ppo, finished, "--total-timesteps 64 --no-bf16")
    assert float(switched[-1]["value_loss"]) == pytest.approx(float(plain[-1]["value_loss"]), rel=1e-2)


@pytest.mark.parametrize("damage", ["cut", "empty", "one bit", "foreign", "newer"])
def test_a_damaged_checkpoint_is_reported_and_kept(finished, damage):
    path = finished / "checkpoint.pt"
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes({"cut": data[:1000], "one bit": data}.get(damage, b""))
    if damage in ("foreign", "newer"):
        torch.save({"config": {"format_version": 99} if damage == "newer" else {}}, path)
    assert_refused(ppo, finished, "", "newer version" if damage == "newer" else "checkpoint.pt is damaged")


def test_logs_without_a_checkpoint_are_not_overwritten(finished):
    (finished / "checkpoint.pt").unlink()
    assert_refused(ppo, finished, "", "no checkpoint.pt")


def test_a_deleted_log_is_rebuilt(finished):
    rows = read_rows(finished)
    (finished / "metrics.csv").unlink()
    assert train(ppo, finished) == rows


def test_a_live_runs_folder_is_refused(tmp_path):
    process = launch(ppo, tmp_path, "--total-timesteps 1e6")
    try:
        wait_for_rows(process, tmp_path, 1)
        with pytest.raises(ppo.RunError, match="in use by a live run"):
            train(ppo, tmp_path, "--total-timesteps 1e6")
        wait_for_rows(process, tmp_path, len(read_rows(tmp_path)) + 2)
    finally:
        process.kill()
        process.communicate()


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path):
    """The limit admits the first checkpoint, but not one with Adam's moments."""
    folder, flags = tmp_path / "a", "--checkpoint-interval 0"
    process = launch(ppo, folder, flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5 * 10**6,) * 2))
    output = process.communicate()[0]
    assert process.returncode == 1 and "cannot write the run folder" in output and "Traceback" not in output
    assert torch.load(folder / "checkpoint.pt")["global_step"] == 0 and not list(folder.glob("*.partial"))
    assert train(ppo, folder) == train(ppo, tmp_path / "b")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_disk_that_fills_under_tensorboard_gives_no_traceback(tmp_path):
    process = launch(ppo, tmp_path, "--total-timesteps 8000")
    wait_for_rows(process, tmp_path, 1)
    (tmp_path / "full").symlink_to("/dev/full")
    (tmp_path / "full").replace(next(tmp_path.glob("events.*")))
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 1 and "No space left" in output and "Traceback" not in output
    assert torch.load(tmp_path / "checkpoint.pt")["global_step"] > 0


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_iteration(script, tmp_path, monkeypatch):
    monkeypatch.setattr(script, "learning_rate", lambda iteration, args: 5e-4 if iteration < 3 else 1e30)
    with pytest.raises(script.RunError, match="agent 1 has a non-finite .* at step 48"):
        train(script, tmp_path, "--total-timesteps 64")
    state = torch.load(tmp_path / "checkpoint.pt")
    assert state["global_step"] == 32 and read_rows(tmp_path)[-1]["global_step"] == "32"
    assert all(weights.abs().max() < 10 for agent in state["agents"] for weights in agent["network"].values())
