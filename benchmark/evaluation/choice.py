"""Choose what an evaluation plays: the run's own two tasks, with the test task changed as the user asks."""

from dataclasses import dataclass, replace

from benchmark.analysis.tasks import have_one_scale
from benchmark.evaluation.envs import EnvMaker, on_all_levels
from ppo_procgen import ALL_LEVELS, LEVEL_OPTIONS, Options, Task, is_gymnasium, require, with_options

NEGLIGIBLE_SHARE = 1e-4  # 500 training levels are 2e-7 of all levels


@dataclass(frozen=True)
class Choice:
    train: Task
    test: Task
    has_levels: bool

    def why_no_gap(self) -> str | None:
        if not self.has_levels:
            return "the env ignores its seed, so it has no training levels and no unseen ones"
        if not have_one_scale(self.train, self.test):
            return "returns on these two tasks have different scales"
        return None

    def tests_on_training_levels(self) -> bool:
        if self.why_no_gap():
            return False
        train = levels_of(self.train)
        test = levels_of(self.test)
        shared = range(max(train.start, test.start), min(train.stop, test.stop))
        return len(shared) > NEGLIGIBLE_SHARE * len(test)


def levels_of(task: Task) -> range:
    return range(task.start_level, task.start_level + (task.num_levels or ALL_LEVELS))


def beside_training_levels(test: Task, train: Task) -> Task:
    """The larger range of levels that is left. A run on all levels leaves none, and is tested on all."""
    trained = levels_of(train)
    unseen = max(range(trained.stop, ALL_LEVELS), range(trained.start), key=len)
    return replace(test, start_level=unseen.start, num_levels=len(unseen)) if unseen else test


def in_other_env(task: Task, env_id: str, distribution_mode: str) -> Task:
    """The levels stay. So do the options, between two of Procgen's games."""
    if not is_gymnasium(env_id) and not is_gymnasium(task.env_id):
        return replace(task, env_id=env_id)
    mode = None if is_gymnasium(env_id) else distribution_mode
    return Task(env_id, mode, task.start_level, task.num_levels)


def changed_task(task: Task, options: Options) -> Task:
    if not is_gymnasium(task.env_id):
        options = {key.lower(): value for key, value in options.items()}
    if "start_level" in options and levels_of(task).stop == ALL_LEVELS:  # a range without an end keeps none
        task = replace(task, num_levels=0)
    return with_options(task, options)


def choose_tasks(envs: EnvMaker, env_id: str | None, options: Options, distribution_mode: str) -> Choice:
    train = envs.tasks["train"]
    test = envs.tasks["test"]
    if env_id and env_id != test.env_id:
        test = in_other_env(test, env_id, distribution_mode)
    test = changed_task(test, options)
    gives_levels = any(key.lower() in LEVEL_OPTIONS for key in options)

    train_has_levels = envs.has_levels("train", train)
    test_has_levels = envs.has_levels("test", test)
    if not train_has_levels:  # as older scripts let a run ask for levels all the same
        train = on_all_levels(train)
    if not test_has_levels:
        problem = f"{test.env_id} ignores the seed given to reset, so it has no fixed set of levels"
        require(not (gives_levels and test.num_levels), f"{problem}. Use --num-levels 0.")
        test = on_all_levels(test)
    elif not gives_levels and not test.num_levels and envs.takes_options:
        test = beside_training_levels(test, train)
    return Choice(train, test, train_has_levels and test_has_levels)
