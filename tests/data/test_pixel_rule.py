"""Every image keeps its content, whatever its depth, range or transparency."""

import io
import struct
import warnings
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fewsight.core.recipe import Preprocessing
from fewsight.data import decoded
from fewsight.data.folders import list_classes
from fewsight.data.images import ImageError, decode_image, fit_rule
from fewsight.data.pixel_rule import DEFAULT_RULE, PixelRule
from tests.helpers.images import pattern

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
PHOTO = pattern(1, 0, noise=5)
GREY = PHOTO[..., 0]
THERMAL = 51000 + 5 * GREY.astype(np.uint16)


def read(image, rule=DEFAULT_RULE):
    return np.asarray(decode_image(image, "image", rule=rule).picture)


def warnings_of(image, rule=DEFAULT_RULE):
    return " ".join(decode_image(image, "image", rule=rule).warnings)


def saved(pixels, kind, **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def deep_png(values):
    """Pillow writes no colour of 16 bits."""
    height, width, channels = np.atleast_3d(values).shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)


def deep_tiff(values, order="<", packed=False):
    strip = values.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if packed else strip
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if packed else 1, 262: 2, 273: 110, 277: 3, 279: len(strip)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 8) + entries + bytes(4) + strip


def planar_tiff(values):
    """One channel after the other. The places and sizes of their strips follow the tags."""
    tags = {256: 16, 257: 16, 258: 16, 262: 2, 273: 110, 277: 3, 279: 116, 284: 2}
    entries = b"".join(struct.pack("<HHII", tag, 3, 3 if tag in (273, 279) else 1, at) for tag, at in tags.items())
    strips = struct.pack("<6H", 122, 634, 1146, 512, 512, 512) + values.transpose(2, 0, 1).astype("<u2").tobytes()
    return b"II" + struct.pack("<HIH", 42, 8, 8) + entries + bytes(4) + strips


def deep_ppm(values):
    return b"P6 16 16 65535\n" + values.astype(">u2").tobytes()


def assert_shows(picture, original):
    shown = picture if original.ndim == 3 else picture[..., 0]
    assert np.ptp(shown) >= 100 and np.corrcoef(shown.flat, original.flat)[0, 1] > 0.98


@quick
@given(
    st.sampled_from(["uint16", "int16", "int32", "int64", "float32", "float64"]),
    st.integers(-30000, 20000),
    st.integers(1, 40),
    st.sampled_from([1e-9, 1e-3, 1.0, 1e6]),
    st.booleans(),
    st.booleans(),
)
def test_any_range_of_any_type_keeps_its_contrast(dtype, offset, gain, unit, as_file, is_labelled):
    values = (abs(offset) if dtype == "uint16" else offset) + gain * GREY.astype(int)
    values = (values * unit if dtype.startswith("float") else values).astype(dtype)
    image = saved(values, "TIFF") if as_file and dtype in ("uint16", "int32", "float32") else values
    picture = read(image, fit_rule([image]) if is_labelled else DEFAULT_RULE)
    assert np.ptp(picture) >= 15 and np.corrcoef(picture[..., 0].flat, GREY.flat)[0, 1] > 0.98
    if is_labelled and dtype != "float32" and dtype != "float64":
        assert_shows(picture, GREY)


@quick
@given(st.integers(0, 1000), st.integers(1, 16), st.sampled_from([DEFAULT_RULE, fit_rule([THERMAL])]))
def test_an_8_bit_photo_in_a_deeper_type_is_its_original(number, dimming, rule):
    photo = pattern(number, 0) // dimming
    wide = photo.astype(np.uint16)
    for image in (wide * 257, wide << 8, photo / 255, photo / np.float32(255), deep_png(wide * 257)):
        assert np.array_equal(read(image, rule), photo)


@pytest.mark.parametrize("dtype", [np.uint16, np.int64, np.float32])
def test_levels_that_were_only_cast_are_their_original(dtype):
    assert np.array_equal(read(PHOTO.astype(dtype), fit_rule([PHOTO.astype(dtype)])), PHOTO)


def test_a_photo_that_fills_16_bits_is_only_scaled():
    values = (PHOTO * 256.0 + 100).astype(np.uint16)
    assert fit_rule([values]) == PixelRule(settled=True)
    assert np.abs(read(values, fit_rule([values])) - PHOTO.astype(int)).max() <= 1


@pytest.mark.parametrize(
    "write",
    [
        deep_png,
        deep_ppm,
        deep_tiff,
        planar_tiff,
        lambda values: deep_tiff(values, ">"),
        lambda values: deep_tiff(values, ">", packed=True),
        lambda values: deep_png(np.dstack([values, np.full((16, 16), 65535)])),
        lambda values: Image.open(io.BytesIO(deep_png(values))),
    ],
)
def test_colour_of_16_bits_keeps_its_low_byte(write):
    values = 1000 + PHOTO.astype(np.uint16)
    image = write(values)
    rule = fit_rule([image])
    assert np.array_equal(read(image, rule), read(values, rule))
    assert_shows(read(image, rule), PHOTO)


def test_deep_grey_with_alpha_is_ranged_by_what_shows():
    alpha = np.full((16, 16), 65535)
    alpha[:2] = 0
    image = deep_png(np.dstack([np.where(alpha, THERMAL, 7), alpha]))
    picture = read(image, fit_rule([image]))
    assert (picture[:2] == 255).all()
    assert_shows(picture[2:], GREY[2:])


@quick
@given(st.integers(200, 10000), st.integers(0, 100))
def test_warm_stays_apart_from_hot_and_both_keep_their_pattern(gap, number):
    grey = pattern(number, 0, noise=5)[..., 0]
    warm, hot = (20000 + level + grey.astype(np.uint16) for level in (0, gap))
    rule = fit_rule([warm, hot])
    assert read(hot, rule).mean() > read(warm, rule).mean() + 40
    assert_shows(read(warm, rule), grey)
    assert_shows(read(hot, rule), grey)


@pytest.mark.parametrize("mark", [0, 65535, -9999, np.nan, np.inf, -3.4e38])
def test_dead_pixels_and_borders_without_data_take_no_contrast(mark):
    values = THERMAL.astype(np.float32)
    values[:3], values[9, 9] = mark, mark
    assert_shows(read(values, fit_rule([values]))[10:], GREY[10:])


def test_an_image_outside_the_window_keeps_its_pattern_and_says_so():
    rule = fit_rule([THERMAL])
    assert fit_rule([THERMAL - 9000], rule) == rule and not warnings_of(THERMAL, rule)
    assert_shows(read(THERMAL - 9000, rule), GREY)
    assert "lie outside" in warnings_of(THERMAL - 9000, rule)
    assert "no finite value" in warnings_of(np.full((4, 4), np.nan))


@quick
@given(st.integers(0, 255), st.integers(0, 255), st.sampled_from([1, 128, 255]))
def test_a_drawing_of_any_grey_shows_on_transparency(ink, hidden, opacity):
    drawn = GREY > 128
    image = np.dstack([*[np.where(drawn, ink, hidden)] * 3, np.where(drawn, opacity, 0)]).astype(np.uint8)
    picture = read(saved(image, "PNG"))[..., 0].astype(int)
    assert abs(picture[drawn].mean() - picture[~drawn].mean()) >= 16


def test_an_alpha_channel_that_hides_everything_is_ignored():
    assert np.array_equal(read(np.dstack([PHOTO, np.zeros_like(GREY)])), PHOTO)


def test_the_first_rule_reads_as_it_did_and_says_what_it_loses():
    assert fit_rule([THERMAL], PixelRule(version=1)) == PixelRule(version=1)
    white_drawing = np.dstack([np.full_like(PHOTO, 255), GREY])
    for image, expected in (
        (saved(THERMAL, "PNG"), np.rint(THERMAL / 257)),
        (THERMAL, np.rint(THERMAL / 257)),
        (deep_png(np.dstack([THERMAL] * 3)), THERMAL >> 8),
        (white_drawing, 255),
    ):
        assert (read(image, PixelRule(version=1))[..., 0] == expected).all() and "nearly blank" in warnings_of(
            image, PixelRule(version=1)
        )
    with pytest.raises(ImageError, match="from 0 to 1"):
        read(GREY * 2.0, PixelRule(version=1))


def test_the_cache_and_the_fingerprint_follow_the_rule(tmp_path, monkeypatch):
    monkeypatch.setattr(decoded, "_MIN_IMAGES_TO_CACHE", 0)
    (tmp_path / "warm").mkdir()
    (tmp_path / "warm/a.png").write_bytes(saved(THERMAL, "PNG"))
    classes, small = list_classes(tmp_path), Preprocessing(image_size=16)
    old, new = (decoded.decode_classes(classes, small, rule) for rule in (PixelRule(version=1), classes.pixel_rule()))
    assert np.ptp(old.pixels) < 6 and old.fingerprint != new.fingerprint
    assert_shows(new.pixels[0], GREY)


def test_further_pages_of_a_tiff_are_mentioned():
    image = saved(PHOTO, "TIFF", save_all=True, append_images=[Image.fromarray(255 - PHOTO)] * 2)
    assert np.array_equal(read(image), PHOTO) and warnings_of(image) == "only the first of its 3 pages is used"
    assert not warnings_of(saved(PHOTO, "TIFF"))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
def test_pillows_limit_neither_applies_nor_changes(kind, monkeypatch):
    assert Image.MAX_IMAGE_PIXELS == 1024**3 // 4 // 3
    image = saved(PHOTO, kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with warnings.catch_warnings(action="error"):
        filters = list(warnings.filters)
        assert read(image).shape == PHOTO.shape
        assert warnings.filters == filters and Image.MAX_IMAGE_PIXELS == 10
