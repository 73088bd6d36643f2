"""Sets of labelled photos, and a cache that lets each pass through a backbone be paid for once."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from fewsight.core.features import Features
from fewsight.core.files import write_bytes
from fewsight.data.folders import list_classes
from fewsight.models.encoder import Encoder

_PARTS = ("pooled", "grid", "earlier")


class PhotoSet(NamedTuple):
    name: str
    paths: list[Path]
    labels: list[str]


def photo_set(text: str) -> PhotoSet:
    """From NAME=FOLDER:CLASSES:PHOTOS: the first classes of a folder, with at most that many photos of each."""
    name, where = text.split("=", 1)
    folder, classes, photos = where.rsplit(":", 2)
    random, paths, labels = np.random.default_rng(0), [], []
    for label, files in list(list_classes(Path(folder)).files.items())[: int(classes)]:
        chosen = [files[place] for place in random.permutation(len(files))[: int(photos)]]
        paths += chosen
        labels += [label] * len(chosen)
    return PhotoSet(name, paths, labels)


def linked(paths: list[Path], out: Path) -> Path:
    """A folder of class folders, with links to just these files."""
    for path in paths:
        (out / path.parent.name).mkdir(parents=True, exist_ok=True)
        (out / path.parent.name / path.name).symlink_to(path.resolve())
    return out


def cache_features(encoder: Encoder, folder: Path) -> None:
    """Make ``encoder`` keep each square's features in ``folder``, in half precision, under a digest of its pixels."""
    compute = encoder.forward
    folder.mkdir(parents=True, exist_ok=True)

    def forward(squares: Tensor) -> Features:
        files = [folder / hashlib.sha256(square.numpy().tobytes()).hexdigest()[:24] for square in squares]
        if missing := [row for row, file in enumerate(files) if not file.exists()]:
            features = compute(squares[missing])
            for place, row in enumerate(missing):
                parts = {part: getattr(features, part)[place].half().contiguous() for part in _PARTS}
                write_bytes(files[row], save(parts))
        stored = [load_file(file) for file in files]
        return Features(*(torch.stack([parts[part] for parts in stored]).float() for part in _PARTS))

    encoder.forward = forward
