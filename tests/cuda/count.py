"""Counts on the simulated GPU: `python -m tests.cuda.count memory|launches RECIPE...`.

It uses the recipes' datasets in the workspace, and each distinct network once.
"""

import sys

import numpy as np

from repro.augment.draws import draw_epoch
from repro.data.cache import scaled_images
from repro.data.library import open_dataset
from repro.recipes import catalog
from repro.recipes.run_spec import specify
from repro.training.loss_log import LossLog
from repro.training.trainer import Trainer
from repro.workspace import workspace
from tests.cuda.card import CUDA
from tests.cuda.driver import simulated_cuda


def memory(trainer, card):
    """An eager step with the most crowded image in it, and a full batch of validation."""
    trainer.train.resident = trainer.val.resident = None
    draws = trainer.stepper.example_draws[0]
    draws.tiles[0] = np.bincount(trainer.train.images.split.image).argmax()
    peaks = {}
    parts = {"step": lambda: trainer.stepper.step(draws), "val": trainer.validate}
    for part, work in parts.items():
        card.peak = card.used
        work()
        peaks[part] = round(card.peak / 1e9, 2)
    return peaks | {"dry run says": round(trainer.memory_need.total / 1e9, 2)}


def launches(trainer, card):
    """Kernel launches and syncs for four batches after warmup. The last steps the optimizer."""
    counts, batch = {}, trainer.settings.batch
    draws = draw_epoch(trainer.settings, trainer.num_images, seed=0, epoch=3)
    for where in ("resident", "on the host"):
        trainer.stepper.capture(steps_left=0)
        trainer.learner.steps = trainer.schedule.warmup_steps + 1
        log = LossLog(CUDA)
        for start in range(0, 4 * batch, batch):
            card.launches.clear()
            card.waits.clear()
            log.add(trainer.stepper.step(draws[start : start + batch]))
            counts.setdefault(where, []).append((card.launches.total(), dict(card.waits)))
        trainer.train.resident = trainer.stepper.graph = None
    return counts


def main(count, *names):
    seen = set()
    for recipe in catalog.find(list(names)).values():
        dataset = open_dataset(workspace(), recipe.dataset)
        for row in recipe.rows:
            spec = specify(recipe.design(row), data="", seed=0)
            imgsz = spec.settings.imgsz
            key = (spec.model, imgsz, spec.settings.batch)
            if key in seen:
                continue
            seen.add(key)
            splits = dataset.split(dataset.index.train), dataset.split(dataset.index.val).sample(64)
            images = [scaled_images(split, imgsz, dataset.cache_folder) for split in splits]
            with simulated_cuda() as card:
                measure = {"memory": memory, "launches": launches}[count]
                print(row, measure(Trainer(spec, *images, CUDA), card), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
