"""benchmark/upgrade_run.py loses nothing, and never passes an edited script's run off as ours."""

import json
import shutil

import filelock
import pytest
import torch
from helpers import edited, make_minibatch, ppo, read_rows, wpo_spo
from released.folders import stored, stored_with_edits

from benchmark import upgrade_run
from benchmark.evaluation.saved import load_policies
from benchmark.folders import upgrade as upgrading
from benchmark.folders.code import run_code
from benchmark.folders.formats import read_state, upgraded_config
from benchmark.folders.upgrade import upgrade

TANH = ("256), nn.ReLU()", "256), nn.Tanh()")
DOUBLED_LOSS = ("return 0.5 * error.mean()", "return error.mean()")


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def resume(script, folder):
    script.train(script.parse_args(["--resume", str(folder), "--total-timesteps", "48"]))


@pytest.mark.slow
def test_a_script_names_the_command_and_then_opens_the_folder_and_its_kept_networks(tmp_path):
    folder = stored(2, "maze", tmp_path / "my run")
    kept = torch.load(folder / "networks/16.pt")["agents"][0]["network"]
    with pytest.raises(ppo.RunError, match="python benchmark/upgrade_run.py '.*my run'"):
        ppo.load_policy(folder)

    upgrade_run.main(upgrade_run.Args([str(folder)]))
    torch.testing.assert_close(dict(ppo.load_policy(folder, 16).network.state_dict()), kept)


@pytest.mark.slow
def test_networks_of_format_2_are_converted_in_a_run_that_has_since_resumed(tmp_path):
    folder = stored(3, "resumed", tmp_path / "run")
    assert [path.name for path in upgrade(folder)] == ["16.pt", "32.pt"]
    assert ppo.load_policy(folder, 16).spaces.num_actions == 4


@pytest.mark.slow
def test_every_original_is_kept(tmp_path):
    folder = stored(2, "maze", tmp_path / "run")
    before = contents(folder)
    upgrade(folder)
    after = contents(folder)
    assert after["checkpoint.format2.pt"] == before["checkpoint.pt"]
    assert set(before.values()) <= set(after.values())


def test_a_second_upgrade_changes_nothing(tmp_path):
    folder = stored(1, "table", tmp_path / "run")
    upgrade(folder)
    once = contents(folder)
    assert upgrade(folder) == []
    assert contents(folder) == once


@pytest.mark.slow
@pytest.mark.parametrize("writes", range(8))
def test_an_interrupted_upgrade_is_finished_by_the_next(tmp_path, monkeypatch, writes):
    whole = stored(2, "maze", tmp_path / "whole")
    upgrade(whole)
    done = []

    def write_until_interrupted(path, data):
        if len(done) == writes:
            raise KeyboardInterrupt
        done.append(path)
        ppo.write_atomically(path, data)

    folder = stored(2, "maze", tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(upgrading, "write_atomically", write_until_interrupted)
        upgrade(folder)
    upgrade(folder)
    assert contents(folder) == contents(whole)


def test_an_original_that_was_put_back_and_trained_on_does_not_replace_the_first(tmp_path):
    folder = stored(1, "table", tmp_path / "run")
    first = (folder / "checkpoint.pt").read_bytes()
    upgrade(folder)
    torch.save(torch.load(folder / "checkpoint.format1.pt") | {"seconds": 9.0}, folder / "checkpoint.pt")
    second = (folder / "checkpoint.pt").read_bytes()
    upgrade(folder)
    assert {first, second} <= set(contents(folder).values())


def test_a_live_run_is_refused_and_the_other_folders_are_done(tmp_path, capsys):
    live = stored(1, "table", tmp_path / "live")
    idle = stored(1, "table", tmp_path / "idle")
    before = contents(live)
    with filelock.FileLock(live / ".lock"), pytest.raises(SystemExit, match="2 of 3"):
        upgrade_run.main(upgrade_run.Args([str(live), str(tmp_path / "missing"), str(idle)]))

    assert "in use by a live run" in capsys.readouterr().err
    assert contents(live) == before
    assert wpo_spo.read_run(idle)["global_step"] == 32


def test_a_damaged_kept_network_leaves_the_folder_as_it_was(tmp_path):
    folder = stored(2, "maze", tmp_path / "run")
    (folder / "networks/32.pt").write_bytes(b"half a file")
    before = contents(folder)
    with pytest.raises(ppo.RunError, match="32.pt is damaged"):
        upgrade(folder)
    assert contents(folder) == before


def test_a_config_may_be_upgraded_twice(tmp_path):
    config = json.loads((stored(2, "maze", tmp_path / "run") / "config.json").read_text())
    config["device"] = "NVIDIA H200"
    config["settings"]["compile"] = True
    once = upgraded_config(config)
    assert once["settings"]["compile"] is None
    assert upgraded_config(once) == once


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_an_edited_network_is_converted_only_by_its_own_code(tmp_path, version):
    folder = stored_with_edits(version, "ppo", tmp_path / "run", TANH)
    before = contents(folder)
    with pytest.raises(ppo.RunError, match="another network.*--trust"):
        upgrade(folder)
    assert contents(folder) == before

    [old] = load_policies(folder, trust=True)
    upgrade(folder, trust=True)
    with pytest.raises(ppo.RunError, match="another network"):
        ppo.load_policy(folder)

    frames = make_minibatch(2)["frames"]
    ported = edited(ppo, tmp_path, TANH, name="edited_ppo_procgen.py")
    torch.testing.assert_close(ported.load_policy(folder).network(frames), old.network(frames))
    [own] = load_policies(folder, trust=True)
    assert type(own.network.encoder.layers[-1]) is torch.nn.Tanh


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_an_edited_loss_resumes_with_a_ported_copy_and_not_with_ours(tmp_path, version, capsys):
    folder = stored_with_edits(version, "ppo", tmp_path / "run", DOUBLED_LOSS)
    upgrade_run.main(upgrade_run.Args([str(folder)]))
    assert "new copy named edited_ppo_procgen.py" in capsys.readouterr().out
    assert "ppo_procgen.py" not in run_code(folder, read_state(folder)["config"])
    with pytest.raises(ppo.RunError, match="not of ppo_procgen.py"):
        resume(ppo, folder)

    resume(edited(ppo, tmp_path, DOUBLED_LOSS, name="edited_ppo_procgen.py"), folder)
    assert len(read_rows(folder)) == 3


@pytest.mark.slow
def test_an_edited_wpo_spo_of_format_1_is_converted_by_its_own_code(tmp_path):
    folder = stored_with_edits(1, "gaussian", tmp_path / "run", (".relu_()", ".tanh()"))
    upgrade(folder, trust=True)
    with pytest.raises(wpo_spo.RunError, match="another network"):
        wpo_spo.load_policy(folder)


def test_a_run_of_format_1_without_its_script_is_not_taken_for_ours(tmp_path):
    folder = stored(1, "table", tmp_path / "run")
    shutil.move(folder / "script.py", tmp_path)
    with pytest.raises(ppo.RunError, match="has lost the script"):
        upgrade(folder, trust=True)


@pytest.mark.slow
def test_the_blind_control_of_format_2_stays_blind(tmp_path):
    folder = stored(2, "ppo", tmp_path / "run")
    state = torch.load(folder / "checkpoint.pt")
    state["config"]["settings"]["exp_name"] = "blind"
    torch.save(state, folder / "checkpoint.pt")
    upgrade(folder)

    [policy] = load_policies(folder)
    logits, _ = policy.network(make_minibatch(2)["frames"])
    assert logits[0].equal(logits[1])
    with pytest.raises(ppo.RunError, match="another network"):
        ppo.load_policy(folder)
