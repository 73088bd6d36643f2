"""Image sets that are decoded once into a uint8 array. Large ones are cached on disk."""

import hashlib
import io
import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fewsight.core import ranks
from fewsight.core.device import to_device
from fewsight.core.files import short_digest
from fewsight.core.memory import cached_images, memory_limit
from fewsight.core.recipe import Preprocessing
from fewsight.data.decoding import decode_in_process, decode_in_workers
from fewsight.data.folders import ClassFiles
from fewsight.data.images import ImageError
from fewsight.data.pixel_rule import DEFAULT_RULE, PixelRule

_CACHE_VERSION = 3  # raise it when decoding changes
_MIN_IMAGES_TO_CACHE = 8000
_MIN_BYTES_TO_CACHE = 2**24
_MAX_BYTES_UNCACHED = 2**28
_MAX_BYTES_RESIDENT = 2**29


@dataclass(frozen=True)
class ClassSet:
    """Images or embeddings stored class by class. ``counts`` [classes] is the size of each class."""

    classes: list[str]
    counts: np.ndarray
    fingerprint: str

    @cached_property
    def labels(self) -> Tensor:
        """The class index [B] of each item."""
        return torch.from_numpy(np.arange(len(self.classes)).repeat(self.counts))


@dataclass(frozen=True)
class ImageSet(ClassSet):
    """Decoded images: ``pixels`` are uint8 [B, S, S, 3], read from ``paths`` with the pixel ``rule``.

    ``content`` is a digest of the files alone, so unlike ``fingerprint`` it is the same at any image size.
    """

    pixels: np.ndarray
    on_device: Tensor | None = None
    paths: Sequence[Path] = ()
    rule: PixelRule = DEFAULT_RULE
    content: str = ""

    def take(self, index: Tensor) -> Tensor:
        """The images at ``index`` [n], as uint8 [n, S, S, 3]."""
        if self.on_device is not None:
            return self.on_device[to_device(index, self.on_device.device)]
        images, mapping = torch.from_numpy(self.pixels[index.numpy()]), self.pixels.base
        if self.pixels.nbytes > _MAX_BYTES_RESIDENT and isinstance(mapping, mmap.mmap) and hasattr(mapping, "madvise"):
            mapping.madvise(mmap.MADV_DONTNEED)  # the pages leave our resident set, but stay in the page cache
        return images

    def cached_on(self, device: torch.device) -> "ImageSet":
        """This set with a copy of its pixels on the GPU, if they take at most 1/3 of its memory."""
        if device.type == "cpu" or self.pixels.nbytes > memory_limit(device) // 3:
            return self
        copy = torch.empty(self.pixels.shape, dtype=torch.uint8, device=device)
        for rows in torch.arange(len(copy)).split(4096):
            copy[rows] = self.take(rows).to(device)
        return replace(self, on_device=copy)


def decode_classes(classes: ClassFiles, preprocessing: Preprocessing, rule: PixelRule | None = None) -> ImageSet:
    """Decode all images, class by class. If no pixel ``rule`` is given, one is fitted to these images."""
    counts, rule = classes.counts, rule or classes.pixel_rule()
    pixels, content = _decode_with_cache(classes, preprocessing, rule)
    fingerprint = short_digest([content.hex(), list(classes.files), counts, preprocessing.model_dump()])
    return ImageSet(
        list(classes.files),
        np.array(counts),
        fingerprint,
        pixels,
        paths=classes.paths,
        rule=rule,
        content=content.hex(),
    )


def _decode_with_cache(classes: ClassFiles, preprocessing: Preprocessing, rule: PixelRule) -> tuple[np.ndarray, bytes]:
    """The pixels, and a digest of the files' content."""
    paths, side = classes.paths, preprocessing.decoded_size
    shape = (len(paths), side, side, 3)
    stamps, size = _stamps(paths)
    few = len(paths) < _MIN_IMAGES_TO_CACHE and size < _MIN_BYTES_TO_CACHE
    if few and len(paths) * side * side * 3 < _MAX_BYTES_UNCACHED:
        out = io.BytesIO()
        content = decode_in_process(paths, preprocessing, rule, out)
        return np.frombuffer(out.getbuffer(), np.uint8).reshape(shape), content

    def fill(file: Path) -> bytes:
        # Under torchrun the other processes wait, so their cores are free.
        workers = torch.get_num_threads() * ranks.local_world_size()
        return decode_in_workers(paths, size, preprocessing, rule, file, workers)

    # Temporary files have new paths and times in every process, so the key uses their source instead.
    files = [classes.source_stamp, classes.names] if classes.source_stamp else [str(Path.cwd() / paths[0]), stamps]
    key = short_digest([_CACHE_VERSION, files, preprocessing.model_dump(), rule.model_dump()])
    return cached_images(key, shape, fill)


def _stamps(paths: list[Path]) -> tuple[str, int]:
    """A digest that changes when a file does, and the files' total size."""
    digest, size = hashlib.sha256(), 0
    for path in paths:
        try:
            status = path.stat()
        except OSError as error:
            raise ImageError(path, f"cannot be read: {error.strerror}") from None
        digest.update(b"%b\0%d %d %d\0" % (os.fsencode(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        size += status.st_size
    return digest.hexdigest(), size
