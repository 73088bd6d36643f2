"""How well fit recognises copies of a photo, and whether copies move its estimate and its unknown threshold.

Usage: python benchmarks/copies.py DATA errors|effects, where DATA holds class folders for each of the sets below.
The embeddings for "effects" are kept in runs/copies. Delete that folder after a change to the data or to the embedding.
"""

import argparse
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from measuring import ROOT, estimate, save_result
from PIL import Image, ImageEnhance, ImageOps
from scipy import stats

from fewsight.classifier.classifier import empty_draft
from fewsight.classifier.copies import group_copies, link_copies
from fewsight.classifier.embedding import embed_photos
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.multiclass.fitting import fit_model
from fewsight.classifier.photos import SKETCH, SupportPhoto, as_photos
from fewsight.classifier.presets import DEFAULT_BACKBONE
from fewsight.classifier.similarity import duplicate_groups
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime

SETS = ("birds", "grocery", "waste", "steel", "tiles", "omniglot/test")
SMALL_BACKBONE = "protonet-conv4-cifar-fs"  # copies are found from pixels, so the errors need no large one
EMBEDDINGS = ROOT / "runs" / "copies"
SHOTS, POOL, MAX_PHOTOS, MAX_CLASSES, DRAWS, SEED = 5, 8, 20, 10, 10, 1


def mirrored(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    return ImageOps.mirror(photo) if random.random() < 0.5 else ImageOps.flip(photo)


def turned(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    """Some quarter turns, then up to 20 degrees with black corners."""
    return photo.rotate(90 * random.integers(4), expand=True).rotate(random.uniform(-20, 20), Image.Resampling.BILINEAR)


def cropped(photo: Image.Image, random: np.random.Generator, least: float = 0.7) -> Image.Image:
    shares = random.uniform(least, 0.97, 2)
    corner = random.uniform(0, 1 - shares)
    return photo.crop((*(corner * photo.size), *((corner + shares) * photo.size)))


def recoloured(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    hue, *rest = photo.convert("HSV").split()
    shift = int(random.integers(-25, 26))
    photo = Image.merge("HSV", [hue.point(lambda value: (value + shift) % 256), *rest]).convert("RGB")
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        photo = enhancer(photo).enhance(random.uniform(0.7, 1.3))
    return photo


def burst(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    """A simulated next frame: the camera shakes a little, and the sensor adds noise."""
    pixels = np.asarray(cropped(photo.rotate(random.uniform(-2, 2), Image.Resampling.BICUBIC), random, 0.92))
    return Image.fromarray((pixels + random.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8))


def combined(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    return recoloured(cropped(turned(mirrored(photo, random), random), random), random)


ALTERATIONS = (mirrored, turned, cropped, recoloured, burst, combined)


def altered(path: Path, kind: int, random: np.random.Generator) -> bytes:
    buffer = io.BytesIO()
    ALTERATIONS[kind](Image.open(path).convert("RGB"), random).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def classes_of(folder: Path, most: int) -> list[list[Path]]:
    random = np.random.default_rng(SEED)
    chosen = random.permutation(sorted(path for path in folder.iterdir() if path.is_dir()))[:most]
    return [list(random.permutation(sorted(path.iterdir()))[:MAX_PHOTOS]) for path in chosen]


def embedded(draft: TrainingData, images: list[Path | bytes], labels: list[int]) -> Gallery:
    return embed_photos(draft, as_photos(images), labels)


def embedded_once(draft: TrainingData, images: list[Path | bytes], labels: list[int], file: Path) -> Gallery:
    if not file.exists():
        gallery = embedded(draft, images, labels)
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(([tuple(entry) for entry in gallery.entries], gallery.tensors), file)
    entries, tensors = torch.load(file)
    return Gallery([SupportPhoto(*entry) for entry in entries], tensors)


def groups_of(gallery: Gallery) -> torch.Tensor:
    return group_copies(gallery, link_copies(gallery, duplicate_groups(gallery), {})).groups


def errors(draft: TrainingData, folder: Path) -> dict[str, object]:
    """Both errors, in percent. Each class has its first photos and one copy of each, or else only its own photos."""
    classes, random = classes_of(folder, 3 * MAX_CLASSES), np.random.default_rng(SEED)
    own = embedded(draft, [p for paths in classes for p in paths], [n for n, ps in enumerate(classes) for _ in ps])
    row: dict[str, object] = {"Photos": len(own.entries)}
    row["Merged with another photo, %"] = 100 * (1 - len(groups_of(own).unique()) / len(own.entries))
    originals = [(path, label) for label, paths in enumerate(classes) for path in paths[:SHOTS]]
    paths, labels = map(list, zip(*originals, strict=True))
    for kind, alter in enumerate(ALTERATIONS):
        gallery = embedded(draft, paths + [altered(path, kind, random) for path in paths], 2 * labels)
        first, second = groups_of(gallery).chunk(2)
        row[f"Missed, {alter.__name__}, %"] = 100 * (first != second).float().mean().item()
    return row


def draws(draft: TrainingData, folder: Path) -> Iterator[np.ndarray]:
    """[3, 2] for each draw: the estimate and the share flagged, without copies, with them, and with them unmatched."""
    classes, random = classes_of(folder, MAX_CLASSES), np.random.default_rng(SEED)
    images = [path for paths in classes for path in paths]
    labels = [label for label, paths in enumerate(classes) for _ in paths]
    count, starts = len(images), np.cumsum([0, *map(len, classes)])[:-1]
    copies = {}
    for row in (starts[:, None] + np.arange(POOL)).flat:
        copies[row] = [len(images), len(images) + 1]
        images += [altered(images[row], kind, random) for kind in random.choice(len(ALTERATIONS), 2, replace=False)]
        labels += 2 * [labels[row]]
    everything = embedded_once(draft, images, labels, EMBEDDINGS / f"{folder.name}.pt")
    for _ in range(DRAWS):
        support = [start + place for start in starts for place in random.permutation(POOL)[:SHOTS]]
        queries = everything.select([row for row in range(count) if row not in support]).tensors
        augmented = everything.select(support + [copy for row in support for copy in copies[row]])
        unmatched = replace(augmented, tensors=augmented.tensors | {SKETCH: 0 * augmented.tensors[SKETCH]})
        figures = []
        for gallery in (everything.select(support), augmented, unmatched):
            fitted = fit_model(replace(draft, gallery=gallery))
            answers = fitted.answer({key: value[:, 0] for key, value in queries.items()}, draft.choices.rejection_rate)
            figures.append([fitted.findings.accuracy, 100 * np.mean([answer.unknown for answer in answers])])
        yield np.array(figures)


def effects(draft: TrainingData, folder: Path) -> dict[str, object]:
    figures, row = np.stack(list(draws(draft, folder))), {}
    for name, (plain, copied, unmatched) in zip(("Estimate", "Flagged"), figures.T, strict=True):
        change = copied - plain
        row[f"{name} without copies, %"] = plain.mean()
        row[f"{name}: change with copies"] = estimate(change.mean(), stats.t.ppf(0.975, DRAWS - 1) * stats.sem(change))
        row[f"{name}: change if not matched"] = (unmatched - plain).mean()
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["errors", "effects"])
    asked, choices, runtime = (
        parser.parse_args(),
        ClassifierConfig(framing="whole", thumbnails=False),
        Runtime.choose("cpu"),
    )
    if asked.part == "errors":
        draft = empty_draft([SMALL_BACKBONE], choices, runtime)
        rows = [{"Set": name.split("/")[0]} | errors(draft, asked.data / name) for name in SETS]
        budget = f"up to {3 * MAX_CLASSES} classes of {MAX_PHOTOS} photos; copies of {SHOTS} photos a class"
    else:
        draft = empty_draft([DEFAULT_BACKBONE], choices, runtime)
        rows = [{"Set": name} | effects(draft, asked.data / name) for name in SETS[:-1]]
        budget = f"DINOv2-small on whole photos, up to {MAX_CLASSES} classes, {SHOTS} shots, {DRAWS} draws"
    save_result(f"copies-{asked.part}", rows, budget=budget, seeds=[SEED])


if __name__ == "__main__":
    main()
