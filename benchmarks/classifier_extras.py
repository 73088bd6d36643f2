"""What each way past plain frozen features adds to a classifier, on the same draws.

    python benchmarks/classifier_extras.py turns tiles=data/tiles:6:20 --backbone hf:facebook/dinov2-small:112px

"extremes" sets the classifier beside one without that expert, "size" doubles the backbone's input, and "turns" and
"fine-tune" are the options of those names. Sets are named as for classifier_accuracy.py.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from classifier_bench import accuracy, cached_draft, fit, gallery_of, sharing_fits, split
from measuring import estimate, save_result
from photo_sets import PhotoSet, photo_set
from scipy import stats

from fewsight.classifier.fine_tuning import with_tuned_backbone
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.photos import as_photos
from fewsight.classifier.presets import DEFAULT_BACKBONE
from fewsight.classifier.training_data import TrainingData
from fewsight.classifier.turns import turned
from fewsight.core.errors import counted

Variant = tuple[TrainingData, Gallery]
Pair = Callable[[list[int]], tuple[Variant, Variant]]  # from the rows to fit on: without the extra, and with it


def chosen(draft: TrainingData, **choices: object) -> TrainingData:
    return replace(draft, choices=draft.choices.model_copy(update=choices))


def without(gallery: Gallery, suffix: str) -> Gallery:
    return replace(gallery, tensors={key: own for key, own in gallery.tensors.items() if not key.endswith(suffix)})


def extremes(draft: TrainingData, photos: PhotoSet, _: Path) -> Pair:
    gallery = gallery_of(draft, photos)
    return lambda _: ((draft, without(gallery, "extremes")), (draft, gallery))


def turns(draft: TrainingData, photos: PhotoSet, _: Path) -> Pair:
    gallery = gallery_of(chosen(draft, turns=True), photos)
    return lambda _: ((draft, without(gallery, turned(""))), (draft, gallery))


def size(draft: TrainingData, photos: PhotoSet, cache: Path) -> Pair:
    """Both see only the whole photo."""
    name = f"{draft.source.name}:{2 * draft.source.encoder.preprocessing.image_size}px"
    small, large = (chosen(own, framing="whole") for own in (draft, cached_draft([name], cache)[0]))
    pair = (small, gallery_of(small, photos)), (large, gallery_of(large, photos))
    return lambda _: pair


def fine_tune(draft: TrainingData, photos: PhotoSet, _: Path) -> Pair:
    gallery = gallery_of(draft, photos)

    def pair(rows: list[int]) -> tuple[Variant, Variant]:
        tuned = with_tuned_backbone(draft, as_photos(photos.paths[n] for n in rows), [photos.labels[n] for n in rows])
        return (draft, gallery), (tuned, gallery_of(tuned, photos))

    return pair


EXTRAS = {"extremes": extremes, "turns": turns, "size": size, "fine-tune": fine_tune}


def compare(pair: Pair, photos: PhotoSet, shots: int, draws: int) -> dict[str, object]:
    """The interval is over the draws, all of which come from the same few photos."""
    figures = []
    for seed in range(draws):
        support, queries = split(photos, shots, seed)
        with sharing_fits():
            figures.append([accuracy(fit(d, own.select(support)), own.select(queries)) for d, own in pair(support)])
    before, after = np.array(figures).T
    gain = float((after - before).mean())
    if draws > 2:
        gain = estimate(gain, float(stats.t.ppf(0.975, draws - 1) * stats.sem(after - before)))
    row = {"Set": photos.name, "Shots": shots, "Without": float(before.mean()), "With": float(after.mean())}
    print(row, flush=True)
    return row | {"Gain": gain}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("extra", choices=EXTRAS)
    parser.add_argument("sets", nargs="+", type=photo_set)
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 5])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--cache", type=Path, default=Path("runs/embeddings"))
    arguments = parser.parse_args()
    draft, rows = cached_draft([arguments.backbone], arguments.cache)[0], []
    for photos in arguments.sets:
        pair = EXTRAS[arguments.extra](draft, photos, arguments.cache)
        rows += [compare(pair, photos, shots, arguments.draws) for shots in arguments.shots]
    budget = f"{counted(arguments.draws, 'draw')}, in {draft.source.encoder.runtime.precision}"
    save_result(f"classifier-{arguments.extra}", rows, budget=budget, seeds=range(arguments.draws))


if __name__ == "__main__":
    main()
