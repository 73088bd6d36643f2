"""The `Example:` block of every public name and method runs.

Each runs in a folder with small versions of the files that it names. Tiny networks stand in for the hub's, and
training and evaluation are cut to a few steps and episodes.
"""

import inspect
import io
import pickle
import re
import shutil
import tarfile
import textwrap
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import fewsight
import fewsight.ops
from fewsight.data.benchmarks import benchmark_named
from fewsight.methods import HEADS
from fewsight.models.backbones import BACKBONES
from tests.helpers.images import pattern
from tests.helpers.pretrained import save_network, save_text_reader
from tests.helpers.runs import QUICK

CLASSES = ("bolt", "nut", "screw")
SHORT = QUICK | {"train.steps": 2, "train.validate_every": 0}
# The examples that write a folder which others read.
OUTPUTS = {"prepare": "data/cifar_fs", "train": "runs/mlcn", "Sweep": "runs"}


def docstrings():
    public = {name: getattr(fewsight, name) for name in fewsight.__all__ if name != "__version__"}
    for name, value in (public | {f"ops.{x}": getattr(fewsight.ops, x) for x in fewsight.ops.__all__}).items():
        yield name, value.__doc__
        for member, method in inspect.getmembers(value) if inspect.isclass(value) else ():
            function = getattr(method, "fget", method)
            ours = inspect.isroutine(function) and (getattr(function, "__module__", "") or "").startswith("fewsight.")
            if ours and not member.startswith("_"):
                yield f"{name}.{member}", function.__doc__ or ""


EXAMPLES = {
    name: "\n".join(map(textwrap.dedent, re.findall(r"```python\n(.*?) *```", text.partition("Example:")[2], re.S)))
    for name, text in docstrings()
    if "Example:" in text
}


def write_photos(folder, number, copies):
    folder.mkdir(parents=True, exist_ok=True)
    for copy in copies:
        Image.fromarray(pattern(number, copy, side=32)).save(folder / f"{copy}.jpg", quality=95)


def write_cifar(file):
    """The layout of CIFAR-100's archive, with two images of two classes in each split."""
    names = [name.encode() for names in benchmark_named("cifar-fs").classes.values() for name in names[:2]]
    tables = {"meta": {b"fine_label_names": names}}
    for copy, part in enumerate(("train", "test")):
        rows = [pattern(number, copy, side=32).transpose(2, 0, 1).ravel() for number in range(len(names))]
        tables[part] = {b"data": np.stack(rows), b"fine_labels": list(range(len(names)))}
    with tarfile.open(file, "w:gz") as archive:
        for name, table in tables.items():
            entry, content = tarfile.TarInfo(f"cifar-100-python/{name}"), pickle.dumps(table, 2)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def write_rfs_checkpoint(file):
    blocks = [nn.Sequential(nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4)) for channels in (3, 4, 4, 4)]
    network = nn.ModuleDict({f"layer{number}": block for number, block in enumerate(blocks, start=1)})
    torch.save({"model": network.state_dict()}, file)


def fit(folder, **options):
    paths = sorted(folder.glob("photos/*/*.jpg"))
    classifier = fewsight.FewShotClassifier(**options).fit(paths, [path.parent.name for path in paths])
    classifier.save(folder / "parts.fewsight")


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Every SigLIP on the hub is one tiny network with a text encoder, and every other model a tiny DINOv2."""
    root = tmp_path_factory.mktemp("hub")
    save_network(root / "dinov2")
    save_text_reader(root / "siglip")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "fewsight.models.hub.hub_folder", lambda name, *_: root / ("siglip" if "siglip" in name else "dinov2")
        )
        yield


@pytest.fixture(scope="module")
def files(hub, data, run, tmp_path_factory):
    """A folder with the files that the examples name."""
    root = tmp_path_factory.mktemp("examples")
    for number, name in enumerate(CLASSES):
        write_photos(root / "photos" / name, number, range(4))
        write_photos(root / "held-back" / name, number, range(4, 6))
        write_photos(root / "new", number, range(10 + 4 * number, 14 + 4 * number))
        write_photos(root / "data/parts" / name, number, range(36))
    write_photos(root / "good", 0, range(8))
    for number, name in enumerate(["a.jpg", "b.jpg", "new.jpg", "new/IMG_0420.jpg", "washer.jpg"]):
        Image.fromarray(pattern(number, 99, side=32)).save(root / name)
    for name in ("cifar_fs", "mini_imagenet"):
        shutil.copytree(data, root / "data" / name)
    for name in ("mlcn", "ours", "theirs"):
        shutil.copytree(run, root / "runs" / name)
    np.save(root / "vectors.npy", np.random.default_rng(0).normal(size=(100, 4)))
    np.save(root / "labels.npy", np.arange(100) % 5)
    write_cifar(root / "cifar-100-python.tar.gz")
    write_rfs_checkpoint(root / "mini_distilled.pth")
    fit(root)
    return root


class Small(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 8, 8, stride=8))


def variables(code):
    """What the examples take as given: the usual imports, a fitted classifier, a data set, and one episode."""
    backbone, labels = fewsight.register_backbone("small")(Small)(), torch.tensor([0, 1, 0, 1])
    support, queries = torch.randn(2, 4, 3, 32, 32)
    dataset = torch.utils.data.TensorDataset(torch.zeros(80, 1), torch.arange(80) % 5)
    dataset.targets = dataset.tensors[1].tolist()
    paths = sorted(Path("held-back").glob("*/*.jpg"))
    return {
        **{"fewsight": fewsight, "FewShotClassifier": fewsight.FewShotClassifier, "np": np, "Path": Path},
        **{"torch": torch, "Tensor": torch.Tensor, "F": nn.functional, "DataLoader": torch.utils.data.DataLoader},
        **{"paths": paths, "images": paths, "labels": [path.parent.name for path in paths], "dataset": dataset},
        **{"backbone": backbone, "head": fewsight.make_head("qpn", (8, 4, 4))},
        **{"support": support, "support_maps": backbone(support), "support_labels": labels},
        **{"queries": queries, "query_maps": backbone(queries), "query_labels": labels},
        "classifier": fewsight.FewShotClassifier.load("parts.fewsight") if "classifier." in code else None,
        "input": lambda _: "nut",
        "__name__": "example",
    }


def shortened(function, *args, overrides=None, **options):
    return function(*args, overrides=(overrides or {}) | SHORT, **options)


@pytest.fixture
def quick(monkeypatch):
    for name in ("evaluate", "evaluate_features", "compare", "accuracy_curve", "sweep"):
        monkeypatch.setattr(fewsight, name, partial(getattr(fewsight, name), episodes=2))
    for name in ("train", "sweep"):
        monkeypatch.setattr(fewsight, name, partial(shortened, getattr(fewsight, name)))
    registered = [(registry, set(registry)) for registry in (HEADS, BACKBONES)]
    yield
    for registry, before in registered:
        for name in registry.keys() - before:
            del registry[name]


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, files, quick, tmp_path, monkeypatch):
    code = EXAMPLES[name]
    assert code, "The example must be a ```python block."
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    if name in OUTPUTS:
        shutil.rmtree(OUTPUTS[name])
    if ".onnx" in code:
        pytest.importorskip("onnxscript")
        fit(Path(), head="protonet")  # the default ensemble takes many seconds to export
    if name.startswith("ExportedClassifier"):
        fewsight.FewShotClassifier.load("parts.fewsight").export("parts.onnx")
    exec(compile(code, f"<the example of {name}>", "exec"), variables(code))
