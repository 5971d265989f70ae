"""Evaluate a run of a Procgen script: returns on its training and test task, and the policy's shifts."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from PIL.Image import Image

from benchmark.analysis import intervals
from benchmark.analysis.tasks import describe
from benchmark.evaluation.animation import make_gif
from benchmark.evaluation.choice import Choice, choose_tasks
from benchmark.evaluation.envs import EnvMaker, StockEnvs
from benchmark.evaluation.episodes import Episodes, Logits, play, twins_of
from benchmark.evaluation.files import show, stored, write_evaluation
from benchmark.evaluation.own_envs import OwnEnvs
from benchmark.evaluation.request import Request
from benchmark.evaluation.saved import SavedRun
from benchmark.evaluation.video import encode_mp4, film
from ppo_procgen import Group, Task, as_json, derive_seed, is_gymnasium, make_games, require


@dataclass
class Player:
    """One of the run's agents, with what it is to play."""

    number: int
    policy: Logits
    envs: EnvMaker
    tasks: Choice


def make_player(run: SavedRun, number: int, request: Request) -> Player:
    network = run.policies[number - 1].network
    envs: EnvMaker
    if run.env_script:
        envs = OwnEnvs(run.env_script, run.state, number)
    else:
        envs = StockEnvs(run.state, number)

    mode = run.state["config"]["settings"]["distribution_mode"]
    tasks = choose_tasks(envs, request.test_env_id(), request.test_env_options | request.levels(), mode)
    changed = request.env_id or request.test_env_options
    if changed and (is_gymnasium(tasks.train.env_id) or is_gymnasium(tasks.test.env_id)):
        require_same_spaces(tasks)
    return Player(number, lambda frames: network(torch.from_numpy(frames))[0].numpy(), envs, tasks)


def spaces_of(side: str, task: Task) -> str:
    with contextlib.closing(make_games(Group(side, task, 1, 0))) as games:
        return f"{games.spaces.pixels} frames and {games.spaces.num_actions} actions"


def require_same_spaces(tasks: Choice) -> None:
    trained = spaces_of("train", tasks.train)
    tested = spaces_of("test", tasks.test)
    require(trained == tested, f"the run has {trained}, but the test env {tasks.test.env_id} has {tested}")


def summarise(train: Episodes, test: Episodes, twins: list[str], has_gap: bool) -> dict[str, Any]:
    gap = intervals.difference(train.returns, test.returns) if has_gap else intervals.Estimate(None)
    means = {name: stored(intervals.mean(values)) for name, values in test.means.items()}
    shifts = {}
    for twin in twins:
        shifts[twin] = {name: means[f"{twin}_{name}"] for name in ("kl", "agreement", "entropy")}
    return {
        "train_return": stored(intervals.mean(train.returns)),
        "unseen_return": stored(intervals.mean(test.returns)),
        "gap": stored(gap),
        "entropy": means["entropy"],
        "policy_shift": shifts,
    }


def view_titles(twins: dict[str, Task]) -> list[str]:
    if not twins:
        return ["original"]
    background = "with background" if twins["background"].options.get("use_backgrounds", True) else "no background"
    assets = "monochrome assets" if twins["assets"].options.get("use_monochrome_assets") else "drawn assets"
    return ["original", background, assets]


def video_titles(tasks: Choice) -> list[str]:
    if not tasks.has_levels:
        return ["Training env", "Test env"]
    if tasks.tests_on_training_levels():
        return ["Training level", "Test level"]
    return ["Training level", "Unseen level"]


def video_caption(run: SavedRun, player: Player) -> str:
    config = run.state["config"]
    train = player.tasks.train
    method = config["settings"]["exp_name"]
    if method == "ppo_procgen":
        method = "PPO"
    if len(run.policies) > 1:
        method += f", agent {player.number},"
    return f"{method} after {run.state['global_step']:,} steps on {describe(train)} of {train.env_id}"


def video_frames(run: SavedRun, player: Player, seed: int) -> Iterator[Image]:
    train = Group("train", player.tasks.train, 1, derive_seed(seed, 0))
    test = Group("test", player.tasks.test, 1, derive_seed(seed, 1))
    return film(player.policy, player.envs, [train, test], video_titles(player.tasks), video_caption(run, player))


def announce(tasks: Choice) -> None:
    print(f"Training task: {tasks.train.env_id}, {describe(tasks.train)}")
    print(f"Test task: {tasks.test.env_id}, {describe(tasks.test)}")
    if tasks.why_no_gap():
        print(f"There is no gap, since {tasks.why_no_gap()}.")
    if tasks.tests_on_training_levels():
        print("warning: the unseen levels include some that this run trained on")


def evaluate_agent(run: SavedRun, player: Player, request: Request) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Its results, and its films by the end of their file's name."""
    tasks = player.tasks
    is_procgen = not is_gymnasium(tasks.test.env_id)
    twins = twins_of(tasks.test) if is_procgen and player.envs.takes_options else {}
    name = f"agent {player.number} after {run.state['global_step']:,} steps"
    print(f"{name.capitalize()}: {request.episodes} episodes on each task, with 95% intervals", flush=True)

    train = play(player.policy, player.envs, Group("train", tasks.train, request.episodes, 2 * request.seed), {})
    test = play(player.policy, player.envs, Group("test", tasks.test, request.episodes, 2 * request.seed + 1), twins)
    result = summarise(train, test, list(twins), has_gap=not tasks.why_no_gap())
    show(result)

    caption = f"{tasks.test.env_id}, {name}, {video_titles(tasks)[1].lower()}"
    films = {f"agent{player.number}.gif": make_gif(test.film, caption, view_titles(twins), is_procgen)}
    if request.video:
        films[f"agent{player.number}.mp4"] = encode_mp4(video_frames(run, player, request.seed))
    return {"agent": player.number} | result, films


def levels_of(task: Task) -> dict[str, int]:
    return {"start_level": task.start_level, "num_levels": task.num_levels}


def evaluate_agents(run: SavedRun, request: Request) -> None:
    players = [make_player(run, index + 1, request) for index in range(len(run.policies))]
    tasks = players[0].tasks
    announce(tasks)

    agents = []
    films: dict[str, bytes] = {}
    for player in players:
        own_result, own_films = evaluate_agent(run, player, request)
        agents.append(own_result)
        films |= own_films

    result = {
        "env_id": tasks.train.env_id,
        "global_step": run.state["global_step"],
        "episodes": request.episodes,
        "seed": request.seed,
        "unseen_env_id": tasks.test.env_id,
        "train_levels": levels_of(tasks.train),
        "unseen_levels": levels_of(tasks.test),
        "train_task": as_json(tasks.train),
        "test_task": as_json(tasks.test),
        "agents": agents,
    }
    write_evaluation(run.folder, request.file_stem(), result, films)
