"""The head of MatchingNet."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fewsight.core.features import FeatureShape
from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.vectors import list_shots, unit
from fewsight.methods.shared import VectorHead, VectorSettings


class MatchingNetSettings(VectorSettings):
    full_context: bool = False
    scale: PositiveFloat = 100.0
    clamp: bool = True


@register_head("matchingnet")
class MatchingNet(VectorHead):
    """Matching network: attention over all shots by cosine, with optional full context embeddings.

    Vinyals et al., "Matching Networks for One Shot Learning" (2016).
    https://arxiv.org/abs/1606.04080

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        full_context: Whether LSTMs embed the shots and the query in the context of all shots.
        scale: Multiplies the cosines.
        clamp: Whether negative cosines count as zero.
    """

    Settings = MatchingNetSettings

    def __init__(self, shape: FeatureShape, settings: MatchingNetSettings) -> None:
        super().__init__(shape, settings)
        if settings.full_context:
            self.forwards, self.backwards = nn.LSTMCell(self.width, self.width), nn.LSTMCell(self.width, self.width)
            self.reader = nn.LSTMCell(2 * self.width, self.width)

    @property
    def traits(self) -> Traits:
        return self.traits_with(classwise=not self.settings.full_context, ordered=self.settings.full_context)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        shots, real = list_shots(support, mask)[0], mask.flatten(1)
        if self.settings.full_context:
            backwards = _run_lstm(self.backwards, shots.flip(1), real.flip(1)).flip(1)
            shots = shots + _run_lstm(self.forwards, shots, real) + backwards
        return {"shots": shots, "mask": mask}

    def score(self, state: State, queries: Tensor) -> Tensor:
        """The softmax of these is the attention that each class's shots get."""
        shots, mask = state["shots"], state["mask"]
        if self.settings.full_context:
            queries = self._in_context(queries, shots, mask.flatten(1))
        cosines = (unit(queries) @ unit(shots).mT).unflatten(2, mask.shape[1:])
        logits = self.settings.scale * (cosines.relu() if self.settings.clamp else cosines)
        return logits.masked_fill(~mask[:, None], -torch.inf).logsumexp(-1)

    def _in_context(self, queries: Tensor, shots: Tensor, real: Tensor) -> Tensor:
        """The queries after attending to the shots [E, n, D], in as many LSTM steps as there are shots."""
        hidden, cell, count = queries, torch.zeros_like(queries).flatten(0, 1), real.sum(1)[:, None, None]
        for step in range(shots.shape[1]):
            read = (hidden @ shots.mT).masked_fill(~real[:, None], -torch.inf).softmax(-1) @ shots
            output, cell = self.reader(torch.cat([queries, read], -1).flatten(0, 1), (hidden.flatten(0, 1), cell))
            hidden = torch.where(step < count, output.view_as(queries) + queries, hidden)
        return hidden


def _run_lstm(lstm: nn.LSTMCell, shots: Tensor, real: Tensor) -> Tensor:
    """The hidden state at each of [E, n, D], stepping over the masked ones."""
    hidden = cell = torch.zeros_like(shots[:, 0])
    outputs = []
    for shot, kept in zip(shots.unbind(1), real[..., None].unbind(1), strict=True):
        new_hidden, new_cell = lstm(shot, (hidden, cell))
        hidden, cell = new_hidden.where(kept, hidden), new_cell.where(kept, cell)
        outputs.append(hidden)
    return torch.stack(outputs, 1)
