"""PPO on blanked frames: the control that `reproduce.sh --preset verify --methods blind` must fail."""

import hashlib
from pathlib import Path

import torch

from benchmark.common.scripts import ROOT, import_script

ppo = import_script(ROOT / "ppo_procgen.py")  # a copy of its own, so that nothing else turns blind


class BlindEncoder(ppo.Encoder):  # type: ignore[name-defined]
    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """Blank frames are all alike, so one pass serves the batch."""
        return super().forward(torch.zeros_like(frames[:1])).expand(len(frames), -1)


source = Path(__file__).read_bytes()
ppo.Encoder = BlindEncoder
ppo.SOURCE = source.decode()  # so that a run names this file as its code
ppo.VERSION = hashlib.sha256(source).hexdigest()
load_policy = ppo.load_policy

if __name__ == "__main__":
    ppo.main()
