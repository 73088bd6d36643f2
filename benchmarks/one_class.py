"""`fit --one-class` beside AnomalyDINO and PatchCore, on the same draws and at the same input size.

    python benchmarks/one_class.py data/tiles data/tiles_masks --patchcore wide_resnet50_2.tv_in1k

The folder has the class `good` and a class for each kind of defect, and the masks have the same layout. A draw fits on
16 good photos, and tests on all the others. Cells are means with 95% intervals over the draws, which share their test
photos. The peak is that of the map at the photo's own size. In each set after `--others`, each class in turn is the
good one, from half of its photos.

All networks are pretrained. The rivals are our own plain versions: AnomalyDINO (Damm et al. 2024) on the same backbone,
with no masking or rotation, and PatchCore (Roth et al. 2022) with a coreset of 10%. anomalib's code is not run.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from draws import embedded, fit, open_backbones
from measuring import command_line, estimate, save_result
from photo_sets import PhotoSet, photo_set
from PIL import Image
from plain_inspection import anomaly_dino, patchcore, patchcore_patches
from sklearn.metrics import roc_auc_score
from torch import Tensor

from fewsight.classifier.gallery import Gallery
from fewsight.classifier.model import FittedModel
from fewsight.classifier.one_class import GOOD
from fewsight.classifier.photos import as_photos
from fewsight.classifier.presets import PRESETS
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime
from fewsight.evaluation.result import mean_with_interval

SHOTS, PATCHES_PER_SIDE = 16, 16
OURS, WITH_NEGATIVES, DINO = "fewsight", "fewsight, given one photo of each defect as a negative", "AnomalyDINO"
Figures = dict[str, float]


def inspect(model: FittedModel, gallery: Gallery, tested: list[int]) -> tuple[Tensor, Tensor, float]:
    """The scores and maps of the photos at the rows ``tested``, and the threshold."""
    queries = gallery.queries(model.view, torch.tensor(tested))
    return model.score(queries)[1], model.novelty_maps(queries)["novelty_map"], model.threshold


def peak_distance(heat: Tensor, mask: np.ndarray) -> float:
    """From the map's peak to the nearest pixel of the mask, along the farther axis, as a share of the photo's side."""
    stretched = np.asarray(Image.fromarray(heat.numpy()).resize(mask.shape[::-1], Image.Resampling.BICUBIC))
    peak = np.unravel_index(stretched.argmax(), mask.shape)
    return (np.abs(np.argwhere(mask) - peak) / mask.shape).max(1).min(initial=1)


def judge(masks: list[np.ndarray | None], scores: Tensor, maps: Tensor, threshold: float | None = None) -> Figures:
    """One draw's figures, in percent. A good photo has no mask."""
    bad = np.array([mask is not None for mask in masks])
    peaks = np.array([peak_distance(heat, mask) for heat, mask in zip(maps, masks, strict=True) if mask is not None])
    shares = {"AUROC": roc_auc_score(bad, scores), "Peak on the mask (%)": np.mean(peaks == 0)}
    shares["Peak within a patch of it (%)"] = np.mean(peaks <= 1 / PATCHES_PER_SIDE)
    if threshold is not None:
        flagged = scores.numpy() > threshold
        shares |= {"False alarms (%)": flagged[~bad].mean(), "Defects caught (%)": flagged[bad].mean()}
    return {name: 100 * float(share) for name, share in shares.items()}


def summary(values: list[float]) -> dict[str, float]:
    return estimate(*mean_with_interval(np.array(values)))


def embedded_as_good(empty: TrainingData, photos: PhotoSet) -> TrainingData:
    return embedded(empty, photos._replace(labels=[GOOD] * len(photos.paths)))


def defects(empty: TrainingData, photos: PhotoSet, mask_folder: Path, resnet: str | None, draws: int) -> list[dict]:
    whole = embedded_as_good(empty, photos)
    gallery, labels = whole.gallery, np.array(photos.labels)
    masks = [
        None if label == GOOD else np.asarray(Image.open(mask_folder / label / f"{path.stem}.png").convert("L")) > 127
        for path, label in zip(photos.paths, labels, strict=True)
    ]
    peers = {DINO: (anomaly_dino, gallery.tensors["patches"][:, 0])}
    if resnet:
        pictures, size = map(whole.embedder.picture, as_photos(photos.paths)), whole.embedder.image_size
        peers[f"PatchCore on {resnet}"] = (patchcore, patchcore_patches(resnet, list(pictures), size))
    results: dict[str, list[Figures]] = defaultdict(list)
    for seed in range(draws):
        random = np.random.default_rng(seed)
        good = random.choice(np.flatnonzero(labels == GOOD), SHOTS, replace=False).tolist()
        tested = [row for row in range(len(labels)) if row not in good]
        results[OURS].append(judge([masks[row] for row in tested], *inspect(fit(whole, good), gallery, tested)))
        for name, (method, patches) in peers.items():
            results[name].append(judge([masks[row] for row in tested], *method(patches[good], patches[tested])))
        bad = [int(random.choice(np.flatnonzero(labels == label))) for label in sorted(set(labels) - {GOOD})]
        tested = [row for row in tested if row not in bad]
        answers = inspect(fit(whole, good, negatives=gallery.select(bad)), gallery, tested)
        results[WITH_NEGATIVES].append(judge([masks[row] for row in tested], *answers))
        print(seed, {name: round(rows[-1]["AUROC"], 1) for name, rows in results.items()}, flush=True)
    for name in peers:
        pairs = zip(results[OURS], results[name], strict=True)
        results[f"fewsight, less {name.split()[0]}"] = [{"AUROC": a["AUROC"] - b["AUROC"]} for a, b in pairs]
    return [
        {"": name} | {key: summary([row[key] for row in rows]) for key in rows[0]} for name, rows in results.items()
    ]


def other_classes(empty: TrainingData, photos: PhotoSet) -> dict:
    whole = embedded_as_good(empty, photos)
    gallery, labels, rows = whole.gallery, np.array(photos.labels), []
    for label in dict.fromkeys(photos.labels):
        own, others = np.flatnonzero(labels == label).tolist(), np.flatnonzero(labels != label).tolist()
        good, tested = own[::2], own[1::2] + others[:: max(1, len(others) // 25)]
        scores, _, threshold = inspect(fit(whole, good), gallery, tested)
        bad, patches = labels[tested] != label, gallery.tensors["patches"][:, 0]
        peer = anomaly_dino(patches[good], patches[tested])[0]
        rows.append([roc_auc_score(bad, scores), roc_auc_score(bad, peer), np.mean(scores.numpy()[~bad] > threshold)])
    names = ["AUROC", f"AUROC of {DINO}", "False alarms (%)"]
    return {"Set": photos.name} | dict(zip(names, (100 * np.mean(rows, 0)).tolist(), strict=True))


@torch.no_grad()
def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--patchcore", metavar="RESNET", help="a timm model")
    parser.add_argument("--others", nargs="+", type=photo_set, default=[], metavar="NAME=FOLDER:CLASSES:PHOTOS")
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    empty = open_backbones(PRESETS["default"], one_class=True)
    setting = f"DINOv2-small at 224 px in {Runtime.choose('cpu').precision}"
    if arguments.others:
        rows = [other_classes(empty, photos) for photos in arguments.others]
        save_result("one-class-others", rows, budget=f"each class in turn as the good one, {setting}")
    photos = photo_set(f"defects={arguments.photos}:1000:1000")
    rows = defects(empty, photos, arguments.masks, arguments.patchcore, arguments.draws)
    save_result("one-class", rows, budget=f"{SHOTS} good photos, {setting}", seeds=range(arguments.draws))


if __name__ == "__main__":
    main()
