"""A YOLO network that runs a layer list, with ultralytics' state-dict names."""

from typing import Any, NamedTuple, Self

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from repro.models.yolo import YoloNetwork
from repro.recipes.layer_list import Layer

BACKBONE_LAYERS = 5  # the numbers that a whole backbone takes up: one for each of P1 to P5


class BuiltLayer(NamedTuple):
    """How one layer was built."""

    number: int  # by which later layers take its output
    inputs: int | list[int]  # as numbers; -1 is the image
    repeats: int  # after scaling by depth
    arguments: str  # all that its module was given
    layer: Layer
    is_backbone: bool  # its maps take its number and those before it

    def place(self, path: str) -> str:
        return self.layer.place(path, self.number)


class LayerNetwork(YoloNetwork):
    def __init__(self, layers: list[nn.Module], built: list[BuiltLayer]) -> None:
        super().__init__()
        self.model, self.built = nn.Sequential(*layers), built
        # An output is dropped after the last layer that reads it.
        last_reader = {
            number: index
            for index, layer in enumerate(built)
            for number in tree_leaves(layer.inputs)
        }
        self._last_read_by = [
            [number for number, reader in last_reader.items() if reader == index]
            for index in range(len(built))
        ]

    @property
    def head(self) -> Any:
        return self.model[-1]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.head.training = True  # so that it gives its raw output. Its own layers follow `mode`
        return self

    def features(self, images: Tensor) -> list[Tensor]:
        outputs: dict[int, Any] = {-1: images}
        for module, layer, spent in zip(self.model, self.built, self._last_read_by, strict=True):
            inputs = gather_inputs(outputs, layer.inputs)
            if layer is self.built[-1]:
                break
            store_output(outputs, layer, module(inputs))
            for number in spent:
                del outputs[number]
        return as_list(inputs)


def shape_text(maps: Any) -> str:
    """Such as 64×80×80, without the batch. Several maps are in brackets."""
    if isinstance(maps, Tensor):
        return "×".join(map(str, maps.shape[1:]))
    if isinstance(maps, list | tuple):
        return f"[{', '.join(map(shape_text, maps))}]"
    return type(maps).__name__


def gather_inputs(outputs: dict[int, Any], sources: int | list[int]) -> Any:
    return outputs[sources] if isinstance(sources, int) else [outputs[source] for source in sources]


def store_output(outputs: dict[int, Any], layer: BuiltLayer, output: Any) -> None:
    if layer.is_backbone:
        for back, x in enumerate(reversed(as_list(output)[-BACKBONE_LAYERS:])):
            outputs[layer.number - back] = x
    else:
        outputs[layer.number] = output


def as_list(maps: Any) -> list[Tensor]:
    return list(maps) if isinstance(maps, list | tuple) else [maps]
