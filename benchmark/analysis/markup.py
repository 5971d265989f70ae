"""Tables in Markdown, LaTeX and CSV, in which a user's text stays text."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "–": "--"}
LATEX |= {sign: "\\" + sign for sign in "&%$#_{}"} | {sign: "{" + sign + "}" for sign in "[]*`"}
GREEK = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
LATEX |= {letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθκλμνξπρστφχψω", GREEK.split(), strict=True)}
SIGNS = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega iota upsilon varsigma mu geq leq neq approx times"
SIGNS += " div cdot infty rightarrow leftarrow uparrow downarrow nabla partial in sim ell surd"
LATEX |= {sign: f"$\\{name}$" for sign, name in zip("ΓΔΘΛΞΠΣΥΦΨΩιυςµ≥≤≠≈×÷·∞→←↑↓∇∂∈∼ℓ√", SIGNS.split(), strict=True)}
LATEX |= dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo")) | {"−": "$-$", "—": "---", '"': r'\texttt{"}', "'": "{'}"}
LATEX |= {sign: f"\\{name}{{}}" for sign, name in zip("ßæÆøØłŁ", "ss ae AE o O l L".split())}
LATEX |= {sign: f"$^{digit}$" for digit, sign in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
LATEX |= {sign: f"$_{digit}$" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")}
# The AMS's Cyrillic font comes with every TeX and needs no package. These are its letters, by their place in it.
CYRILLIC = dict(enumerate("ЊЉЏЭІЄЂЋњљџэієђћЮЖЙЁѴѲЅЯюжйёѵѳѕя")) | {94: "Ь", 95: "Ъ", 126: "ь", 127: "ъ"}
CYRILLIC |= dict(enumerate(LETTERS := "АБЦДЕФГХИЈКЛМНОПЧРСТУВЩШЫЗ", 65)) | dict(enumerate(LETTERS.lower(), 97))
LATEX |= {letter: rf"{{\font\x=wncyr10 at 1em\x\char{place}}}" for place, letter in CYRILLIC.items()}
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc"))

Rows = Sequence[Sequence[str]]  # the first is the header


def markdown(text: str) -> str:
    """An underscore inside a word, or a bracket that no link target follows, is already plain."""
    special = r"[\\`*|~$#!]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]"
    escaped = re.sub(special, r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def latex(text: str) -> str:
    """For pdfLaTeX with no package. A character that its fonts lack is written as its code point."""

    def spell(character: str) -> str:
        base, *marks = list(unicodedata.normalize("NFD", character))
        if character in LATEX or character.isascii() and character.isprintable():
            return LATEX.get(character, character)
        if len(marks) == 1 and marks[0] in ACCENTS and base.isascii():
            return f"\\{ACCENTS[marks[0]]}{{{base}}}"
        return f"{{[}}U+{ord(character):04X}{{]}}"

    pieces = re.split(r"(?<=[-–—])(?=[-–—])|(?<=,)(?=,)", unicodedata.normalize("NFC", " ".join(text.split())))
    return "{}".join("".join(map(spell, piece)) for piece in pieces)  # {} breaks ligatures such as --


def spreadsheet(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def markdown_table(rows: Rows) -> str:
    lines = ["| " + " | ".join(map(markdown, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def latex_table(caption: str, rows: Rows, label: str = "results", bold: Collection[tuple[int, int]] = ()) -> str:
    """Needs booktabs and graphicx. `bold` holds (row, column) places, where row 0 is the header."""

    def cell(place: tuple[int, int], text: str) -> str:
        text = re.sub(r"(?<![^ \[])-(?=\d)", "−", text) if all(place) else text  # a minus, not a hyphen
        return rf"\textbf{{\boldmath {latex(text)}}}" if place in bold else latex(text)

    lines = [" & ".join(cell((i, j), text) for j, text in enumerate(row)) + r" \\" for i, row in enumerate(rows)]
    start = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{latex(caption)}}}",
        rf"\label{{tab:{label}}}\smallskip",
    ]
    fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    body = [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", lines[0], r"\midrule", *lines[1:]]
    return "\n".join([*start, fit, *body, r"\bottomrule", r"\end{tabular}}", r"\end{table}"])


def best(cells: dict[tuple[int, int], str], lowest: bool = False) -> list[tuple[int, int]]:
    """The places of the best of several cells, by the number that each starts with. Ties as printed share it."""
    values = {place: float(text.split()[0]) for place, text in cells.items() if text != "–"}
    return [p for p, value in values.items() if len(values) > 1 and value == (min if lowest else max)(values.values())]


def write_documents(path: Path, text: str, tables: list[str], warnings: list[str]) -> None:
    """PATH.md from Markdown `text`, and PATH.tex from LaTeX `tables`, each with the warnings."""
    warnings = [f"Warning: {warning}" for warning in warnings]
    path.with_suffix(".md").write_text("\n\n".join([text, *map(markdown, warnings)]) + "\n", encoding="utf-8")
    comments = [r"% Needs \usepackage{booktabs,graphicx}", *(f"% {latex(warning)}" for warning in warnings)]
    path.with_suffix(".tex").write_text("\n".join([*comments, *tables]) + "\n", encoding="utf-8")
