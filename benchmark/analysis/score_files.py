"""Read published final test returns from a CSV file, in any of these layouts.

method,game,score            a row for each run, or for each method's mean
method,game,run1,run2,...    a column for each run
game,PPO,Mine,...            a column for each method, as in a paper's table
method,bigfish,coinrun,...   a column for each game
"""

import csv
import re
import unicodedata
from pathlib import Path

import pandas as pd

from benchmark.analysis.published import GAMES
from benchmark.cli import UserError, require

Lines = dict[int, list[str]]  # the cells of each line, by its number
LARGEST_FILE = 2**20  # bytes
LARGEST_RETURN = 200  # Procgen's are under 100
ROLES = {  # each with the headings that it goes by. Any other heading may be a method's name
    "game": "game|env|env id|env name|environment|task",
    "method": "method|algorithm|algo|model|agent|name",
    "seed": "seed|run|trial|run id",
    "split": "split",
    "run": r"(run|seed|trial|score|return)? ?\d+",
    "score": "((final|mean|average|avg) )*(test|(test )?(score|return|reward)s?)|mean|value|result",
    "ignored": r"|index|unnamed.*|(note|comment|remark|source)s?|average|avg|total|median|iqm|train.*|.* train( \w+)?",
    "deviation": "(.* )?(sd|std|se|sem|stdev|std dev|stderr)",
}
SUMMARY_ROW = r"(grand |overall )?(mean|average|avg|total|median|iqm|sum|normali[sz]ed)\b.*"
NO_SCORE = {"", "-", "–", "—", "n/a", "#n/a", "na", "nan", "null", "none"}
SCORE = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?) *(?:(?:±|\+/?-|\().*)?"  # as in 12.3 ± 1.2 or 12.3 (1.2)


def plain(text: str) -> str:
    return " ".join(re.sub(r"[\W_]", " ", text.lower()).split())


def game_named(text: str) -> str | None:
    """From BigFish, Big Fish or procgen-bigfish-v0."""
    name = re.sub(r"procgen|v0$| ", "", plain(text))
    return name if name in GAMES else None


def role_of(heading: str) -> str:
    if game_named(heading):
        return "one game"
    return next((role for role, headings in ROLES.items() if re.fullmatch(headings, plain(heading))), "unknown")


def find_table(text: str, delimiter: str) -> tuple[list[str], Lines]:
    """The header is the first line that has a column of games, or a game as a column. Lines above it are titles."""
    reader = csv.reader(unicodedata.normalize("NFKC", text).splitlines(keepends=True), delimiter=delimiter)
    lines = {}
    for cells in reader:
        row = [" ".join(cell.split()) for cell in cells]
        if any(row) and not row[0].startswith("#"):
            lines[reader.line_num] = row
    for number, header in list(lines.items()):
        del lines[number]
        if any(re.fullmatch(r"-?\d+\.\d+", cell) for cell in header):  # the scores have begun without a header
            break
        if not header[0] and lines and game_named(lines[min(lines)][0]):
            return ["game", *header[1:]], lines
        if {"game", "one game"} & set(map(role_of, header)) and sum(map(bool, header)) > 1:
            return header, lines
    return [], {}


def score_columns(header: list[str]) -> list[int]:
    roles = list(map(role_of, header))
    layouts = ["one game", "run", "score"]
    if "method" not in roles:  # a last column of means over methods is no score
        layouts.insert(2 if "mean" in map(plain, header) else 3, "unknown")
    role = next((role for role in layouts if role in roles), None)
    problem = "it needs one column named score, or a column for each run named run1, run2 and so on"
    require(role and roles.count("score") < 2, f"{problem}. Its columns are: {', '.join(header)}")

    columns = [column for column, own in enumerate(roles) if own == role]
    for column in columns:
        require(header.count(header[column]) == 1, f"it has two columns named {header[column]}")
    return columns


def read_line(header: list[str], row: list[str], default_method: str) -> list[dict]:
    """Its scores. Notes, a row of means, a repeated header and train returns have none."""
    fix = "Keep one row of column names, and only the test returns."
    cells = dict(zip(map(role_of, header[::-1]), row[: len(header)][::-1]))
    has_number = re.search(r"\d", row[0][:1] + "".join(row[1:]))
    if row == header or not (has_number or any(map(game_named, row))):
        is_heading = len(row[0].split()) < 3 and re.search(r"\b(train|test)", plain(" ".join(row)))
        require(row == header or not is_heading, f"this is a second row of headings. {fix}")
        return []
    hint = "Write 1.5 and not 1,5, and give a missing score an empty cell."
    is_whole = len(row) >= len(header) and not any(row[len(header) :])
    require(is_whole, f"{len(row)} cells, but the header has {len(header)}. {hint}")
    is_summary = re.fullmatch(SUMMARY_ROW, plain(cells.get("game") or row[0]))
    if is_summary or plain(cells.get("split", "")).startswith("train"):
        return []
    for heading, cell in zip(header[1:], row[1:]):
        require(heading or not re.fullmatch(SCORE, cell), f"{cell!r} is in a column without a name. {fix}")

    scores = []
    for column in score_columns(header):
        role = role_of(header[column])
        game = game_named(header[column]) or game_named(cells.get("game", ""))
        require(game, f"{cells.get('game', '')!r} is not a game. They are: {', '.join(GAMES)}")
        method = cells.get("method", header[column] if role == "unknown" else default_method)
        if role == "one game" and "method" not in cells and role_of(header[0]) in ("ignored", "unknown"):
            method = row[0]
        require(method, "the method's name is empty. Write it in every row.")
        if row[column].lower() in NO_SCORE:
            continue

        # No return reaches 1,000, so a comma in a number is its decimal point.
        number = re.fullmatch(SCORE, re.sub("[−–]", "-", row[column]).replace(",", "."))
        score = float(number[1]) if number else LARGEST_RETURN
        require(abs(score) < LARGEST_RETURN, f"{method} on {game} is {row[column]!r}, not a return such as 12.5 ± 1.2")
        is_a_list = role == "score" and not cells.get("seed")  # in which a method's game may come again
        others = {name: cell for name, cell in zip(header, row) if is_a_list and role_of(name) == "unknown"}
        run = None if is_a_list else (cells.get("seed"), column)
        scores.append({"method": method, "game": game, "final": score, "run": run, "others": others})
    return scores


def read_table(text: str, default_method: str) -> pd.DataFrame:
    header, lines = max((find_table(text, delimiter) for delimiter in ",;\t|"), key=lambda table: len(table[0]))
    require(header, "it has no row of column names that says where the games are, such as method,game,score")
    scores = []
    spellings: dict[str, str] = {}
    firsts: dict[tuple, dict] = {}
    for number, row in lines.items():
        try:
            for score in read_line(header, row, default_method):
                method = spellings.setdefault(score["method"].casefold().rstrip("."), score["method"])
                require(score["method"] == method, f"{score['method']!r} was {method!r} before. Spell it in one way.")
                first = firsts.setdefault((method, score["game"], score["run"]), score | {"line": number})
                is_another_run = score["run"] is None and score["others"] == first["others"]
                fix = "Keep only final scores, and give each run its own seed, in a column named seed."
                require(first["line"] == number or is_another_run, f"{method} is also on line {first['line']}. {fix}")
                scores.append(score)
        except UserError as error:
            raise UserError(f"line {number}: {error}") from None
    require(scores, "it has no scores below its column names")
    return pd.DataFrame(scores)[["method", "game", "final"]]


def read_scores(path: Path) -> pd.DataFrame:
    """A row for each run or mean, with its method, game and final return. A file without methods gives its name."""
    try:
        require(path.stat().st_size <= LARGEST_FILE, "it is over 1 MB, which is too large for a table of scores")
        return read_table(path.read_text(encoding="utf-8-sig"), path.stem)
    except (UserError, OSError, UnicodeError, csv.Error) as error:
        raise UserError(f"{path} cannot be read as a table of scores: {error}") from None
