import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFile, ImageOps

from fewsight.core.recipe import Preprocessing
from fewsight.data import image_files
from fewsight.data.images import ImageError, read_image, to_square
from tests.helpers.images import pattern

PICTURE = Image.fromarray(pattern(1, 0, side=64, noise=0)[:48])


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.png", "P"),
        ("a.png", "RGBA"),
        ("a.jpg", "CMYK"),
        ("a.tif", "CMYK"),
        ("a.gif", "RGB"),
        ("a.webp", "RGB"),
        ("a.bmp", "RGB"),
    ],
)
def test_colour_modes_show_the_same_picture(tmp_path, name, mode):
    (PICTURE.quantize() if mode == "P" else PICTURE.convert(mode)).save(tmp_path / name, lossless=True)
    assert difference(read_image(tmp_path / name), PICTURE) < 2


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PICTURE.save(tmp_path / "a.webp", exif=exif, lossless=True)
    PICTURE.save(tmp_path / name, exif=exif, **{"quality": 100, "subsampling": 0} if name == "a.jpg" else {})
    assert difference(read_image(tmp_path / name), ImageOps.exif_transpose(Image.open(tmp_path / "a.webp"))) < 2


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, name, dtype):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], dtype)).save(tmp_path / name)
    assert np.asarray(read_image(tmp_path / name))[0, :, 0].tolist() == [0, 100, 255]


def test_what_is_transparent_is_white(tmp_path):
    Image.fromarray(np.array([[[9, 9, 9, 0], [0, 0, 0, 255], [0, 0, 0, 127]]], np.uint8)).save(tmp_path / "a.png")
    assert np.asarray(read_image(tmp_path / "a.png"))[0, :, 0].tolist() == [255, 0, 128]


def test_colour_profiles_are_applied_unless_broken(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    for profile, expected in ((swapped, np.asarray(PICTURE)[..., ::-1]), (b"broken", PICTURE)):
        PICTURE.save(tmp_path / "a.png", icc_profile=profile)
        assert difference(read_image(tmp_path / "a.png"), expected) < 1


def test_squares_are_cropped_or_stretched():
    wide = Image.fromarray(np.repeat([[0, 100, 200]], 8, axis=1).repeat(8, axis=0).astype(np.uint8)).convert("RGB")
    assert set(to_square(wide, Preprocessing(image_size=8)).flat) == {100}
    stretched = to_square(wide, Preprocessing(image_size=21, crop_fraction=0.875, resize="stretch"))
    assert stretched.shape == (24, 24, 3) and set(stretched.flat) == {0, 100, 200}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif", "tif", "bmp"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_a_truncated_file_is_named(tmp_path, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(pattern(0, 0, side=64)).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ImageError, match=rf"cut\.{suffix}: .*(empty|damaged)"):
        read_image(path)


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_a_huge_image_is_refused_before_it_is_decoded(tmp_path, monkeypatch, side):
    PICTURE.save(tmp_path / "a.png")
    content = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    (tmp_path / "a.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    with pytest.raises(ImageError, match="250 megapixels"):
        read_image(tmp_path / "a.png")


def test_postscript_is_never_handed_to_an_interpreter(tmp_path):
    PICTURE.save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(ImageError, match="not an image in a supported format"):
        read_image(tmp_path / "a.jpg")


def test_heic_without_the_extra_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(image_files, "_FORMATS", ["JPEG"])
    (tmp_path / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    with pytest.raises(ImageError, match="'heic' extra"):
        read_image(tmp_path / "a.HEIC")
