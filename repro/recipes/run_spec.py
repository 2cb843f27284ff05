"""A run, identified by everything that decides its result."""

from functools import cached_property

from repro.files import digest
from repro.recipes.design import Design

# Raise this when a change of code, or of a default, changes what a run computes.
REVISION = 1


class RunSpec(Design):
    """One training: a resolved design, the fingerprint of its data, and a seed."""

    data: str
    seed: int
    revision: int

    @cached_property
    def id(self) -> str:
        """Defaults are left out, so that adding an option does not orphan finished runs."""
        return digest(self.model_dump(exclude_defaults=True))


def specify(design: Design, data: str, seed: int) -> RunSpec:
    """The run of a design on the data with this fingerprint."""
    return RunSpec(
        model=design.model.resolved(),
        loss=design.loss.resolved(),
        settings=design.settings,
        data=data,
        seed=seed,
        revision=REVISION,
    )
