"""The Python blocks of each page run in order, in one namespace and an empty folder."""

import importlib
import inspect
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import posterity as po
from posterity.cli.app import COMMANDS

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
EXAMPLES = sorted(DOCS.glob("examples/*.md"))
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])
TRAINING = ("amortised-methods", "estimators", "many-datasets", "structured-data")
"""Pages whose examples train several networks."""
RUNNER = runpy.run_path(str(DOCS / "build_examples.py"))
LINK = re.compile(r"\]\((?!https?:)([^)#]+)")


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.stem in TRAINING), id=page.name)
        for page in PAGES
        if "```python\n" in text_of(page)
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RUNNER["run"](page)


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_a_worked_example_runs_and_draws_the_figures_that_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    figures = RUNNER["FIGURE"].findall(RUNNER["run"](page))
    assert figures and sorted(figures) == sorted(file.name for file in tmp_path.glob("*.png"))


@pytest.mark.parametrize("page", PAGES + EXAMPLES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", text_of(page), flags=re.DOTALL)
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []


@pytest.mark.slow
def test_the_site_builds_with_search_and_loads_nothing_from_other_hosts(tmp_path):
    shutil.copytree(DOCS, tmp_path / "docs")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    command, site = [sys.executable, "-m", "zensical", "build", "--strict"], tmp_path / "site"
    subprocess.run(command, check=True, cwd=tmp_path, timeout=600)
    assert "oscillator" in text_of(site / "search.json")
    remote = re.compile(r"""(<(script|link|img|iframe)\b[^>]*=|url\()["']?(https?:)?//""")
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert [file.name for file in files if remote.search(text_of(file))] == []


def test_the_site_and_the_readme_list_every_page():
    pages = {page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md")}
    assert set(re.findall(r"[\w/-]+\.md", text_of(ROOT / "mkdocs.yml"))) == pages
    assert set(re.findall(r"\(docs/([\w/-]+\.md)", text_of(ROOT / "README.md"))) == pages


def test_the_reference_is_up_to_date():
    builder = runpy.run_path(str(DOCS / "build_reference.py"))
    assert builder["page"]() == text_of(builder["PAGE"]), "run python docs/build_reference.py"


def test_the_reference_describes_every_public_name():
    entries = dict(
        re.findall(r"(?ms)^### `(.*?)`\n(.*?)(?=^##|\Z)", text_of(DOCS / "reference.md"))
    )
    packages, undescribed = [po], []
    for package in packages:
        for name in package.__all__:
            item = getattr(package, name)
            if inspect.ismodule(item):
                packages.append(item)
            elif callable(item):
                own = f"{package.__name__.replace('posterity', 'po')}.{name}"
                text = entries.get(own, entries.get(f"po.{name}", "")).rpartition("```")[2].strip()
                # A dataclass without a docstring gets its signature as one.
                undescribed += [own] * (not text or text.startswith(f"{name}("))
    assert undescribed == []


def test_the_page_of_commands_lists_each_with_options_that_it_has():
    rows = dict(re.findall(r"(?m)^\| `posterity ([\w-]+)(.*)", text_of(DOCS / "commands.md")))
    assert list(rows) == [name.replace("_", "-") for name in COMMANDS]
    for name, row in zip(COMMANDS, rows.values(), strict=True):
        source = inspect.getsource(importlib.import_module(f"posterity.cli.{name}"))
        for option in re.findall(r"--([\w-]+)", row):
            assert re.search(rf"\b{option.replace('-', '_')}:|--{option}\b", source), (name, option)
