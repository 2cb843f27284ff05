"""Small runs on the simulated GPU."""

import torch

from repro.data.cache import scaled_images
from repro.detectors.yolo import YoloDetector
from repro.devices.transfer import StaticTensors
from repro.training.trainer import Trainer
from tests.cuda.card import CUDA
from tests.support import design, write

_PLUGIN = """import random, numpy, torch
from torch import nn
total, notes, generator = 0, dict(calls=0), random.Random(0)
class Tally:
    calls = 0
    @classmethod
    def add(cls):
        cls.calls += 1
def counter(calls=0):
    def count():
        nonlocal calls
        calls += 1
    return count
class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.calls, self.log, self.count, self.on_cpu = 0, [], counter(), torch.zeros(())
        self.register_buffer("level", torch.ones(()))
    def forward(self, x):
        global total
        {}
"""


def small_trainer(smoke, *changes, images=8, **options):
    """Two batches to an epoch, by default. What it reports is kept in `.messages`."""
    spec = design("imgsz=64", "batch=4", "nominal_batch=4", *changes)
    messages = []
    train, val = (
        scaled_images(smoke.split(name).sample(count), spec.settings.imgsz, smoke.cache_folder)
        for name, count in (("train", images), ("val", 4))
    )
    trainer = Trainer(spec, train, val, CUDA, report=messages.append, **options)
    trainer.messages = messages
    if "step" not in options:  # `auto` times a step, and would compile on a busy machine
        trainer.stepper._should_compile = lambda *_: False
    trainer.learner._scaler._init_scale = 8.0  # or else the first ten updates are skipped
    if isinstance(trainer.learner.detector, YoloDetector):
        for branch in trainer.learner.detector.network.head.cv2:  # small boxes, which get weight
            if len(branch[-1].bias) == 64:  # YOLO26's, with no DFL, start small
                branch[-1].bias.detach().copy_(-torch.arange(16.0).repeat(4))
    return trainer


def padded_targets(detector, labels, images, rows=1024):
    """A batch's targets, padded to `rows` as a CUDA graph's are."""
    count, _, height, width = images.shape
    padding = detector.padding(rows, count, height, width)
    static = StaticTensors(padding, images.device)
    static.fill(detector.host_targets(labels, height, width))
    return type(padding)(*static.tensors)


def attention(folder, forward):
    """The setting for a plug-in block whose `forward` is this line."""
    return f"attention={write(folder / 'block.py', _PLUGIN.format(forward))}:Block"


def assert_same_state(first, second):
    """Bit for bit: the weights, their EMA, the statistics and the optimizer's state."""
    first_state, second_state = first.snapshot(), second.snapshot()
    torch.testing.assert_close(first_state.tensors, second_state.tensors, atol=0, rtol=0)
    assert first_state.notes["updates"] == second_state.notes["updates"] > 0
