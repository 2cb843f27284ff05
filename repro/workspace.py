"""Where things live: the user's workspace, and the files that ship with the package."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent

# A wheel carries recipes/ and datasets/ inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
CACHE_VARIABLE = "REPRO_CACHE"


def cache_elsewhere() -> Path | None:
    """Where decoded images go, if not beside their datasets."""
    folder = os.environ.get(CACHE_VARIABLE)
    return Path(folder).expanduser().resolve() if folder else None


def workspace() -> Path:
    """The folder that holds `datasets/` and `results/`."""
    return Path(os.environ.get("REPRO_HOME") or ".").expanduser().resolve()
