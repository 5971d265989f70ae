"""Which runs each study needs. Studies that need the same run share it."""

from dataclasses import dataclass, replace
from pathlib import Path

from benchmark.common.scripts import ROOT
from benchmark.wpo_spo_envs import GRID_WORLD, NCHAIN

OURS = ROOT / "wpo_spo.py"
BASELINES = Path(__file__).with_name("sb3.py")
COSTS_FILE = "grid_costs.csv"  # in the output folder
TABLE_TASKS = {"Taxi-v4": 100_000, "CliffWalking-v1": 50_000}  # with their steps
NETWORK_TASKS = {"CartPole-v1": 50_000, "Acrobot-v1": 50_000, "Pendulum-v1": 40_000}
STEPS = TABLE_TASKS | NETWORK_TASKS | {"Hopper-v5": 1_000_000}
DELTAS = (0.002, 0.01, 0.04, 0.15, 0.6)  # equal δ is not an equal step, so each method takes its best of these
ALGOS = ("wpo", "spo", "kl")
SMOKE_STEPS = {OURS: 2048, BASELINES: 3200}  # a baseline's 16 envs need that many to end an episode of Taxi


@dataclass(frozen=True)
class Variant:
    """One curve: a method on a task, over several seeds."""

    panel: str
    label: str
    env_id: str
    name: str  # of its folder
    steps: int
    seeds: int
    flags: tuple[str, ...]
    script: Path = OURS
    batch_size: int = 512
    first_seed: int = 1
    tuning_seeds: int = 0  # if any, δ is still to be chosen, on this many other seeds
    tuning_steps: int | None = None  # if those are not `steps`
    delta: float | None = None

    def with_delta(self, delta: float) -> "Variant":
        flags = (*self.flags, "--delta", str(delta))
        return replace(self, name=f"{self.name}-delta{delta}", flags=flags, tuning_seeds=0, delta=delta)

    def trials(self) -> list["Variant"]:
        """The runs that choose δ."""
        steps = self.tuning_steps or self.steps
        on_other_seeds = replace(self, first_seed=101, seeds=self.tuning_seeds, steps=steps)
        return [on_other_seeds.with_delta(delta) for delta in DELTAS] if self.tuning_seeds else []

    def run_dirs(self, out: Path) -> dict[int, Path]:
        """By seed. There are none until δ is chosen."""
        folder = out / "runs" / self.env_id.rpartition(":")[2] / self.name
        seeds = [] if self.tuning_seeds else range(self.first_seed, self.first_seed + self.seeds)
        return {seed: folder / f"seed{seed}" for seed in seeds}


def on_task(task: str, label: str, algo: str, seeds: int, **settings: object) -> Variant:
    """Default settings but for the ones given."""
    flags = ["--algo", algo]
    for setting, value in settings.items():
        flags += ["--" + setting.replace("_", "-"), str(value)]
    name = "-".join([algo, *map(str, settings.values())])
    return Variant(task, label, task, name, STEPS[task], seeds, tuple(flags))


def on_toy(env_id: str, panel: str, algo: str, samples: int, steps: int) -> Variant:
    """Algorithm 1, at its best δ: each update sees only `samples` fresh steps."""
    flags = f"--algo {algo} --advantage gae --num-envs 1 --num-steps {samples}".split()
    if env_id == GRID_WORLD and algo != "kl":
        flags += ["--cost-matrix", COSTS_FILE]
    name = f"{algo}-{samples}"
    return Variant(panel, algo.upper(), env_id, name, steps, 10, tuple(flags), batch_size=samples, tuning_seeds=5)


def at_best_delta(tasks: dict[str, int], seeds: int, tuning_seeds: int) -> list[Variant]:
    """Each trust region, with the replay critic and with Algorithm 1's on-policy advantages."""
    variants = []
    for task in tasks:
        variants += [on_task(task, algo.upper(), algo, seeds) for algo in ALGOS]
        variants += [on_task(task, f"{algo.upper()}, on-policy", algo, seeds, advantage="gae") for algo in ALGOS]
    return [replace(variant, tuning_seeds=tuning_seeds) for variant in variants]


def as_baseline(ours: Variant, algo: str) -> Variant:
    """Stable-Baselines3 on the task of `ours`. It is tuned with the same effort, and then trains thrice as long."""
    flags = ("--algo", algo, "--table") if ours.env_id in TABLE_TASKS else ("--algo", algo)
    variant = replace(ours, label=algo.upper(), name=algo, flags=flags, script=BASELINES)
    return replace(variant, seeds=3, steps=3 * ours.steps, tuning_steps=ours.steps)


def full_studies() -> dict[str, list[Variant]]:
    tables = at_best_delta(TABLE_TASKS, seeds=5, tuning_seeds=2)
    networks = at_best_delta(NETWORK_TASKS, seeds=3, tuning_seeds=1)
    wpo = [variant for variant in tables + networks if variant.label == "WPO"]
    lambdas = [on_task("Taxi-v4", f"SPO, λ = {value}", "spo", 5, sinkhorn_lambda=value) for value in (1, 3, 10)]
    betas = []
    for task in ("Taxi-v4", "CartPole-v1"):
        betas.append(on_task(task, "optimal", "wpo", 3))
        for schedule in ("optimal-then-decay", "optimal-then-fix", "decaying"):
            betas.append(on_task(task, schedule, "wpo", 3, beta_schedule=schedule))
    nchain = []
    for samples in (100, 250, 1000):
        nchain += [on_toy(NCHAIN, f"NChain, {samples} samples", algo, samples, 20_000) for algo in ALGOS]
    return {
        "returns": [on_task(task, algo.upper(), algo, 5) for task in TABLE_TASKS | NETWORK_TASKS for algo in ALGOS],
        "tables": tables,
        "networks": networks,
        "hopper": [on_task("Hopper-v5", algo.upper(), algo, 3) for algo in ALGOS],
        "baselines": tables + networks + [as_baseline(ours, algo) for ours in wpo for algo in ("ppo", "trpo", "a2c")],
        "grid": [on_toy(GRID_WORLD, "Grid world", algo, 50, 3000) for algo in ALGOS],
        "beta": betas,
        "lambda": tables[: len(ALGOS)] + [replace(variant, tuning_seeds=2) for variant in lambdas],
        "nchain": nchain,
    }


def smoke_studies() -> dict[str, list[Variant]]:
    """Every study but Hopper, on its first panel, cut to a length that shows only that it runs. One is tuned."""
    studies = full_studies()
    del studies["hopper"]
    for study, variants in studies.items():
        tuning_seeds = 1 if study == "grid" else 0
        short = [replace(own, steps=SMOKE_STEPS[own.script], seeds=1, tuning_seeds=tuning_seeds) for own in variants]
        studies[study] = [own for own in short if own.panel == short[0].panel]
    return studies
