"""Which runs each WPO/SPO study needs. Studies that need the same run share it."""

from dataclasses import dataclass, replace
from pathlib import Path

from benchmark.analysis.curves import last_step
from benchmark.studies.envs import GRID_WORLD, NCHAIN

COSTS_FILE = "grid_costs.csv"  # in the output folder
TASKS = {  # steps, and the return that the defaults should reach
    "Taxi-v4": (100_000, 7),
    "CliffWalking-v1": (50_000, -15),
    "CartPole-v1": (50_000, 450),
    "Acrobot-v1": (50_000, -120),
    "Pendulum-v1": (40_000, -300),
    "Hopper-v5": (1_000_000, 2000),
}
SMALL_TASKS = list(TASKS)[:-1]
DELTAS = (0.002, 0.01, 0.04, 0.15, 0.6)  # equal δ is not an equal step, so each method takes its best of these
FIRST_TUNING_SEED = 101
ALGOS = ("wpo", "spo", "kl")
BASELINES = "benchmark.studies.wpo_spo.sb3"
BASELINES_LONGER = 3  # they are tuned at our length, then train this many times as long


@dataclass(frozen=True)
class Variant:
    """One curve: a method on a task, over `seeds` seeds."""

    panel: str
    label: str
    env_id: str
    name: str  # of its folder
    steps: int
    seeds: int
    flags: tuple[str, ...]
    module: str = "wpo_spo"
    batch_size: int = 512  # steps in an iteration
    first_seed: int = 1
    tuning_seeds: int = 0  # if any, δ is still to be chosen, on this many other seeds
    chosen_delta: float | None = None
    tuning_steps: int | None = None  # if not `steps`

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)

    def with_delta(self, delta: float) -> "Variant":
        flags = (*self.flags, "--delta", str(delta))
        return replace(self, name=f"{self.name}-delta{delta}", flags=flags, tuning_seeds=0, chosen_delta=delta)

    def trials(self) -> list["Variant"]:
        """The runs that choose δ."""
        steps = self.tuning_steps or self.steps
        on_other_seeds = replace(self, first_seed=FIRST_TUNING_SEED, seeds=self.tuning_seeds, steps=steps)
        return [on_other_seeds.with_delta(delta) for delta in DELTAS] if self.tuning_seeds else []

    @property
    def last_step(self) -> int:
        return last_step(self.steps, self.batch_size)

    def run_dir(self, out: Path, seed: int) -> Path:
        return out / "runs" / self.env_id.rpartition(":")[2] / self.name / f"seed{seed}"

    def command(self, out: Path, seed: int) -> list[str]:
        """What follows `python -m`. These small networks stay on the CPU, so that run times can be compared."""
        common = ["--env-id", self.env_id, "--total-timesteps", str(self.steps), "--seed", str(seed)]
        device = [] if self.module == BASELINES else ["--no-cuda"]
        flags = [str(out / word) if word == COSTS_FILE else word for word in self.flags]
        return [self.module, *common, *flags, *device, "--run-dir", str(self.run_dir(out, seed))]


def on_task(task: str, label: str, algo: str, seeds: int, **settings: object) -> Variant:
    """Default settings but for the ones given."""
    flags = [word for name, value in settings.items() for word in ("--" + name.replace("_", "-"), str(value))]
    name = "-".join([algo, *map(str, settings.values())])
    return Variant(task, label, task, name, TASKS[task][0], seeds, ("--algo", algo, *flags))


def on_toy(env_id: str, panel: str, algo: str, delta: float | None, samples: int, steps: int) -> Variant:
    """Algorithm 1: each update sees only `samples` fresh steps. Without `delta` it is tuned."""
    flags = f"--algo {algo} --advantage gae --num-envs 1 --num-steps {samples}".split()
    if env_id == GRID_WORLD and algo != "kl":
        flags += ["--cost-matrix", COSTS_FILE]
    variant = Variant(panel, algo.upper(), env_id, f"{algo}-{samples}", steps, 10, tuple(flags), batch_size=samples)
    if delta is None:
        return replace(variant, tuning_seeds=5)
    return replace(variant.with_delta(delta), panel=f"{panel}, δ = {delta}", name=f"{algo}-{delta}-{samples}")


def at_best_delta(tasks: list[str], seeds: int, tuning_seeds: int) -> list[Variant]:
    """Each trust region, with the replay critic and with Algorithm 1's on-policy advantages."""
    critics: dict[str, dict[str, str]] = {"": {}, ", on-policy": {"advantage": "gae"}}
    return [
        replace(on_task(task, algo.upper() + suffix, algo, seeds, **settings), tuning_seeds=tuning_seeds)
        for task in tasks
        for suffix, settings in critics.items()
        for algo in ALGOS
    ]


def as_baseline(ours: Variant, algo: str) -> Variant:
    """Stable-Baselines3 on the task of `ours`, with as many trials, seeds and steps to choose its step size."""
    table = ["--table"] * (ours.env_id in SMALL_TASKS[:2])
    variant = replace(ours, label=algo.upper(), name=algo, flags=("--algo", algo, *table), module=BASELINES)
    return replace(variant, seeds=3, steps=BASELINES_LONGER * ours.steps, tuning_steps=ours.steps)


def full_studies() -> dict[str, list[Variant]]:
    returns = [on_task(task, algo.upper(), algo, 5) for task in SMALL_TASKS for algo in ALGOS]
    schedules = ("optimal-then-decay", "optimal-then-fix", "decaying")
    tables, networks = at_best_delta(SMALL_TASKS[:2], 5, 2), at_best_delta(SMALL_TASKS[2:], 3, 1)
    baselines = [as_baseline(v, algo) for v in tables + networks if v.label == "WPO" for algo in ("ppo", "trpo", "a2c")]
    lambdas = [on_task("Taxi-v4", f"SPO, λ = {value}", "spo", 5, sinkhorn_lambda=value) for value in (1, 3, 10)]
    hopper = [on_task("Hopper-v5", algo.upper(), algo, 3) for algo in ALGOS]
    return {
        "returns": returns,
        "tables": tables,
        "networks": networks,
        "hopper": [replace(v, flags=(*v.flags, "--keep-every", "100000")) for v in hopper],
        "baselines": tables + networks + baselines,
        "grid": [on_toy(GRID_WORLD, "Grid world", algo, None, 50, 3000) for algo in ALGOS],
        "beta": [
            on_task(task, schedule, "wpo", 3, **({"beta_schedule": schedule} if schedule in schedules else {}))
            for task in ("Taxi-v4", "CartPole-v1")
            for schedule in ("optimal", *schedules)
        ],
        "lambda": [*(replace(variant, tuning_seeds=2) for variant in lambdas), *tables[:3]],
        "nchain": [
            on_toy(NCHAIN, f"NChain, {samples} samples", algo, None, samples, 20_000)
            for samples in (100, 250, 1000)
            for algo in ALGOS
        ],
    }


def smoke_studies() -> dict[str, list[Variant]]:
    """Every study but Hopper, on its first panel, cut to a length that shows only that it runs. One is tuned.

    A baseline's 16 envs need 3200 steps to end an episode of Taxi.
    """
    return {
        study: [
            replace(v, steps=3200 if v.module == BASELINES else 2048, seeds=1, tuning_seeds=int(study == "grid"))
            for v in variants
            if v.panel == variants[0].panel
        ]
        for study, variants in full_studies().items()
        if study != "hopper"
    }


PRESETS = {"full": full_studies, "smoke": smoke_studies}
