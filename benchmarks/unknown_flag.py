"""How many photos of unseen classes are flagged, beside the rule of the nearest photo that version 1 used.

    python benchmarks/unknown_flag.py birds=data/birds:50:10 grocery=data/grocery:81:10

Each set is NAME=FOLDER:CLASSES:PHOTOS. A draw fits on five photos of every second class of a set, by name. The
rest of their photos are the known ones, and those of the other classes are the strangers, but for two of each that
can serve as negatives. Every eighth photo of the other sets is an unrelated one.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from measuring import save_result
from photo_sets import cache_features, photo_set

from fewsight.classifier.classifier import empty_draft
from fewsight.classifier.copies import group_copies
from fewsight.classifier.embedding import embed_photos
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.fitting import fit_model
from fewsight.classifier.multiclass.text import prompt_for, text_vectors_for
from fewsight.classifier.photos import as_photos
from fewsight.classifier.presets import PRESETS
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime

SHOTS, NEGATIVES_A_CLASS, RATE = 5, 2, 0.05


def judge(fitted: FittedModel, *parts: Gallery) -> dict[str, float]:
    known, strange, unrelated = (
        fitted.detector.novelty({key: value[:, fitted.view] for key, value in part.tensors.items()}).numpy()
        for part in parts
    )
    threshold = fitted.threshold(RATE)
    return {
        "Strangers over all but 5% of the known photos": np.mean(strange > np.quantile(known, 1 - RATE)),
        "Strangers flagged": np.mean(strange > threshold),
        "Known photos flagged": np.mean(known > threshold),
        "Unrelated photos flagged": np.mean(unrelated > threshold),
    }


def draw(draft: TrainingData, gallery: Gallery, unrelated: Gallery, seed: int) -> dict[str, dict[str, float]]:
    random, labels = np.random.default_rng(seed), gallery.labels.numpy()
    classes = [random.permutation(np.flatnonzero(labels == n)) for n in range(len(gallery.classes))]
    seen, unseen = classes[1::2], classes[::2]  # neighbours by name are often kin, which makes this hard

    def part(some: list[np.ndarray], start: int, stop: int | None) -> Gallery:
        return gallery.select([int(row) for rows in some for row in rows[start:stop]])

    fitted = fit_model(replace(draft, gallery=part(seen, 0, SHOTS)))
    # Negatives change nothing but the detector, so the experts are not fitted again.
    warned = replace(fitted, negatives=part(unseen, 0, NEGATIVES_A_CLASS))
    copies = group_copies(fitted.gallery, fitted.copy_links)
    warned = replace(warned, unknown=warned.known_photos(fitted.view, fitted.states).calibrate(copies))
    variants = {"nearest photo": replace(fitted, unknown={}), "fit to a class": fitted, "with negatives": warned}
    asked = part(seen, SHOTS, None), part(unseen, NEGATIVES_A_CLASS, None), unrelated
    return {name: judge(variant, *asked) for name, variant in variants.items()}


def open_preset(preset: str, labels: set[str], cache: Path, runtime: Runtime) -> TrainingData:
    draft = empty_draft(PRESETS[preset], ClassifierConfig(thumbnails=False), runtime)
    for source in draft.sources:
        cache_features(source.encoder, cache / source.name.split("/")[1].partition(":")[0])
    if draft.text_reader is None:
        return draft
    known = torch.load(cache / "texts.pt") if (cache / "texts.pt").exists() else {}
    prompts = [prompt_for(label, None) for label in sorted(labels)]
    return replace(draft, text_vectors=text_vectors_for(draft.sources[draft.text_reader], prompts, known, True))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=photo_set)
    parser.add_argument("--preset", choices=list(PRESETS), default="default")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--cache", type=Path, default=Path("runs/embeddings"), help="delete it when embedding changes")
    arguments, runtime = parser.parse_args(), Runtime.choose("cpu")
    labels = {label for photos in arguments.sets for label in photos.labels}
    draft = open_preset(arguments.preset, labels, arguments.cache, runtime)
    galleries = {each.name: embed_photos(draft, as_photos(each.paths), each.labels) for each in arguments.sets}
    table: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for name, gallery in galleries.items():
        unrelated = Gallery()
        for other in (other for other in galleries.values() if other is not gallery):
            unrelated = unrelated.joined(other.select(list(range(0, len(other.entries), 8))))
        draws = [draw(draft, gallery, unrelated, seed) for seed in range(arguments.draws)]
        for rule, figures in draws[0].items():
            means = {figure: 100 * float(np.mean([each[rule][figure] for each in draws])) for figure in figures}
            print(name, rule, np.round(list(means.values()), 1), flush=True)
            for figure, mean in means.items():
                table[figure][rule][name] = mean
    rows = [{"Percent": figure, "Rule": rule} | sets for figure in table for rule, sets in table[figure].items()]
    budget = f"{SHOTS} shots, the preset {arguments.preset}, in {runtime.precision}"
    save_result(f"unknown-flag-{arguments.preset}", rows, budget=budget, seeds=range(arguments.draws))


if __name__ == "__main__":
    main()
