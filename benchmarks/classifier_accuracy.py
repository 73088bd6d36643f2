"""The classifier's presets beside linear probes, on the same draws, with all of a set's classes at once.

    python benchmarks/classifier_accuracy.py waste=data/waste:6:20 birds=data/birds:50:8

Each set is NAME=FOLDER:CLASSES:PHOTOS, a folder of class folders and how much of it to use. Each photo is embedded
once; a draw fits on some photos of every class and tests on the rest. The other sets serve as unrelated photos.
This also tries other values of the classifier's constants, and writes the figures that `fewsight list backbones` shows.
"""

import argparse
import json
import multiprocessing
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from classifier_bench import (
    Figures,
    Heaps,
    accuracy,
    ask,
    cached_draft,
    calibration_error,
    fit,
    gallery_of,
    sharing_fits,
    split,
)
from classifier_settings import Trials, leave_one_out, try_settings
from measuring import ROOT, save_result
from photo_sets import PhotoSet, photo_set
from PIL import ImageOps
from plain_probe import fit_probe
from sklearn.metrics import balanced_accuracy_score

from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.model import FittedModel, Prediction
from fewsight.classifier.multiclass.members import POOLED, of_backbone
from fewsight.classifier.multiclass.text import prompt_for, text_vectors_for
from fewsight.classifier.photos import as_photos
from fewsight.classifier.presets import PRESETS, TEXT_BACKBONE
from fewsight.core.files import write_json
from fewsight.methods.ops.vectors import unit

DINO_PROBE, SIGLIP_PROBE = "Probe on DINOv2-small", "Probe on SigLIP 2"
# For each entry of the list: its backbones, its use, and the megabytes of their files.
LISTED = {
    "fast": (PRESETS["fast"], "--preset fast, DINOv2-small at 112 px", 88),
    "default": (PRESETS["default"], "--preset default, DINOv2-small", 88),
    "SigLIP 2": ((TEXT_BACKBONE,), "SigLIP 2 with the class names, on the whole photo", 1535),
    "best": (PRESETS["best"], "--preset best, DINOv2-small and SigLIP 2 with the class names", 1623),
}
SMALL_SET, MORE_DRAWS = 200, 50  # at one shot, five draws of a few classes say little
STRANGERS = 120
CALIBRATED = ("default", "best")
Answers = tuple[np.ndarray, np.ndarray]  # each test photo's confidence, and whether it is right


class Bench:
    """The backbones, opened once, the texts' vectors, and some photos of each set to serve as strangers."""

    def __init__(self, sets: list[PhotoSet], cache: Path) -> None:
        names = list(dict.fromkeys(name for backbones, _, _ in LISTED.values() for name in backbones))
        opened, self.seconds = cached_draft(names, cache)
        sources = dict(zip(names, opened.sources, strict=True))
        prompts = {prompt_for(label, None) for photos in sets for label in photos.labels}
        prompts |= {prompt_for(None, code) for photos in sets for code in codes(len(set(photos.labels)))}
        known = torch.load(cache / "texts.pt") if (cache / "texts.pt").exists() else {}
        texts = known | text_vectors_for(sources[TEXT_BACKBONE], sorted(prompts), known, True)
        torch.save(texts, cache / "texts.pt")
        self.drafts = {
            entry: replace(opened, sources=tuple(sources[name] for name in backbones), text_vectors=texts)
            for entry, (backbones, _, _) in LISTED.items()
        }
        self.drafts["SigLIP 2"] = replace(
            self.drafts["SigLIP 2"], choices=ClassifierConfig(thumbnails=False, framing="whole")
        )
        self.strangers = {photos.name: gallery_of(self.drafts["default"], sample_of(photos)) for photos in sets}


class Embedded(NamedTuple):
    """One set as each entry of ``LISTED`` embeds it, as each probe does, and the other sets' samples."""

    photos: PhotoSet
    galleries: dict[str, Gallery]
    probes: dict[str, np.ndarray]
    strangers: list[Gallery]


def codes(count: int) -> list[str]:
    return [f"{'ABCDE'[number % 5]} {17 + number}" for number in range(count)]


def sample_of(photos: PhotoSet) -> PhotoSet:
    rows = np.random.default_rng(0).permutation(len(photos.paths))[:STRANGERS]
    return PhotoSet(photos.name, [photos.paths[row] for row in rows], [photos.labels[row] for row in rows])


def embed(bench: Bench, photos: PhotoSet) -> Embedded:
    """DINOv2's probe sees the central square, and SigLIP 2's the stretched photo, as its processor gives it."""
    galleries = {entry: gallery_of(draft, photos) for entry, draft in bench.drafts.items() if entry != "default"}
    galleries["default"] = galleries["best"]  # whose first backbone is the default's
    draft = bench.drafts["default"]
    squares = np.stack([ImageOps.fit(draft.picture(photo), (224, 224)) for photo in as_photos(photos.paths)])
    dino = torch.cat([draft.source.encoder(batch).pooled for batch in torch.from_numpy(squares).split(8)])
    siglip = galleries["best"].tensors[of_backbone(POOLED, 1)][:, 0].float()
    probes = {DINO_PROBE: unit(dino).numpy(), SIGLIP_PROBE: unit(siglip).numpy()}
    return Embedded(photos, galleries, probes, [own for name, own in bench.strangers.items() if name != photos.name])


def flagged(answers: list[Prediction]) -> float:
    return 100 * np.mean([answer.unknown for answer in answers])


def probe_accuracy(data: Embedded, probe: str, support: list[int], queries: list[int]) -> float:
    vectors, labels = data.probes[probe], np.array(data.photos.labels)
    answers = fit_probe(vectors[support], labels[support]).predict(vectors[queries])
    return 100 * balanced_accuracy_score(labels[queries], answers)


def labelled_draw(bench: Bench, data: Embedded, shots: int, seed: int) -> tuple[Figures, dict[str, Answers]]:
    support, queries = split(data.photos, shots, seed)
    figures, outcomes = {name: probe_accuracy(data, name, support, queries) for name in data.probes}, {}
    for entry, draft in bench.drafts.items():
        gallery = data.galleries[entry]
        fitted, asked = fit(draft, gallery.select(support)), gallery.select(queries)
        answers = ask(fitted, asked)
        figures[entry] = accuracy(fitted, asked, answers)
        right = [answer.label == photo.label for answer, photo in zip(answers, asked.entries, strict=True)]
        outcomes[entry] = np.array([answer.probability for answer in answers]), np.array(right)
        if entry == "default" and shots > 1:
            unrelated = [
                flagged(ask(fitted, other.select(list(range(0, len(other.entries), 3))))) for other in data.strangers
            ]
            figures["known classes flagged unknown (%)"] = flagged(answers)
            figures["other sets flagged unknown, the lowest (%)"] = min(unrelated, default=np.nan)
        if entry == "best":
            figures |= without_names(bench, fitted, asked, seed)
    return figures, outcomes


def without_names(bench: Bench, best: FittedModel, asked: Gallery, seed: int) -> Figures:
    """The best preset with codes for names, and with its names' weight at zero."""
    shuffled = np.random.default_rng(seed).permutation(codes(len(best.classes))).tolist()
    fitted = fit(bench.drafts["best"], best.gallery, descriptions=dict(zip(best.classes, shuffled, strict=True)))
    silenced = replace(fitted, weights=fitted.weights | {"names": 0.0})
    return {"best, with codes for names": accuracy(fitted, asked), "best, with no names": accuracy(silenced, asked)}


def calibration(draws: list[Answers]) -> Figures:
    """Chance alone is what the measure shows for answers that are right exactly as often as they say."""
    random, (confidence, right) = np.random.default_rng(0), map(np.concatenate, zip(*draws, strict=True))
    by_chance = [calibration_error(own, random.random(len(own)) < own) for own, _ in draws for _ in range(50)]
    return {
        "calibration error": np.mean([calibration_error(*draw) for draw in draws]),
        "calibration error by chance alone": np.mean(by_chance),
        "calibration error of all draws together": calibration_error(confidence, right),
    }


def lead_over_more_draws(bench: Bench, data: Embedded) -> float:
    gallery, leads = data.galleries["default"], []
    for seed in range(MORE_DRAWS):
        support, queries = split(data.photos, 1, seed)
        ours = accuracy(fit(bench.drafts["default"], gallery.select(support)), gallery.select(queries))
        leads.append(ours - probe_accuracy(data, DINO_PROBE, support, queries))
    return float(np.mean(leads))


def mean_of(rows: list[dict[Any, float]]) -> dict[Any, float]:
    return {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}


@torch.no_grad()
def measure(photos: PhotoSet, draws: int) -> tuple[dict[int, Figures], Trials]:
    """One set's means over the draws: by shots and figure, and for each setting's values."""
    data, rows, outcomes, trials = embed(BENCH, photos), defaultdict(list), [], []
    for seed in range(draws):
        strangers = data.strangers[seed % len(data.strangers)] if data.strangers else Gallery()
        draft, gallery = BENCH.drafts["default"], data.galleries["default"]
        with sharing_fits():
            heaps = Heaps(draft, gallery, strangers, photos, seed)
            size = {"Unlabelled photos a class, in the even heap": heaps.size}
            rows[1].append(labelled_draw(BENCH, data, 1, seed)[0] | size | heaps.gains())
            figures, answers = labelled_draw(BENCH, data, 5, seed)
            rows[5].append(figures)
            outcomes.append(answers)
            trials.append(try_settings(draft, gallery, heaps, photos, seed))
    results = {shots: mean_of(own) for shots, own in rows.items()}
    for means in results.values():
        means["default, less the DINOv2 probe"] = means["default"] - means[DINO_PROBE]
        means["best, less the DINOv2 probe"] = means["best"] - means[DINO_PROBE]
        means["best, less the better probe"] = means["best"] - max(means[DINO_PROBE], means[SIGLIP_PROBE])
    if len(photos.paths) < SMALL_SET:
        results[1][f"default, less the DINOv2 probe, over {MORE_DRAWS} draws"] = lead_over_more_draws(BENCH, data)
    for entry in CALIBRATED:
        results[5] |= {f"{entry}: {name}": float(x) for name, x in calibration([o[entry] for o in outcomes]).items()}
    print(photos.name, json.dumps(results), mean_of(trials), flush=True)
    return results, mean_of(trials)


def publish(results: dict[str, dict[int, Figures]], trials: dict[str, Trials], draws: int) -> None:
    def row(shots: int, figure: str) -> dict[str, Any]:
        cells = {name: own[shots].get(figure) for name, own in results.items()}
        mean = None if None in cells.values() else float(np.mean(list(cells.values())))
        return {"Shots": shots, "": figure} | cells | {"Mean": mean}

    def rows(shots: int, *words: str) -> list[dict[str, Any]]:
        figures = dict.fromkeys(figure for own in results.values() for figure in own[shots])
        return [row(shots, figure) for word in words for figure in figures if word in figure]

    accuracies = [DINO_PROBE, SIGLIP_PROBE, *LISTED, "best, with codes for names", "best, with no names"]
    tables = {
        "classifier-accuracy": [row(k, figure) for k in (1, 5) for figure in (DINO_PROBE, "default", "best")],
        "classifier-presets": [
            each for k in (1, 5) for each in [*(row(k, figure) for figure in accuracies), *rows(k, ", less the")]
        ],
        "classifier-trust": rows(5, "calibration", "flagged"),
        "classifier-unlabelled": rows(1, "heap"),
        "classifier-settings": leave_one_out(trials),
    }
    for name, table in tables.items():
        save_result(
            name,
            table,
            budget=f"{draws} draws, in {BENCH.drafts['default'].source.encoder.runtime.precision}",
            seeds=range(draws),
        )
    listed = [
        {
            "name": backbones[0] if len(backbones) == 1 else entry,
            "backbones": backbones,
            "use": use,
            "accuracy_1_shot": round(row(1, entry)["Mean"], 1),
            "accuracy_5_shots": round(row(5, entry)["Mean"], 1),
            "sets": len(results),
            "relative_speed": round(BENCH.seconds[PRESETS["default"][0]] / sum(map(BENCH.seconds.get, backbones)), 2),
            "megabytes": megabytes,
            "licence": "Apache-2.0",
        }
        for entry, (backbones, use, megabytes) in LISTED.items()
    ]
    write_json(ROOT / "src/fewsight/classifier/backbones.json", listed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=photo_set)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1, help="sets at a time, on one thread each")
    parser.add_argument("--cache", type=Path, default=Path("runs/embeddings"), help="delete it when embedding changes")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The number of unique classes")
    torch.set_num_threads(1)
    with torch.no_grad():
        BENCH = Bench(arguments.sets, arguments.cache)
    with multiprocessing.get_context("fork").Pool(arguments.jobs) as pool:  # each process inherits BENCH
        measured = pool.starmap(measure, [(photos, arguments.draws) for photos in arguments.sets], chunksize=1)
    names = [photos.name for photos in arguments.sets]
    publish(*(dict(zip(names, own, strict=True)) for own in zip(*measured, strict=True)), arguments.draws)
