"""The jobs that performance.py times, each in a process of its own so that its peak memory is its own.

    python benchmarks/workloads.py JOB CIFAR_FS_FOLDER [DEVICE]

prints ``seconds``, perhaps extra ``megabytes``, and an ``answer``. A job named plain-JOB is JOB's baseline, and runs
first: it leaves what both need in WORKLOADS_FOLDER. fewsight's own jobs must work with every release.
"""

import json
import os
import resource
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch
from plain import plain_copy, plain_qpn
from torch import Tensor
from torch.nn import functional as F

import fewsight
from fewsight.core.device import Runtime
from fewsight.core.recipe_files import read_recipe
from fewsight.data.decoded import decode_classes
from fewsight.data.episodes import Episodes, Stream, draw_episodes
from fewsight.data.folders import list_classes
from fewsight.models.network import FewShotModel, complete_recipe
from fewsight.models.weights import model_file
from fewsight.ops import nearest_descriptors

reusing_memory = import_module(
    "fewsight.accel" if find_spec("fewsight.accel") else "fewsight.core.memory"
).reusing_memory

PROTONET, EPISODES, SAMPLED, STEPS, PEER_STEPS = "protonet-conv4-cifar-fs", 2000, 8, 150, 60
RESNET_SHARE = 5  # fewsight does one part in this many of the images and episodes
RESNET = {"train.steps": 0, "data.image_size": 32, "data.crop_fraction": 1}
DATA, DEVICE = Path(sys.argv[2]), torch.device(sys.argv[3] if sys.argv[3:] else "cpu")
PRECISION = "float32" if DEVICE.type == "cpu" else "auto"  # on a CPU, that of the baselines


def timed(work: Callable[[], Any], repeats: int = 1, memory: bool = False) -> dict[str, Any]:
    resident, times = psutil.Process().memory_info().rss, []
    for _ in range(repeats):
        started = time.perf_counter()
        answer = work()
        answer = answer.flatten().tolist() if isinstance(answer, Tensor) else answer  # waits for a GPU
        times.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) - resident
    peak = torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else peak
    return {"seconds": min(times), "answer": answer} | ({"megabytes": peak / 1e6} if memory else {})


def kept(name: str) -> Path:
    return Path(os.environ["WORKLOADS_FOLDER"]) / name


def test_episodes(count: int, data: Path = DATA) -> Episodes:
    counts = torch.tensor([len(files) for files in list_classes(data / "test").files.values()]).numpy()
    return draw_episodes(counts, range(count), 5, 5, 15, 0, Stream.EVALUATION)


def best_products(dtype: torch.dtype) -> dict[str, Any]:
    """GFLOP/s through whichever library is the faster: as a matrix product, or as a convolution."""
    a = torch.randn(2048, 2048, dtype=dtype)
    maps, kernel = (
        torch.randn(shape, dtype=dtype).to(memory_format=torch.channels_last)
        for shape in ((16, 256, 32, 32), (256, 256, 3, 3))
    )
    with reusing_memory():
        product = 2 * 2048**3 / timed(lambda: (a @ a)[0, 0], 8)["seconds"]
        convolution = 2 * 16 * 30**2 * 256**2 * 9 / timed(lambda: F.conv2d(maps, kernel)[0, 0, 0, 0], 8)["seconds"]
    return {"product": product / 1e9, "convolution": convolution / 1e9}


@torch.no_grad()
def ready_features() -> tuple[Tensor, Tensor]:
    import peer

    model = fewsight.load_model(PROTONET)
    images = decode_classes(list_classes(DATA / "test"), model.encoder.preprocessing)
    network = peer.conv4(model_file(PROTONET)).eval().to(memory_format=torch.channels_last)
    with reusing_memory():
        batches = [
            network(model.encoder.normalise(images.take(rows))) for rows in torch.arange(len(images.labels)).split(100)
        ]
    return torch.cat(batches), images.labels


def features() -> dict[str, Any]:
    vectors, labels = torch.load(kept("features.pt"), weights_only=True)
    return timed(lambda: fewsight.evaluate_features(vectors, labels, shots=5, episodes=EPISODES).accuracy, 15)


def peer_features() -> dict[str, Any]:
    """It is timed on its own episodes, and its answer is from ours."""
    import peer
    from easyfsl.datasets import FeaturesDataset

    vectors, labels = ready_features()
    torch.save((vectors, labels), kept("features.pt"))
    loader = peer.task_loader(FeaturesDataset(labels.tolist(), vectors, list(map(str, range(20)))), 5, EPISODES, 0)
    timing, ways = timed(lambda: peer.accuracy(torch.nn.Identity(), loader), 2), torch.arange(5).repeat_interleave(5)
    tasks = [
        (vectors[s.flatten()], ways, vectors[q], t, None) for s, q, t in zip(*test_episodes(EPISODES), strict=True)
    ]
    return timing | {"answer": peer.accuracy(torch.nn.Identity(), tasks)}


def first_gradient(network: torch.nn.Module, run: Callable[[Tensor], Tensor]) -> list[float]:
    """Of the first layer, for one fixed batch."""
    network.train()
    run(torch.randn(20, 3, 32, 32, generator=torch.Generator().manual_seed(0))).square().mean().backward()
    return next(network.parameters()).grad.flatten().tolist()


def training(precision: str) -> dict[str, Any]:
    settings = {"train.episodes_per_step": 1, "train.shots": 1, "train.queries": 15, "train.validate_every": 0}
    with TemporaryDirectory() as folder:
        runs = [  # the first one compiles the kernels
            fewsight.train(
                "protonet-conv4-cpu",
                DATA,
                f"{folder}/{n}",
                overrides=settings | {"train.steps": n},
                precision=precision,
            )
            for n in (2, STEPS)
        ]
    encoder = fewsight.load_model(PROTONET).encoder
    return {
        "seconds": runs[1].seconds / STEPS,
        "answer": first_gradient(encoder, lambda pixels: encoder.run(pixels).grid),
    }


def peer_training() -> dict[str, Any]:
    import peer
    from easyfsl.methods import PrototypicalNetworks

    model = PrototypicalNetworks(peer.conv4(model_file(PROTONET))).train()
    optimizer = torch.optim.Adam(model.parameters())
    loader = peer.task_loader(peer.Images(DATA / "train", training=True), 1, PEER_STEPS, torch.get_num_threads())

    def epoch() -> None:
        for support, ways, queries, targets, _ in loader:
            optimizer.zero_grad()
            model.process_support_set(support, ways)
            F.cross_entropy(model(queries), targets).backward()
            optimizer.step()

    network = peer.conv4(model_file(PROTONET))
    return {"seconds": timed(epoch)["seconds"] / PEER_STEPS, "answer": first_gradient(network, network)}


def search(plain: bool) -> dict[str, Any]:
    query, support = (F.normalize(torch.randn(*n, 64), dim=-1).to(DEVICE) for n in ([75 * 629], [5, 5 * 629]))
    find = (lambda q, s, k: (q @ s.mT).topk(k)) if plain else nearest_descriptors
    find(query[:9], support, 5)
    return timed(lambda: find(query, support, 5)[0][:, ::97], 2 if plain else 5, memory=True)


def qpn_step(plain: bool) -> dict[str, Any]:
    """The answer is the first step's loss, and its gradient's length in the first layer."""
    model = FewShotModel.from_recipe(read_recipe("qpn-paper", {}, complete_recipe)).train()
    model.run_on(Runtime.choose(str(DEVICE), PRECISION))
    backbone = plain_copy(model.encoder.backbone) if plain else model.encoder.backbone
    optimizer = torch.optim.Adam([*backbone.parameters(), *model.head.parameters()])
    images = decode_classes(list_classes(DATA / "test"), fewsight.load_model(PROTONET).encoder.preprocessing)
    support, queries, targets = test_episodes(1)
    small = images.take(torch.cat([support.flatten(), queries[0]])).permute(0, 3, 1, 2).float()
    pixels = model.encoder.normalise(F.interpolate(small, 84, mode="bilinear").permute(0, 2, 3, 1))
    mask, targets, answers = torch.ones(1, 5, 5, dtype=torch.bool, device=DEVICE), targets[0].to(DEVICE), []

    def step() -> list[float]:
        regions = model.head.embed(backbone(pixels.contiguous()) if plain else model.encoder.run(pixels))
        shots, asked = regions[:25].unflatten(0, (5, 5)), regions[25:]
        logits = (
            plain_qpn(model.head, shots.flatten(1, 2), asked)
            if plain
            else model.head(shots[None], mask, asked[None])[0]
        )
        loss = F.cross_entropy(logits, targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        answers.append([loss.item(), next(backbone.parameters()).grad.norm().item()])
        return answers[0]

    if plain:
        return timed(step, memory=True)
    with reusing_memory():
        return timed(step, 3, memory=True)


def small_set() -> Path:
    """The first images of each test class, and enough of the training classes to build a model."""
    if not kept("small").exists():
        for split, share in (("test", RESNET_SHARE), ("train", 20)):
            for name, files in list_classes(DATA / split).files.items():
                (folder := kept("small") / split / name).mkdir(parents=True)
                for file in sorted((DATA / split / name).iterdir())[: len(files) // share]:
                    shutil.copy(file, folder)
    return kept("small")


def untrained_resnet(folder: str) -> Path:
    return fewsight.train("mlcn-paper", small_set(), folder, overrides=RESNET).folder


def resnet() -> dict[str, Any]:
    """The answer is the accuracy of the episodes that the baseline runs too."""
    with TemporaryDirectory() as folder:
        run, episodes = untrained_resnet(folder), EPISODES // RESNET_SHARE
        evaluate = partial(fewsight.evaluate, run, small_set(), shots=5, episodes=episodes, precision=PRECISION)
        timing = timed(lambda: evaluate().episode_accuracies[:SAMPLED].mean())
    return timing | {"seconds": timing["seconds"] * RESNET_SHARE}


@torch.no_grad()
def plain_resnet() -> dict[str, Any]:
    import peer

    with TemporaryDirectory() as folder:
        model = fewsight.load_model(untrained_resnet(folder))
    images, mask = peer.Images(small_set() / "test"), torch.ones(1, 5, 5, dtype=torch.bool)

    def one_by_one() -> float:
        right = []
        for support, queries, targets in zip(*test_episodes(SAMPLED, small_set()), strict=True):
            pixels = torch.stack([images[row][0] for row in [*support.flatten(), *queries]])
            embedded = model.head.embed(model.encoder.backbone(pixels))[None]
            logits = model.head(embedded[:, :25].unflatten(1, (5, 5)), mask, embedded[:, 25:])
            right.append(logits[0].argmax(-1) == targets)
        return 100 * torch.cat(right).double().mean().item()

    timing = timed(one_by_one)
    return timing | {"seconds": timing["seconds"] * EPISODES / SAMPLED}


JOBS: dict[str, Callable[[], dict[str, Any]]] = {
    "products": lambda: best_products(torch.float32),
    "products-bfloat16": lambda: best_products(torch.bfloat16),
    "features": features,
    "plain-features": peer_features,
    "training": lambda: training(PRECISION),
    "training-bfloat16": lambda: training("bfloat16"),
    "plain-training": peer_training,
    "search": lambda: search(plain=False),
    "plain-search": lambda: search(plain=True),
    "qpn": lambda: qpn_step(plain=False),
    "plain-qpn": lambda: qpn_step(plain=True),
    "resnet": resnet,
    "plain-resnet": plain_resnet,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    print(json.dumps(JOBS[sys.argv[1]]()))
