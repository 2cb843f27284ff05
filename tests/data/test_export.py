import json

import numpy as np
import pytest
import yaml
from pycocotools.coco import COCO

from repro.boxes import cxcywh_to_xywh
from repro.data import custom
from repro.data.dataset import Dataset
from repro.data.export import export
from repro.models.stock import ultralytics_attribute
from tests.support import write, write_image, write_visdrone


@pytest.fixture
def crowds_with_a_region(home):
    """A dataset with 300 small overlapping boxes in each image, and an ignored region."""
    rng = np.random.default_rng(0)
    folder = home / "source" / "val"
    for index, (width, height) in enumerate([(320, 180), (203, 251)]):
        write_image(folder / "images" / f"{index}.jpg", width, height, seed=index)
        xy = rng.integers(0, [width - 24, height - 24], (300, 2))
        wh = rng.integers(3, 24, (300, 2))
        categories = rng.integers(1, 11, 300)
        rows = [
            f"{x},{y},{w},{h},1,{category},0,0"
            for x, y, w, h, category in np.column_stack([xy, wh, categories])
        ]
        write(folder / "annotations" / f"{index}.txt", "\n".join([*rows, "0,0,30,30,0,0,0,0"]))
    return custom.add(home, "crowds", home / "source")


@pytest.mark.parametrize("layout", ["yolo", "coco"])
@pytest.mark.parametrize("dataset_fixture", ["crowds_with_a_region", "visdrone"])
def test_an_export_round_trips_and_loads_in_ultralytics_or_pycocotools(
    dataset_fixture, layout, home, request
):
    dataset = request.getfixturevalue(dataset_fixture)
    export(dataset, layout, home / "out")
    before, after = dataset.split("val"), custom.add(home, "again", home / "out").split("val")
    xywh, labels = before.boxes[before.trainable], before.label[before.trainable]
    assert (after.boxes.tolist(), after.label.tolist()) == (xywh.tolist(), labels.tolist())

    if layout == "coco":
        coco = COCO(home / "out/annotations/instances_val.json")
        annotations = coco.loadAnns(coco.getAnnIds())
        assert [annotation["bbox"] for annotation in annotations] == xywh.tolist()
    else:
        check_det_dataset = ultralytics_attribute("data.utils.check_det_dataset")
        yolo_dataset = ultralytics_attribute("data.YOLODataset")
        data = check_det_dataset(str(home / "out/data.yaml"), autodownload=False)
        loaded_xywh = []
        for image_labels in yolo_dataset(img_path=data["val"], data=data, augment=False).labels:
            height, width = image_labels["shape"]
            normalised = cxcywh_to_xywh(image_labels["bboxes"])
            loaded_xywh.append(normalised * [width, height, width, height])
        np.testing.assert_allclose(np.vstack(loaded_xywh), xywh, atol=0.01)


def with_splits(home, names, unlabelled=()):
    dataset = custom.add(home, "mine", write_visdrone(home / "source", names))
    splits = {
        name: entry.model_copy(update={"labelled": name not in unlabelled})
        for name, entry in dataset.index.splits.items()
    }
    return Dataset(dataset.folder, dataset.index.model_copy(update={"splits": splits}))


@pytest.mark.parametrize(
    ("names", "keys", "note"),
    [
        (["train", "val"], {"train": "train", "val": "val"}, ""),
        (["val"], {"train": None, "val": "val"}, ""),
        (["test-dev"], {"train": None, "val": None, "test": "test-dev"}, ""),
        (["train"], {"train": "train", "val": "train"}, "val repeats the training images"),
        (["scenes"], {"train": "all", "val": "all"}, "val repeats the training images"),
        (
            ["val", "test", "test-dev"],
            {"train": None, "val": "val", "test": "test", "test-dev": "test-dev"},
            "reads test-dev only when",
        ),
    ],
)
def test_data_yaml_lists_every_split_in_its_own_role(names, keys, note, home, capsys):
    dataset = with_splits(home, names)
    export(dataset, "yolo", home / "out")
    text = (home / "out/data.yaml").read_text()
    expected = {key: name and f"images/{name}" for key, name in keys.items()}
    assert yaml.safe_load(text) == expected | {"names": dict(enumerate(dataset.index.classes))}
    assert note in capsys.readouterr().err
    assert note in text
    assert text.startswith("#") == bool(note)
    check_det_dataset = ultralytics_attribute("data.utils.check_det_dataset")
    assert check_det_dataset(str(home / "out/data.yaml"), autodownload=False)["nc"] == 10


def test_an_unlabelled_split_is_written_without_labels(home):
    dataset = with_splits(home, ["val", "test", "test-dev"], unlabelled=["test"])
    for layout in ("yolo", "coco"):
        export(dataset, layout, home / layout)
        assert len(list((home / layout / "images/test").iterdir())) == 2
    assert {path.name for path in (home / "yolo/labels").iterdir()} == {"val", "test-dev"}
    assert yaml.safe_load((home / "yolo/data.yaml").read_text())["test"] == "images/test-dev"
    listing = json.loads((home / "coco/annotations/image_info_test.json").read_text())
    assert (len(listing["images"]), "annotations" in listing) == (2, False)
