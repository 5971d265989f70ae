"""Read published final test returns from a CSV file, in any of the layouts that docs/benchmark.md lists."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmark.analysis.published import GAMES
from benchmark.cli import UserError, require

LARGEST_FILE = 2**20  # bytes
LARGEST_RETURN = 200  # Procgen's are under 100
ROLES = {  # each with the headings that it goes by. Any other heading is "one game" or "one method"
    "game": "game|env|env id|env name|environment|task",
    "method": "method|algorithm|algo|model|agent|name",
    "seed": "seed|run|trial|run id",
    "split": "split",
    "one run": r"(run|seed|trial|score|return) ?\d+",
    "score": "((final|mean|average|avg) )*(test|(test )?(score|return|reward)s?)|mean|value|result",
    "ignored": "|index|unnamed.*|(note|comment|remark|source)s?|average|avg|total|median|iqm",
    "not a test return": "(.* )?(train|training|sd|std|stdev|se|sem|stderr)( .*)?",
}
LAYOUTS = ("one game", "one run", "score", "one method")  # the scores are in the columns of the first that is there
SUMMARY_ROW = r"(overall )?(mean|average|avg|total|median|iqm|normali[sz]ed)\b.*"
FIX = "Keep one row of column names, and only the test returns."
NO_SCORE = {"", "-", "—", "n/a", "#n/a", "na", "nan", "null", "none"}
SCORE = re.compile(r"([-+]?\d*[.,]?\d+\.?(?:[eE][-+]?\d+)?) *(?:(?:±|\+/?-|\().*)?")  # as in 12.3 ± 1.2 or 12,3 (1,2)


def plain(text: str) -> str:
    """In lower case, with only letters, digits and spaces. Big Fish and procgen-bigfish-v0 become bigfish."""
    words = re.findall(r"[^\W_]+", text.lower())
    game = re.sub("^procgen|v0$", "", "".join(words))
    return game if game in GAMES else " ".join(words)


def role_of(heading: str) -> str:
    other = "one game" if plain(heading) in GAMES else "one method"
    return next((role for role, headings in ROLES.items() if re.fullmatch(headings, plain(heading))), other)


def find_table(text: str, delimiter: str) -> tuple[list[str], dict[int, list[str]]]:
    """The column names, and the lines below them by number. Titles and notes have no score, and at most one cell."""
    lines = {}
    for number, cells in enumerate(csv.reader(text.splitlines(), delimiter=delimiter), 1):
        row = list(map(str.strip, cells))
        if (any(row[1:]) or any(map(SCORE.fullmatch, row))) and not row[0].startswith("#"):
            lines[number] = row
    above = list(itertools.takewhile(lambda row: not any(map(SCORE.fullmatch, row[1:])), lines.values()))
    for header in above:
        if {"game", "one game"} & set(map(role_of, header)) or header is above[-1]:
            return header, {number: row for number, row in lines.items() if row not in above[: above.index(header) + 1]}
    return [], {}


def read_table(text: str, default_method: str) -> Iterator[dict]:
    require(not re.search(r"(?im)^\W*train\w*( \w+)?\W*$", text), f"it has a section of train returns. {FIX}")
    tables = [find_table(text, delimiter) for delimiter in ",;\t|"]
    header, lines = max(tables, key=lambda table: (len(table[1]) > 0, len(table[0])))
    require(lines, "it needs a row of column names, such as method,game,score, and scores below it")
    roles = list(map(role_of, header))
    if roles[0] in ("ignored", "one method") and not {"game", "method"} & set(roles):  # the table's corner
        roles[0] = "method" if "one game" in roles else "game"
    layout = next(filter(roles.__contains__, LAYOUTS), None)
    names = [name for name, role in zip(header, roles) if role == layout]
    is_clear = len(names) == len(set(names)) and (layout != "score" or len(names) == 1)
    if "one method" in roles:  # beside a column of methods, such a column is a remark
        is_clear &= (layout == "one method") != ("method" in roles)
    fix = "Keep one column of test scores, or one for each method, game or run."
    require(names and is_clear, f"its columns are: {', '.join(header)}. {fix}")

    for number, row in lines.items():
        unnamed = [cell for heading, cell in itertools.zip_longest(header[1:], row[1:]) if not heading]
        fits = len(row) >= len(header) and not any(map(SCORE.fullmatch, unnamed))
        require(fits, f"line {number} does not have one cell for each column name. Write 1.5, and not 1,5. {FIX}")
        keys = {"method": default_method} | dict(zip(roles, row))
        if re.fullmatch(SUMMARY_ROW, plain(keys.get("game") or row[0])) or "train" in plain(keys.get("split", "")):
            continue
        for heading, role, cell in zip(header, roles, row):
            if role != layout or cell.lower() in NO_SCORE:
                continue
            match = SCORE.fullmatch(cell)
            score = float(match[1].replace(",", ".")) if match else LARGEST_RETURN
            require(abs(score) < LARGEST_RETURN, f"line {number}: {cell!r} is not a return such as 12.5 ± 1.2. {FIX}")
            game = plain(heading if role == "one game" else keys.get("game", ""))
            require(game in GAMES, f"line {number}: {game!r} is not a game. They are: {', '.join(GAMES)}")
            method = heading if role == "one method" else keys["method"]
            require(method, f"line {number}: the method's name is empty. Write it in every row.")
            is_a_run = role == "score" and "one method" not in roles  # and not, say, one step of a run
            run = keys.get("seed", number if is_a_run else None)
            yield {"method": method, "game": game, "final": score, "run": (run, heading), "line": number}


def read_scores(path: Path) -> pd.DataFrame:
    """A row for each run or mean, with its method, game and final return. A file without methods gives its name."""
    try:
        require(path.stat().st_size <= LARGEST_FILE, "it is over 1 MB, which is too large for a table of scores")
        text = unicodedata.normalize("NFKC", re.sub("[−–]", "-", path.read_text(encoding="utf-8-sig")))
        scores = pd.DataFrame(read_table(text, path.stem))
        require(len(scores), "it has no test scores")
        repeats = scores["line"][scores.duplicated(["method", "game", "run"])]
        require(repeats.empty, f"line {repeats.min()} repeats an earlier one. Number the runs in a column named seed.")
        names = scores["method"].drop_duplicates()
        alike = names[names.str.casefold().str.rstrip(".").duplicated(keep=False)]
        require(alike.empty, f"it has the methods {' and '.join(alike)}. Spell a name in one way.")
    except (UserError, OSError, UnicodeError, csv.Error) as error:
        raise UserError(f"{path} cannot be read as a table of scores: {error}") from None
    return scores[["method", "game", "final"]]
