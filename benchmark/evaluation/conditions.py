"""What an evaluation plays. A condition is a task: a game with its difficulty, its levels and its options."""

from dataclasses import dataclass, replace
from typing import Any

from benchmark.analysis.runs import ALL_LEVELS, Task
from benchmark.evaluation.request import Request

Record = dict[str, Any]
FIRST_UNSEEN = 2**30  # far above usual training levels, and above those that use_sequential_levels goes on to
LOOKS = {"use_backgrounds": True, "use_monochrome_assets": False, "restrict_themes": False}  # with their defaults
LOOKS |= {"center_agent": True, "paint_vel_info": False}
TWINS = {"background": "use_backgrounds", "assets": "use_monochrome_assets"}  # these leave the game itself as it is


@dataclass(frozen=True)
class Condition:
    name: str
    task: Task
    options: Record
    """the --test-env-options that make the run's test envs play it"""

    @property
    def games(self) -> list[str]:
        return self.task.env_id.split(",")

    def changed(self, options: Record, name: str = "") -> "Condition":
        task = self.task
        for key, value in options.items():
            if key == "distribution_mode" and task.distribution_mode:
                task = replace(task, distribution_mode=str(value).lower())
            elif key in ("start_level", "num_levels"):
                task = replace(task, **{key: value})
            else:
                task = replace(task, options=task.options | {key: value})
        return Condition(name or name_of(options), task, self.options | options)

    def twins(self) -> dict[str, "Condition"]:
        """On Procgen, each has one of its options the other way round."""
        looks = LOOKS | self.task.options
        return {kind: self.changed({key: not looks[key]}) for kind, key in TWINS.items() if self.task.distribution_mode}


def name_of(options: Record) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(options.items()))


def level_options(task: Task) -> Record:
    return {"start_level": task.start_level, "num_levels": task.num_levels}


def unseen_levels(config: Record | None) -> range:
    """High levels that neither the run nor its --init-from ancestors trained on. Training on all leaves none."""
    if config is None:
        return range(FIRST_UNSEEN, ALL_LEVELS)
    free = unseen_levels(config["parent"])
    trained = Task(**config["tasks"]["train"]).levels
    below = range(free.start, min(free.stop, trained.start))
    above = range(max(free.start, trained.stop), free.stop)
    return max(below, above, key=len)


def choose(config: Record, request: Request) -> tuple[Condition, Condition, Condition]:
    """The training task; the run's test task, on unseen levels unless it names some; that with the user's changes."""
    task = Task(**config["tasks"]["train"])
    train = Condition("train", task, level_options(task))

    task = Task(**config["tasks"]["test"])
    own = Condition("test", task, config["settings"]["test_env_options"] | level_options(task))
    unseen = unseen_levels(config)
    if unseen and not task.num_levels:
        own = own.changed({"start_level": unseen.start, "num_levels": len(unseen)}, "unseen")

    asked = request.options
    if request.names_levels:
        after_training = train.task.start_level + train.task.num_levels
        asked = {"start_level": after_training if asked.get("num_levels") else 0, "num_levels": 0} | asked
    env = {"env_id": request.env_id} if request.env_id else {}
    test = own.changed(asked, name_of(request.options | env) or own.name)
    return train, own, replace(test, task=replace(test.task, **env))  # type: ignore[arg-type]
