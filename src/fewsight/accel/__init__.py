"""Custom kernels and other speed optimisations. ``FEWSIGHT_ACCEL=0`` turns them all off.

Networks do not depend on this package. It is applied to them from outside, and recognises torch's standard layers.
To add a kernel, write a function like those in ``kernels.py`` and add it to ``KERNELS``.
"""

from fewsight.accel.dispatch import enabled, fused_search, without
from fewsight.accel.folding import fold_batch_norm
from fewsight.accel.kernels import accelerated
from fewsight.accel.process import reusing_memory, sharing_cores

__all__ = ["accelerated", "enabled", "fold_batch_norm", "fused_search", "reusing_memory", "sharing_cores", "without"]
