"""Downloading an archive: mirror by mirror, and checked."""

import hashlib
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from filelock import FileLock

from repro.data.manifest import Archive, Mirror
from repro.data.transfer import MirrorError, parts_of, transfer
from repro.errors import WorkError, is_disk_full
from repro.files import digest, replace_file, require_space


class DownloadError(WorkError):
    """No mirror gave the file."""


def download(archive: Archive, folder: Path) -> Path:
    """The verified file. A download that was cut off continues from where it stopped."""
    target = folder / archive.name
    if target.exists() and _sha256(target) in {mirror.sha256 for mirror in archive.mirrors}:
        return target
    folder.mkdir(parents=True, exist_ok=True)
    failures = []
    for mirror in archive.mirrors:
        draft = _draft_of(target, mirror.url, mirror.sha256)
        received = sum(part.stat().st_size for part in parts_of(draft)[:1])
        purpose = f"Downloading and unpacking {archive.name}"
        require_space(folder, 2 * mirror.bytes - received, purpose)
        try:
            return _get(mirror.url, draft, target, mirror.bytes, partial(_mismatch, mirror))
        except MirrorError as error:
            failures.append(f"{mirror.url}: {error}")
    raise DownloadError(f"could not download {archive.name}:\n  " + "\n  ".join(failures))


def download_unchecked(url: str, target: Path) -> Path:
    """Download weights that have no published checksum. They must be a zip, as torch saves."""
    if zipfile.is_zipfile(target):
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.parent / ".download.lock"):  # several workers may want the same weights
        if zipfile.is_zipfile(target):
            return target
        try:
            return _get(url, _draft_of(target, url), target, None, _not_a_checkpoint)
        except MirrorError as error:
            raise DownloadError(f"could not download {url}: {error}") from None


def _draft_of(target: Path, *origin: str) -> Path:
    """A name for each mirror's file, so that none is ever continued with the bytes of another."""
    return target.with_name(f"{target.name}.mirror-{digest(origin)}")


def _get(
    url: str, draft: Path, target: Path, size: int | None, problem_of: Callable[[Path], str | None]
) -> Path:
    """Download to `draft`, and make that the `target` if there is no problem with it."""
    # If a resumed file is wrong, the fault may be in its old part, so it gets a second try.
    for _ in range(2 if draft.exists() or parts_of(draft) else 1):
        try:
            transfer(url, draft, size, target.name)
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise WorkError(
                f"the disk filled up while downloading {target}. Make room, and repeat the "
                "command to resume."
            ) from None
        if (problem := problem_of(draft)) is None:
            replace_file(draft, target)
            for leftover in target.parent.glob(f"{target.name}.mirror*"):
                leftover.unlink()
            return target
        if _is_web_page(draft):
            problem = "it sent a web page in place of the file, as for a spent quota or a login"
        draft.unlink()
    raise MirrorError(problem)


def _mismatch(mirror: Mirror, path: Path) -> str | None:
    if (sha256 := _sha256(path)) == mirror.sha256:
        return None
    return (
        f"it sent {path.stat().st_size:,} bytes with sha256 {sha256}, where we expect "
        f"{mirror.bytes:,} with {mirror.sha256}; the file is damaged, or was published anew"
    )


def _not_a_checkpoint(path: Path) -> str | None:
    return None if zipfile.is_zipfile(path) else "it sent something other than a PyTorch checkpoint"


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_web_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(256).lstrip().startswith(b"<")
