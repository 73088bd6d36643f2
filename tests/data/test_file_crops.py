import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewsight.core.recipe import Preprocessing
from fewsight.data.augment import crop_files, random_box
from fewsight.data.decoded import decode_classes
from fewsight.data.folders import list_classes

DRAWS = st.lists(st.lists(st.floats(0, 1), min_size=4, max_size=4), min_size=1, max_size=3)


@given(st.integers(1, 900), st.integers(1, 900), DRAWS)
def test_a_box_lies_in_the_image_with_sides_between_3_to_4_and_4_to_3(width, height, draws):
    left, top, right, bottom = random_box(width, height, 0.08, draws)
    assert 0 <= left < right <= width and 0 <= top < bottom <= height
    assert 0.7499 < (right - left) / (bottom - top) < 1.3334


def test_a_crop_keeps_detail_that_the_decoded_square_has_lost_and_follows_the_seed(tmp_path):
    stripes = np.tile(255 * (np.arange(128) // 4 % 2), (128, 1)).astype(np.uint8)
    (tmp_path / "a").mkdir()
    Image.fromarray(stripes).save(tmp_path / "a/stripes.png")
    preprocessing = Preprocessing(image_size=16)
    images = decode_classes(list_classes(tmp_path), preprocessing)

    def crops(seed):
        torch.manual_seed(seed)
        return crop_files(images, torch.zeros(30, dtype=torch.long), preprocessing, 0.08)

    assert images.pixels.std() < 15 and crops(0).float().std((1, 2, 3)).max() > 60
    assert torch.equal(crops(0), crops(0)) and not torch.equal(crops(0), crops(1))
