"""Heads run in full precision under autocast.

They are cheap beside the backbone, and their solvers, kernels and distances fail or lose accuracy in half precision.
"""

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from functools import wraps
from typing import Any, TypeVar, cast

import torch

Method = TypeVar("Method", bound=Callable[..., Any])

_DEVICE_TYPES = ("cpu", "cuda", "mps")


def without_autocast(method: Method) -> Method:
    """Under autocast, `method` runs with it switched off, and gets its half-precision tensors as float32."""

    @wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        for device_type in _DEVICE_TYPES:
            if torch.is_autocast_enabled(device_type):
                with torch.autocast(device_type, enabled=False):
                    return run(*map(full_precision, args), **full_precision(kwargs))
        return method(*args, **kwargs)

    return cast(Method, run)


def full_precision(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype in (torch.float16, torch.bfloat16) else value
    if isinstance(value, dict):
        return {name: full_precision(item) for name, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):  # Features, Lesson and ClassTexts
        return replace(value, **full_precision(vars(value)))
    return value
