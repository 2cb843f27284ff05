"""Tables and figures as LaTeX floats, ready to paste into a paper."""

import re
from itertools import groupby
from pathlib import Path

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from repro.report.layout import TICK, Column, Sheet
from repro.report.markdown import Figures
from repro.report.sections import Section

_PACKAGES = r"\usepackage{amssymb,booktabs,graphicx}"
_PREAMBLE = rf"""% Written by `repro report`.
\documentclass{{article}}
\usepackage[T1]{{fontenc}}
\usepackage{{lmodern}}
\usepackage[margin=2cm]{{geometry}}
{_PACKAGES}
\setlength{{\parindent}}{{0pt}}
\setlength{{\parskip}}{{6pt}}
\begin{{document}}"""
_SNIPPET = f"% Written by `repro report`. It needs {_PACKAGES}"
# A table that is wider than the text is shrunk to fit.
_FITTED = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_JOURNAL_COLUMN = 90  # characters, past which a table spans both columns, or it would be too small
_LONG_CELL = 45  # characters, past which a column is set as paragraphs

_SYMBOLS = {
    TICK: r"\checkmark{}",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "“": "``",
    "”": "''",
    "\N{LEFT SINGLE QUOTATION MARK}": "`",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "`": r"\`{}",
}
_RULES = UnicodeToLatexConversionRule(RULE_DICT, {ord(key): tex for key, tex in _SYMBOLS.items()})
# A character that pdflatex cannot set is written as its code point.
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[_RULES, "defaults"], unknown_char_policy="unihex", unknown_char_warning=False
)
_OPENING = r"(?<![^\s(\[])"  # where a quotation can start


def escape(text: str) -> str:
    """Keep a user's text from being read as commands. Quotes are curled, and `code` is set so."""
    text = re.sub(f'{_OPENING}"', "“", " ".join(text.split())).replace('"', "”")
    text = re.sub(f"{_OPENING}'", "\N{LEFT SINGLE QUOTATION MARK}", text)
    pieces = map(_ENCODER.unicode_to_latex, re.split(r"`([^`]+)`", text))
    encoded = "".join(
        rf"\texttt{{{piece}}}" if index % 2 else piece for index, piece in enumerate(pieces)
    )
    encoded = re.sub("-(?=-)", "-{}", encoded)  # an option's two hyphens are not a dash
    # At the start of a row, either would be an argument to the line break before it.
    return "{}" + encoded if encoded.startswith(("[", "*")) else encoded


def table_snippet(section: Section, label: str) -> str:
    """A section's main table alone, to paste or to input."""
    return f"{_SNIPPET}\n{_table(section.paper_sheets[0], label)}\n"


def figure_snippet(figures: Figures) -> str:
    return "\n\n".join([_SNIPPET, *map(_figure, figures, figures.values())]) + "\n"


def document(sections: list[Section], figures: list[Figures], labels: list[str]) -> str:
    """A whole document, which pdflatex compiles as it is."""
    blocks = [_PREAMBLE]
    for section, captions, label in zip(sections, figures, labels, strict=True):
        blocks.append(rf"\section*{{{escape(section.heading)}}}")
        blocks += [rf"\textbf{{{escape(warning)}}}" for warning in section.warnings]
        paragraphs = [escape(" ".join(section.method))]
        paragraphs += [
            rf"\emph{{{title}:}} {escape(' '.join(items))}" for title, items in section.context
        ]
        blocks += [rf"{{\small {paragraph}\par}}" for paragraph in paragraphs if paragraph]
        for index, sheet in enumerate(section.paper_sheets):
            blocks.append(_table(sheet, f"{label}-{index + 1}" if index else label))
        if section.paper_sheets or captions:
            blocks += [*map(_figure, captions, captions.values()), r"\clearpage"]
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def _table(sheet: Sheet, label: str) -> str:
    characters = sum(max(map(len, [column.title, *column.cells])) + 2 for column in sheet.columns)
    environment = "table*" if characters > _JOURNAL_COLUMN else "table"
    lines = [
        rf"\begin{{{environment}}}[htbp]",
        r"\centering",
        rf"\caption{{{escape(sheet.caption)}}}",
        rf"\label{{tab:{label}}}",
        r"\medskip\small\setlength{\tabcolsep}{4pt}",
        f"{_FITTED}{{%",
        _tabular(sheet) + "}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines)


def _figure(file: str, caption: str) -> str:
    """A plot is drawn at the size that it is printed. A photograph fills the page's width."""
    environment, picture = "figure", rf"{_FITTED}{{\includegraphics{{{file}}}}}"
    if file.endswith(".jpg"):
        size = r"[width=\linewidth,height=0.8\textheight,keepaspectratio]"
        environment, picture = "figure*", rf"\includegraphics{size}{{{file}}}"
    lines = [
        rf"\begin{{{environment}}}[htbp]",
        r"\centering",
        picture,
        rf"\caption{{{escape(caption)}}}",
        rf"\label{{fig:{Path(file).stem}}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines)


def _tabular(sheet: Sheet) -> str:
    columns = sheet.columns
    lines = [rf"\begin{{tabular}}{{{''.join(map(_alignment, columns))}}}", r"\toprule"]
    if any(column.group for column in columns):
        headings, rules, start = [], [], 1
        for group, members in groupby(columns, key=lambda column: column.group):
            span = len(list(members))
            headings.append(rf"\multicolumn{{{span}}}{{c}}{{{escape(group)}}}")
            rules += [rf"\cmidrule(lr){{{start}-{start + span - 1}}}"] if group else []
            start += span
        lines += [_row(headings), " ".join(rules)]
    titles = ["$p$" if column.title == "p" else escape(column.title) for column in columns]
    lines += [_row(titles), r"\midrule"]
    lines += [_row([_cell(column, line) for column in columns]) for line in range(len(sheet.rows))]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _cell(column: Column, line: int) -> str:
    cell = escape(column.cells[line])
    if column.text:
        return cell
    if not cell and TICK not in column.cells:
        return "--"
    cell = cell.replace("-", "$-$").replace("+", "$+$")
    if line in column.best:  # the mean, and not its spread
        mean, *spread = cell.split(" ")
        return " ".join([rf"\textbf{{{mean}}}", *spread])
    return cell


def _alignment(column: Column) -> str:
    if not column.text:
        return "c"
    return "p{7cm}" if max(map(len, column.cells)) > _LONG_CELL else "l"


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
