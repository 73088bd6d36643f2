"""The head of MAML."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.features import Features, FeatureShape
from fewsight.methods.base import State, Traits, pixels_of, register_head
from fewsight.methods.ops.vectors import zero_masked
from fewsight.methods.shared import ALL, CountOrZero, VectorHead, VectorSettings, Ways

Weights = dict[str, Tensor]
LAYER = "layer."  # the prefix of the last layer's weights; the others are the backbone's


class MAMLSettings(VectorSettings):
    features: Literal["pooled", "flat", "max"] = "flat"
    ways: Ways = 5
    rate: NonNegativeFloat = 0.01
    steps: CountOrZero = 5
    test_steps: CountOrZero = 10
    order: Literal[1, 2] = 2
    batch_statistics: bool = True


@register_head("maml")
class MAML(VectorHead):
    """Model-agnostic meta-learning: a few gradient steps of the whole network, from a learned initialisation.

    Finn et al., "Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks" (2017).
    https://arxiv.org/abs/1703.03400

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        ways: The outputs of the last layer. Training fills this in.
        rate: The inner learning rate.
        steps: The inner steps in training.
        test_steps: The inner steps in evaluation.
        order: 2 differentiates through the inner steps; 1 treats their gradients as constants.
        batch_statistics: Whether BatchNorm normalises the queries by their own statistics, which is transductive.
            Otherwise it uses the shots'.
    """

    Settings: ClassVar[Any] = MAMLSettings

    def __init__(self, shape: FeatureShape, settings: MAMLSettings) -> None:
        super().__init__(shape, settings)
        self.layer = nn.Linear(self.width, settings.ways)

    @property
    def traits(self) -> Traits:
        return self.traits_with(
            transductive=self.settings.batch_statistics,
            classwise=False,
            ordered=True,
            most_ways=self.settings.ways,
            reads_pixels=True,
            reads_features=False,
            support_passes=1 + self.settings.order * self.settings.steps,
        )

    def embed(self, features: Features) -> Tensor:
        return pixels_of(features)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        """Each episode's adapted weights, and its shots, which can stand in for the queries' batch statistics."""
        ways = torch.arange(mask.shape[1], device=mask.device)[:, None].expand(mask.shape[1:])
        adapted = [self.adapt(shots[real], ways[real], len(ways)) for shots, real in zip(support, mask, strict=True)]
        weights = {f"weights.{name}": torch.stack([each[name] for each in adapted]) for name in adapted[0]}
        return weights | {"shots": zero_masked(support, mask), "mask": mask}

    def score(self, state: State, queries: Tensor) -> Tensor:
        scores = []
        for episode, pixels in enumerate(queries):
            weights = {
                name.removeprefix("weights."): value[episode]
                for name, value in state.items()
                if name.startswith("weights.")
            }
            if self.settings.batch_statistics and len(pixels) > 1:
                scores.append(self.logits(weights, pixels))
            else:
                shots = state["shots"][episode][state["mask"][episode]]
                scores.append(self.logits(weights, torch.cat([shots, pixels]), slice(len(shots)))[len(shots) :])
        return torch.stack(scores)[..., : state["mask"].shape[1]]

    def logits(self, weights: Weights, pixels: Tensor, statistics: slice = ALL, second_order: bool = False) -> Tensor:
        body = {name: weight for name, weight in weights.items() if not name.startswith(LAYER)}
        features = self.network.run(pixels, body, statistics, second_order)
        return F.linear(self.vectors(features), weights[f"{LAYER}weight"], weights[f"{LAYER}bias"])

    def adapt(self, pixels: Tensor, labels: Tensor, ways: int) -> Weights:
        """The inner loop, on one episode's real shots."""
        settings = self.settings
        meta_training = self.training and torch.is_grad_enabled()

        def gradients(weights: Weights, second_order: bool = False) -> Weights:
            loss = F.cross_entropy(self.logits(weights, pixels, ALL, second_order)[:, :ways], labels)
            # A backbone may hold weights that its forward pass never uses.
            found = torch.autograd.grad(loss, list(weights.values()), create_graph=second_order, materialize_grads=True)
            return dict(zip(weights, found, strict=True))

        with torch.enable_grad():
            weights = self.starting_weights(gradients)
            for _ in range(settings.steps if self.training else settings.test_steps):
                gradient = gradients(weights, meta_training and settings.order == 2)
                weights = {name: weight - self.rate_of(name) * gradient[name] for name, weight in weights.items()}
        return weights if meta_training else {name: weight.detach() for name, weight in weights.items()}

    def starting_weights(self, gradients: Any) -> Weights:
        """The weights that are adapted, which are all but the frozen ones.

        ``gradients`` maps any such set to the gradients of the shots' loss.
        """
        body = {name: weight for name, weight in self.network.weights().items() if weight.requires_grad}
        return body | dict(self.layer.named_parameters(LAYER[:-1]))

    def rate_of(self, name: str) -> float:
        return self.settings.rate

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return 2**14  # so that few episodes' weights are held at once
