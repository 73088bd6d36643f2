"""A memory bank of good patches, which scores each patch of a new photo by its distance to them.

This is QPN's relation map on single patches. AnomalyDINO (Damm et al. 2024) takes each patch's nearest good patch in
the last layer. Here a patch must be found in several good photos, so that a mark on one of them excuses nothing, and an
earlier layer counts most, because it knows more of texture.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from fewsight.classifier.copies import Copies, identical_groups
from fewsight.classifier.embedding import Extractor
from fewsight.classifier.gallery import Embeddings, Gallery
from fewsight.classifier.thresholds import MIN_DISTANCE, negative_factor
from fewsight.core.features import Features
from fewsight.core.progress import track
from fewsight.methods import State
from fewsight.methods.ops.vectors import chunks, unit

_MAX_COMPARED, _MAX_HELD_OUT = 64, 200  # good photos
_MATCHED_SHARE, _MAX_MATCHED = 1 / 3, 8  # of the compared photos
_MIN_GROUPS = 5
_SCORED_SHARE = 0.01  # of a photo's patches
_PHOTOS_AT_ONCE = 4


class Patches(Extractor):
    """One layer's patches as unit vectors [B, H, W, C], and that layer's ``weight`` in the novelty."""

    def __init__(self, earlier: bool) -> None:
        self.earlier, self.weight = earlier, 2.0 if earlier else 1.0
        self.reads = "earlier-patches" if earlier else "patches"

    def embed(self, features: Features) -> Tensor:
        grid = features.earlier if self.earlier and features.earlier is not None else features.grid
        return unit(grid.permute(0, 2, 3, 1))


def patch_extractors(backbones: int) -> list[Patches]:
    return [Patches(earlier).on(number) for number in range(backbones) for earlier in (True, False)]


class PatchBank:
    """The patches of good photos, and those of known defects.

    The ``calibration`` has the gallery's ``rows`` that a photo is compared with, each layer's defective patches, and
    the ``novelties`` of good photos that were held out.
    """

    def __init__(self, gallery: Gallery, extractors: list[Patches], calibration: State) -> None:
        self.extractors, self.calibration, rows = extractors, calibration, calibration["rows"]
        self.good = {e.reads: gallery.tensors[e.reads][rows, 0].flatten(1, 2) for e in self.extractors}
        self.defects = {key: calibration[key] for key in self.good if key in calibration}
        self.matched = min(math.ceil(_MATCHED_SHARE * len(rows)), _MAX_MATCHED)

    def map(self, queries: Embeddings, without: int | None = None) -> Tensor:
        """Each patch's novelty [Q, H, W] on the first layer's grid: the layers' weighted geometric mean.

        The compared photo at the place ``without`` is left out.
        """
        size, total = queries[self.extractors[0].reads].shape[1:3], sum(layer.weight for layer in self.extractors)
        logs = []
        for layer in self.extractors:
            grids = chunks(queries[layer.reads], _PHOTOS_AT_ONCE)
            distances = torch.cat([self.distances(layer, some, without) for some in grids])
            resized = F.interpolate(distances[:, None], size, mode="bilinear")[:, 0]
            logs.append(layer.weight / total * resized.log())
        return torch.stack(logs).sum(0).exp()

    def distances(self, layer: Patches, grids: Tensor, without: int | None = None) -> Tensor:
        """One layer's [Q, H, W, C] -> each patch's mean cosine distance to its best match in the nearest photos."""
        # Normalised again, since half precision changes a length by more than similar patches differ.
        patches = unit(grids.float())
        cosines = [
            (patches @ unit(photos.flatten(0, 1).float()).T).unflatten(-1, (len(photos), -1)).amax(-1)
            for photos in self.good[layer.reads].split(_PHOTOS_AT_ONCE)
        ]
        by_photo = torch.cat(cosines, dim=-1)
        if without is not None:
            by_photo[..., without] = -1
        distances = (1 - by_photo.topk(self.matched).values.mean(-1)).clamp_min(MIN_DISTANCE)
        if self.defects:
            return distances * negative_factor(distances, 1 - (patches @ self.defects[layer.reads].T).amax(-1))
        return distances

    def tensors(self) -> list[Tensor]:
        return [*self.good.values(), *self.defects.values()]


def calibrate_bank(gallery: Gallery, negatives: Gallery, copies: Copies, extractors: list[Patches]) -> State:
    """Choose the photos to compare with, find the negatives' defects, and score each good photo without itself."""
    rows = _distinct_rows(gallery, copies)[:_MAX_HELD_OUT]
    calibration = {"rows": rows[:_MAX_COMPARED]}
    if negatives.entries:
        calibration |= _defects(PatchBank(gallery, extractors, calibration), negatives)
    bank, novelties = PatchBank(gallery, extractors, calibration), []
    with track("Cross-validating", len(rows)) as advance:
        for place, row in enumerate(rows.tolist()):
            photo = {key: gallery.tensors[key][row] for key in bank.good}  # its one framing serves as the batch
            novelties.append(photo_scores(bank.map(photo, place if place < _MAX_COMPARED else None)))
            advance(1)
    return calibration | {"novelties": torch.cat(novelties)}


def _distinct_rows(gallery: Gallery, copies: Copies) -> Tensor:
    """One photo of each group of copies. The gallery is in the order of its digests, so any first few are a sample.

    Good parts on a rig can look like copies of each other. If that leaves too few, only the same pixels count as one.
    """
    if copies.distinct.sum() >= _MIN_GROUPS:
        return copies.distinct.nonzero()[:, 0]
    groups = identical_groups(gallery)
    return F.pad(groups.diff() != 0, (1, 0), value=True).nonzero()[:, 0]


def _defects(bank: PatchBank, negatives: Gallery) -> State:
    """For each layer, the patches [D, C] of the negatives that the good photos explain worst."""
    defects = {}
    for layer in bank.extractors:
        photos = negatives.tensors[layer.reads].unbind()
        worst = [grid.flatten(0, 2)[_top(bank.distances(layer, grid)).indices[0]] for grid in photos]
        defects[layer.reads] = unit(torch.cat(worst).float())
    return defects


def _top(maps: Tensor) -> "torch.return_types.topk":
    """The most novel patches of each map [Q, H, W]."""
    return maps.flatten(1).topk(math.ceil(_SCORED_SHARE * maps.shape[1] * maps.shape[2]))


def photo_scores(maps: Tensor) -> Tensor:
    """Maps [Q, H, W] -> the mean of the most novel hundredth of each [Q]."""
    return _top(maps).values.mean(1)
