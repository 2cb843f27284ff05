"""Downloading an archive: mirror by mirror, resumably, and checked."""

import hashlib
import zipfile
from pathlib import Path

import gdown
import requests
from rich.progress import DownloadColumn, TransferSpeedColumn

from repro.data.manifest import Archive
from repro.errors import WorkError
from repro.files import require_space
from repro.progress import bars

TIMEOUT_SECONDS = 30
RESUMPTIONS = 3  # in a row, from one mirror


class _WrongFileError(Exception):
    """A mirror sent something else."""


class DownloadError(WorkError):
    """No mirror gave the file."""


_FAULTS = (_WrongFileError, gdown.exceptions.DownloadError, requests.RequestException)


def download(archive: Archive, folder: Path) -> Path:
    """The verified file. A download that was cut off continues from where it stopped."""
    target = folder / archive.name
    if target.exists() and _problem(target, archive) is None:
        return target
    folder.mkdir(parents=True, exist_ok=True)
    require_space(folder, 2 * archive.bytes, f"Downloading and unpacking {archive.name}")
    failures = []
    for number, url in enumerate(archive.urls):
        # A place for each mirror, so that one's error page never spoils another's good start.
        received = folder / f"{archive.name}.mirror{number}"
        try:
            _receive(url, received, archive.bytes)
            if problem := _problem(received, archive):
                raise _WrongFileError(problem)
        except _FAULTS as error:
            if isinstance(error, _WrongFileError):
                _discard(folder, received.name)
            failures.append(_described(url, error))
        else:
            received.replace(target)
            _discard(folder, f"{archive.name}.mirror")
            return target
    raise DownloadError(f"could not download {archive.name}:\n  " + "\n  ".join(failures))


def download_unchecked(url: str, target: Path) -> Path:
    """A file of weights, for which no checksum is published. It is a zip, as torch saves them."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if not target.exists():
            _receive(url, target, None)
        if not zipfile.is_zipfile(target):
            target.unlink()
            raise _WrongFileError("it sent something else")
    except _FAULTS as error:
        raise DownloadError(f"could not download {_described(url, error)}") from None
    return target


def _described(url: str, error: Exception) -> str:
    offline = isinstance(error, requests.ConnectionError | requests.Timeout)
    return f"{url}: {'no connection' if offline else ' '.join(str(error).split())}"


def _receive(url: str, path: Path, size: int | None) -> None:
    with bars(DownloadColumn(), TransferSpeedColumn()) as progress:
        task = progress.add_task(path.name.partition(".mirror")[0], total=size)

        def advance(received: int, _: int | None) -> None:
            if size and received > size:
                raise _WrongFileError(f"it sent more than the {size:,} bytes expected")
            progress.update(task, completed=received)

        gdown.download(
            url,
            str(path),
            quiet=True,
            use_cookies=False,
            resume=True,
            progress=advance,
            timeout=TIMEOUT_SECONDS,
            retries=RESUMPTIONS,
        )


def _problem(path: Path, archive: Archive) -> str | None:
    with path.open("rb") as file:
        start = file.read(256)
        file.seek(0)
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    if checksum == archive.sha256:
        return None
    if start.lstrip().startswith(b"<"):
        return "it sent a web page in place of the file, which usually means that a quota ran out"
    return (
        f"it sent {path.stat().st_size:,} bytes with sha256 {checksum}, where we expect "
        f"{archive.bytes:,} with {archive.sha256}; the file is damaged, or was published anew"
    )


def _discard(folder: Path, prefix: str) -> None:
    for path in folder.iterdir():
        if path.name.startswith(prefix):
            path.unlink()
