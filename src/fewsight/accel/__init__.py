"""Every hand-written kernel and dispatch trick. ``FEWSIGHT_ACCEL=0`` turns them all off.

Networks know nothing of this package. It is applied to them from outside, and recognises torch's own layers.
To add a kernel for some layers, write a function like those in ``kernels.py`` and list it there.
"""

from fewsight.accel.allocator import reusing_memory
from fewsight.accel.applying import accelerated
from fewsight.accel.folding import fold_batch_norm
from fewsight.accel.search import fused_search
from fewsight.accel.switch import enabled, without
from fewsight.accel.waiting import sharing_cores

__all__ = ["accelerated", "enabled", "fold_batch_norm", "fused_search", "reusing_memory", "sharing_cores", "without"]
