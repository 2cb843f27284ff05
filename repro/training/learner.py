"""One step of learning: the gradient, the optimizer, and the EMA of the weights."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from repro.augment.batch import Batch
from repro.detectors.base import Detector, LossTerms, autocast_loss, total_loss
from repro.devices.tuning import move_module
from repro.training.diagnosis import diagnose
from repro.training.schedule import Hyperparameters, Schedule

GRADIENT_CLIP = 10.0
_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
_COUNTERS = ("steps", "updates", "steps_since_update")


class Learner:
    """A detector, and all that changes as it learns."""

    def __init__(self, detector: Detector, schedule: Schedule, device: torch.device) -> None:
        self.schedule, self.device = schedule, device
        self.amp = schedule.settings.amp and device.type == "cuda"  # may be turned off for a while
        self.detector = move_module(detector, device, self.amp).train()
        self.ema = deepcopy(detector).eval().requires_grad_(False)
        self.optimizer = _optimizer(detector, schedule)
        self.steps = self.updates = self.steps_since_update = 0
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.amp)
        self._no_scaler = torch.amp.GradScaler(device.type, enabled=False)
        self._parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        self._floats = [_floats(self.ema), _floats(detector)]
        for parameter in self._parameters:  # made once: a CUDA graph adds to these very tensors
            parameter.grad = torch.zeros_like(parameter)

    @property
    def scaler(self) -> torch.amp.GradScaler:
        return self._scaler if self.amp else self._no_scaler

    def step(self, batch: Batch) -> LossTerms:
        """Learn from a batch eagerly, and return the terms of its loss."""
        return self.step_with(lambda: self._backward(batch))

    def step_with(self, backward: Callable[[], LossTerms]) -> LossTerms:
        """The same, given a call that adds a batch's scaled gradient to the parameters' own."""
        if self.steps % self.schedule.steps_per_epoch == 0:
            self._zero_gradients()  # as in 8.0, no gradient outlives its epoch
        terms = backward()
        pace = self.schedule.at(self.steps)
        self.steps += 1
        self.steps_since_update += 1
        if self.steps_since_update >= pace.accumulate:
            self._update(pace)
        return terms

    def _backward(self, batch: Batch) -> LossTerms:
        targets = self.detector.targets(batch.labels, batch.images)
        terms = autocast_loss(self.detector, batch.images, targets, self.amp)
        total = total_loss(terms)
        # Before the weights are spoilt. A float16 overflow is found a step later, with no wait.
        if not self.amp and not total.isfinite():
            raise diagnose(self.detector, batch, terms)
        self.scaler.scale(total * self.detector.loss_weight(len(batch.images))).backward()
        return {name: term.detach() for name, term in terms.items()}

    def _update(self, pace: Hyperparameters) -> None:
        rates = (pace.lr, pace.lr, pace.bias_lr)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
            if "momentum" in group:
                group["momentum"] = pace.momentum
        self.scaler.unscale_(self.optimizer)
        batches_this_epoch = (self.steps - 1) % self.schedule.steps_per_epoch + 1
        accumulated = min(self.steps_since_update, batches_this_epoch)
        if self.detector.reduction == "mean" and accumulated > 1:
            torch._foreach_div_(self._gradients(), accumulated)
        nn.utils.clip_grad_norm_(self._parameters, GRADIENT_CLIP, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._zero_gradients()
        self.steps_since_update = 0
        self.updates += 1
        decay = 0.9999 * (1 - math.exp(-self.updates / 2000))
        torch._foreach_lerp_(self._floats[0], self._floats[1], 1 - decay)

    def _zero_gradients(self) -> None:
        torch._foreach_zero_(self._gradients())

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self._parameters if parameter.grad is not None]

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors that a resumed run needs. Copy into them to restore."""
        states = enumerate(self.optimizer.state[parameter] for parameter in self._parameters)
        parts = {
            "detector": self.detector.state_dict(),
            "average": self.ema.state_dict(),
            "optimizer": {f"{index}.{key}": state[key] for index, state in states for key in state},
        }
        return {f"{part}.{key}": value for part in parts for key, value in parts[part].items()}

    def counters(self) -> dict[str, Any]:
        """The rest of what a resumed run needs, as JSON."""
        counts = {name: getattr(self, name) for name in _COUNTERS}
        return counts | {"scaler": self._scaler.state_dict()}

    def load_counters(self, counters: dict[str, Any]) -> None:
        for name in _COUNTERS:
            setattr(self, name, counters[name])
        # A new one, in case the old was stopped in the middle of an update.
        self._scaler = torch.amp.GradScaler(self.device.type, enabled=self._scaler.is_enabled())
        if counters["scaler"]:  # a run that began on a CPU has none
            self._scaler.load_state_dict(counters["scaler"])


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
