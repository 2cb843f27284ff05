"""A YOLO network as ONNX, in the layout and with the metadata that ultralytics reads."""

import io
import warnings
from pathlib import Path

import torch
from torch import nn

from repro.errors import InputError, WorkError, require_extra
from repro.files import atomic_file
from repro.inference.reparameterize import reparameterized
from repro.models.yolo import YOLOv8

OPSET = 18


def write_onnx(network: nn.Module, classes: list[str], imgsz: int, out: Path) -> None:
    """Write the fused network, once ONNX Runtime has been seen to give its outputs."""
    if not isinstance(network, YOLOv8):
        raise InputError("only YOLO rows can be exported as ONNX.")
    require_extra("onnx", "onnx", "onnxruntime")
    import onnx
    import onnxruntime

    network = reparameterized(network)
    images = torch.rand(1, 3, imgsz, imgsz, generator=torch.Generator().manual_seed(0))
    expected = network(images)
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about sizes becoming constants, as they should
        torch.onnx.export(
            network,
            (images,),
            buffer,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["output0"],
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    metadata = {
        "task": "detect",
        "head": "Detect",
        "stride": max(network.strides),
        "batch": 1,
        "channels": 3,
        "imgsz": [imgsz, imgsz],
        "names": dict(enumerate(classes)),
        "end2end": False,
    }
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    content = model.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    onnx_output = torch.from_numpy(session.run(None, {"images": images.numpy()})[0])
    error = (onnx_output - expected).abs()
    box_error, score_error = error[:, :4].max(), error[:, 4:].max()
    if not (box_error < 0.5 and score_error < 0.01):
        raise WorkError(
            "ONNX Runtime does not give this network's outputs, so nothing was written."
        )
    with atomic_file(out) as file:
        file.write(content)
