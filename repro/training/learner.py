"""One step of learning: the gradient, the optimizer, and the moving average of the weights."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from repro.training.batch import Batch
from repro.training.capture import Loss, total_of
from repro.training.detector import Detector
from repro.training.diagnosis import not_finite
from repro.training.machine import channels_last
from repro.training.schedule import Pace, Schedule

GRADIENT_CLIP = 10.0
_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


class Learner:
    """A detector, and all that changes as it learns."""

    def __init__(self, detector: Detector, schedule: Schedule, device: torch.device) -> None:
        self.detector = channels_last(detector.to(device)).train()
        self.average = deepcopy(detector).eval().requires_grad_(False)
        self.schedule, self.device = schedule, device
        self.mixed_precision = schedule.settings.amp and device.type == "cuda"
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.mixed_precision)
        self.optimizer = _optimizer(detector, schedule)
        self.loss = Loss(detector, self.mixed_precision, schedule.settings.batch)
        self.steps = self.updates = self.steps_since_update = 0
        self._parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        self._floats = [_floats(self.average), _floats(detector)]
        self._check: Callable[[], None] = lambda: None

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Learn from a batch, and return the terms of its loss."""
        if self.steps % self.schedule.steps_per_epoch == 0:
            self._zero_gradients()  # as in 8.0, no gradient outlives its epoch
        targets = self.detector.targets(batch.labels, batch.images)
        self.check()
        terms = self.loss(batch.images, targets)
        detached = {name: term.detach().clone() for name, term in terms.items()}
        self._check = self._checker(batch, detached)
        # The scaler keeps a bad step from the weights, so the host can look a step later, and
        # prepare the next batch meanwhile.
        if not self.mixed_precision:
            self.check()
        weight = self.detector.loss_weight(len(batch.images))
        self.scaler.scale(total_of(terms) * weight).backward()
        pace = self.schedule.at(self.steps)
        self.steps += 1
        self.steps_since_update += 1
        if self.steps_since_update >= pace.accumulate:
            self._update(pace)
        return detached

    def check(self) -> None:
        """Stop if the last loss was not finite."""
        check, self._check = self._check, lambda: None
        check()

    def _checker(self, batch: Batch, terms: dict[str, Tensor]) -> Callable[[], None]:
        """It waits only for this loss, and so never leaves the device without work."""
        finite = total_of(terms).isfinite().to("cpu", non_blocking=True)
        arrived = torch.get_device_module(self.device).Event()
        arrived.record()

        def check() -> None:
            arrived.synchronize()
            if not finite:
                raise not_finite(self.detector, batch, terms, self.mixed_precision)

        return check

    def _update(self, pace: Pace) -> None:
        rates = (pace.rate, pace.rate, pace.bias_rate)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
            if "momentum" in group:
                group["momentum"] = pace.momentum
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self._parameters, GRADIENT_CLIP, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._zero_gradients()
        self.steps_since_update = 0
        self.updates += 1
        decay = 0.9999 * (1 - math.exp(-self.updates / 2000))
        torch._foreach_lerp_(self._floats[0], self._floats[1], 1 - decay)

    def _zero_gradients(self) -> None:
        """In place: a captured step writes over its outputs, so they cannot serve as the sums."""
        for parameter in self._parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        torch._foreach_zero_([p.grad for p in self._parameters if p.grad is not None])

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors that a resumed run needs. Copy into them to restore."""
        states = enumerate(self.optimizer.state[parameter] for parameter in self._parameters)
        parts = {
            "detector": self.detector.state_dict(),
            "average": self.average.state_dict(),
            "optimizer": {f"{place}.{key}": own[key] for place, own in states for key in own},
        }
        return {f"{part}.{key}": value for part in parts for key, value in parts[part].items()}


def _optimizer(detector: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    """With no decay on norms and biases, and with its state made at once."""
    weights, norms, biases = [], [], []
    for module in detector.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if not parameter.requires_grad:
                continue
            if "bias" in name:
                biases.append(parameter)
            elif isinstance(module, _NORMS):
                norms.append(parameter)
            else:
                weights.append(parameter)
    groups: list[dict[str, Any]] = [
        {"params": weights, "weight_decay": schedule.weight_decay},
        {"params": norms},
        {"params": biases},
    ]
    kind, momentum = schedule.settings.optimizer, schedule.settings.momentum
    optimizer: torch.optim.Optimizer
    if kind == "adam":
        optimizer = torch.optim.Adam(groups, betas=(momentum, 0.999), fused=True)
    else:
        optimizer = torch.optim.SGD(
            groups, momentum=momentum, nesterov=kind == "nesterov", fused=True
        )
    # Zeros give the same first update as no state, and are safe if the scaler skips that update.
    for parameter in (*weights, *norms, *biases):
        names = ("exp_avg", "exp_avg_sq") if kind == "adam" else ("momentum_buffer",)
        optimizer.state[parameter] = {name: torch.zeros_like(parameter) for name in names}
        if kind == "adam":
            optimizer.state[parameter]["step"] = parameter.new_zeros(())
    return optimizer


def _floats(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
