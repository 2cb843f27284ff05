"""One training step: the backward pass, gradient accumulation, the optimizer and the EMA."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from repro.augment.batch import Batch
from repro.detectors.base import Detector, LossTerms, autocast_loss, total_loss
from repro.devices.tuning import move_module
from repro.training.checkpoint import EMA_PREFIX
from repro.training.diagnosis import diagnose
from repro.training.schedule import Hyperparameters, Schedule

MAX_GRAD_NORM = 10.0
EMA_DECAY = 0.9999
EMA_TAU = 2000  # updates: the time constant with which the decay ramps up from 0
_NORM_LAYERS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
_ADAMS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
_COUNTERS = ("steps", "updates", "steps_since_update")

_Slot = tuple[dict[str, Any], str]  # a module's parameters or buffers, and a name among them


class Learner:
    """A detector with its optimizer, EMA and AMP loss scaler.

    `steps` counts batches, and `updates` counts optimizer steps.
    """

    def __init__(self, detector: Detector, schedule: Schedule, device: torch.device) -> None:
        self.schedule, self.device = schedule, device
        self.amp_configured = schedule.settings.amp and device.type == "cuda"
        self.amp = self.amp_configured  # turned off to redo an epoch that overflowed
        self.detector = move_module(detector, device, self.amp).train()
        self.ema = deepcopy(detector).eval().requires_grad_(False)
        self.optimizer = _build_optimizer(detector, schedule)
        self.steps = self.updates = self.steps_since_update = 0
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.amp)
        self._disabled_scaler = torch.amp.GradScaler(device.type, enabled=False)
        self._parameters: list[Tensor] = []
        for group in self.optimizer.param_groups:
            self._parameters += group["params"]
        self._ema_slots, self._detector_slots = _float_slots(self.ema), _float_slots(detector)
        for parameter in self._parameters:  # allocated once, since a CUDA graph adds into them
            parameter.grad = torch.zeros_like(parameter)

    @property
    def scaler(self) -> torch.amp.GradScaler:
        return self._scaler if self.amp else self._disabled_scaler

    def step(self, batch: Batch) -> LossTerms:
        """Train on a batch eagerly, and return its loss terms."""
        return self.step_with(lambda: self._backward(batch))

    def step_with(self, backward: Callable[[], LossTerms]) -> LossTerms:
        """As `step`, given a `backward` that adds a batch's scaled gradient to each `.grad`."""
        if self.steps % self.schedule.steps_per_epoch == 0:
            self._zero_grads()  # at the start of each epoch, as ultralytics 8.0 does
            self.detector.begin_epoch(self.steps // self.schedule.steps_per_epoch)
        terms = backward()
        hyperparameters = self.schedule.at(self.steps)
        self.steps += 1
        self.steps_since_update += 1
        if self.steps_since_update >= hyperparameters.accumulate:
            self._update(hyperparameters)
        return terms

    def _backward(self, batch: Batch) -> LossTerms:
        targets = self.detector.targets(batch.labels, batch.images)
        terms = autocast_loss(self.detector, batch.images, targets, self.amp)
        total = total_loss(terms)
        # Diagnose before NaN reaches the weights. Under AMP, `LossLog` checks a step later instead,
        # to avoid a GPU sync.
        if not self.amp and not total.isfinite():
            raise diagnose(self.detector, batch, terms)
        self.scaler.scale(total * self.detector.loss_weight(len(batch.images))).backward()
        return {name: term.detach() for name, term in terms.items()}

    def _update(self, hyperparameters: Hyperparameters) -> None:
        group_lrs = (hyperparameters.lr, hyperparameters.lr, hyperparameters.bias_lr)
        for group, lr in zip(self.optimizer.param_groups, group_lrs, strict=True):
            group["lr"] = lr
            if "momentum" in group:
                group["momentum"] = hyperparameters.momentum
        self.scaler.unscale_(self.optimizer)
        batches_this_epoch = (self.steps - 1) % self.schedule.steps_per_epoch + 1
        accumulated = min(self.steps_since_update, batches_this_epoch)
        if self.detector.reduction == "mean" and accumulated > 1:
            torch._foreach_div_(self._grads(), accumulated)
        nn.utils.clip_grad_norm_(self._parameters, MAX_GRAD_NORM, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._zero_grads()
        self.steps_since_update = 0
        self.updates += 1
        decay = EMA_DECAY * (1 - math.exp(-self.updates / EMA_TAU))
        with torch.no_grad():
            torch._foreach_lerp_(_held(self._ema_slots), _held(self._detector_slots), 1 - decay)

    def _zero_grads(self) -> None:
        torch._foreach_zero_(self._grads())

    def _grads(self) -> list[Tensor]:
        return [parameter.grad for parameter in self._parameters if parameter.grad is not None]

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors that a resumed run needs. Copy into them to restore."""
        tensors = self.detector.state_dict(prefix="detector.")
        tensors |= self.ema.state_dict(prefix=EMA_PREFIX)
        for index, parameter in enumerate(self._parameters):
            for key, tensor in self.optimizer.state[parameter].items():
                tensors[f"optimizer.{index}.{key}"] = tensor
        return tensors

    def counters(self) -> dict[str, Any]:
        """The step counts and the loss scaler's state, as JSON."""
        counts = {name: getattr(self, name) for name in _COUNTERS}
        return counts | {"scaler": self._scaler.state_dict()}

    def load_counters(self, counters: dict[str, Any]) -> None:
        for name in _COUNTERS:
            setattr(self, name, counters[name])
        # A fresh scaler, since an error may have stopped the old one in the middle of an update.
        self._scaler = torch.amp.GradScaler(self.device.type, enabled=self._scaler.is_enabled())
        if counters["scaler"]:  # a run that began on a CPU has none
            self._scaler.load_state_dict(counters["scaler"])


def _build_optimizer(detector: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    """Three parameter groups: weights, norm scales and biases. Only weights get weight decay."""
    weights, norms, biases = [], [], []
    seen: set[Tensor] = set()  # two modules may share a parameter
    for module in detector.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if not parameter.requires_grad or parameter in seen:
                continue
            seen.add(parameter)
            if "bias" in name:
                biases.append(parameter)
            elif isinstance(module, _NORM_LAYERS):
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
    if kind in _ADAMS:  # by default, AdamW would decay the norms and biases too
        optimizer = _ADAMS[kind](groups, betas=(momentum, 0.999), weight_decay=0, fused=True)
    else:
        optimizer = torch.optim.SGD(
            groups, momentum=momentum, nesterov=kind == "nesterov", fused=True
        )
    # Create the state now, so that it exists even if the scaler skips the first update.
    # Zeros give the same first update as no state.
    for parameter in (*weights, *norms, *biases):
        state = optimizer.state[parameter]
        if kind in _ADAMS:
            state["exp_avg"] = torch.zeros_like(parameter)
            state["exp_avg_sq"] = torch.zeros_like(parameter)
            state["step"] = parameter.new_zeros(())
        else:
            state["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _float_slots(root: nn.Module) -> list[_Slot]:
    """Where the tensors that the EMA averages are kept, with a shared one listed once.

    They are looked up at each update, since a user's module may assign its buffer anew.
    """
    slots: dict[Tensor, _Slot] = {}
    for module in root.modules():
        for holder in (module._parameters, module._buffers):
            for name, tensor in holder.items():
                is_saved = name not in module._non_persistent_buffers_set
                if tensor is not None and tensor.is_floating_point() and is_saved:
                    slots.setdefault(tensor, (holder, name))
    return list(slots.values())


def _held(slots: list[_Slot]) -> list[Tensor]:
    return [holder[name] for holder, name in slots]
