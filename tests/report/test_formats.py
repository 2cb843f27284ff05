import csv
import json
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from repro.report.publish import publish, render
from repro.report.terminal import show_report
from tests.report.tables import analyse
from tests.support import write

AWKWARD = ["a|b", "[red]_x_ 50% & $y$ #1", "=1+1", r"<b>\input{x} ~^", "*β ✓ é"]


def awkward():
    return [
        analyse({name: [30 + n, 31.5] for n, name in enumerate(AWKWARD)}, recipe={"title": "T_1 %"})
    ]


def compiles(page):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", page.name]
    done = subprocess.run(command, cwd=page.parent, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-2000:]
    return page.with_suffix(".pdf").exists()


def test_names_stay_text_in_markdown():
    tokens = MarkdownIt().enable("table").parse(render(awkward(), "markdown"))
    cells = [
        [(part.type, part.content) for part in token.children] for token in tokens if token.children
    ]
    for name in AWKWARD:
        assert [("text", name)] in cells


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(capsys):
    rows = list(csv.DictReader(render(awkward(), "csv").splitlines()))
    assert [row["row"] for row in rows] == [name.replace("=", "'=") for name in AWKWARD]
    assert float(rows[1]["ap50"]) == 31.25
    show_report(awkward(), named=True)
    shown = capsys.readouterr().out
    assert all(name in shown for name in AWKWARD)


def test_names_stay_text_in_latex(tmp_path):
    page = publish(awkward(), "latex", tmp_path, None)
    assert r"\input" not in page.read_text()
    assert compiles(page)


def test_before_any_run_there_are_claims_and_no_measurements(repro):
    rows = json.loads(repro("report", "--json").out)
    assert {(row["seeds"], row["ap50"], row["ap"], row["gflops"]) for row in rows} == {
        (0, None, None, None)
    }
    page = repro("report", "table6", "per-class", "--format", "markdown").out
    assert "| pan-c3 | ✓ |  |  | 98.1 | not run | 92.4 | 7.5 |" in page
    assert "| pedestrian | 40.5 | 50.1 |" in page
    assert "98.7 in zhang2025/table2" in page
    assert "not run" in repro("report", "table6", "--check", status=1).err


def test_a_users_own_page_is_not_replaced(repro, home):
    write(home / "docs" / "index.md", "# Mine")
    repro("report", "--out", "docs", status=2)
    assert (home / "docs" / "index.md").read_text() == "# Mine"


def test_the_committed_report_is_what_the_committed_records_give(study, repro, home):
    repro("report", "results/study.yaml", "--out", "again")
    assert (home / "again/index.md").read_text() == (home / "results/study/index.md").read_text()


@pytest.mark.parametrize("form", ["markdown", "latex"])
def test_the_same_records_give_the_same_bytes(form, study, repro, home):
    contents = []
    for out in ("first", "second"):
        repro("report", "results/study.yaml", "--format", form, "--out", out)
        contents.append({path.name: path.read_bytes() for path in (home / out).iterdir()})
    assert contents[0] == contents[1]
    assert len(contents[0]) == {"markdown": 7, "latex": 9}[form]
    assert form != "latex" or compiles(home / "first" / "report.tex")


def test_protocol_and_epoch_switch_without_training(study, repro):
    options = [(), ("--protocol", "visdrone"), ("--checkpoint", "last")]
    tables = [
        json.loads(repro("report", "results/study.yaml", "--json", *option).out)
        for option in options
    ]
    assert len({tuple(row["ap50"] for row in table) for table in tables}) == 3
    assert (tables[1][0]["protocol"], tables[1][0]["precision"]) == ("visdrone", None)
