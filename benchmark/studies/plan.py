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
DELTAS = (0.02, 0.1, 0.5)  # equal δ is not an equal step across metrics, so every method gets the same choice
BASELINES = "benchmark.studies.sb3"


@dataclass(frozen=True)
class Variant:
    """One curve: a method on a task, over seeds 1 to `seeds`."""

    panel: str
    label: str
    env_id: str
    name: str  # of its folder
    steps: int
    seeds: int
    flags: tuple[str, ...]
    module: str = "wpo_spo"
    batch_size: int = 512  # steps in an iteration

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


def on_toy(env_id: str, panel: str, algo: str, delta: float, samples: int, steps: int) -> Variant:
    """Algorithm 1: each update sees only `samples` fresh steps."""
    flags = f"--algo {algo} --delta {delta} --advantage gae --num-envs 1 --num-steps {samples}".split()
    if env_id == GRID_WORLD and algo != "kl":
        flags += ["--cost-matrix", COSTS_FILE]
    name = f"{algo}-{delta}-{samples}"
    return Variant(f"{panel}, δ = {delta}", algo.upper(), env_id, name, steps, 10, tuple(flags), batch_size=samples)


def full_studies() -> dict[str, list[Variant]]:
    returns = [on_task(task, algo.upper(), algo, 5) for task in SMALL_TASKS for algo in ("wpo", "spo")]
    baselines = [
        replace(on_task(task, algo.upper(), algo, 3), module=BASELINES)
        for task in SMALL_TASKS
        for algo in ("ppo", "trpo", "a2c")
    ]
    schedules = ("optimal-then-decay", "optimal-then-fix", "decaying")
    return {
        "returns": returns,
        "hopper": [on_task("Hopper-v5", algo.upper(), algo, 1) for algo in ("wpo", "spo")],
        "baselines": returns + baselines,
        "grid": [
            on_toy(GRID_WORLD, "Grid world", algo, delta, 50, 3000) for delta in DELTAS for algo in ("wpo", "spo", "kl")
        ],
        "beta": [
            on_task(task, schedule, "wpo", 3, **({"beta_schedule": schedule} if schedule in schedules else {}))
            for task in ("Taxi-v4", "CartPole-v1")
            for schedule in ("optimal", *schedules)
        ],
        "lambda": [
            *(on_task("Taxi-v4", f"SPO, λ = {value}", "spo", 3, sinkhorn_lambda=value) for value in (1, 3, 10)),
            on_task("Taxi-v4", "SPO, λ = 100", "spo", 3),
            on_task("Taxi-v4", "WPO", "wpo", 3),
        ],
        "nchain": [
            on_toy(NCHAIN, f"NChain, {samples} samples", algo, delta, samples, 20_000)
            for delta in DELTAS
            for samples in (100, 250, 1000)
            for algo in ("wpo", "kl")
        ],
    }


def smoke_studies() -> dict[str, list[Variant]]:
    """Every study but Hopper, on its first panel, cut to a length that shows only that it runs."""
    return {
        study: [replace(v, steps=2048, seeds=1) for v in variants if v.panel == variants[0].panel]
        for study, variants in full_studies().items()
        if study != "hopper"
    }


PRESETS = {"full": full_studies, "smoke": smoke_studies}
