"""The forms in which Python hands over a list of images."""

import io

import numpy as np
import pyarrow
import pytest

from fewsight import FewsightError
from fewsight.classifier.photos import as_photos
from tests.helpers.images import pattern, png

FORMS = {
    "an array of one column": lambda paths: np.array(paths)[:, None],
    "dicts with bytes": lambda paths: [{"bytes": png(0, n), "path": "elsewhere.png"} for n in range(2)],
    "dicts with paths": lambda paths: [{"bytes": None, "path": path} for path in paths],
    "files in memory": lambda paths: [io.BytesIO(png(0, n)) for n in range(2)],
    "Arrow's texts": pyarrow.array,
    "Arrow's chunks of bytes": lambda paths: pyarrow.chunked_array([[png(0, 0)], [png(0, 1)]]),
    "Arrow's table of structs": lambda paths: pyarrow.table({"image": [{"bytes": png(0, n)} for n in range(2)]}),
    "a frame of one column": lambda paths: pytest.importorskip("pandas").DataFrame({"path": paths}, index=[5, 3]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pictures(tmp_path, form):
    for number in range(2):
        (tmp_path / f"{number}.png").write_bytes(png(0, number))
    images = FORMS[form]([str(tmp_path / f"{number}.png") for number in range(2)])
    for _ in range(2):  # an open file is at its end the second time
        assert np.array_equal([photo.picture() for photo in as_photos(images)], [pattern(0, 0), pattern(0, 1)])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (pyarrow.table({"path": ["a.png"], "label": ["a"]}), "one column, but the table has 2: path, label"),
        ({"bytes": b"", "path": "a.png"}, r"write \[image\]"),
        (io.BytesIO(png(0, 0)), r"write \[image\]"),
    ],
)
def test_what_is_no_list_of_images_is_explained(images, message):
    with pytest.raises(FewsightError, match=message):
        as_photos(images)
