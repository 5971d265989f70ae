"""benchmark/evaluate.py: fair episodes, the policy shift, and what it writes."""

import json
from dataclasses import replace

import imageio.v3 as imageio
import numpy as np
import pytest
import torch
from helpers import dual, ppo, train
from scipy import stats

from benchmark import evaluate, report
from benchmark.evaluation import evaluation
from benchmark.evaluation.episodes import TWINS, Episodes, frame_measures, play

GAME = ppo.Args(env_id="fruitbot", num_levels=0)


def by_brightness(frames):
    return np.cos(frames.mean((1, 2, 3))[:, None] * np.arange(15)) * 3


def test_a_blind_policy_shifts_by_nothing_and_a_sighted_one_does():
    blind = play(lambda frames: np.tile(np.arange(15.0), (len(frames), 1)), 4, GAME, list(TWINS), 0).means
    sighted = play(by_brightness, 4, GAME, list(TWINS), 0).means
    assert blind["entropy"] == pytest.approx(stats.entropy(np.exp(np.arange(15))))
    for twin in TWINS:
        assert (blind[f"{twin}_kl"] == 0).all() and (blind[f"{twin}_agreement"] == 1).all()
        assert (sighted[f"{twin}_kl"] > 0.3).all()


def test_a_policy_that_sees_only_the_game_is_unmoved_by_the_background():
    """Bossfight's ships are brighter than any star, so this policy follows the game but not the backdrop."""

    def by_fire(frames):
        fire = (frames[..., 0] > 250) & (frames[..., 2] < 100)
        return np.sin(fire.sum((1, 2))[:, None] / 50 + np.arange(15))

    means = play(by_fire, 2, replace(GAME, env_id="bossfight"), list(TWINS), 0).means
    assert means["background_kl"].mean() < 0.2 * means["assets_kl"].mean()


def test_the_shift_is_the_kl_from_the_original_to_the_twin():
    original, twin = [[0.7, 0.2, 0.1], [0.5, 0.3, 0.2]], [[0.2, 0.5, 0.3], [0.9, 0.05, 0.05]]
    measures = frame_measures(np.log([original, twin]), ["assets"])
    assert measures["assets_kl"] == pytest.approx(stats.entropy(original, twin, axis=1))
    assert measures["assets_entropy"] == pytest.approx(stats.entropy(twin, axis=1))
    assert measures["assets_agreement"].tolist() == [False, True]


def test_each_env_plays_exactly_one_episode():
    sizes = []

    def counting(frames):
        sizes.append(len(frames))
        return np.zeros((len(frames), 15))

    assert len(play(counting, 6, GAME, [], 0).returns) == 6
    assert sizes[0] == 6 > sizes[-1] and sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize(("start", "count"), [(0, 500), (2**31 - 600, 500), (7, 1)])
def test_unseen_levels_are_unseen(start, count):
    first, size = evaluation.unseen_levels(ppo.Args(start_level=start, num_levels=count)).values()
    assert 10**9 < size < 2**31 - first and (first >= start + count or first + size <= start)


def test_an_evaluation_repeats_byte_for_byte_and_reaches_the_report(script, tmp_path):
    train(script, tmp_path, "--env-id fruitbot --encoder impoola")
    outputs = []
    for _ in range(2):
        evaluate.main(evaluate.Args(tmp_path, episodes=2))
        outputs.append((tmp_path / "evaluation.json").read_bytes())
    assert outputs[0] == outputs[1]
    agents = json.loads(outputs[0])["agents"]
    assert len(agents) == 1 + (script is dual)
    for agent in agents:
        assert agent["gap"]["value"] == agent["train_return"]["value"] - agent["unseen_return"]["value"]
        assert agent["gap"]["low"] <= agent["gap"]["value"] <= agent["gap"]["high"]
        assert len(imageio.imread(tmp_path / f"evaluation-agent{agent['agent']}.gif")) > 1
    report.main(report.Args(tmp_path))
    section = (tmp_path / "report.md").read_text(encoding="utf-8").partition("## Robustness")[2]
    assert f"| {agents[0]['entropy']['value']:.2f} [" in section


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        ({"weights": torch.zeros(3)}, "not one of our"),
        ({"config": {"format_version": 1}}, "not one of our"),
    ],
)
def test_a_bad_checkpoint_is_named(tmp_path, content, message):
    if content is not None:
        torch.save(content, tmp_path / "checkpoint.pt")
    with pytest.raises(SystemExit, match=message):
        evaluate.main(evaluate.Args(tmp_path))


@pytest.mark.parametrize(
    ("options", "name", "game", "first", "last"),
    [
        ({}, "evaluation", "fruitbot", 13, 2**31 - 2),
        (
            {"env_id": "BigFish", "start_level": 50, "num_levels": 4, "step": 16},
            "evaluation-bigfish-from50-levels4-step16",
            "bigfish",
            50,
            53,
        ),
    ],
)
def test_each_return_comes_from_its_own_levels_and_network(tmp_path, monkeypatch, options, name, game, first, last):
    """Real envs, whose return is replaced by the number of the level that they start on."""
    train(ppo, tmp_path, "--env-id fruitbot --start-level 10 --num-levels 3 --keep-every 16")
    frame, played = np.zeros((1, 64, 64, 3), np.uint8), []

    def play_levels(policy, count, given, twins, seed):
        games = ppo.make_games(given, (count, seed, given.start_level, given.num_levels))
        levels = np.array([info["level_seed"] for info in games.get_info()])
        played.append((given.env_id, levels, policy(frame)))
        means = frame_measures(np.log(np.full((3, count, 15), 1 / 15)), twins)
        return Episodes(levels.astype(float), means, [(frame.repeat(3, 0), np.full((3, 15), 1 / 15))])

    monkeypatch.setattr(evaluation, "play", play_levels)
    evaluate.main(evaluate.Args(tmp_path, episodes=12, **options))
    [result] = json.loads((tmp_path / f"{name}.json").read_text())["agents"]
    assert [entry[0] for entry in played] == ["fruitbot", game] and len(list(tmp_path.glob("evaluation*.json"))) == 1
    assert set(played[0][1]) == {10, 11, 12} and first <= played[1][1].min() < played[1][1].max() <= last
    assert 10 <= result["train_return"]["value"] <= 12 and first <= result["unseen_return"]["value"] <= last
    assert (result["gap"]["value"] is None) == (game != "fruitbot")
    logits = {step: ppo.load_policy(tmp_path, step).network(torch.from_numpy(frame))[0].numpy() for step in (16, 32)}
    assert [step for step in logits if (logits[step] == played[1][2]).all()] == [options.get("step", 32)]
