"""Weights to start from. No code in a file is ever run."""

import pickle
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from repro.errors import InputError, WorkError
from repro.models.stock_names import from_resnet, from_stock
from repro.recipes.choices import RESNETS
from repro.recipes.run_spec import IMAGENET, RUN_ID, RunSpec, file_digest
from repro.results.store import Store

STOCK_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.3.0"


class Weights(NamedTuple):
    origin: str
    tensors: dict[str, Tensor]  # by our names


def starting_weights(home: Path, spec: RunSpec) -> Weights | None:
    """What `init` names. Only `imagenet` and a stock model's name may touch the network."""
    if (init := spec.settings.init) is None:
        return None
    if spec.init_digest:
        if not (path := Path(init)).is_file() or file_digest(path) != spec.init_digest:
            raise InputError(f"{init} has changed since the run was planned. Repeat the command.")
    elif init == IMAGENET:
        path = _imagenet_file(spec.model.backbone)
    elif RUN_ID.fullmatch(init):
        if not (path := Store(home)[init].weights_file("best")).is_file():
            raise InputError(f"init: run {init} has no weights here. See `repro status`.")
    else:
        path = _stock_file(home, init)
    tensors = {key.removeprefix("network."): tensor for key, tensor in _read(path).items()}
    return Weights(init, from_resnet(from_stock(tensors)))


def load_weights(network: nn.Module, weights: Weights) -> float:
    """Copy what fits by name and shape, and return its share of the network's parameters."""
    own = network.state_dict()
    # Torchvision's detectors hold the backbone one level further down, inside their pyramid.
    nested = {
        key.replace("backbone.", "backbone.body.", 1): x for key, x in weights.tensors.items()
    }
    offered = (nested | weights.tensors).items()
    fitting = {key: x for key, x in offered if key in own and own[key].shape == x.shape}
    sizes = {key: parameter.numel() for key, parameter in network.named_parameters()}
    if not (loaded := sum(sizes.get(key, 0) for key in fitting)):
        raise InputError(f"init: nothing in {weights.origin} fits this network by name and shape.")
    network.load_state_dict(fitting, strict=False)
    return loaded / sum(sizes.values())


def _imagenet_file(backbone: str) -> Path:
    from timm import get_pretrained_cfg
    from timm.models._hub import download_from_hf

    if backbone not in RESNETS:
        raise InputError(f"init: {IMAGENET} needs the backbone {' or '.join(RESNETS)}.")
    name = f"{backbone}.a1_in1k"
    try:
        return Path(download_from_hf(get_pretrained_cfg(name).hf_hub_id, "model.safetensors"))
    except Exception as error:  # the hub's client has many kinds
        raise WorkError(
            f"could not get timm/{name} from huggingface.co ({type(error).__name__}). Download its "
            "model.safetensors some other way, and pass --set init=PATH."
        ) from None


def _stock_file(home: Path, name: str) -> Path:
    from repro.data.download import DownloadError, download_unchecked

    try:
        return download_unchecked(f"{STOCK_RELEASE}/{name}", home / "weights" / name)
    except DownloadError as error:
        raise WorkError(f"{error}\nGet it some other way, and give its path as init.") from None


def _read(path: Path) -> dict[str, Tensor]:
    try:
        if not zipfile.is_zipfile(path):
            return load_file(path)
        # Stock pickles whole models. Each class that the file names is stood in for by an inert
        # one, so that torch's restricted loader gives the objects' contents and runs nothing.
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals(
            [(type("Inert", (_Inert,), {}), name) for name in names]
        ):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, ValueError, EOFError):
        raise InputError(
            f"init: {path} is not weights that can be read safely. Give a state dict saved by "
            "torch or as safetensors, or an ultralytics checkpoint."
        ) from None
    for key in ("ema", "model", "state_dict"):
        if isinstance(content, dict) and isinstance(content.get(key), dict | _Inert):
            content = content[key]
    return _tensors_in(content)


class _Inert:
    def __init__(self, *arguments: object) -> None:
        pass


def _tensors_in(content: Any, prefix: str = "") -> dict[str, Tensor]:
    """The state dict of a dict, or of what is left of a pickled module."""
    if isinstance(content, Tensor):
        return {prefix.removesuffix("."): content.detach()}
    if isinstance(content, _Inert):
        parts = (getattr(content, part, {}) for part in ("_parameters", "_buffers", "_modules"))
        content = {key: value for part in parts for key, value in part.items()}
    children = content.items() if isinstance(content, dict) else ()
    return {
        name: tensor
        for key, child in children
        for name, tensor in _tensors_in(child, f"{prefix}{key}.").items()
    }
