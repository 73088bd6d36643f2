"""What the backbones from other libraries share."""

from math import isqrt

from torch import Tensor, nn

from fewsight.backbones.base import Backbone
from fewsight.core.features import FeatureShape

EARLIER_DEPTH = 0.75


class Pretrained(Backbone):
    """A frozen network whose weights come in another library's format."""

    pretrained = True

    def __init__(self, network: nn.Module) -> None:
        super().__init__(self.Settings())
        self.network = network.eval().requires_grad_(False)
        self._shapes: dict[int, FeatureShape] = {}

    @property
    def text_scale(self) -> float | None:
        """What the model multiplies the cosine of an image and a text by; None if it was not trained with text."""
        return None

    def output_shape(self, image_size: int) -> FeatureShape:
        if image_size not in self._shapes:
            blank = next(self.parameters()).new_zeros(1, 3, image_size, image_size)
            self._shapes[image_size] = FeatureShape(*self(blank).grid.shape[1:])
        return self._shapes[image_size]


def main_blocks(network: nn.Module) -> list[nn.Module]:
    """The largest stack of modules of one kind, such as a transformer's layers. It is empty if there is none."""
    stacks = [
        list(stack)
        for stack in network.modules()
        if isinstance(stack, nn.ModuleList | nn.Sequential) and len(stack) > 1 and len({type(m) for m in stack}) == 1
    ]
    return max(stacks, key=lambda stack: sum(p.numel() for block in stack for p in block.parameters()), default=[])


def tokens_to_grid(tokens: Tensor) -> Tensor:
    """[B, T, C] -> [B, C, H, W], leaving out the class and register tokens that come before the square."""
    side = isqrt(tokens.shape[1])
    return tokens[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
