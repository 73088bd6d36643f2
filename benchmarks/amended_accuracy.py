"""Compare a large classifier that has taken as many small changes as it may with a full fit of the same photos.

    python benchmarks/amended_accuracy.py NAME=FOLDER:CLASSES:PHOTOS... [--cache runs/embeddings]

The sets are joined into one. Two photos of each class are the queries, and the rest must come to over 1,020.
Two classes arrive whole, and the other changes are single photos.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from measuring import save_result
from photo_sets import cache_features, photo_set

from fewsight.classifier.amending import MAX_AMENDED
from fewsight.classifier.classifier import empty_draft
from fewsight.classifier.embedding import embed_photos
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.multiclass.fitting import fit_model
from fewsight.classifier.photos import as_photos
from fewsight.classifier.presets import PRESETS
from fewsight.core.device import Runtime

QUERIES, NEW_CLASSES = 2, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=photo_set)
    parser.add_argument("--cache", type=Path, default=Path("runs/embeddings"))
    arguments = parser.parse_args()
    draft = empty_draft(PRESETS["default"], ClassifierConfig(thumbnails=False), Runtime.choose("cpu"))
    cache_features(draft.source.encoder, arguments.cache / draft.source.name.split("/")[1])
    labels = [f"{own.name}/{label}" for own in arguments.sets for label in own.labels]
    gallery = embed_photos(draft, as_photos([path for own in arguments.sets for path in own.paths]), labels)

    random, seen, queries, support = np.random.default_rng(0), Counter[str](), [], []
    for row, label in enumerate(labels):
        seen[label] += 1
        (queries if seen[label] <= QUERIES else support).append(row)
    new_classes = set(random.choice(list(seen), NEW_CLASSES, replace=False))
    order = sorted(random.permutation(support).tolist(), key=lambda row: labels[row] in new_classes)
    early = len(order) - int(len(order) * MAX_AMENDED / (1 + MAX_AMENDED))
    first = fit_model(replace(draft, gallery=gallery.select(order[:early])))
    whole = replace(draft, gallery=gallery.select(order))

    asked, truth, rows, tops = gallery.select(queries), np.array(labels)[queries], [], []
    for name, fitted in {"In full": fit_model(whole), "Amended": fit_model(whole, first)}.items():
        embeddings = {key: value[:, fitted.view] for key, value in asked.tensors.items()}
        answers = fitted.answer(embeddings, fitted.choices.rejection_rate)
        tops.append(np.array([answer.label for answer in answers]))
        rows.append(
            {
                "Fit": name,
                "Photos amended": fitted.findings.amended,
                "Expected accuracy, %": fitted.findings.accuracy,
                "Accuracy on the queries, %": 100 * float(np.mean(tops[-1] == truth)),
                "The same answer as in full, %": 100 * float(np.mean(tops[-1] == tops[0])),
                "Unknown, %": 100 * float(np.mean([answer.unknown for answer in answers])),
            }
        )
    save_result(
        "amending", rows, budget=f"{len(seen)} classes, {len(order):,} photos, {len(queries)} queries", seeds=[0]
    )


if __name__ == "__main__":
    main()
