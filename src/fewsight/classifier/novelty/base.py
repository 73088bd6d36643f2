"""What every way of telling unknown photos has in common."""

from collections.abc import Sequence

from torch import Tensor

from fewsight.classifier.experts import Expert
from fewsight.classifier.panel import Embeddings

NOVELTIES = "novelties"
"""In a calibration: the novelties of labelled photos that were held out, from which any rejection rate follows."""

SMALLEST_DISTANCE = 1e-6  # under it, a cosine distance is rounding
_MOST_LEAN = 10


class Detector:
    """Gives each photo a novelty from 0 up, which is higher for a stranger one."""

    readers: Sequence[Expert] = ()
    """The experts whose embeddings it needs, beside the pooled vectors."""

    def novelty(self, queries: Embeddings) -> Tensor:
        """``queries`` [Q, *F] -> [Q]."""
        raise NotImplementedError

    def tensors(self) -> list[Tensor]:
        """Those that it compares a photo with, which are nearly all of its size."""
        raise NotImplementedError


def lean(to_known: Tensor, to_negative: Tensor) -> Tensor:
    """The factor by which novelty grows where the nearest negative is nearer than the nearest labelled photo."""
    return (to_known / to_negative.clamp_min(SMALLEST_DISTANCE)).clamp(1, _MOST_LEAN)
