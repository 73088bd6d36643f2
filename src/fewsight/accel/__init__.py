"""Every hand-written kernel and dispatch trick. ``FEWSIGHT_ACCEL=0`` turns them all off.

Networks know nothing of this package. It is applied to them from outside, and recognises torch's own layers.
To add a kernel for some layers, write a function like those in ``kernels.py`` and list it there.
"""

from fewsight.accel.dispatch import enabled, fused_search, without
from fewsight.accel.folding import fold_batch_norm
from fewsight.accel.kernels import accelerated
from fewsight.accel.process import reusing_memory, sharing_cores

__all__ = ["accelerated", "enabled", "fold_batch_norm", "fused_search", "reusing_memory", "sharing_cores", "without"]
