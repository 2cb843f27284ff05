"""A YOLO network as ONNX, in the layout and with the metadata that ultralytics reads."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn

from repro.errors import InputError, WorkError, first_line, require_extra
from repro.files import atomic_file
from repro.inference.reparameterize import reparameterized
from repro.models.yolo import YoloNetwork

OPSET = 18
MAX_DET = 300  # of a network that needs no NMS, as ultralytics exports it


class _TopDetections(nn.Module):
    """(images, MAX_DET, 6): xyxy, score and label, best first."""

    def __init__(self, network: YoloNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        output = self.network(images).transpose(1, 2)
        centre, half_size, scores = output[..., :2], output[..., 2:4] / 2, output[..., 4:]
        xyxy = torch.cat([centre - half_size, centre + half_size], dim=2)
        anchors, classes = map(int, scores.shape[1:])
        top_scores, index = scores.flatten(1).topk(min(MAX_DET, anchors * classes))
        boxes = xyxy.gather(1, (index // classes)[..., None].expand(-1, -1, 4))
        return torch.cat(
            [boxes, top_scores[..., None], (index % classes)[..., None].float()], dim=2
        )


def write_onnx(network: nn.Module, classes: list[str], imgsz: int, out: Path) -> None:
    """Write the fused network, once ONNX Runtime has been seen to give its outputs."""
    if not isinstance(network, YoloNetwork):
        raise InputError("only YOLO rows can be exported as ONNX.")
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    import onnx

    unfused, network = deepcopy(network).eval(), reparameterized(network)
    size = network.padded_size(imgsz, imgsz)
    images = torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))
    content = _exported(network, images)
    # Every anchor is compared, since near ties may order the top detections differently.
    with torch.no_grad():
        error = (_run(content, images) - unfused(images)).abs()
    box_error, score_error = error[:, :4].max(), error[:, 4:].max()
    if not (box_error < 0.5 and score_error < 0.01):
        raise WorkError(
            "ONNX Runtime does not give this network's outputs, so nothing was written."
        )
    if network.end2end:
        content = _exported(_TopDetections(network).eval(), images)
    model = onnx.load_from_string(content)
    metadata = {
        "task": "detect",
        "head": "Detect",
        "stride": network.size_multiple,
        "batch": 1,
        "channels": 3,
        "imgsz": list(size),
        "names": dict(enumerate(classes)),
        "end2end": network.end2end,
    }
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    with atomic_file(out) as file:
        file.write(model.SerializeToString())


def _exported(network: nn.Module, images: Tensor) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    try:
        with _quietly():
            program = torch.onnx.export(
                network,
                (images,),
                input_names=["images"],
                output_names=["output0"],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except RuntimeError as error:  # a user's module may branch on a tensor, or use a rare operator
        cause = first_line(error.__cause__ or error)
        raise WorkError(f"torch cannot export this network ({cause})") from None
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # its stack traces hold the user's paths
    return program.model_proto.SerializeToString()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of what does not concern us, and prints the whole graph on a failure."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _run(content: bytes, images: Tensor) -> Tensor:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {"images": images.numpy()})[0])
