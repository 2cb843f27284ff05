"""What the checks of a piece and of a whole network both look for, and how they say it."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from repro.devices.layout import is_layout_error
from repro.devices.tuning import Module
from repro.models.tensors import tensors_in
from repro.recipes.run_spec import RunSpec

NOT_FINITE = "gives NaN or infinity."
NOT_FINITE_IN_AMP = (
    "gives NaN or infinity in mixed precision. Do that part in float32, or set amp=false."
)
NOT_SEEDED = (
    "gives other outputs when built again with the same seed. Draw random numbers from torch, and "
    "keep no state in the class or the module."
)
NOT_RESTORED = (
    "gives other outputs after its state is saved and loaded. Keep whatever changes, or is random, "
    "in a parameter or a registered buffer."
)
NOT_FUSED = "gives other outputs once fused."


class CheckError(Exception):
    """The user's code ran without raising, but failed a check."""

    def __init__(self, fault: str, tensor_name: str | None = None) -> None:
        super().__init__(fault)
        self.tensor_name = tensor_name  # if the fault is in one, as the state dict would name it


def require(condition: bool, fault: str, tensor_name: str | None = None) -> None:
    if not condition:
        raise CheckError(fault, tensor_name)


def uses_amp(spec: RunSpec, device: torch.device) -> bool:
    return spec.settings.amp and device.type == "cuda"


def all_finite(tree: Any) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors_in(tree))


def ema_copy(module: Module) -> Module:
    """The copy that training averages into, and validates."""
    for path, child in module.named_modules():
        for name, value in vars(child).items():
            full_name = f"{path}.{name}"
            require(
                all(tensor.is_leaf for tensor in tensors_in(value)),
                f"keeps {full_name}, a tensor computed from a parameter, so it cannot be copied "
                "for the EMA. Wrap the whole expression in nn.Parameter, or compute it in forward.",
                full_name,
            )
    return deepcopy(module).eval()


@contextmanager
def no_new_state(module: nn.Module) -> Iterator[None]:
    """The optimizer and the EMA know only of the tensors that there are when training starts."""
    parameters = {weight for weight in module.parameters() if not nn.parameter.is_lazy(weight)}
    shapes = _buffer_shapes(module)
    yield
    for name, weight in module.named_parameters():
        require(
            weight in parameters,
            f"makes its parameter {name} in forward, so it would never be trained. Make it in "
            "__init__, with a shape that does not depend on the image's size.",
            name,
        )
    if module.training:
        for name, shape in _buffer_shapes(module).items():
            require(
                shape == shapes.get(name),
                f"makes or resizes its buffer {name} in forward, so its state could not be "
                "averaged or loaded. If it is a cache, register it with persistent=False.",
                name,
            )


def advice(error: Exception) -> str:
    """The mend for the errors whose own message does not give it, as a further line."""
    if is_layout_error(error):
        return "\nTensors here may be channels-last. Use reshape, or call contiguous() first."
    if "same device" in str(error) or "should be the same" in str(error):
        return (
            "\nA tensor kept as a plain attribute stays on the CPU: register it with "
            "register_buffer. Give one that is made in forward its input's device and dtype."
        )
    return ""


def _buffer_shapes(module: nn.Module) -> dict[str, torch.Size]:
    saved = module.state_dict(keep_vars=True)
    return {name: buffer.shape for name, buffer in module.named_buffers() if name in saved}
