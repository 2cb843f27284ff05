"""Pretrained weights, for `init`. Loading them never runs code from the file."""

import pickle
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from repro.errors import InputError, WorkError
from repro.models.stock_names import from_resnet, from_ultralytics
from repro.recipes.choices import RESNETS
from repro.recipes.run_spec import IMAGENET, RUN_ID, RunSpec, file_digest
from repro.results.store import Store

STOCK_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.3.0"


class Weights(NamedTuple):
    origin: str
    state_dict: dict[str, Tensor]  # with keys translated to repro's


def pretrained_weights(home: Path, spec: RunSpec) -> Weights | None:
    """The weights that `init` names. Only `imagenet` and an ultralytics model are downloaded."""
    init = spec.settings.init
    if init is None:
        return None
    if spec.init_digest:
        path = Path(init)
        if not path.is_file() or file_digest(path) != spec.init_digest:
            raise InputError(f"{init} has changed since the run was planned. Repeat the command.")
    elif init == IMAGENET:
        path = _imagenet_file(spec.model.backbone)
    elif RUN_ID.fullmatch(init):
        path = Store(home)[init].weights_file("best")
        if not path.is_file():
            raise InputError(
                f"init: run {init} has no weights in this workspace. See `repro status`."
            )
    else:
        path = _stock_file(home, init)
    state_dict = {
        key.removeprefix("network."): tensor for key, tensor in _read_state_dict(path).items()
    }
    return Weights(init, from_resnet(from_ultralytics(state_dict)))


def load_weights(network: nn.Module, weights: Weights) -> float:
    """Load the tensors that match by name and shape. Returns the share of parameters loaded."""
    shapes = {key: tensor.shape for key, tensor in network.state_dict().items()}
    # Torchvision's detectors hold the backbone one level further down, inside their FPN.
    under_fpn = {
        key.replace("backbone.", "backbone.body.", 1): tensor
        for key, tensor in weights.state_dict.items()
    }
    candidates = under_fpn | weights.state_dict
    matching = {
        key: tensor for key, tensor in candidates.items() if shapes.get(key) == tensor.shape
    }
    sizes = {key: parameter.numel() for key, parameter in network.named_parameters()}
    loaded = sum(sizes.get(key, 0) for key in matching)
    if not loaded:
        raise InputError(
            f"init: no tensor in {weights.origin} matches this network by name and shape."
        )
    network.load_state_dict(matching, strict=False)
    return loaded / sum(sizes.values())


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


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    try:
        if not zipfile.is_zipfile(path):
            return load_file(path)
        # Ultralytics pickles whole models. Each class that the file names is replaced by an empty
        # placeholder, so that `weights_only` loading gives the objects' contents and runs nothing.
        class_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        placeholders = [(type("Placeholder", (_Placeholder,), {}), name) for name in class_names]
        with torch.serialization.safe_globals([*placeholders]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, ValueError, EOFError):
        raise InputError(
            f"init: {path} cannot be read safely as weights. Give a state dict saved by "
            "torch or as safetensors, or an ultralytics checkpoint."
        ) from None
    for key in ("ema", "model", "state_dict"):
        if isinstance(content, dict) and isinstance(content.get(key), dict | _Placeholder):
            content = content[key]
    return _flatten_state(content)


class _Placeholder:
    def __init__(self, *arguments: object) -> None:
        pass


def _flatten_state(content: Any, prefix: str = "") -> dict[str, Tensor]:
    """Flatten nested dicts, or a module unpickled as placeholders, into a state dict."""
    if isinstance(content, Tensor):
        return {prefix.removesuffix("."): content.detach()}
    if isinstance(content, _Placeholder):
        children: dict[str, Any] = {}
        for attribute in ("_parameters", "_buffers", "_modules"):
            children.update(getattr(content, attribute, {}))
    elif isinstance(content, dict):
        children = content
    else:
        return {}
    state_dict = {}
    for key, child in children.items():
        state_dict.update(_flatten_state(child, f"{prefix}{key}."))
    return state_dict
