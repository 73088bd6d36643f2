"""The head of RFS."""

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from fewsight.core.features import Features
from fewsight.methods.base import State, Traits, pixels_of, register_head
from fewsight.methods.ops.vectors import list_shots, unit
from fewsight.methods.shared import Count, VectorHead, VectorSettings

# Each copy's corner in an image with a border of two units, and whether it is mirrored.
_COPIES = (
    (2, 2, True),
    (1, 1, False),
    (3, 3, True),
    (3, 0, False),
    (0, 3, True),
    (4, 2, False),
    (2, 4, False),
    (1, 0, True),
)


class RFSSettings(VectorSettings):
    copies: int = Field(5, ge=0, le=len(_COPIES))
    cost: PositiveFloat = 1.0
    rounds: Count = 100


@register_head("rfs")
class RFS(VectorHead):
    """Supervised training, with or without self-distillation, then logistic regression on unit features.

    Tian et al., "Rethinking Few-Shot Image Classification: a Good Embedding Is All You Need?" (2020).
    https://arxiv.org/abs/2003.11539

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        copies: The number of shifted copies that replace each shot; 0 uses the shot itself.
        cost: The logistic regression's C.
        rounds: The iterations of its solver.
    """

    Settings = RFSSettings

    @property
    def traits(self) -> Traits:
        return Traits(classwise=False, reads_pixels=self.settings.copies > 0)

    def embed(self, features: Features) -> Tensor:
        """-> [B, 1 + copies, D]: the image as a query, then the shifted copies that replace it as a shot."""
        views = [self.vectors(features)]
        for left, top, mirrored in _COPIES[: self.settings.copies]:
            pixels = pixels_of(features)
            side = pixels.shape[-1]
            step = side // 16
            copy = (
                F.pad(pixels, [2 * step] * 4, mode="reflect").narrow(2, top * step, side).narrow(3, left * step, side)
            )
            views.append(self.vectors(self.network.run(copy.flip(-1) if mirrored else copy)))
        return unit(torch.stack(views, 1))

    @torch.no_grad()
    def fit(self, support: Tensor, mask: Tensor) -> State:
        """Nesterov's method. Centring decouples the weights from the unpenalised bias, so each has its own step."""
        copies, cost = support[:, :, :, 1:] if self.settings.copies else support, self.settings.cost
        shots, labels = list_shots(copies.flatten(2, 3), mask.repeat_interleave(copies.shape[3], dim=-1))
        real = labels.sum(-1, keepdim=True)
        count = real.sum(1, keepdim=True)
        mean = shots.sum(1, keepdim=True) / count
        shots = (shots - mean) * real
        gram = shots.mT @ shots if self.width < shots.shape[1] else shots @ shots.mT
        curvature = 1 + cost / 2 * torch.linalg.matrix_norm(gram, keepdim=True)
        root = curvature.clamp_min(mask.shape[1]).sqrt()
        momentum = (root - 1) / (root + 1)
        weights = lookahead = shots.new_zeros(len(shots), self.width, mask.shape[1])
        biases = bias_lookahead = torch.zeros_like(labels[:, :1])
        for _ in range(self.settings.rounds):
            errors = (shots @ lookahead + bias_lookahead).softmax(-1) * real - labels
            last_weights, last_biases = weights, biases
            weights = lookahead - (lookahead + cost * shots.mT @ errors) / curvature
            biases = bias_lookahead - 2 * errors.sum(1, keepdim=True) / count
            lookahead = weights + momentum * (weights - last_weights)
            bias_lookahead = biases + momentum * (biases - last_biases)
        return {"weights": weights, "biases": biases - mean @ weights}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return queries[:, :, 0] @ state["weights"] + state["biases"]
