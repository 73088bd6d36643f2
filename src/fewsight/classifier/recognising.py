"""Telling whether a photo is one that the classifier was fitted on."""

import torch
from torch import Tensor

from fewsight.classifier.experts.base import POOLED
from fewsight.classifier.fitted import Fitted
from fewsight.classifier.gallery import SIGNATURE, SupportPhoto
from fewsight.classifier.inputs import Photo
from fewsight.classifier.intake import make_signature
from fewsight.classifier.likeness import DUPLICATE_COSINE, same_signature
from fewsight.ops.vectors import unit

_CANDIDATES = 4


class Recogniser:
    """Finds the labelled photo that a photo is a copy of, also when it was rescaled or saved again."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, gallery = fitted, fitted.gallery
        self.known = unit(gallery.tensors[POOLED][:, fitted.view].float()) if gallery.entries else None

    def original(self, photo: Photo, pooled: Tensor) -> SupportPhoto | None:
        """The photo is decoded again only if its ``pooled`` vector [C] is near to a labelled photo's."""
        if self.known is None:
            return None
        fitted = self.fitted
        cosines, rows = (self.known @ unit(pooled.float())).topk(min(_CANDIDATES, len(self.known)))
        rows = rows[cosines > DUPLICATE_COSINE]
        if not len(rows):
            return None
        square = fitted.squares(fitted.picture(photo), fitted.choices.framings[:1])[0][0]
        signature = torch.from_numpy(make_signature(square.numpy())).flatten()
        rows = rows[same_signature(signature, fitted.gallery.tensors[SIGNATURE][rows].flatten(1))]
        return fitted.gallery.entries[int(rows[0])] if len(rows) else None
