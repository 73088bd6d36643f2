"""fewsight's networks as one would first write them in PyTorch, on the same weights."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.methods.qpn import QPN


def plain_copy(backbone: nn.Module) -> nn.Module:
    """In torch's default layout. Called directly, a backbone uses no kernel."""
    return deepcopy(backbone).to(memory_format=torch.contiguous_format)


def plain_qpn(head: QPN, support: Tensor, queries: Tensor) -> Tensor:
    """Regions ``support`` [N, K·T, C] and ``queries`` [Q, T, C] -> logits [Q, N]."""
    directions = F.normalize(queries, dim=-1).flatten(0, 1)
    cosines, index = (directions @ F.normalize(support, dim=-1).mT).topk(head.settings.neighbours)
    chosen = support[torch.arange(len(support), device=support.device)[:, None, None], index]
    prototypes = (cosines.softmax(-1)[..., None] * chosen).sum(2)
    relations = (F.normalize(prototypes, dim=-1) * directions).sum(-1)
    return head.classifier(relations.unflatten(1, queries.shape[:2]))[..., 0].T
