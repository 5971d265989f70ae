"""PPO on blanked frames: the control that `reproduce.sh --preset verify --methods blind` must fail."""

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import ppo_procgen


class BlindEncoder(ppo_procgen.Encoder):
    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """Blank frames are all alike, so one pass serves the batch."""
        return super().forward(torch.zeros_like(frames[:1])).expand(len(frames), -1)


if __name__ == "__main__":
    ppo_procgen.Encoder = BlindEncoder  # type: ignore[misc]
    ppo_procgen.main()
