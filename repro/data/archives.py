"""Unpacking zip archives atomically, with guards against path traversal and zip bombs."""

import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from zipfile import BadZipFile, ZipFile, ZipInfo

from repro.errors import InputError
from repro.files import (
    NOT_DATA,
    atomic_folder,
    digest,
    is_os_junk,
    is_zip,
    remove_drafts,
    require_space,
)
from repro.progress import track

UNPACKED = "unpacked"  # in a dataset's folder
MAX_UNPACKED_BYTES = 200 * 2**30
MAX_MEMBERS = 2_000_000
MAX_EXPANSION = 200  # images hardly compress, and labels about ten times
_ALWAYS_ALLOWED_BYTES = 2**28
_ENCRYPTED_FLAG = 1
_NOT_ON_WINDOWS = set('<>:"|?*')  # and there `a/D:x` would lead to another drive

AskPassword = Callable[[Path], str]


def unpack_if_zip(path: Path, folder: Path, ask_password: AskPassword | None = None) -> str:
    """The path to read a source at: its absolute path, or for a zip, one relative to `folder`."""
    path = path.expanduser().resolve()
    if not path.exists():
        raise InputError(f"there is no {path}.")
    if not is_zip(path):
        return str(path)
    try:
        with ZipFile(path) as archive:
            members = checked_members(archive, MAX_UNPACKED_BYTES)
            content_digest = digest([(member.filename, member.CRC) for member in members])
            # The archive's name is kept, since it may be all that names the split.
            location = Path(UNPACKED, content_digest, path.stem)
            if not (folder / location).is_dir():
                _extract(archive, members, folder / location, ask_password)
                (folder / UNPACKED / NOT_DATA).touch()
    except (BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(
            f"cannot unpack {path}: {error}. Get the file again, or unpack it yourself and pass "
            "the folder."
        ) from None
    return location.as_posix()


@contextmanager
def naming_the_zip(copy: Path, archive: Path) -> Iterator[None]:
    """In errors, name a file by its place in the zip, since a copy that failed is deleted."""
    try:
        yield
    except InputError as error:
        if not is_zip(archive):
            raise
        raise InputError(str(error).replace(str(copy), str(archive))) from None


def checked_members(archive: ZipFile, limit: int) -> list[ZipInfo]:
    """The files of an archive, which is refused if a path escapes or it unpacks to too much."""
    entries = archive.infolist()
    if len(entries) > MAX_MEMBERS:
        raise InputError(f"{archive.filename} has over {MAX_MEMBERS:,} files, which is the limit.")
    members = []
    for member in entries:
        name = PureWindowsPath(member.filename)  # which reads both kinds of slash
        if name.anchor or ".." in name.parts:
            raise InputError(
                f"{archive.filename} is refused: '{member.filename}' leads outside the archive."
            )
        if not member.is_dir() and not any(map(is_os_junk, name.parts)):
            if sys.platform == "win32" and set(member.filename) & _NOT_ON_WINDOWS:
                raise InputError(
                    f"{archive.filename} holds '{member.filename}', which cannot name a file on "
                    "Windows. Unpack it yourself and pass the folder."
                )
            members.append(member)
    unpacked_bytes = sum(member.file_size for member in members)
    zip_bytes = Path(str(archive.filename)).stat().st_size
    limit = min(limit, max(MAX_EXPANSION * zip_bytes, _ALWAYS_ALLOWED_BYTES))
    if unpacked_bytes > limit:
        raise InputError(
            f"{archive.filename} is refused: it unpacks to {unpacked_bytes:,} bytes, and the "
            f"limit for an archive of its size is {limit:,}. If you trust it, unpack it and pass "
            "the folder."
        )
    return members


def _extract(
    archive: ZipFile, members: list[ZipInfo], target: Path, ask_password: AskPassword | None
) -> None:
    path = Path(str(archive.filename))
    if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
        if ask_password is None:
            raise InputError(f"{path} has a password. Unpack it yourself and pass the folder.")
        archive.setpassword(ask_password(path).encode())
    remove_drafts(target.parent)
    with atomic_folder(target) as draft:
        require_space(draft, sum(member.file_size for member in members), f"Unpacking {path.name}")
        for member in track(members, f"Unpacking {path.name}", len(members)):
            file = draft.joinpath(*PureWindowsPath(member.filename).parts)
            file.parent.mkdir(parents=True, exist_ok=True)
            try:
                with archive.open(member) as source, file.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
            except RuntimeError as error:
                if isinstance(error, NotImplementedError):
                    raise
                raise InputError(f"wrong password for {path}.") from None
