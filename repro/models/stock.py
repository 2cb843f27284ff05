"""The one module that imports ultralytics, isolated from that import's side effects."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from repro.errors import InputError

VERSION = "8.4.190"
_DIST, _INIT = "ultralytics-opencv-headless", "ultralytics/__init__.py"


@contextmanager
def _isolated_import() -> Iterator[None]:
    """Import from ultralytics with no network, no pip, and nothing written in the user's home.

    It reads these variables as it is imported. What it then changes in the process is undone.
    """
    environment, torch_save, image_open = dict(os.environ), torch.save, Image.open
    threads, cv2_threads = torch.get_num_threads(), cv2.getNumThreads()
    cv2_io = cv2.imread, cv2.imwrite, cv2.imshow  # which it replaces on Windows
    config_dir = tempfile.mkdtemp(prefix="repro-ultralytics-")
    atexit.register(shutil.rmtree, config_dir, ignore_errors=True)
    # It downloads its fonts, even when told that it is offline, unless it finds files here.
    Path(config_dir, "Ultralytics").mkdir()
    for font in ("Arial.ttf", "Arial.Unicode.ttf"):
        Path(config_dir, "Ultralytics", font).touch()
    os.environ.update(
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        YOLO_VERBOSE="false",
        YOLO_CONFIG_DIR=config_dir,
        OMP_NUM_THREADS=str(threads),
    )
    try:
        with np.printoptions():
            yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        torch.save, Image.open = torch_save, image_open
        cv2.setNumThreads(cv2_threads)
        cv2.imread, cv2.imwrite, cv2.imshow = cv2_io


def ultralytics_attribute(name: str) -> Any:
    """Any other part of ultralytics, such as `nn.tasks.DetectionModel`."""
    module, _, attribute = f"ultralytics.{name}".rpartition(".")
    return getattr(import_module(module), attribute)


def _require_our_ultralytics() -> None:
    """Its blocks are part of our numerics, and a run records the version that pip installed."""
    spec = find_spec("ultralytics")
    found = Path(spec.origin).resolve() if spec and spec.origin else None
    installed = [Path(str(one.locate_file(_INIT))).resolve() for one in distributions(name=_DIST)]
    if found and found in installed and f'__version__ = "{VERSION}"' in found.read_text("utf-8"):
        return
    culprit = f"another, in {found.parent}" if found else "none"
    raise InputError(
        f"repro needs ultralytics {VERSION} as it installs it, and Python finds {culprit}. Give "
        "repro a virtual environment of its own, with no ultralytics on PYTHONPATH. To use your "
        "own modules, name their file in a recipe, as `model: {modules: FILE.py}`."
    )


_require_our_ultralytics()
with _isolated_import():
    from ultralytics.nn.modules import (
        C3,
        SPPF,
        C2f,
        C3Ghost,
        Conv,
        Detect,
        GhostBottleneck,
    )

__all__ = [
    "C3",
    "SPPF",
    "C2f",
    "C3Ghost",
    "Conv",
    "Detect",
    "GhostBottleneck",
    "ultralytics_attribute",
]
