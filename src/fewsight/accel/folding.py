"""Folding BatchNorm into convolutions, for inference with fixed weights."""

from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from fewsight.accel.dispatch import enabled, has_hooks, is_patched
from fewsight.accel.kernels import is_halving_pool

Network = TypeVar("Network", bound=nn.Module)
Edit = dict[nn.Module, nn.Module]  # layers and their replacements

_TOLERANCE = 1e-4  # relative to the largest output


@torch.no_grad()
def fold_batch_norm(network: Network, probe: Callable[[Network], Tensor], dtype: torch.dtype | None = None) -> Network:
    """A copy of any ``network`` in evaluation mode, without the BatchNorm layers that directly follow a convolution.

    The copy shares all other tensors. It is for inference only: its activations work in place, and its pooling keeps
    no indices. A layer is kept if replacing it would change the output, as when a skip connection also reads its
    input. The original network is returned if it has hooks or no BatchNorm.

    Args:
        network: The network, which is not modified.
        probe: Runs the network that it is given on some fixed input, and returns the output.
        dtype: The type of the folded weights. Under autocast, giving its type saves converting them at every call.
    """
    modules = list(network.modules())
    if not enabled("folding") or not any(map(_is_foldable, modules)):
        return network
    if any(module.training or has_hooks(module) or is_patched(module) for module in modules):
        return network
    expected, edits = _find_edits(network, probe)

    def preserves_output(chosen: list[Edit]) -> bool:
        return bool((probe(_edited(network, chosen)) - expected).abs().max() <= _TOLERANCE * expected.abs().max())

    if not preserves_output(edits):
        edits = [edit for edit in edits if preserves_output([edit])]
        if not preserves_output(edits):
            return network
    for edit in edits:
        for layer in edit.values():
            layer.to(dtype=dtype)
    return _edited(network, edits)


def _is_foldable(module: nn.Module) -> bool:
    return type(module) is nn.BatchNorm2d and module.running_mean is not None


def _find_edits(network: Network, probe: Callable[[Network], Tensor]) -> tuple[Tensor, list[Edit]]:
    """Run the probe, and return its output and the candidate edits for the layers that it called."""
    convolved: list[tuple[Any, Tensor]] = []
    pairs: list[tuple[Any, Any]] = []
    edits: list[Edit] = []

    def record(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(layer) is nn.Conv2d:
            convolved.append((layer, output))
        elif _is_foldable(layer):
            sources = [conv for conv, result in convolved if any(result is maps for maps in inputs)]
            pairs.extend((conv, layer) for conv in sources)
        elif is_halving_pool(layer):
            edits.append({layer: _PoolWithoutIndices()})
        elif type(layer) in (nn.ReLU, nn.LeakyReLU) and convolved:  # an earlier one could overwrite the input
            slope = getattr(layer, "negative_slope", 0)
            edits.append({layer: nn.LeakyReLU(slope, inplace=True) if slope else nn.ReLU(inplace=True)})

    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.BatchNorm2d | nn.MaxPool2d | nn.ReLU | nn.LeakyReLU):
                hooks.enter_context(module.register_forward_hook(record))
        output = probe(network)
    # Fuse after the hooks are removed: a fused convolution is a copy, and would inherit them.
    return output, edits + [{conv: fuse_conv_bn_eval(conv, norm), norm: nn.Identity()} for conv, norm in pairs]


def _edited(network: Network, edits: list[Edit]) -> Network:
    # deepcopy substitutes the entries of its memo for the originals, which shares tensors and swaps layers.
    memo: dict[int, Any] = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
    memo |= {id(layer): replacement.eval() for edit in edits for layer, replacement in edit.items()}
    return deepcopy(network, memo)


class _PoolWithoutIndices(nn.Module):
    """2 × 2 max-pooling. On a CPU, torch's also writes the argmax indices, which take twice the bytes of the result."""

    def forward(self, maps: Tensor) -> Tensor:
        if not maps.is_cpu:
            return F.max_pool2d(maps, 2)
        height, width = maps.shape[-2] // 2 * 2, maps.shape[-1] // 2 * 2
        rows = torch.maximum(maps[..., 0:height:2, :], maps[..., 1:height:2, :])
        return torch.maximum(rows[..., 0:width:2], rows[..., 1:width:2])
