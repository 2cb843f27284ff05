import numpy as np
import pytest
import torch

from repro.inference.onnx import write_onnx
from repro.models.stock import ultralytics_attribute
from repro.models.yolo import YOLOv8
from tests.support import YOLO_ROWS, with_trained_statistics

onnxruntime = pytest.importorskip("onnxruntime")


def exported(spec, path):
    torch.manual_seed(0)
    images = torch.rand(8, 3, 96, 96)
    network = with_trained_statistics(YOLOv8(spec, 2), images)
    write_onnx(network, ["car", "it's"], 96, path)
    with torch.no_grad():
        return images[:1], network(images[:1])


@pytest.mark.parametrize("row", YOLO_ROWS)
def test_onnx_runtime_gives_the_outputs_of_every_row(row, tmp_path):
    image, expected = exported(YOLO_ROWS[row], tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(
        tmp_path / "model.onnx", providers=["CPUExecutionProvider"]
    )
    output = session.run(None, {"images": image.numpy()})[0]
    np.testing.assert_allclose(output[:, :4], expected[:, :4], atol=0.1)
    np.testing.assert_allclose(output[:, 4:], expected[:, 4:], rtol=0.01)


def test_ultralytics_predicts_with_an_export(tmp_path):
    image, expected = exported(YOLO_ROWS["full-p2head"], tmp_path / "model.onnx")
    threads = torch.get_num_threads()
    (result,) = ultralytics_attribute("YOLO")(str(tmp_path / "model.onnx")).predict(
        image, conf=1e-5, device="cpu"
    )
    torch.set_num_threads(threads)
    assert result.names == {0: "car", 1: "it's"}
    assert result.boxes.conf[0].item() == pytest.approx(expected[0, 4:].max().item(), rel=0.01)
