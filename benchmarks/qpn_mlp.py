"""How far QPN's MLP is from an average of its relation map, on 5-way 1-shot episodes of the validation classes.

python benchmarks/qpn_mlp.py data/cifar_fs EXPERIMENT_FOLDER

It measures the longest QPN runs in the folder of an experiment. An average has the same slope for every region, so the
angle is between the MLP's gradient and a vector of ones. A new MLP is measured on the same relation maps.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch
from measuring import save_result
from torch import Tensor, nn
from torch.nn import functional as F
from validation_episodes import fitted_episodes

import fewsight
from fewsight.evaluation.protocol import Protocol
from fewsight.methods.qpn import QPN
from fewsight.models.card import ModelCard
from fewsight.models.network import FewShotModel
from fewsight.models.weights import MODEL_FILE, MODEL_FORMAT

PROTOCOL = Protocol(ways=5, shots=1, queries=5, episodes=100, seed=0)


@torch.no_grad()
def relation_maps(model: FewShotModel, card: ModelCard, data: Path) -> tuple[Tensor, Tensor]:
    """Every query's maps [queries, N, T], and its right way [queries]."""
    maps, targets = [], []
    for state, queries, ways in fitted_episodes(model, card, data, PROTOCOL):
        maps.append(model.head.relation_map(state, queries[None])[0].transpose(0, 1))
        targets.append(ways)
    return torch.cat(maps), torch.cat(targets)


def angle_to_an_average(mlp: nn.Module, maps: Tensor) -> float:
    """In degrees, as a mean over the maps [..., T]."""
    maps = maps.clone().requires_grad_()
    (slopes,) = torch.autograd.grad(mlp(maps).sum(), maps)
    return F.cosine_similarity(slopes, torch.ones_like(slopes), dim=-1).clamp(-1, 1).acos().rad2deg().mean().item()


def measure(run: Path, card: ModelCard, data: Path) -> dict[str, float]:
    model = fewsight.load_model(run).eval()
    maps, targets = relation_maps(model, card, data)
    by_mlp, by_average = model.head.classifier(maps)[..., 0].argmax(1), maps.mean(-1).argmax(1)
    torch.manual_seed(card.run.seed)
    new = QPN(model.head.shape, model.head.settings)
    return {
        "Angle when new, degrees": angle_to_an_average(new.classifier, maps),
        "Angle when trained, degrees": angle_to_an_average(model.head.classifier, maps),
        "Same answer as the average, %": 100 * (by_mlp == by_average).float().mean().item(),
        "Right with the MLP, %": 100 * (by_mlp == targets).float().mean().item(),
        "Right with the average, %": 100 * (by_average == targets).float().mean().item(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    asked = parser.parse_args()
    cards = {
        file.parent: MODEL_FORMAT.read_header(file) for file in sorted(asked.runs.glob(f"runs/qpn-*/{MODEL_FILE}"))
    }
    steps = max(card.steps_done for card in cards.values())
    longest, found = {run: card for run, card in cards.items() if card.steps_done == steps}, defaultdict(list)
    for run, card in longest.items():
        head = card.run.recipe.head.model_dump()
        kind = ("QPN" if head["generator"] else "No parts", "An average" if head["initial_scale"] else "torch's")
        found[kind].append(measure(run, card, asked.data))
    rows = [
        {"Head": head, "The MLP's start": start} | {key: fmean(each[key] for each in seeds) for key in seeds[0]}
        for (head, start), seeds in sorted(found.items())
    ]
    budget = f"runs of {steps:,} steps, and {PROTOCOL.ways * PROTOCOL.queries} queries in each of {PROTOCOL.episodes}"
    seeds = sorted({card.run.seed for card in longest.values()})
    save_result("qpn-mlp", rows, budget=f"{budget} episodes; each figure is a mean over the seeds", seeds=seeds)


if __name__ == "__main__":
    main()
