"""Two rivals of `fit --one-class`, written plainly from their papers. Each gives scores [Q] and maps [Q, H, W]."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

_CORESET_SHARE, _CORESET_WIDTH, _NEIGHBOURS = 0.1, 128, 9


def anomaly_dino(good: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Damm et al. 2024, with no masking or rotation, on the last layer's patches [n, H, W, C]."""
    bank = F.normalize(good.flatten(0, 2).float(), dim=-1)
    maps = torch.stack([1 - (F.normalize(grid.float(), dim=-1) @ bank.T).amax(-1) for grid in queries])
    return maps.flatten(1).topk(math.ceil(maps[0].numel() / 100)).values.mean(1), maps


def patchcore_patches(name: str, pictures: list[Image.Image], size: int) -> Tensor:
    """A timm ResNet's second and third stages, each averaged over 3 × 3 neighbours: [n, H, W, C]."""
    import timm  # an optional extra

    network = timm.create_model(name, pretrained=True, features_only=True, out_indices=(2, 3)).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    patches = []
    for picture in pictures:
        square = torch.from_numpy(np.array(picture.resize((size, size), Image.Resampling.BILINEAR)))
        fine, coarse = (
            F.avg_pool2d(grid, 3, 1, 1) for grid in network(((square / 255 - mean) / std).movedim(2, 0)[None])
        )
        patches.append(torch.cat([fine, F.interpolate(coarse, fine.shape[2:], mode="bilinear")], dim=1).half())
    return torch.cat(patches).movedim(1, 3)


def patchcore(good: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Roth et al. 2022: distances to a greedy coreset, and the largest of them weighed by its match's neighbours."""
    bank, scores, maps = _coreset(good.flatten(0, 2).float()), [], []
    for grid in queries:
        distances = torch.cdist(grid.flatten(0, 1).float(), bank)
        nearest, match = distances.min(1)
        worst = nearest.argmax()
        neighbours = (bank - bank[match[worst]]).norm(dim=1).topk(_NEIGHBOURS, largest=False).indices
        scores.append((1 - distances[worst, neighbours].softmax(0)[0]) * nearest[worst])
        maps.append(nearest.view(grid.shape[:2]))
    return torch.stack(scores), torch.stack(maps)


def _coreset(patches: Tensor) -> Tensor:
    projected = patches @ torch.randn(patches.shape[1], _CORESET_WIDTH, generator=torch.Generator().manual_seed(0))
    lengths, distances, rows = projected.square().sum(1), torch.full((len(patches),), math.inf), [0]
    while len(rows) < _CORESET_SHARE * len(patches):
        distances = distances.minimum(lengths + lengths[rows[-1]] - 2 * projected @ projected[rows[-1]])
        rows.append(int(distances.argmax()))
    return patches[rows]
