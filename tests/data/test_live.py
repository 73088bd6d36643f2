"""Data sets that are Python objects give what their folder gives."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset

from fewsight import FewsightError
from fewsight.core.recipe import Data, Preprocessing
from fewsight.data import decoded
from fewsight.data.decoded import decode_classes
from fewsight.data.labelled import open_data
from fewsight.data.splits import training_splits
from tests.helpers.images import samples, write_classes

SMALL = Preprocessing(image_size=16)
IMAGES, LABELS = samples(range(3), range(2))


def images_of(data, **columns):
    return decode_classes(open_data(data, **columns).classes(), SMALL)


class Pairs(torch.utils.data.Dataset):
    classes = ("ant", "bee", "cat")

    def __init__(self, form):
        self.form = form

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, number):
        return self.form(IMAGES[number]), torch.tensor(LABELS[number])


@pytest.mark.parametrize(
    "form",
    [np.asarray, Image.fromarray, lambda pixels: torch.from_numpy(pixels).permute(2, 0, 1) / 255],
)
def test_every_form_of_image_gives_the_same_pixels_and_fingerprint(form):
    images = images_of(Pairs(form))
    assert images.classes == ["ant", "bee", "cat"] and np.array_equal(images.pixels, IMAGES)
    assert images.fingerprint == images_of(Pairs(np.asarray)).fingerprint


def test_a_subset_keeps_its_class_names_and_plain_tensors_are_numbered():
    assert images_of(Subset(Pairs(np.asarray), [4, 0])).classes == ["ant", "cat"]
    assert images_of(TensorDataset(torch.tensor(np.stack(IMAGES)), torch.tensor(LABELS))).classes == ["0", "1", "2"]


def test_deep_arrays_keep_their_contrast():
    images = images_of(Pairs(lambda pixels: 20 + pixels[..., 0] / 100))
    assert np.corrcoef(images.pixels[0, ..., 0].flat, IMAGES[0][..., 0].flat)[0, 1] > 0.98


def test_the_cache_follows_the_content(monkeypatch):
    monkeypatch.setattr(decoded, "_MIN_IMAGES_TO_CACHE", 0)
    assert np.array_equal(images_of(Pairs(np.asarray)).pixels, IMAGES)
    assert np.array_equal(images_of(Pairs(np.flipud)).pixels, np.flip(IMAGES, 1))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Pairs(lambda pixels: pixels / 64 - 2), "item 0: its values look normalised"),
        (Pairs(lambda pixels: None), "item 0: expected a path, bytes, a PIL image or an array"),
        ([(IMAGES[0], [0, 1])], "item 0: expected one label"),
        ([{"image": IMAGES[0], "kind": "a"}], "label_column: image, kind"),
        (IMAGES, r"must be \(image, label\)"),
        ({"mine": Pairs(np.asarray)}, "under the keys"),
        (7, "Expected a path, or a data set"),
    ],
)
def test_what_is_no_data_set_is_explained(data, message):
    with pytest.raises(FewsightError, match=message):
        images_of(data)


def test_torchvisions_folder_has_its_folders_fingerprint_and_names(tmp_path):
    dataset = pytest.importorskip("torchvision.datasets").ImageFolder(write_classes(tmp_path, range(3), images=2))
    assert images_of(dataset).fingerprint == images_of(tmp_path).fingerprint
    assert open_data(dataset).classes().names == open_data(tmp_path).classes().names


def test_hugging_faces_splits_have_their_folders_fingerprint(tmp_path):
    datasets = pytest.importorskip("datasets")
    files = sorted(write_classes(tmp_path, range(3), images=2).glob("*/*"))
    features = datasets.Features(
        img=datasets.Image(), kind=datasets.ClassLabel(names=["class00", "class01", "class02"])
    )
    columns = {"img": [{"bytes": file.read_bytes(), "path": file.name} for file in files], "kind": LABELS}
    labelled, withheld = (datasets.Dataset.from_dict(columns | more, features) for more in ({}, {"kind": [-1] * 6}))
    whole = datasets.DatasetDict(train=labelled.with_format("torch"), validation=labelled, test=withheld)
    splits = training_splits(whole, Data())
    assert list(splits) == ["train", "val"]
    assert decode_classes(splits["train"], SMALL).fingerprint == images_of(tmp_path).fingerprint
    assert images_of(labelled.to_iterable_dataset()).fingerprint == images_of(tmp_path).fingerprint
