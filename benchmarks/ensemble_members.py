"""What each member of the classifier's ensemble adds: the accuracy when it is left out, on the same draws.

    python benchmarks/ensemble_members.py waste=data/waste:6:20 birds=data/birds:20:10 [--preset best]

Each set is NAME=FOLDER:CLASSES:PHOTOS. The ensemble here has every member that a release has had. A draw fits on some
photos of every class, chooses the framing and the weights as `fit` does, and tests on the other photos. Each member is
fitted once for a draw, so the classes that `regions` looks at are those that the whole ensemble ranks highest.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from measuring import command_line, estimate, save_result
from photo_sets import PhotoSet, photo_set, slice_each
from scipy.stats import sem
from sklearn.metrics import balanced_accuracy_score

from fewsight.classifier.classifier import empty_data
from fewsight.classifier.copies import find_copies
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.legacy import released_members
from fewsight.classifier.multiclass.calibration import choose_weights, weights_without_holdout
from fewsight.classifier.multiclass.cross_validation import hold_out
from fewsight.classifier.multiclass.data import MultiClassData
from fewsight.classifier.multiclass.ensemble import fit_members, score_members
from fewsight.classifier.multiclass.members import Member
from fewsight.classifier.multiclass.text import Names, prompt_for
from fewsight.classifier.photos import as_photos
from fewsight.classifier.presets import PRESETS
from fewsight.core.device import Runtime

DRAWS = {1: 40, 5: 10, 20: 10}  # by the number of shots; a set with too few photos sits a number out
WHOLE = "Nothing"


def accuracies(
    members: list[Member], shots: Gallery, queries: Gallery, variants: dict[str, set[str]]
) -> dict[str, float]:
    """One draw's balanced accuracy without each variant's members."""
    rows, classes = torch.arange(len(shots.entries)), len(shots.classes)
    held = hold_out(members, shots, find_copies(shots), [0, 1]) if len(rows) > classes else None
    fitted = [fit_members(members, shots.tensors, shots.labels, rows, view) for view in (0, 1)]
    scores = [score_members(members, states, queries.queries(view), classes) for view, states in enumerate(fitted)]
    found = {}
    for variant, left_out in variants.items():
        columns = [place for place, member in enumerate(members) if member.name not in left_out]
        kept = [members[place] for place in columns]
        if held:
            view, weights = choose_weights(kept, held.scores[..., columns], held.labels)
        else:
            view, weights = weights_without_holdout(kept, shots.tensors)
        found[variant] = 100 * balanced_accuracy_score(queries.labels, (scores[view][..., columns] @ weights).argmax(1))
    return found


def measure(
    data: MultiClassData, photos: PhotoSet, variants: dict[str, set[str]]
) -> dict[tuple[int, str], list[float]]:
    """Each draw's accuracy, by the number of shots and the variant."""
    members, results = data.ensemble_of(released_members), defaultdict(list)
    embedder, labels = replace(data.embedder, extractors=members), np.array(photos.labels)
    gallery = embedder.embed_gallery(
        as_photos(photos.paths), photos.labels, Gallery(), skip_unreadable=False, cache=True
    )[0]
    for shots in (shots for shots in DRAWS if shots < gallery.labels.bincount().min()):
        for seed in range(DRAWS[shots]):
            random = np.random.default_rng(seed)
            order = [random.permutation(np.flatnonzero(labels == label)).tolist() for label in gallery.classes]
            known = gallery.select(slice_each(order, 0, shots)).in_order()
            queries = gallery.select(slice_each(order, shots, None)).in_order()
            for names in (member for member in members if isinstance(member, Names)):
                texts = data.backbones[names.backbone].cached_texts([prompt_for(each, None) for each in known.classes])
                names.with_texts(texts, known.tensors[names.reads], known.labels)
            for variant, accuracy in accuracies(members, known, queries, variants).items():
                results[shots, variant].append(accuracy)
    return results


@torch.no_grad()
def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("sets", nargs="+", type=photo_set)
    parser.add_argument("--preset", default="default", choices=PRESETS)
    parser.add_argument("--without", action="append", default=[], help="Also leave out these members together: A,B.")
    asked = parser.parse_args()
    data = empty_data(PRESETS[asked.preset], ClassifierConfig(), Runtime.choose("cpu", "float32"))
    names = [member.name for member in data.ensemble_of(released_members)]
    retired = set(names) - {member.name for member in data.members}
    variants = (
        {WHOLE: set()} | {name: {name} for name in names} | {each: set(each.split(",")) for each in asked.without}
    )
    variants |= {f"All that `fit` leaves out: {', '.join(sorted(retired))}": retired} if retired else {}
    results, rows = {photos.name: measure(data, photos, variants) for photos in asked.sets}, []
    for shots in DRAWS:
        sets = {name: own for name, own in results.items() if (shots, WHOLE) in own}
        for variant in variants if sets else []:
            changes = {name: np.subtract(own[shots, variant], own[shots, WHOLE]) for name, own in sets.items()}
            overall = np.mean(list(changes.values()), axis=0)
            accuracy = np.mean([own[shots, variant] for own in sets.values()])
            row = {"Shots": shots, "Left out": variant, "Mean accuracy": accuracy}
            if variant != WHOLE:
                row |= {"Change": estimate(overall.mean(), 1.96 * sem(overall))}
                row |= {f"On {name}": round(change.mean(), 2) for name, change in changes.items()}
            rows.append(row)
    draws = ", ".join(f"{count} {shots}-shot" for shots, count in DRAWS.items())
    budget = f"{draws} draws, from seed 0 up, in float32, on pretrained backbones"
    save_result(f"ensemble-members-{asked.preset}", rows, budget=budget)


if __name__ == "__main__":
    main()
