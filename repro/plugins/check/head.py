"""Checking that our decoding of a user's head gives what its author's own would."""

from copy import deepcopy
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from repro.detectors.build import noise_images
from repro.errors import InputError
from repro.models.heads import Logits, head_forward, run_head
from repro.models.layer_network import LayerNetwork
from repro.models.stock import Detect
from repro.progress import notice_once

_STOCK_INFERENCE = Detect._inference
_BOX_TOLERANCE = 0.1  # pixels
_SCORE_TOLERANCE = 0.01  # relative, since a fresh head's scores are all near 0


@torch.no_grad()
def check_head_decoding(
    network: LayerNetwork, path: str, size: tuple[int, int] = (256, 320)
) -> None:
    """Refuse a head whose eval `forward` disagrees with `network(images)`.

    We decode a head's training output ourselves, so would miss whatever it does only in eval mode.
    `path` is the YAML or the checkpoint, for the message. The network is left as it is.
    """
    network = deepcopy(network).eval()
    device = next(network.parameters()).device
    images = noise_images(1, network.padded_size(*size)).to(device)
    torch.manual_seed(0)  # for layers that are random even in eval mode
    branches = [_decoded(network, logits, images) for logits in network.branches(images)]
    torch.manual_seed(0)
    theirs = _own_prediction(network.head, network.features(images))
    place = network.built[-1].place(path)
    if theirs is None or theirs.shape[:2] != branches[0].shape[:2]:
        _refuse_a_random_head(network, images, place)
        if not network.end2end:  # whose own output is its top boxes
            notice_once(
                f"{place} has no eval mode that runs here. repro decodes its training output as "
                "Detect does, and cannot check that against it."
            )
        return
    # A head with two branches may decode either one.
    differences = [_difference(theirs, ours) for ours in branches]
    if not all(differences):
        return
    raise InputError(
        f"{place} predicts otherwise in eval mode than its training output "
        f"says: it gives {differences[-1]}. repro decodes the training output as Detect does, so "
        "its scores would not be this head's. Make the head compute the same in both modes."
    )


def _refuse_a_random_head(network: LayerNetwork, images: Tensor, place: str) -> None:
    """Such as one with `F.dropout(x, training=self.training)`, since its own flag stays set."""
    features = network.features(images)
    first, second = (run_head(network.head, deepcopy(features)).branches[-1] for _ in range(2))
    if not all(map(torch.allclose, first, second)):
        raise InputError(
            f"{place} is random when its own `training` is set, as it is for repro to get its raw "
            "output. Use a module such as nn.Dropout, which is turned off for prediction."
        )


def _decoded(network: LayerNetwork, logits: Logits, images: Tensor) -> Tensor:
    """What `network(images)` would give if this were the branch that predicts."""
    with patch.object(network, "logits", return_value=logits):
        return network(images)


def _own_prediction(head: Any, features: list[Tensor]) -> Tensor | None:
    """None if the head has no eval path that runs and gives one tensor of predictions."""
    head.stride = head.stride.to(features[0].device)
    try:
        with patch.object(Detect, "_inference", _inference_of_either_form):
            output = head_forward(head.eval())(features)
    except Exception:  # such as one written for the helpers of another release of ultralytics
        return None
    finally:
        head.training = True
    if isinstance(output, dict):
        output = output.get("one2one")
    if isinstance(output, list | tuple) and output:
        output = output[0]
    return output.float() if isinstance(output, Tensor) and output.ndim == 3 else None


def _inference_of_either_form(head: Any, output: Any) -> Tensor:
    """Before 8.4, `Detect._inference` took a list of maps."""
    if not isinstance(output, dict):
        both = torch.cat([x.flatten(2) for x in output], dim=2)
        output = {"boxes": both[:, : -head.nc], "scores": both[:, -head.nc :], "feats": output}
    return _STOCK_INFERENCE(head, output)


def _difference(theirs: Tensor, ours: Tensor) -> str | None:
    if theirs.shape != ours.shape:
        return f"{theirs.shape[2]:,} anchors, where training has {ours.shape[2]:,}"
    errors = (theirs - ours).abs()
    if not torch.allclose(theirs[:, :4], ours[:, :4], rtol=1e-3, atol=_BOX_TOLERANCE):
        return f"boxes that differ by up to {errors[:, :4].max():.3g} pixels"
    if not torch.allclose(theirs[:, 4:], ours[:, 4:], rtol=_SCORE_TOLERANCE, atol=1e-7):
        return f"scores that differ by up to {errors[:, 4:].max():.3g}"
    return None
