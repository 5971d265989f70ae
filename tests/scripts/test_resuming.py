"""Nothing is lost: signals, a full disk, divergence, damage and mistakes."""

import errno
import os
import resource
import shutil
import signal
import sys

import filelock
import psutil
import pytest
import torch
from helpers import at_iteration, command_line, daac, dual, forked, launch, ppo, read_rows, train, wpo_spo

pytestmark = pytest.mark.usefixtures("light_encoder")
LONG = "--env-id fruitbot --num-steps 16 --total-timesteps 256"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def saved_step(folder):
    return torch.load(folder / "checkpoint.pt")["global_step"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "stop", "flags", "saved"),
    [
        (ppo, signal.SIGKILL, "--checkpoint-interval 0", 128),
        (ppo, signal.SIGINT, "", 160),
        (dual, signal.SIGKILL, "--checkpoint-interval 0", 128),
        (dual, signal.SIGTERM, "--update-order alternate --attack-coef 0", 160),
        (daac, signal.SIGKILL, "", 0),
        (daac, signal.SIGTERM, "--value-freq 3 --anneal-lr", 160),
    ],
    ids=lambda value: getattr(value, "ALGORITHM", getattr(value, "name", "")),
)
def test_a_killed_run_resumes_to_exactly_the_undisturbed_log(script, stop, flags, saved, tmp_path):
    folder = tmp_path / "my run"
    flags = f"{LONG} {flags}"
    kill = at_iteration(script, 5, lambda: signal.raise_signal(stop))
    status, output = forked(script, command_line(script, folder, flags), kill)
    assert saved_step(folder) == saved and "Traceback" not in output
    if stop == signal.SIGKILL:
        assert status == -stop
    else:
        assert status == 128 + stop
        assert f"--resume '{folder}'" in output
    log = (folder / "metrics.csv").read_bytes()
    rows = train(script, folder, flags)
    assert saved or (folder / "metrics.1.csv").read_bytes() == log  # its settings might have been others
    assert rows == train(script, tmp_path / "undisturbed", flags)
    assert any(row["train_return"] for row in rows)


@pytest.mark.slow
def test_a_lone_copy_runs_in_an_empty_folder(any_script, tmp_path, monkeypatch):
    monkeypatch.undo()  # the copy has the whole encoder
    copy = shutil.copy(any_script.__file__, tmp_path / "my copy.py")
    process = launch(any_script, "run", path=copy, cwd=tmp_path)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert read_rows(tmp_path / "run") == train(any_script, tmp_path / "ours")


@pytest.mark.parametrize("script", [ppo, wpo_spo])
@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_every_signal_that_asks_a_job_to_stop_saves_it(script, name, tmp_path):
    def prepare():
        signal.signal(signal.Signals[name], signal.SIG_DFL)
        at_iteration(script, 1, lambda: signal.raise_signal(signal.Signals[name]))()

    assert forked(script, command_line(script, tmp_path), prepare)[0] == 128 + signal.Signals[name]
    assert saved_step(tmp_path) == 16


@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_a_signal_is_answered_at_once_and_a_second_ctrl_c_leaves_with_the_last_checkpoint(script, tmp_path):
    def ctrl_c_twice():
        signal.raise_signal(signal.SIGINT)
        print("still in the iteration", flush=True)
        signal.raise_signal(signal.SIGINT)

    argv = command_line(script, tmp_path, "--checkpoint-interval 0")
    status, output = forked(script, argv, at_iteration(script, 2, ctrl_c_twice))
    assert status == 130
    assert output.index("Finishing this iteration") < output.index("still in the iteration")
    assert "The last checkpoint is at step 16" in output
    assert saved_step(tmp_path) == 16


@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_a_sweeps_sigterm_after_ctrl_c_does_not_cut_the_save_short(script, tmp_path):
    def both():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)

    assert forked(script, command_line(script, tmp_path), at_iteration(script, 1, both))[0] == 130
    assert saved_step(tmp_path) == 16


@pytest.mark.slow
def test_state_is_taken_only_for_a_checkpoint(tmp_path, monkeypatch):
    taken = []

    def state_dict(games, original=ppo.ProcgenGames.state_dict):
        taken.append(games)
        return original(games)

    monkeypatch.setattr(ppo.ProcgenGames, "state_dict", state_dict)
    train(ppo, tmp_path, "--total-timesteps 96")
    assert len(taken) == 2  # at the start and at the end


@pytest.mark.slow
def test_a_run_whose_return_falls_trains_to_the_end(tmp_path, monkeypatch):
    returns = iter([*range(15), *[0] * 15])
    monkeypatch.setattr(ppo.Envs, "count_episodes", lambda *_: {"train_return": next(returns), "train_episodes": 9})
    assert len(train(ppo, tmp_path, "--env-id benchmark.maze.env:Maze-v0 --total-timesteps 480")) == 30


def test_a_hangup_under_nohup_is_still_ignored(tmp_path):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        at_iteration(wpo_spo, 2, lambda: signal.raise_signal(signal.SIGHUP))()

    assert forked(wpo_spo, command_line(wpo_spo, tmp_path), prepare)[0] == 0


@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_signals_during_the_last_save_lose_nothing(script, tmp_path):
    def signal_in_every_write():
        os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)

    status, _ = forked(script, command_line(script, tmp_path), at_iteration(script, 2, signal_in_every_write))
    assert status == 143 and saved_step(tmp_path) == 32


@pytest.mark.slow
@pytest.mark.parametrize("streams", [(1,), (1, 2)])
def test_ctrl_c_that_also_ends_the_reader_of_the_output(streams, tmp_path):
    def ctrl_c():
        reader, writer = os.pipe()
        os.close(reader)
        for stream in streams:
            os.dup2(writer, stream)
        signal.raise_signal(signal.SIGINT)

    status, output = forked(ppo, command_line(ppo, tmp_path), at_iteration(ppo, 1, ctrl_c))
    assert (status, saved_step(tmp_path)) == (130, 16) and "error" not in output.lower()


@pytest.mark.slow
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


@pytest.mark.slow
def test_other_settings_and_other_algorithms_are_refused(finished):
    assert_refused(ppo, finished, "--gamma 0.9 --seed 2", "gamma was 0.999, not 0.9, seed was 1, not 2")
    assert_refused(dual, finished, "", "a run of ppo, not of ppo_dualadv")


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["cut", "empty", "one bit", "foreign", "newer"])
def test_a_damaged_checkpoint_is_reported_and_kept(finished, damage):
    path = finished / "checkpoint.pt"
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes({"cut": data[:1000], "one bit": data}.get(damage, b""))
    if damage in ("foreign", "newer"):
        torch.save({"config": {"format_version": 99} if damage == "newer" else {}}, path)
    assert_refused(ppo, finished, "", "newer version" if damage == "newer" else "checkpoint.pt is damaged")


@pytest.mark.slow
def test_logs_without_a_checkpoint_are_not_overwritten(finished):
    (finished / "checkpoint.pt").unlink()
    assert_refused(ppo, finished, "", "no checkpoint.pt")


def test_a_deleted_log_is_rebuilt(finished):
    rows = read_rows(finished)
    (finished / "metrics.csv").unlink()
    assert train(ppo, finished) == rows


@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_a_finished_runs_cut_log_is_restored_and_kept(script, tmp_path):
    rows = train(script, tmp_path)
    path = tmp_path / "metrics.csv"
    for number, damaged in enumerate((path.read_bytes()[:-50], b"my notes"), 1):
        path.write_bytes(damaged)
        assert train(script, tmp_path) == rows and (tmp_path / f"metrics.{number}.csv").read_bytes() == damaged


@pytest.mark.slow
@pytest.mark.parametrize("name", ["config.json", "script.py"])
def test_whatever_the_checkpoint_can_restore_it_does(any_script, tmp_path, name):
    train(any_script, tmp_path)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[:100])
    train(any_script, tmp_path)
    assert (tmp_path / name).read_bytes() == whole


@pytest.mark.slow
def test_rows_logged_after_the_checkpoint_are_logged_again(finished):
    checkpoint = (finished / "checkpoint.pt").read_bytes()
    rows = train(ppo, finished, "--total-timesteps 48")
    (finished / "checkpoint.pt").write_bytes(checkpoint)
    assert train(ppo, finished, "--total-timesteps 48") == rows and not list(finished.glob("metrics.*.csv"))


@pytest.mark.slow
def test_a_run_holds_its_folder_while_it_trains(tmp_path):
    def start_another():
        with pytest.raises(ppo.RunError, match="in use by a live run"):
            train(ppo, tmp_path)
        print("refused")

    status, output = forked(ppo, command_line(ppo, tmp_path), at_iteration(ppo, 2, start_another))
    assert status == 0 and "refused" in output and saved_step(tmp_path) == 32
    filelock.FileLock(tmp_path / ".lock", timeout=0).acquire()


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_checkpoint(tmp_path):
    """The limit admits the first checkpoint, but not one with Adam's moments."""
    folder = tmp_path / "a"
    limit = (resource.RLIMIT_FSIZE, (5 * 10**6,) * 2)
    status, output = forked(
        ppo, command_line(ppo, folder, "--checkpoint-interval 0"), lambda: resource.setrlimit(*limit)
    )
    assert status == 1 and "checkpoint.pt: [Errno 27] File too large" in output and "Traceback" not in output
    assert saved_step(folder) == 0 and not list(folder.glob("*.partial"))
    assert train(ppo, folder) == train(ppo, tmp_path / "b")


def no_space(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.slow
@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_a_disk_that_fills_under_tensorboard_gives_no_traceback(script, tmp_path):
    fill = at_iteration(script, 1, lambda: setattr(script.SummaryWriter, "add_scalar", no_space))
    status, output = forked(script, command_line(script, tmp_path), fill)
    assert status == 1 and "No space left" in output and "Traceback" not in output
    assert train(script, tmp_path) == train(script, tmp_path / "undisturbed")


@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v")
@pytest.mark.parametrize("flags", ["--num-envs 64 --num-steps 4096 --num-minibatches 4096", "--num-envs 16000"])
def test_a_run_too_large_for_ulimit_is_told_so_in_a_line(tmp_path, flags):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2 * 10**9,) * 2)

    argv = command_line(ppo, tmp_path / "run", f"{flags} --total-timesteps 1e6")
    status, output = forked(ppo, argv, limit)
    assert status == 1 and "out of memory. Lower --num-envs" in output and "Traceback" not in output


@pytest.mark.slow
def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(script, tmp_path, monkeypatch):
    monkeypatch.setattr(script, "learning_rate", lambda iteration, args: 5e-4 if iteration < 3 else 1e30)
    with pytest.raises(script.RunError, match="agent 1 has a non-finite .* at step 48"):
        train(script, tmp_path, "--total-timesteps 64 --checkpoint-interval 0")
    state = torch.load(tmp_path / "checkpoint.pt")
    assert state["global_step"] == 32 and read_rows(tmp_path)[-1]["global_step"] == "32"
    assert all(weights.abs().max() < 10 for agent in state["agents"] for weights in agent["network"].values())
