"""Write a report without rendering its figures, and read back its tables and what its figures plot."""

from dataclasses import dataclass
from unittest import mock

import pytest

from benchmark import report
from benchmark.analysis import openai, output, wpo_spo
from benchmark.analysis.comparison import Selection, compare
from benchmark.analysis.runs import find_runs

SIZE = 64 * 256  # steps in an iteration, by default
HARD = {"num_envs": 5000, "num_steps": 1000}  # ten iterations make 50M steps
EASY = {"distribution_mode": "easy", "num_levels": 200, "num_envs": 2500, "num_steps": 1000}  # and here 25M


@dataclass
class Written:
    page: str
    figures: dict
    """by their file's name"""


def write(folder, **options):
    figures = {}

    def keep(figure, path):
        figures[path.name] = figure

    with mock.patch.object(output, "save_figure", keep), mock.patch.object(wpo_spo, "save_figure", keep):
        report.main(report.Args(folder, **options))
    return Written(read(options.get("out", folder) / "report.md"), figures)


def read(path):
    return path.read_text(encoding="utf-8")


def compared(folder, **selection):
    runs, errors = find_runs(folder)
    assert errors == []
    return compare(runs, Selection(**selection))


def warnings_of(folder):
    return " ".join(compared(folder).warnings)


def finals(comparison, method, split, column="final"):
    return comparison.select(method, split)[column].tolist()


def last_values(ax):
    return {line.get_label(): pytest.approx(line.get_ydata()[-1], nan_ok=True) for line in ax.lines}


def openai_bands(figure):
    return [band for ax in figure.axes for band in ax.collections if band.get_label() == openai.LABEL]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]
