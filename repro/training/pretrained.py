"""Pretrained weights, for `init`. Loading them never runs code from the file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from repro.errors import InputError, WorkError
from repro.models.checkpoint_file import read_checkpoint
from repro.models.layer_network import LayerNetwork
from repro.models.stock_names import from_resnet, from_ultralytics, to_ultralytics
from repro.progress import notice
from repro.recipes.choices import RESNETS
from repro.recipes.run_spec import IMAGENET, RUN_ID, RunSpec, file_digest
from repro.results.store import Store
from repro.scoring.class_names import respelt

STOCK_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"

# The last convolution of a class branch, which has a row for each class.
_CLASS_ROWS = re.compile(r"(head|model\.\d+)\.(one2one_)?cv3\.\d+\.2\.(weight|bias)")


class Weights(NamedTuple):
    origin: str
    state_dict: dict[str, Tensor]
    classes: list[str]  # empty if the file does not name them
    modules: dict[int, str]  # the class name of each layer of an ultralytics model


def pretrained_weights(home: Path, spec: RunSpec) -> Weights | None:
    """The weights that `init` names. Only `imagenet` and an ultralytics model are downloaded."""
    init = spec.settings.init
    if init is None:
        return None
    classes: list[str] = []
    if spec.init_digest:
        path = Path(init)
        if not path.is_file() or file_digest(path) != spec.init_digest:
            raise InputError(f"{init} has changed since the run was planned. Repeat the command.")
    elif init == IMAGENET:
        path = _imagenet_file(spec.model.backbone)
    elif RUN_ID.fullmatch(init):
        folder = Store(home)[init]
        path = folder.weights_file("best")
        if not path.is_file():
            raise InputError(
                f"init: run {init} has no weights in this workspace. See `repro status`."
            )
        classes = folder.run.requests[-1].data.classes
    else:
        path = _stock_file(home, init)
    try:
        weights = _read_weights(init, path)
    except InputError as error:
        raise InputError(f"init: {error}") from None
    state_dict = {
        key.removeprefix("network."): tensor for key, tensor in weights.state_dict.items()
    }
    return weights._replace(state_dict=state_dict, classes=weights.classes or classes)


def load_weights(network: nn.Module, weights: Weights, classes: Sequence[str] = ()) -> float:
    """Load the tensors that match by name and shape. Returns the share of parameters loaded.

    Given the network's `classes`, a class that the weights have too keeps its own row of the head.
    """
    shapes = {key: tensor.shape for key, tensor in network.state_dict().items()}
    if isinstance(network, LayerNetwork):
        modules = {index: built.layer.module for index, built in enumerate(network.built)}
        state_dict = to_ultralytics(weights.state_dict, shapes, modules)
    else:
        state_dict = from_resnet(from_ultralytics(weights.state_dict, weights.modules))
    # Torchvision's detectors hold the backbone one level further down, inside their FPN.
    under_fpn = {
        key.replace("backbone.", "backbone.body.", 1): tensor for key, tensor in state_dict.items()
    }
    candidates = under_fpn | state_dict
    matching = {
        key: tensor for key, tensor in candidates.items() if shapes.get(key) == tensor.shape
    }
    for key in candidates.keys() - shapes.keys():
        block = key.removesuffix("conv.bias")
        if (mean := f"{block}bn.running_mean") in shapes and mean not in candidates:
            raise InputError(
                f"init: {weights.origin} is fused: its batch norms were merged into its "
                "convolutions, and training needs them. Give the best.pt or last.pt that its "
                "training wrote."
            )
        if mean in matching:  # a bias before a norm, as the first YOLO12 has, only shifts its mean
            matching[mean] = matching[mean].float() - candidates[key].float()
    matching |= _class_rows(matching, weights, list(classes))
    sizes = {key: parameter.numel() for key, parameter in network.named_parameters()}
    loaded = sum(sizes.get(key, 0) for key in matching)
    if not loaded:
        raise InputError(
            f"init: no tensor in {weights.origin} matches this network by name and shape."
        )
    network.load_state_dict(matching, strict=False)
    return loaded / sum(sizes.values())


def _class_rows(
    state_dict: dict[str, Tensor], weights: Weights, classes: list[str]
) -> dict[str, Tensor]:
    """The head's rows in the order of `classes`. A new class takes one of the rows left over."""
    if len(classes) != len(weights.classes):
        return {}
    theirs = respelt(weights.classes, classes)
    shared = {name: theirs.index(name) for name in classes if name in theirs}
    spare = (row for row in range(len(classes)) if row not in shared.values())
    order = [shared[name] if name in shared else next(spare) for name in classes]
    if order == sorted(order):
        return {}
    reordered = {
        key: tensor[order]
        for key, tensor in state_dict.items()
        if _CLASS_ROWS.fullmatch(key) and len(tensor) == len(order)
    }
    if not reordered:
        notice(
            f"init: {weights.origin} has its classes in another order, and any rows that this "
            "head takes from it stay in that order.",
            "yellow",
        )
    return reordered


def _imagenet_file(backbone: str) -> Path:
    from timm import get_pretrained_cfg
    from timm.models._hub import download_from_hf

    if backbone not in RESNETS:
        raise InputError(f"init: {IMAGENET} needs the backbone {' or '.join(RESNETS)}.")
    name = f"{backbone}.a1_in1k"
    try:
        return Path(download_from_hf(get_pretrained_cfg(name).hf_hub_id, "model.safetensors"))
    except Exception as error:  # huggingface_hub raises many exception types
        raise WorkError(
            f"could not get timm/{name} from huggingface.co ({type(error).__name__}). Download its "
            "model.safetensors some other way, and pass --set init=PATH."
        ) from None


def _stock_file(home: Path, name: str) -> Path:
    from repro.data.download import DownloadError, download_unchecked

    try:
        return download_unchecked(f"{STOCK_RELEASE}/{name}", home / "weights" / name)
    except DownloadError as error:
        raise WorkError(f"{error}\nDownload it some other way, and pass --set init=PATH.") from None


def _read_weights(origin: str, path: Path) -> Weights:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # its header is JSON, after 8 bytes of length
    if is_safetensors:
        try:
            return Weights(origin, load_file(path), [], {})
        except SafetensorError:
            raise InputError(f"{path} is damaged or cut short. Copy it again.") from None
    model, state_dict, _ = read_checkpoint(path)
    if model is None:
        return Weights(origin, state_dict, [], {})
    modules = {index: layer.name for index, layer in enumerate(model.layers)}
    return Weights(origin, state_dict, model.class_names, modules)
