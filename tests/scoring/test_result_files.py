import json
from dataclasses import replace

import numpy as np
import pytest

from repro.errors import InputError
from repro.scoring import coco_results, text_results
from tests.support import make_detections, make_split, write, zipped

SPLIT = make_split([[(10, 20, 30, 40)], []], classes=("car", "van", "bus"), size=(200, 100))
EXPECTED = make_detections([[(10, 20, 30, 40, 0.9, 0), (50, 0, 10, 10, 0.5, 2)], []])
VISDRONE_ROWS = "10,20,30,40,0.9,1,-1,-1\n50,0,10,10,0.5,3,-1,-1\n"


def assert_same(detections, expected=EXPECTED):
    for name, column in vars(expected).items():
        np.testing.assert_allclose(getattr(detections, name), column, atol=1e-6, err_msg=name)


def read_texts(folder, allow_missing=False, **files):
    for stem, text in files.items():
        write(folder / f"{stem}.txt", text)
    return text_results.read(folder, SPLIT, None, allow_missing)


def read_json(folder, categories=(0, 2), base=None, split=SPLIT, **fields):
    rows = zip(EXPECTED.boxes.tolist(), EXPECTED.score.tolist(), categories, strict=True)
    results = [
        {"image_id": "image0", "category_id": category, "bbox": xywh, "score": score} | fields
        for xywh, score, category in rows
    ]
    return coco_results.read(write(folder / "p.json", json.dumps(results[::-1])), split, base)


@pytest.mark.parametrize(
    "text",
    [
        VISDRONE_ROWS,
        VISDRONE_ROWS.replace(",", " "),
        VISDRONE_ROWS.replace(",", "\t"),
        VISDRONE_ROWS.replace(",", ", "),
        VISDRONE_ROWS.replace(",-1,-1", ""),
        "\ufeff\r\n" + VISDRONE_ROWS.replace("\n", ",\r\n\r\n"),
        "2 0.275 0.05 0.05 0.1 0.5\n0 0.125 0.4 0.15 0.4 0.9",
    ],
)
def test_text_files_in_any_of_their_forms(text, tmp_path):
    assert_same(read_texts(tmp_path, image0=text, image1=""))


def test_a_zip_with_a_top_folder_and_clutter(tmp_path):
    read_texts(tmp_path / "in", image0=VISDRONE_ROWS, image1="")
    write(tmp_path / "in" / "__MACOSX" / "._image0.txt", "\0")
    archive = zipped(tmp_path / "in", tmp_path / "results.zip", "top/")
    assert_same(text_results.read(archive, SPLIT, None, allow_missing=False))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2,nan,4,0.5,1,-1,-1", "NaN"),
        ("1,2,-3,4,0.5,1,-1,-1", "negative width"),
        ("1,2,3,4,0.5,4,-1,-1", "category must be a whole number from 1 to 3"),
        ("1,2,3,4,0.5,0,-1,-1", "category"),
        ("1,2,,4,0.5,1,-1,-1", "'' is not a number"),
        ("1,2,3", "found 3 fields"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(line, message, tmp_path):
    with pytest.raises(InputError, match=f"image0.txt, line 4: .*{message}"):
        read_texts(tmp_path, image0=f"{VISDRONE_ROWS}\n{line}", image1="")


def test_missing_and_unknown_images_are_named(tmp_path):
    with pytest.raises(InputError, match=r"no file for image1.*--allow-missing"):
        read_texts(tmp_path, image0=VISDRONE_ROWS)
    assert_same(read_texts(tmp_path, allow_missing=True))
    with pytest.raises(InputError, match=r"no image for .*other.txt"):
        read_texts(tmp_path, image1="", other="")


@pytest.mark.parametrize("categories", [(0, 2), (1, 3)])
def test_an_unambiguous_category_base_is_inferred(categories, tmp_path):
    assert_same(read_json(tmp_path, categories))


def test_an_ambiguous_category_base_is_asked_for(tmp_path):
    with pytest.raises(InputError, match="--category-base"):
        read_json(tmp_path, (1, 2))
    assert read_json(tmp_path, (1, 2), base=0).label.tolist() == [1, 2]
    assert read_json(tmp_path, (1, 2), base=1).label.tolist() == [0, 1]


def test_image_and_category_ids_of_a_coco_source_are_accepted(tmp_path):
    split = replace(SPLIT, image_ids=["70", "8"], category_ids=[3, 9, 44])
    assert_same(read_json(tmp_path, (3, 44), split=split, image_id=70))


def test_stems_that_ultralytics_turned_into_numbers(tmp_path):
    assert_same(
        read_json(tmp_path, split=replace(SPLIT, files=["000123.jpg", "7.jpg"]), image_id=123)
    )
    from_zero = replace(SPLIT, files=["000.jpg", "001.jpg"])
    with pytest.raises(InputError, match=r"(?s)do not prove.*--image-ids names"):
        read_json(tmp_path, split=from_zero, image_id=1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image_id": "other"}, r"\[0\]: .* no image 'other'"),
        ({"bbox": [1, 2, -3, 4]}, r"\[0\].bbox\[2\]"),
        ({"score": float("nan")}, r"\[0\].score"),
        ({"category_id": 7}, r"\[0\]: unknown category '7'"),
    ],
)
def test_a_bad_entry_is_named(fields, message, tmp_path):
    with pytest.raises(InputError, match=f"p.json, {message}"):
        read_json(tmp_path, **fields)


@pytest.mark.parametrize("name", ["folder", "results.zip", "results.json"])
def test_written_results_are_sorted_by_score_and_read_back(name, tmp_path):
    ascending, out = EXPECTED[np.array([1, 0])], tmp_path / name
    if name.endswith("json"):
        coco_results.write(ascending, SPLIT, out)
        assert_same(coco_results.read(out, SPLIT, None))
    else:
        text_results.write_submission(ascending, SPLIT, out)
        assert_same(text_results.read(out, SPLIT, None, allow_missing=False))
