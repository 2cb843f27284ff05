"""A run, identified by everything that decides its result."""

import hashlib
import re
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import Field

from repro.errors import InputError
from repro.files import digest
from repro.plugins.identity import code_digest, modules_digest
from repro.plugins.source import PluginFile, read_plugin
from repro.recipes.changes import assignments
from repro.recipes.choices import is_plugin, reads
from repro.recipes.design import SECTIONS, Design, LossSpec, ModelSpec, Settings
from repro.recipes.layer_list import LayerList
from repro.recipes.model_files import find_model_file, not_found, read_layer_list

# Raise this when a change of code, or of a default, changes what a run computes.
REVISION = 2

IMAGENET = "imagenet"
STOCK_WEIGHTS = re.compile(r"yolo(v5[nsmlx]6?u|v9[tsmce]|v10b|(v8|v10|11|12|26)[nsmlx])\.pt")
RUN_ID = re.compile(r"[0-9a-f]{12}")

RecordedFile = PluginFile | LayerList | str  # text is the digest of a file of weights


class MissingFileError(InputError):
    """A plug-in, a model YAML or a file of weights is not where a recipe says."""


class RunSpec(Design):
    """One training: a resolved design, the fingerprint of its data, and a seed."""

    data: str
    seed: int
    revision: int
    # In `model` and `loss` a plug-in is named `DIGEST.py:NAME`, after its code.
    plugins: dict[str, PluginFile] = Field(default_factory=dict)  # by `DIGEST.py`
    layer_list: LayerList | None = None  # `model.config` is `DIGEST.yaml`, after its meaning
    init_digest: str | None = None  # if `settings.init` is a file

    @cached_property
    def id(self) -> str:
        """Of content, not paths. Defaults are left out, so a new option orphans no finished run."""
        content = self.model_dump(exclude_defaults=True, exclude={"plugins", "layer_list"})
        if self.init_digest:
            del content["settings"]["init"]
        return digest(content)

    def replace(self, **changes: Any) -> "RunSpec":
        """Unlike `model_copy`, this does not keep the cached id."""
        return RunSpec(**{key: getattr(self, key) for key in RunSpec.model_fields} | changes)

    def at_size(self, imgsz: int) -> "RunSpec":
        return self.replace(settings=self.settings.model_copy(update={"imgsz": imgsz}))

    def cost_match_key(self, target: "RunSpec", classes: int) -> str:
        """A digest of all that decides the input size at which this costs what the target does."""
        networks = [spec.model.model_dump(exclude_defaults=True) for spec in (self, target)]
        return digest([*networks, target.settings.imgsz, classes])

    def flat(self) -> dict[str, Any]:
        """The whole design, by the keys that `--set` takes."""
        return assignments(self.model_dump(include=set(SECTIONS)))

    def files(self) -> dict[str, RecordedFile]:
        """What it records of the user's files, by the path that each had."""
        weights = {self.settings.init or "": self.init_digest} if self.init_digest else {}
        layers = {self.layer_list.path: self.layer_list} if self.layer_list else {}
        return {**weights, **layers, **{plugin.path: plugin for plugin in self.plugins.values()}}

    def with_current_digests(self) -> "RunSpec":
        """With each plug-in's digest worked out again from its stored source, by today's rule."""
        return _with_files_named(self, self.plugins.__getitem__) if self.plugins else self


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
    design: Design, data: str, seed: int, recorded: Mapping[str, RecordedFile] | None = None
) -> RunSpec:
    """The run of a design on the data with this fingerprint.

    `recorded` stands in for files that are gone, by their paths in the design.
    """
    recorded = recorded or {}
    model = design.model.resolved()
    spec = RunSpec(
        model=model,
        loss=design.loss.resolved() if reads(model.detector, "loss.box") else LossSpec(),
        settings=design.settings,
        data=data,
        seed=seed,
        revision=revision_of(design),
        layer_list=_layer_list(design.model, recorded) if model.config else None,
        init_digest=_init_digest(design.settings.init, recorded),
    )
    return _with_files_named(spec, partial(_plugin_at, recorded))


def specify_layers(layer_list: LayerList, modules: Path | None, imgsz: int = 640) -> RunSpec:
    """The spec of a model that comes with no recipe, such as the one in a checkpoint."""
    spec = RunSpec(
        model=ModelSpec(config=layer_list.path, modules=modules and str(modules.resolve())),
        settings=Settings(imgsz=imgsz),
        data="",
        seed=0,
        revision=REVISION,
        layer_list=layer_list,
    )
    return _with_files_named(spec, partial(_plugin_at, {}))


def names_a_file(init: str) -> bool:
    return not (init == IMAGENET or STOCK_WEIGHTS.fullmatch(init) or RUN_ID.fullmatch(init))


def _plugin_at(recorded: Mapping[str, RecordedFile], path: str) -> PluginFile:
    if Path(path).is_file():
        return read_plugin(Path(path))
    if isinstance(plugin := recorded.get(path), PluginFile):
        return plugin
    raise MissingFileError(f"there is no plug-in file {path}.")


def _layer_list(model: ModelSpec, recorded: Mapping[str, RecordedFile]) -> LayerList:
    assert model.config
    stated_scale = model.scale if "scale" in model.model_fields_set else None
    if find_model_file(model.config):
        return read_layer_list(model.config, stated_scale)
    layer_list = recorded.get(model.config)
    if isinstance(layer_list, LayerList) and stated_scale in (None, layer_list.scale):
        return layer_list
    raise MissingFileError(not_found(model.config))


def _with_files_named(spec: RunSpec, plugin_at: Callable[[str], PluginFile]) -> RunSpec:
    """With a digest of its content in place of each file's path."""
    plugins, sections = {}, {}
    for section_name, section in {"model": spec.model, "loss": spec.loss}.items():
        references = {}
        for key, value in section:
            if is_plugin(value):
                file, _, name = value.rpartition(":")
                plugin = plugin_at(file)
                named = f"{code_digest(plugin, name)}.py"
                plugins[named], references[key] = plugin, f"{named}:{name}"
        sections[section_name] = section.model_copy(update=references)
    if layers := spec.layer_list:
        modules = None
        if spec.model.modules:
            plugin = plugin_at(spec.model.modules)
            # A file that gives these layers nothing is no part of the run.
            if code := modules_digest(plugin, layers.module_names):
                modules = f"{code}.py"
                plugins[modules] = plugin
        sections["model"] = ModelSpec(config=f"{layers.digest}.yaml", modules=modules)
    return spec.replace(**sections, plugins=plugins) if plugins or layers else spec


def _init_digest(init: str | None, recorded: Mapping[str, RecordedFile]) -> str | None:
    if init is None or not names_a_file(init):
        return None
    if Path(init).is_file():
        return file_digest(Path(init))
    if isinstance(recorded_digest := recorded.get(init), str):
        return recorded_digest
    raise MissingFileError(
        f"init: there is no file {init}. Give a file of weights, the whole id of a run, "
        f"{IMAGENET}, or a model that ultralytics publishes, such as yolo11n.pt."
    )


def file_digest(path: Path) -> str:
    return _digest_when(path, path.stat().st_mtime_ns)


@cache
def _digest_when(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
