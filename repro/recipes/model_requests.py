"""Telling model files from recipes, for the commands that take both."""

from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from repro.errors import InputError
from repro.recipes import catalog
from repro.recipes.design import Settings
from repro.recipes.model_files import find_model_file, locate, not_found, read_layer_list
from repro.recipes.run_spec import RunSpec, specify_layers
from repro.schema import explain


class ModelOptions(NamedTuple):
    """What the command line says of models that come with no recipe."""

    modules: Path | None = None
    classes: int | None = None
    imgsz: int | None = None

    def check(self, has_model_files: bool) -> None:
        given = [name for name, value in self._asdict().items() if value is not None]
        if given and not has_model_files:
            raise InputError(
                f"--{given[0]} is for a model YAML or a checkpoint. A recipe's rows state their "
                "own modules and size, and are counted with their dataset's classes."
            )
        check_imgsz(self.imgsz)
        if self.modules and not self.modules.is_file():
            raise InputError(f"--modules: there is no file {self.modules}.")


def check_imgsz(imgsz: int | None) -> None:
    """Hold the option `--imgsz` to the limits of the setting."""
    if imgsz is not None:
        try:
            Settings(imgsz=imgsz)
        except ValidationError as error:
            raise InputError(f"--imgsz {imgsz}: {explain(error.errors()[0])}") from None


def is_checkpoint(request: str) -> bool:
    return Path(request).suffix.lower() in (".pt", ".pth")


def is_model_file(request: str) -> bool:
    """A checkpoint, a model YAML, or a name that ultralytics ships. All else is for the catalog."""
    if is_checkpoint(request):
        return True
    is_yaml = request.lower().endswith((".yaml", ".yml"))
    if not is_yaml and (request == "all" or catalog.full_name(request)):
        return False
    if file := find_model_file(locate(request, Path())):
        return catalog.holds_a_model(file)
    if is_yaml:
        raise InputError(f"there is no recipe file {request}, and {not_found(request)}")
    if request.startswith("yolo") and find_model_file(f"{request}.yaml"):
        raise InputError(f"there is no recipe {request}. For the model, write {request}.yaml.")
    return False


def specify_model_yaml(request: str, options: ModelOptions) -> tuple[RunSpec, int]:
    """Its spec, and its number of classes."""
    layer_list = read_layer_list(locate(request, Path()))
    if (classes := options.classes or layer_list.classes) is None:
        raise InputError(f"{request} has no `nc`. Give its number of classes with --classes.")
    return specify_layers(layer_list, options.modules), classes
