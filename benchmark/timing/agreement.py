"""How far a run's own path (bf16, compiled code, CUDA graphs) lies from eager fp32, on the run's own first batch."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

TOLERANCE = 0.15  # of the norm: bf16 keeps three digits, and ReLU and max-pooling turn rounding into choices
CALLS_UNTIL_STEADY = 3  # PyTorch's own graphs warm up in the first call, record in the second and then replay


def relative_difference(ours: Tensor, exact: Tensor) -> float:
    return float((ours - exact).norm() / exact.norm())


@contextlib.contextmanager
def in_fp32(args: Any) -> Iterator[None]:
    bf16 = args.bf16
    args.bf16 = False
    yield
    args.bf16 = bf16


def gradient(loss_fn: Callable, inputs: tuple) -> Tensor:
    """By the weights of all the networks among the inputs, whose .grad stays as it is."""
    networks = nn.ModuleList(x for x in inputs if isinstance(x, nn.Module))
    result = loss_fn(*inputs)
    loss = result[0] if isinstance(result, tuple) else result
    parts = torch.autograd.grad(loss, list(networks.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def compare_losses(script: Any, differences: dict[str, float]) -> None:
    compiled = script.compiled

    def compiled_and_compared(function: Callable, args: Any, graph: bool = False) -> Callable:
        fast = compiled(function, args, graph)
        name = f"the gradient of {function.__name__}"

        def call(*inputs: Any) -> Any:
            if name not in differences:
                gradients = [gradient(fast, inputs) for _ in range(CALLS_UNTIL_STEADY)]
                with in_fp32(args):
                    differences[name] = relative_difference(gradients[-1], gradient(function, inputs))
            return fast(*inputs)

        return fast if function is script.policy_step else call

    script.compiled = compiled_and_compared


def compare_rollouts(script: Any, differences: dict[str, float]) -> None:
    """At the rollout's last step, where a graph that went on reading its first frames would show."""
    collect_rollout = script.collect_rollout
    name = "the rollout's values"

    def collect_and_compare(agent: Any, step: Callable, args: Any) -> tuple:
        batch, episodes = collect_rollout(agent, step, args)
        if name not in differences:
            with torch.no_grad(), in_fp32(args):
                exact = agent.network(batch["frames"][-1])[1]
            differences[name] = relative_difference(batch["values"][-1], exact)
        return batch, episodes

    script.collect_rollout = collect_and_compare


def compare_with_eager(script: Any, differences: dict[str, float]) -> None:
    """Have the script's next run fill `differences`. It compiles nothing more for that, and trains as it would."""
    compare_rollouts(script, differences)
    compare_losses(script, differences)
