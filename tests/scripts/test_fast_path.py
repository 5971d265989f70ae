"""bf16, compilation and CUDA graphs never change the algorithm: losses, gradients and actions against eager fp32."""

import functools
from dataclasses import replace
from unittest import mock

import pytest
import torch
import torch._inductor.lowering  # its decompositions need it
from helpers import daac, dual, flat, make_args, make_minibatch, make_network, ppo, train
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor.decomposition import select_decomp_table


def loss_and_gradient(script, flags, wrap=None):
    args = make_args(script, flags)
    device = "cuda" if args.cuda else "cpu"
    networks = torch.nn.ModuleList(make_network(script, args, seed) for seed in range(1 + (script is dual))).to(device)
    batch = {name: tensor.to(device) for name, tensor in make_minibatch(32).items()}
    if script.ALGORITHM == "wpo_spo_procgen":
        old, targets = torch.randn(2, 32, 15, generator=torch.Generator().manual_seed(0)).to(device).softmax(-1)
        batch |= {"logprobs": old.log(), "targets": targets, "estimates": batch["advantages"]}
        batch["weights"] = 15 * targets[:, 0]
    wrap = wrap or functools.partial(script.compiled, args=args)
    loss = wrap(daac.actor_loss if script is daac else script.agent_loss)(*networks, batch, args)[0]
    if script is daac:
        loss = loss + wrap(daac.critic_loss)(*networks, batch, args)
    loss.backward()
    return loss.item(), flat(networks, gradients=True)


def assert_matches_eager(script, flags, tolerance, wrap=None):
    loss, gradient = loss_and_gradient(script, flags, wrap)
    exact_loss, exact = loss_and_gradient(script, "--no-bf16 --no-compile")
    assert loss == pytest.approx(exact_loss, rel=tolerance / 5)
    assert (gradient - exact).norm() <= tolerance * exact.norm()


@pytest.mark.slow
def test_the_losses_match_fp32_in_bf16_and_trace_without_a_graph_break(script):
    assert_matches_eager(script, "--bf16", 0.15)
    assert_matches_eager(script, "--no-bf16", 5e-3, functools.partial(torch.compile, fullgraph=True, backend="eager"))


@pytest.mark.slow
def test_an_annealed_clipping_bound_is_followed_without_compiling_again():
    counter = CompileCounterWithBackend("aot_eager")
    loss_fn = torch.compile(ppo.ppo_loss, fullgraph=True, backend=counter)
    inputs = torch.randn(4, 15), torch.randn(4), make_minibatch(4), ppo.Args()
    for _ in range(5):
        inputs[-1].clip_coef *= 0.8
        torch.testing.assert_close(loss_fn(*inputs), ppo.ppo_loss(*inputs))
    assert counter.frame_count == 2


def test_each_network_has_its_own_stream_and_a_new_graph_for_each_rollout(monkeypatch):
    monkeypatch.setattr(torch, "cuda", mock.MagicMock())
    step = ppo.compiled(lambda network, x: x, ppo.Args(num_steps=2), graph=True)
    for t in range(6):
        assert [step(network, torch.tensor(t)).item() for network in "ab"] == [t, t]
    assert (torch.cuda.Stream.call_count, torch.cuda.CUDAGraph.call_count) == (2, 4)
    assert torch.cuda.CUDAGraph().replay.call_count == 12


def test_the_padding_changes_no_number(monkeypatch):
    layer = ppo.PaddedConv(3, 16, 3, padding=1)
    x = torch.rand(2, 3, 8, 8)
    plain = layer(x)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(layer(x), plain)


@pytest.mark.parametrize("window", [(3, 2, 1), (2, 2, 0), (3, 1, 1), (5, 3, 2), (2, 3, 0)])
@pytest.mark.parametrize("shape", [(8, 8), (7, 10)])
def test_the_gathered_gradient_is_pytorchs_even_with_ties(window, shape):
    x = torch.randint(3, (2, 3, *shape)).double().requires_grad_()
    results = []
    for y in (ppo.CompiledPool.apply(x, *window), torch.max_pool2d(x, *window)):
        results.append([y, *torch.autograd.grad(y, x, torch.arange(y.numel()).view_as(y).double())])
    torch.testing.assert_close(*results)


@pytest.mark.slow
def test_the_compiled_max_pools_gradient_has_no_atomics():
    """On the graphs that Inductor would get, where the stock layer shows that this test can tell."""

    def backward_graph(layer):
        graphs = []
        x = torch.randn(2, 4, 8, 8).contiguous(memory_format=torch.channels_last).requires_grad_()
        keep = lambda graph, _: graphs.append(graph.code) or make_boxed_func(graph)  # noqa: E731
        backend = aot_autograd(fw_compiler=keep, decompositions=select_decomp_table())
        torch.compile(lambda x: layer(x).square().sum(), fullgraph=True, backend=backend)(x).backward()
        torch.testing.assert_close(x.grad, *torch.autograd.grad(torch.max_pool2d(x, 3, 2, 1).square().sum(), x))
        return graphs[-1]

    assert "scatter_add" in backward_graph(torch.nn.MaxPool2d(3, 2, 1))
    code = backward_graph(ppo.Encoder(ppo.Args(), ppo.Spaces()).layers[1])
    assert "scatter" not in code
    assert "index_put" not in code


@pytest.mark.cuda
@pytest.mark.parametrize(("precision", "tolerance"), [("--no-bf16", 5e-3), ("--bf16", 0.15)])
def test_the_compiled_losses_match_eager_fp32_on_a_gpu(script, precision, tolerance):
    assert_matches_eager(script, f"--cuda --compile {precision}", tolerance)


@pytest.mark.cuda
@pytest.mark.parametrize("compile", [True, None], ids=["compiled", "only replayed, as on a T4"])
@torch.no_grad()
def test_a_replayed_policy_step_follows_new_noise_and_new_weights_for_two_networks(compile):
    args = replace(make_args(dual, "--cuda"), compile=compile)
    networks = [make_network(dual, args, seed).cuda() for seed in (0, 1)]
    frames = make_minibatch(64)["frames"].cuda()
    step = dual.compiled(dual.policy_step, args, graph=True)
    for network in networks * 3:
        inputs = network, frames, torch.rand(64, device="cuda")
        torch.testing.assert_close(step(*inputs), dual.policy_step(*inputs), atol=1e-3, rtol=0)
        network.actor.bias[3] += 1


@pytest.mark.cuda
@torch.no_grad()
def test_a_replayed_graph_reads_python_values_anew_for_each_rollout():
    scales = [1.0]
    x = torch.ones(4, device="cuda")
    step = ppo.replayed(lambda network, x: x * scales[-1], every=3)
    for rollout in range(1, 4):
        assert [step(None, x * t).sum().item() for t in range(3)] == [4 * rollout * t for t in range(3)]
        scales.append(rollout + 1.0)


@pytest.mark.cuda
@torch.no_grad()
def test_a_replayed_graph_keeps_its_cublas_workspace_when_the_cache_is_emptied():
    """The products are long and thin, so cuBLAS splits them and needs its workspace."""
    layers = [torch.nn.Linear(32_768, 64).cuda().bfloat16() for _ in range(2)]
    x = torch.randn(64, 32_768, device="cuda").bfloat16()
    step = ppo.replayed(lambda layer, x: layer(x), every=2)
    for layer in layers * 8:
        torch.testing.assert_close(step(layer, x), layer(x), atol=0.05, rtol=0.05)
        torch.cuda.empty_cache()


@pytest.mark.cuda
@pytest.mark.parametrize("flags", ["", "--no-compile"])
def test_a_gpu_run_resumes_on_either_device(script, tmp_path, flags):
    torch.compiler.reset()
    for steps, device in ((32, f"--cuda {flags}"), (48, "--no-cuda"), (64, f"--cuda {flags}")):
        rows = train(script, tmp_path, f"{device} --total-timesteps {steps}")
    assert [row["global_step"] for row in rows if row["agent"] == "1"] == ["16", "32", "48", "64"]
