import io
import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from repro.data import custom
from repro.data.cache import scaled_images
from repro.data.export import export
from repro.data.fetch import fetch
from repro.data.images import read_image
from repro.data.library import open_dataset
from repro.data.split import Kind
from repro.errors import InputError
from repro.report.dataset_stats import describe
from tests.data.exports import CAR_AND_BUS, YOLO_ROWS
from tests.support import write, write_image, write_visdrone, zipped

TRAIN = "VisDrone2019-DET-train"


def write_voc(root, size=(40, 30), names=("car", "bus")):
    objects = "".join(
        f"<object><name>{name}</name><difficult>1</difficult><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{x + w}.0</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
        for name, (x, y, w, h) in zip(names, CAR_AND_BUS, strict=True)
    )
    for seed, stem in enumerate(("train", "val")):
        write_image(root / "JPEGImages" / f"{stem}0.jpg", seed=seed)
        stated = "<size><width>{}</width><height>{}</height></size>".format(*size)
        write(
            root / "Annotations" / f"{stem}0.xml", f"<annotation>{stated}\n{objects}</annotation>\n"
        )
        write(root / "ImageSets" / "Main" / f"{stem}.txt", f"{stem}0\n")
    return root


def write_yolo(root):
    for seed, split in enumerate(("train", "valid")):
        write_image(root / split / "images" / "0.jpg", seed=seed)
        write(root / split / "labels" / "0.txt", YOLO_ROWS)
    paths = "path: /elsewhere\ntrain: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write(root / "data.yaml", paths + "nc: 2\nnames: [car, bus]\n")
    return root


def write_coco(root, **changes):
    for seed, split in enumerate(("train2017", "val2017")):
        write_image(root / split / "0.jpg", seed=seed)
        annotations = [
            {"image_id": 7, "category_id": 3 + 3 * index, "bbox": box}
            for index, box in enumerate(CAR_AND_BUS)
        ]
        document = {
            "images": [{"id": 7, "file_name": "0.jpg", "width": 40, "height": 30}],
            "annotations": [annotations[0], annotations[1] | changes],
            "categories": [{"id": 6, "name": "bus"}, {"id": 3, "name": "car"}],
        }
        write(root / "annotations" / f"instances_{split}.json", json.dumps(document, indent=1))
    return root


WRITERS = {"visdrone": write_visdrone, "voc": write_voc, "yolo": write_yolo, "coco": write_coco}


def files_with(root, *suffixes):
    return [path for path in root.rglob("*") if path.suffix in suffixes]


def windows_text(root):
    for path in files_with(root, ".txt", ".xml", ".yaml", ".json"):
        write(path, "\ufeff" + path.read_text().replace("\n", "\r\n\r\n"))
    return root


def loose_commas(root):
    for path in root.rglob("annotations/*.txt"):
        write(path, path.read_text().replace(",", ", ").replace("\n", ",\n"))
    return root


def upper_case_extensions(root):
    for path in files_with(root, ".txt", ".xml", ".jpg"):
        path.rename(path.with_suffix(path.suffix.upper()))
    for path in root.rglob("*.json"):
        write(path, path.read_text().replace(".jpg", ".JPG"))
    return root


def from_a_mac(root):
    shutil.copytree(root, root.parent / "copy")
    (root.parent / "copy").rename(root / "__MACOSX")
    for path in [file for file in root.rglob("*") if file.is_file()]:
        write(path.with_name(f"._{path.name}"), "\0")
        write(path.with_name(".DS_Store"), "\0")
    return root


def nested_with_accents(root):
    outer = root.parent / "mes données"
    outer.mkdir()
    root.rename(outer / "mes données")
    return outer


def in_a_zip(root):
    return zipped(root, root.parent / "data.zip", "top/top/")


@pytest.mark.parametrize("layout", WRITERS)
@pytest.mark.parametrize(
    "mess",
    [windows_text, loose_commas, upper_case_extensions, from_a_mac, nested_with_accents, in_a_zip],
)
def test_a_messy_source_converts_like_a_clean_one(layout, mess, home):
    clean = custom.add(home, "clean", WRITERS[layout](home / "clean"), classes=["car", "bus"])
    messy = custom.add(home, "messy", mess(WRITERS[layout](home / "messy")), classes=["car", "bus"])
    assert messy.for_training().fingerprint == clean.for_training().fingerprint
    split = open_dataset(home, "messy").split("train")
    assert (split.boxes[:2].tolist(), split.label[:2].tolist()) == (CAR_AND_BUS, [0, 1])
    assert read_image(split.path(0)).shape == (30, 40, 3)


@pytest.mark.parametrize(
    ("layout", "file"), [("yolo", "data.yaml"), ("coco", "annotations/instances_val2017.json")]
)
def test_a_source_can_be_a_data_yaml_or_a_coco_json(layout, file, home):
    custom.add(home, "mine", WRITERS[layout](home / "source") / file)
    split = open_dataset(home, "mine").split("val")
    assert (split.boxes.tolist(), read_image(split.path(0)).shape) == (CAR_AND_BUS, (30, 40, 3))


def test_split_archives_without_a_top_folder_add_up(home):
    source = write_visdrone(home / "source")
    for split in ("val", "train"):
        name = f"VisDrone2019-DET-{split}"
        dataset = fetch(home, "visdrone", [zipped(source / name, home / f"{name}.zip")])
    assert (
        dataset.for_training().caveat
        == "partial copy: train has 2 of 6,471 images, val has 2 of 548 images"
    )


def encoded(image, image_format="PNG", **options):
    content = io.BytesIO()
    image.save(content, image_format, **options)
    return content.getvalue()


def test_grey_transparent_rotated_and_unfinished_images_come_upright_in_rgb(home):
    ramp = np.tile(np.linspace(0, 250, 40).astype(np.uint8), (30, 1))
    upright = Image.fromarray(ramp)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotate a quarter turn clockwise to display
    sideways = upright.transpose(Image.Transpose.ROTATE_90)
    encodings = [
        encoded(upright),
        encoded(upright.convert("RGBA")),
        encoded(upright.convert("P")),
        encoded(sideways, "JPEG", exif=exif, quality=95),
        encoded(sideways, "PNG", exif=exif),
        encoded(sideways, "TIFF", exif=exif),
        encoded(sideways, "WEBP", exif=exif, lossless=True),
        encoded(upright, "JPEG", quality=95)[:-2],
        encoded(upright, "JPEG", quality=95) + b"trailer \xff\xda",
    ]
    source = write_visdrone(home / "source", ["train"], images=len(encodings))
    for path, content in zip(sorted(source.rglob("*.jpg")), encodings, strict=True):
        path.write_bytes(content)
    dataset = custom.add(home, "odd", source)
    images = scaled_images(dataset.split("train"), 40, dataset.cache_folder)
    assert (
        abs(images.pixels.reshape(len(encodings), 30, 40, 3) - ramp[..., None].astype(int)).max()
        < 4
    )


def test_one_row_of_each_category_gives_ten_objects_and_a_region(home):
    source = write_visdrone(home / "source", ["train"], images=1)
    rows = [f"1,1,5,5,{int(0 < category < 11)},{category},0,0" for category in range(12)]
    write(
        source / TRAIN / "annotations/train0.txt",
        "\n".join([*rows, rows[4], "611,158,4,0,1,4,0,0", "2,2,5,5,0,4,0,0"]),
    )
    dataset = fetch(home, "visdrone", [source])
    split = dataset.split("train")
    assert split.label[split.trainable].tolist() == list(range(10))
    assert split.count_by_status() == {
        "kept": 10,
        "empty": 1,
        "duplicate": 1,
        "ignored": 1,
        "region": 1,
        "other": 1,
    }
    assert describe(dataset)["train"]["not_trained_on"] == ["train0"]


@pytest.mark.parametrize(
    ("layout", "file", "old", "new", "message"),
    [
        ("visdrone", f"{TRAIN}/annotations/train0.txt", "20,5", "x,5", "train0.txt, line 2: 'x'"),
        (
            "visdrone",
            f"{TRAIN}/annotations/train0.txt",
            ",9,0,1",
            ",12,0,1",
            "line 2: the category",
        ),
        ("visdrone", f"{TRAIN}/annotations/train0.txt", "20,5,8", "20,5,-8", "line 2: .*negative"),
        ("voc", "Annotations/val0.xml", "<xmin>20", "<xmin>2,5", "val0.xml, line 3: .*number"),
        ("voc", "Annotations/val0.xml", "</annotation>", "", "val0.xml is not readable XML.*line"),
        ("voc", "Annotations/val0.xml", "<width>40", "<width>80", "is 40×30 .* labels say 80×30"),
        ("voc", "ImageSets/Main/val.txt", "val0", "gone", "val.txt, line 1: there is no image"),
        ("yolo", "valid/labels/0.txt", "1 0.6", "2 0.6", "0.txt, line 2: the class"),
        (
            "yolo",
            "valid/labels/0.txt",
            "0.6 ",
            "24 ",
            "line 2: YOLO coordinates must be normalised",
        ),
        ("yolo", "data.yaml", "../valid", "../lost", "cannot find ../lost/images"),
        (
            "coco",
            "annotations/instances_val2017.json",
            '"category_id": 6',
            '"category_id": 9',
            r"annotations\[1\]: there is no category 9",
        ),
        (
            "coco",
            "annotations/instances_val2017.json",
            "0.jpg",
            "1.jpg",
            "'1.jpg', which is nowhere",
        ),
        ("coco", "annotations/instances_val2017.json", "]\n}", "", "Invalid JSON.*line"),
    ],
)
def test_a_broken_label_file_is_named_and_nothing_is_added(layout, file, old, new, message, home):
    source = WRITERS[layout](home / "source")
    write(source / file, (source / file).read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        custom.add(home, "broken", source)
    assert not (home / "datasets" / "broken").exists()


def test_an_image_that_is_cut_short_or_unlabelled_is_named(home):
    source = write_visdrone(home / "source")
    image = source / TRAIN / "images" / "train0.jpg"
    write_image(image, 200, 200)
    image.write_bytes(image.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"train0.jpg is damaged or cut short"):
        custom.add(home, "broken", source)
    write_image(image.with_name("stray.png"))
    with pytest.raises(InputError, match=r"no label file for stray.png"):
        custom.add(home, "broken", source)


def test_a_size_of_zero_in_xml_is_taken_from_the_image_and_difficult_objects_count(home):
    split = custom.add(home, "voc", write_voc(home / "source", size=(0, 0))).split("val")
    assert (split.sizes.tolist(), split.count_by_status()["kept"]) == ([[40, 30]], 2)


def test_a_stray_class_is_renamed_by_the_manifest_or_named(home):
    dataset = fetch(home, "shwd", [write_voc(home / "a", names=("person", "dog"))])
    assert dataset.split("val").label.tolist() == [1, 0]
    with pytest.raises(InputError, match="unknown class 'cat'"):
        fetch(home, "shwd", [write_voc(home / "b", names=("person", "cat"))])


def test_classes_are_picked_and_the_rest_accounted_for(home):
    source = write_voc(home / "source")
    assert custom.add(home, "one", source, classes=["bus"]).split("val").kind.tolist() == [
        Kind.OTHER,
        Kind.OBJECT,
    ]
    with pytest.raises(InputError, match="Did you mean 'bus'"):
        custom.add(home, "one", source, classes=["buss"])


def test_an_iscrowd_box_is_ignored_and_survives_export(home):
    export(custom.add(home, "first", write_coco(home / "source", iscrowd=1)), "coco", home / "out")
    split = custom.add(home, "second", home / "out").split("val")
    assert split.kind.tolist() == [Kind.OBJECT, Kind.IGNORED]
    assert (split.image_ids, split.category_ids) == (["7"], [3, 6])


def test_a_source_in_two_layouts_needs_the_format(home):
    source = write_coco(write_yolo(home / "source"))
    with pytest.raises(InputError, match="as yolo and as coco"):
        custom.add(home, "both", source)
    assert custom.add(home, "both", source, "yolo").index.classes == ["car", "bus"]
