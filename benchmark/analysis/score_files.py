"""Read published scores from a CSV file, in any of the layouts that docs/reports.md shows.

method,game,score            a row for each run, or for each method's mean
method,game,run1,run2,...    a column for each run
game,PPO,Mine,...            a column for each method, as in a paper's table
method,bigfish,coinrun,...   a column for each game
"""

import csv
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmark.analysis.curves import filled_lines
from benchmark.analysis.markup import one_line
from benchmark.analysis.published import RANGES

Scores = dict[str, dict[str, np.ndarray]]  # by method and game: the final test return of each run, or only their mean

LARGEST_FILE = 2**20  # bytes
DELIMITERS = ",;\t|"
COLUMNS = {  # each role, with the headings that it goes by
    "game": "game|env|env id|env name|environment|task",
    "method": "method|algorithm|algo|model|agent|name",
    "seed": "seed|run|trial|run id",
    "split": "split",
    "run": r"(run|seed|trial|score|return)? ?\d+",
    "score": "((final|mean|average|avg) )*(test|(test )?(score|return|reward)s?)|mean|value|result",
    "other": "|index|unnamed.*|notes?|comments?|remarks?|source|average|avg|total|median|iqm|train.*",
    "deviation": "(.* )?(sd|std|se|sem|stdev|std dev|stderr)",
}
SUMMARY_ROW = re.compile(r"(grand |overall )?(mean|average|avg|total|median|iqm|sum|normali[sz]ed)\b.*")
NO_SCORE = {"", "-", "–", "—", "n/a", "#n/a", "na", "nan", "null", "none"}
DEVIATION = re.compile(r"(±|\+/?-|(?<=\d) *\().*")  # what follows a mean, as in 12.3 ± 1.2 or 12.3 (1.2)
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
LARGEST_RETURN = 200  # Procgen's are under 100


@dataclass
class Sheet:
    """The table in a file."""

    path: Path
    header: list[str]
    rows: dict[int, list[str]]
    """by their line's number"""
    delimiter: str

    def columns(self, role: str) -> list[int]:
        return [column for column, heading in enumerate(self.header) if role_of(heading) == role]

    def cell(self, line: int, role: str) -> str:
        """Empty if no column has this role."""
        columns = self.columns(role)
        return self.rows[line][columns[0]] if columns else ""

    def error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {line}: {problem}")


@dataclass(frozen=True)
class Place:
    """A cell that holds a score."""

    line: int
    column: int
    method: str
    game: str


def tidy(cell: str) -> str:
    """One spelling for letters that look alike, such as an accent typed in two ways."""
    return one_line(unicodedata.normalize("NFKC", cell))


def plain(text: str) -> str:
    return one_line(re.sub(r"[\W_]", " ", text.lower()))


def game_named(text: str) -> str | None:
    """From BigFish, Big Fish or procgen-bigfish-v0."""
    name = re.sub(r"procgen|v0$| ", "", plain(text))
    return name if name in RANGES else None


def role_of(heading: str) -> str:
    """One of COLUMNS; "one game" for a game's name; or "unknown", which may be a method's name."""
    if game_named(heading):
        return "one game"
    for role, headings in COLUMNS.items():
        if re.fullmatch(headings, plain(heading)):
            return role
    return "unknown"


def read_sheet(path: Path) -> Sheet:
    """The header is the first line that has a column of games, or a game as a column. Lines above it are titles."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise ValueError(f"{path} is over 1 MB, which is too large for a table of scores")
        text = path.read_text(encoding="utf-8-sig")
        readings = {delimiter: filled_lines(text, delimiter) for delimiter in DELIMITERS}
    except (OSError, UnicodeError, csv.Error) as error:
        raise ValueError(f"{path} cannot be read as CSV in UTF-8: {error}") from error

    sheets = [sheet_of(path, lines, delimiter) for delimiter, lines in readings.items()]
    found = [sheet for sheet in sheets if sheet]
    if not found:
        example = "method,game,score or game,PPO,Mine or method,bigfish,coinrun"
        raise ValueError(f"{path} has no row of column names that says where the games are, such as {example}")
    return max(found, key=lambda sheet: len(sheet.header))


def sheet_of(path: Path, lines: dict[int, list[str]], delimiter: str) -> Sheet | None:
    rows = {number: list(map(tidy, row)) for number, row in lines.items()}
    rows = {number: row for number, row in rows.items() if not row[0].startswith("#")}
    for number, header in rows.items():
        roles = [role_of(heading) for heading in header]
        has_scores = any(NUMBER.fullmatch(cell) and not cell.isdecimal() for cell in header)
        if has_scores:  # the table has begun without a header
            return None
        below = {line: row for line, row in rows.items() if line > number}
        if has_a_blank_corner(header, below):
            return Sheet(path, ["game", *header[1:]], below, delimiter)
        names_games = "game" in roles or "one game" in roles
        if names_games and sum(map(bool, header)) > 1:
            return Sheet(path, header, below, delimiter)
    return None


def has_a_blank_corner(header: list[str], below: dict[int, list[str]]) -> bool:
    """Whether the column of games comes first, with nothing above it."""
    first_row = next(iter(below.values()), [""])
    return not header[0] and game_named(first_row[0]) is not None


def score_columns(sheet: Sheet) -> list[int]:
    """The columns of scores, by the layout."""
    if sheet.columns("one game"):
        return sheet.columns("one game")
    columns = sheet.columns("run") or sheet.columns("score")
    is_one_method = columns and plain(sheet.header[columns[0]]) != "mean"  # a last column of means is no score
    if not sheet.columns("method") and not is_one_method and sheet.columns("unknown"):
        return sheet.columns("unknown")

    if not columns or len(sheet.columns("score")) > 1:
        problem = "needs one column named score, or a column for each run named run1, run2 and so on"
        raise ValueError(f"{sheet.path} {problem}. Its columns are: {', '.join(sheet.header)}")
    return columns


def holds_scores(sheet: Sheet, line: int) -> bool:
    """Notes, a row of means, a repeated header and train returns do not."""
    row = sheet.rows[line]
    is_note = not any(re.search(r"\d", cell) for cell in row[1:]) and not any(map(game_named, row))
    if row == sheet.header or (is_note and not NUMBER.fullmatch(row[0])):
        return False
    if len(row) < len(sheet.header) or any(row[len(sheet.header) :]):
        hint = "Write 1.5 and not 1,5, and give a missing score an empty cell."
        raise sheet.error(line, f"{len(row)} cells, but the header has {len(sheet.header)}. {hint}")

    label = sheet.cell(line, "game") or row[0]
    is_summary = SUMMARY_ROW.fullmatch(plain(label))
    return not is_summary and not plain(sheet.cell(line, "split")).startswith("train")


def find_places(sheet: Sheet) -> Iterator[Place]:
    columns = score_columns(sheet)
    headings = [sheet.header[column] for column in columns]
    for heading in headings:
        if headings.count(heading) > 1:
            raise ValueError(f"{sheet.path} has two columns named {heading}")

    for line in sheet.rows:
        if not holds_scores(sheet, line):
            continue
        for column in columns:
            heading = sheet.header[column]
            game = game_named(heading) or game_named(sheet.cell(line, "game"))
            if game is None:
                raise sheet.error(line, f"{sheet.cell(line, 'game')!r} is not a game. They are: {', '.join(RANGES)}")
            yield Place(line, column, method_at(sheet, line, heading), game)


def method_at(sheet: Sheet, line: int, heading: str) -> str:
    """A file that names no method holds one, which takes the file's name."""
    if sheet.columns("method"):
        method = sheet.cell(line, "method")
    elif role_of(heading) == "unknown":
        method = heading
    elif role_of(heading) == "one game" and role_of(sheet.header[0]) in ("other", "unknown"):
        method = sheet.rows[line][0]
    else:
        method = sheet.path.stem
    if not method:
        raise sheet.error(line, "the method's name is empty. Write it in every row.")
    return method


def read_score(sheet: Sheet, place: Place) -> float | None:
    """None for an empty cell. No return reaches 1,000, so a comma in a number is its decimal point."""
    cell = sheet.rows[place.line][place.column]
    if cell.lower() in NO_SCORE:
        return None

    text = DEVIATION.sub("", cell).strip().replace("−", "-").replace("–", "-")
    text = text.replace(",", ".")
    what = f"{place.method} on {place.game} is {cell!r}"
    if not NUMBER.fullmatch(text):
        raise sheet.error(place.line, f"{what}, which is not a number such as 12.5 or 12.5 ± 1.2")
    if abs(float(text)) > LARGEST_RETURN:
        raise sheet.error(place.line, f"{what}, which is far beyond any Procgen return")
    return float(text)


def check_is_another_run(sheet: Sheet, place: Place, first: int) -> None:
    """Only in one column of scores may a method's game come again without a seed, and then nothing else may differ."""
    what = f"{place.method} on {place.game}"
    if role_of(sheet.header[place.column]) != "score" or sheet.cell(place.line, "seed"):
        raise sheet.error(place.line, f"{what} is also on line {first}. Give each run its own seed, in a column.")
    for column in sheet.columns("unknown"):
        if sheet.rows[place.line][column] != sheet.rows[first][column]:
            fix = "If the rows are runs, name that column seed. If not, keep only the final scores."
            raise sheet.error(place.line, f"{what} differs from line {first} in {sheet.header[column]}. {fix}")


def check_spellings(sheet: Sheet, places: list[Place]) -> None:
    """A slip such as MINE for Mine would split one method's runs in two."""
    spellings: dict[str, str] = {}
    for place in places:
        first = spellings.setdefault(place.method.casefold().rstrip("."), place.method)
        if place.method != first:
            raise sheet.error(place.line, f"{place.method!r} was {first!r} before. Spell a method's name in one way.")


def read_scores(path: Path) -> Scores:
    """Raises a ValueError that names the file, the line and the cause."""
    sheet = read_sheet(path.expanduser())
    returns: dict[str, dict[str, list[float]]] = {}
    first_lines: dict[tuple, int] = {}
    places = list(find_places(sheet))
    check_spellings(sheet, places)
    for place in places:
        seed = sheet.cell(place.line, "seed")
        first = first_lines.setdefault((place.method, place.game, seed), place.line)
        if first != place.line:
            check_is_another_run(sheet, place, first)

        score = read_score(sheet, place)
        if score is not None:
            returns.setdefault(place.method, {}).setdefault(place.game, []).append(score)
    if not returns:
        raise ValueError(f"{path} has no scores below its column names")

    scores: Scores = {}
    for method, games in returns.items():
        scores[method] = {game: np.array(runs) for game, runs in games.items()}
    return scores
