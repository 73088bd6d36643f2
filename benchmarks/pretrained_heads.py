"""Do MLCN and QPN, trained on frozen DINOv2-small, beat a linear probe on classes and domains that they never saw?

    python benchmarks/pretrained_heads.py DATA_FOLDER EMBEDDINGS_FOLDER RUNS_FOLDER [--validation]

The heads train on most classes of birds and grocery, through `fewsight train` and the built-in recipes. Photos go
through the backbone only if EMBEDDINGS_FOLDER lacks them. Finished runs are kept in RUNS_FOLDER. With --validation,
only the validation classes are scored and nothing is saved: use that to choose settings.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from measuring import estimate, save_result
from photo_sets import cache_features, photo_set
from PIL import Image
from torch import Tensor

import fewsight
from fewsight.classifier.multiclass.members import Probe
from fewsight.classifier.photos import as_photos, input_crops
from fewsight.classifier.presets import DEFAULT_BACKBONE
from fewsight.core.device import Runtime
from fewsight.core.features import Features
from fewsight.data.episodes import Episodes, Stream, draw_episodes
from fewsight.evaluation.result import mean_with_interval
from fewsight.models.backbones.vit import VisionTransformer
from fewsight.models.encoder import Encoder
from fewsight.models.loading import load_backbone

SETS = {
    "birds": "birds:50:10",
    "grocery": "grocery:81:10",
    "waste": "waste:6:20",
    "steel": "steel:6:20",
    "tiles": "tiles:6:20",
    "omniglot": "omniglot/test:50:8",
}
SPLITS = {
    "train": {"birds": slice(30), "grocery": slice(50)},
    "val": {"birds": slice(30, 40), "grocery": slice(50, 61)},
    "test": {"birds": slice(40, None), "grocery": slice(61, None)} | dict.fromkeys(list(SETS)[2:], slice(None)),
}
VARIANTS = {
    "patches alone, trained": {"backbone.pooled_weight": 0},
    "with the pooled vector, untrained": {"train.steps": 0},
    "with the pooled vector, trained": {},
}
EPISODES, MAX_WAYS, QUERIES = 100, 10, 3
Scorer = Callable[[Tensor, Tensor], Tensor]


class Squares(NamedTuple):
    """Whole photos as the backbone's input, uint8 [n, S, S, 3], class after class."""

    pixels: Tensor
    classes: list[str]
    counts: np.ndarray


def read_split(data: Path, split: str, encoder: Encoder) -> dict[str, Squares]:
    sets = {}
    for name, part in SPLITS[split].items():
        photos = photo_set(f"{name}={data}/{SETS[name]}")
        classes = list(dict.fromkeys(photos.labels))[part]
        paths = [path for path, label in zip(photos.paths, photos.labels, strict=True) if label in classes]
        pictures = (photo.picture(encoder.preprocessing.image_size) for photo in as_photos(paths))
        pixels = np.concatenate([input_crops(picture, encoder.preprocessing, ["whole"]) for picture in pictures])
        sets[name] = Squares(torch.from_numpy(pixels), classes, np.array(list(map(photos.labels.count, classes))))
    return sets


def write_training_data(data: Path, out: Path, encoder: Encoder) -> None:
    """The squares themselves, so that training meets the very pixels that were embedded."""
    for split in ("train", "val"):
        for name, (pixels, classes, counts) in read_split(data, split, encoder).items():
            for number, label in enumerate(np.repeat(classes, counts)):
                folder = out / split / f"{name}-{label}"
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels[number].numpy()).save(folder / f"{number}.bmp")


def share_embeddings(encoder: Encoder, folder: Path) -> None:
    """Make every other copy of the network read the features that this ``encoder`` keeps in ``folder``."""
    cache_features(encoder, folder)
    encoder.backbone.forward = encoder.backbone.forward  # this copy still computes

    @torch.autocast("cpu", enabled=False)
    def forward(_: VisionTransformer, pixels: Tensor) -> Features:
        return encoder((pixels.permute(0, 2, 3, 1) * encoder.std + encoder.mean).round().byte().contiguous())

    VisionTransformer.forward = forward


def probe(encoder: Encoder, pixels: Tensor) -> Scorer:
    vectors, expert = torch.cat([encoder(batch).pooled for batch in pixels.split(8)]), Probe(alone=True)

    def score(support: Tensor, queries: Tensor) -> Tensor:
        ways, shots = support.shape
        state = expert.fit(vectors[support.flatten(), None], torch.arange(ways).repeat_interleave(shots), ways)
        return expert.score(state, vectors[queries], torch.empty(0))

    return score


def head(model: torch.nn.Module, pixels: Tensor) -> Scorer:
    embeddings = torch.cat([model.embed(batch) for batch in pixels.split(8)])
    return lambda support, queries: model.head(
        embeddings[support[None]], torch.ones(1, *support.shape, dtype=torch.bool), embeddings[queries[None]]
    )[0]


def accuracies(score: Scorer, episodes: Episodes) -> np.ndarray:
    right = [score(support, queries).argmax(1) == targets for support, queries, targets in zip(*episodes, strict=True)]
    return 100 * torch.stack(right).double().mean(1).numpy()


@torch.no_grad()
def test(predictor: Callable[[Tensor], Scorer], sets: dict[str, Squares]) -> dict[int, np.ndarray]:
    """By shots, the accuracy [sets, episodes]. Every learner gets the same episodes."""
    found: dict[int, list[np.ndarray]] = {1: [], 5: []}
    for pixels, classes, counts in sets.values():
        score, ways = predictor(pixels), min(MAX_WAYS, len(classes))
        for shots, own in found.items():
            episodes = draw_episodes(counts, range(EPISODES), ways, shots, QUERIES, 0, Stream.EVALUATION)
            own.append(accuracies(score, episodes))
    return {shots: np.stack(own) for shots, own in found.items()}


def table_rows(results: dict[str, dict[int, np.ndarray]], names: list[str]) -> list[dict[str, object]]:
    rows, seen = [], np.isin(names, list(SPLITS["train"]))
    for shots in (1, 5):
        for method, result in results.items():
            row = {"Shots": shots, "Method": method}
            for name, values in zip(names, result[shots], strict=True):
                row[name.capitalize()] = estimate(*mean_with_interval(values))
            gaps = result[shots] - results["Probe"][shots]
            for title, part in (("Gap, new classes", gaps[seen]), ("Gap, new domains", gaps[~seen])):
                row[title] = estimate(*mean_with_interval(part.mean(0))) if part.any() else None
            rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for folder in ("data", "embeddings", "runs"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    encoder = load_backbone(DEFAULT_BACKBONE).encoder
    encoder.run_on(Runtime.choose("cpu"))
    share_embeddings(encoder, options.embeddings / "dinov2-small")
    if not (training_data := options.runs / "data").exists():
        write_training_data(options.data, training_data, encoder)
    sets = read_split(options.data, "val" if options.validation else "test", encoder)
    results, steps = {"Probe": test(partial(probe, encoder), sets)}, 0
    for method in ("mlcn", "qpn"):
        for number, (variant, overrides) in enumerate(VARIANTS.items()):
            out = options.runs / f"{method}-{number}"
            run = fewsight.train(f"{method}-dinov2-frozen", training_data, out, overrides=overrides, resume=True)
            results[f"{method.upper()}, {variant}"] = test(partial(head, fewsight.load_model(out)), sets)
            steps = max(steps, run.steps)
    rows = table_rows(results, list(sets))
    if options.validation:
        print(*rows, sep="\n")
    else:
        budget = f"{steps} steps, {EPISODES} test episodes a set, backbone in {encoder.runtime.precision}"
        save_result("pretrained-heads", rows, budget=budget, seeds=[0])


if __name__ == "__main__":
    main()
