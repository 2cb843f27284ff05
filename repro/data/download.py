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
from repro.progress import progress_bars

TIMEOUT_SECONDS = 30
MAX_RETRIES = 3  # in a row, from one mirror


class _WrongFileError(Exception):
    """A mirror sent something other than the file."""


class DownloadError(WorkError):
    """No mirror gave the file."""


_MIRROR_ERRORS = (_WrongFileError, gdown.exceptions.DownloadError, requests.RequestException)


def download(archive: Archive, folder: Path) -> Path:
    """The verified file. A download that was cut off continues from where it stopped."""
    target = folder / archive.name
    if target.exists() and _checksum_problem(target, archive) is None:
        return target
    folder.mkdir(parents=True, exist_ok=True)
    require_space(folder, 2 * archive.bytes, f"Downloading and unpacking {archive.name}")
    failures = []
    for number, url in enumerate(archive.urls):
        # A file for each mirror, so that an error page never spoils another's partial download.
        partial = folder / f"{archive.name}.mirror{number}"
        try:
            _download_url(url, partial, archive.bytes)
            if problem := _checksum_problem(partial, archive):
                raise _WrongFileError(problem)
        except _MIRROR_ERRORS as error:
            if isinstance(error, _WrongFileError):
                _delete_by_prefix(folder, partial.name)
            failures.append(_describe_failure(url, error))
        else:
            partial.replace(target)
            _delete_by_prefix(folder, f"{archive.name}.mirror")
            return target
    raise DownloadError(f"could not download {archive.name}:\n  " + "\n  ".join(failures))


def download_unchecked(url: str, target: Path) -> Path:
    """Download weights that have no published checksum. They must be a zip, as torch saves."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if not target.exists():
            _download_url(url, target, None)
        if not zipfile.is_zipfile(target):
            target.unlink()
            raise _WrongFileError("it sent something other than a PyTorch checkpoint")
    except _MIRROR_ERRORS as error:
        raise DownloadError(f"could not download {_describe_failure(url, error)}") from None
    return target


def _describe_failure(url: str, error: Exception) -> str:
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return f"{url}: no connection"
    return f"{url}: {' '.join(str(error).split())}"


def _download_url(url: str, path: Path, size: int | None) -> None:
    with progress_bars(DownloadColumn(), TransferSpeedColumn()) as progress:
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
            retries=MAX_RETRIES,
        )


def _checksum_problem(path: Path, archive: Archive) -> str | None:
    with path.open("rb") as file:
        first_bytes = file.read(256)
        file.seek(0)
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    if checksum == archive.sha256:
        return None
    if first_bytes.lstrip().startswith(b"<"):
        return "it sent a web page in place of the file, which usually means that a quota ran out"
    return (
        f"it sent {path.stat().st_size:,} bytes with sha256 {checksum}, where we expect "
        f"{archive.bytes:,} with {archive.sha256}; the file is damaged, or was published anew"
    )


def _delete_by_prefix(folder: Path, prefix: str) -> None:
    for path in folder.iterdir():
        if path.name.startswith(prefix):
            path.unlink()
