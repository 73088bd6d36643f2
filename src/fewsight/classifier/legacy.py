"""A backbone that is another one plus a low-rank change to its linear layers (LoRA; Hu et al., 2022)."""

from collections.abc import Mapping
from copy import deepcopy

import safetensors.torch
import torch
from torch import Tensor

from fewsight.core.errors import FewsightError
from fewsight.models.encoder import Encoder
from fewsight.models.loading import LoadedBackbone

ADAPTER_FILE = "adapter.safetensors"


def is_adapted(source: LoadedBackbone) -> bool:
    return ADAPTER_FILE in source.files


def pack_adapter(factors: Mapping[str, tuple[Tensor, Tensor]]) -> bytes:
    """From each layer's ``up`` [out, R] and ``down`` [R, in], whose product is added to its weight."""
    tensors = {
        f"{layer}/{part}": factor.detach().cpu().half().contiguous()
        for layer, pair in factors.items()
        for part, factor in zip(("up", "down"), pair, strict=True)
    }
    return safetensors.torch.save(tensors)


@torch.no_grad()
def with_adapter(base: LoadedBackbone, adapter: bytes) -> LoadedBackbone:
    """A copy of ``base`` with the adapter merged in. It runs where ``base`` does, and reads no text."""
    backbone = deepcopy(base.encoder.backbone)
    try:
        factors = safetensors.torch.load(adapter)
        for layer in {name.rpartition("/")[0] for name in factors}:
            weight = backbone.get_parameter(f"{layer}.weight")
            weight.addmm_(factors[f"{layer}/up"].to(weight), factors[f"{layer}/down"].to(weight))
    except (safetensors.SafetensorError, AttributeError, KeyError, RuntimeError) as error:
        raise FewsightError(f"The fine-tuned weights do not fit {base.name}.") from error
    encoder = Encoder(backbone, base.encoder.preprocessing).eval()
    encoder.run_on(base.encoder.runtime)
    return LoadedBackbone(f"{base.name} (fine-tuned)", encoder, None, {ADAPTER_FILE: adapter}, embedding=base.embedding)
