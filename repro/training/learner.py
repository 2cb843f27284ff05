"""One step of learning: the gradient, the optimizer, and the moving average of the weights."""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn

from repro.training.batch import Batch
from repro.training.detector import Detector
from repro.training.diagnosis import not_finite
from repro.training.schedule import Pace, Schedule

GRADIENT_CLIP = 10.0
_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


class Learner:
    """A detector, and all that changes as it learns."""

    def __init__(self, detector: Detector, schedule: Schedule, device: torch.device) -> None:
        self.detector = detector.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average = deepcopy(detector).eval().requires_grad_(False)
        self.schedule, self.device = schedule, device
        self.mixed_precision = schedule.settings.amp and device.type == "cuda"
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.mixed_precision)
        self.optimizer = _optimizer(detector, schedule)
        self._parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        self._floats = [_floats(self.average), _floats(detector)]
        self.steps = self.updates = self.steps_since_update = 0

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Learn from a batch, and return the terms of its loss."""
        if self.steps % self.schedule.steps_per_epoch == 0:
            self.optimizer.zero_grad()  # as in 8.0, no gradient outlives its epoch
        targets = self.detector.targets(batch.labels, batch.images)
        with torch.autocast(self.device.type, enabled=self.mixed_precision):
            terms = self.detector.loss(batch.images, targets)
        total = torch.stack(list(terms.values())).sum()
        if not total.isfinite():
            raise not_finite(self.detector, batch, terms, self.mixed_precision)
        self.scaler.scale(total * self.detector.loss_weight(len(batch.images))).backward()
        pace = self.schedule.at(self.steps)
        self.steps += 1
        self.steps_since_update += 1
        if self.steps_since_update >= pace.accumulate:
            self._update(pace)
        return {name: term.detach() for name, term in terms.items()}

    def _update(self, pace: Pace) -> None:
        rates = (pace.rate, pace.rate, pace.bias_rate)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group.update(lr=rate, momentum=pace.momentum)
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self._parameters, GRADIENT_CLIP, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.steps_since_update = 0
        self.updates += 1
        decay = 0.9999 * (1 - math.exp(-self.updates / 2000))
        torch._foreach_lerp_(self._floats[0], self._floats[1], 1 - decay)

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors that a resumed run needs. Copy into them to restore."""
        state = self.optimizer.state
        momenta = {str(i): state[p]["momentum_buffer"] for i, p in enumerate(self._parameters)}
        parts = {
            "detector": self.detector.state_dict(),
            "average": self.average.state_dict(),
            "momentum": momenta,
        }
        return {f"{part}.{key}": value for part in parts for key, value in parts[part].items()}


def _optimizer(detector: nn.Module, schedule: Schedule) -> torch.optim.SGD:
    """Nesterov SGD, with no decay on norms and biases."""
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
    groups = [
        {"params": weights, "weight_decay": schedule.weight_decay},
        {"params": norms},
        {"params": biases},
    ]
    optimizer = torch.optim.SGD(groups, momentum=schedule.settings.momentum, nesterov=True, fused=True)
    # Zeros give the same first update as no buffer, and are safe if the scaler skips that update.
    for parameter in (*weights, *norms, *biases):
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _floats(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
