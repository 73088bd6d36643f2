"""Heads on frozen pretrained backbones, in the all-way protocol at 1, 5 and 16 shots.

    python benchmarks/pretrained_leaderboard.py waste=data/waste:6:20 birds=data/birds:50:10 --out runs/leaderboard

Each set is NAME=FOLDER:CLASSES:PHOTOS, as for classifier_accuracy.py, whose cache of embeddings this shares. Each seed
divides a set anew and draws the shots once, so the intervals cover the choice of the test photos among those used.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from measuring import estimate, save_result
from photo_sets import PhotoSet, cache_features, photo_set
from torch import Tensor

from fewsight.classifier.multiclass.members import POOLED
from fewsight.classifier.photos import as_photos
from fewsight.classifier.presets import PRESETS
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime
from fewsight.core.features import Features
from fewsight.core.files import write_json
from fewsight.data.episodes import Episodes, draw_all_way
from fewsight.data.folders import ClassFiles
from fewsight.data.splits import split_images
from fewsight.evaluation.classifier_predictor import ClassifierPredictor, classify_episodes, gallery_of
from fewsight.evaluation.feature_cache import with_cached_features
from fewsight.evaluation.result import episode_accuracies, mean_with_interval
from fewsight.evaluation.runner import score_episodes
from fewsight.models.loading import LoadedBackbone, class_texts, load_backbone

SHOTS = (1, 5, 16)
MIN_QUERIES = 3  # of each class, for a set to be tested at some number of shots
DINO, SIGLIP, BOTH = "DINOv2-small", "SigLIP 2", "Both (`--preset best`)"
RIVALS = ("tipadapter", "gda", "lpplusplus")
HEADS = {
    DINO: ("auto", "probe", "protonet", "simpleshot", "alphatim"),
    SIGLIP: ("auto", "probe", "protonet", "simpleshot", "alphatim", "zeroshot", *RIVALS),
    BOTH: ("auto",),
}


class Score(NamedTuple):
    set: str
    shots: int
    backbone: str
    head: str
    marks: str
    by_seed: list[float]


def draw(photos: PhotoSet, seeds: int) -> dict[int, Episodes]:
    """By the number of shots, an episode for each seed: the first that `evaluate --seed` draws from these photos."""
    files = defaultdict(list)
    for path, label in zip(photos.paths, photos.labels, strict=True):
        files[label].append(path)
    classes = ClassFiles(photos.paths[0].parents[1], photos.name, files)
    counts, tests = np.array(classes.counts), {}
    for shots in (shots for shots in SHOTS if shots + MIN_QUERIES <= counts.min()):
        drawn = [draw_all_way(counts, split_images(classes, shots, s), range(1), shots, s) for s in range(seeds)]
        tests[shots] = Episodes(*map(torch.cat, zip(*drawn, strict=True)))
    return tests


def embedded(sources: list[LoadedBackbone], photos: PhotoSet) -> TrainingData:
    """SigLIP 2 sees only the whole photo, as its processor gives it."""
    framing = "whole" if sources[0].text_scale else "auto"
    predictor = ClassifierPredictor(sources, "auto", {"head.framing": framing})
    predictor.read_names(sorted(set(photos.labels)))
    return replace(predictor.draft, gallery=gallery_of(predictor.draft, as_photos(photos.paths), photos.labels))


def predict(draft: TrainingData, method: str, episodes: Episodes) -> tuple[Tensor, list[str]]:
    """The predicted ways [E, Q], and the method's marks."""
    if method in ("auto", "probe"):
        draft = replace(draft, choices=draft.choices.model_copy(update={"head": method}))
        return classify_episodes(draft, episodes), ["names"] * (draft.text_reader is not None)
    head, gallery = draft.source.with_head(method).head, draft.gallery
    pooled = gallery.tensors[POOLED][:, draft.choices.framings.index("whole")].float()
    texts = class_texts(draft.source, head, gallery.classes) if head.traits.needs_names else None
    embeddings = head.embed(Features(pooled, pooled[..., None, None]))
    answers = score_episodes(head, embeddings, gallery.labels, episodes, pooled.device, texts=texts)
    return answers, ["names"] * head.traits.needs_names + ["transductive"] * head.traits.transductive


def measure(photos: PhotoSet, seeds: int, cache: Path) -> list[Score]:
    dino, siglip = sources = [with_cached_features(load_backbone(name)) for name in PRESETS["best"]]
    for source in sources:
        source.run_classifier_on(Runtime.choose("cpu"))
        cache_features(source.encoder, cache / source.name.split("/")[1])
    both, scores = embedded(sources, photos), []
    drafts = {DINO: replace(both, sources=(dino,)), SIGLIP: embedded([siglip], photos), BOTH: both}
    for shots, episodes in draw(photos, seeds).items():
        for backbone, method in ((backbone, method) for backbone, methods in HEADS.items() for method in methods):
            answers, marks = predict(drafts[backbone], method, episodes)
            accuracies = episode_accuracies(episodes, answers).tolist()
            scores.append(Score(photos.name, shots, backbone, method, ", ".join(marks), accuracies))
            print(*scores[-1][:4], f"{np.mean(accuracies):.1f}", flush=True)
    return scores


def cells(by_set: dict[str, np.ndarray]) -> dict[str, Any]:
    """From each set's figure for each seed."""
    mean = estimate(*mean_with_interval(np.mean(list(by_set.values()), 0)))
    return {name: float(figures.mean()) for name, figures in by_set.items()} | {"Mean": mean}


def publish(scores: list[Score], seeds: int) -> None:
    def by_set(*row: object) -> dict[str, np.ndarray]:
        return {each.set: np.array(each.by_seed) for each in scores if (each.shots, each.backbone, each.head) == row}

    def lead(shots: int, backbone: str, rival: str) -> dict[str, np.ndarray]:
        return {name: own - by_set(shots, SIGLIP, rival)[name] for name, own in by_set(shots, backbone, "auto").items()}

    method = {"budget": f"{seeds} divisions, in {Runtime.choose('cpu').precision}", "seeds": range(seeds)}
    for shots in sorted({each.shots for each in scores}):
        rows = [
            {"Backbone": backbone, "Head": f"`{head}`", "Marks": marks} | cells(by_set(shots, backbone, head))
            for backbone, head, marks in dict.fromkeys((each.backbone, each.head, each.marks) for each in scores)
        ]
        save_result(f"pretrained-{shots}-shot", sorted(rows, key=lambda row: -row["Mean"]["mean"]), **method)
    leads = [
        {"Shots": shots, "`auto` on": backbone, "Against": f"`{rival}`"} | cells(lead(shots, backbone, rival))
        for shots, backbone, rival in product((1, 5), (BOTH, SIGLIP), RIVALS)
    ]
    save_result("pretrained-leads", leads, **method)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=photo_set)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cache", type=Path, default=Path("runs/embeddings"), help="delete it when embedding changes")
    parser.add_argument("--out", type=Path, required=True, help="for each set's scores; those found there are reused")
    arguments, scores = parser.parse_args(), []
    for photos in arguments.sets:
        if not (file := arguments.out / f"{photos.name}-{len(photos.paths)}-{arguments.seeds}.json").exists():
            write_json(file, measure(photos, arguments.seeds, arguments.cache))
        scores += [Score(*each) for each in json.loads(file.read_bytes())]
    publish(scores, arguments.seeds)


if __name__ == "__main__":
    main()
