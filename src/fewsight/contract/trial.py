"""A head on a tiny network, with random episodes."""

from functools import cached_property

import torch
from torch import Tensor

from fewsight.config.schema import Data, Part, Recipe
from fewsight.core.features import Features
from fewsight.heads import ClassTexts, State
from fewsight.model.network import FewShotModel
from fewsight.ops.vectors import unit

E, N, K, Q = 2, 4, 3, 6
_SIDE = 16
_BACKBONE = Part(name="conv4", widths=[6, 8], pool_after=[1, 2], unpadded=[2], leak=0.3)  # type: ignore[call-arg]


class Trial:
    """The map is 8 × 3 × 3. All is in float64, so that what differs by more than rounding is a fault."""

    def __init__(self, head: Part, seed: int = 0) -> None:
        torch.manual_seed(seed)
        self.part = head
        self.model = FewShotModel.from_recipe(Recipe(backbone=_BACKBONE, head=head, data=Data(image_size=_SIDE)))
        self.model.double().eval()
        self.head = self.model.head

    def pixels(self, *axes: int) -> Tensor:
        """[*axes, 3, S, S]. The images differ in colour and contrast too, which survive pooling."""
        noise, tint = (torch.randn(*axes, 3, side, side, dtype=torch.float64) for side in (_SIDE, 1))
        return 3 * (noise + tint)

    def features(self, pixels: Tensor) -> Features:
        return self.model.encoder.run(pixels.flatten(0, -4))

    def embed(self, pixels: Tensor) -> Tensor:
        """[*axes, 3, S, S] -> [*axes, *F]."""
        return self.head.embed(self.features(pixels)).unflatten(0, pixels.shape[:-3])

    @cached_property
    def episode(self) -> tuple[Tensor, Tensor, Tensor]:
        """Support, mask and queries. Some classes have fewer shots than others."""
        mask = torch.ones(E, N, K, dtype=torch.bool)
        mask[0, 1, 1:] = mask[1, 2, 0] = False
        return self.embed(self.pixels(E, N, K)), mask, self.embed(self.pixels(E, Q))

    def new_texts(self, episodes: int, ways: int) -> ClassTexts:
        return ClassTexts(unit(torch.randn(episodes, ways, self.head.shape.channels, dtype=torch.float64)), 10.0)

    @cached_property
    def texts(self) -> ClassTexts:
        return self.new_texts(E, N)

    def fit(self, support: Tensor, mask: Tensor, texts: ClassTexts | None = None) -> State:
        """A head that needs names gets ``texts``, which by default are those of ``episode``."""
        if self.head.traits.needs_names:
            return self.head.fit_with_names(support, mask, (texts or self.texts).to(support.dtype))
        return self.head.fit(support, mask)

    def run(self, support: Tensor, mask: Tensor, queries: Tensor, texts: ClassTexts | None = None) -> Tensor:
        """The head's scores, with ``texts`` as for ``fit``."""
        names = [(texts or self.texts).to(support.dtype)] if self.head.traits.needs_names else []
        return self.head(support, mask, queries, *names)

    @cached_property
    def scores(self) -> Tensor:
        return self.run(*self.episode)
