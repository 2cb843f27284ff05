"""Boxes for the user's own images and videos, drawn and written down."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any, TextIO

import cv2
import numpy as np

from repro.arrays import Array
from repro.data.images import read_image, thread_map
from repro.data.readers.base import ANY_DEPTH, IMAGE_SUFFIXES, walk_folders
from repro.drawing import images as draw
from repro.errors import InputError, WorkError
from repro.files import atomic_folder, is_os_junk
from repro.progress import notice, track

VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".m4v", ".webm")
_BATCH_SIZE = 12
_WHOLE_VIDEO = 0.98  # of its stated frames, which some formats work out from their duration

DetectFunction = Callable[[list[Array]], list[Array]]  # RGB images to rows of xywh, score and label
HeatFunction = Callable[[Array], Array]  # an RGB image to its heat in [0, 1], at any size


def media_in(sources: list[Path]) -> dict[Path, Path]:
    """The images and videos to predict on, by the path that each gets in the output."""
    media: dict[Path, Path] = {}
    for source in sources:
        if not source.exists():
            raise InputError(f"there is no {source}.")
        is_folder = source.is_dir()
        files = (
            [file for folder, _ in walk_folders(source, ANY_DEPTH) for file in folder.iterdir()]
            if is_folder
            else [source]
        )
        usable = [
            file
            for file in sorted(files)
            if file.suffix.lower() in IMAGE_SUFFIXES + VIDEO_SUFFIXES and not is_os_junk(file.name)
        ]
        if not usable:
            raise InputError(f"found no {' '.join(IMAGE_SUFFIXES + VIDEO_SUFFIXES)} in {source}.")
        for file in usable:
            name = file.relative_to(source) if is_folder else Path(file.name)
            if _is_video(name) and name.suffix.lower() != ".mp4":
                name = name.with_name(f"{name.name}.mp4")
            if media.setdefault(name, file) != file:
                raise InputError(
                    f"{file} and {media[name]} share a name. Give their common folder."
                )
    return media


def fresh_folder(parent: Path, name: str) -> Path:
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    return next(parent / numbered for numbered in names if not (parent / numbered).exists())


def in_batches(detect: DetectFunction, images: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
    """Each image with its detections, with only a few images in memory."""
    images = iter(images)
    while batch := list(islice(images, _BATCH_SIZE)):
        yield from zip(batch, detect(batch), strict=True)


def predict_media(
    detect: DetectFunction,
    classes: list[str],
    media: dict[Path, Path],
    out: Path,
    heat: HeatFunction | None = None,
) -> tuple[int, int]:
    """Fill a new folder, and return the numbers of images and of objects."""
    stills = {name: file for name, file in media.items() if not _is_video(name)}
    heat_maps = _heat_map_names(media) if heat else {}
    with (
        atomic_folder(out) as folder,
        (folder / "predictions.json").open("w", encoding="utf-8") as file,
    ):
        results = _ResultsWriter(file, classes)
        file.write("[")

        def finish(job: tuple[Path, tuple[Array, Array]]) -> tuple[Path, Array]:
            name, (image, detections) = job
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(draw.encoded(_drawn(image, detections, classes), name.suffix))
            return name, detections

        predicted = zip(
            stills, in_batches(detect, thread_map(read_image, stills.values())), strict=True
        )
        for name, detections in track(thread_map(finish, predicted), "Predicting", len(stills)):
            results.add(name, detections)
        for name in sorted(media.keys() - stills.keys()):
            for frame, detections in enumerate(
                _predict_video(detect, classes, media[name], folder / name)
            ):
                results.add(name.with_name(media[name].name), detections, frame=frame)
        file.write("\n]\n")
        if heat:
            images = zip(heat_maps, thread_map(read_image, heat_maps.values()), strict=True)
            for name, image in track(images, "Heat maps", len(heat_maps)):
                drawn = draw.with_heat(image, heat(image))
                (folder / name).write_bytes(draw.encoded(drawn, name.suffix))
    return results.images, results.objects


def _heat_map_names(media: dict[Path, Path]) -> dict[Path, Path]:
    """The images, by the path that each one's heat map gets in the output."""
    if videos := [file for name, file in media.items() if _is_video(name)]:
        raise InputError(f"--heatmap takes images, and {videos[0]} is a video.")
    names = {name.with_stem(f"{name.stem}-heatmap"): file for name, file in media.items()}
    if taken := sorted(names.keys() & media.keys()):
        raise InputError(f"{media[taken[0]]} has the name that a heat map would get. Rename it.")
    return names


@dataclass
class _ResultsWriter:
    """COCO results, which `repro score` reads, written as they come."""

    file: TextIO
    classes: list[str]
    images: int = 0
    objects: int = 0

    def add(self, name: Path, detections: Array, **more: Any) -> None:
        self.images += 1
        for *box, score, label in detections.tolist():
            entry = {"image_id": name.stem, "file_name": name.as_posix(), **more}
            entry |= {"category_id": int(label) + 1, "category_name": self.classes[int(label)]}
            entry |= {"bbox": [round(value, 3) for value in box], "score": round(score, 6)}
            self.file.write(("," if self.objects else "") + "\n" + json.dumps(entry))
            self.objects += 1


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _predict_video(
    detect: DetectFunction, classes: list[str], source: Path, target: Path
) -> Iterator[Array]:
    video, writer = cv2.VideoCapture(str(source.resolve())), cv2.VideoWriter()
    video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # a phone stores its frames unrotated

    def frames() -> Iterator[Array]:
        while (frame := video.read()[1]) is not None:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    try:
        total, seen = int(video.get(cv2.CAP_PROP_FRAME_COUNT)), 0
        for frame, detections in track(in_batches(detect, frames()), source.name, total):
            drawn = _drawn(frame, detections, classes)
            if not writer.isOpened():
                target.parent.mkdir(parents=True, exist_ok=True)
                codec, fps = cv2.VideoWriter.fourcc(*"mp4v"), video.get(cv2.CAP_PROP_FPS) or 25
                if not writer.open(str(target), codec, fps, drawn.shape[1::-1]):
                    raise WorkError(f"OpenCV cannot write the video {target.name}.")
            writer.write(cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR))
            seen += 1
            yield detections
        if not writer.isOpened():
            raise InputError(f"{source} is not a readable video.")
        if seen < _WHOLE_VIDEO * total - 1:
            problem = f"{source} ends after {seen:,} of the {total:,} frames that it states"
            notice(f"{problem}. It may have been cut short, as by a broken copy.", "yellow")
    finally:
        video.release()
        writer.release()


def _drawn(image: Array, detections: Array, classes: list[str]) -> Array:
    """The image at its own size, with boxes, and a key to their colours along the top."""
    labels = detections[:, 5].astype(int)
    draw.draw_boxes_by_class(image, detections[:, :4], labels)
    counts = zip(*np.unique(labels, return_counts=True), strict=True)
    draw.overlay_legend(
        image, {f"{n} {classes[label]}": draw.class_colour(label) for label, n in counts}
    )
    return image
