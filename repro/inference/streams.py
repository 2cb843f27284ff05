"""Predicting in two streams on a CPU.

A small network's layers are too short to share out well between threads, and resizing and NMS
hardly share at all. So two copies of a predictor each take half the images and threads.
"""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import torch

from repro.arrays import Array
from repro.devices.cpu.conv_silu import fuse_conv_silu
from repro.inference.predictor import Predictor


class TwoStreams:
    def __init__(self, predictor: Predictor) -> None:
        threads = torch.get_num_threads()
        fuse_conv_silu(predictor.detector)
        self._first, self._second = predictor, deepcopy(predictor)  # a module may keep state
        # Torch's number of threads is each calling thread's own.
        self._pool = ThreadPoolExecutor(
            2, initializer=torch.set_num_threads, initargs=(threads // 2,)
        )

    @staticmethod
    def suits(device: torch.device) -> bool:
        return device.type == "cpu" and torch.get_num_threads() > 1

    def __call__(self, images: list[Array]) -> list[Array]:
        """As `Predictor.on_images`."""
        if not (half := len(images) // 2):
            return self._first.on_images(images)
        first = self._pool.submit(self._first.on_images, images[:half])
        second = self._pool.submit(self._second.on_images, images[half:])
        return first.result() + second.result()
