"""Tensor operations for your own heads."""

from fewsight.methods.ops.neighbours import nearest_descriptors

__all__ = ["nearest_descriptors"]
