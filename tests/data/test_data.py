import shutil

import numpy as np
import pytest
from PIL import Image

from fewsight.core.recipe import Data, Preprocessing
from fewsight.data import decoded
from fewsight.data.decoded import decode_classes
from fewsight.data.folders import list_classes
from fewsight.data.splits import split_classes, training_splits
from tests.helpers.images import pattern, write_classes

SMALL = Preprocessing(image_size=16)


def test_system_files_are_skipped_and_names_stay_as_typed(tmp_path):
    names = ["007", "10", "2", "NA", "größe"]
    for name in [*names, ".git", "__MACOSX"]:
        (tmp_path / name / ".thumbnails").mkdir(parents=True)
        for file in ("b.PNG", "a.Jpg", ".thumbnails/a.png"):
            Image.fromarray(pattern(0, 0)).save(tmp_path / name / file)
        for file in ("._a.jpg", ".DS_Store", "Thumbs.db", "desktop.ini", "notes.txt"):
            (tmp_path / name / file).write_text("litter")
    (tmp_path / "2" / "loop").symlink_to(tmp_path / "2")
    listing = list_classes(tmp_path).files
    assert list(listing) == names
    assert all([path.name for path in files] == ["a.Jpg", "b.PNG"] for files in listing.values())


def test_pixels_follow_the_listing(tmp_path):
    images = decode_classes(list_classes(write_classes(tmp_path, [4, 2], images=40)), SMALL)
    assert images.labels.tolist() == [0] * 40 + [1] * 40
    assert np.array_equal(images.pixels, [pattern(number, copy) for number in (2, 4) for copy in range(40)])


def test_decoding_workers_import_nothing_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(decoded, "_MIN_IMAGES_TO_CACHE", 0)
    monkeypatch.chdir(write_classes(tmp_path, [4], images=1))
    (tmp_path / "numpy.py").write_text("raise SystemExit('this is not NumPy')")
    assert np.array_equal(decode_classes(list_classes(tmp_path), SMALL).pixels, [pattern(4, 0)])


def test_the_fingerprint_follows_content_and_preprocessing_but_not_place(tmp_path):
    def fingerprint(folder, preprocessing=SMALL):
        return decode_classes(list_classes(folder), preprocessing).fingerprint

    first = write_classes(tmp_path / "first", range(2), images=2)
    moved = shutil.copytree(first, tmp_path / "moved")
    assert (
        fingerprint(first) == fingerprint(moved) != fingerprint(first, Preprocessing(image_size=16, resize="stretch"))
    )
    Image.fromarray(pattern(0, 9)).save(moved / "class00/00.png")
    assert fingerprint(first) != fingerprint(moved)


@pytest.mark.parametrize(
    ("classes", "sizes"), [(100, [64, 16, 20]), (50, [32, 8, 10]), (15, [5, 5, 5]), (9, [5, 2, 2])]
)
def test_a_plain_folder_is_divided_without_overlap(classes, sizes):
    names = [str(number) for number in range(classes)]
    parts = split_classes(names, Data())
    assert [len(part) for part in parts.values()] == sizes
    assert sorted(name for part in parts.values() for name in part) == sorted(names)


def test_a_class_called_train_is_not_a_split(tmp_path):
    write_classes(tmp_path, range(9), images=1)
    (tmp_path / "class00").rename(tmp_path / "train")
    assert sum(len(part.files) for part in training_splits(tmp_path, Data()).values()) == 9


def test_split_folders_may_be_spelt_in_other_common_ways(tmp_path):
    write_classes(tmp_path / "Train", range(3), images=1)
    write_classes(tmp_path / "validation", range(3, 5), images=1)
    assert {name: len(part.files) for name, part in training_splits(tmp_path, Data()).items()} == {
        "train": 3,
        "val": 2,
    }
