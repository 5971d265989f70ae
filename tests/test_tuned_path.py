"""Speed switches never change the algorithm: losses, gradients and runs against eager fp32."""

import shutil

import pytest
import torch
import torch._inductor.lowering  # its decompositions need it
from helpers import daac, dual, flat, make_args, make_minibatch, make_network, ppo, read_rows, train
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor.decomposition import select_decomp_table

EAGER = "--no-bf16 --no-compile --no-channels-last --no-uint8-frames --no-pin-memory --no-fused-adam"


def loss_and_gradient(script, flags, wrap=None):
    args = make_args(script, flags + " --attack-coef 1 --distill-coef 1" * (script is dual))
    device = "cuda" if args.cuda else "cpu"
    networks = torch.nn.ModuleList(make_network(script, args, seed) for seed in range(1 + (script is dual))).to(device)
    batch = {name: tensor.to(device) for name, tensor in make_minibatch(32).items()}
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


@pytest.mark.parametrize(
    ("flags", "tolerance"), [("--no-bf16", 5e-3), ("--no-bf16 --blocked-layout", 5e-3), ("--bf16", 0.15)]
)
def test_the_tuned_losses_match_eager_fp32(script, flags, tolerance):
    assert_matches_eager(script, flags, tolerance)


def test_the_losses_and_the_policy_step_trace_without_a_graph_break(script):
    def trace(function):
        return torch.compile(function, fullgraph=True, backend="eager")

    assert_matches_eager(script, "--no-bf16", 5e-3, trace)
    inputs = make_network(script, make_args(script), 0), make_minibatch(4)["frames"], torch.rand(4)
    torch.testing.assert_close(trace(script.policy_step)(*inputs), script.policy_step(*inputs))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a compiler")
@pytest.mark.skipif(" " in torch.__file__, reason="PyTorch cannot link from a path with a space")
def test_the_printed_loss_compiles_and_matches_eager_fp32():
    assert_matches_eager(dual, "--compile", 5e-3)


def test_a_hook_sees_ordinary_tensors_under_the_blocked_layout(monkeypatch):
    encoder, frames, seen = ppo.Encoder(make_args(ppo, "--blocked-layout")), make_minibatch(2)["frames"], []
    monkeypatch.setattr(ppo.MaxPool, "forward", lambda _, x: seen.append(x.is_mkldnn) or torch.max_pool2d(x, 3, 2, 1))
    blocked = encoder(frames)
    encoder.layers[2].conv0.register_forward_hook(lambda *_: None)
    torch.testing.assert_close(encoder(frames), blocked)
    assert seen == [True] * 3 + [False] * 3


@pytest.mark.parametrize("window", [(3, 2, 1), (2, 2, 0), (3, 1, 1), (5, 3, 2), (2, 3, 0)])
@pytest.mark.parametrize("shape", [(8, 8), (7, 10)])
def test_the_gathered_gradient_is_pytorchs_even_with_ties(window, shape):
    x, results = torch.randint(3, (2, 3, *shape)).double().requires_grad_(), []
    for y in (ppo.CompiledPool.apply(x, *window), torch.max_pool2d(x, *window)):
        results.append([y, *torch.autograd.grad(y, x, torch.arange(y.numel()).view_as(y).double())])
    torch.testing.assert_close(*results)


def test_the_compiled_max_pools_gradient_has_no_atomics():
    """On the graphs that Inductor would get, where the stock layer shows that this test can tell."""

    def backward_graph(layer):
        graphs, x = [], torch.randn(2, 4, 8, 8).contiguous(memory_format=torch.channels_last).requires_grad_()
        keep = lambda graph, _: graphs.append(graph.code) or make_boxed_func(graph)  # noqa: E731
        backend = aot_autograd(fw_compiler=keep, decompositions=select_decomp_table())
        torch.compile(lambda x: layer(x).square().sum(), fullgraph=True, backend=backend)(x).backward()
        torch.testing.assert_close(x.grad, *torch.autograd.grad(torch.max_pool2d(x, 3, 2, 1).square().sum(), x))
        return graphs[-1]

    [pool, *_] = [layer for layer in ppo.Encoder(ppo.Args()).layers if isinstance(layer, torch.nn.MaxPool2d)]
    assert "scatter_add" in backward_graph(torch.nn.MaxPool2d(3, 2, 1))
    assert "scatter" not in (code := backward_graph(pool)) and "index_put" not in code


@pytest.mark.parametrize("flags", [EAGER, "--env-groups 2 --env-threads 3"])
def test_switches_leave_a_run_as_it_was(script, tmp_path, flags):
    plain, switched = train(script, tmp_path / "a", "--no-bf16"), train(script, tmp_path / "b", f"--no-bf16 {flags}")
    for name in ("entropy", "value_loss"):
        assert [float(row[name]) for row in switched] == pytest.approx([float(row[name]) for row in plain], rel=2e-2)
    games = [torch.load(tmp_path / run / "checkpoint.pt")["agents"][0]["envs"]["statistics"] for run in "ab"]
    torch.testing.assert_close(*games)


def test_only_a_step_on_networks_and_gpu_tensors_without_gradients_is_recorded(monkeypatch):
    for name in ("Stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: 1 / 0)
    step, network, x = ppo.replayed(lambda *_, **__: "called", every=3), torch.nn.Identity(), torch.ones(1)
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
    args = make_args(ppo, "--cuda --compile --cuda-graphs")
    network, frames = ppo.Network(args).cuda(), make_minibatch(64)["frames"].cuda()
    step = ppo.compiled(ppo.policy_step, args, graph=True)
    with torch.no_grad():
        draws = {tuple(step(network, frames, torch.rand(64, device="cuda"))[0].tolist()) for _ in range(6)}
        network.actor.bias[3] = 100
        assert len(draws) == 6 and (step(network, frames, torch.rand(64, device="cuda"))[0] == 3).all()


@pytest.mark.cuda
@torch.no_grad()
def test_a_replayed_graph_reads_python_values_anew_for_each_rollout():
    scales, x = [1.0], torch.ones(4, device="cuda")
    step = ppo.replayed(lambda x: x * scales[-1], every=3)
    for rollout in range(1, 4):
        assert [step(x * t).sum().item() for t in range(3)] == [4 * rollout * t for t in range(3)]
        scales.append(rollout + 1.0)


@pytest.mark.cuda
@pytest.mark.parametrize("flags", ["--no-cuda-graphs", "--env-groups 3"])
def test_a_gpu_run_resumes_on_either_device(script, tmp_path, flags):
    torch.compiler.reset()
    for steps, device in ((32, f"--cuda {flags}"), (48, "--no-cuda"), (64, f"--cuda {flags}")):
        train(script, tmp_path, f"{device} --total-timesteps {steps}")
    assert [row["global_step"] for row in read_rows(tmp_path) if row["agent"] == "1"] == ["16", "32", "48", "64"]
