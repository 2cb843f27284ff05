import numpy as np
import pytest
import torch

from repro.detectors.build import build_detector
from repro.errors import WorkError
from repro.inference.onnx import write_onnx
from repro.models.stock import ultralytics_attribute
from repro.models.yolo import YOLOv8
from tests.support import YOLO_ROWS, design, with_trained_statistics
from tests.users_models import users_model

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


@pytest.mark.parametrize("name", ["yolov8n-p6", "yolov9t", "yolov10n", "yolo12n", "yolo26n"])
def test_ultralytics_finds_our_best_box_with_the_export_of_a_layer_list(name, tmp_path):
    torch.manual_seed(0)
    images, detector = torch.rand(8, 3, 128, 128), build_detector(design(f"config={name}.yaml"), 2)
    with_trained_statistics(detector.network, images)
    write_onnx(detector.network, ["car", "bus"], 128, tmp_path / "model.onnx")
    with torch.no_grad():
        best = detector.predict(images[:1], 1, 1e-5)[0][0]
    best[:4].clamp_(0, 128)
    threads = torch.get_num_threads()
    model = ultralytics_attribute("YOLO")(str(tmp_path / "model.onnx"))
    (result,) = model.predict(images[:1], conf=1e-5, device="cpu")
    torch.set_num_threads(threads)
    torch.testing.assert_close(result.boxes.data[0], best, rtol=0.01, atol=1e-4)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        ("return torch.digamma(self.conv(x).exp())", "digamma"),
        ("y = self.conv(x); return y if y.mean() > 0 else -y", "data-dependent"),
    ],
)
def test_what_onnx_cannot_hold_is_named_in_a_line(forward, cause, tmp_path, capfd):
    keys = users_model(tmp_path, forward=forward)
    with pytest.raises(WorkError, match=cause):
        write_onnx(build_detector(design(*keys), 2).network, ["a", "b"], 64, tmp_path / "m.onnx")
    assert capfd.readouterr() == ("", "")


def test_an_export_names_none_of_the_users_files(tmp_path):
    keys = users_model(tmp_path, forward="return torch.fft.fft2(self.conv(x)).real")
    write_onnx(build_detector(design(*keys), 2).network, ["a", "b"], 64, tmp_path / "m.onnx")
    assert b".py" not in (tmp_path / "m.onnx").read_bytes()
