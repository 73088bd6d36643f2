"""`fit --one-class` beside AnomalyDINO and PatchCore, on the same draws and at the same input size.

    python benchmarks/one_class.py data/tiles data/tiles_masks --patchcore wide_resnet50_2.tv_in1k

The folder has the class `good` and a class for each kind of defect, and the masks have the same layout. A draw fits on
16 good photos, and tests on all the others. Each set after --others is NAME=FOLDER:CLASSES:PHOTOS, of which each class
in turn is the good one, from half of its photos.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from measuring import estimate, save_result
from photo_sets import PhotoSet, cache_features, photo_set
from PIL import Image
from plain_inspection import anomaly_dino, patchcore, patchcore_patches
from scipy import stats
from sklearn.metrics import roc_auc_score
from torch import Tensor

from fewsight.classifier.classifier import empty_draft
from fewsight.classifier.embedding import embed_photos
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.multiclass.fitting import fit_model
from fewsight.classifier.one_class import photo_scores
from fewsight.classifier.photos import GOOD, as_photos
from fewsight.classifier.presets import DEFAULT_BACKBONE
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime

SHOTS, PATCHES_A_SIDE = 16, 16
OURS, WITH_NEGATIVES, DINO = "fewsight", "fewsight, given one photo of each defect as a negative", "AnomalyDINO"
Figures = dict[str, float]


def inspect(draft: TrainingData, gallery: Gallery, asked: list[int]) -> tuple[Tensor, Tensor, float]:
    """The scores and maps of the photos at the rows ``asked``, and the threshold."""
    fitted = fit_model(draft)
    maps = fitted.novelty_map({key: value[asked, 0] for key, value in gallery.tensors.items()})
    return photo_scores(maps), maps, fitted.threshold(draft.choices.rejection_rate)


def peak_distance(heat: Tensor, mask: np.ndarray) -> float:
    """From the map's peak to the nearest pixel of the mask, along the farther axis, as a share of the photo's side."""
    stretched = np.asarray(Image.fromarray(heat.numpy()).resize(mask.shape[::-1], Image.Resampling.BICUBIC))
    peak = np.unravel_index(stretched.argmax(), mask.shape)
    return (np.abs(np.argwhere(mask) - peak) / mask.shape).max(1).min(initial=1)


def judge(masks: list[np.ndarray | None], scores: Tensor, maps: Tensor, threshold: float | None = None) -> Figures:
    """A good photo has no mask."""
    bad = np.array([mask is not None for mask in masks])
    peaks = np.array([peak_distance(heat, mask) for heat, mask in zip(maps, masks, strict=True) if mask is not None])
    shares = {"AUROC": roc_auc_score(bad, scores), "Peak on the mask (%)": np.mean(peaks == 0)}
    shares["Peak within a patch of it (%)"] = np.mean(peaks <= 1 / PATCHES_A_SIDE)
    if threshold is not None:
        flagged = scores.numpy() > threshold
        shares |= {"False alarms (%)": flagged[~bad].mean(), "Defects caught (%)": flagged[bad].mean()}
    return {name: 100 * float(share) for name, share in shares.items()}


def summary(values: list[float]) -> dict[str, float]:
    return estimate(float(np.mean(values)), float(stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)))


def embedded(draft: TrainingData, photos: PhotoSet) -> Gallery:
    return embed_photos(draft, as_photos(photos.paths), [GOOD] * len(photos.paths))


def defects(draft: TrainingData, photos: PhotoSet, mask_folder: Path, resnet: str | None, draws: int) -> list[dict]:
    gallery, labels = embedded(draft, photos), np.array(photos.labels)
    masks = [
        None if label == GOOD else np.asarray(Image.open(mask_folder / label / f"{path.stem}.png").convert("L")) > 127
        for path, label in zip(photos.paths, labels, strict=True)
    ]
    peers = {DINO: (anomaly_dino, gallery.tensors["patches"][:, 0])}
    if resnet:
        pictures, size = map(draft.picture, as_photos(photos.paths)), draft.source.encoder.preprocessing.image_size
        peers[f"PatchCore on {resnet}"] = (patchcore, patchcore_patches(resnet, list(pictures), size))
    results: dict[str, list[Figures]] = defaultdict(list)
    for seed in range(draws):
        random = np.random.default_rng(seed)
        good = random.choice(np.flatnonzero(labels == GOOD), SHOTS, replace=False).tolist()
        asked = [row for row in range(len(labels)) if row not in good]
        own = replace(draft, gallery=gallery.select(good))
        results[OURS].append(judge([masks[row] for row in asked], *inspect(own, gallery, asked)))
        for name, (method, patches) in peers.items():
            results[name].append(judge([masks[row] for row in asked], *method(patches[good], patches[asked])))
        bad = [int(random.choice(np.flatnonzero(labels == label))) for label in sorted(set(labels) - {GOOD})]
        asked = [row for row in asked if row not in bad]
        answers = inspect(replace(own, negatives=gallery.select(bad)), gallery, asked)
        results[WITH_NEGATIVES].append(judge([masks[row] for row in asked], *answers))
        print(seed, {name: round(rows[-1]["AUROC"], 1) for name, rows in results.items()}, flush=True)
    for name in peers:
        pairs = zip(results[OURS], results[name], strict=True)
        results[f"fewsight, less {name.split()[0]}"] = [{"AUROC": a["AUROC"] - b["AUROC"]} for a, b in pairs]
    return [
        {"": name} | {key: summary([row[key] for row in rows]) for key in rows[0]} for name, rows in results.items()
    ]


def other_classes(draft: TrainingData, photos: PhotoSet) -> dict:
    gallery, labels, rows = embedded(draft, photos), np.array(photos.labels), []
    for label in dict.fromkeys(photos.labels):
        own, others = np.flatnonzero(labels == label).tolist(), np.flatnonzero(labels != label).tolist()
        good, asked = own[::2], own[1::2] + others[:: len(others) // 25]
        scores, _, threshold = inspect(replace(draft, gallery=gallery.select(good)), gallery, asked)
        bad, patches = labels[asked] != label, gallery.tensors["patches"][:, 0]
        peer = anomaly_dino(patches[good], patches[asked])[0]
        rows.append([roc_auc_score(bad, scores), roc_auc_score(bad, peer), np.mean(scores.numpy()[~bad] > threshold)])
    names = ["AUROC", f"AUROC of {DINO}", "False alarms (%)"]
    return {"Set": photos.name} | dict(zip(names, (100 * np.mean(rows, 0)).tolist(), strict=True))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--patchcore", metavar="RESNET", help="a timm model")
    parser.add_argument("--others", nargs="+", type=photo_set, default=[])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--cache", type=Path, default=Path("runs/embeddings"), help="delete it when embedding changes")
    arguments = parser.parse_args()
    runtime = Runtime.choose("cpu")
    draft = empty_draft([DEFAULT_BACKBONE], ClassifierConfig(one_class=True, thumbnails=False), runtime)
    cache_features(draft.source.encoder, arguments.cache / "dinov2-small")
    setting = f"DINOv2-small at 224 px in {runtime.precision}"
    if arguments.others:
        rows = [other_classes(draft, photos) for photos in arguments.others]
        save_result("one-class-others", rows, budget=f"each class in turn as the good one, {setting}")
    photos = photo_set(f"defects={arguments.photos}:1000:1000")
    rows = defects(draft, photos, arguments.masks, arguments.patchcore, arguments.draws)
    save_result("one-class", rows, budget=f"{SHOTS} good photos, {setting}", seeds=range(arguments.draws))


if __name__ == "__main__":
    main()
