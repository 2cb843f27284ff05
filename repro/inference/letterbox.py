"""Letterboxing: images centred on grey canvases, and boxes taken back to the original pixels."""

import math

import numpy as np
import torch
from torch import Tensor

from repro.arrays import Array
from repro.boxes import xyxy_to_xywh
from repro.devices.transfer import pinned_buffer
from repro.models.yolo import PAD_VALUE


def letterbox_sizes(sizes: Array, imgsz: int, stride: int = 32) -> Array:
    """Ultralytics' validation canvas, but by each image's own shape and not by its batch's."""
    aspects = sizes / sizes.max(axis=1, keepdims=True)
    return np.ceil(aspects * imgsz / stride + 0.5).astype(np.int64) * stride


def letterbox(
    images: list[Tensor], pads: Array, height: int, width: int, device: torch.device
) -> Tensor:
    """(images, height, width, 3) uint8, given each image's padding at its left and top.

    Images on the host go to the device in one copy.
    """
    shape = (len(images), height, width, 3)
    if images[0].is_cpu:
        canvases = pinned_buffer(math.prod(shape), device).view(shape).fill_(PAD_VALUE)
    else:
        canvases = images[0].new_full(shape, PAD_VALUE)
    for canvas, image, (left, top) in zip(canvases, images, pads.tolist(), strict=True):
        canvas[top : top + image.shape[0], left : left + image.shape[1]] = image
    return canvases.to(device, non_blocking=True)


def undo_letterbox(detections: Array, pad: Array, scaled_size: Array, size: Array) -> Array:
    """Rows of xyxy on the canvas, score and label, to rows of xywh in the original image."""
    points = (detections[:, :4].reshape(-1, 2, 2) - pad) * (size / scaled_size)
    xywh = xyxy_to_xywh(points.clip(0, size).reshape(-1, 4))
    return np.hstack([xywh.round(3), detections[:, 4:]])
