"""What a script does on a GPU, with the driver, the card, the compiler and CUDA's graphs mocked."""

import contextlib
import os
import re
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from helpers import command_line, executable, forked, ppo, train


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a PyTorch that cannot use the GPU")
def test_a_gpu_that_cannot_be_used_stops_a_run_with_a_fix_that_needs_no_clone(any_script, tmp_path, monkeypatch):
    executable(tmp_path / "nvidia-smi", "echo 'GPU 0: Card'")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(any_script.RunError, match="the GPU cannot be used: .*(CUDA|NVIDIA).*--no-cuda") as error:
        train(any_script, tmp_path / "run", "--cuda")
    assert sys.executable in str(error.value)
    assert "make " not in str(error.value)
    assert not (tmp_path / "run").exists()
    assert train(any_script, tmp_path / "run", "--no-cuda")


@pytest.mark.parametrize(
    ("capability", "flags", "expected"),
    [
        ((7, 0), "", "replayed step"),
        ((7, 5), "", "replayed step"),
        ((7, 5), "--no-compile", "step"),
        ((8, 0), "", "replayed compiled step"),
        ((12, 0), "", "replayed compiled step"),
        ((8, 0), "--no-compile", "step"),
    ],
)
def test_every_card_replays_the_policy_step_and_those_with_triton_compile_it(capability, flags, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(ppo, "choose_device", lambda cuda: torch.device("cuda"))
    monkeypatch.setattr(torch, "compile", lambda function, **_: f"compiled {function}")
    monkeypatch.setattr(ppo, "replayed", lambda function, every: f"replayed {function}")
    torch.backends.cudnn.allow_tf32 = True
    args, _ = ppo.prepare(ppo.parse_args(flags.split()))
    assert ppo.compiled("step", args, graph=True) == expected
    assert args.bf16 is (capability >= (8, 0))
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.slow
def test_a_compiler_that_fails_is_named_in_a_line(tmp_path):
    def break_compiler(original=torch.compile):
        torch.compile = lambda function, **_: original(function, backend=lambda *_: open("no gcc"))

    status, output = forked(ppo, command_line(ppo, tmp_path, "--compile"), break_compiler)
    assert status == 1
    assert "Traceback" not in output
    assert re.search("compiling failed: .*no gcc.*--no-compile", output)


@pytest.mark.parametrize(("share", "threads"), [("", 8), ("3", 3), ("64", 8)])
def test_on_a_gpu_procgen_gets_the_processs_share_of_the_cores(share, threads, monkeypatch):
    monkeypatch.setenv("PROCGEN_THREADS", share)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    made = mock.Mock(wraps=ppo.ProcgenGym3Env)
    monkeypatch.setattr(ppo, "ProcgenGym3Env", made)
    ppo.make_games(ppo.Group("train", ppo.Task("maze", "easy"), 2, 0))
    assert made.call_args.kwargs["num_threads"] == threads


@pytest.fixture
def cuda(monkeypatch):
    """As in PyTorch 2.13, deleting a graph frees its stream's workspace, and a pool ends with its last graph."""
    cuda = SimpleNamespace(stream=None, faults=[], replays=0, alive=0)

    class Stream:
        workspace = None

        def wait_stream(self, other):
            pass

    class Graph:
        def capture_begin(self, pool):
            if pool.ended:
                cuda.faults.append("captured into a pool that had ended")
            self.pool = pool
            self.stream = cuda.stream
            pool.users += 1
            cuda.alive += 1

        def capture_end(self):
            self.workspace = self.stream.workspace

        def replay(self):
            cuda.replays += 1
            if self.workspace is not self.stream.workspace:
                cuda.faults.append("replayed with a workspace that was freed")

        def __del__(self):
            self.stream.workspace = None
            self.pool.users -= 1
            self.pool.ended = self.pool.users == 0
            cuda.alive -= 1

    @contextlib.contextmanager
    def on_stream(stream):
        cuda.stream = stream
        yield

    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    monkeypatch.setattr(torch.cuda, "current_stream", Stream)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: SimpleNamespace(users=0, ended=False))
    return cuda


@torch.no_grad()
def test_no_graph_is_replayed_after_its_workspace_was_freed_even_when_two_networks_take_turns(cuda):
    def multiply(network):
        if cuda.stream.workspace is None:
            cuda.stream.workspace = object()

    step = ppo.replayed(multiply, every=3)
    first = torch.nn.Identity()
    second = torch.nn.Identity()
    for network in [first, *[first, second] * 12]:
        step(network)
    assert cuda.faults == []
    assert cuda.replays == 25
    assert cuda.alive == 4
