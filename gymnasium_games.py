"""Gymnasium's envs with images, for the Procgen scripts. A script imports this only for such an --env-id.

    python ppo_procgen.py --env-id my_module:MyEnv-v0 --num-levels 200

A level is the seed given to reset. An env's state cannot be saved, so a run that resumes replays each episode.
"""

import ast
import contextlib
import hashlib
import importlib
import importlib.util
import inspect
import json
import os
import random
import sys
import sysconfig
import weakref
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

Options = dict[str, Any]
ALL_LEVELS = 2**31 - 1
DEFAULT_EPISODE_STEPS = 27_000  # the usual limit on Atari


class RunError(Exception):
    """A problem that the user can fix. A script shows it without a traceback, as it does its own of this name."""


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise RunError(problem)


def derive_seed(*keys: int) -> int:
    """An independent seed for each tuple of keys, below 2^31."""
    return int(np.random.SeedSequence(keys[0], spawn_key=keys[1:]).generate_state(1)[0] >> 1)


@contextlib.contextmanager
def own_generators(*keys: int) -> Iterator[None]:
    """For an env's code, which may draw from the global generators or seed them. The script's come back afterwards."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        seed = derive_seed(*keys)
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


# ------------------------------------------------------------------------------------------- an env's id and its code


def registered_id(env_id: str) -> str:
    """The id in Gymnasium's spelling. The module of module:Name-v0 is imported, from the current folder too."""
    module, colon, name = env_id.rpartition(":")
    require(not name.lower().startswith("procgen-"), f"--env-id {env_id}: write only the game's name, as in starpilot")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        if module:
            importlib.import_module(module)
        elif name.lower().startswith("ale/"):
            importlib.import_module("ale_py")
        spellings = {known.lower(): known for known in gym.registry}
        return module + colon + gym.spec(spellings.get(name.lower(), name)).id
    except (gym.error.Error, ImportError) as error:
        fix = "Write module:Name-v0, where the module is installed or in this folder, and calls gymnasium.register."
        raise RunError(f"--env-id {env_id}: {str(error).rstrip('. ')}. {fix}") from error


def creator_of(env_id: str) -> Callable:
    """The class or function that makes the env."""
    creator: Any = gym.spec(registered_id(env_id).rpartition(":")[2]).entry_point
    return gym.envs.registration.load_env_creator(creator) if isinstance(creator, str) else creator


def own_file(module: str) -> Path | None:
    """The source of an imported module, unless it belongs to Python or to an installed package."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_installed = file.startswith(sysconfig.get_path("stdlib")) or "-packages/" in file
    return Path(file) if file.endswith(".py") and not is_installed else None


def imports_of(module: str, source: bytes) -> Iterator[str]:
    """Every name in the module's import statements that may be a module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), sys.modules[module].__package__)
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)


def env_version(env_id: str) -> dict[str, str]:
    """Hashes of the env's code: this file, the module that the id names, and the user's own modules behind the env."""
    creator = creator_of(env_id)
    named = env_id.rpartition(":")[0]
    sources = {"gymnasium_games": Path(__file__).read_bytes()}
    waiting = [getattr(creator, "__module__", "")]
    if getattr(sys.modules.get(named), "__file__", None):  # installed or not
        sources[named] = Path(inspect.getfile(sys.modules[named])).read_bytes()
        waiting += imports_of(named, sources[named])
    while waiting:
        module = waiting.pop()
        file = own_file(module)
        if file and module not in sources and module != "__main__":  # the script has a hash of its own
            sources[module] = file.read_bytes()
            waiting += imports_of(module, sources[module])
    return {module: hashlib.sha256(source).hexdigest() for module, source in sorted(sources.items())}


def task_entries(args: Any, options: Options) -> Options:
    """A task's entries, but for its levels. `options` are keywords for gymnasium.make."""
    limit = {"max_episode_steps": args.max_episode_steps} if args.max_episode_steps else {}
    return {"env_id": args.env_id, "distribution_mode": None, "options": limit | options, "frame_max": args.frame_max}


def make_env(env_id: str, options: Options) -> gym.Env:
    """gymnasium.make, with a time limit for an env that has none."""
    spec = gym.spec(registered_id(env_id).rpartition(":")[2])
    limit: Options = {"max_episode_steps": spec.max_episode_steps or DEFAULT_EPISODE_STEPS}
    try:
        return gym.make(env_id, **(limit | options))
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        if not options:
            raise
        choices = ", ".join([*inspect.signature(creator_of(env_id)).parameters, *limit])
        raise RunError(f"{env_id} refuses the options {options} ({error!r:.160}). It takes: {choices}") from error


# ----------------------------------------------------------------------------------------------- frames and actions


@dataclass(frozen=True)
class Spaces:
    """What an env shows and takes."""

    frame_shape: tuple[int, ...]
    """as the env gives a frame"""
    frame_max: int
    num_actions: int
    first_action: int

    @property
    def pixels(self) -> tuple[int, ...]:
        """(height, width, colours), as the network gets a frame."""
        return self.as_pixels(np.zeros(self.frame_shape, np.uint8)).shape

    def as_pixels(self, frames: Any) -> np.ndarray:
        """Frames as the env gives them, to (..., height, width, colours) in 0..255. A stack becomes more colours."""
        frames = np.asarray(frames)
        shape = self.frame_shape
        in_range = frames.dtype.kind != "f" and 0 <= frames.min() and frames.max() <= self.frame_max
        if not in_range or frames.shape[-len(shape) :] != shape:
            given = f"{frames.dtype} from {frames.min():g} to {frames.max():g}, shaped {frames.shape}"
            raise RunError(f"frames must be whole numbers from 0 to {self.frame_max}, shaped {shape}, not {given}")

        if len(shape) == 4:  # (stack, height, width, colours)
            frames = np.concatenate(list(np.moveaxis(frames, -4, 0)), -1)
        elif len(shape) == 2:  # (height, width)
            frames = frames[..., None]
        elif shape[0] < shape[2]:  # (colours, height, width)
            frames = np.moveaxis(frames, -3, -1)
        if self.frame_max != 255:
            frames = frames * (255 / self.frame_max) + 0.5
        return frames.astype(np.uint8)


def spaces_of(env: gym.Env, task: Options) -> Spaces:
    frames: Any = env.observation_space
    actions: Any = env.action_space
    images = isinstance(frames, gym.spaces.Box) and frames.dtype == np.uint8 and 2 <= len(frames.shape) <= 4
    require(images, f"{task['env_id']} gives {frames!s:.80}. Wrap it to give uint8 images, or stacks of them.")
    require(isinstance(actions, gym.spaces.Discrete), f"{task['env_id']} takes {actions}. Wrap it to take Discrete.")
    return Spaces(frames.shape, task["frame_max"] or int(frames.high.max()), int(actions.n), int(actions.start))


class EnvPolicy:
    """A script's Policy, which here takes frames as the env gives them, and returns the env's own actions."""

    def __init__(self, policy: Any, spaces: Spaces) -> None:
        self.policy = policy
        self.network = policy.network
        self.spaces = spaces

    def __call__(self, frames: Any, greedy: bool = False) -> np.ndarray:
        return self.policy(self.spaces.as_pixels(frames), greedy) + self.spaces.first_action


# ---------------------------------------------------------------------------------------------- normalising wrappers


def normalisers(env: gym.Env) -> Iterator[Any]:
    """The env's wrappers that learn statistics as it plays."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
            yield env
        env = env.env


def get_statistics(env: gym.Env) -> list[dict[str, Any]]:
    """What those wrappers have learned, as plain numbers."""
    statistics = []
    for wrapper in normalisers(env):
        if isinstance(wrapper, gym.wrappers.NormalizeReward):
            values = vars(wrapper.return_rms) | {"discounted_reward": wrapper.discounted_reward}
        else:
            values = vars(wrapper.obs_rms)
        arrays = {name: np.asarray(value) for name, value in values.items()}
        statistics.append({name: [array.tolist(), array.dtype.name] for name, array in arrays.items()})
    return statistics


def set_statistics(env: gym.Env, statistics: list[dict[str, Any]]) -> None:
    for wrapper, saved in zip(normalisers(env), statistics):
        values = {name: np.array(numbers, dtype) for name, (numbers, dtype) in saved.items()}
        count = values.pop("count").item()
        if isinstance(wrapper, gym.wrappers.NormalizeReward):
            wrapper.discounted_reward = values.pop("discounted_reward")
            vars(wrapper.return_rms).update(values, count=count)
        else:
            vars(wrapper.obs_rms).update(values, count=count)


# ------------------------------------------------------------------------------------------------------------ games


def trial_reset(env: gym.Env, seed: int, trial: int) -> np.ndarray:
    """An episode's first frame. The env's normalising wrappers learn nothing from it."""
    statistics = get_statistics(env)
    with own_generators(seed, trial):
        frame, _ = env.reset(seed=seed)
    set_statistics(env, statistics)
    return np.array(frame)


def follows_its_seed(env: gym.Env) -> bool:
    """Whether two resets with one seed give one frame. Several seeds are tried, since an env may have few starts."""
    return all(np.array_equal(trial_reset(env, seed, 0), trial_reset(env, seed, 1)) for seed in range(8))


@dataclass
class Episode:
    """Where an env stands: all that it takes to replay its episode so far."""

    levels: list[int]
    """the first of the levels to draw from, and their number"""
    key: list[int]
    """the seed of the training envs or of the test envs, and this env's place among them"""
    episode: int = 0
    actions: list[int] = field(default_factory=list)
    statistics: list[dict[str, Any]] = field(default_factory=list)
    """those of the env's normalising wrappers, as the episode began"""

    @property
    def level(self) -> int:
        start, count = self.levels
        return start + derive_seed(*self.key, self.episode) % count


class GymnasiumGame:
    """One Gymnasium env in mid-episode."""

    def __init__(self, env: gym.Env, name: str, task: Options, key: list[int]) -> None:
        self.env = env
        self.name = f"the {name} env {task['env_id']}"
        self.spaces = spaces_of(env, task)
        self.now = Episode([task["start_level"], task["num_levels"] or ALL_LEVELS], key)
        self.level = self.now.level
        self.frame = np.zeros(self.spaces.pixels, np.uint8)
        self.reward = np.float32(0)
        self.done = True
        self.last_frame: np.ndarray | None = None  # of an episode that a time limit has just ended

    def start(self, episode: Episode) -> None:
        self.now = replace(episode, actions=[], statistics=get_statistics(self.env))
        self.level = episode.level
        with own_generators(*episode.key, episode.episode, 0):
            frame, _ = self.env.reset(seed=self.level)
        self.frame = self.spaces.as_pixels(frame)

    def step(self, action: int) -> None:
        frame, reward, terminated, truncated, _ = self.env.step(action)
        self.now.actions.append(action)
        self.frame = self.spaces.as_pixels(frame)
        self.reward = np.float32(reward)  # type: ignore[arg-type]
        require(np.isfinite(self.reward), f"{self.name} gave a reward of {reward} on level {self.level}")

        self.done = terminated or truncated
        self.last_frame = self.frame if truncated and not terminated else None
        if self.done:
            self.start(Episode(self.now.levels, self.now.key, self.now.episode + 1))

    def get_state(self) -> bytes:
        return json.dumps([asdict(self.now), zlib.crc32(self.frame.tobytes())]).encode()

    def set_state(self, state: bytes) -> bool:
        """Returns whether the replay led to the saved frame."""
        saved, checksum = json.loads(state)
        episode = Episode(**saved)
        set_statistics(self.env, episode.statistics)
        self.start(episode)
        for action in episode.actions:
            self.step(action)
        return self.now.episode == episode.episode and zlib.crc32(self.frame.tobytes()) == checksum


@dataclass
class Observation:
    """As in the scripts: what the envs show after an action, a row for each."""

    frames: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    levels: np.ndarray
    cut_off: dict[int, np.ndarray]


class GymnasiumGames:
    """The training envs, followed by the test envs, with the interface of ProcgenGames. They step one after another."""

    def __init__(self, args: Any, train: Options, test: Options, seeds: list[int]) -> None:
        self.names = [train["env_id"]]
        self.has_levels = True
        self.stack = contextlib.ExitStack()
        weakref.finalize(self, self.stack.close)
        self.games = [self.make_game("train", train, seeds[0], place) for place in range(args.num_envs)]
        self.games += [self.make_game("test", test, seeds[1], place) for place in range(args.num_test_envs)]

        self.spaces = self.games[0].spaces
        for game in self.games:
            require(game.spaces == self.spaces, f"{game.name} has {game.spaces}, but training has {self.spaces}")
            game.start(game.now)

    def make_game(self, name: str, task: Options, seed: int, place: int) -> GymnasiumGame:
        with own_generators(seed, place):
            env = self.stack.enter_context(make_env(task["env_id"], task["options"]))
        env.unwrapped.np_random = np.random.default_rng([seed, place])  # in case reset does not seed it
        game = GymnasiumGame(env, name, task, [seed, place])
        if place == 0 and not follows_its_seed(env):
            self.has_levels = False
            problem = f"{game.name} ignores the seed given to reset, so it has no fixed set of levels"
            require(not task["num_levels"], f"{problem}. Make reset follow its seed, or use --num-levels 0.")
        return game

    def observe(self) -> Observation:
        return Observation(
            frames=np.stack([game.frame for game in self.games]),
            rewards=np.array([game.reward for game in self.games], np.float32),
            dones=np.array([game.done for game in self.games], bool),
            levels=np.array([game.level for game in self.games]),
            cut_off={i: game.last_frame for i, game in enumerate(self.games) if game.last_frame is not None},
        )

    def act(self, actions: np.ndarray) -> None:
        for game, action in zip(self.games, actions.tolist()):
            game.step(action + self.spaces.first_action)

    def state_dict(self) -> list[Tensor]:
        return [torch.frombuffer(bytearray(game.get_state()), dtype=torch.uint8) for game in self.games]

    def load_state_dict(self, states: list[Tensor]) -> None:
        repeated = [game.set_state(state.numpy().tobytes()) for game, state in zip(self.games, states)]
        if not all(repeated):
            print(f"warning: {self.names[0]} does not repeat itself from its seed, so resuming is not exact")
