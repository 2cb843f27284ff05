"""Captions for a paper. A table or figure is pasted alone, so each holds what qualifies it."""

from dataclasses import replace

from repro.progress import counted
from repro.report import method, notes
from repro.report.confounds import confounds
from repro.report.gain_columns import FLAWED, NOT_AT_LAST, paper_mark
from repro.report.gains import Gains, is_paired
from repro.report.table import Table, TableRow
from repro.report.verdicts import Analysis


def table_caption(analysis: Analysis) -> list[str]:
    """Its sentences, after the title."""
    table, gains = analysis.table, analysis.shown
    if not table.measured:
        return []
    sentences = caveats(table) + method.scoring(table) + method.origins(table)
    seeds = {len(row.runs) for row in table.measured}
    if max(seeds) > 1:
        over = counted(max(seeds), "seed") if len(seeds) == 1 else "seeds"
        sentences.append(f"Accuracy is in percent, as mean ± standard deviation over {over}.")
    else:
        sentences.append("Accuracy is in percent, from one run of each.")
    sentences += method.sizes(table) + method.costs(table) + method.latency(table)
    if differences := [gain for _, gain in gains.measured()]:
        shared = ", over the seeds that both rows have" if _has_spare_seeds(gains) else ""
        sentences.append(f"Gains are against {gains.against}{shared}.")
        if any(gain.interval for gain in differences) and gains.comparisons > 1:
            adjustment = f"for {gains.comparisons} comparisons (Šidák)"
            sentences.append(f"Intervals and p-values are adjusted {adjustment}.")
    return sentences + gain_marks(gains, FLAWED)


def caveats(table: Table) -> list[str]:
    """How far anything of the table can be trusted."""
    sentences = [notes.smoke(table)] if table.smoke else []
    if table.stale:
        sentences.append(f"Stale data: {table.stale}.")
    if table.protocol_caveat:
        sentences.append(f"Note that {table.protocol_caveat}.")
    if table.data and table.data.caveat and not table.smoke:
        sentences.append(method.training(table.data))
    return sentences


def setting(table: Table, rows: list[TableRow] | None = None) -> list[str]:
    """For all but the main table, which alone says how each row was made. By default, of all."""
    shown = replace(table, rows=rows or table.rows)
    return caveats(table) + method.scoring(shown, briefly=True) + method.origins(shown, ["logs"])


def _has_spare_seeds(gains: Gains) -> bool:
    """If so, a gain is not quite the difference of the means that are printed."""
    return any(
        is_paired(pair) and gain.seeds < max(len(row.runs) for row in pair)
        for pair, gain in gains.measured()
    )


def as_sentence(title: str) -> str:
    return title if title.endswith((".", "?", "!")) else f"{title}."


def gain_marks(gains: Gains, flawed: str) -> list[str]:
    """What the marks on gains mean. `flawed` marks those that are not comparable."""
    marked = [(paper_mark(gains, pair), pair) for pair in gains.pairs]
    causes = dict.fromkeys(
        cause
        for mark, pair in marked
        if mark == FLAWED
        for cause in confounds(gains.table, *pair) or [f"{gains.flaw(*pair)} runs"]
    )
    sentences = [f"{flawed} Not comparable: {', '.join(causes)}.".strip()] if causes else []
    if any(mark == NOT_AT_LAST for mark, _ in marked):
        sentences.append(f"{NOT_AT_LAST} Clear at the best epoch, but not at the last.")
    return sentences
