"""Whether a run trained on the images that it is scored on, even after its dataset has changed."""

from contextlib import suppress
from pathlib import Path

from repro.data.dataset import Dataset, DataUsed
from repro.data.split import Split
from repro.data.watch import CONVERTED
from repro.errors import InputError
from repro.files import write_text


def remember_training_images(dataset: Dataset) -> None:
    """Note their checksums, before a dataset is replaced."""
    with suppress(InputError, FileNotFoundError):  # nothing can have trained on it
        record = _record(dataset.folder, dataset.for_training())
        if not record.exists():
            write_text(record, "\n".join(dataset.training_splits()[0].checksums))


def scoring_caveats(folder: Path, used: DataUsed, scored: Dataset, split: Split) -> list[str]:
    """For a run on `used`, whose dataset is in `folder`, scored on a split of any dataset."""
    trained_on = None
    unchanged = False
    with suppress(InputError, FileNotFoundError):
        dataset = Dataset.read(folder)
        if unchanged := dataset.for_training().fingerprint == used.fingerprint:
            trained_on = dataset.training_splits()[0].checksums
    if not unchanged and _record(folder, used).exists():
        trained_on = _record(folder, used).read_text("utf-8-sig").split()

    caveats = []
    if scored.name == used.name and not unchanged:
        caveats.append(f"{used.name} has changed since the run was trained and validated on it")
        if trained_on is None:
            caveats.append("the run may have trained on these images")
    known = set(trained_on or ())
    if seen := sum(checksum in known for checksum in split.checksums):
        caveats.append(f"the run trained on {seen:,} of these {len(split):,} images")
    return caveats


def _record(folder: Path, used: DataUsed) -> Path:
    return folder / CONVERTED / f"trained-on-{used.fingerprint}.txt"
