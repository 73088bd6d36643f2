"""The head of MetaOptNet."""

from typing import Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.features import FeatureShape
from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.vectors import identity_like, list_shots, solve
from fewsight.methods.shared import Count, VectorHead, VectorSettings


class MetaOptNetSettings(VectorSettings):
    solver: Literal["svm", "ridge"] = "svm"
    cost: PositiveFloat = 0.1
    penalty: PositiveFloat = 50.0
    rounds: Count = 100
    scale: PositiveFloat = 1.0
    smoothing: float = Field(0.0, ge=0, lt=0.5)


@register_head("metaoptnet")
class MetaOptNet(VectorHead):
    """A multi-class SVM, or ridge regression, on the shots. Training differentiates its optimum.

    Lee et al., "Meta-Learning with Differentiable Convex Optimization" (2019).
    https://arxiv.org/abs/1904.03758

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        solver: `svm` or `ridge`.
        cost: The SVM's C.
        penalty: The ridge regression's λ.
        rounds: The iterations of the SVM's solver.
        scale: The initial value of the learned factor of the logits.
        smoothing: The label smoothing of the episode loss.
    """

    Settings = MetaOptNetSettings
    traits = Traits(classwise=False)

    def __init__(self, shape: FeatureShape, settings: MetaOptNetSettings) -> None:
        super().__init__(shape, settings)
        self.scale = nn.Parameter(torch.tensor(settings.scale))

    def fit(self, support: Tensor, mask: Tensor) -> State:
        settings = self.settings
        shots, labels = list_shots(support, mask)
        gram = shots @ shots.mT
        if settings.solver == "ridge":
            return {"weights": shots.mT @ solve(gram + settings.penalty * identity_like(gram), 2 * labels)}
        kernel = gram + identity_like(gram)
        dual, free = _svm_dual(kernel.detach(), labels, settings.cost, settings.rounds)
        return {"weights": shots.mT @ (_with_gradient(dual, free, kernel) if kernel.requires_grad else dual)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return self.scale * queries @ state["weights"]

    def losses(self, support: Tensor, mask: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        ways, logits = mask.shape[1], self(support, mask, queries).flatten(0, 1)
        smoothing = self.settings.smoothing * ways / (ways - 1)  # torch would give the true class a share of it
        return {"episode": F.cross_entropy(logits, targets.flatten(), label_smoothing=smoothing)}


def _svm_dual(kernel: Tensor, labels: Tensor, cost: float, rounds: int) -> tuple[Tensor, Tensor]:
    """Crammer and Singer's dual variables [E, n, N], and which of them are below their bounds.

    By ADMM, which unlike projected gradient is not slowed by the one large eigenvalue of uncentred features.
    """
    real, bounds = labels.sum(-1, keepdim=True), cost * labels
    count = real.sum(1, keepdim=True)
    trace = (kernel.diagonal(dim1=1, dim2=2)[..., None] * real).sum(1, keepdim=True)
    step = 1 + (trace - real.mT @ kernel @ real / count) / count  # the mean eigenvalue after centring
    inverse = solve(kernel + step * identity_like(kernel), identity_like(kernel).expand_as(kernel))
    ranks = torch.arange(1, labels.shape[-1] + 1, device=labels.device)
    dual = drift = slack = torch.zeros_like(labels)
    for _ in range(rounds):
        wanted = 1.6 * inverse @ (labels + step * (dual - drift)) - 0.6 * dual + drift
        # In each row, bounds − dual lies on a simplex whose total is the cost.
        slack = bounds - wanted
        level = ((slack.sort(descending=True).values.cumsum(-1) - cost * real) / ranks).amax(-1, keepdim=True)
        slack = (slack - level).relu()
        dual = bounds - slack
        drift = wanted - dual
    return dual, (slack > 0).to(dual.dtype) * real


def _with_gradient(dual: Tensor, free: Tensor, kernel: Tensor) -> Tensor:
    """``dual`` with its implicit gradient: as the kernel changes, free variables stay optimal and rows sum to 0."""
    episodes, count, ways = dual.shape
    tangent = free.diag_embed() - free[..., None] * free[:, :, None] / free.sum(-1).clamp_min(1)[..., None, None]
    curvature = torch.einsum("eiab,eij,ejbc->eiajc", tangent, kernel.detach() - identity_like(kernel), tangent)
    curvature = curvature.reshape(episodes, count * ways, count * ways)
    push = tangent @ ((kernel - kernel.detach()) @ dual)[..., None]
    return dual - solve(curvature + identity_like(curvature), push.flatten(1, 2)).view_as(dual)
