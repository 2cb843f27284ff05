"""Confining a plug-in's patches of ultralytics and torch.nn to the runs that use it.

On import, a file may set `Conv.default_act` or replace `block.Bottleneck`. Both are process-wide,
and one process trains many rows.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

_WATCHED = ("ultralytics.nn", "ultralytics.utils.tal", "torch.nn.modules", "torch.nn.functional")
_ABSENT = object()


class _Patch(NamedTuple):
    owner: Any  # a module or a class
    name: str
    before: Any
    after: Any


_recorded: dict[str, list[_Patch]] = {}  # by the file's module name
_applied: list[_Patch] = []


def undo_patches() -> None:
    while _applied:
        patch = _applied.pop()
        _set(patch.owner, patch.name, patch.before)


@contextmanager
def patches_of(module_name: str) -> Iterator[None]:
    """Around a file's import. It runs only once, so what it patched then is patched again."""
    if module_name in _recorded:
        yield
    else:
        with _recording() as patches:
            yield
        _recorded[module_name] = patches
    for patch in _recorded[module_name]:
        # An activation may have weights, such as PReLU's, and no run may start from another's.
        is_layer = isinstance(patch.after, sys.modules["torch.nn"].Module)
        _set(patch.owner, patch.name, deepcopy(patch.after) if is_layer else patch.after)
        _applied.append(patch)


@contextmanager
def _recording() -> Iterator[list[_Patch]]:
    """List what the block patches, and undo it."""
    import_module("repro.models.stock")  # before a plug-in can import ultralytics unguarded
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(_WATCHED)]
    classes = {value for module in modules for value in vars(module).values() if _is_watched(value)}
    before = {owner: dict(vars(owner)) for owner in (sys.modules["torch.nn"], *modules, *classes)}
    patches: list[_Patch] = []
    try:
        yield patches
    finally:
        for owner, old in before.items():
            new = dict(vars(owner))
            for name in old.keys() | new.keys():
                patch = _Patch(owner, name, old.get(name, _ABSENT), new.get(name, _ABSENT))
                if patch.after is not patch.before and not _is_pythons_doing(patch):
                    patches.append(patch)
                    _set(owner, name, patch.before)


def _is_watched(value: object) -> bool:
    return isinstance(value, type) and value.__module__.startswith(_WATCHED)


def _is_pythons_doing(patch: _Patch) -> bool:
    """Importing a submodule adds a name to its package, and Python keeps caches under dunders."""
    is_cache = patch.name.startswith("__") and not callable(patch.after)
    return patch.before is _ABSENT and (is_cache or isinstance(patch.after, ModuleType))


def _set(owner: Any, name: str, value: Any) -> None:
    if value is not _ABSENT:
        setattr(owner, name, value)
    elif name in vars(owner):
        delattr(owner, name)
