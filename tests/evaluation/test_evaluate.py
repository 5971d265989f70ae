"""benchmark/evaluate.py on pixels: fair episodes, the tasks that it plays, the policy shift, and what it writes."""

import json

import imageio.v3 as imageio
import numpy as np
import pytest
import torch
from evaluated import LEVELS, evaluated, old_script, values
from helpers import dual, ppo, train
from scipy import stats

from benchmark import evaluate
from benchmark.common.flags import parse
from benchmark.evaluation import pixels
from benchmark.evaluation.choice import beside_training_levels, levels_of
from benchmark.evaluation.envs import StockEnvs
from benchmark.evaluation.episodes import frame_measures, play, twins_of
from benchmark.evaluation.saved import load_run

STOCK = StockEnvs({"config": {"settings": {}}}, 1)


def play_game(policy, count, game="bigfish", with_twins=True, **options):
    task = ppo.Task(game, "hard", options=options)
    return play(policy, STOCK, ppo.Group("test", task, count, 0), twins_of(task) if with_twins else {})


def by_brightness(frames):
    return np.cos(frames.mean((1, 2, 3))[:, None] * np.arange(15)) * 3


def test_a_blind_policy_shifts_by_nothing():
    means = play_game(lambda frames: np.tile(np.arange(15.0), (len(frames), 1)), 2).means
    assert means["entropy"] == pytest.approx(stats.entropy(np.exp(np.arange(15))))
    for twin in ("background", "assets"):
        assert (means[f"{twin}_kl"] == 0).all()
        assert (means[f"{twin}_agreement"] == 1).all()


@pytest.mark.parametrize("options", [{}, {"use_backgrounds": False, "use_monochrome_assets": True}])
def test_a_sighted_policy_shifts_whichever_looks_its_task_has(options):
    means = play_game(by_brightness, 2, "fruitbot", **options).means
    assert (means["background_kl"] > 0.3).all()
    assert (means["assets_kl"] > 0.3).all()


def test_a_policy_that_sees_only_the_game_is_unmoved_by_the_background():
    """Bossfight's ships are brighter than any star, so this policy follows the game but not the backdrop."""

    def by_fire(frames):
        fire = (frames[..., 0] > 250) & (frames[..., 2] < 100)
        return np.sin(fire.sum((1, 2))[:, None] / 50 + np.arange(15))

    means = play_game(by_fire, 2, "bossfight").means
    assert means["background_kl"].mean() < 0.2 * means["assets_kl"].mean()


def test_the_shift_is_the_kl_from_the_original_to_the_twin():
    original = [[0.7, 0.2, 0.1], [0.5, 0.5, 0.0]]
    twin = [[0.2, 0.5, 0.3], [0.9, 0.1, 0.0]]
    with np.errstate(divide="ignore"):
        measures = frame_measures(np.log([original, twin]), ["assets"])
    assert measures["assets_kl"] == pytest.approx(stats.entropy(original, twin, axis=1))
    assert measures["assets_entropy"] == pytest.approx(stats.entropy(twin, axis=1))
    assert measures["assets_agreement"].tolist() == [False, True]


def test_each_env_plays_exactly_one_episode():
    sizes = []

    def counting(frames):
        sizes.append(len(frames))
        return np.zeros((len(frames), 15))

    assert len(play_game(counting, 6, "fruitbot", with_twins=False).returns) == 6
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] == 6 > sizes[-1]


@pytest.mark.parametrize(("start", "count"), [(0, 500), (2**31 - 600, 500), (7, 1)])
def test_unseen_levels_are_unseen(start, count):
    unseen = levels_of(beside_training_levels(ppo.Task("maze"), ppo.Task("maze", "hard", start, count)))
    assert 10**9 < len(unseen) < 2**31 - unseen.start
    assert unseen.start >= start + count or unseen.stop <= start


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    """A run whose test episodes return 20 + 0.5."""
    folder = tmp_path_factory.mktemp("held_out")
    train(ppo, folder, f"{LEVELS} --keep-every 16 --test-env-options start_level=20 num_levels=1 bonus=0.5")
    return folder


@pytest.mark.parametrize(
    ("flags", "name", "unseen"),
    [
        ("", "evaluation", 20.5),
        ("--start-level 30 --num-levels 1", "evaluation-from30-levels1", 30.5),
        ("--num-levels 1", "evaluation-levels1", 0.5),
        ("--test-env-options start_level=40", "evaluation-start_level=40", 40.5),
        ("--test-env-options bonus=3 --step 16", "evaluation-step16-bonus=3", 23),
        ("--env-id tellslevel-v0", "evaluation-TellsLevel-v0", 20.5),
    ],
)
def test_each_return_comes_from_its_own_task(held_out, flags, name, unseen):
    evaluate.main(parse(evaluate.Args, "", [str(held_out), "--episodes", "2", *flags.split()]))
    [agent] = json.loads((held_out / f"{name}.json").read_text())["agents"]
    assert agent["train_return"]["value"] == 10
    assert agent["unseen_return"]["value"] == unseen
    assert agent["gap"]["value"] == 10 - unseen


@pytest.mark.parametrize("step", [16, None])
def test_a_step_chooses_the_network(held_out, step):
    frames = np.zeros((1, 8, 8, 3), np.uint8) + 99
    player = pixels.make_player(load_run(held_out, step), 1, evaluate.Args(held_out))
    logits = {own: ppo.load_policy(held_out, own).network(torch.from_numpy(frames))[0].numpy() for own in (16, 32)}
    assert [own for own in logits if (logits[own] == player.policy(frames)).all()] == [step or 32]


def test_test_levels_that_were_trained_on_are_pointed_out(held_out, capsys):
    evaluated(held_out, start_level=11, num_levels=5)
    assert "warning" not in capsys.readouterr().out
    evaluated(held_out, start_level=9, num_levels=5)
    assert "include some that this run trained on" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 1}, "--episodes must be 2 to"),
        ({"seed": -1}, "--seed must be 0 or more"),
        ({"step": 17}, "only at: 16, 32"),
        ({"start_level": 2**31}, "below 2\\^31"),
        ({"num_levels": 3, "test_env_options": {"num_levels": 4}}, "not both"),
        ({"test_env_options": {"bogus": 1}}, "It takes: bonus"),
        ({"test_env_options": {"bonus": "nan"}}, "the test env TellsLevel-v0 gave a reward of nan"),
        ({"env_id": "TellsWide-v0"}, r"TellsWide-v0 has \(8, 16, 3\) frames"),
        ({"env_id": "bigfish"}, r"bigfish has \(64, 64, 3\) frames and 15 actions"),
        ({"env_id": "bigfsh"}, "bigfish, bossfight"),
    ],
)
def test_what_cannot_be_played_is_named(held_out, options, message):
    with pytest.raises(SystemExit, match=message):
        evaluated(held_out, **options)


def test_an_option_cannot_steer_the_files_out_of_the_folder():
    stems = {evaluate.Args(".", test_env_options={"map": text}).file_stem() for text in ("../a", ".._a", "é" * 999)}
    assert len(stems) == 3
    assert all("/" not in stem and len(stem.encode()) < 150 for stem in stems)


@pytest.fixture(scope="module")
def plain_game(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain_game")
    task = "--env-id fruitbot --distribution-mode easy --env-options use_backgrounds=False"
    train(ppo, folder, f"{task} --test-env-options use_backgrounds=True --encoder impoola --total-timesteps 16")
    return folder


@pytest.mark.parametrize(
    ("options", "test_task", "has_gap"),
    [
        ({}, ppo.Task("fruitbot", "easy", 500, 2**31 - 501), True),
        ({"test_env_options": {"Distribution_Mode": "HARD"}}, ppo.Task("fruitbot", "hard", 500, 2**31 - 501), False),
        ({"env_id": "BigFish", "start_level": 50, "num_levels": 4}, ppo.Task("bigfish", "easy", 50, 4), False),
    ],
)
def test_a_gap_needs_one_scale(plain_game, options, test_task, has_gap):
    tasks = pixels.make_player(load_run(plain_game), 1, evaluate.Args(plain_game, **options)).tasks
    assert tasks.train == ppo.Task("fruitbot", "easy", 0, 500, {"use_backgrounds": False})
    assert tasks.test == test_task
    assert (tasks.why_no_gap() is None) == has_gap


def test_an_option_that_procgen_lacks_is_refused_with_the_choices(plain_game):
    with pytest.raises(SystemExit, match="Choose from: use_backgrounds"):
        evaluated(plain_game, test_env_options={"use_background": False})


@pytest.mark.slow
def test_two_agents_are_evaluated_and_a_second_time_gives_the_same_bytes(tmp_path):
    train(dual, tmp_path, "--env-id benchmark.maze.env:Maze-v0 --total-timesteps 16")
    agents = evaluated(tmp_path, 4)["agents"]
    first = (tmp_path / "evaluation.json").read_bytes()
    evaluated(tmp_path, 4)
    assert (tmp_path / "evaluation.json").read_bytes() == first

    assert [agent["agent"] for agent in agents] == [1, 2]
    for agent in agents:
        assert agent["gap"]["value"] == agent["train_return"]["value"] - agent["unseen_return"]["value"]
        assert agent["gap"]["low"] <= agent["gap"]["value"] <= agent["gap"]["high"]
        assert imageio.imread(tmp_path / f"evaluation-agent{agent['agent']}.gif").size


def test_an_env_that_ignores_its_seed_gets_no_gap_and_no_levels(tmp_path):
    train(ppo, tmp_path, "--env-id TellsNothing-v0 --num-levels 0")
    assert values(tmp_path)["gap"] is None
    with pytest.raises(SystemExit, match="ignores the seed.*--num-levels 0"):
        evaluated(tmp_path, num_levels=5)


@pytest.mark.slow
@pytest.mark.parametrize("trust", [False, True])
def test_an_older_run_that_asked_such_an_env_for_levels_still_evaluates(tmp_path, trust):
    train(old_script(3, "ppo", ("0.5 * error", "error")), tmp_path, "--env-id TellsNothing-v0 --num-levels 500")
    result = evaluated(tmp_path, trust=trust)
    assert result["train_levels"]["num_levels"] == 0
    assert result["agents"][0]["gap"]["value"] is None


@pytest.mark.slow
def test_normalised_frames_are_played_with_the_trained_statistics(tmp_path):
    """Training shows 0 to 999, so a million is off the scale. Fresh statistics would bring it back to the middle."""
    train(ppo, tmp_path, "--env-id TellsNormalisedPixels-v0 --num-levels 0 --keep-every 16")
    assert values(tmp_path, test_env_options={"bonus": 1e6})["unseen_return"] == 255
    with pytest.raises(SystemExit, match="does not hold what NormalizeObservation learned"):
        evaluated(tmp_path, step=16)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        ({"weights": torch.zeros(3)}, "not one of our"),
        ({"config": {"format_version": 1}, "global_step": 0}, "not one of our"),
    ],
)
def test_a_bad_checkpoint_is_named(tmp_path, content, message):
    if content is not None:
        torch.save(content, tmp_path / "checkpoint.pt")
    with pytest.raises(SystemExit, match=message):
        evaluate.main(evaluate.Args(tmp_path))


@pytest.mark.slow
def test_an_evaluation_with_other_settings_keeps_the_earlier_one(tmp_path):
    train(ppo, tmp_path, LEVELS)
    (tmp_path / "evaluation-agent1.mp4").write_text("of the first")
    for episodes, seed in ((2, 0), (3, 0), (3, 1), (3, 1)):
        evaluated(tmp_path, episodes, seed=seed)

    results = {path.name: json.loads(path.read_text()) for path in tmp_path.glob("evaluation*.json")}
    assert {name: (own["episodes"], own["seed"]) for name, own in results.items()} == {
        "evaluation-episodes2-seed0-at32.json": (2, 0),
        "evaluation-episodes3-seed0-at32.json": (3, 0),
        "evaluation.json": (3, 1),
    }
    assert [path.name for path in tmp_path.glob("*.mp4")] == ["evaluation-episodes2-seed0-at32-agent1.mp4"]
