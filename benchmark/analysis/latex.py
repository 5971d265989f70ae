"""Any text, spelled for pdfLaTeX with no package."""

import re
import unicodedata

from benchmark.analysis.markup import one_line

TEXT_SIGNS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    '"': r'\texttt{"}',
    "–": "--",
    "—": "---",
    "−": "$-$",
}
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc"))
LIGATURES = re.compile(r"(?<=[-–—])(?=[-–—])|(?<=,)(?=,)")


def named(signs: str, names: str, form: str) -> dict[str, str]:
    """Each sign, with its name put into `form`."""
    return {sign: form % name for sign, name in zip(signs, names.split(), strict=True)}


def cyrillic() -> dict[str, str]:
    """The AMS's Cyrillic font comes with every TeX. These are its letters, by their place in it."""
    capitals = "АБЦДЕФГХИЈКЛМНОПЧРСТУВЩШЫЗ"
    letters = {94: "Ь", 95: "Ъ", 126: "ь", 127: "ъ"}
    letters.update(enumerate("ЊЉЏЭІЄЂЋњљџэієђћЮЖЙЁѴѲЅЯюжйёѵѳѕя"))
    letters.update(enumerate(capitals, ord("A")))
    letters.update(enumerate(capitals.lower(), ord("a")))
    return {letter: rf"{{\font\x=wncyr10 at 1em\x\char{place}}}" for place, letter in letters.items()}


SPELLINGS = {
    **TEXT_SIGNS,
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: "{" + sign + "}" for sign in "[]*`'"},
    **named("αβγδεζηθικλμµ", "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu mu", r"$\%s$"),
    **named("νξπρσςτυφχψω", "nu xi pi rho sigma varsigma tau upsilon phi chi psi omega", r"$\%s$"),
    **named("ΓΔΘΛΞΠΣΥΦΨΩ", "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega", r"$\%s$"),
    **named("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "A B E Z H I K M N O P T X o", "%s"),
    **named("±≥≤≠≈×÷·∞∇∂∈∼ℓ√", "pm geq leq neq approx times div cdot infty nabla partial in sim ell surd", r"$\%s$"),
    **named("→←↑↓", "rightarrow leftarrow uparrow downarrow", r"$\%s$"),
    **named("ßæÆøØłŁ", "ss ae AE o O l L", r"\%s{}"),
    **named("⁰¹²³⁴⁵⁶⁷⁸⁹", "0 1 2 3 4 5 6 7 8 9", "$^%s$"),
    **named("₀₁₂₃₄₅₆₇₈₉", "0 1 2 3 4 5 6 7 8 9", "$_%s$"),
    **cyrillic(),
}


def spell(character: str) -> str:
    """A character that the fonts lack is written as its code point."""
    if character in SPELLINGS:
        return SPELLINGS[character]
    if character.isascii() and character.isprintable():
        return character

    base, *marks = list(unicodedata.normalize("NFD", character))
    if len(marks) == 1 and marks[0] in ACCENTS and base.isascii():
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def latex(text: str) -> str:
    pieces = LIGATURES.split(unicodedata.normalize("NFC", one_line(text)))
    return "{}".join("".join(map(spell, piece)) for piece in pieces)  # {} keeps -- from becoming a dash
