"""Whether the data that a run used is still what its dataset holds."""

from pathlib import Path
from typing import NamedTuple

from repro.data.dataset import Dataset, DataUsed
from repro.data.library import SourceGoneError, dataset_folder, dataset_names, open_dataset
from repro.errors import InputError
from repro.progress import counted


def stale_caveat(cause: str) -> str:
    return f"stale data: {cause}"


class DataState(NamedTuple):
    data: DataUsed  # with today's count of leaks, which a run may not have recorded
    stale: str | None = None  # how the dataset differs now
    dataset: Dataset | None = None  # if it is here, and is the same

    @property
    def caveat(self) -> str | None:
        stale = self.stale and stale_caveat(self.stale)
        return "; ".join(filter(None, (stale, self.data.caveat, self.data.leaks))) or None


class PresentData:
    """A workspace's datasets as they are now. Each is opened once."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._names = dataset_names(home)
        self._datasets: dict[str, Dataset | None] = {}
        self._states: dict[tuple[str, str], DataState] = {}

    def compare(self, used: DataUsed) -> DataState:
        if (key := (used.name, used.fingerprint)) not in self._states:
            self._states[key] = self._compare(used)
        return self._states[key]

    def _compare(self, used: DataUsed) -> DataState:
        # Results may have been copied here without their data. Then nothing speaks against them.
        if used.name not in self._names:
            return DataState(used)
        if (dataset := self.open(used.name)) is None:
            advice = f"see `repro data stats {used.name}`"
            return DataState(used, f"{used.name} may have changed, and cannot be read: {advice}")
        index = dataset.index
        if index.origin == "published" and not {used.train, used.val} <= index.splits.keys():
            return DataState(used)
        if present := _for_training(dataset, used.fingerprint):
            data = used.model_copy(update={"leaks": present.leaks})
            return DataState(data, dataset=dataset)
        leaks_kept = Dataset(dataset.folder, index.model_copy(update={"leaks": []}))
        if _for_training(leaks_kept, used.fingerprint):
            return DataState(
                used, f"it was trained on {counted(len(index.leaks), 'image')} also in val or test"
            )
        changed = f"the labels or images of {used.name} have changed since training"
        return DataState(used, f"{changed} (on fingerprint {used.fingerprint})")

    def open(self, name: str) -> Dataset | None:
        """None if it is not in the workspace, or cannot be read."""
        if name in self._names and name not in self._datasets:
            try:
                self._datasets[name] = open_dataset(self.home, name)
            except SourceGoneError:  # such as a disk that is not mounted
                self._datasets[name] = Dataset.read(dataset_folder(self.home, name))
            except (InputError, OSError):
                self._datasets[name] = None
        return self._datasets.get(name)


def _for_training(dataset: Dataset, fingerprint: str) -> DataUsed | None:
    """What a run would record of the dataset today, if that has this fingerprint."""
    try:
        present = dataset.for_training()
    except InputError:
        return None
    return present if present.fingerprint == fingerprint else None
