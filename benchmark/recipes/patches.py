"""Write and apply unified diffs. A change is found by its text, so it survives edits elsewhere in the file."""

import difflib
import itertools
import re

CONTEXT_LINES = 3


class PatchError(Exception):
    """A patch does not fit the text."""


def make_patch(old: str, new: str, old_name: str, new_name: str) -> str:
    old_lines = old.splitlines(keepends=True)
    new_lines = new.splitlines(keepends=True)
    return "".join(difflib.unified_diff(old_lines, new_lines, f"a/{old_name}", f"b/{new_name}", n=CONTEXT_LINES))


def apply_patch(text: str, patch: str) -> str:
    patch = re.sub(r"(?m)^\n", " \n", patch)  # editors strip the space from an empty line of context
    _, *hunks = re.split(r"(?m)^@@.*\n", patch)
    for hunk in hunks:
        text = apply_hunk(text, hunk.splitlines(keepends=True))
    return text


def apply_hunk(text: str, hunk: list[str]) -> str:
    """The hunk must fit in one place only. Its outer context may have changed, but not the lines that it replaces."""
    changed = [number for number, line in enumerate(hunk) if line[0] in "+-"]
    starts = range(changed[0] + 1)
    ends = range(changed[-1] + 1, len(hunk) + 1)
    parts = [hunk[start:end] for start, end in itertools.product(starts, ends)]

    text = "\n" + text  # so that every line follows a line break, and only whole lines match
    for part in sorted(parts, key=len, reverse=True):
        old = "\n" + "".join(line[1:] for line in part if line[0] != "+")
        new = "\n" + "".join(line[1:] for line in part if line[0] != "-")
        if old.strip() and old in text and text.find(old) == text.rfind(old):
            return text.replace(old, new)[1:]
    raise PatchError("this change has no single place to go:\n" + "".join(hunk))
