"""Pages and pictures that go among the user's files, and so may replace only our own.

Each carries a seal: a checksum of the rest of it, in a comment. A file without one is not ours, and
one whose seal is broken holds somebody's edits.
"""

import hashlib
import re
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from repro.errors import InputError
from repro.files import atomic_file, is_taken

_SEAL = re.compile(rb"repro checksum [0-9a-f]{12}")
_TEXT_COMMENTS = {".md": b"<!-- %b -->\n", ".tex": b"%% %b\n"}
# A page's comment is its second line. A picture's goes before its last part, and moves no offset.
_LAST_PARTS = {".png": b"\0\0\0\0IEND", ".jpg": b"\xff\xd9", ".pdf": b"startxref"}


def write_output(path: Path, content: bytes) -> None:
    """Seal and write a .md, .tex, .png, .jpg or .pdf file."""
    suffix = path.suffix.lower()
    _require_replaceable(path, content)
    at = content.rindex(_LAST_PARTS[suffix]) if suffix in _LAST_PARTS else content.index(b"\n") + 1
    with atomic_file(path) as file:
        file.write(content[:at] + _comment(_seal_of(content), suffix) + content[at:])


@contextmanager
def all_or_none(out: Path, ours: Container[str] = ()) -> Iterator[Path]:
    """A folder to fill, whose files go into `out` only if every one of them may.

    `ours` names files there that are known to be ours, though they have no seal.
    """
    with TemporaryDirectory(prefix="repro-") as draft:
        yield Path(draft)
        contents = {out / file.name: file.read_bytes() for file in sorted(Path(draft).iterdir())}
    for path, content in contents.items():
        _require_replaceable(path, _without_seal(content, path.suffix), path.name in ours)
    for path, content in contents.items():
        with atomic_file(path) as file:
            file.write(content)


def has_seal(content: bytes) -> bool:
    return _SEAL.search(content) is not None


def _require_replaceable(path: Path, new: bytes, known_as_ours: bool = False) -> None:
    if not is_taken(path):
        return
    problem = "exists, and is not known to be a file of ours"
    if path.is_file():
        old, suffix = path.read_bytes(), path.suffix.lower()
        if suffix in _TEXT_COMMENTS:  # what git and Notepad change on Windows is no edit
            old = old.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        if seal := _SEAL.search(old):
            if seal[0] == _seal_of(_without_seal(old, suffix)):
                return
            problem = "has been edited since repro wrote it"
        elif known_as_ours or old in (b"", new):
            return
    raise InputError(f"{path} {problem}. Move it away, or write somewhere else.")


def _seal_of(content: bytes) -> bytes:
    return b"repro checksum " + hashlib.sha256(content).hexdigest()[:12].encode()


def _without_seal(content: bytes, suffix: str) -> bytes:
    seal = _SEAL.search(content)
    return content.replace(_comment(seal[0], suffix), b"") if seal else content


def _comment(text: bytes, suffix: str) -> bytes:
    if suffix == ".png":
        body = b"Comment\0" + text
        return len(body).to_bytes(4) + b"tEXt" + body + zlib.crc32(b"tEXt" + body).to_bytes(4)
    if suffix == ".jpg":
        return b"\xff\xfe" + (len(text) + 2).to_bytes(2) + text
    return _TEXT_COMMENTS.get(suffix, b"%% %b\n") % text  # PDF's are as TeX's
