"""Speed switches never change the algorithm: losses, gradients and runs against eager fp32."""

import shutil
from dataclasses import replace
from unittest import mock

import pytest
import torch
import torch._inductor.lowering  # its decompositions need it
from helpers import daac, dual, flat, make_agent, make_args, make_minibatch, make_network, ppo, read_rows, train
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor.decomposition import select_decomp_table

EAGER = "--no-bf16 --no-compile"


def use_backend(backend, monkeypatch):
    def compile_with_backend(function, fullgraph, options, original=torch.compile):
        return original(function, fullgraph=fullgraph, backend=backend)

    monkeypatch.setattr(torch, "compile", compile_with_backend)


def loss_and_gradient(script, flags, wrap=None):
    if script is dual:
        flags += " --distill-coef 1"
    args = make_args(script, flags)
    device = "cuda" if args.cuda else "cpu"
    networks = torch.nn.ModuleList(make_network(script, args, seed) for seed in range(1 + (script is dual))).to(device)
    networks.apply(script.tune_layer if wrap or args.compile else id)
    batch = {name: tensor.to(device) for name, tensor in make_minibatch(32).items()}
    if script.ALGORITHM == "wpo_spo_procgen":
        old, targets = torch.randn(2, 32, 15, generator=torch.Generator().manual_seed(0)).to(device).softmax(-1)
        batch |= {"logprobs": old.log(), "targets": targets, "estimates": batch["advantages"]}
        batch["weights"] = 15 * targets[:, 0]
    wrap = wrap or (lambda function: script.compiled(function, args))
    loss = wrap(daac.actor_loss if script is daac else script.agent_loss)(*networks, batch, args)[0]
    if script is daac:
        loss = loss + wrap(daac.critic_loss)(*networks, batch, args)
    loss.backward()
    return loss.item(), flat(networks, gradients=True)


def assert_matches_eager(script, flags, tolerance, wrap=None):
    (loss, gradient), (exact_loss, exact) = loss_and_gradient(script, flags, wrap), loss_and_gradient(script, EAGER)
    assert loss == pytest.approx(exact_loss, rel=tolerance / 5)
    assert (gradient - exact).norm() <= tolerance * exact.norm()


@pytest.mark.slow
def test_the_losses_in_bf16_match_fp32(script):
    assert_matches_eager(script, "--bf16", 0.15)


@pytest.mark.slow
def test_the_losses_and_the_policy_step_trace_without_a_graph_break(script):
    def trace(function):
        return torch.compile(function, fullgraph=True, backend="eager")

    assert_matches_eager(script, "--no-bf16", 5e-3, trace)
    inputs = make_network(script, make_args(script), 0), make_minibatch(4)["frames"], torch.rand(4)
    torch.testing.assert_close(trace(script.policy_step)(*inputs), script.policy_step(*inputs))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a compiler")
@pytest.mark.skipif(" " in torch.__file__, reason="PyTorch cannot link from a path with a space")
def test_the_dual_loss_compiles_and_matches_eager_fp32(monkeypatch):
    def first_stage_only(encoder, args, spaces, build=dual.Encoder.__init__):
        """One layer of each kind, since every further size takes seconds to compile."""
        build(encoder, args, spaces)
        ending = [torch.nn.Flatten(), torch.nn.Linear(16 * 32 * 32, 256), torch.nn.ReLU()]
        encoder.layers = torch.nn.Sequential(*encoder.layers[:3], *ending)

    monkeypatch.setattr(dual.Encoder, "__init__", first_stage_only)
    assert_matches_eager(dual, "--compile", 5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ent_coef", "clip_coef", "alpha"])
def test_an_annealed_number_is_followed_without_compiling_again(name, monkeypatch):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    args = make_args(dual, "--compile")
    batch = make_minibatch(4)
    use_backend(counter, monkeypatch)
    monkeypatch.setattr(dual, "encode", lambda _, frames, args: frames[:, :4, :, 0].flatten(1) / 255)  # quick to trace
    loss_fn = dual.compiled(dual.agent_loss, args)
    networks = [make_network(dual, args, seed) for seed in (0, 1)]
    for _ in range(12):
        setattr(args, name, getattr(args, name) * 0.8)
        torch.testing.assert_close(loss_fn(*networks, batch, args), dual.agent_loss(*networks, batch, args))
    assert counter.frame_count == 2


@pytest.mark.slow
@pytest.mark.parametrize("num_minibatches", [3, 4])
def test_minibatches_of_two_lengths_compile_once(num_minibatches, monkeypatch):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    use_backend(counter, monkeypatch)
    monkeypatch.setattr(ppo, "encode", lambda _, frames, args: frames[:, :4, :, 0].flatten(1) / 255)
    args = make_args(ppo, f"--compile --num-minibatches {num_minibatches}")
    network = make_network(ppo, args, 0)
    loss_fn = ppo.compiled(ppo.agent_loss, args)
    for minibatch in ppo.minibatches(make_minibatch(8, 2), args):
        torch.testing.assert_close(loss_fn(network, minibatch, args), ppo.agent_loss(network, minibatch, args))
    assert counter.frame_count == 1


@pytest.mark.parametrize("deterministic", [True, False])
def test_inductor_is_told_whether_to_be_deterministic_in_every_compilation(deterministic, monkeypatch):
    seen = []

    def compile_fx(graph, inputs, config_patches, **_):
        with torch._inductor.config.patch(config_patches):
            seen.append(torch._inductor.config.deterministic)
        return graph.forward

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compile_fx)
    torch.compiler.reset()
    args = ppo.Args(compile=True, torch_deterministic=deterministic)
    ppo.compiled(lambda x: x + 1, args)(torch.ones(1))
    ppo.compiled(lambda x: x * 2, args)(torch.ones(1))
    assert seen == [deterministic] * 2


@pytest.mark.slow
def test_a_number_that_must_be_a_constant_never_ends_a_run(monkeypatch):
    use_backend("aot_eager", monkeypatch)
    clamp = ppo.compiled(lambda x, most: x.clamp(max=most), ppo.Args(compile=True))
    assert [clamp(torch.tensor([9.0]), n / 4).item() for n in range(12)] == [n / 4 for n in range(12)]


def test_layers_are_stock_until_compiled_and_the_padding_changes_no_number(monkeypatch):
    assert {type(part) for part in make_agent(ppo).network.modules() if "Conv" in repr(type(part))} == {torch.nn.Conv2d}
    first, pool = make_agent(ppo, "--compile").network.encoder.layers[:2]
    assert (type(first), type(pool)) == (ppo.PaddedConv, ppo.MaxPool)
    x = torch.rand(2, 3, 8, 8)
    plain = first(x)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    spy = mock.Mock(wraps=first._conv_forward)
    monkeypatch.setattr(first, "_conv_forward", spy)
    torch.testing.assert_close(first(x), plain)
    assert spy.call_args.args[0].shape[1] == 8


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

    pool = ppo.Encoder(ppo.Args(), ppo.Spaces()).apply(ppo.tune_layer).layers[1]
    assert "scatter_add" in backward_graph(torch.nn.MaxPool2d(3, 2, 1))
    code = backward_graph(pool)
    assert "scatter" not in code
    assert "index_put" not in code


def test_only_a_step_on_networks_and_gpu_tensors_without_gradients_is_recorded(monkeypatch):
    for name in ("Stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: 1 / 0)
    step = ppo.replayed(lambda *_, **__: "called", every=3)
    network = torch.nn.Identity()
    x = torch.ones(1)
    with torch.no_grad():
        assert step(network, x) == "called"
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    assert step(network, x) == "called"
    with torch.no_grad():
        assert step(network, x, 0.1) == step(network, {"frames": x}) == step(network, x=x) == "called"
        with pytest.raises(ZeroDivisionError):
            step(network, x)


@pytest.mark.cuda
def test_the_tuned_losses_match_eager_fp32_on_a_gpu(script):
    assert_matches_eager(script, "--cuda --bf16 --compile", 0.15)


@pytest.mark.cuda
def test_a_replayed_graph_samples_new_actions_and_sees_new_weights():
    args = make_args(ppo, "--cuda --compile")
    network = ppo.Network(args, ppo.Spaces()).cuda()
    frames = make_minibatch(64)["frames"].cuda()
    step = ppo.compiled(ppo.policy_step, args, graph=True)
    with torch.no_grad():
        draws = {tuple(step(network, frames, torch.rand(64, device="cuda"))[0].tolist()) for _ in range(6)}
        network.actor.bias[3] = 100
        assert len(draws) == 6 and (step(network, frames, torch.rand(64, device="cuda"))[0] == 3).all()


@pytest.mark.cuda
@torch.no_grad()
def test_a_replayed_graph_reads_python_values_anew_for_each_rollout():
    scales = [1.0]
    x = torch.ones(4, device="cuda")
    step = ppo.replayed(lambda x: x * scales[-1], every=3)
    for rollout in range(1, 4):
        assert [step(x * t).sum().item() for t in range(3)] == [4 * rollout * t for t in range(3)]
        scales.append(rollout + 1.0)


@pytest.mark.cuda
@torch.no_grad()
def test_a_replayed_graph_keeps_its_cublas_workspace_when_the_cache_is_emptied():
    """The products are long and thin, so cuBLAS splits them and needs its workspace."""
    layers = [torch.nn.Linear(32_768, 64).cuda().bfloat16() for _ in range(2)]
    x = torch.randn(64, 32_768, device="cuda").bfloat16()
    step = ppo.replayed(lambda layer, x: layer(x), every=2)
    for _ in range(8):
        for layer in layers:
            torch.testing.assert_close(step(layer, x), layer(x), atol=0.05, rtol=0.05)
            torch.cuda.empty_cache()


@pytest.mark.cuda
def test_an_uncompiled_policy_step_replays_as_on_a_t4():
    args = replace(make_args(ppo, "--cuda"), compile=None)
    network = ppo.Network(args, ppo.Spaces()).cuda()
    inputs = network, make_minibatch(8)["frames"].cuda(), torch.rand(8, device="cuda")
    with torch.no_grad():
        torch.testing.assert_close(ppo.compiled(ppo.policy_step, args, graph=True)(*inputs), ppo.policy_step(*inputs))


@pytest.mark.cuda
@pytest.mark.parametrize("flags", ["", "--no-compile"])
def test_a_gpu_run_resumes_on_either_device(script, tmp_path, flags):
    torch.compiler.reset()
    for steps, device in ((32, f"--cuda {flags}"), (48, "--no-cuda"), (64, f"--cuda {flags}")):
        train(script, tmp_path, f"{device} --total-timesteps {steps}")
    assert [row["global_step"] for row in read_rows(tmp_path) if row["agent"] == "1"] == ["16", "32", "48", "64"]
