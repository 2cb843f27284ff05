"""What an ultralytics checkpoint holds: a tree of modules with their tensors, a YAML and names."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from repro.errors import InputError
from repro.models.torch_file import Pickled, TorchFile, entries, is_tensor, open_torch_file

MAX_DEPTH = 50
MAX_VALUES = 500_000  # modules and their attributes

OPAQUE = object()  # an attribute that is not plain data, such as an object
_THOP_COUNTERS = ("total_ops", "total_params")  # buffers that counting FLOPs may leave behind
_CONV_PADDING = "_reversed_padding_repeated_twice"  # what torch pads by, unless with zeros
_MODULE_INTERNALS = set(vars(nn.Module())) - {"training"}


@dataclass(frozen=True)
class FunctionName:
    """An attribute that is a function or a class. Only its name is in the file."""

    name: str


@dataclass
class SavedModule:
    """A pickled `nn.Module`. Its code is not in the file: only its class's name is."""

    origin: str
    name: str
    attributes: dict[str, Any]
    tensors: dict[str, Tensor]  # its own parameters and buffers
    non_persistent: set[str]
    children: dict[str, "SavedModule"]

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, "SavedModule"]]:
        """Each with the prefix of its keys in a state dict."""
        yield prefix, self
        for name, child in self.children.items():
            yield from child.named_modules(f"{prefix}{name}.")

    def state_dict(self) -> dict[str, Tensor]:
        return {
            prefix + name: tensor
            for prefix, module in self.named_modules()
            for name, tensor in module.tensors.items()
            if name not in module.non_persistent
        }

    @property
    def layers(self) -> list["SavedModule"]:
        """Of a whole model, in the order of its YAML."""
        return list(self.children["model"].children.values()) if "model" in self.children else []

    @property
    def class_names(self) -> list[str]:
        """Of a whole model. Empty if it has none."""
        names = self.attributes.get("names")
        if isinstance(names, dict):
            by_number = {str(number): name for number, name in names.items()}
            names = [by_number.get(str(number), number) for number in range(len(names))]
        return list(map(str, names)) if isinstance(names, list | tuple) else []


class CheckpointFile(NamedTuple):
    model: SavedModule | None  # None for a file of tensors alone
    state_dict: dict[str, Tensor]
    train_args: dict[str, Any]


def read_checkpoint(path: Path) -> CheckpointFile:
    """The EMA if the file has one, as ultralytics prefers it. An optimizer's state is not read."""
    with open_torch_file(path) as file:
        reader, content = _Reader(file), file.content
        train_args = entries(entries(content).get("train_args"))
        for key in ("ema", "model", "state_dict"):
            if not _is_module(content) and entries(entries(content).get(key)):
                content = entries(content)[key]
        if not _is_module(content):
            return CheckpointFile(None, reader.flattened(content), {})
        while (inner := _wrapped(content)) is not None:
            reader.count(depth=0)
            content = inner
        model = reader.module(content)
        train_args = train_args or entries(content.state.get("args"))
        return CheckpointFile(model, model.state_dict(), reader.plain(train_args))


def _wrapped(module: Pickled) -> Any:
    children = entries(module.state["_modules"])
    if "student_model" in children:  # beside its teacher, in distillation
        return children["student_model"]
    return children.get("module") if len(children) == 1 else None  # for several GPUs


def _is_module(value: Any) -> bool:
    return isinstance(value, Pickled) and "_modules" in value.state


def _is_setting(name: str, origin: str) -> bool:
    """Torch keeps caches under an underscore, where a user's class may keep anything."""
    if not name.startswith("_") or name == _CONV_PADDING:
        return True
    return name not in _MODULE_INTERNALS and not origin.startswith("torch.")


class _Reader:
    """Turns records into trees. A pickle is a graph, which may be cyclic or unfold without end."""

    def __init__(self, file: TorchFile) -> None:
        self.file, self.values = file, 0

    def count(self, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise InputError(
                f"{self.file.path} holds objects that contain themselves, or pass the limit of "
                f"{MAX_DEPTH} levels or that of {MAX_VALUES:,} values."
            )

    def module(self, record: Pickled, depth: int = 0) -> SavedModule:
        self.count(depth)
        state = record.state
        tensors = entries(state.get("_parameters")) | entries(state.get("_buffers"))
        return SavedModule(
            record.origin,
            record.name,
            attributes={
                name: self.plain(value, depth)
                for name, value in state.items()
                if _is_setting(name, record.origin)
            },
            tensors={
                str(name): self.file.tensor(tensor)
                for name, tensor in tensors.items()
                if tensor is not None and name not in _THOP_COUNTERS
            },
            non_persistent=set(self.plain(state.get("_non_persistent_buffers_set", ()))),
            children={
                str(name): self.module(child, depth + 1)
                for name, child in entries(state.get("_modules")).items()
                if child is not None
            },
        )

    def plain(self, value: Any, depth: int = 0) -> Any:
        self.count(depth)
        if isinstance(value, str | int | float | None):
            return value
        if is_tensor(value):
            return self.file.tensor(value)
        if isinstance(value, list | tuple | set):
            return type(value)(self.plain(member, depth + 1) for member in value)
        if isinstance(value, Pickled) and value.name in ("set", "Size"):
            return tuple(self.plain(value.arguments[0], depth + 1))
        if isinstance(value, dict) or (isinstance(value, Pickled) and value.entries):
            return {key: self.plain(member, depth + 1) for key, member in entries(value).items()}
        if isinstance(value, type) and issubclass(value, Pickled):
            return FunctionName(value.name.rpartition(".")[2])
        return OPAQUE

    def flattened(self, value: Any, prefix: str = "", depth: int = 0) -> dict[str, Tensor]:
        """The tensors in nested dicts, by dotted keys."""
        self.count(depth)
        if is_tensor(value):
            return {prefix.removesuffix("."): self.file.tensor(value)}
        state_dict: dict[str, Tensor] = {}
        for key, member in entries(value).items():
            state_dict |= self.flattened(member, f"{prefix}{key}.", depth + 1)
        return state_dict
