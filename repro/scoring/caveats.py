"""Why a score may not be the figure that a reader takes it for."""

from collections.abc import Iterable

import numpy as np

from repro.data.readers import visdrone
from repro.data.split import Kind, Split
from repro.progress import counted
from repro.scoring.detections import Detections

MIN_COVERAGE = 0.8  # of the images that have objects
MIN_VISDRONE_CLASSES = 8  # of its 10, since converted copies respell or merge a few


def coverage_caveat(detections: Detections, split: Split) -> str | None:
    """For results that leave out many images, as those of another subset or a cut-off job do."""
    with_objects = np.unique(split.image[split.kind == Kind.OBJECT])
    covered = np.bincount(detections.image, minlength=len(split)) > 0
    if covered[with_objects].sum() >= MIN_COVERAGE * len(with_objects):
        return None
    return f"the results cover only {covered.sum():,} of {counted(len(split), 'image')}"


def regions_caveat(classes: Iterable[str], has_regions: bool, asked: bool) -> str | None:
    """For a figure under the `visdrone` protocol, on labels that have lost their ignored regions.

    It is left unsaid for classes that are not VisDrone's, unless that protocol was `asked` for.
    """
    shared = {name.lower() for name in classes} & set(visdrone.classes())
    if has_regions or not (asked or len(shared) >= MIN_VISDRONE_CLASSES):
        return None
    return (
        "these labels have no ignored regions, so the visdrone protocol does not give the "
        "toolkit's figure for labels that have them"
    )
