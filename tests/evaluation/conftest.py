import pytest
from PIL import Image

from tests.helpers.images import pattern
from tests.helpers.pretrained import save_text_reader

NAMES = ["bolt", "hex_nut", "nut", "screw", "washer"]


@pytest.fixture(scope="package")
def shared_classes(tmp_path_factory):
    """Five classes with 4 to 8 images in train and 2 to 6 in test, so noisy that every head makes mistakes."""
    root = tmp_path_factory.mktemp("shared")
    for number, name in enumerate(NAMES):
        for split, copies in (("train", range(4 + number)), ("test", range(50, 56 - number))):
            (root / split / name).mkdir(parents=True)
            for copy in copies:
                pixels = pattern(number, copy, noise=400)
                Image.fromarray(pixels).save(root / split / name / f"{copy:02}.png")
    return root


@pytest.fixture(scope="package")
def reader(tmp_path_factory):
    """A tiny pretrained backbone that reads text."""
    folder = tmp_path_factory.mktemp("reader")
    save_text_reader(folder)
    return str(folder)
