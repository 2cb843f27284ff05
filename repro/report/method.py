"""The sentences that say how a table's figures were made."""

from collections import defaultdict
from collections.abc import Sequence

from repro.data.dataset import DataUsed
from repro.progress import counted
from repro.recipes.metrics import AITOD_SIZES, COCO_SIZES
from repro.recipes.recipe import FILE_ORIGINS, Origin
from repro.report.floors import floor_note
from repro.report.gains import Gains, is_paired
from repro.report.scores import TIDE_NOTE
from repro.report.table import Table, TableRow
from repro.report.verdicts import Analysis
from repro.results.latencies import NMS_MIN_SCORE
from repro.results.records import Result
from repro.scoring.metrics import Score


def method(analysis: Analysis) -> list[str]:
    """How the figures were made."""
    table = analysis.table
    if not table.measured:
        return []
    data = [training(table.data)] if table.data and _results(table) else []
    leaks = [f"{table.data.leaks}."] if table.data and table.data.leaks else []
    return [
        *filter(None, [" ".join([*data, *scoring(table), *_limit(table)])]),
        *leaks,
        *_thresholds(table),
        *filter(None, [table.recipe.not_comparable]),
        *([] if table.imported else origins(table)),
        *table.log_method,
        *sizes(table),
        *_epochs_and_seeds(table),
        *_gains(analysis.shown),
        *_errors(table),
        *filter(None, [" ".join(_machines(table) + costs(table))]),
        *latency(table),
        *_uncounted(table),
        *_overflows(table),
        *_starts(table),
    ]


def training(data: DataUsed) -> str:
    caveat = f" ({data.caveat})" if data.caveat else ""
    return f"Trained on {data.train_images:,} images of {data.name}{caveat}."


def scoring(table: Table, briefly: bool = False) -> list[str]:
    """What is not so of every row names its rows. `briefly`, their own settings are left out."""
    rows = [row for row in table.rows if row.evaluations]
    said = {table.data.caveat} if table.data and _results(table) else set()
    are_alike = len({tuple(_inference(row)) for row in rows}) == 1
    rows_by_sentence = defaultdict(list)
    for row in rows:
        evaluated = row.evaluations[0]
        images = counted(evaluated.images, "image")
        sentences = [
            f"Scored on {evaluated.dataset} {evaluated.split} ({images}) under {table.protocol}",
            *([] if briefly and not are_alike else _inference(row)),
            *(
                f"Caveat: {caveat}"
                for caveat in dict.fromkeys(c for one in row.evaluations for c in one.caveats)
                if caveat not in said
            ),
        ]
        for sentence in sentences:
            rows_by_sentence[sentence].append(row.label)
    return [
        f"{sentence}." if len(labels) == len(rows) else f"{sentence} ({', '.join(labels)})."
        for sentence, labels in rows_by_sentence.items()
    ]


def _inference(row: TableRow) -> list[str]:
    if row.origin == "predictions":
        return []
    evaluated = row.evaluations[0]
    inference, size = evaluated.inference, f"{evaluated.imgsz} pixels"
    settings = [f"at {size}"] if inference.imgsz or row.origin == "weights" else []
    settings += [f"with NMS at IoU {inference.nms_iou}"] if inference.nms_iou else []
    settings += [f"with slicing into tiles of {size}"] if inference.slice else []
    return [f"Predicted {', '.join(settings)}"] if settings else []


def origins(table: Table, among: Sequence[Origin] = FILE_ORIGINS) -> list[str]:
    """Of the rows that were not trained here."""
    sentences = {
        "weights": "Checkpoints that were trained elsewhere",
        "predictions": "Predictions that were made elsewhere",
        "logs": "As logged by ultralytics, under its own scorer",
    }
    return [
        f"{sentences[origin]}: {', '.join(names)}."
        for origin in among
        if (names := [row.label for row in table.measured if row.origin == origin])
    ]


def sizes(table: Table) -> list[str]:
    shown, notes = {*table.columns, table.view.metric}, []
    if shown & set(COCO_SIZES):
        notes.append(
            "AP small, medium and large are mAP50-95 under coco, for objects of under 32, 32 to "
            "96, and over 96 pixels."
        )
    if shown & set(AITOD_SIZES):
        notes.append(
            "APvt, APt, APs and APm are mAP50-95 as AI-TOD scores it, for objects of under 8, 8 to "
            "16, 16 to 32, and over 32 pixels."
        )
    return notes


def costs(table: Table) -> list[str]:
    imgsz, *others = {row.cost_imgsz for row in table.rows if row.cost_imgsz} or [None]
    size = "each row's input size" if others else f"{imgsz} pixels"
    if imgsz is None or not {"gflops", "gflops_fused"} & set(table.columns):
        return []
    form = "" if "gflops_fused" in table.columns else "unfused, "
    sliced = any(row.evaluation.slice for row in table.measured)
    return [f"GFLOPs are {form}at {size}{', for one tile' if sliced else ''}."]


def latency(table: Table) -> list[str]:
    if not (timed := table.latencies):
        return []
    notes = [
        f"Latency is for one image: the median ± half the interquartile range, fused, "
        f"{timed.stopwatch}, on {timed.hardware}. Rows were timed in turns, after a warm-up."
    ]
    if {"latency_nms", "fps_nms"} & set(table.columns):
        notes[0] += f" NMS is at a confidence threshold of {NMS_MIN_SCORE}."
    if any(row.evaluation.slice for row in table.measured):
        notes[0] += " With slicing, it is for one tile."
    return notes


def _scores(table: Table) -> list[Score]:
    return [evaluated.scores[table.protocol] for row in table.rows for evaluated in row.evaluations]


def _results(table: Table) -> list[Result]:
    return [run.result for run in table.runs if run.result]


def _limit(table: Table) -> list[str]:
    if not (scores := _scores(table)):
        return []
    capped = max(score.images_at_cap for score in scores)
    reaching = f"Up to {counted(capped, 'image')}" if capped else "No image"
    return [f"Accuracy is in percent. {reaching} reached the limit of {scores[0].cap} detections."]


def _thresholds(table: Table) -> list[str]:
    thresholds = [score.threshold for score in _scores(table) if score.threshold is not None]
    if not (thresholds and any(key.startswith(("precision", "recall")) for key in table.columns)):
        return []
    return [
        "Precision and recall are at each run's confidence threshold of best F1: "
        f"{min(thresholds):.2f} to {max(thresholds):.2f}."
    ]


def _epochs_and_seeds(table: Table) -> list[str]:
    runs = [run for row in table.rows if row.origin in ("trained", "logs") for run in row.runs]
    sentences = []
    if runs:
        chosen_on = "the same split" if table.chose_epoch_here else "the validation split"
        epoch = {"best": f"best epoch, which is chosen on {chosen_on}", "last": "last epoch"}
        seeds = ", ".join(map(str, sorted({run.seed for run in runs})))
        sentences.append(f"Figures are of the {epoch[table.checkpoint]}. Seeds: {seeds}.")
    if any(row.spread("ap50") is not None for row in table.rows):
        sentences.append("± is the standard deviation over seeds.")
    return [" ".join(sentences)] if sentences else []


def _gains(gains: Gains) -> list[str]:
    table = gains.table
    pairs = [pair for pair, gain in gains.measured() if gain.interval]
    if not pairs:
        return []
    pairing = {
        frozenset([True]): "Gains are paired by seed",
        frozenset([False]): "Gains are by Welch's test",
    }.get(
        frozenset(map(is_paired, pairs)),
        "Gains are paired by seed between rows of one trainer, and otherwise by Welch's test",
    )
    on_each = " on a dataset" if table.shared_conditions else ""
    intervals = (
        f"Their 95% intervals and p-values hold together for all {gains.comparisons} "
        f"comparisons{on_each}"
        if gains.comparisons > 1
        else "The interval is at 95%"
    )
    note = f"{pairing}. {intervals}."
    if table.chose_epoch_here:
        note += " A result or verdict counts only if the last epoch gives it too."
    return [note]


def _errors(table: Table) -> list[str]:
    if not (table.with_errors and any(row.errors for row in table.rows)):
        return []
    return [TIDE_NOTE]


def _machines(table: Table) -> list[str]:
    used = {
        f"{environment.hardware} ({environment.precision}, torch {environment.libraries['torch']})"
        for result in _results(table)
        for environment in result.environments
    }
    return [f"Trained on {', '.join(sorted(used))}."] if used else []


def _uncounted(table: Table) -> list[str]:
    notes = floor_note(
        (row.name, row.mean("gflops"), row.mean("gflops_missed")) for row in table.rows
    )
    if failed := [
        row.name
        for row in table.measured
        if row.runs[0].result
        and not (row.mean("gflops") or row.lacks)
        and "gflops" in table.columns
    ]:
        notes.append(f"No GFLOPs, since the network fails at that size: {', '.join(failed)}.")
    return notes


def _overflows(table: Table) -> list[str]:
    epochs = sum(
        recovery.cause == "overflow" for result in _results(table) for recovery in result.recoveries
    )
    return [f"Redone in float32 after an overflow: {counted(epochs, 'epoch')}."] if epochs else []


def _starts(table: Table) -> list[str]:
    loaded = {
        row.name: result.weights_loaded for row in table.measured if (result := row.runs[0].result)
    }
    if not any(loaded.values()):
        return []
    shares = (
        f"{name} {f'{share:.0%}' if share else 'from scratch'}" for name, share in loaded.items()
    )
    unequal = "The rows do not start equally. " if len(set(loaded.values())) > 1 else ""
    return [f"{unequal}Share of weights that were pretrained: {', '.join(shares)}."]
