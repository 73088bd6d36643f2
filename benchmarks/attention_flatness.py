"""How flat each MLCN branch's attention is, on 5-way 1-shot episodes of the validation classes.

python benchmarks/attention_flatness.py data/cifar_fs MODEL...

A MODEL is a shipped model or a run folder. Flat attention is average pooling: it uses 100% of the positions, its
largest weight is one even share, and its pooled vector makes an angle of 0 with the plain average.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from measuring import save_result
from torch import Tensor
from torch.nn import functional as F
from validation_episodes import fitted_episodes

import fewsight
from fewsight.evaluation.protocol import Protocol
from fewsight.methods.base import State
from fewsight.methods.mlcn import MLCN
from fewsight.models.card import ModelCard
from fewsight.models.weights import MODEL_FORMAT, model_file, shipped_models

PROTOCOL = Protocol(ways=5, shots=1, queries=3, episodes=50, seed=0)


def flatness(weights: Tensor, descriptors: Tensor) -> dict[str, float]:
    """Of weights [..., M, C or 1] over the positions of descriptors [..., M, C], averaged over images."""
    shares, positions = weights / weights.sum(-2, keepdim=True), weights.shape[-2]
    cosines = F.cosine_similarity((shares * descriptors).sum(-2), descriptors.mean(-2), dim=-1)
    return {
        "Positions used, %": 100 * torch.special.entr(shares).sum(-2).exp().mean().item() / positions,
        "Largest weight, in even shares": positions * shares.amax(-2).mean().item(),
        "Angle to the average, degrees": cosines.clamp(-1, 1).acos().rad2deg().mean().item(),
    }


def episode_flatness(head: MLCN, state: State, queries: Tensor) -> Iterator[tuple[str, dict[str, float]]]:
    """Of the queries' attention, by branch. Their embeddings are [Q, *F]."""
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
    for state, queries, _ in fitted_episodes(model, card, data, PROTOCOL):
        for branch, figures in episode_flatness(model.head, state, queries):
            found[branch].append(figures)
    return [
        {"Model": label(name, card), "Branch": branch} | {key: np.mean([e[key] for e in each]) for key in each[0]}
        for branch, each in found.items()
    ]


def label(name: str, card: ModelCard) -> str:
    """An experiment's run folder has a digest for a name, so a run is described by what it changed."""
    if name in shipped_models():
        return f"`{name}`"
    changes = [f"`{key}={value}`" for key, value in card.run.overrides.items() if key.startswith("head.")]
    return ", ".join([f"{card.total_steps:,} steps", f"seed {card.run.seed}", *changes])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+")
    asked = parser.parse_args()
    rows = [row for model in asked.models for row in measure(model, asked.data)]
    budget = f"the {PROTOCOL.ways * PROTOCOL.queries} queries of each of {PROTOCOL.episodes} episodes"
    save_result("attention-flatness", rows, budget=budget, seeds=[PROTOCOL.seed])
