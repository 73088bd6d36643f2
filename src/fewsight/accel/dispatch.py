"""Deciding whether an optimisation may be used, and which kernel runs the nearest-neighbour search."""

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
_DISABLED = ContextVar[tuple[str, ...]]("disabled", default=())
_MAX_DESCRIPTORS = 2**24  # the CPU kernel stores indices as float32


def enabled(name: str = "") -> bool:
    """Whether the named optimisation may be used: never with ``FEWSIGHT_ACCEL=0``, nor while compiling or tracing."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return os.environ.get("FEWSIGHT_ACCEL") != "0" and name not in _DISABLED.get()


@contextmanager
def without(*names: str) -> Iterator[None]:
    """Disable the named optimisations in this thread. docs/performance.md lists the names."""
    token = _DISABLED.set((*_DISABLED.get(), *names))
    try:
        yield
    finally:
        _DISABLED.reset(token)


def has_hooks(module: nn.Module) -> bool:
    """Whether a hook, of its own or global, runs when this module is called."""
    return any(getattr(module, kind) or getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS)


def is_patched(module: nn.Module) -> bool:
    """Whether another tool, such as ``torch.compile``, has already replaced this module's forward pass."""
    return "forward" in vars(module) or vars(module).get("_compiled_call_impl") is not None


class Search(NamedTuple):
    """A nearest-neighbour search kernel.

    ``run`` maps query [E, Q, C], support [E, N, M, C], k and mask [E, N, M] to similarity and index [E, N, Q, k].
    """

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
