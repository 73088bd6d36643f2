"""The head of SAML.

The abstract gives the three steps, and the authors' release the first and the last. How "select" weighs a pair of
regions is our interpretation.
"""

import torch
from torch import Tensor

from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, register_head
from fewsight.methods.ops.vectors import class_means
from fewsight.methods.shared import Width, mlp


class SAMLSettings(Settings):
    select: bool = True
    hidden_width: Width = 256


@register_head("saml")
class SAML(Head):
    """Semantic alignment metric learning: an MLP scores all pairs of regions. Partly our interpretation.

    Hao et al., "Collect and Select: Semantic Alignment Metric Learning for Few-Shot Learning" (2019).
    https://openaccess.thecvf.com/content_ICCV_2019/papers/Hao_Collect_and_Select_Semantic_Alignment_Metric_Learning_for_Few-Shot_Learning_ICCV_2019_paper.pdf

    Args:
        select: Whether a learned gate weighs each region. The authors' code has none.
        hidden_width: The width of the MLP.
    """

    Settings = SAMLSettings

    def __init__(self, shape: FeatureShape, settings: SAMLSettings) -> None:
        super().__init__(shape, settings)
        self.comparator = mlp(shape.positions**2, *[settings.hidden_width] * 3, 1)
        if settings.select:
            self.attention = mlp(shape.channels, shape.channels, 1)

    def embed(self, features: Features) -> Tensor:
        """-> descriptors [B, M, C]."""
        return features.descriptors

    def fit(self, support: Tensor, mask: Tensor) -> State:
        return {"classes": self._selected(class_means(support, mask))}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return self.comparator(self.relations(state, queries).flatten(3))[..., 0]

    def relations(self, state: State, queries: Tensor) -> Tensor:
        """-> [E, Q, N, M of the query, M of the class]."""
        products = torch.einsum("eqic,enjc->eqnij", self._selected(queries), state["classes"])
        return products / max(1, self.shape.positions - 1)

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return max(self.shape.positions**2, self.settings.hidden_width)

    def _selected(self, maps: Tensor) -> Tensor:
        """Centred descriptors, each times its attention, so that a pair is weighed by the product of the two."""
        centred = maps - maps.mean(-1, keepdim=True)
        return centred * 2 * self.attention(maps).sigmoid() if self.settings.select else centred
