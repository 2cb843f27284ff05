"""The commands that messages about a dataset suggest."""

from pathlib import Path
from shlex import join
from typing import TYPE_CHECKING

from repro.data.holdout import plan_holdout
from repro.data.index import Holdout
from repro.data.manifest import Manifest
from repro.errors import InputError

if TYPE_CHECKING:
    from repro.data.dataset import Dataset


def fetch_command(name: str, manifest: Manifest) -> str:
    has_download = any(split.archive for split in manifest.splits.values()) and not manifest.by_hand
    return f"repro data fetch {name}" + ("" if has_download else " --from PATH")


def add_command(dataset: "Dataset", path: str | None = None, holdout: Holdout | None = None) -> str:
    """The command that makes a dataset, or does so with another path or holdout."""
    index, source = dataset.index, dataset.source(next(iter(dataset.index.splits)))
    if index.parent:
        train, val = (dataset.source(name).draws[-1] for name in ("train", "val"))
        sizes = f"--train {train.stop} --val {val.stop} --seed {train.seed}"
        return f"repro data subset {dataset.name} --from {index.parent} {sizes}"
    if not path and source.packed and Path(source.packed.path).exists():
        path = source.packed.path
    path = path or str(dataset.folder / source.path)
    if index.origin == "published":
        return join(["repro", "data", "fetch", dataset.name, "--from", path])
    words = ["repro", "data", "add", dataset.name, "--from", path, "--format", source.layout]
    # Release 0.1.0 made a class of a grouping category, which has to be asked for now.
    if source.classes or (source.layout == "coco" and index.classes != index.source_classes):
        words += ["--classes", ",".join(index.classes)]
    if holdout := holdout or index.held_out:
        words += ["--holdout", f"{holdout.fraction:.8g}", "--seed", str(holdout.seed)]
    return join(words)


def how_to_get_a_val(dataset: "Dataset") -> str:
    """For a dataset that cannot be trained on. A holdout is suggested only if it would work."""
    if manifest := dataset.index.manifest:
        return f"Get the rest with: {fetch_command(dataset.name, manifest)}"
    if dataset.index.parent:
        return "Draw a larger subset, or one with another --seed."
    holdout = Holdout(fraction=0.1)
    try:
        plan_holdout({name: dataset.split(name) for name in dataset.index.splits}, holdout)
    except InputError:
        return "Add more images to its source, in a split named train."
    return f"Hold out 10% for validation with: {add_command(dataset, holdout=holdout)}"
