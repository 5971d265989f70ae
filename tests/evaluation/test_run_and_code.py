"""A run is tied to the code that wrote it, and a folder's code runs only when the user asks."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, TINY, edited, make_minibatch, ppo, train, wpo_spo

from benchmark import evaluate, reproduce
from benchmark.common.scripts import import_script, inspectable
from benchmark.evaluation.saved import load_policies

TANH = ("nn.Linear(cells * channels[-1], 256), nn.ReLU()]", "nn.Linear(cells * channels[-1], 256), nn.Tanh()]")
FRAMES = make_minibatch(3)["frames"]


def logits(policy):
    return policy.network(FRAMES)[0]


def trusted(folder, step=None, trust=True):
    return load_policies(folder, ppo.read_run(folder, step), step, trust)[0]


def test_each_checkpoint_is_loaded_with_the_code_that_wrote_it(tmp_path):
    leaky = edited(ppo, tmp_path, (TANH[0], TANH[1].replace("Tanh()", "LeakyReLU(0.1)")))
    tanh, folder = edited(ppo, tmp_path, TANH), tmp_path / "run"
    train(leaky, folder, "--keep-every 16 --total-timesteps 16")
    first = logits(leaky.load_policy(folder))
    train(tanh, folder)
    assert (folder / "script.py").read_bytes() == Path(tanh.__file__).read_bytes()
    assert logits(trusted(folder)).equal(logits(tanh.load_policy(folder))) and logits(trusted(folder, 16)).equal(first)


def test_a_script_that_is_edited_while_it_runs_stores_the_text_that_ran(any_script, tmp_path):
    copy = edited(any_script, tmp_path)
    ran = Path(copy.__file__).read_bytes()
    Path(copy.__file__).write_text("later")
    train(copy, tmp_path / "run")
    assert (tmp_path / "run/script.py").read_bytes() == ran


@pytest.mark.parametrize(
    ("script", "edit"), [(ppo, TANH), (wpo_spo, ("x.shape[-1:]).relu_()", "x.shape[-1:]).tanh()"))], ids=["ppo", "wpo"]
)
def test_load_policy_refuses_another_network_and_names_its_script(script, edit, tmp_path):
    train(copy := edited(script, tmp_path, edit), tmp_path / "theirs")
    train(script, tmp_path / "ours")
    for loader, folder in ((script, "theirs"), (copy, "ours")):
        with pytest.raises(loader.RunError, match=f"another network. Use its own script, .*{folder}/script.py"):
            loader.load_policy(tmp_path / folder)


def test_a_random_network_is_loaded_by_its_own_script_alone(tmp_path):
    copy = edited(ppo, tmp_path, ("return self.actor(features),", "return self.actor(F.dropout(features)),"))
    train(copy, tmp_path / "run")
    assert copy.load_policy(tmp_path / "run")(FRAMES).shape == (3,)
    with pytest.raises(ppo.RunError, match="another network"):
        ppo.load_policy(tmp_path / "run")


def test_a_copy_that_changes_only_the_loss_needs_no_trust(tmp_path):
    train(copy := edited(ppo, tmp_path, ("return 0.5 * error.mean()", "return error.mean()")), tmp_path / "run")
    assert logits(trusted(tmp_path / "run", trust=False)).equal(logits(copy.load_policy(tmp_path / "run")))


def test_the_blind_control_is_evaluated_blind(tmp_path):
    train(import_script(ROOT / "benchmark/sweeps/blind_ppo.py").ppo, tmp_path)
    seen = logits(trusted(tmp_path, trust=False))
    assert (seen == seen[0]).all() and (FRAMES != FRAMES[0]).any()
    with pytest.raises(ppo.RunError, match="another network"):
        ppo.load_policy(tmp_path)


def test_a_folders_script_runs_only_with_trust(tmp_path):
    mark = tmp_path / "ran"
    train(ppo, stock := tmp_path / "stock", "--env-id benchmark.maze.env:Maze-v0")
    (stock / "script.py").write_text(f"open({str(mark)!r}, 'w')")
    evaluate.main(evaluate.Args(stock, episodes=2))
    assert (stock / "evaluation.json").exists() and not mark.exists()

    copy = edited(ppo, tmp_path, TANH, ("ALGORITHM = ", f"Path({str(mark)!r}).touch()\nALGORITHM = "))
    train(copy, folder := tmp_path / "edited", "--env-id benchmark.maze.env:Maze-v0")
    mark.unlink()
    with pytest.raises(SystemExit, match="another network.*--trust"):
        evaluate.main(evaluate.Args(folder, episodes=2))
    assert not mark.exists()
    evaluate.main(evaluate.Args(folder, episodes=2, trust=True))
    assert mark.exists() and (folder / "evaluation.json").exists()


def test_nor_does_a_module_that_its_env_id_names(any_script, tmp_path, monkeypatch):
    train(any_script, tmp_path, "--total-timesteps 16")
    state = torch.load(tmp_path / "checkpoint.pt")
    state["config"]["settings"]["env_id"] = "came_with_it:CartPole-v1"
    torch.save(state, tmp_path / "checkpoint.pt")
    (tmp_path / "came_with_it.py").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="came_with_it, which is not an installed package.*--trust"):
        evaluate.main(evaluate.Args(tmp_path, episodes=2))
    assert "came_with_it" not in sys.modules


@pytest.mark.parametrize(
    ("script", "flags"), [(ppo, "--env-id benchmark.maze.env:Maze-v0"), (wpo_spo, "--env-id FrozenLake-v1")]
)
def test_an_evaluation_with_other_settings_keeps_the_earlier_one(script, flags, tmp_path):
    train(script, tmp_path, flags)
    for episodes, seed in ((2, 0), (3, 0), (3, 1), (3, 1)):
        evaluate.main(evaluate.Args(tmp_path, episodes, seed))
    results = {path.name: json.loads(path.read_text()) for path in tmp_path.glob("evaluation*.json")}
    assert {name: (own["episodes"], own["seed"]) for name, own in results.items()} == {
        "evaluation-episodes2-seed0-at32.json": (2, 0),
        "evaluation-episodes3-seed0-at32.json": (3, 0),
        "evaluation.json": (3, 1),
    }


def test_a_sweep_trains_an_edited_script_again_and_keeps_the_earlier_run(tmp_path, capsys, monkeypatch):
    def run_here(jobs, *_):
        for job in jobs:
            (module := import_script(Path(job.command[1]))).train(module.parse_args(job.command[2:]))
        return []

    def sweep():
        inspectable.cache_clear()
        flags = ["--preset", "smoke", "--out", str(tmp_path), "--methods", str(script), "--seeds", "1"]
        reproduce.main([*flags, "--", *TINY.split()])
        return capsys.readouterr().out

    monkeypatch.setattr("benchmark.sweeps.runner.run_locally", run_here)
    monkeypatch.setattr(reproduce.report, "main", lambda *_: None)
    source = Path(shutil.copy(ppo.__file__, script := tmp_path / "mine.py")).read_text(encoding="utf-8")
    assert "To do: 1 runs" in sweep()
    script.write_text(source + "# a comment\n", encoding="utf-8")
    assert "To do: 0 runs" in sweep()
    (config := tmp_path / "runs/starpilot__mine__1/config.json").write_text("{")
    assert "To do: 1 runs" in sweep() and json.loads(config.read_text())
    script.write_text(source.replace(*TANH), encoding="utf-8")
    assert "To do: 1 runs, 32 steps" in sweep() and "nn.Tanh" in config.with_name("script.py").read_text("utf-8")
    assert (tmp_path / "replaced/starpilot__mine__1/1/script.py").read_text(encoding="utf-8") == source
