"""Reading text, writing atomically, and naming things by their content."""

import hashlib
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import BinaryIO, Self
from uuid import uuid4

from repro.errors import InputError, WorkError

# An empty file that marks a folder of ours under a source. Readers do not search such a folder.
NOT_DATA = ".repro-not-data"
_WINDOWS_WAITS = (0.01, 0.1, 0.4, 1.5, 3, 5)  # seconds


def decode(content: bytes, origin: object) -> str:
    """Decode the content of a user's file, which `origin` names in an error."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None


def plain_name(name: str, kind: str) -> str:
    """A name that is safe as part of a path."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name) or name.endswith(".yaml"):
        raise InputError(f"'{name}' cannot name a {kind}. Use letters, digits, '-', '_' and '.'.")
    return name


def is_os_junk(name: str) -> bool:
    """Whether a file or folder is one that operating systems leave behind."""
    return name.startswith(".") or name in {"__MACOSX", "Thumbs.db", "desktop.ini"}


def is_taken(path: Path) -> bool:
    """Whether anything has this name, even a link that leads nowhere."""
    return os.path.lexists(path)


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def joined(folder: Path, name: str) -> Path:
    """With each `..` taken by its spelling, and not through a link."""
    return Path(os.path.normpath(folder / name))


def shortened(path: str | Path, folder: Path) -> str:
    """Relative, with forward slashes, if it is inside the folder. Otherwise as it is."""
    inside = Path(path).is_relative_to(folder)
    return Path(path).relative_to(folder).as_posix() if inside else str(path)


def relative_path(path: str | Path, root: Path) -> str:
    """With forward slashes. It is absolute if it is on another of Windows' drives than `root`."""
    try:
        return PurePath(os.path.relpath(path, root)).as_posix()
    except ValueError:
        return PurePath(path).as_posix()


def replace_file(source: Path, target: Path) -> None:
    """On Windows, wait while a reader such as `repro status` or a virus scanner has either open."""
    for seconds in _WINDOWS_WAITS if sys.platform == "win32" else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


@contextmanager
def atomic_file(path: Path, keep_old_as: Path | None = None) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is whole and on the disk."""
    draft = _draft_of(path)
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep_old_as and path.exists():
            replace_file(path, keep_old_as)
        replace_file(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Fill a new folder that gets its name only once it is whole."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not empty. Name a new folder.")
    folder = folder.resolve()
    draft = _draft_of(folder)
    draft.mkdir()
    try:
        yield draft
        if folder.exists():
            folder.rmdir()  # Windows replaces no folder, even an empty one
        replace_file(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


class BackgroundWriter:
    """Does one write at a time in another thread. A failed one raises at the next, or on exit."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def submit(self, write: Callable[[], None]) -> None:
        self._finish()
        self._pending = self._thread.submit(write)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._thread:
            self._finish()

    def _finish(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()


def _draft_of(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid4().hex[:8]}.part")


def write_text(path: Path, text: str) -> None:
    """Write text atomically."""
    with atomic_file(path) as file:
        file.write(text.encode())


def remove_drafts(folder: Path, pattern: str = "*") -> None:
    """Delete what killed writers left of some files. The caller must be their only writer."""
    for draft in folder.glob(f".{pattern}.*.part"):
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink()


def require_space(folder: Path, needed: int, purpose: str, variable: str = "REPRO_HOME") -> None:
    """Stop before work that would fill the disk."""
    if (free := shutil.disk_usage(folder).free) < needed:
        raise WorkError(
            f"{purpose} needs {needed / 1e9:.2f} GB in {folder}, and {free / 1e9:.2f} GB is free. "
            f"Make room, or set {variable} to a folder on another disk."
        )


def digest(value: object) -> str:
    """A short name for any JSON value, the same on every machine."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
