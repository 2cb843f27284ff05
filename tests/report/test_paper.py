"""Tables as a paper has them, and as a narrow terminal does."""

import json
import re

import numpy as np
import pytest
from PIL import Image
from rich.cells import cell_len
from scipy import stats

from repro.recipes.metrics import View
from repro.report.latex import escape
from repro.report.publish import publish
from repro.report.statistics import Fit, unpaired_difference
from tests.report.tables import analyse
from tests.report.test_formats import compiles
from tests.support import write

ABLATION = {"base": [30, 31, 32], "a": [35, 36.2, 37], "a+b": [35.1, 36, 37.4], "unrun": []}


def ablation(**options):
    ticked = {"base": [], "a": ["A"], "a+b": ["A", "B"], "unrun": ["B"]}
    rows = {name: {"ticked": ticks} for name, ticks in ticked.items()}
    recipe = {"title": 'The "best" parts', "ticks": ["A", "B"], "rows": rows}
    return analyse(ABLATION, recipe=recipe, **options)


def snippet(analysis, folder):
    publish([analysis], "latex", folder)
    return (folder / "made-up-table.tex").read_text()


def test_a_latex_table_is_ready_to_paste(tmp_path):
    text = snippet(ablation(), tmp_path)
    assert r"\caption{The ``best'' parts." in text
    assert r"\label{tab:made-up}" in text
    assert r"a+b & \checkmark{} & \checkmark{} & \textbf{36.2} $\pm$ 1.2" in text
    assert re.search(r"^a & .* & \$\+\$5\.1 & .* to .* & \S+<\}0\.001", text, re.MULTILINE)
    assert "unrun" not in text
    assert "U+" not in text
    packages = re.search(r"\\usepackage\S+", text)[0]
    pasted = rf"\documentclass[twocolumn]{{article}}{packages}\begin{{document}}"
    pasted += r"\input{made-up-table}\input{made-up-figures}\end{document}"
    assert compiles(write(tmp_path / "mine.tex", pasted))


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ({"designs": {"base": {"batch": 16, "lr0": 1}, "a": {"batch": 8, "lr0": 2}}}, "batch"),
        ({"stale": "its labels have changed"}, "stale"),
    ],
)
def test_a_flawed_gain_is_marked_in_the_table_and_the_plot(flaw, cause, tmp_path):
    text = snippet(ablation(**flaw), tmp_path)
    assert r"$+$5.1$^\dagger$" in text
    for marked in (text, (tmp_path / "made-up-figures.tex").read_text()):
        assert re.search(f"Not comparable: [^.]*{cause}", marked)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("'a' and \"b\"", "`a' and ``b''"), ("Zhang's", "Zhang's"), ("--seeds", "-{}-seeds")],
)
def test_quotes_and_dashes_are_set_as_they_were_meant(text, expected):
    assert escape(text) == expected


def test_a_plot_fills_a_journals_column_at_300_dpi(tmp_path):
    publish([ablation()], "markdown", tmp_path)
    picture = Image.open(tmp_path / "made-up-gains.png")
    assert (picture.width, round(picture.info["dpi"][0])) == (1050, 300)


def test_gains_can_be_from_the_row_before():
    shown = ablation(view=View(against="previous")).shown
    gains = {row.name: (before.name, gain.estimate) for (row, before), gain in shown.measured()}
    assert gains == {
        "a": ("base", pytest.approx(5.067, abs=0.001)),
        "a+b": ("a", pytest.approx(0.1)),
    }


def test_the_choice_of_view_moves_no_verdict():
    claims = {"base": {"ap50": 30}, "a": {"ap50": 35}, "a+b": {"ap50": 37}}
    verdicts = [
        [(finding.claim, finding.outcome) for finding in analyse(ABLATION, claims, view=v).findings]
        for v in (View(), View(against="previous"), View(metric="ap"))
    ]
    assert verdicts[0] == verdicts[1] == verdicts[2] != []


@pytest.mark.parametrize("seed", range(10))
def test_p_values_are_scipys_and_agree_with_their_intervals(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(31, 0.5, 4).tolist(), rng.normal(30, 1, 4).tolist()
    figures = {"first": dict(enumerate(first)), "second": dict(enumerate(second))}
    for comparisons in (1, 7):
        paired = Fit(figures, comparisons).difference(["first"], ["second"])
        unpaired = unpaired_difference([first], [second[:3]], comparisons)
        tests = stats.ttest_rel(first, second), stats.ttest_ind(first, second[:3], equal_var=False)
        for ours, test in zip((paired, unpaired), tests, strict=True):
            assert ours.p_value == pytest.approx(1 - (1 - test.pvalue) ** comparisons)
            assert (ours.p_value < 0.05) == bool(ours.sign)


def test_columns_are_those_that_were_chosen_and_gains_are_of_the_metric(study, repro):
    options = ["results/study.yaml", "--columns", "mAP50-95,sizes,ap50:Car", "--metric", "ap_small"]
    page = repro("report", *options, "--format", "markdown").out
    assert "| Row | mAP50-95 | AP small | AP medium | AP large | Car AP50 | Seeds |" in page
    baseline, p2, *_ = json.loads(repro("report", *options, "--json").out)
    assert p2["gain"] == pytest.approx(p2["ap_small"] - baseline["ap_small"])
    assert p2["gain_low"] < p2["gain"] < p2["gain_high"]


@pytest.mark.parametrize("width", [50, 80, 120])
def test_the_terminal_fits_its_width_and_cuts_no_figure(width, study, repro, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    options = ["results/study.yaml", "--columns", "ap50,ap,ap75,precision,recall,sizes,classes"]
    shown = repro("report", *options).out
    assert max(map(cell_len, shown.splitlines())) <= width
    figures = re.findall(r"[\d.]+ ± [\d.]+", repro("report", *options, "--format", "markdown").out)
    assert len(figures) > 40
    assert all(figure in shown for figure in figures)


def test_a_bare_report_leads_with_what_was_run(study, repro):
    shown = repro("report").out
    ran, not_run = shown.split("Not run: ")
    assert "\nstudy: " in ran
    assert "liu2023/table3" in not_run
    assert "liu2023" not in ran


def test_a_smoke_table_shows_no_difference_from_a_paper(tmp_path):
    figures, claims = {"base": [30], "a": [31]}, {"base": {"ap50": 98}, "a": {"ap50": 99}}
    for smoke in (False, True):
        page = publish([analyse(figures, claims, smoke=smoke)], "markdown", tmp_path).read_text()
        assert ("-68.0" in page) != smoke
