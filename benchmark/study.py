"""Train what is missing of a side study, then write its report. docs/sweeps.md describes them.

The maze study is a preset: python benchmark/reproduce.py --preset maze
"""

import sys
from typing import Annotated

import tyro

from benchmark.common.flags import parse, split_overrides
from benchmark.studies.joystick import study as joystick
from benchmark.studies.wpo_spo import study as wpo_spo
from benchmark.sweeps.sweep import explained_exits, run_sweep
from ppo_procgen import require

Joystick = Annotated[joystick.Args, tyro.conf.subcommand("joystick")]
WpoSpo = Annotated[wpo_spo.Args, tyro.conf.subcommand("wpo-spo")]


def main(argv: list[str]) -> None:
    own, overrides = split_overrides(argv)
    args = parse(Joystick | WpoSpo, __doc__, own)
    with explained_exits():
        args.check()
        if isinstance(args, joystick.Args):
            run_sweep(joystick.make_sweep(args, overrides), args)
        else:
            require(not overrides, "the WPO and SPO studies take no flags after --")
            run_sweep(wpo_spo.make_sweep(args), args)


if __name__ == "__main__":
    main(sys.argv[1:])
