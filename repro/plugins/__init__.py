"""What a plug-in is likely to build on. The modules here store, identify, load and check one."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from repro.detectors.box_losses import BoxPairs, ciou, diou, iou
    from repro.models.stock import Conv

__all__ = ["BoxPairs", "Conv", "ciou", "diou", "iou"]


def __getattr__(name: str) -> object:
    """Imported on first use, since a report needs this package and must not import torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "repro.models.stock" if name == "Conv" else "repro.detectors.box_losses"
    return getattr(import_module(module), name)
