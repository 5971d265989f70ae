"""A method's colour, which follows from its name and so is the same in every report."""

import zlib
from collections.abc import Iterable

# The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
OWN = {
    "ppo": "#0072B2",
    "daac": "#009E73",
    "dualadv": "#D55E00",
    "distill": "#CC79A7",
    "mixreg": "#E69F00",
    "drac": "#56B4E9",
    "ppg": "#000000",
    "plr": "#882255",
    "idaac": "#999933",
    "ucb-drac": "#332288",
    "dualadv-daac": "#7A4A1E",
}
# For all other names. They were chosen to lie far from those above, and from each other.
SPARE = (
    *("#FF0060", "#40BF20", "#00CFCF", "#BF80FF", "#FF9F80", "#FF50D0"),
    *("#206000", "#D8D000", "#9F0020", "#9FBF9F", "#9F009F"),
)


def plain_name(method: str) -> str:
    """One spelling for a sweep's ucb-drac, a script's ucb_drac_procgen and a paper's UCB-DrAC."""
    name = method.lower().removesuffix("_procgen").replace("_", "-")
    return "dualadv" if name == "ppo-dualadv" else name


def choices(method: str) -> list[str]:
    """Every colour, from the one that this name would take first."""
    name = plain_name(method)
    start = zlib.crc32(name.encode()) % len(SPARE)
    colours = [*SPARE[start:], *SPARE[:start], *reversed(OWN.values())]
    if name in OWN:
        colours.insert(0, OWN[name])
    return colours


def assign_colours(methods: Iterable[str], avoid: Iterable[str] = ()) -> dict[str, str]:
    """Where two names want one colour, the earlier keeps it. Colours repeat only once all are taken.

    `avoid` holds colours that are in use elsewhere. A name in OWN takes its own even so.
    """
    elsewhere = [colour for colour in avoid if colour in SPARE]
    colours: dict[str, str] = {}
    for method in dict.fromkeys(methods):
        taken = [*elsewhere, *colours.values()]
        colours[method] = min(choices(method), key=taken.count)
    return colours
