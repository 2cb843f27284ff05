"""A run's stored predictions, each named after the weights that made it.

Two trainings of one run differ on a GPU, and copying one folder over the other leaves files of
both. So a run's id does not say whose predictions they are.
"""

from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from repro.data.split import Split
from repro.errors import InputError
from repro.progress import notice
from repro.results.records import Checkpoint
from repro.results.run_folder import RunFolder

CHECKSUM = "repro.checksum"  # the tensor in a checkpoint that holds a CRC of all the others
_SECONDS_TO_COPY = 60  # files of a run that are closer in time may have been copied together


def weights_digest(path: Path) -> str | None:
    """Read from the file's header, without torch. None if it is missing or damaged."""
    with suppress(FileNotFoundError, SafetensorError), safe_open(path, "numpy") as tensors:
        return f"{int(tensors.get_tensor(CHECKSUM)):08x}"
    return None


def predictions_file(
    folder: RunFolder, checkpoint: Checkpoint, split: Split, variant: str = ""
) -> Path:
    """Where the predictions of the weights that are here belong, given `Inference.variant`."""
    digest = weights_digest(folder.weights_file(checkpoint))
    return _file(folder, checkpoint, split, variant, digest)


def find_predictions(
    folder: RunFolder, checkpoint: Checkpoint, split: Split, variant: str = ""
) -> Path | None:
    """Those of the weights that are here or, with none here, of those that gave the result."""
    here = weights_digest(folder.weights_file(checkpoint))
    recorded = folder.result.weights.get(checkpoint)
    if here and recorded and here != recorded:
        notice(
            f"The weights of run {folder.id} are from another training than its result.json, so "
            "their scores may differ from those in reports.",
            "yellow",
        )
    digest = here or recorded
    if digest and (file := _file(folder, checkpoint, split, variant, digest)).exists():
        return file
    if recorded:
        return None
    # Release 0.1.0 named no weights, in its results or in its predictions.
    if not variant and _written_by_training(folder, split):
        return _file(folder, checkpoint, split)
    return None if here else _unproven(folder, checkpoint, split, variant)


def _file(
    folder: RunFolder,
    checkpoint: Checkpoint,
    split: Split,
    variant: str = "",
    digest: str | None = None,
) -> Path:
    parts = [checkpoint, split.fingerprint, variant, digest and f"by-{digest}"]
    return folder.path / f"predictions-{'-'.join(part for part in parts if part)}.npz"


def _written_by_training(folder: RunFolder, split: Split) -> bool:
    """Every training wrote this pair, so a merge replaces it along with the weights."""
    data = folder.run.requests[-1].data
    pair = _file(folder, "best", split), _file(folder, "last", split)
    return (split.name, len(split)) == (data.val, data.val_images) and all(map(Path.exists, pair))


def _unproven(folder: RunFolder, checkpoint: Checkpoint, split: Split, variant: str) -> Path | None:
    """With no weights to check them by or make them again, only their age can speak."""
    names = (_file(folder, checkpoint, split, variant, digest).name for digest in (None, "*"))
    files = [file for name in names for file in folder.path.glob(name)]
    if not files:
        return None
    file = max(files, key=lambda file: file.stat().st_mtime)
    if file.stat().st_mtime < folder.result_file.stat().st_mtime - _SECONDS_TO_COPY:
        raise InputError(
            f"{file} is older than its run's result, as when another training was copied over "
            "the run. Copy in the run's weights or, if it was never merged, `touch` that file."
        )
    notice(
        f"Run {folder.id} has no weights to check its predictions by. If it was merged with "
        "another training, they may be that one's.",
        "yellow",
    )
    return file
