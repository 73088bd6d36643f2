"""How far an exported classifier's probabilities are from ``predict``'s, on real photos.

    python benchmarks/onnx_agreement.py PHOTOS [--classes 20]

PHOTOS is a folder of class folders. Five photos of each class are fitted, and the next four compared.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from classifier_speed import SHOTS, first_classes
from measuring import save_result
from PIL import Image, ImageOps

from fewsight import FewShotClassifier
from fewsight.classifier.presets import DEFAULT_BACKBONE
from fewsight.core.device import Runtime
from fewsight.data.folders import list_classes

PAIRS = [(DEFAULT_BACKBONE, "auto"), *((f"{head}-conv4-cifar-fs", head) for head in ("mlcn", "qpn", "protonet"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--classes", type=int, default=20)
    arguments = parser.parse_args()
    classes = list(list_classes(arguments.photos).files.values())[: arguments.classes]
    new = [path for paths in classes for path in paths[SHOTS : SHOTS + 4]]
    arrays = [np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB")) for path in new]
    rows = []
    for backbone, head in PAIRS:
        with TemporaryDirectory() as folder:
            saved, exported = Path(folder) / "a.fewsight", Path(folder) / "a.onnx"
            classifier = FewShotClassifier(backbone, head=head).fit(*first_classes(arguments.photos, arguments.classes))
            classifier.save(saved)
            classifier.export(exported)
            session = onnxruntime.InferenceSession(exported)
            theirs = np.concatenate([session.run(None, {"image": array[None]})[0] for array in arrays])
            row = {"Head": f"`{head}`", "Backbone": f"`{backbone}`"}
            for precision in sorted({Runtime.choose("cpu").precision, "float32"}):
                ours = FewShotClassifier.load(saved, precision=precision).predict_proba(new)
                row[f"Against `predict` in {precision}"] = float(np.abs(ours - theirs).max())
        rows.append(row)
    save_result("onnx", rows, budget=f"{len(new)} new photos of {len(classes)} classes")


if __name__ == "__main__":
    main()
