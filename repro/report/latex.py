"""Tables as LaTeX, with booktabs."""

from itertools import groupby

from pylatexenc.latexencode import UnicodeToLatexEncoder

from repro.report.layout import Column, Sheet
from repro.report.markdown import Figures
from repro.report.sections import Section

_PREAMBLE = r"""% Written by `repro report`.
\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2cm]{geometry}
\usepackage{amssymb,booktabs,graphicx,lmodern}
\setlength{\parindent}{0pt}
\setlength{\parskip}{6pt}
% A table that is wider than the text is shrunk to fit.
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}"""
_LONG_CELL = 45  # characters, past which a column is set as paragraphs

# A character that pdflatex cannot set is written as its code point.
_ENCODER = UnicodeToLatexEncoder(unknown_char_policy="unihex", unknown_char_warning=False)


def escape(text: str) -> str:
    """Keep a user's text from being read as commands."""
    encoded = _ENCODER.unicode_to_latex(" ".join(text.split()))
    # At the start of a row, either would be an argument to the line break before it.
    return "{}" + encoded if encoded.startswith(("[", "*")) else encoded


def tabular(sheet: Sheet) -> str:
    """One sheet, for a paper's own `table` environment."""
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
    lines += [_row([escape(column.title) for column in columns]), r"\midrule"]
    for row in sheet.rows:
        cells = zip(map(escape, row), columns, strict=True)
        lines.append(
            _row([cell if column.text else cell.replace("-", "$-$") for cell, column in cells])
        )
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def document(sections: list[Section], figures: list[Figures]) -> str:
    """A whole document, which pdflatex compiles as it is."""
    blocks = [_PREAMBLE]
    for section, captions in zip(sections, figures, strict=True):
        blocks.append(rf"\section*{{{escape(section.heading)}}}")
        blocks += [rf"\textbf{{{escape(warning)}}}" for warning in section.warnings]
        blocks += [f"\\fitted{{%\n{tabular(sheet)}}}" for sheet in section.sheets]
        paragraphs = [escape(" ".join(section.method))]
        paragraphs += [
            rf"\emph{{{title}:}} {escape(' '.join(items))}" for title, items in section.context
        ]
        blocks += [rf"{{\small {paragraph}\par}}" for paragraph in paragraphs if paragraph]
        blocks += [rf"\includegraphics[width=0.8\linewidth]{{{file}}}" for file in captions]
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def _alignment(column: Column) -> str:
    if not column.text:
        return "r"
    return "p{7cm}" if max(map(len, column.cells)) > _LONG_CELL else "l"


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
