import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

from fewsight.core.recipe import Augment, Preprocessing
from fewsight.data.augment import augment, crop_boxes, crop_files, random_box
from fewsight.data.decoded import decode_classes
from fewsight.data.folders import list_classes

DRAWS = st.lists(st.lists(st.floats(0, 1), min_size=4, max_size=4), min_size=1, max_size=3)
IMAGE = np.random.default_rng(0).integers(0, 256, (12, 12, 3), dtype=np.uint8)
BATCH = torch.from_numpy(IMAGE).expand(400, -1, -1, -1)


def test_no_augmentation_is_the_centre_crop():
    assert_close(augment(BATCH, 8, Augment(crop="centre", flip=False)), BATCH[:, 2:10, 2:10].float(), atol=0.01, rtol=0)


def test_each_image_gets_its_own_whole_pixel_shift_and_flip():
    torch.manual_seed(0)
    padded = np.pad(IMAGE, ((1, 1), (1, 1), (0, 0)), "symmetric")
    possible = {
        padded[y : y + 12, x : x + 12][:, ::way].tobytes() for y in range(3) for x in range(3) for way in (1, -1)
    }
    drawn = augment(BATCH, 12, Augment(shift=1 / 12)).round().byte().numpy()
    assert {image.tobytes() for image in drawn} == possible


def test_a_box_is_resampled_as_pillow_does():
    expected = Image.fromarray(IMAGE).resize((16, 16), Image.Resampling.BILINEAR, box=(1.5, 3, 9.5, 9))
    crop = crop_boxes(BATCH[:1], torch.tensor([[1.5, 3]]), torch.tensor([[8.0, 6]]), torch.tensor([False]), 16)
    assert_close(crop[0], torch.from_numpy(np.array(expected)).float(), atol=1.01, rtol=0)


def test_resized_crops_cover_the_stated_areas():
    torch.manual_seed(0)
    ramp = torch.arange(100).expand(100, 100)
    coordinates = torch.stack([ramp, ramp.T, ramp], -1).byte().expand(300, -1, -1, -1)
    crops = augment(coordinates, 50, Augment(crop="resized", smallest_area=0.25, flip=False))
    sides = (crops[:, -1, -1, :2] - crops[:, 0, 0, :2]) / 98
    assert 0.24 < sides.prod(1).min() < 0.3 and 0.9 < sides.prod(1).max() < 1.01
    assert (sides[:, 0] / sides[:, 1]).log().abs().max() < np.log(4 / 3) + 0.01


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
