import pickle
import re
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

from repro.detectors.build import build_detector
from repro.errors import InputError
from repro.models.stock_names import from_ultralytics
from repro.training import pretrained
from tests.checkpoints import IMAGES, saved, stock_model, stock_output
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


@pytest.mark.parametrize("name", ["yolov8n", "yolo11n", "yolo26n"])
def test_a_layer_list_takes_its_checkpoint_whole(name, home):
    model = stock_model(f"{name}.yaml")
    network, share = load_pretrained(
        saved(model, home / "a.pt"), home, f"config={name}.yaml", classes=3
    )
    assert share == 1
    torch.testing.assert_close(network.state_dict(), model.state_dict())


def test_a_built_in_row_takes_only_the_layers_that_yolo11_has_in_common(home):
    model = ultralytics_network("yolo11n.yaml")
    for parameter in model.parameters():
        parameter.data.fill_(7)
    network, _ = load_pretrained(saved(model, home / "a.pt"), home)
    taken = {key for key, value in network.named_parameters() if (value == 7).all()}
    # Layers 3 and 5 take more channels in YOLO11, so only their norms fit.
    common = [
        key for key, _ in model.named_parameters() if re.match(r"model.([0179]|[35].bn)\.", key)
    ]
    assert taken == from_ultralytics(dict.fromkeys(common)).keys()


def test_weights_pass_between_a_built_in_row_and_its_layer_list(home):
    model = stock_model()
    forms = {
        "config=yolov8n.yaml": from_ultralytics(model.state_dict()),
        "scale=n": model.state_dict(),
    }
    for index, (row, state_dict) in enumerate(forms.items()):
        save_file({f"network.{key}": value for key, value in state_dict.items()}, f"{index}.st")
        network, share = load_pretrained(f"{index}.st", home, row, classes=3)
        assert share == 1
        torch.testing.assert_close(
            network.eval()(IMAGES), stock_output(model), rtol=1e-3, atol=1e-2
        )


@pytest.mark.parametrize("row", ["scale=n", "config=yolov8n.yaml"])
def test_a_fused_checkpoint_is_refused(row, home):
    path = saved(stock_model().fuse(verbose=False), home / "fused.pt")
    with pytest.raises(InputError, match="is fused"):
        load_pretrained(path, home, row)


def test_a_bias_before_a_norm_is_not_dropped(home):
    model = stock_model()
    model.model[0].conv.bias = torch.nn.Parameter(torch.ones(16))
    network, _ = load_pretrained(saved(model, home / "a.pt"), home, classes=3)
    torch.testing.assert_close(network.eval().backbone.stages[0][0](IMAGES), model.model[0](IMAGES))


@pytest.mark.parametrize(
    ("name", "row"), [("yolov8n", "scale=n"), ("yolo26n", "config=yolo26n.yaml")]
)
def test_the_rows_of_the_head_follow_the_names_of_the_classes(name, row, home):
    model = stock_model(f"{name}.yaml", names=("car", "van", "bus"))
    spec = design(f"init={saved(model, home / 'a.pt')}", row)
    network = build_detector(spec, 3).network.eval()
    weights = pretrained.pretrained_weights(home, spec)
    pretrained.load_weights(network, weights, ["Bus", "car", "truck"])
    expected = stock_output(model)[:, [6, 4, 5]]
    torch.testing.assert_close(network(IMAGES)[:, 4:], expected, rtol=1e-2, atol=0)
