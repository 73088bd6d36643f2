"""One kind of evidence about a photo's class.

n photos in V framings, N classes, Q queries. Unlike a head, an expert takes a flat list of photos with labels,
so that one large class does not pad ten thousand small ones.
"""

from typing import NamedTuple, Self

from torch import Tensor

from fewsight.core.features import Features
from fewsight.heads import State
from fewsight.ops.regions import Region
from fewsight.ops.vectors import unit

POOLED = "pooled"


def of_backbone(name: str, number: int) -> str:
    """What something is called for backbone ``number``, counted from 0: "pooled", "pooled-2" and so on."""
    return f"{name}-{number + 1}" if number else name


class RegionVectors(NamedTuple):
    """The T regions of n photos: where they lie, their unit vectors [n, T, D], and how much each counts [n, T]."""

    boxes: list[Region]
    directions: Tensor
    weights: Tensor


class Expert:
    name: str
    reads: str = POOLED
    """The name under which this expert's embeddings of the photos are kept."""
    backbone: int = 0
    """The number of the backbone whose features it reads."""
    weight: float = 1.0
    """Its weight when there are no photos to hold out, and the centre of the prior when there are."""
    weight_if_agreeing: float = 0.0
    """What it gains when there are none, as far as it finds the same photos alike as the pooled vector does."""
    prior_std: float | None = None
    """The prior's standard deviation; None if the scale of its scores is not known beforehand."""
    fits_one_framing: bool = True
    """It learns from the queries' framing alone, so it is fitted again for each."""
    learns_from_unlabelled: bool = False
    """It has ``adapt``, and so its embeddings are kept for unlabelled photos too."""
    learns_from_turns: bool = False
    """Its support gains mirrored and turned copies as further framings, if the user asked for them."""
    stand_in: str | None = None
    """If its backbone was tuned on the labels, no photo can test it. This names the expert that is tested for it."""

    def on(self, backbone: int) -> Self:
        """Move this expert from the first backbone to another."""
        self.backbone = backbone
        self.name, self.reads = of_backbone(self.name, backbone), of_backbone(self.reads, backbone)
        return self

    def embed(self, features: Features) -> Tensor:
        """Features of B images -> [B, *F]."""
        return features.pooled

    def worth_embedding(self, photos: int) -> bool:
        return True

    def worth_fitting(self, photos: int, classes: int) -> bool:
        return True

    def require_room(self, classes: int, shots: int, embedding: tuple[int, ...]) -> None:
        """Refuse, before the photos are embedded, a job that this expert could not hold in memory."""

    def fit(self, support: Tensor, labels: Tensor, classes: int) -> State:
        """Half-precision ``support`` [n, V, *F], with the queries' framing first; sorted ``labels`` [n]."""
        raise NotImplementedError

    def amend(self, state: State, support: Tensor, labels: Tensor, places: Tensor) -> State:
        """What ``fit`` would give, or nearly, where an earlier ``state`` was fitted on almost the same photos.

        ``places`` [N] has each class's number in that state, or -1 if the class is new or its photos have changed.
        """
        return self.fit(support, labels, len(places))

    def adapt(self, state: State, shots: Tensor, unlabelled: Tensor, shares: Tensor, kept: float) -> State:
        """A state fitted on ``shots`` [N], once each ``unlabelled`` [U, V, *F] joins by its ``shares`` [U, N].

        The share ``kept`` of each score still comes from the labelled photos alone.
        """
        raise NotImplementedError

    def score(self, state: State, queries: Tensor, lead: Tensor) -> Tensor:
        """``queries`` [Q, *F] -> [Q, N]. ``lead`` [Q, N] is what the experts before this one think."""
        raise NotImplementedError

    def compare(self, state: State, query: Tensor, photos: Tensor) -> Tensor:
        """How like ``query`` [*F] each of ``photos`` [n, *F] is, in this expert's terms: [n]."""
        return unit(photos) @ unit(query)

    def explain_scores(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        """Named logits [Q, N] of this expert's parts, each of which gets a Grad-CAM map."""
        return {}

    def explain_attention(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        """Named weights [Q, N, H, W] of a query's positions."""
        return {}

    def explain_regions(self, state: State, embedded: Tensor) -> RegionVectors | None:
        """The regions of photos [n, *F], if this expert matches regions."""
        return None
