"""Small operations on batches of vectors."""

import numpy as np
import torch
from torch import Tensor

_MIN_LENGTH = 1e-12


def unit(vectors: Tensor) -> Tensor:
    """Vectors [..., C] scaled to length 1; a zero vector stays zero."""
    return vectors * inverse_length(vectors)[..., None]


def inverse_length(vectors: Tensor) -> Tensor:
    """1 / length: [..., C] -> [...]. It is finite for a zero vector."""
    return 1 / torch.linalg.vector_norm(vectors, dim=-1).clamp_min(_MIN_LENGTH)


def cosine(a: Tensor, b: Tensor) -> Tensor:
    """Cosines along the last axis, with broadcasting: [..., C] -> [...]."""
    return (a * b).sum(-1) * inverse_length(a) * inverse_length(b)


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Squared Euclidean distances: [..., A, C] and [..., B, C] -> [..., A, B]."""
    lengths = [torch.linalg.vector_norm(side, dim=-1).square() for side in (a, b)]
    return lengths[0][..., :, None] + lengths[1][..., None, :] - 2 * (b @ a.mT).mT


def standardise(values: Tensor, dim: int) -> Tensor:
    """Zero mean and unit variance along ``dim``."""
    centred = values - values.mean(dim, keepdim=True)
    return centred * (centred.square().mean(dim, keepdim=True) + 1e-5).rsqrt()


def chunks(values: Tensor, size: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of at most ``size``; one piece in a graph that is being traced, which must take any length."""
    return (values,) if torch.compiler.is_compiling() else values.split(size, dim)


def zero_masked(support: Tensor, mask: Tensor) -> Tensor:
    """``support`` [E, N, K, *F] with zeros in the slots where ``mask`` [E, N, K] is false."""
    return support.where(mask.view(*mask.shape, *[1] * (support.dim() - 3)), 0)


def class_means(support: Tensor, mask: Tensor) -> Tensor:
    """The mean of each class's real shots: [E, N, K, *F] -> [E, N, *F]."""
    shots = mask.sum(-1).view(*mask.shape[:2], *[1] * (support.dim() - 3))
    return zero_masked(support, mask).sum(2) / shots


def list_shots(support: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """[E, N, K, C] -> all shots [E, N·K, C] and their one-hot labels [E, N·K, N], both zero where masked."""
    ways = torch.eye(mask.shape[1], dtype=support.dtype, device=support.device)
    return zero_masked(support, mask).flatten(1, 2), (ways[:, None] * mask[..., None]).flatten(1, 2)


def identity_like(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def solve(matrices: Tensor, right: Tensor) -> Tensor:
    """``linalg.solve`` without its check, which makes the host wait. A singular matrix gives NaN or infinity."""
    if matrices.device.type == "mps":  # there, torch 2.11 has no gradient for it
        return solve(matrices.cpu(), right.cpu()).to(matrices.device)
    return torch.linalg.solve_ex(matrices, right).result


def fixed_uniform(like: Tensor, *shape: int) -> Tensor:
    """Numbers from 0 to 1 that are the same at every call, so that an evaluation can be repeated."""
    values = np.random.Generator(np.random.PCG64(0)).random(shape)
    return like.new_tensor(values)


def pool_shots(support: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """All of a class's descriptors in one list: [E, N, K, M, C] -> [E, N, K·M, C] and its mask [E, N, K·M]."""
    return zero_masked(support, mask).flatten(2, 3), mask.repeat_interleave(support.shape[3], dim=-1)


def principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Unit axes [R, C] of uncentred ``rows`` [n, C], and the mean square along each [R], largest first.

    Axes along which the rows do not vary are left out.
    """
    few = len(rows) < rows.shape[1]  # then the Gram matrix is smaller than the covariance
    squares, vectors = torch.linalg.eigh((rows @ rows.T if few else rows.T @ rows).double())
    kept = squares > max(1e-5 * squares[-1].item(), 1e-12)
    squares, vectors = squares[kept].flip(0).float(), vectors[:, kept].flip(1).float()
    axes = vectors.T @ rows / squares.sqrt()[:, None] if few else vectors.T
    return axes, squares / len(rows)
