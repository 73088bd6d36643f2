"""What ``export --int8`` costs the default classifier, and whether fitting its head again in 8 bits would help.

    python benchmarks/int8.py files waste=data/waste:6:20 birds=data/birds:50:10
    python benchmarks/int8.py refit waste=data/waste:6:20 birds=data/birds:25:10

Each set is NAME=FOLDER:CLASSES:PHOTOS. Five photos of each class are fitted, and the rest are tested.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import estimate, save_result
from photo_sets import PhotoSet, cache_features, photo_set

from fewsight.classifier.classifier import empty_draft
from fewsight.classifier.embedding import embed_photos
from fewsight.classifier.export.export import export_int8
from fewsight.classifier.export.exported import ExportedClassifier, open_session
from fewsight.classifier.export.quantising import quantise
from fewsight.classifier.file import write_classifier
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.fitting import fit_model
from fewsight.classifier.photos import as_photos
from fewsight.classifier.presets import DEFAULT_BACKBONE
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime
from fewsight.core.features import Features

SHOTS, DRAWS = 5, 6
PARTS = ["pooled", "grid", "earlier"]


def draw(labels: list[str], seed: int) -> tuple[list[int], list[int]]:
    """The rows to fit and those to test."""
    random, fitted = np.random.default_rng(seed), []
    for label in dict.fromkeys(labels):
        fitted += random.permutation(np.flatnonzero(np.array(labels) == label))[:SHOTS].tolist()
    return fitted, sorted(set(range(len(labels))) - set(fitted))


def cached_gallery(draft: TrainingData, photos: PhotoSet, cache: Path) -> Gallery:
    cache_features(draft.source.encoder, cache / "dinov2-small")
    gallery = embed_photos(draft, as_photos(photos.paths), photos.labels)
    del draft.source.encoder.forward
    return gallery


def answers(fitted: FittedModel, gallery: Gallery) -> np.ndarray:
    queries = {key: value[:, fitted.view] for key, value in gallery.tensors.items() if value.is_floating_point()}
    return np.array([answer.label for answer in fitted.answer(queries, 0)])


def file_row(photos: PhotoSet, cache: Path, out: Path) -> dict[str, object]:
    draft = empty_draft([DEFAULT_BACKBONE], ClassifierConfig(), Runtime.choose("cpu"))
    gallery, (support, tested) = cached_gallery(draft, photos, cache), draw(photos.labels, 0)
    fitted, file = fit_model(replace(draft, gallery=gallery.select(support))), out / f"{photos.name}-int8.onnx"
    write_classifier(out / f"{photos.name}.fewsight", fitted)
    report = export_int8(fitted, file)
    small = ExportedClassifier.load(file).classify([photos.paths[row] for row in tested])
    before, after = answers(fitted, gallery.select(tested)), np.array([answer.label for answer in small])
    truth = np.array(photos.labels)[tested]
    gain = 100 * ((after == truth).astype(float) - (before == truth))
    row = {
        "Set": photos.name,
        "Photos fitted": len(support),
        "Photos tested": len(tested),
        "float32 file, MB": report.float32_megabytes,
        "8-bit file, MB": file.stat().st_size / 1e6,
        "`predict`, % right": 100 * float((before == truth).mean()),
        "Change in 8 bits, points": estimate(gain.mean(), 1.96 * gain.std(ddof=1) / len(gain) ** 0.5),
        "Changed answers, %": 100 * float((before != after).mean()),
        "Loss that `export` expected": report.expected_loss,
    }
    print(row, flush=True)
    return row


def files(sets: list[PhotoSet], cache: Path, out: Path) -> None:
    with ProcessPoolExecutor(len(sets)) as pool:  # tracing takes one core
        rows = list(pool.map(partial(file_row, cache=cache, out=out), sets))
    budget = f"one draw of {SHOTS} photos a class; `predict` in {Runtime.choose('cpu').precision}"
    save_result("int8", rows, budget=budget, seeds=[0])


class Backbone(torch.nn.Module):
    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        features = self.encoder(image)
        return tuple(getattr(features, part) for part in PARTS)


def refit(sets: list[PhotoSet], cache: Path) -> None:
    """Only the backbone is quantised here, so that any head can be put on it."""
    draft, rows = (
        empty_draft([DEFAULT_BACKBONE], ClassifierConfig(framing="centre"), Runtime.choose("cpu", "float32")),
        [],
    )
    encoder, example = draft.source.encoder, (torch.zeros(1, 224, 224, 3, dtype=torch.uint8),)
    model = torch.onnx.export(Backbone(encoder).eval(), example, input_names=["image"], output_names=PARTS).model_proto
    encoder.run_on(Runtime.choose("cpu"))
    for photos in sets:
        exact = cached_gallery(draft, photos, cache)
        some = as_photos(photos.paths[:: len(photos.paths) // 12])
        squares = [draft.squares(draft.picture(photo), ["centre"])[0][0].numpy() for photo in some]
        session = open_session(quantise(model, PARTS, squares).SerializeToString())

        def forward(squares: torch.Tensor, session: object = session) -> Features:
            outputs = [session.run(PARTS, {"image": square[None].numpy()}) for square in squares]
            return Features(*(torch.from_numpy(np.concatenate(part)) for part in zip(*outputs, strict=True)))

        encoder.forward = forward
        rounded = embed_photos(draft, as_photos(photos.paths), photos.labels)
        del encoder.forward
        right, changed = [], []
        for seed in range(DRAWS):
            support, tested = draw(photos.labels, seed)
            kept, again = (fit_model(replace(draft, gallery=each.select(support))) for each in (exact, rounded))
            pairs = (kept, exact), (kept, rounded), (again, rounded)
            given = np.array([answers(fitted, gallery.select(tested)) for fitted, gallery in pairs])
            right.append(100 * (given == np.array(photos.labels)[tested]).mean(1))
            changed.append(100 * (given != given[0]).mean(1))
        right, changed = np.mean(right, 0).tolist(), np.mean(changed, 0).tolist()
        row = {"Set": photos.name, "Unquantised, % right": right[0], "8 bits, head kept": right[1]}
        row |= {"8 bits, head refitted": right[2], "Changed answers, head kept, %": changed[1]}
        rows.append(row | {"Changed answers, head refitted, %": changed[2]})
        print(rows[-1], flush=True)
    budget = f"{DRAWS} draws of {SHOTS} photos a class, in one framing; unquantised in {encoder.runtime.precision}"
    save_result("int8-refit", rows, budget=budget, seeds=range(DRAWS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["files", "refit"])
    parser.add_argument("sets", type=photo_set, nargs="+")
    parser.add_argument("--cache", type=Path, default=Path("runs/embeddings"))
    parser.add_argument("--out", type=Path, default=Path("runs/int8"), help="where the files are left")
    arguments = parser.parse_args()
    if arguments.what == "files":
        arguments.out.mkdir(parents=True, exist_ok=True)
        files(arguments.sets, arguments.cache, arguments.out)
    else:
        refit(arguments.sets, arguments.cache)


if __name__ == "__main__":
    main()
