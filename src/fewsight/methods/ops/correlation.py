"""MLCN's three ways of weighting an image's M descriptors of C values."""

import torch
from torch import Tensor

from fewsight.methods.ops.vectors import cosine, standardise, unit


def attention(values: Tensor, dim: int, temperature: float, standardised: bool) -> Tensor:
    """A softmax over the positions along ``dim``: eq. 1 on features, and the inner part of eq. 4 on cosines."""
    return ((standardise(values, dim) if standardised else values) / temperature).softmax(dim)


def cross_weights(queries: Tensor, support: Tensor, temperature: float, standardised: bool) -> tuple[Tensor, Tensor]:
    """Eq. 4 for every pair of a query [E, Q, M, C] and a support image [E, N, K, M, C].

    Gives the query's weights and the support image's, both [E, Q, N, K, M].
    """
    episodes, count, positions, _ = queries.shape
    cosines = unit(queries).flatten(1, 2) @ unit(support).flatten(1, 3).mT
    cosines = cosines.view(episodes, count, positions, *support.shape[1:4])  # [E, Q, M, N, K, M]
    query_weights = attention(cosines, 2, temperature, standardised).mean(-1).permute(0, 1, 3, 4, 2)
    return query_weights, attention(cosines, -1, temperature, standardised).mean(2)


def pair_cosines(queries: Tensor, support: Tensor, mask: Tensor, weights: tuple[Tensor, Tensor]) -> Tensor:
    """Eq. 5 and the cosine of eq. 6: pool both sides of each pair, average over shots, compare. -> [E, Q, N].

    The weights are those of ``cross_weights``. Constant factors are left out, since a cosine ignores them.
    """
    query_weights, support_weights = (side * mask[:, None, :, :, None] for side in weights)
    pooled_query = query_weights.sum(3) @ queries  # [E, Q, N, C]
    pooled_support = support_weights.flatten(3).transpose(1, 2) @ support.flatten(2, 3)  # [E, N, Q, C]
    return cosine(pooled_query, pooled_support.transpose(1, 2))


@torch.no_grad()
def pattern_weights(
    descriptors: Tensor, components: int, concentration: float, rounds: int, prior: Tensor | None = None
) -> Tensor:
    """Eq. 7–10: fit a mixture to each image's descriptors [..., M, C].

    Gives weights [..., M] whose sum with the descriptors is the mean of the component means. They carry no
    gradient, which is the paper's first-order approximation. ``prior`` [..., M] scales each descriptor's part in
    every mean, and may add axes.
    """
    positions = descriptors.shape[-2]
    # A mean is a weighted sum of descriptors, so the rounds need only their M × M products.
    gram = descriptors @ descriptors.mT
    lengths = gram.diagonal(dim1=-2, dim2=-1).sqrt()[..., None, :]
    starts = torch.linspace(0, positions - 1, min(components, positions), device=gram.device).round().long()
    shares = torch.eye(positions, dtype=gram.dtype, device=gram.device)[starts]  # [components, M]
    for _ in range(rounds):
        products = shares @ gram
        mean_lengths = (products * shares).sum(-1, keepdim=True).clamp_min(0).sqrt()
        cosines = products / (mean_lengths * lengths).clamp_min(1e-12)
        log_responsibility = (concentration * cosines).log_softmax(-2)
        if prior is not None:
            log_responsibility = log_responsibility + prior.clamp_min(1e-30).log()[..., None, :]
        shares = log_responsibility.softmax(-1)
    return shares.mean(-2)
