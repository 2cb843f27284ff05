"""The errors that a user is meant to read."""

import errno
import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher, get_close_matches
from importlib.util import find_spec

_PLAINLY_MEANT = 0.7  # as alike as a word of four letters with two of them swapped


class InputError(Exception):
    """The user's input is at fault. The message gives the cause and the mend."""


class WorkError(Exception):
    """The input was sound, but the work failed."""


def unknown(kind: str, name: object, valid: Iterable[str], listed: bool = True) -> str:
    """Say that `name` is not a known `kind`, and offer the nearest one that is."""
    choices = list(dict.fromkeys(valid))
    message = f"unknown {kind} '{name}'."
    if nearest := _misspelt(str(name), choices):
        message += f" Did you mean '{nearest}'?"
    return f"{message} Choose from: {', '.join(choices)}." if choices and listed else message


def _misspelt(name: str, choices: list[str]) -> str | None:
    """The one choice that is plainly meant. One that is merely similar would mislead."""
    by_folded = {choice.lower(): choice for choice in choices}
    likeness = {
        folded: SequenceMatcher(None, name.lower(), folded).ratio()
        for folded in get_close_matches(name.lower(), by_folded, n=2, cutoff=_PLAINLY_MEANT)
    }
    best = [folded for folded in likeness if likeness[folded] == max(likeness.values())]
    return by_folded[best[0]] if len(best) == 1 else None


def refuse(reason: str, **given: object) -> None:
    """Refuse options that were given where they cannot apply."""
    flags = [
        f"--{name.replace('_', '-')}"
        for name, value in given.items()
        if value is not None and value is not False
    ]
    if flags:
        raise InputError(f"{' and '.join(flags)} {'goes' if len(flags) == 1 else 'go'} {reason}")


def require_extra(extra: str, *modules: str, then: str = "") -> None:
    """Stop with the install command if an optional library is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        from importlib.metadata import requires

        # By their own names, since `.[extra]` works only for those who have a clone.
        parts = (line.partition(";") for line in requires("uav-repro") or [])
        wanted = [f'"{name}"' for name, _, marker in parts if extra in re.findall(r"\w+", marker)]
        raise InputError(
            f"this needs {' and '.join(missing)}. Run: pip install {' '.join(wanted)}{then}"
        )


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_out_of_memory(error: BaseException) -> bool:
    """Of a GPU's. Torch's allocator, the driver, cuBLAS and cuDNN each say it in their own way."""
    pattern = r"CUDA out of memory|CUDA error: out of memory|_STATUS_\w*ALLOC\w*_FAILED"
    return re.search(pattern, str(error)) is not None


def first_line(error: BaseException) -> str:
    """An error's kind, and the start of a message that may run to pages."""
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"


def first_few(names: Sequence[object], limit: int = 3) -> str:
    """List the first few names, and count the rest."""
    shown = ", ".join(map(str, names[:limit]))
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown
