"""A run's epochs as TensorBoard files."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from repro.results.history import Epoch
from repro.results.run_folder import RunFolder


@contextmanager
def tensorboard_log(folder: RunFolder, so_far: list[Epoch]) -> Iterator[Callable[[Epoch], None]]:
    """Yields a function that logs an epoch. Those so far replace what an earlier try logged."""
    from torch.utils.tensorboard import SummaryWriter

    name = re.sub(r"[^\w+.-]+", "-", folder.title)
    with SummaryWriter(str(folder.path / f"tensorboard-{name}"), purge_step=0) as writer:

        def log(epoch: Epoch) -> None:
            scalars = {"val/AP50": epoch.ap50, "val/mAP50-95": epoch.ap, "train/lr": epoch.lr}
            scalars |= {f"train/{term}_loss": loss for term, loss in epoch.losses.items()}
            for tag, value in scalars.items():
                writer.add_scalar(tag, value, epoch.epoch)
            writer.flush()

        for epoch in so_far:
            log(epoch)
        yield log
