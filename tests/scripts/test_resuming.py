"""Nothing is lost to signals, a full disk, divergence, damage or mistakes, and a run belongs to its script."""

import json
import resource
import shlex
import shutil
import signal
import sys

import pytest
import torch
from helpers import at_iteration, command_line, daac, dual, edited, forked, launch, ppo, read_rows, resume, train

from benchmark.folders.code import import_script

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("light_encoder")]
LAMP = "--env-id Lamp-v0 --no-bf16"
OTHER_LOSS = ('+ args.vf_coef * terms["value_loss"]', '+ 9 * terms["value_loss"]')


def saved_step(folder):
    return torch.load(folder / "checkpoint.pt")["global_step"]


def config(folder):
    return json.loads((folder / "config.json").read_text())


def refusal(script, folder, flags, message, how=train):
    before = {path: path.read_bytes() for path in folder.glob("[!.]*")}
    with pytest.raises(script.RunError, match=message) as error:
        how(script, folder, f"{LAMP} {flags}")
    assert {path: path.read_bytes() for path in folder.glob("[!.]*")} == before
    return str(error.value)


@pytest.mark.parametrize(
    ("script", "stop", "flags", "saved"),
    [
        (ppo, signal.SIGKILL, "--checkpoint-interval 0", 128),
        (ppo, signal.SIGINT, "", 160),
        (dual, signal.SIGKILL, "--checkpoint-interval 0", 128),
        (dual, signal.SIGTERM, "--update-order alternate --attack-coef 0", 160),
        (daac, signal.SIGKILL, "", 32),
        (daac, signal.SIGUSR1, "--value-freq 3 --anneal-lr", 160),
    ],
)
def test_a_killed_run_resumes_to_exactly_the_undisturbed_log(script, stop, flags, saved, tmp_path):
    folder = tmp_path / "my run"
    flags = f"--env-id fruitbot --num-steps 16 --total-timesteps 256 {flags}"
    kill = at_iteration(script, 5, lambda: signal.raise_signal(stop))
    status, output = forked(script, command_line(script, folder, flags), kill)
    assert saved_step(folder) == saved
    assert status == (-stop if stop == signal.SIGKILL else 128 + stop)
    assert stop == signal.SIGKILL or f"--resume '{folder}'" in output
    rows = train(script, folder, flags)
    assert rows == train(script, tmp_path / "undisturbed", flags)
    assert any(row["train_return"] for row in rows)


def test_a_lone_copy_runs_in_an_empty_folder(script, tmp_path, monkeypatch):
    monkeypatch.undo()  # the copy has the whole encoder
    copy = shutil.copy(script.__file__, tmp_path / "my copy.py")
    (tmp_path / "gymnasium_games.py").write_text("raise SystemExit('this is not for Procgen')")
    process = launch(script, "run", path=copy, cwd=tmp_path)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert read_rows(tmp_path / "run") == train(script, tmp_path / "ours")


def test_an_edited_loss_is_refused_and_both_ways_on_work(tmp_path):
    first = edited(ppo, tmp_path)
    second = edited(ppo, tmp_path, OTHER_LOSS)
    whole = train(first, tmp_path / "whole", f"{LAMP} --total-timesteps 64")
    folder = tmp_path / "my run"
    train(first, folder, LAMP)
    for how in (train, resume):
        refusal(second, folder, "", "add --edited", how)  # though it is finished
        message = refusal(second, folder, "--total-timesteps 48", "add --edited", how)

    _, path, *argv = shlex.split(message.splitlines()[0].partition("goes on with:")[2])
    assert forked(import_script(folder / path), [*argv, "--total-timesteps", "48"])[0] == 0
    rows = resume(second, folder, "--edited --total-timesteps 64")
    assert rows[:3] == whole[:3]
    assert float(rows[3]["loss"]) > float(whole[3]["loss"])
    assert config(folder)["script_versions"] == [first.VERSION, second.VERSION]
    assert [(folder / name).read_text() for name in ("script.1.py", "script.py")] == [first.SOURCE, second.SOURCE]

    refusal(first, folder, "", "add --edited", resume)  # the flag is not remembered
    with pytest.raises(first.RunError, match="edited"):
        first.load_policy(folder)
    assert first.load_policy(folder, edited=True).network.actor.out_features == 3


@pytest.mark.parametrize("module", ["my_env", "my_rules"])
def test_an_edit_of_the_envs_module_or_of_one_that_it_imports_is_refused(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_env.py").write_text("import my_rules")
    (tmp_path / "my_rules.py").write_text("")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    try:
        train(ppo, tmp_path / "run", f"{LAMP} --env-id my_env:Lamp-v0")
        with open(f"{module}.py", "a") as file:
            file.write("\nREWARD = 100")
        refusal(ppo, tmp_path / "run", "--env-id my_env:Lamp-v0 --total-timesteps 48", "env's code has changed")
        assert len(resume(ppo, tmp_path / "run", "--edited --total-timesteps 48")) == 3
    finally:
        del sys.modules["my_env"], sys.modules["my_rules"]
    before, after = config(tmp_path / "run")["env_versions"]
    assert [name for name in after if after[name] != before[name]] == [module]


def test_other_settings_a_longer_annealing_another_algorithm_and_damage_are_refused(tmp_path):
    train(dual, tmp_path, f"{LAMP} --anneal-lr")
    refusal(dual, tmp_path, "--gamma 0.9", "gamma was 0.999, not 0.9", resume)
    refusal(dual, tmp_path, "--total-timesteps 64", "--anneal-lr.*--init-from", resume)
    refusal(ppo, tmp_path, "--edited", "ppo_dualadv", resume)
    data = bytearray((tmp_path / "checkpoint.pt").read_bytes())
    data[len(data) // 2] ^= 1
    for damaged in (data, data[:1000]):
        (tmp_path / "checkpoint.pt").write_bytes(damaged)
        refusal(dual, tmp_path, "--anneal-lr", "damaged")
    (tmp_path / "checkpoint.pt").unlink()
    refusal(dual, tmp_path, "--anneal-lr", "missing")


def test_a_run_holds_its_folder_while_it_trains(tmp_path):
    start_another = at_iteration(ppo, 2, lambda: train(ppo, tmp_path, LAMP))
    status, output = forked(ppo, command_line(ppo, tmp_path, LAMP), start_another)
    assert status == 1
    assert f"error: The file lock '{tmp_path}/.lock'" in output


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path):
    fill = at_iteration(ppo, 2, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5)))
    status, output = forked(ppo, command_line(ppo, tmp_path, LAMP), fill)
    assert "File too large" in output
    assert (status, saved_step(tmp_path), len(read_rows(tmp_path))) == (1, 16, 1)
    assert train(ppo, tmp_path, LAMP) == train(ppo, tmp_path / "undisturbed", LAMP)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(ppo, "learning_rate", lambda iteration, args: 5e-4 if iteration < 3 else 1e30)
    with pytest.raises(ppo.RunError, match="diverged: .* at step 48"):
        train(ppo, tmp_path, f"{LAMP} --total-timesteps 64 --checkpoint-interval 0")
    assert (config(tmp_path)["diverged"], saved_step(tmp_path), len(read_rows(tmp_path))) == (48, 32, 2)


def test_init_from_takes_the_weights_and_records_the_parent(tmp_path):
    train(ppo, tmp_path / "parent", LAMP)
    flags = f"{LAMP} --init-from {tmp_path / 'parent'} --seed 2 --learning-rate 1e-12"
    refusal(dual, tmp_path / "child", f"{flags} --norm-features", "another network")
    train(dual, tmp_path / "child", flags)
    weights = [dual.load_policy(tmp_path / "child", agent=agent).network.state_dict() for agent in (1, 2)]
    torch.testing.assert_close(weights, [ppo.load_policy(tmp_path / "parent").network.state_dict()] * 2)
    parent = config(tmp_path / "parent")
    shutil.rmtree(tmp_path / "parent")
    resume(dual, tmp_path / "child", "--total-timesteps 48")
    assert config(tmp_path / "child")["parent"] == parent | {"global_step": 32}


def test_kept_networks_are_those_of_their_step_and_agent(tmp_path):
    train(dual, tmp_path / "long", f"{LAMP} --keep-every 24 --total-timesteps 64")
    train(dual, tmp_path / "short", LAMP)
    assert {path.name for path in (tmp_path / "long/networks").iterdir()} == {"32.pt", "48.pt"}
    kept = dual.load_policy(tmp_path / "long", step=32, agent=2).network.state_dict()
    torch.testing.assert_close(kept, torch.load(tmp_path / "short/checkpoint.pt")["agents"][1]["network"])
    with pytest.raises(dual.RunError, match="16.pt does not exist"):
        dual.load_policy(tmp_path / "long", step=16)
