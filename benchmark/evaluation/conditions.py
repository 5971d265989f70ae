"""What an evaluation plays. A condition is a task: a game with its difficulty, its levels and its options."""

from dataclasses import dataclass, replace

from benchmark.analysis.runs import ALL_LEVELS, Task
from benchmark.evaluation.saved import SavedRun
from benchmark.folders.formats import Record

FIRST_UNSEEN = 2**30  # far above usual training levels, and above those that use_sequential_levels goes on to
LOOKS = {"use_backgrounds": True, "use_monochrome_assets": False, "restrict_themes": False}  # with their defaults
LOOKS |= {"center_agent": True, "paint_vel_info": False}
TWINS = {"background": "use_backgrounds", "assets": "use_monochrome_assets"}  # these leave the game itself as it is


@dataclass(frozen=True)
class Condition:
    name: str
    task: Task
    options: Record  # the --test-env-options that make the run's test envs play it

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


def name_of(options: Record) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(options.items()))


def level_options(task: Task) -> Record:
    return {"start_level": task.start_level, "num_levels": task.num_levels}


def unseen_levels(config: Record) -> range:
    """High levels that neither the run nor its --init-from ancestors trained on. Training on all leaves none."""
    free = unseen_levels(config["parent"]) if config["parent"] else range(FIRST_UNSEEN, ALL_LEVELS)
    trained = Task(**config["tasks"]["train"]).levels
    below = range(free.start, min(free.stop, trained.start))
    above = range(max(free.start, trained.stop), free.stop)
    return max(below, above, key=len)


def choose(run: SavedRun) -> tuple[Condition, Condition, Condition]:
    """The training task; the run's test task, on unseen levels unless it names some; that with the user's changes."""
    train, test = Task(**run.config["tasks"]["train"]), Task(**run.config["tasks"]["test"])
    own = Condition("test", test, run.config["settings"]["test_env_options"] | level_options(test))
    unseen = unseen_levels(run.config)
    if unseen and not test.num_levels:
        own = own.changed({"start_level": unseen.start, "num_levels": len(unseen)}, "unseen")

    asked = run.request.options
    env = {"env_id": run.request.env_id} if run.request.env_id else {}
    name = name_of(asked | env) or own.name
    if run.request.names_levels:
        first = train.start_level + train.num_levels if asked.get("num_levels") else 0
        asked = {"start_level": first, "num_levels": 0} | asked
    chosen = replace(own, task=replace(own.task, env_id=run.request.env_id or test.env_id)).changed(asked, name)
    return Condition("train", train, level_options(train)), own, chosen
