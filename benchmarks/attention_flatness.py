"""How flat each MLCN branch's attention is, on 5-way 1-shot episodes of the validation classes.

    python benchmarks/attention_flatness.py data/cifar_fs MODEL...

Flat attention is average pooling. "Positions used" is the exponential of the attention's entropy, as a share of the
map, so flat attention uses 100%. Its largest weight is then one even share, and its pooled vector makes an angle of 0
with the plain average of the same map. The figures are means over queries.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from measuring import command_line, save_result
from torch import Tensor
from torch.nn import functional as F

import fewsight
from fewsight.data.decoded import decode_classes
from fewsight.data.splits import evaluation_classes
from fewsight.evaluation.protocol import Protocol
from fewsight.methods.base import State
from fewsight.methods.mlcn import MLCN
from fewsight.models.card import ModelCard
from fewsight.models.network import FewShotModel
from fewsight.models.weights import MODEL_FORMAT, model_file

PROTOCOL = Protocol(ways=5, shots=1, queries=3, episodes=50, seed=0)


def flatness(weights: Tensor, descriptors: Tensor) -> dict[str, float]:
    """The flatness of ``weights`` [..., M, C or 1] over M ``descriptors`` [..., M, C], averaged over images."""
    shares, positions = weights / weights.sum(-2, keepdim=True), weights.shape[-2]
    cosines = F.cosine_similarity((shares * descriptors).sum(-2), descriptors.mean(-2), dim=-1)
    return {
        "Positions used, %": 100 * torch.special.entr(shares).sum(-2).exp().mean().item() / positions,
        "Largest weight, in even shares": positions * shares.amax(-2).mean().item(),
        "Angle to the average, degrees": cosines.clamp(-1, 1).acos().rad2deg().mean().item(),
    }


def fitted_episodes(model: FewShotModel, card: ModelCard, data: Path) -> Iterator[tuple[State, Tensor]]:
    """For each episode: the head's state, and the queries' embeddings [Q, *F]."""
    classes = evaluation_classes(data, "val", card.run.classes)
    pixels = decode_classes(classes, model.encoder.preprocessing).pixels
    episodes = PROTOCOL.draw(np.array(classes.counts))
    for numbers in zip(episodes.support, episodes.queries, strict=True):
        support, queries = (model.embed(torch.as_tensor(pixels[each.flatten()])) for each in numbers)
        yield model.head.fit(support[None, :, None], torch.ones(1, len(support), 1, dtype=torch.bool)), queries


def episode_flatness(head: MLCN, state: State, queries: Tensor) -> Iterator[tuple[str, dict[str, float]]]:
    """The flatness of the queries' attention, by branch. Their embeddings are [Q, *F]."""
    descriptors = queries[:, None, : head.shape.positions].double()
    for branch, weights in head.branch_attention(state, queries[None]).items():
        # Each channel has its own self-attention, and their mean would look flatter than any of them.
        weights = head.self_attention(descriptors) if branch == "self" else weights[0, ..., None].double()
        yield branch, flatness(weights, descriptors)


@torch.no_grad()
def measure(name: str, data: Path) -> list[dict[str, object]]:
    model, card = fewsight.load_model(name).eval(), MODEL_FORMAT.read_header(model_file(name))
    if not isinstance(model.head, MLCN) or model.head.settings.centring in ("support", "episode"):
        raise SystemExit(f"{name} is not an MLCN that centres each image by itself.")
    found = defaultdict(list)
    for state, queries in fitted_episodes(model, card, data):
        for branch, figures in episode_flatness(model.head, state, queries):
            found[branch].append(figures)
    return [
        {"Model": f"`{name}`", "Branch": branch} | {key: np.mean([e[key] for e in each]) for key in each[0]}
        for branch, each in found.items()
    ]


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+", help="Shipped models or run folders.")
    asked = parser.parse_args()
    rows = [row for model in asked.models for row in measure(model, asked.data)]
    budget = f"the {PROTOCOL.ways * PROTOCOL.queries} queries of each of {PROTOCOL.episodes} episodes"
    save_result("attention-flatness", rows, budget=budget, seeds=[PROTOCOL.seed])
