"""The preprocessing that a model in the transformers format expects.

transformers has an image processor class for each model family, each with options of its own. So that none is misread,
the processor is run on test images, and its resizing, crop and normalisation are measured from the output.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fewsight.core.recipe import Preprocessing

_TEST_SIDE = 1024
_RAMP_TOP = 173  # not 255, whose steps at 256 px would all round to one level, and so misstate the crop
_TOLERANCE = 2  # in grey levels
_STEPS = {"do_normalize": True, "do_rescale": True, "do_resize": True, "rescale_factor": 1 / 255}
RECOMMENDED_PROCESSORS = {
    "dinov2": _STEPS
    | {"image_processor_type": "BitImageProcessor", "do_convert_rgb": True, "resample": 3}
    | {"size": {"shortest_edge": 256}, "do_center_crop": True, "crop_size": {"height": 224, "width": 224}}
    | {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
    "siglip": _STEPS
    | {"image_processor_type": "SiglipImageProcessor", "do_convert_rgb": None, "resample": 2}
    | {"size": {"height": 224, "width": 224}, "processor_class": "SiglipProcessor"}
    | {"image_mean": [0.5] * 3, "image_std": [0.5] * 3},
}
"""These processors are read from their keys, with the same result. That saves importing transformers."""


class ModelInput(NamedTuple):
    """A model's preprocessing. With ``bgr`` it takes blue first; the mean and deviation stay in RGB order."""

    preprocessing: Preprocessing
    bgr: bool = False


def needs_measuring(settings: dict[str, Any], model_type: str) -> bool:
    named = "image_processor_type" in settings or "feature_extractor_type" in settings
    return named and settings != RECOMMENDED_PROCESSORS.get(model_type)


def measure_processor(folder: Path) -> ModelInput:
    """Measure the preprocessing by running the image processor in ``folder``.

    Raises ``ValueError`` for a processor that does more than resize, crop the centre and scale each channel.
    """
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    black, white, red = (_process(processor, Image.new("RGB", (64, 64), name)) for name in ("black", "white", "red"))
    size = len(black)
    if black.shape[1] != size:
        raise ValueError(f"it takes images of {black.shape[1]} × {size} pixels, and fewsight gives squares")
    offset, scale = black[size // 2, size // 2], (white - black)[size // 2, size // 2] / 255
    bgr = bool((red - black)[0, 0].argmax() == 2)
    order = [2, 1, 0] if bgr else [0, 1, 2]

    def levels(image: Image.Image) -> np.ndarray:
        return ((_process(processor, image) - offset) / scale)[..., order]

    square, wide = levels(_ramps(_TEST_SIDE, _TEST_SIDE)), levels(_ramps(2 * _TEST_SIDE, _TEST_SIDE))
    decoded_size = round(size / _fraction_kept(square[size // 2, :, 0]))
    ramp = _RAMP_TOP * (0.5 + (np.arange(size) + 0.5 - size / 2) / decoded_size)
    expected = np.stack(np.broadcast_arrays(ramp, ramp[:, None], 128), axis=-1)
    # An odd margin puts the crop half a pixel off the centre.
    if decoded_size < size or not np.allclose(square, expected, rtol=0, atol=_TOLERANCE + _RAMP_TOP / decoded_size):
        raise ValueError(f"its {type(processor).__name__} does more than resize, crop and normalise the image")
    stretches = _fraction_kept(wide[len(wide) // 2, :, 0]) > 0.75 * size / decoded_size
    bilinear = getattr(processor, "resample", None) in (Image.Resampling.NEAREST, Image.Resampling.BILINEAR)
    preprocessing = Preprocessing(
        image_size=size,
        crop_fraction=size / decoded_size,
        resize="stretch" if stretches and wide.shape == square.shape else "short_side",
        interpolation="bilinear" if bilinear else "bicubic",
        mean=(-offset / scale / 255)[order].tolist(),
        std=(1 / scale / 255)[order].tolist(),
    )
    return ModelInput(preprocessing, bgr)


def read_processor(settings: dict[str, Any], model_type: str) -> ModelInput:
    """Read the preprocessing from the keys that processors share. Missing keys get ImageNet's values."""

    def side(size: int | dict[str, int]) -> int:
        return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

    size = settings.get("size", 224)
    cropped = settings.get("do_center_crop") and settings.get("crop_size")
    image_size = side(cropped or size)
    convnext = model_type in ("resnet", "regnet", "convnext", "convnextv2")
    fraction = settings.get("crop_pct") or (0.875 if convnext else min(1, image_size / side(size)))
    keeps_shape = convnext or ("shortest_edge" in size if isinstance(size, dict) else cropped)
    normalised = settings.get("do_normalize", True)
    preprocessing = Preprocessing(
        image_size=image_size,
        crop_fraction=fraction,
        resize="short_side" if keeps_shape else "stretch",
        interpolation="bilinear" if settings.get("resample") == Image.Resampling.BILINEAR else "bicubic",
        mean=settings.get("image_mean", Preprocessing().mean) if normalised else (0, 0, 0),
        std=settings.get("image_std", Preprocessing().std) if normalised else (1, 1, 1),
    )
    return ModelInput(preprocessing)


def _process(processor: Any, image: Image.Image) -> np.ndarray:
    """What the network would get, as [H, W, 3]."""
    output = processor(images=image, return_tensors="pt")
    if "pixel_values" not in output:
        raise ValueError(f"its {type(processor).__name__} does not give pixels")
    pixels = output["pixel_values"][0].double().numpy()
    if "spatial_shapes" in output:  # NaFlex cuts the image into a padded list of patches
        (rows, columns), patch = output["spatial_shapes"][0].tolist(), processor.patch_size
        patches = pixels[: rows * columns].reshape(rows, columns, patch, patch, 3)
        return patches.swapaxes(1, 2).reshape(rows * patch, columns * patch, 3)
    if pixels.ndim != 3 or len(pixels) != 3:
        raise ValueError(f"its {type(processor).__name__} does not give one colour image for each photo")
    return pixels.transpose(1, 2, 0)


def _ramps(width: int, height: int) -> Image.Image:
    """A test image in which red rises to the right and green downwards, so a pixel's colour gives its position."""
    across, down = (_RAMP_TOP * (np.arange(side) + 0.5) / side for side in (width, height))
    return Image.fromarray(np.stack(np.broadcast_arrays(across, down[:, None], 128), axis=-1).round().astype(np.uint8))


def _fraction_kept(ramp: np.ndarray) -> float:
    """The fraction of the test image's side that a line of the output covers."""
    return np.polyfit(np.arange(len(ramp)), ramp, 1)[0] * len(ramp) / _RAMP_TOP
