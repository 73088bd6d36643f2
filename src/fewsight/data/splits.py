"""Splitting data into training, validation and test sets."""

import hashlib
import os

import numpy as np

from fewsight.core.errors import FewsightError, UsageError, suggest
from fewsight.core.recipe import Data
from fewsight.data.folders import ClassFiles
from fewsight.data.labelled import DataLike, open_data
from fewsight.data.names import SPLITS, text_key

_USUAL_WAYS = 5


def training_splits(data: DataLike, settings: Data) -> dict[str, ClassFiles]:
    """The data's own splits, or else a split of its classes by ``settings``."""
    source = open_data(data)
    if source.splits:
        if "train" not in source.splits:
            raise FewsightError(f"{source}: there is no 'train' folder beside {' and '.join(source.splits)}.")
        return {split: source.classes(split) for split in source.splits}
    everything = source.classes()
    division = split_classes(list(everything.files), settings)
    return {split: _part(everything, split, names) for split, names in division.items() if names}


def evaluation_classes(data: DataLike, split: str, recorded: dict[str, list[str]]) -> ClassFiles:
    """The classes to evaluate on. ``recorded`` is the split that the model was trained with."""
    if split not in SPLITS:
        raise UsageError(f"There is no split '{split}'. {suggest(split, SPLITS)}")
    source = open_data(data)
    if source.splits:
        return source.classes(split)
    everything = source.classes()
    names = {text_key(name): name for name in everything.files}
    present = [names[key] for key in map(text_key, recorded.get(split, [])) if key in names]
    if present and all(text_key(name) in names for name in recorded["train"]):
        return _part(everything, split, present)
    return everything


def shares_classes(data: DataLike, tested: ClassFiles, recorded: dict[str, list[str]]) -> bool:
    """Whether the data shares any class with the splits that were ``recorded`` when a model was trained."""
    known = {text_key(name) for names in recorded.values() for name in names}
    if not known.isdisjoint(map(text_key, tested.files)):
        return True
    source = open_data(data)
    try:
        return "train" in source.splits and not known.isdisjoint(map(text_key, source.classes("train").files))
    except FewsightError:  # a problem with the training images should not stop an evaluation
        return False


def split_classes(names: list[str], settings: Data) -> dict[str, list[str]]:
    """A split by class that depends only on the names and the settings."""
    order = sorted(names, key=lambda name: _sort_key(settings.split_seed, name))
    # Hold out enough classes for 5-way episodes if possible, and otherwise for 2-way ones.
    min_classes = _USUAL_WAYS if len(names) >= 3 * _USUAL_WAYS else min(2, len(names) // 3)
    val, test = (
        max(min_classes, round(share * len(names))) if share else 0
        for share in (settings.val_share, settings.test_share)
    )
    parts = (order[test + val :], order[test : test + val], order[:test])
    return {split: sorted(part) for split, part in zip(SPLITS, parts, strict=True)}


def split_images(classes: ClassFiles, shots: int, seed: int) -> np.ndarray:
    """A mask [n] of test images: half of each class, or fewer if the rest would be too few for the ``shots``."""
    keys = np.array([_sort_key(seed, text_key(name)).hex() for name in classes.names])
    ranks = [own.argsort().argsort() for own in np.split(keys, np.cumsum(classes.counts)[:-1])]
    return np.concatenate([own < min(len(own) // 2, len(own) - shots) for own in ranks])


def _sort_key(seed: int, name: str) -> bytes:
    return hashlib.sha256(os.fsencode(f"{seed}/{name}")).digest()


def _part(everything: ClassFiles, split: str, names: list[str]) -> ClassFiles:
    return everything.subset(names, f"{everything.place} (the {split} part of its {len(everything.files)} classes)")
