"""Ultralytics runs, imported from their `results.csv` and `args.yaml`."""

import csv
import io
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import Field, RootModel

from repro.errors import InputError
from repro.files import decode, plain_name
from repro.recipes import catalog
from repro.results.history import Epoch
from repro.schema import Record, read_stored, read_yaml, write_stored

MAX_CSV_BYTES = 50_000_000

_COLUMNS = {
    "ap50": "metrics/map50(b)",
    "ap": "metrics/map50-95(b)",
    "precision": "metrics/precision(b)",
    "recall": "metrics/recall(b)",
}
# The arguments that change a result. The rest name folders, devices and what to print.
_SETTINGS = (
    *("model", "data", "split", "fraction", "single_cls", "pretrained", "freeze", "epochs"),
    *("patience", "batch", "nbs", "imgsz", "rect", "multi_scale", "optimizer", "lr0", "lrf"),
    *("cos_lr", "momentum", "weight_decay", "warmup_epochs", "box", "cls", "dfl", "mosaic"),
    *("close_mosaic", "mixup", "cutmix", "copy_paste", "degrees", "translate", "scale", "shear"),
    *("perspective", "flipud", "fliplr", "hsv_h", "hsv_s", "hsv_v", "iou", "conf", "max_det"),
)


class LoggedEpoch(Epoch):
    precision: float = Field(ge=0, le=100)
    recall: float = Field(ge=0, le=100)
    ap50: float = Field(ge=0, le=100)
    ap: float = Field(ge=0, le=100)


class ImportedRun(Record):
    name: str
    seed: int
    settings: dict[str, str | None]
    history: list[LoggedEpoch]


class ImportedTable(Record):
    """`results/imported/NAME.json`. The first row is the baseline."""

    format: int = 1
    rows: dict[str, list[ImportedRun]] = Field(default_factory=dict)


def imported_tables(home: Path) -> dict[str, ImportedTable]:
    files = sorted((home / "results" / "imported").glob("*.json"))
    return {file.stem: read_stored(file, ImportedTable) for file in files}


def import_runs(home: Path, folders: list[Path], table: str, row: str | None = None) -> None:
    """Add runs to a table: as a row each, or as the seeds of one `row`."""
    if table == "all" or catalog.full_name(table):
        raise InputError(f"--table {table}: that is the name of a recipe. Choose another.")
    file = home / "results" / "imported" / f"{plain_name(table, 'table')}.json"
    stored = read_stored(file, ImportedTable) if file.exists() else ImportedTable()
    rows = dict(stored.rows)
    for folder in folders:
        run = _read_run(folder)
        name = row or run.name
        # The same run again, perhaps trained further, replaces its earlier import.
        others = [
            known
            for known in rows.get(name, [])
            if known.history != run.history[: len(known.history)]
        ]
        for other in others:
            if other.seed == run.seed or not row:
                raise InputError(
                    f"row {name} has another run already, with seed {other.seed}. Give {folder} "
                    "its own row with --row NAME."
                )
            if differing := [
                key
                for key, value in run.settings.items()
                if other.settings.get(key, value) != value
            ]:
                raise InputError(
                    f"{folder} differs from {other.name} in {', '.join(differing)}, "
                    "so it is not another seed of it."
                )
        rows[name] = [*others, run]
    write_stored(file, stored.model_copy(update={"rows": rows}))


def _read_run(folder: Path) -> ImportedRun:
    for name in ("results.csv", "args.yaml"):
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}. Give the folder of one ultralytics run.")
    arguments = read_yaml(folder / "args.yaml", RootModel[dict[str, Any]]).root
    if not str(seed := arguments.get("seed", 0)).isdecimal():
        raise InputError(f"{folder / 'args.yaml'}: the seed must be a whole number, not '{seed}'.")
    settings = {key: _comparable(arguments[key]) for key in _SETTINGS if key in arguments}
    history = _read_history(folder / "results.csv")
    return ImportedRun(
        name=folder.resolve().name, seed=int(seed), settings=settings, history=history
    )


def _comparable(value: Any) -> str | None:
    """Without what differs between releases and machines: `0.0` for `false`, and folders."""
    if value is None:
        return None
    text = PureWindowsPath(str(value)).name.removesuffix(".0")
    return {"false": "0", "true": "1"}.get(text.lower(), text)


def _read_history(path: Path) -> list[LoggedEpoch]:
    if path.stat().st_size > MAX_CSV_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_CSV_BYTES:,} bytes.")
    text = decode(path.read_bytes(), path)
    # A spreadsheet may have saved it again with its own separator, and with decimal commas.
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator)
    try:
        lines = [
            (reader.line_num, [cell.strip().lower().replace(",", ".") for cell in cells])
            for cells in reader
        ]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None
    header, *rows = [line for line in lines if any(line[1])] or [(1, [])]
    if missing := [name for name in ("epoch", *_COLUMNS.values()) if name not in header[1]]:
        raise InputError(
            f"{path}, line {header[0]}: there is no column {missing[0]}. The file must start with "
            "ultralytics' own header."
        )
    history = []
    for number, cells in rows:
        row = dict(zip(header[1], cells, strict=False))
        if any(row.get(name) for name in ("epoch", *_COLUMNS.values())):
            try:
                figures = {key: round(100 * float(row[name]), 8) for key, name in _COLUMNS.items()}
                history.append(LoggedEpoch(epoch=row["epoch"], **figures))
            except (KeyError, ValueError):
                raise InputError(
                    f"{path}, line {number}: expected an epoch's number, and its four metrics as "
                    "numbers from 0 to 1."
                ) from None
    if not history:
        raise InputError(f"{path} has no epochs.")
    latest = {epoch.epoch: epoch for epoch in history}  # a resumed run can log an epoch again
    shift = 1 if 0 in latest else 0  # early releases count from 0
    return [
        latest[number].model_copy(update={"epoch": number + shift}) for number in sorted(latest)
    ]
