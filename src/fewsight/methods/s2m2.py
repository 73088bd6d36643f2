"""The head of S2M2.

The method is its training: the recipe's stages, with rotation and then mixup (training/base_batch.py).
"""

from fewsight.methods.base import Traits, register_head
from fewsight.methods.baselinepp import BaselinePP


@register_head("s2m2")
class S2M2(BaselinePP):
    """Training with rotations and manifold mixup, then the cosine layer of Baseline++.

    Mangla et al., "Charting the Right Manifold: Manifold Mixup for Few-shot Learning" (2020).
    https://arxiv.org/abs/1907.12087

    It has the settings of `BaselinePP`.
    """

    traits = Traits(classwise=False, ordered=True, trained_into_the_backbone=True)
