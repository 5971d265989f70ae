"""What a run played: its training and test task, their names in a report, and the protocols of published results."""

from dataclasses import dataclass
from typing import Any

from benchmark.analysis.markup import count
from ppo_procgen import ALL_LEVELS, PROCGEN_OPTIONS, Args, Task, tasks_of

Tasks = dict[str, Task]  # by split: "train" and "test"
TASK_FLAGS = (
    "env_id",
    "distribution_mode",
    "num_levels",
    "start_level",
    "env_options",
    "test_env_options",
    "max_episode_steps",
)


def read_tasks(config: dict[str, Any]) -> Tasks:
    """Format 4 stores what the envs really played, which a script's own code can change. Older runs have only flags."""
    flags = {name: value for name, value in config["settings"].items() if name in TASK_FLAGS}
    train, test = tasks_of(Args(**flags))
    tasks = {"train": train, "test": test}
    for split, stored in config.get("tasks", {}).items():
        tasks[split] = Task(**stored | {"frame_max": None})  # it scales frames for the network, and changes no game
    return tasks


def as_flags(tasks: Tasks) -> dict[str, Any]:
    """The flags that give these tasks, in one spelling. Runs on other tasks then differ in their settings."""
    train = tasks["train"]
    test = tasks["test"]
    usual_test = Task(train.env_id, train.distribution_mode)

    differences = {}
    for name in ("env_id", "distribution_mode", "start_level", "num_levels"):
        if getattr(test, name) != getattr(usual_test, name):
            differences[name] = getattr(test, name)
    for name in sorted(train.options | test.options):
        if test.options.get(name) != train.options.get(name):
            differences[name] = test.options.get(name, PROCGEN_OPTIONS.get(name))

    flags = {
        "num_levels": train.num_levels,
        "start_level": train.start_level,
        "env_options": dict(sorted(train.options.items())),
        "test_env_options": differences,
    }
    if train.distribution_mode:
        flags["distribution_mode"] = train.distribution_mode
    return flags


def describe(task: Task) -> str:
    """All of the task but its game, such as "200 easy levels with use_backgrounds=False"."""
    noun = f"{task.distribution_mode} level" if task.distribution_mode else "level"
    if task.num_levels in (0, ALL_LEVELS - task.start_level):
        text = f"all {noun}s"
    else:
        text = count(task.num_levels, noun)

    if task.start_level:
        text += f" from level {task.start_level}"
    if task.options:
        text += " with " + " and ".join(f"{name}={value}" for name, value in sorted(task.options.items()))
    return text


def have_one_scale(first: Task, second: Task) -> bool:
    """Whether a return on one can be subtracted from a return on the other."""
    same_game = first.env_id == second.env_id and first.distribution_mode == second.distribution_mode
    return same_game and plays_several_levels(first) == plays_several_levels(second)


def plays_several_levels(task: Task) -> bool:
    """Such an episode's return is a sum over levels, to which no published range applies."""
    return bool(task.options.get("use_sequential_levels"))


@dataclass(frozen=True)
class Protocol:
    """How published results were trained: on the first levels of the stock game, and tested on all of its levels."""

    mode: str
    levels: int
    steps: int

    def task(self, game: str, split: str) -> Task:
        return Task(game, self.mode, num_levels=self.levels if split == "train" else 0)

    def has_tasks_of(self, tasks: Tasks) -> bool:
        game = tasks["train"].env_id
        return all(tasks[split] == self.task(game, split) for split in ("train", "test"))

    def __str__(self) -> str:
        return f"{self.steps:,} steps on {describe(self.task('', 'train'))}, tested on all {self.mode} levels"
