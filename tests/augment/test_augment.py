import random
import shutil
from itertools import chain, repeat

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from repro.arrays import offsets_from_counts
from repro.augment.augmenter import INDUCTOR_OPTIONS, Augmenter, augment_pixels
from repro.augment.draws import draw_epoch
from repro.augment.hsv import augment_hsv
from repro.augment.pixels import Pixels
from repro.augment.warp import WarpTable, warp
from repro.data.cache import ScaledImages, scaled_images
from repro.data.export import export
from repro.devices.cuda_graph import compiled
from repro.devices.transfer import StaticTensors
from repro.models.stock import ultralytics_attribute
from tests.oracle import CPU, batches
from tests.support import design, make_split


@pytest.fixture(scope="module")
def yolo_images_folder(crowded_dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("yolo") / "data"
    export(crowded_dataset, "yolo", folder)
    return folder / "images" / "train"


def ultralytics_sample(dataset, draws, index, size, monkeypatch):
    """Run ultralytics' pipeline, with one sample's draws in place of its random numbers."""
    ratio, hsv_gains = draws.mixup_ratio[index], draws.hsv_gains[index]
    scenes = [draws] if ratio == 1 else [draws, draws.partners]
    tiles = iter([int(tile) for scene in scenes for tile in scene.tiles[index]])
    # Ultralytics applies a mix unless its draw is over the chance, which is 0.5 for mixup.
    scripted = {  # by the range that is asked of `random.uniform`
        (0, 1): chain([0.5, float(ratio == 1)], repeat(0.5)),  # mosaic, mixup, and the rest
        (size // 2, size * 3 // 2): (x for one in scenes for x in one.mosaic_centre[index, ::-1]),
        (0.5, 1.5): (scene.scale[index] for scene in scenes),
        (0.4, 0.6): (x / size for scene in scenes for x in scene.translation[index]),
    }
    flips = iter(draws.flips[index, ::-1])
    with monkeypatch.context() as patch:
        patch.setattr(
            random,
            "uniform",
            lambda a, b: next(scripted[a, b]) if (a, b) in scripted else (a + b) / 2,
        )
        patch.setattr(random, "randint", lambda a, b: next(tiles))
        patch.setattr(random, "random", lambda: 0.25 if next(flips) else 0.75)
        patch.setattr(np.random, "uniform", lambda a, b, n: (hsv_gains - 1) / [1, 0.7, 0.4])
        patch.setattr(np.random, "beta", lambda a, b: ratio)
        return dataset[next(tiles)]


@pytest.mark.parametrize("more", [{}, {"flipud": 0.5, "mixup": 0.5}], ids=["default", "more"])
@pytest.mark.parametrize("mosaic", [True, False])
def test_same_draws_give_the_boxes_of_ultralytics_and_nearly_its_pixels(
    mosaic, more, crowded_images, yolo_images_folder, monkeypatch
):
    # Hue jitter has changed since 2023, and has its own test below.
    size, changes = 640, {"hsv_h": 0.0, "mosaic": float(mosaic)} | more
    settings = design(*(f"{key}={value}" for key, value in changes.items())).settings
    images = crowded_images(size)
    dataset = ultralytics_attribute("data.YOLODataset")(
        img_path=str(yolo_images_folder),
        imgsz=size,
        cache="ram",
        hyp=ultralytics_attribute("cfg.get_cfg")(overrides=changes),
        data={"names": dict(enumerate(images.split.classes)), "channels": 3},
    )
    if not mosaic:  # as in 2023; ultralytics now centres an odd-sized image to the half pixel
        letterbox = ultralytics_attribute("data.augment.LetterBox")((size, size))
        dataset.transforms[0].insert(0, letterbox)  # which mixup's partner goes through too
    augmenter, draws = Augmenter(Pixels(images, CPU)), draw_epoch(settings, 96, seed=3, epoch=0)
    ours = augmenter.batch(draws[:24])
    assert len(ours.labels.label) > 500
    assert (draws.mixup_ratio[:24] < 1).any() == draws.flips[:24, 1].any() == bool(more)
    for index, pixels in enumerate(ours.images):
        sample = ultralytics_sample(dataset, draws, index, size, monkeypatch)
        in_image = ours.labels.image == index
        boxes = ultralytics_attribute("utils.ops.xywh2xyxy")(sample["bboxes"]) * size
        expected = np.column_stack([boxes, sample["cls"]])
        actual = np.column_stack([ours.labels.boxes[in_image], ours.labels.label[in_image]])
        assert len(actual) == len(expected)
        if len(actual):  # ultralytics sorts the rows of a file in which it finds duplicates
            assert abs(actual[:, None] - expected).max(axis=2).min(axis=0).max() < 1e-3
        error = (pixels * 255 - sample["img"]).abs()
        assert error.mean() < 0.5
        assert (error > 4).float().mean() < 0.001


def plain_warp(images, origins, draws, size):
    """Paste onto a canvas, and let OpenCV resample it."""
    canvas = np.full((4 * size, 4 * size, 3), 114, np.float32)
    for image, (left, top) in zip(images, origins + size, strict=True):
        canvas[top : top + image.shape[0], left : left + image.shape[1]] = image
    scale, translation, flips = draws.scale[0], draws.translation[0], draws.flips[0]
    matrix = np.column_stack([scale * np.eye(2), translation - scale * size])
    inner = canvas[size:-size, size:-size]
    warped = cv2.warpAffine(inner, matrix, (size, size), borderValue=(114,) * 3)
    return np.flip(warped, tuple(1 - np.flatnonzero(flips)))


@given(
    seed=st.integers(0, 10**6),
    mosaic=st.booleans(),
    resident=st.booleans(),
    shapes=st.lists(st.tuples(st.integers(1, 64), st.booleans()), min_size=1, max_size=4),
)
def test_reading_rows_from_the_tiles_is_pasting_a_canvas(seed, mosaic, resident, shapes):
    sizes = np.array([(64, short) if wide else (short, 64) for short, wide in shapes])
    starts = offsets_from_counts(3 * sizes.prod(axis=1))
    noise = np.random.default_rng(seed).integers(0, 256, starts[-1], np.uint8)
    pixels = Pixels(ScaledImages(make_split([[]] * len(sizes)), 64, sizes, starts, noise), CPU)
    if resident:
        pixels.upload()
    changes = ("imgsz=64", "scale_jitter=0.9", "translate=0.6", "flipud=0.5", f"mosaic={mosaic}")
    extreme = design(*changes).settings
    augmenter, draws = Augmenter(pixels), draw_epoch(extreme, len(sizes), seed, epoch=0)
    buffer, table = augmenter.pixel_inputs(draws)
    warped = warp(buffer, WarpTable(*table[:3])).permute(0, 2, 3, 1).numpy()
    for sample, origins in enumerate(augmenter.mosaic.tile_origins(draws)):
        tiles = [pixels[tile].numpy() for tile in draws.tiles[sample]]
        expected = plain_warp(tiles, origins, draws[sample : sample + 1], 64)
        assert abs(warped[sample] - expected).max() < 9  # OpenCV 4 places pixels to 1/32


@pytest.mark.skipif(not shutil.which("g++"), reason="on a CPU, inductor needs g++")
@pytest.mark.parametrize("mixup", [0, 0.5])
def test_compiled_augmentation_gives_the_eager_pixels(mixup, smoke):
    images = scaled_images(smoke.split("train"), 64, smoke.cache_folder)
    draws = draw_epoch(design("imgsz=64", f"mixup={mixup}").settings, 128, seed=0, epoch=0)[:8]
    pixels, table = Augmenter(Pixels(images, CPU)).pixel_inputs(draws)
    arguments = pixels, StaticTensors(table, CPU).tensors, torch.channels_last
    fused = compiled(augment_pixels, INDUCTOR_OPTIONS)(*arguments)
    assert fused.is_contiguous(memory_format=torch.channels_last)
    assert 255 * (fused - augment_pixels(*arguments)).abs().mean() < 0.02


# Not round numbers, whose products land on whole steps and floor either way by precision alone.
@pytest.mark.parametrize(
    "gains", [(1, 1, 1), (1.0149, 1.6931, 0.6071), (0.9851, 0.3137, 1.3971), (1.3971, 1, 1)]
)
def test_hsv_jitter_is_that_of_2023s_lookup_tables_in_opencv(gains):
    image = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    image[0], image[1, :, 1:] = image[0, :, :1], image[1, :, :1] // 2  # greys, and pure reds
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV) * np.array(gains)
    hsv[..., 0] %= 180
    expected = cv2.cvtColor(hsv.clip(0, 255).astype(np.uint8), cv2.COLOR_HSV2RGB)

    planes = torch.from_numpy(image).permute(2, 0, 1)[None].float()
    actual = augment_hsv(planes, torch.tensor([gains]).float())[0].permute(1, 2, 0)

    error = abs(actual.numpy() - expected)
    assert error.mean() < 0.5
    assert (error > 1.01).mean() < 0.005


def test_batches_depend_on_the_seed_and_not_on_threads_or_batch_size(crowded_images):
    images, threads = crowded_images(128), torch.get_num_threads()
    (whole,) = batches(images, design("imgsz=128", "batch=8").settings, 1)
    (other_seed,) = batches(images, design("imgsz=128", "batch=8").settings, 1, seed=1)
    torch.set_num_threads(1)
    try:
        halves = batches(images, design("imgsz=128", "batch=4").settings, 2)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(whole.images, torch.cat([half.images for half in halves]))
    assert not torch.equal(whole.images, other_seed.images)


def test_draws_keep_to_the_recipes_ranges_and_show_every_image_once():
    draws = draw_epoch(design().settings, 20_000, seed=0, epoch=289)
    assert sorted(draws.tiles[:, 0]) == list(range(20_000))
    ranges = [
        (draws.mosaic_centre, 320, 959),
        (draws.scale, 0.5, 1.5),
        (draws.translation, 256, 384),
    ]
    for gains, jitter in zip(draws.hsv_gains.T, (0.015, 0.7, 0.4), strict=True):
        ranges.append((gains, 1 - jitter, 1 + jitter))
    for values, low, high in ranges:
        assert (values.min(), values.max()) == pytest.approx((low, high), rel=1e-3)
    assert draws.flips.mean(axis=0) == pytest.approx([0.5, 0], abs=0.02)
    assert draws.partners is None


def test_mixup_and_vertical_flips_keep_to_their_chances_and_leave_the_other_draws_alone():
    settings = design("mixup=0.3", "flipud=0.2").settings
    draws, plain = (draw_epoch(one, 20_000, 0, 289) for one in (settings, design().settings))
    ratios = draws.mixup_ratio[draws.mixup_ratio < 1]
    assert len(ratios) / 20_000 == pytest.approx(0.3, abs=0.02)
    assert kstest(ratios, "beta", (32, 32)).pvalue > 0.01
    assert draws.flips[:, 1].mean() == pytest.approx(0.2, abs=0.02)
    assert (draws.flips[:, 0] == plain.flips[:, 0]).all()
    for name in ("tiles", "mosaic_centre", "scale", "translation", "hsv_gains"):
        assert (getattr(draws, name) == getattr(plain, name)).all()
    assert (draw_epoch(settings, 100, 0, epoch=290).mixup_ratio == 1).all()


def test_mosaic_closes_for_the_last_ten_epochs():
    tiles = [draw_epoch(design().settings, 4, 0, epoch).tiles.shape[1] for epoch in range(300)]
    assert tiles == [4] * 290 + [1] * 10
