"""Converting and caching a dataset, in a process of its own: `-m … FOLDER IMGSZ`."""

import sys
from pathlib import Path

from repro.data import custom
from repro.data.cache import scaled_images
from repro.workspace import workspace

if __name__ == "__main__":
    dataset = custom.add(workspace(), "timed", Path(sys.argv[1]))
    for name in ("train", "val"):
        scaled_images(dataset.split(name), int(sys.argv[2]), dataset.cache_folder)
