"""Data augmentation: batched random crops, flips, colour jitter and erasing, drawn independently for each image."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from fewsight.core.device import to_device
from fewsight.core.recipe import Augment, Preprocessing
from fewsight.data.decoded import ImageSet
from fewsight.data.images import decode_image

_MAX_ASPECT_RATIO = 4 / 3
_CROP_ATTEMPTS = 10


def augment(images: Tensor, size: int, settings: Augment) -> Tensor:
    """uint8 [B, S, S, 3] -> float [B, size, size, 3] from 0 to 255. Draws from torch's CPU generator."""
    count, side = images.shape[:2]
    extent = torch.full((count, 2), float(size))
    corner = torch.full((count, 2), float((side - size) // 2))
    if settings.crop == "shift":
        max_shift = round(settings.shift * size)
        corner += torch.randint(-max_shift, max_shift + 1, (count, 2))
    elif settings.crop == "resized":
        area = torch.empty(count, 1).uniform_(settings.smallest_area, 1)
        stretch = torch.empty(count, 1).uniform_(-1, 1) * math.log(_MAX_ASPECT_RATIO) / 2
        extent = side * (area.sqrt() * torch.cat([stretch, -stretch], 1).exp()).clamp(max=1)
        corner = torch.rand(count, 2) * (side - extent)
    flip = torch.rand(count) < (0.5 if settings.flip else 0)
    crops = crop_boxes(images, corner, extent, flip, size)
    if settings.jitter:
        factors = torch.empty(3, count).uniform_(1 - settings.jitter, 1 + settings.jitter)
        crops = jitter_colours(crops, *to_device(factors, crops.device))
    return _erase(crops, settings.erase) if settings.erase else crops


def jitter_colours(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """Adjust float images [B, S, S, 3] from 0 to 255 by factors [B]. A factor of 1 changes nothing."""

    def grey(colours: Tensor) -> Tensor:
        return 0.299 * colours[..., :1] + 0.587 * colours[..., 1:2] + 0.114 * colours[..., 2:]

    images = (images * brightness.view(-1, 1, 1, 1)).clamp(0, 255)
    images = torch.lerp(grey(images).mean((1, 2), keepdim=True), images, contrast.view(-1, 1, 1, 1)).clamp(0, 255)
    return torch.lerp(grey(images), images, saturation.view(-1, 1, 1, 1)).clamp(0, 255)


def crop_boxes(images: Tensor, corner: Tensor, extent: Tensor, flip: Tensor, size: int) -> Tensor:
    """Resample a box of each image [B, S, S, 3] to [B, size, size, 3]; past the edge, the image is mirrored.

    ``corner`` and ``extent`` [B, 2] are (x, y) in pixels; ``flip`` [B] reverses left and right.
    """
    steps = (torch.arange(size) + 0.5) / size
    along = (corner[..., None] + extent[..., None] * steps) * (2 / images.shape[1]) - 1  # [B, 2, size]
    along[:, 0] = torch.where(flip[:, None], along[:, 0].flip(-1), along[:, 0])
    x, y = to_device(along, images.device).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1)
    crops = F.grid_sample(images.permute(0, 3, 1, 2).float(), grid, "bilinear", "reflection", align_corners=False)
    return crops.permute(0, 2, 3, 1)


def crop_files(images: ImageSet, index: Tensor, preprocessing: Preprocessing, smallest_area: float) -> Tensor:
    """Random resized crops, uint8 [B, size, size, 3], of the images at ``index`` [B]. Uses torch's CPU generator.

    They are cut from the original files, and so keep detail that the downscaled images have lost.
    """
    size, resampling = preprocessing.image_size, Image.Resampling[preprocessing.interpolation.upper()]
    needed_size = math.ceil(size / math.sqrt(smallest_area))

    def crop(number: int, draws: list[list[float]]) -> np.ndarray:
        path = images.paths[number]
        picture = decode_image(path, path, needed_size, images.rule).picture
        return np.asarray(picture.resize((size, size), resampling, random_box(*picture.size, smallest_area, draws)))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        crops = pool.map(crop, index.tolist(), torch.rand(len(index), _CROP_ATTEMPTS, 4).tolist())
        return torch.from_numpy(np.stack(list(crops)))


def random_box(
    width: int, height: int, smallest_area: float, draws: list[list[float]]
) -> tuple[float, float, float, float]:
    """A random crop box. Each attempt uses 4 uniform ``draws``; if none fits the image, the box is a centre crop."""
    box_width, box_height, x, y = (
        min(width, height * _MAX_ASPECT_RATIO),
        min(height, width * _MAX_ASPECT_RATIO),
        0.5,
        0.5,
    )
    for area_draw, ratio_draw, *corner in draws:
        area = width * height * (smallest_area + (1 - smallest_area) * area_draw)
        ratio = _MAX_ASPECT_RATIO ** (2 * ratio_draw - 1)
        if area * ratio <= width**2 and area / ratio <= height**2:
            box_width, box_height, (x, y) = math.sqrt(area * ratio), math.sqrt(area / ratio), corner
            break
    left, top = x * max(0, width - box_width), y * max(0, height - box_height)
    return left, top, min(width, left + box_width), min(height, top + box_height)


def _erase(images: Tensor, probability: float) -> Tensor:
    """Random erasing (Zhong et al., 2020): a grey box over 2% to 40% of some of the images."""
    count, size = images.shape[:2]
    area = torch.empty(count, 1).uniform_(0.02, 0.4)
    area = torch.where(torch.rand(count, 1) < probability, area, 0)
    stretch = torch.empty(count, 1).uniform_(-1, 1) * math.log(3.3) / 2
    extent = (area.sqrt() * torch.cat([stretch, -stretch], 1).exp()).clamp(max=1)[..., None]
    offset = (torch.arange(size) + 0.5) / size - torch.rand(count, 2, 1) * (1 - extent)
    x, y = to_device((offset >= 0) & (offset < extent), images.device).unbind(1)
    return images.masked_fill((x[:, None, :] & y[:, :, None])[..., None], 128)
