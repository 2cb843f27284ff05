import pickle
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

from repro.detectors.build import build_detector
from repro.errors import InputError
from repro.models.stock_names import from_ultralytics
from repro.training import pretrained
from tests.oracle import ultralytics_network
from tests.support import design


def load_pretrained(init, home, *changes, classes=10):
    spec = design(f"init={init}", *changes)
    network = build_detector(spec, classes).network
    return network, pretrained.load_weights(network, pretrained.pretrained_weights(home, spec))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """The path and state dict of a model as ultralytics saves it: pickled whole, in float16."""
    path, stock = tmp_path_factory.mktemp("stock") / "best.pt", ultralytics_network().half()
    torch.save({"model": None, "ema": stock, "train_args": {"data": Path("x")}}, path)
    return path, from_ultralytics(stock.float().state_dict())


def test_a_stock_checkpoint_loads_whole(checkpoint, home):
    network, share = load_pretrained(checkpoint[0], home)
    assert share == 1
    torch.testing.assert_close(network.state_dict(), checkpoint[1])


def test_a_changed_neck_reports_the_share_that_was_loaded(checkpoint, home):
    assert 0.7 < load_pretrained(checkpoint[0], home, "neck=bifpn")[1] < 0.9


def test_stock_weights_are_fetched_by_name_once(checkpoint, home, server, monkeypatch):
    server.files["/yolov8n.pt"] = checkpoint[0].read_bytes()
    monkeypatch.setattr(pretrained, "STOCK_RELEASE", server.url)
    assert [load_pretrained("yolov8n.pt", home)[1] for _ in range(2)] == [1, 1]
    assert len(server.requests) == 1


@pytest.mark.parametrize("name", ["centernet", "retinanet"])
def test_a_resnet_from_a_local_file_gives_timms_features(name, home):
    resnet = timm.create_model("resnet18", zero_init_last=False).eval()
    save_file(resnet.state_dict(), home / "resnet.safetensors")
    network, share = load_pretrained(
        "resnet.safetensors", home, f"detector={name}", "backbone=resnet18", "slim=true"
    )
    backbone = getattr(network.backbone, "body", network.backbone).eval()
    images = torch.rand(1, 3, 64, 64)
    expected = resnet.forward_features((images - backbone.mean) / backbone.std)
    assert share > 0.9
    torch.testing.assert_close(backbone(images)[-1], expected)


def test_code_in_a_checkpoint_never_runs(home):
    class Touch:
        def __reduce__(self):
            return Path.touch, (home / "touched",)

    torch.save({"model": Touch()}, home / "zipped.pt")
    (home / "bare.pt").write_bytes(pickle.dumps(Touch()))
    for name in ("zipped.pt", "bare.pt"):
        with pytest.raises(InputError, match="init: "):
            load_pretrained(name, home)
    assert not (home / "touched").exists()


def test_a_run_follows_the_content_of_its_weights_and_not_their_path(home):
    for name, content in {"a.pt": b"1", "b.pt": b"1", "c.pt": b"2"}.items():
        (home / name).write_bytes(content)
    first, moved, other = (design(f"init={name}.pt").id for name in "abc")
    assert first == moved != other != design().id
