"""The head of BOIL."""

from pydantic import NonNegativeFloat

from fewsight.methods.base import register_head
from fewsight.methods.maml import LAYER, MAML, MAMLSettings
from fewsight.methods.shared import CountOrZero


class BOILSettings(MAMLSettings):
    rate: NonNegativeFloat = 0.5
    layer_rate: NonNegativeFloat = 0.0
    steps: CountOrZero = 1
    test_steps: CountOrZero = 1


@register_head("boil")
class BOIL(MAML):
    """Body only in the inner loop: MAML that adapts the backbone and leaves the last layer alone.

    Oh et al., "BOIL: Towards Representation Change for Few-shot Learning" (2021).
    https://arxiv.org/abs/2008.08882

    It also has the settings of `MAML`.

    Args:
        rate: The inner learning rate of the backbone.
        layer_rate: The inner learning rate of the last layer.
    """

    Settings = BOILSettings

    def rate_of(self, name: str) -> float:
        return self.settings.layer_rate if name.startswith(LAYER) else self.settings.rate
