"""A result comes from the run's own network and envs, and a folder's code runs only when the user asks."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from evaluated import LEVELS, evaluated, old_script, values
from helpers import ROOT, after, edited, make_minibatch, ppo, train, wpo_spo
from released.folders import stored_with_edits

from benchmark import evaluate
from benchmark.common.scripts import import_script
from benchmark.evaluation.episodes import twins_of
from benchmark.evaluation.pixels import make_player
from benchmark.evaluation.saved import load_policies, load_run
from benchmark.recipes.build import write_script

pytestmark = pytest.mark.slow
TANH = ("nn.Linear(cells * channels[-1], 256), nn.ReLU()]", "nn.Linear(cells * channels[-1], 256), nn.Tanh()]")
DOUBLED_LOSS = ("return 0.5 * error.mean()", "return error.mean()")
MAKE_GAMES = "make_games(train, test)"
FRAMES = torch.randint(256, (3, 8, 8, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
GAME = "--env-id fruitbot --encoder impoola --total-timesteps 16"


def logits(policy, frames=FRAMES):
    return policy.network(frames)[0]


def test_each_checkpoint_is_loaded_with_the_code_that_wrote_it(tmp_path):
    first = edited(ppo, tmp_path, TANH)
    folder = tmp_path / "run"
    train(first, folder, f"{LEVELS} --keep-every 16 --total-timesteps 16")
    early = logits(first.load_policy(folder))
    second = edited(ppo, tmp_path, TANH, ("        self.actor = ", "        self.later = True\n        self.actor = "))
    train(second, folder, f"{LEVELS} --keep-every 16")

    [kept] = load_policies(folder, 16, trust=True)
    [last] = load_policies(folder, trust=True)
    assert logits(kept).equal(early)
    assert not hasattr(kept.network, "later")
    assert last.network.later


@pytest.mark.parametrize("script", [ppo, wpo_spo], ids=["ppo", "wpo"])
def test_a_script_that_is_edited_while_it_runs_stores_the_text_that_ran(script, tmp_path):
    copy = edited(script, tmp_path)
    ran = Path(copy.__file__).read_bytes()
    Path(copy.__file__).write_text("later")
    train(copy, tmp_path / "run", LEVELS if script is ppo else "")
    assert (tmp_path / "run/script.py").read_bytes() == ran


def test_a_random_network_is_loaded_by_its_own_script_alone(tmp_path):
    copy = edited(ppo, tmp_path, ("return self.actor(features),", "return self.actor(F.dropout(features)),"))
    train(copy, tmp_path / "run", LEVELS)
    with pytest.raises(ppo.RunError, match="another network"):
        ppo.load_policy(tmp_path / "run")
    with pytest.raises(SystemExit, match="recurrent, or random.*--trust"):
        evaluated(tmp_path / "run")
    assert values(tmp_path / "run", trust=True)["train_return"] == 10


def test_a_copy_that_changes_only_its_loss_and_its_name_needs_no_trust(tmp_path):
    copy = edited(ppo, tmp_path, DOUBLED_LOSS, ('ALGORITHM = "ppo"', 'ALGORITHM = "mine"'))
    train(copy, tmp_path / "run", LEVELS)
    assert logits(load_policies(tmp_path / "run")[0]).equal(logits(copy.load_policy(tmp_path / "run")))
    assert values(tmp_path / "run")["train_return"] == 10


@pytest.mark.parametrize("version", [1, 2])
def test_nor_does_such_a_copy_of_an_old_script(tmp_path, version):
    run = load_run(stored_with_edits(version, "ppo", tmp_path / "run", DOUBLED_LOSS))
    assert run.env_script is None


@pytest.mark.parametrize("method", ["plr", "ppg"])
def test_nor_does_a_recipe(tmp_path, method):
    """These two have envs and a network of their own."""
    script = import_script(write_script(method, tmp_path))
    flags = "--no-cuda --num-envs 4 --num-test-envs 1 --num-steps 4 --num-minibatches 2 --total-timesteps 16"
    task = "--env-id fruitbot --encoder impoola"
    script.train(script.parse_args([*flags.split(), *task.split(), "--run-dir", str(tmp_path / "run")]))

    frames = make_minibatch(2)["frames"]
    run = load_run(tmp_path / "run")
    assert logits(run.policies[0], frames).equal(logits(script.load_policy(tmp_path / "run"), frames))
    assert run.env_script is None


def test_the_blind_control_is_evaluated_blind(tmp_path):
    train(import_script(ROOT / "benchmark/sweeps/blind_ppo.py").ppo, tmp_path, LEVELS)
    seen = logits(load_policies(tmp_path)[0])
    assert (seen == seen[0]).all()


def first_frames(run, side, twin=None, **options):
    player = make_player(run, 1, evaluate.Args(run.folder, **options))
    task = getattr(player.tasks, side)
    if twin:
        task = twins_of(task)[twin]
    return player.envs.make(ppo.Group(side, replace(task, start_level=7, num_levels=1), 2, 0)).observe().frames


def stock_frames(**options):
    return ppo.ProcgenGym3Env(2, "fruitbot", start_level=7, num_levels=1, rand_seed=0, **options).observe()[1]["rgb"]


def run_without_backgrounds(version, folder):
    """By a copy that turns them off in its own code."""
    if version == 4:
        train(edited(ppo, folder.parent, (MAKE_GAMES, "make_games(train, test, use_backgrounds=False)")), folder, GAME)
    elif version == 3:
        train(old_script(3, "ppo", ('{"env_name": ', '{"use_backgrounds": False, "env_name": ')), folder, GAME)
    else:
        edit = ("Env(num, args.env_id, ", "Env(num, args.env_id, use_backgrounds=False, ")
        stored_with_edits(version, "ppo", folder, edit)
    return folder


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_copy_that_turns_backgrounds_off_is_played_without_them_or_refused(tmp_path, version):
    folder = run_without_backgrounds(version, tmp_path / "run")
    with pytest.raises(SystemExit, match="envs with other code.*--trust"):
        evaluated(folder)

    run = load_run(folder, trust=True)
    assert np.array_equal(first_frames(run, "train"), stock_frames(use_backgrounds=False))
    assert np.array_equal(first_frames(run, "test"), stock_frames(use_backgrounds=False))
    assert np.array_equal(first_frames(run, "test", twin="background"), stock_frames())


def test_the_users_test_options_win_over_those_in_a_copys_code(tmp_path):
    run = load_run(run_without_backgrounds(4, tmp_path / "run"), trust=True)
    assert np.array_equal(first_frames(run, "test", test_env_options={"use_backgrounds": True}), stock_frames())


DOUBLING = """
class Doubled:
    def __init__(self, games):
        self._games = games

    def __getattr__(self, name):
        return getattr(self._games, name)

    def observe(self):
        seen = self._games.observe()
        return replace(seen, rewards=2 * seen.rewards)


class Envs:"""


def test_a_copys_wrapper_is_played_too(tmp_path):
    copy = edited(ppo, tmp_path, ("\nclass Envs:", DOUBLING), (MAKE_GAMES, f"Doubled({MAKE_GAMES})"))
    train(copy, tmp_path / "run", LEVELS)
    result = values(tmp_path / "run", trust=True, start_level=20, num_levels=1, test_env_options={"bonus": 1})
    assert result == {"train_return": 20, "unseen_return": 42, "gap": -22}


def test_an_old_copy_plays_its_own_gymnasium_envs_on_other_levels(tmp_path):
    copy = old_script(3, "ppo", ("gym.make(args.env_id, limit)", "gym.make(args.env_id, limit, bonus=1)"))
    train(copy, tmp_path, LEVELS)
    result = values(tmp_path, trust=True, start_level=20, num_levels=1)
    assert result == {"train_return": 11, "unseen_return": 21, "gap": -10}
    with pytest.raises(SystemExit, match="too old to set bonus"):
        evaluated(tmp_path, trust=True, test_env_options={"bonus": 2})


def test_an_option_that_a_copys_code_overrides_is_refused(tmp_path):
    train(edited(ppo, tmp_path, (MAKE_GAMES, "make_games(train, test, bonus=1)")), tmp_path / "run", LEVELS)
    with pytest.raises(SystemExit, match="does not let its envs play"):
        evaluated(tmp_path / "run", trust=True, test_env_options={"bonus": 2})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("from_numpy(seen.frames)", "from_numpy(255 - seen.frames)"), "changes its frames in collect_rollout"),
        (("act(actions[t].cpu().numpy())", "act((actions[t].cpu().numpy() + 1) % 3)"), "changes its actions"),
        (
            after("    agent.add_optimizer(agent.network)\n", "agent.envs.games = agent.envs.games"),
            "changes its envs after they are made",
        ),
    ],
)
def test_what_evaluation_cannot_repeat_is_refused_even_with_trust(tmp_path, edit, message):
    train(edited(ppo, tmp_path, edit), tmp_path / "run", f"{LEVELS} --total-timesteps 16")
    with pytest.raises(SystemExit, match=message):
        evaluated(tmp_path / "run", trust=True)


def test_our_script_never_stands_in_once_it_is_edited_in_place(tmp_path, monkeypatch):
    train(ppo, tmp_path, LEVELS)
    monkeypatch.setattr(ppo, "SOURCE", ppo.SOURCE.replace("**task.options}", "**task.options, 'center_agent': 0}"))
    with pytest.raises(SystemExit, match="other code.*--trust"):
        evaluated(tmp_path)


@pytest.mark.parametrize("version", [3, 4])
def test_a_recurrent_network_gets_one_clear_line(tmp_path, version):
    edit = ("def forward(self, frames: Tensor) -> tuple", "def forward(self, frames: Tensor, memory=None) -> tuple")
    train(edited(ppo, tmp_path, edit) if version == 4 else old_script(3, "ppo", edit), tmp_path / "run", LEVELS)
    with pytest.raises(SystemExit, match=r"^error: .*also takes: memory. Play a recurrent network .*\.$"):
        evaluated(tmp_path / "run", trust=True)


def test_a_folders_script_runs_only_with_trust(tmp_path):
    mark = tmp_path / "ran"
    stock = tmp_path / "stock"
    train(ppo, stock, LEVELS)
    (stock / "script.py").write_text(f"open({str(mark)!r}, 'w')")
    evaluated(stock)
    assert not mark.exists()

    folder = tmp_path / "edited"
    marking = ("        self.norm_features = ", f"        Path({str(mark)!r}).touch()\n        self.norm_features = ")
    train(edited(ppo, tmp_path, TANH, marking), folder, LEVELS)
    mark.unlink()
    with pytest.raises(SystemExit, match="another network.*--trust"):
        evaluated(folder)
    assert not mark.exists()

    (folder / "script.py").unlink()  # the checkpoint holds it too
    evaluated(folder, trust=True)
    assert mark.exists()


@pytest.mark.parametrize(("script", "place"), [(ppo, "settings"), (ppo, "tasks"), (wpo_spo, "settings")])
def test_nor_does_a_module_that_its_env_id_names(script, place, tmp_path, monkeypatch):
    train(script, tmp_path, LEVELS if script is ppo else "")
    state = torch.load(tmp_path / "checkpoint.pt")
    task = state["config"]["tasks"]["test"] if place == "tasks" else state["config"]["settings"]
    task["env_id"] = "came_with_it:CartPole-v1"
    torch.save(state, tmp_path / "checkpoint.pt")
    Path(tmp_path, "came_with_it.py").touch()
    monkeypatch.chdir(tmp_path)

    with pytest.raises(SystemExit, match="came_with_it, which is not an installed package.*--trust"):
        evaluated(tmp_path)
    assert "came_with_it" not in sys.modules
