"""Draw where WPO, SPO and KL move the probability mass on slide 17's three actions.

python -m benchmark.studies.wpo_spo.geometry docs/figures/wpo_spo/geometry
"""

from pathlib import Path

import numpy as np
import torch
import tyro
from matplotlib.figure import Figure

import wpo_spo
from benchmark.analysis.plotting import COLORS, save_figure
from benchmark.studies.envs import GRID_WORLD_COSTS

ACTIONS, POLICY, VALUES = ("left", "right", "pickup"), (0.9, 0.05, 0.05), (0.0, 1.0, 2.0)
METHODS = {"WPO": ("wpo", 100.0), "SPO, λ = 3": ("spo", 3.0), "KL": ("kl", 100.0)}


def updates(algo: str, sinkhorn_lambda: float, deltas: np.ndarray) -> np.ndarray:
    """The (deltas, actions) policies that one update reaches."""
    cost = torch.tensor(np.loadtxt(GRID_WORLD_COSTS.splitlines(), delimiter=","))
    probs, values = (torch.tensor([row], dtype=torch.float64) for row in (POLICY, VALUES))
    problem = wpo_spo.Problem(probs, values - probs @ values[0], torch.ones(1).double(), cost)
    settings = [wpo_spo.Args(algo=algo, delta=delta, sinkhorn_lambda=sinkhorn_lambda) for delta in deltas.tolist()]  # type: ignore[arg-type]
    return np.array([wpo_spo.improve(problem, None, args).probs[0].numpy() for args in settings])


def main(path: tyro.conf.Positional[Path]) -> None:
    """Writes PATH.png and PATH.pdf."""
    figure, deltas = Figure(figsize=(10.5, 3.4), layout="constrained"), np.linspace(1e-6, 4, 161)
    labels = [
        f"{name}: Q = {value:g}, {cost}"
        for name, value, cost in zip(
            ACTIONS, VALUES, ("holds 90% at first", "costs 1 from left", "costs 4 from either")
        )
    ]
    for (title, method), ax in zip(METHODS.items(), figure.subplots(1, 3, sharey=True)):
        areas = ax.stackplot(deltas, updates(*method, deltas).T, colors=("#BBBBBB", COLORS[0], COLORS[2]))
        ax.set(title=title, xlabel="δ", xlim=(0, 4), ylim=(0, 1))
    figure.axes[0].set_ylabel("probability after one update")
    figure.legend(areas, labels, loc="outside lower center", ncols=3)
    save_figure(figure, path)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
