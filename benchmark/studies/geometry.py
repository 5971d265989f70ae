"""A figure of where one update of WPO, SPO and KL moves the probability of slide 17's three actions."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

import wpo_spo
from benchmark.analysis.plotting import COLORS, panels, save_figure
from benchmark.wpo_spo_envs import GRID_WORLD_COSTS

LABELS = ("left: Q = 0, holds 90% at first", "right: Q = 1, costs 1 from left", "pickup: Q = 2, costs 4 from either")


def update(algo: Any, delta: float) -> np.ndarray:
    """The policy that one update reaches, in the state that LABELS describes."""
    cost = torch.tensor(np.loadtxt(GRID_WORLD_COSTS.splitlines(), delimiter=","))
    probs = torch.tensor([[0.9, 0.05, 0.05]], dtype=torch.float64)
    values = torch.tensor([[0.0, 1.0, 2.0]], dtype=torch.float64)
    problem = wpo_spo.Problem(probs, values - probs @ values[0], torch.ones(1).double(), cost)
    args = wpo_spo.Args(algo=algo, delta=delta, sinkhorn_lambda=3.0)
    return wpo_spo.improve(problem, None, args).probs[0].numpy()


def draw(stem: Path) -> None:
    deltas = np.linspace(1e-6, 4, 161)
    figure = panels(["WPO", "SPO, λ = 3", "KL"], "probability after one update", height=3)
    for ax, algo in zip(figure.axes, ("wpo", "spo", "kl")):
        policies = np.array([update(algo, delta) for delta in deltas])
        ax.stackplot(deltas, policies.T, labels=LABELS, colors=("#BBBBBB", COLORS[0], COLORS[2]))
        ax.set(xlabel="δ", xlim=(0, deltas[-1]), ylim=(0, 1))
    save_figure(figure, stem)
