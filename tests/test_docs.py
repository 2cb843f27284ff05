import re
import shlex
import shutil
from itertools import takewhile

import pytest
import typer

from repro.cli.app import app
from repro.recipes import catalog
from repro.recipes.design import SECTIONS
from repro.workspace import BUNDLED
from tests.support import write

DOCS = BUNDLED / "docs"
PAGES = [BUNDLED / "README.md", *sorted(DOCS.glob("*.md"))]


def commands_on(page):
    """The arguments of each `repro` command in a page's examples."""
    lines = re.findall(r"^repro (.*)", page.read_text().replace("\\\n", ""), re.M)
    if page.name == "papers.md":
        lines += re.findall(r"^\|.*\| .*`repro (.*)`.* \|$", page.read_text(), re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize(
    "arguments", [command for page in PAGES for command in commands_on(page)], ids=" ".join
)
def test_every_documented_command_parses(arguments):
    command, rest = typer.main.get_command(app), arguments
    while hasattr(command, "commands"):
        command, rest = command.commands[rest[0]], rest[1:]
    assert command.make_context("repro", rest).args == []


def test_the_reports_page_works_as_written(home, repro):
    for arguments in commands_on(DOCS / "reports.md"):
        repro(*arguments, status=int("--check" in arguments))
    assert (home / "report/index.md").exists()
    assert (home / "paper/report.tex").exists()


def test_every_recipe_of_the_papers_is_in_their_map():
    reported = [words for command, *words in commands_on(DOCS / "papers.md") if command == "report"]
    names = [word for words in reported for word in takewhile(lambda w: w[0] != "-", words)]
    assert catalog.find(names).keys() == catalog.built_in().keys() - {"controls"}


def test_the_python_page_works_as_written(home):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.S)
    exec(code, names := {})
    assert names["table"].row.tolist() == ["baseline", "wiou"]
    assert names["figures"]["idea-learning"].exists()


def test_the_readmes_table_is_the_studys():
    study = (BUNDLED / "results/study/index.md").read_text().replace("\\", "")
    readme = PAGES[0].read_text().replace("−", "-")
    rows = re.findall(r"^\| (\S+ \| [\d.]+ ± .*?) \| \d+ \|(?: (\S+) \((.*)\))?", readme, re.M)
    assert len(rows) == 5
    for figures, gain, interval in rows:
        assert f"| {figures} |" in study
        assert not gain or f"| {gain} | {interval} |" in study


def test_the_tutorial_works_as_written(smoke, home, repro):
    shutil.copytree(smoke.folder / "scenes", home / "my-scenes")
    lines_of_python = 0
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.S):
        if kind == "sh":
            for command in text.splitlines():
                repro(*shlex.split(command)[1:])
        else:
            write(home / text.splitlines()[0].removeprefix("# "), text)
            lines_of_python += text.count("\n") * (kind == "python")
    assert 0 < lines_of_python < 30
    table = (home / "paper" / "report.tex").read_text()
    assert re.search(r"^both & (\\textbf\{)?[\d.]+\}? \$\\pm\$ [\d.]+ &", table, re.M)


@pytest.mark.parametrize("key", [key for kind in SECTIONS.values() for key in kind.model_fields])
def test_every_key_is_documented(key):
    assert f"`{key}`" in (DOCS / "recipes.md").read_text()


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
