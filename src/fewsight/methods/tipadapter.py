"""The head of Tip-Adapter and Tip-Adapter-F."""

from collections.abc import Iterator

import torch
from pydantic import PositiveFloat
from torch import Tensor

from fewsight.methods.base import ClassTexts, State, Traits, register_head
from fewsight.methods.ops.vectors import chunks, list_shots, unit
from fewsight.methods.shared import CountOrZero, soft_cross_entropy
from fewsight.methods.zeroshot import Folds, ZeroShot, ZeroShotSettings, cross_validate, real_shots_first

# Cross-validation tries these powers of 2 as factors of the settings' α and β.
_ALPHA_POWERS, _BETA_POWERS = range(-6, 7), range(-2, 4)
_QUERY_CHUNK = 1024


class TipAdapterSettings(ZeroShotSettings):
    alpha: PositiveFloat = 1.0
    beta: PositiveFloat = 5.5
    folds: Folds = 5
    steps: CountOrZero = 0
    rate: PositiveFloat = 1e-3


@register_head("tipadapter")
class TipAdapter(ZeroShot):
    """Zero-shot scores, plus the votes of a cache that holds the shots.

    Zhang et al., "Tip-Adapter: Training-free Adaption of CLIP for Few-shot Classification" (2022).
    https://arxiv.org/abs/2207.09519

    It also has the settings of `ZeroShot`.

    Args:
        alpha: The weight of the cache.
        beta: How fast a shot's vote falls with its distance.
        folds: The number of cross-validation folds on the shots for choosing α and β; 0 turns that off.
        steps: The AdamW steps on the cache's keys, for Tip-Adapter-F. The authors take 20 for each 256 shots.
        rate: Their initial learning rate.
    """

    Settings = TipAdapterSettings

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return Traits(needs_names=True, classwise=False, ordered=self.settings.folds > 0)

    def fit_with_names(self, support: Tensor, mask: Tensor, texts: ClassTexts) -> State:
        shots, mask = real_shots_first(unit(support.detach()), mask)
        weights = texts.scale * texts.vectors
        powers = torch.cartesian_prod(shots.new_tensor(_BETA_POWERS), shots.new_tensor(_ALPHA_POWERS))
        grid = shots.new_tensor([self.settings.beta, self.settings.alpha]) * 2**powers

        def candidates(kept: Tensor, queries: Tensor) -> Iterator[Tensor]:
            keys, names = self._keys(shots, kept, weights), queries @ weights.mT
            for row in grid.split(len(_ALPHA_POWERS)):
                votes = _votes(queries, keys, _shares(kept, shots), row[0, 0])
                yield from (names + alpha * votes for alpha in row[:, 1])

        # Ties go to the pair nearest to the configured one.
        chosen = cross_validate(candidates, shots, mask, self.settings.folds, -powers.square().sum(1))
        beta, alpha = grid[chosen].T[..., None, None]
        keys = self._keys(shots, mask, weights)
        return {"weights": weights, "keys": keys, "shares": alpha * _shares(mask, shots), "beta": beta}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return super().score(state, queries) + _votes(unit(queries), state["keys"], state["shares"], state["beta"])

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return shots

    def _keys(self, shots: Tensor, mask: Tensor, weights: Tensor) -> Tensor:
        """The cache's keys: the ``shots`` [E, N, K, C], fine-tuned if ``steps`` is set."""
        settings = self.settings
        if not settings.steps:
            return shots
        points, labels = list_shots(shots, mask)
        keys, names, shares = shots.clone().requires_grad_(), points @ weights.detach().mT, _shares(mask, shots)
        optimizer = torch.optim.AdamW([keys], settings.rate, eps=1e-4)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.steps)
        for _ in range(settings.steps):
            with torch.enable_grad():
                logits = names + settings.alpha * _votes(points, keys, shares, settings.beta)
                (soft_cross_entropy(logits, labels).sum(1) / mask.sum((1, 2))).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        return keys.detach()


def _shares(mask: Tensor, like: Tensor) -> Tensor:
    """Each slot's weight [E, N, K]. All are 1 if the classes have equally many shots; no class wins by having more."""
    counts = mask.sum(2, keepdim=True).to(like.dtype)
    return mask * counts.mean(1, keepdim=True) / counts


def _votes(queries: Tensor, keys: Tensor, shares: Tensor, beta: Tensor | float) -> Tensor:
    """Unit ``queries`` [E, Q, C] and ``keys`` [E, N, K, C] -> each class's sum of exp(−β (1 − cosine)), [E, Q, N]."""
    votes = []
    for chunk in chunks(queries, _QUERY_CHUNK, dim=1):
        affinities = (beta * (chunk @ keys.flatten(1, 2).mT - 1)).exp()
        votes.append((affinities.unflatten(2, shares.shape[1:]) * shares[:, None]).sum(3))
    return torch.cat(votes, 1)
