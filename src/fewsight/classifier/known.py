"""Telling that a photo belongs to none of the classes, or that something in it is new."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fewsight.classifier.copies import Copies
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.multiclass.members import Regions
from fewsight.classifier.multiclass.novelty import (
    NOVELTIES,
    ClassFit,
    Measures,
    NearestPhoto,
    NoveltyScorer,
    calibrate_class_fit,
)
from fewsight.classifier.one_class import NewPatches, calibrate_new_patches
from fewsight.methods import State

__all__ = ["NOVELTIES", "KnownPhotos", "NoveltyScorer"]


@dataclass(frozen=True)
class KnownPhotos:
    """All that a detector is made from, for queries in framing number ``view``. ``states`` are the experts'.

    Only a calibration is stored, since the rest follows quickly from the photos.
    """

    gallery: Gallery
    negatives: Gallery
    one_class: bool
    backbones: int
    view: int
    states: dict[str, State]

    def calibrate(self, copies: Copies) -> State:
        if self.one_class:
            return calibrate_new_patches(self.gallery, self.negatives, copies, self.backbones)
        return calibrate_class_fit(self.gallery, copies, self._measures, self.view)

    def detector(self, calibration: State) -> NoveltyScorer:
        if self.one_class:
            return NewPatches(self.gallery, self.backbones, calibration)
        if calibration:
            return ClassFit(self._measures(torch.arange(len(self.gallery.entries))), calibration)
        return NearestPhoto(self.gallery, self.negatives, self.view)

    def _measures(self, rows: Tensor) -> Measures:
        # The classes are numbered as at the fit, which a rename does not change.
        labels = self.gallery.labels.unique_consecutive(return_inverse=True)[1][rows]
        regions = self.states.get(Regions.name)
        return Measures(self.gallery, self.negatives, rows, labels, self.view, self.backbones, regions)
