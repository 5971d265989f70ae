import pytest
import torch
import toy_envs  # noqa: F401
from helpers import daac, dual, ppo

import wpo_spo_procgen


@pytest.fixture(params=[ppo, dual, daac, wpo_spo_procgen], ids=lambda module: module.ALGORITHM)
def script(request):
    """Each Procgen script in turn. Their support is one text, so its tests use PPO alone."""
    return request.param


@pytest.fixture
def light_encoder(monkeypatch):
    """Drops the residual blocks, which take most of a tiny run's time, for tests that are not about the network."""
    for module in (ppo, dual, daac, wpo_spo_procgen):
        monkeypatch.setattr(module, "ResidualBlock", torch.nn.Identity)
