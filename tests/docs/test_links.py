"""The manual points only at files, headings and columns that exist."""

import re

import pytest
from helpers import ROOT, daac, dual, ppo, train

import wpo_spo_procgen

SCRIPTS = [ppo, dual, daac, wpo_spo_procgen]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmark/**/*.md")]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_within_the_project_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!http)([^) ]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.ALGORITHM)
def test_every_column_of_metrics_csv_is_explained(script, tmp_path):
    train(script, tmp_path, "--env-id benchmark.maze.env:Maze-v0 --total-timesteps 16")
    columns = (tmp_path / "metrics.csv").read_text().splitlines()[0].split(",")
    manual = prose(ROOT / "docs/usage.md") + prose(ROOT / "docs/algorithms.md")
    assert [name for name in columns if f"`{name}`" not in manual] == []


def test_the_readme_gives_each_scripts_size_to_within_a_twentieth():
    rows = re.findall(r"(?m)^\| `(\w+\.py)` .* \| ([\d,]+) \| ([\d,]+) \|$", prose(ROOT / "README.md"))
    assert len(rows) == 5
    for name, *stated in rows:
        source = (ROOT / name).read_text(encoding="utf-8")
        sizes = [source.count("\n"), source.partition("= support\n")[0].count("\n")]
        assert [int(size.replace(",", "")) for size in stated] == pytest.approx(sizes, rel=0.05), name
