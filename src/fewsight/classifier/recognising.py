"""Telling whether a photo is one that the classifier was fitted on."""

import torch
from torch import Tensor

from fewsight.classifier.embedding import make_id, make_signature
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.members import POOLED
from fewsight.classifier.photos import SIGNATURE, Photo, SupportPhoto
from fewsight.classifier.similarity import DUPLICATE_COSINE, same_signature
from fewsight.methods.ops.vectors import unit

_CANDIDATES = 4


class DuplicateLookup:
    """Finds the labelled photo or the negative that a photo is; of the former also a rescaled or saved-again copy."""

    def __init__(self, fitted: FittedModel) -> None:
        galleries = [gallery for gallery in (fitted.gallery, fitted.negatives) if gallery.entries]
        vectors = [gallery.tensors[POOLED][:, fitted.view].float() for gallery in galleries]
        self.fitted, self.known = fitted, unit(torch.cat(vectors)) if vectors else None
        self.by_id = {entry.id: entry for gallery in galleries for entry in gallery.entries}

    def original(self, photo: Photo, pooled: Tensor) -> SupportPhoto | None:
        """The photo is decoded again only if its ``pooled`` vector [C] is near to one that the classifier has."""
        if self.known is None:
            return None
        fitted, gallery = self.fitted, self.fitted.gallery
        cosines, rows = (self.known @ unit(pooled.float())).topk(min(_CANDIDATES, len(self.known)))
        if cosines[0] <= DUPLICATE_COSINE:
            return None
        square = fitted.squares(fitted.picture(photo), fitted.choices.framings[:1])[0][0].numpy()
        same, rows = self.by_id.get(make_id(square)), rows[(cosines > DUPLICATE_COSINE) & (rows < len(gallery.entries))]
        # Under a fixed camera, a part with a small defect has the signature of a good one.
        if same or fitted.choices.one_class or not len(rows):
            return same
        signature = torch.from_numpy(make_signature(square)).flatten()
        rows = rows[same_signature(signature, gallery.tensors[SIGNATURE][rows].flatten(1))]
        return gallery.entries[int(rows[0])] if len(rows) else None
