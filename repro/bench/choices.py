"""The parts and networks that `repro bench` can time. No torch here, since `--help` lists them."""

from typing import NamedTuple

from repro.errors import InputError, unknown
from repro.recipes.design import Changes
from repro.recipes.model_files import is_shipped


class Part(NamedTuple):
    function: str  # as `module:name`. It takes a `BenchConfig` and returns a list of `Timing`.
    per_network: bool = False  # if so, the function also takes a network's name
    by_default: bool = True


PARTS = {
    "start-up": Part("repro.bench.processes:start_up"),
    "cache": Part("repro.bench.processes:cache"),
    "augmentation": Part("repro.bench.components:augmentation"),
    "assigner": Part("repro.bench.components:assigner", per_network=True),
    "step": Part("repro.bench.components:step", per_network=True),
    "scoring": Part("repro.bench.components:scoring"),
    "training": Part("repro.bench.processes:training", per_network=True),
    "prediction": Part("repro.bench.processes:prediction"),
    "checkpoint": Part("repro.bench.processes:checkpoint", by_default=False),  # needs --weights
    "table": Part("repro.bench.processes:table", per_network=True, by_default=False),  # slow
}

_PROPOSED = {"neck": "bifpn", "node": "c3ghost", "attention": "se", "pooling": "sppf-lska"}
NETWORKS: dict[str, Changes] = {
    "baseline": {},
    "bifpn-c3ghost": {"model": {"neck": "bifpn", "node": "c3ghost"}},
    "full-p2head": {"model": _PROPOSED | {"p2": "head"}},
    "yolov8s": {"model": {"scale": "s"}, "settings": {"batch": 4}},
}


def network_changes(name: str) -> Changes:
    """One of `NETWORKS`, or a model that ultralytics ships, with or without its `.yaml`."""
    if name in NETWORKS:
        return NETWORKS[name]
    config = f"{name.removesuffix('.yaml')}.yaml"
    if not is_shipped(config):
        hint = "Or a model that ultralytics ships, such as yolo11n.yaml."
        raise InputError(f"{unknown('network', name, NETWORKS)} {hint}")
    return {"model": {"config": config}}
