"""Working inside another program, such as a notebook, whose process is not ours to change."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

# What to undo on leaving. None in a process of our own.
guest_cleanup: ContextVar[ExitStack | None] = ContextVar("guest_cleanup", default=None)


@contextmanager
def as_guest() -> Iterator[None]:
    with ExitStack() as cleanup:
        cleanup.callback(guest_cleanup.reset, guest_cleanup.set(cleanup))
        if torch := sys.modules.get("torch"):  # otherwise the program has seeded nothing
            gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
            cleanup.enter_context(torch.random.fork_rng(gpus))
        yield
