"""Linear layers under autocast, on weights that are already in bfloat16 and in oneDNN's own layout.

Otherwise each call casts the weights, rearranges them, and copies the bias into every row of the result. The kept
copy takes half as much memory as the weights. In float32 it would take as much again, and gains nothing on a batch.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

_USUAL_ROWS = 1024  # the layout is chosen for this many tokens, and serves any number


class _Packed(NamedTuple):
    """``stamp`` changes if the weight is changed in place or replaced, or the precision is."""

    stamp: tuple[object, ...]
    weight: Tensor


_PACKED = WeakTensorKeyDictionary()


def can_pack(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """A layer's own float32 matrix, in a call that needs no gradient."""
    tensors = [input, weight] if bias is None else [input, weight, bias]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return False
    own = type(weight) is nn.Parameter and not weight.requires_grad and not weight.is_inference()
    return own and weight.dim() == 2 and weight.dtype == torch.float32 and input.dim() >= 2 and input.numel() > 0


def packed_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.linear``, through the two operators that torch's compiler uses for a frozen network."""
    dtype = torch.get_autocast_dtype("cpu")
    stamp, packed = (weight._version, weight.data_ptr(), dtype), _PACKED.get(weight)
    if packed is None or packed.stamp != stamp:
        packed = _Packed(stamp, torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), _USUAL_ROWS))
        _PACKED[weight] = packed
    bias = None if bias is None else bias.to(dtype)
    return torch.ops.mkldnn._linear_pointwise(input.to(dtype), packed.weight, bias, "none", [], "")
