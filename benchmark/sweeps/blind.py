"""PPO on blank frames: the control that `reproduce.sh --preset verify --methods blind` must fail."""

from benchmark.common.scripts import ROOT


def source() -> str:
    ppo = (ROOT / "ppo_procgen.py").read_text(encoding="utf-8")
    return ppo.replace("return encoder(frames)", "return encoder(0 * frames[:1]).expand(len(frames), -1)")
