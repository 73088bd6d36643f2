"""When this package must stand back, and leave the work to torch's own layers.

Choosing a kernel for the neighbour search.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fewsight.core.errors import UsageError

# torch has no public way to ask for a module's hooks.
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_LEFT_OUT = ContextVar[tuple[str, ...]]("left_out", default=())
_MAX_DESCRIPTORS = 2**24  # the CPU's kernel counts positions in float32


def enabled(name: str = "") -> bool:
    """Whether the trick of that name may be used: never with ``FEWSIGHT_ACCEL=0``, nor while compiling or exporting."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return os.environ.get("FEWSIGHT_ACCEL") != "0" and name not in _LEFT_OUT.get()


@contextmanager
def without(*names: str) -> Iterator[None]:
    """Leave out some tricks in this thread. docs/performance.md has their names."""
    token = _LEFT_OUT.set((*_LEFT_OUT.get(), *names))
    try:
        yield
    finally:
        _LEFT_OUT.reset(token)


def has_hooks(module: nn.Module) -> bool:
    """Whether somebody would miss this module's call: through a hook of its own, or one on all modules."""
    return any(getattr(module, kind) or getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS)


def is_rerouted(module: nn.Module) -> bool:
    """Whether another tool, such as ``torch.compile``, has already replaced what a call of this module does."""
    return "forward" in vars(module) or vars(module).get("_compiled_call_impl") is not None


class Search(NamedTuple):
    """``run`` maps query [E, Q, C], support [E, N, M, C], k and mask [E, N, M] to similarity and index [E, N, Q, k]."""

    run: Callable[[Tensor, Tensor, int, Tensor], tuple[Tensor, Tensor]]
    has_gradient: bool


def fused_search(support: Tensor) -> Search | None:
    """The kernel for descriptors [E, N, M, C] of this type and on this device, if there is one."""
    if not enabled("search") or support.dtype != torch.float32:
        return None
    if support.is_cuda and os.environ.get("FEWSIGHT_TRITON") == "1":
        if not find_spec("triton"):
            raise UsageError("FEWSIGHT_TRITON=1 needs Triton, which comes only with torch's Linux wheels. Unset it.")
        from fewsight.accel.neighbours_triton import triton_search

        return Search(triton_search, has_gradient=False)
    if support.is_cpu and support.shape[2] <= _MAX_DESCRIPTORS:
        from fewsight.accel.neighbours_cpu import FusedSearch  # Numba is slow to import

        return Search(FusedSearch.apply, has_gradient=True)
    return None
