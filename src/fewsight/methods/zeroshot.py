"""The head of zero-shot CLIP, on which the other heads that read names build."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field
from torch import Tensor

from fewsight.core.settings import Settings
from fewsight.methods.base import TEMPLATE, ClassTexts, Head, State, Traits, register_head
from fewsight.methods.ops.vectors import unit


class ZeroShotSettings(Settings):
    templates: tuple[Annotated[str, Field(pattern=r"\{\}")], ...] = Field((TEMPLATE,), min_length=1, max_length=100)


@register_head("zeroshot")
class ZeroShot(Head):
    """The cosine to the text of each class's name. The shots are not looked at.

    Radford et al., "Learning Transferable Visual Models From Natural Language Supervision" (2021).
    https://arxiv.org/abs/2103.00020

    Args:
        templates: Sentences in which `{}` stands for a class's name. Their vectors are averaged.
    """

    Settings: ClassVar[Any] = ZeroShotSettings
    traits = Traits(needs_names=True)

    @property
    def templates(self) -> Sequence[str]:
        return self.settings.templates

    def fit_with_names(self, support: Tensor, mask: Tensor, texts: ClassTexts) -> State:
        return {"weights": texts.scale * texts.vectors}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return unit(queries) @ state["weights"].mT

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return 1
