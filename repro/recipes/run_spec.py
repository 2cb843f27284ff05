"""A run, identified by everything that decides its result."""

import hashlib
import re
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from repro.errors import InputError
from repro.files import digest
from repro.plugins.source import PluginFile, read_plugin
from repro.recipes.choices import is_plugin, reads
from repro.recipes.design import SECTIONS, Design, LossSpec, assignments

# Raise this when a change of code, or of a default, changes what a run computes.
REVISION = 2

IMAGENET = "imagenet"
STOCK_WEIGHTS = re.compile(r"yolov8[nsm]\.pt")
RUN_ID = re.compile(r"[0-9a-f]{12}")


class MissingFileError(InputError):
    """A plug-in, or a file of weights, is not where a recipe says."""


class RunSpec(Design):
    """One training: a resolved design, the fingerprint of its data, and a seed."""

    data: str
    seed: int
    revision: int
    # Here a plug-in is named `DIGEST.py:NAME`, after its source.
    plugins: dict[str, PluginFile] = Field(default_factory=dict)
    init_digest: str | None = None  # if `settings.init` is a file

    @cached_property
    def id(self) -> str:
        """Of content, not paths. Defaults are left out, so a new option orphans no finished run."""
        content = self.model_dump(exclude_defaults=True, exclude={"plugins"})
        if self.init_digest:
            del content["settings"]["init"]
        return digest(content)

    def with_seed(self, seed: int) -> "RunSpec":
        return RunSpec(
            **{key: getattr(self, key) for key in RunSpec.model_fields if key != "seed"}, seed=seed
        )

    def flat(self) -> dict[str, Any]:
        """The whole design, by the keys that `--set` takes."""
        return assignments(self.model_dump(include=set(SECTIONS)))


def _accumulates_a_mean_loss(design: Design) -> bool:
    had_mean_loss = ("faster-rcnn", "cascade-rcnn", "retinanet", "centernet")
    batches = round(design.settings.nominal_batch / design.settings.batch)
    return design.model.detector in had_mean_loss and batches > 1


# A revision that changed only some runs says which, and the others keep their ids.
_CHANGED_BY: dict[int, Callable[[Design], bool]] = {2: _accumulates_a_mean_loss}


def revision_of(design: Design) -> int:
    """The latest revision that changed what this design computes."""
    return max(
        revision
        for revision in range(1, REVISION + 1)
        if revision not in _CHANGED_BY or _CHANGED_BY[revision](design)
    )


def specify(
    design: Design, data: str, seed: int, recorded_weights: Mapping[str, str] | None = None
) -> RunSpec:
    """The run of a design on the data with this fingerprint."""
    model = design.model.resolved()
    loss = design.loss.resolved() if reads(model.detector, "loss.box") else LossSpec()
    plugins: dict[str, PluginFile] = {}

    def by_content(section: Any) -> Any:
        renamed = {key: _named(name, plugins) for key, name in section if is_plugin(name)}
        return section.model_copy(update=renamed)

    return RunSpec(
        model=by_content(model),
        loss=by_content(loss),
        settings=design.settings,
        data=data,
        seed=seed,
        revision=revision_of(design),
        plugins=plugins,
        init_digest=_init_digest(design.settings.init, recorded_weights or {}),
    )


def _named(reference: str, plugins: dict[str, PluginFile]) -> str:
    path, _, name = reference.rpartition(":")
    if not Path(path).is_file():
        raise MissingFileError(f"there is no plug-in file {path}.")
    plugin = read_plugin(Path(path))
    plugins[file := f"{digest(plugin.source)}.py"] = plugin
    return f"{file}:{name}"


def _init_digest(init: str | None, recorded: Mapping[str, str]) -> str | None:
    if init in (None, IMAGENET) or STOCK_WEIGHTS.fullmatch(init) or RUN_ID.fullmatch(init):
        return None
    if Path(init).is_file():
        return file_digest(Path(init))
    if init in recorded:
        return recorded[init]
    raise MissingFileError(
        f"init: there is no file {init}. Give a file of weights, the whole id of a run, "
        f"{IMAGENET}, or one of yolov8n.pt, yolov8s.pt and yolov8m.pt."
    )


def file_digest(path: Path) -> str:
    return _digest_when(path, path.stat().st_mtime_ns)


@cache
def _digest_when(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
