"""The head of TPN."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, Traits, register_head
from fewsight.methods.ops.vectors import identity_like, list_shots, solve, squared_distances
from fewsight.methods.shared import Count, mlp, soft_cross_entropy

_MIN_SCALE = 1e-3


class TPNSettings(Settings):
    neighbours: Count = 20
    alpha: float = Field(0.99, gt=0, lt=1)
    self_loops: bool = True


@register_head("tpn")
class TPN(Head):
    """Transductive propagation network: labels spread over a learned graph of shots and queries.

    Liu et al., "Learning to Propagate Labels: Transductive Propagation Network for Few-shot Learning" (2019).
    https://arxiv.org/abs/1805.10002

    Args:
        neighbours: The number of edges that each image keeps.
        alpha: How far labels spread, from 0 to 1.
        self_loops: Whether an image is its own neighbour, as in the authors' code.
    """

    Settings = TPNSettings
    traits = Traits(needs_training=True, transductive=True, classwise=False)

    def __init__(self, shape: FeatureShape, settings: TPNSettings) -> None:
        super().__init__(shape, settings)
        layers: list[nn.Module] = []
        for in_channels, out_channels in ((shape.channels, 64), (64, 1)):
            layers += [
                nn.Conv2d(in_channels, out_channels, 3, padding=1),
                nn.BatchNorm2d(out_channels),
                nn.ReLU(),
                nn.MaxPool2d(2, padding=1),
            ]
        side = (shape.height // 2 + 1) // 2 + 1
        self.scale = nn.Sequential(*layers, nn.Flatten(), *mlp(side**2, 8, 1))
        nn.init.ones_(self.scale[-1].get_parameter("bias"))  # away from zero, by which it would divide

    def embed(self, features: Features) -> Tensor:
        """-> the flat map over its own length scale, [B, H·W·C]."""
        return features.descriptors.flatten(1) / self.scale(features.grid).abs().clamp_min(_MIN_SCALE)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        shots, labels = list_shots(support, mask)
        return {"shots": shots, "labels": labels}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return self.propagate(state, queries)[:, state["shots"].shape[1] :]

    def propagate(self, state: State, queries: Tensor) -> Tensor:
        """The propagated labels [E, n + Q, N] of the shots and then the queries: the paper's F."""
        points, count = torch.cat([state["shots"], queries], 1), queries.shape[1]
        real = F.pad(state["labels"].sum(-1), (0, count), value=1)
        weights = (-squared_distances(points, points) / (2 * points.shape[-1])).exp() * real[:, None] * real[..., None]
        if not self.settings.self_loops:
            weights = weights * (1 - identity_like(weights))
        near = weights >= weights.topk(min(self.settings.neighbours, points.shape[1])).values[..., -1:]
        weights = weights.where(near | near.mT, 0)
        scaling = (weights.sum(-1) + 1e-12).rsqrt()
        graph = weights * scaling[:, None] * scaling[..., None]
        return solve(identity_like(graph) - self.settings.alpha * graph, F.pad(state["labels"], (0, 0, 0, count)))

    def losses(self, support: Tensor, mask: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        state = self.fit(support, mask)
        labels = torch.cat([state["labels"], F.one_hot(targets, mask.shape[1])], 1)
        return {"episode": soft_cross_entropy(self.propagate(state, queries), labels).sum() / labels.sum()}

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return 4 * (shots + 15)  # a row of the graph, for the usual 15 queries
