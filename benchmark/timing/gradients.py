"""How far the tuned path's gradient lies from eager fp32's, on frames that a script's own rollout collected."""

from types import ModuleType

import torch

EAGER = "--no-bf16 --no-compile"
TOLERANCE = 0.15  # of the gradient's norm: bf16 keeps three digits, and ReLU and max-pool turn rounding into choices


def gradient(script: ModuleType, flags: str, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """Of the script's losses, from one seed's initial weights. An empty `batch` is filled first."""
    args = script.parse_args(f"--num-envs 8 --num-steps 16 --num-test-envs 0 {flags}".split())
    device = script.prepare(args)
    agents = [script.Agent(args, n, device) for n in ((1, 2) if script.ALGORITHM == "ppo_dualadv" else (1,))]
    networks = torch.nn.ModuleList(agent.network for agent in agents)
    if not batch:
        rollout, _ = script.collect_rollout(agents[0], script.policy_step, args)
        if script.ALGORITHM == "wpo_spo_procgen":
            script.add_targets(rollout, script.make_cost(agents[0].envs.games, args).to(device), args)
        batch |= {name: tensor.flatten(0, 1) for name, tensor in rollout.items()}
    if script.ALGORITHM == "daac":
        loss = script.compiled(script.actor_loss, args)(*networks, batch, args)[0]
        loss = loss + script.compiled(script.critic_loss, args)(*networks, batch, args)
    else:
        loss = script.compiled(script.agent_loss, args)(*networks, batch, args)[0]
    loss.backward()
    return torch.cat([weight.grad.flatten() for weight in networks.parameters() if weight.grad is not None])


def relative_error(script: ModuleType) -> float:
    batch: dict[str, torch.Tensor] = {}
    exact = gradient(script, EAGER, batch)
    return float((gradient(script, "", batch) - exact).norm() / exact.norm())
