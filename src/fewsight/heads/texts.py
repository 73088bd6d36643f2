"""What a head that needs names is told of its classes."""

from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor


@dataclass(frozen=True)
class ClassTexts:
    """The classes' names, as the text half of a model such as CLIP or SigLIP reads them.

    Args:
        vectors: One unit vector for each class, in the space of the pooled image vectors. `Head.fit_with_names` gets
            [E, N, C], and `score_episode` takes [N, C].
        scale: What the model multiplies the cosine of an image and a text by. CLIP's is 100.

    Example:
        ```python
        def fit_with_names(self, support, mask, texts):  # in a head
            return {"weights": texts.scale * texts.vectors}
        ```
    """

    vectors: Tensor
    scale: float = 100.0

    def of(self, index: Any) -> Self:
        """The texts at `vectors[index]`, such as those of each episode's classes."""
        return replace(self, vectors=self.vectors[index])

    def to(self, target: Any) -> Self:
        """The same texts on another device, or in another type."""
        return replace(self, vectors=self.vectors.to(target))
