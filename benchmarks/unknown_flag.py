"""How many photos of known classes, of unseen classes and of other sets are flagged unknown.

    python benchmarks/unknown_flag.py birds=data/birds:50:10 grocery=data/grocery:81:10

The backbones are pretrained. A draw fits on 5 photos of every second class of a set, in the order of their names, so
an unseen class often has a close relative among the known ones. The negatives are 2 further photos of each unseen
class, and every eighth photo of the other sets is an unrelated one. The figure "in hindsight" places the threshold so
that exactly 5% of the known photos are flagged; the others use the classifier's own threshold.
"""

import numpy as np
import torch
from draws import embedded, fit, open_backbones
from measuring import command_line, save_result
from photo_sets import PhotoSet, photo_set, shuffled_classes, slice_each

from fewsight.classifier.gallery import Gallery
from fewsight.classifier.model import FittedModel
from fewsight.classifier.presets import PRESETS
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime

SHOTS, NEGATIVES_PER_CLASS, RATE = 5, 2, 0.05
Figures = dict[tuple[str, str], float]  # by the photos that are counted, and by whether there were negatives


def flagged(model: FittedModel, *galleries: Gallery) -> dict[str, float]:
    known, unseen, unrelated = (model.score(gallery.queries(model.view))[1].numpy() for gallery in galleries)
    threshold = model.threshold_at(RATE)
    return {
        "Unseen classes, in hindsight": np.mean(unseen > np.quantile(known, 1 - RATE)),
        "Unseen classes": np.mean(unseen > threshold),
        "Known classes": np.mean(known > threshold),
        "Unrelated photos": np.mean(unrelated > threshold),
    }


def draw(whole: TrainingData, photos: PhotoSet, unrelated: Gallery, seed: int) -> Figures:
    classes, select = shuffled_classes(photos, np.random.default_rng(seed)), whole.gallery.select
    seen, unseen = classes[1::2], classes[::2]
    support, negatives = slice_each(seen, 0, SHOTS), select(slice_each(unseen, 0, NEGATIVES_PER_CLASS))
    tested = select(slice_each(seen, SHOTS, None)), select(slice_each(unseen, NEGATIVES_PER_CLASS, None)), unrelated
    models = {"no": fit(whole, support), "yes": fit(whole, support, negatives=negatives)}
    shares = {variant: flagged(model, *tested) for variant, model in models.items()}
    return {(kind, variant): 100 * shares[variant][kind] for kind in shares["no"] for variant in shares}


@torch.no_grad()
def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("sets", nargs="+", type=photo_set, metavar="NAME=FOLDER:CLASSES:PHOTOS")
    parser.add_argument("--preset", choices=PRESETS, default="default")
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    if len(arguments.sets) < 2:
        parser.error("Give at least two sets, since each serves as the others' unrelated photos.")
    empty, results = open_backbones(PRESETS[arguments.preset]), {}
    data = {photos.name: embedded(empty, photos) for photos in arguments.sets}
    for photos in arguments.sets:
        others = (each.gallery for name, each in data.items() if name != photos.name)
        unrelated = Gallery.of([other.select(list(range(0, len(other.entries), 8))) for other in others])
        results[photos.name] = [draw(data[photos.name], photos, unrelated, seed) for seed in range(arguments.draws)]
    rows = [
        {"Percent flagged": kind, "With negatives": variant}
        | {name: float(np.mean([each[kind, variant] for each in draws])) for name, draws in results.items()}
        for kind, variant in results[arguments.sets[0].name][0]
    ]
    budget = f"{SHOTS} shots, the preset {arguments.preset}, in {Runtime.choose('cpu').precision}"
    save_result(f"unknown-flag-{arguments.preset}", rows, budget=budget, seeds=range(arguments.draws))


if __name__ == "__main__":
    main()
