"""Sending a network's matrix products to oneDNN.

On x86, torch gives float32 linear layers and fused attention to MKL, which is at half speed on some of AMD's cores
with AVX-512. On Intel's, and with AVX2 alone, MKL is the quicker.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


def is_amd_with_avx512() -> bool:
    """Only AMD's cores have SSE4a."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(torch.cpu.get_capabilities().get("sse4a"))


def suits_onednn(network: nn.Module) -> bool:
    """A network with linear layers, in evaluation mode on one of AMD's CPUs with AVX-512."""
    if network.training or not is_amd_with_avx512():
        return False
    return any(isinstance(layer, nn.Linear) and layer.weight.is_cpu for layer in network.modules())


class OneDNNProducts(TorchFunctionMode):
    """Within this mode, those calls become the same sums as convolutions and batched products. For the CPU."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not torch.is_autocast_enabled("cpu"):
            return (_linear if function is F.linear else function)(*args, **kwargs)
        if function is F.scaled_dot_product_attention and _is_plain_attention(args, kwargs):
            return _attention(args[0], args[1], args[2], kwargs.get("scale"))
        return function(*args, **kwargs)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if input.dtype != torch.float32 or weight.dim() != 2 or not input.numel():
        return F.linear(input, weight, bias)
    column = input.reshape(1, -1, 1, input.shape[-1]).permute(0, 3, 1, 2)
    # Dilation does nothing to a 1 × 1 kernel, but without it torch goes back to MKL on one thread.
    products = F.conv2d(column, weight[:, :, None, None], bias, dilation=2)
    return products.permute(0, 2, 3, 1).reshape(*input.shape[:-1], -1)


def _is_plain_attention(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """No mask, dropout or grouping."""
    options = [value for name, value in kwargs.items() if name != "scale"]
    return len(args) == 3 and not any(isinstance(value, Tensor) or value for value in options)


def _attention(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """[B, heads, T, D] each. One image at a time, so that its scores stay in the cache."""
    keys = key.mT.contiguous()
    # The softmax ignores the keys' mean, and without it the scores are small enough for bfloat16.
    keys = (keys - keys.mean(-1, keepdim=True)) * (query.shape[-1] ** -0.5 if scale is None else scale)
    images = zip(query.contiguous(), keys, value.contiguous(), strict=True)
    by_token = torch.stack([((q @ k).softmax(-1) @ v).transpose(0, -2) for q, k, v in images])
    return by_token.transpose(1, -2)  # laid out as the next layer reads it
