"""A figure of where one update of WPO, SPO and KL moves the probability of slide 17's three actions."""

from dataclasses import replace

import numpy as np
import torch
from matplotlib.figure import Figure

import wpo_spo
from benchmark.analysis.plotting import COLORS
from benchmark.studies.envs import GRID_WORLD_COSTS

POLICY = (0.9, 0.05, 0.05)
VALUES = (0.0, 1.0, 2.0)
LABELS = ("left: Q = 0, holds 90% at first", "right: Q = 1, costs 1 from left", "pickup: Q = 2, costs 4 from either")
METHODS = {
    "WPO": wpo_spo.Args(algo="wpo"),
    "SPO, λ = 3": wpo_spo.Args(algo="spo", sinkhorn_lambda=3.0),
    "KL": wpo_spo.Args(algo="kl"),
}
LARGEST_DELTA = 4


def updates(args: wpo_spo.Args, deltas: np.ndarray) -> np.ndarray:
    """The (deltas, actions) policies that one update reaches."""
    cost = torch.tensor(np.loadtxt(GRID_WORLD_COSTS.splitlines(), delimiter=","))
    probs = torch.tensor([POLICY], dtype=torch.float64)
    values = torch.tensor([VALUES], dtype=torch.float64)
    problem = wpo_spo.Problem(probs, values - probs @ values[0], torch.ones(1).double(), cost)
    steps = [wpo_spo.improve(problem, None, replace(args, delta=delta)) for delta in deltas.tolist()]
    return np.array([step.probs[0].numpy() for step in steps])


def draw() -> Figure:
    deltas = np.linspace(1e-6, LARGEST_DELTA, 161)
    figure = Figure(figsize=(10.5, 3.4), layout="constrained")
    for (title, args), ax in zip(METHODS.items(), figure.subplots(1, len(METHODS), sharey=True)):
        areas = ax.stackplot(deltas, updates(args, deltas).T, colors=("#BBBBBB", COLORS[0], COLORS[2]))
        ax.set(title=title, xlabel="δ", xlim=(0, LARGEST_DELTA), ylim=(0, 1))
    figure.axes[0].set_ylabel("probability after one update")
    figure.legend(areas, LABELS, loc="outside lower center", ncols=len(LABELS))
    return figure
