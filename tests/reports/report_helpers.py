"""Write a report without rendering its figures, and read back its tables and what its figures plot."""

from types import SimpleNamespace
from unittest import mock

from benchmark import report
from benchmark.analysis import intervals, output, plotting
from benchmark.analysis.comparison import Options, compare
from benchmark.analysis.runs import find_runs

HARD = {"num_envs": 64, "num_steps": 78_125}  # ten iterations make 50M steps
EASY = {"distribution_mode": "easy", "num_levels": 200, "num_envs": 2500, "num_steps": 1000}  # and here 25M


def write(folder, expected=None, **options):
    figures = {}

    def save(figure, stem, *texts):
        figures[stem.name] = figure
        figure.savefig = figure.get_tightbbox = figure.get_layout_engine = mock.Mock()
        plotting.save_figure(figure, stem, *texts)

    fewer_resamples = (intervals.METRICS["mean"], 100)
    with (
        mock.patch.object(output, "save_figure", save),
        mock.patch.object(intervals.estimate, "__defaults__", fewer_resamples),
    ):
        report.main(report.Args(folder, **options), expected)
    return SimpleNamespace(page=(options.get("out", folder) / "report.md").read_text("utf-8"), figures=figures)


def compared(folder, expected=None, **options):
    runs, errors = find_runs(folder)
    assert errors == []
    [comparison] = compare(runs, Options(**options), expected or {}, [])
    return comparison


def last_values(ax):
    return {line.get_label(): round(line.get_ydata()[-1], 6) for line in ax.lines}


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]
