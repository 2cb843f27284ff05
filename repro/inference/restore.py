"""Making a freshly built network the one that a checkpoint holds, or saying why it cannot be.

One YAML has built different networks in different releases and forks. So the two trees of modules
are walked together. What is data is taken from the checkpoint: tensors, activations, and settings
such as `eps`, `stride` and `add`. What is code must agree: classes, and their children.
"""

import inspect
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from repro.inference.reparameterize import MERGE_METHODS
from repro.models.checkpoint_file import OPAQUE, FunctionName, SavedModule
from repro.models.heads import runs_as_stock
from repro.models.layer_modules import ACTIVATIONS
from repro.models.stock import Detect, ultralytics_attribute

_STOCK_ORIGINS = {
    f"ultralytics.nn.modules{file}" for file in ("", ".block", ".conv", ".head", ".transformer")
}
# What ultralytics notes on a layer as it builds, predicts and exports. `f` is checked apart.
_NOTES = {"training", "forward", "i", "f", "type", "np"}
_HEAD_NOTES = {"stride", "strides", "anchors", "shape", "inplace", "legacy", "end2end", "max_det"}
_HEAD_NOTES |= {"dynamic", "export", "format", "xyxy", "agnostic_nms"}


class Restoration:
    """Changes layers in place, and lists what does not fit."""

    def __init__(self) -> None:
        self.misfits: list[tuple[str, str]] = []  # a module's or tensor's key, and what is wrong
        self.doubts: set[str] = set()  # differences in users' classes that may be harmless
        self.fused = False
        self._any_shape: tuple[str, ...] = ()  # the keys of modules that take their saved widths

    @torch.no_grad()
    def restore_layer(self, built: nn.Module, saved: SavedModule, key: str, is_head: bool) -> None:
        if is_head:
            self._drop_branches(built, saved)
            if isinstance(built, Detect):  # fine-tuning in 8.4 keeps the class branch's old width
                self._any_shape = (f"{key}.cv3.", f"{key}.one2one_cv3.")
        self._restore(built, saved, key, _NOTES | _HEAD_NOTES if is_head else _NOTES, False)

    def _restore(
        self, built: nn.Module, saved: SavedModule, key: str, notes: set[str], in_users: bool
    ) -> None:
        is_stock = type(built).__module__ in _STOCK_ORIGINS
        is_users = not is_stock and not type(built).__module__.startswith("torch.")
        replaced = is_stock and not in_users and saved.origin not in _STOCK_ORIGINS
        if replaced or not _same_class(built, saved):
            theirs = f"{saved.origin}.{saved.name}"
            ours = f"ultralytics' {type(built).__name__}" if is_stock else type(built).__name__
            self.misfits.append((key, f"is a {theirs} in the checkpoint, and {ours} here"))
            return
        self._fuse_as_saved(built, saved, key)
        self._take_attributes(built, saved, key, notes, is_stock)
        self._take_tensors(built, saved, key, any_shape=key.startswith(self._any_shape))
        children = {name: child for name, child in built._modules.items() if child is not None}
        for name in dict.fromkeys([*children, *saved.children]):
            child, saved_child = children.get(name), saved.children.get(name)
            if child is not None and saved_child is not None:
                if _is_activation(child, saved_child):  # a new one, since `Conv`s share theirs
                    child = built._modules[name] = _activation(saved_child)
                self._restore(child, saved_child, f"{key}.{name}", _NOTES, in_users or is_users)
            # A user's class may do with a function what its original did with a module.
            elif child is not None and (not is_users or child.state_dict()):
                self.misfits.append((f"{key}.{name}", "is not in the checkpoint"))
            elif saved_child is not None and (not is_users or saved_child.state_dict()):
                problem = f"is a {saved_child.name} that only the checkpoint has"
                self.misfits.append((f"{key}.{name}", problem))
            else:
                owner = "only the saved" if child is None else "only your"
                self.doubts.add(f"{owner} {saved.name} has a layer `{name}`, with no weights")

    def _drop_branches(self, head: nn.Module, saved: SavedModule) -> None:
        """Fusing leaves one of a head's two branches. Of the other it leaves None or identities."""
        for names in (("cv2", "cv3"), ("one2one_cv2", "one2one_cv3")):
            kept = [name for name in names if name in saved.children]
            is_gone = not any(saved.children[name].state_dict() for name in kept)
            if is_gone and all(getattr(head, name, None) for name in ("cv2", "one2one_cv2")):
                self.fused = True
                for name in names:
                    setattr(head, name, None)
                    saved.children.pop(name, None)

    def _fuse_as_saved(self, built: Any, saved: SavedModule, key: str) -> None:
        """Give a block the form that fusing gave the saved one."""
        lost = {name for name, child in built.named_children() if child.state_dict()}
        lost -= saved.children.keys()
        method = next((name for name in MERGE_METHODS if hasattr(built, name)), None)
        if lost - {"bn"} and method and not runs_as_stock(built):
            with suppress(Exception):  # a user's may raise anything. Its tensors then do not fit
                getattr(built, method)()
                self.fused = True
        if "forward" in saved.attributes:
            if not hasattr(built, "forward_fuse"):
                self.misfits.append((key, "had its `forward` replaced before it was saved"))
                return
            if "bn" in lost and hasattr(built, "bn"):
                del built.bn
            built.forward, self.fused = built.forward_fuse, True

    def _take_attributes(
        self, built: nn.Module, saved: SavedModule, key: str, notes: set[str], is_stock: bool
    ) -> None:
        for name, value in saved.attributes.items():
            if name in notes:
                continue
            if name not in vars(built):
                if is_stock and not hasattr(built, name) and not name.startswith("_"):
                    self.misfits.append((key, f"has a `{name}` that ultralytics' does not"))
            elif isinstance(value, FunctionName):
                ours = getattr(vars(built)[name], "__name__", value.name)
                if ours != value.name:
                    problem = f"is {value.name} in the checkpoint, and {ours} here"
                    self.misfits.append((f"{key}.{name}", problem))
            elif not any(_is_code(leaf) for leaf in tree_leaves(value)):
                setattr(built, name, _in_float32(value))

    def _take_tensors(self, built: Any, saved: SavedModule, key: str, any_shape: bool) -> None:
        if type(built) in (nn.Conv2d, nn.ConvTranspose2d) and "bias" in saved.tensors:
            built.bias = nn.Parameter(torch.zeros(built.out_channels))  # as fusing adds one
        tensors = {
            name: tensor
            for name, tensor in (built._parameters | built._buffers).items()
            if tensor is not None
        }
        for name in dict.fromkeys([*tensors, *saved.tensors]):
            tensor, saved_tensor = tensors.get(name), saved.tensors.get(name)
            # A buffer that is not persistent may be a cache, of any shape or not yet made.
            is_optional = name in saved.non_persistent | built._non_persistent_buffers_set
            problem = None
            if saved_tensor is None:
                problem = None if is_optional else "is not in the checkpoint"
            elif is_optional and name in built._buffers:
                built._buffers[name] = _in_float32(saved_tensor)
            elif tensor is None:
                problem = None if is_optional else "is only in the checkpoint"
            elif any_shape:
                tensor.data = saved_tensor.to(tensor.dtype, copy=True)
            elif tensor.shape != saved_tensor.shape:
                problem = f"is {_shape(saved_tensor)} in the checkpoint, and {_shape(tensor)} here"
            else:
                tensor.copy_(saved_tensor)
            if problem:
                self.misfits.append((f"{key}.{name}", problem))


def _same_class(built: nn.Module, saved: SavedModule) -> bool:
    """By name. Releases also swap stock classes that run alike, such as `Conv` and `DWConv`."""
    name = "Identity" if saved.name == "Silence" else saved.name.rpartition(".")[2]
    if name == type(built).__name__:
        return True
    stock = getattr(ultralytics_attribute("nn.modules"), name, None)
    return saved.origin in _STOCK_ORIGINS and getattr(stock, "forward", None) is type(built).forward


def _is_activation(built: nn.Module, saved: SavedModule) -> bool:
    is_torchs = saved.origin.startswith("torch.nn.") and type(built).__module__.startswith("torch.")
    return is_torchs and {saved.name, type(built).__name__} <= ACTIVATIONS


def _activation(saved: SavedModule) -> nn.Module:
    kind = getattr(nn, saved.name)
    names = inspect.signature(kind).parameters.keys() & saved.attributes.keys()
    return kind(**{name: saved.attributes[name] for name in names})


def _is_code(value: object) -> bool:
    return value is OPAQUE or isinstance(value, FunctionName)


def _in_float32(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value


def _shape(tensor: Tensor) -> str:
    return "×".join(map(str, tensor.shape)) or "a scalar"
