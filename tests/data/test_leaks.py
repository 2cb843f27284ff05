import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro.data import custom
from repro.data.fetch import fetch
from repro.data.leaks import scoring_caveats
from repro.data.library import open_dataset
from repro.errors import InputError
from tests.data.sources import add_image, hinted, write_yolo
from tests.support import write, write_visdrone


def stems(split):
    return set(map(int, split.stems))


def test_images_of_val_and_test_are_left_out_of_training_and_counted(home, repro):
    source = write_yolo(home / "source", train=range(8), val=[0, 20], test=[1, 2, 21])
    added = repro("data", "add", "mine", "--from", source, "--json")
    assert "3 training images also in val or test: left out of training" in added.err
    assert json.loads(added.out)["train"]["images"] == 8
    dataset = open_dataset(home, "mine")
    train, val = dataset.training_splits()
    assert (stems(train), stems(val)) == ({3, 4, 5, 6, 7}, {0, 20})
    assert (len(train.boxes), dataset.for_training().train_images) == (10, 5)
    assert train.fingerprint != dataset.split("train").fingerprint


def test_a_published_dataset_is_trained_on_as_published(home):
    source = write_visdrone(home / "source")
    train, val = (
        source / f"VisDrone2019-DET-{name}/images/{name}0.jpg" for name in ("train", "val")
    )
    shutil.copy(train, val)
    dataset = fetch(home, "visdrone", [source])
    used = dataset.for_training()
    assert used.train_images == len(dataset.training_splits()[0]) == 2
    assert used.leaks == "1 training image also in val or test: trained on, as published"


def test_a_subset_does_not_train_on_its_parents_test_images(home):
    custom.add(home, "all", write_yolo(home / "source", train=range(4), val=[9], test=[0, 1]))
    subset = custom.subset(home, "few", "all", {"train": 4, "val": 1})
    assert stems(subset.training_splits()[0]) == {2, 3}
    subset = custom.subset(home, "fewer", "few", {"train": 4, "val": 1})
    assert stems(subset.training_splits()[0]) == {2, 3}


@settings(max_examples=30)
@given(
    st.fixed_dictionaries(
        {},
        optional=dict.fromkeys(
            ("train", "val", "test"),
            st.sampled_from([range(6), range(3), range(3, 9), range(10, 13), [20]]),
        ),
    ).filter(bool)
)
def test_a_holdout_is_hinted_just_when_it_works_and_never_draws_from_test(tmp_path_factory, seeds):
    home = tmp_path_factory.mktemp("hints")
    source = write_yolo(home / "source", **seeds)
    try:
        dataset = custom.add(home, "mine", source)
        dataset.for_training()
    except InputError as error:
        if "--holdout 0.1" not in str(error):
            with pytest.raises(InputError):
                custom.add(home, "mine", source, holdout=0.1).for_training()
            return
        dataset = custom.add(home, "mine", source, holdout=0.1)
        dataset.for_training()
    train, val = map(stems, dataset.training_splits())
    test = stems(dataset.split("test")) if "test" in dataset.index.splits else set()
    assert not train & (val | test)
    if dataset.index.holdout:
        assert not val & test
        assert train | val <= set(seeds["train"])


def test_a_val_that_is_the_training_folder_is_refused_and_its_hint_works(home, repro):
    source = write_yolo(home / "my source", train=range(10))
    write(source / "data.yaml", "train: images/train\nval: images/train\nnames: [car, bus]")
    repro("data", "add", "mine", "--from", source, "--classes", "bus")
    refusal = repro("run", "table6", "--dataset", "mine", status=2).err
    assert "none is left to train on" in refusal
    repro(*hinted(refusal))
    used = open_dataset(home, "mine").for_training()
    assert (used.train_images, used.val_images, used.classes, used.leaks) == (9, 1, ["bus"], None)


def test_a_holdout_divides_the_unnamed_part_and_leaves_test(tmp_path):
    source = write_visdrone(tmp_path / "source", ["drones", "test"], images=10)
    dataset = custom.add(tmp_path, "mine", source, holdout=0.2)
    sizes = {name: entry.images for name, entry in dataset.index.splits.items()}
    assert sizes == {"train": 8, "val": 2, "test": 10}
    assert all(stem.startswith("drones") for stem in dataset.split("val").stems)


@pytest.mark.parametrize("seed", range(4))
def test_a_holdout_keeps_the_copies_of_a_photo_together(home, seed):
    source = write_yolo(home / "source", train=[])
    for copy in range(30):
        add_image(source, "train", f"photo{copy % 11}_jpg.rf.{copy:032x}", copy)
    train, val = custom.add(home, "mine", source, holdout=0.25, seed=seed).training_splits()
    photos = [{stem.partition("_")[0] for stem in split.stems} for split in (train, val)]
    assert not photos[0] & photos[1]
    assert len(train) + len(val) == 30
    assert abs(len(val) - 8) <= 1


def test_scoring_on_training_images_is_named_even_after_the_dataset_is_replaced(home):
    source = write_yolo(home / "source", train=range(16))
    first = custom.add(home, "mine", source, holdout=0.25)
    used, trained_on = first.for_training(), stems(first.split("train"))
    assert scoring_caveats(first.folder, used, first, first.split("val")) == []
    assert scoring_caveats(first.folder, used, first, first.split("train")) == [
        "the run trained on 12 of these 12 images"
    ]

    second = custom.add(home, "mine", source, holdout=0.25, seed=1)
    val = second.split("val")
    changed, seen = scoring_caveats(second.folder, used, second, val)
    assert "mine has changed" in changed
    assert seen == f"the run trained on {len(stems(val) & trained_on)} of these 4 images"

    other = custom.add(home, "other", write_yolo(home / "other", val=[min(trained_on), 99]))
    assert scoring_caveats(second.folder, used, other, other.split("val")) == [
        "the run trained on 1 of these 2 images"
    ]
    unknown = used.model_copy(update={"fingerprint": "from elsewhere"})
    assert "may have trained" in scoring_caveats(second.folder, unknown, second, val)[-1]
