"""Reading what `torch.save` wrote, with none of its code run.

A pickle is a list of calls to whatever it names. Here no name is looked up: each stands for a class
that only records what it is given. Tensors are then made from those records, if they are wanted.
`torch.load(weights_only=True)` cannot do this for dill's calls, or for a fused model's methods.
"""

import io
import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from torch import Tensor

from repro.errors import InputError

MAX_PICKLE_BYTES = 8 * 2**20  # without the tensors' values, which lie beside it
MAX_CLASSES = 2000
MAX_NESTED_VALUES = 1000  # in a tuple of tuples, which Python hashes with no limit of its own
MAX_TENSOR_BYTES = 4 * 2**30

_DTYPES = {
    "BFloat16Storage": torch.bfloat16,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "ComplexFloatStorage": torch.complex64,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "ShortStorage": torch.int16,
}
# What zipfile, pickle and torch raise at bytes that are not what they should be.
_DAMAGE = (
    *(BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, OSError, MemoryError),
    *(ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError),
)


class Pickled:
    """An object as the file describes it. A subclass stands for one class or function."""

    origin = ""  # the module that defined that class or function
    name = ""
    arguments: tuple[Any, ...]
    state: dict[Any, Any]  # its attributes
    entries: dict[Any, Any]  # if it is a mapping

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        if cls.origin.startswith("dill"):  # which gets at some classes through calls
            if cls.name == "_load_type":
                return _stand_in("builtins", arguments[0])
            if cls.name == "_create_type":
                return _stand_in("__main__", arguments[1])
        self = super().__new__(cls)
        self.arguments, self.state, self.entries = arguments, {}, {}
        return self

    def __call__(self, *arguments: Any) -> "Pickled":
        return Pickled(*arguments)

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else [state]:  # `__slots__` come second
            self.state.update(entries(part))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, members: list[Any]) -> None:
        """The unpickler calls this if the object is a list. Nothing needs its members."""

    def append(self, member: Any) -> None:
        """As `extend`."""


def entries(value: Any) -> dict[Any, Any]:
    """Of a dict, an `OrderedDict` or a namespace. Anything else has none."""
    if isinstance(value, Pickled):
        return value.entries or value.state
    return value if isinstance(value, dict) else {}


def is_tensor(value: Any) -> bool:
    return isinstance(value, Pickled) and value.name.startswith(
        ("_rebuild_tensor", "_rebuild_parameter", "_rebuild_from_type")
    )


class _LimitError(Exception):
    """A small file that would take minutes or gigabytes to read."""


@cache
def _stand_in(origin: str, name: str) -> type[Pickled]:
    if _stand_in.cache_info().currsize >= MAX_CLASSES:
        raise _LimitError(f"names over {MAX_CLASSES:,} classes and functions")
    return type("Pickled", (Pickled,), {"origin": str(origin), "name": str(name)})


# Not the one in C, which allocates whatever size a damaged file states.
class _Unpickler(pickle._Unpickler):
    stack: list[Any]

    def find_class(self, module: str, name: str) -> type[Pickled]:
        return _stand_in(module, name)

    def persistent_load(self, storage: Any) -> Any:
        return storage

    def _check_nesting(self) -> None:
        """Of the tuple that was just made."""
        unopened, values = [self.stack[-1]], 0
        while unopened:
            inner = [member for member in unopened.pop() if type(member) is tuple]
            unopened += inner
            if (values := values + sum(map(len, inner))) > MAX_NESTED_VALUES:
                raise _LimitError(f"nests over {MAX_NESTED_VALUES:,} values in a tuple")


def _checked(load: Callable[[Any], None]) -> Callable[[Any], None]:
    def load_and_check(unpickler: _Unpickler) -> None:
        load(unpickler)
        unpickler._check_nesting()

    return load_and_check


_TUPLE_OPCODES = pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3
_Unpickler.dispatch = {
    opcode: _checked(load) if opcode in _TUPLE_OPCODES else load
    for opcode, load in _Unpickler.dispatch.items()
}


class TorchFile:
    def __init__(self, path: Path, archive: ZipFile) -> None:
        self.path, self._archive = path, archive
        self._folder = archive.namelist()[0].partition("/")[0]
        self._storages: dict[str, Tensor] = {}
        self._bytes_left = MAX_TENSOR_BYTES
        if archive.getinfo(f"{self._folder}/data.pkl").file_size > MAX_PICKLE_BYTES:
            raise InputError(
                f"{path} has over {MAX_PICKLE_BYTES >> 20} MB of pickled objects, which is the "
                "limit. Save the model without whatever else it holds."
            )
        _stand_in.cache_clear()
        self.content = _Unpickler(io.BytesIO(self._read("data.pkl")), encoding="utf-8").load()

    def tensor(self, record: Pickled) -> Tensor:
        if record.name.startswith("_rebuild_parameter"):
            return self.tensor(record.arguments[0])
        if record.name.startswith("_rebuild_from_type"):  # a tensor with attributes of its own
            function, _, arguments, _ = record.arguments
            return self.tensor(function(*arguments))
        (_, kind, key, _, _), offset, shape, strides = record.arguments[:4]
        if key not in self._storages:
            self._spend(self._archive.getinfo(f"{self._folder}/data/{key}").file_size)
            content, dtype = bytearray(self._read(f"data/{key}")), _DTYPES[kind.name]
            self._storages[key] = (
                torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)
            )
        view = self._storages[key].as_strided(shape, strides, offset)  # which checks its bounds
        self._spend(max(view.nbytes - self._storages[key].nbytes, 0))  # a stride may be 0
        return view

    def _read(self, name: str) -> bytes:
        info = self._archive.getinfo(f"{self._folder}/{name}")
        with self._archive.open(info) as member:
            return member.read(info.file_size)  # so that no more than it states is unpacked

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise InputError(
                f"{self.path} has over {MAX_TENSOR_BYTES >> 30} GB of weights, which is the limit."
            )


@contextmanager
def open_torch_file(path: Path) -> Iterator[TorchFile]:
    """Any fault in its content, met while it is open, is reported as damage to the file."""
    if not path.is_file():
        raise InputError(f"there is no file {path}.")
    with path.open("rb") as stream:
        start = stream.read(64)
        if start.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer. Get the file with `git lfs pull`.")
        if not start.startswith(b"PK"):
            raise InputError(
                f"{path} is not a checkpoint, which torch.save has written as a zip archive since "
                "torch 1.6. Give a file such as best.pt."
            )
        try:
            with ZipFile(stream) as archive:
                if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                    raise InputError(f"{path} is TorchScript. Give the .pt that it was made from.")
                yield TorchFile(path, archive)
        except _LimitError as error:
            raise InputError(f"{path} {error}, which is the limit.") from None
        except _DAMAGE:
            raise InputError(
                f"{path} is damaged, cut short, or not written by torch.save. Copy it again."
            ) from None
