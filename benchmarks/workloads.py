"""The jobs that performance.py times, each in a process of its own so that its peak memory is its own.

    python benchmarks/workloads.py JOB data/cifar_fs --folder FOLDER

prints ``seconds``, perhaps extra ``megabytes``, and an ``answer``. A job named plain-JOB is JOB's baseline.
fewsight's own jobs must also run with the last release on the path.
"""

import argparse
import json
import resource
import shutil
import sys
import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor
from torch.nn import functional as F

import fewsight
from fewsight.accel import reusing_memory
from fewsight.data.decoded import decode_classes
from fewsight.data.episodes import Episodes, Stream, draw_episodes
from fewsight.data.folders import list_classes
from fewsight.ops import nearest_descriptors

try:
    from fewsight.core.device import Runtime
    from fewsight.core.recipe_files import read_recipe
    from fewsight.models.network import FewShotModel, complete_recipe
    from fewsight.models.weights import model_file
except ModuleNotFoundError:  # the layout of the release af7f935
    from fewsight.config.recipes import read_recipe
    from fewsight.model.network import FewShotModel, complete_recipe
    from fewsight.runtime.device import Runtime

PROTONET, EPISODES, SAMPLED, WARM_UP_STEPS, PEER_STEPS = "protonet-conv4-cifar-fs", 2000, 8, 2, 60
RESNET = {"train.steps": 0, "data.image_size": 32, "data.crop_fraction": 1}
Timing = dict[str, Any]


class Setup(NamedTuple):
    """What every job is given. Inputs that several processes need are kept in ``folder``."""

    data: Path
    folder: Path
    device: torch.device
    quick: bool
    clock: Callable[[], float]

    @property
    def precision(self) -> str:
        """On a CPU, that of the baselines."""
        return "float32" if self.device.type == "cpu" else "auto"

    @property
    def resnet_share(self) -> int:
        """ResNet-12 is evaluated on one part in this many of the images and episodes."""
        return 30 if self.quick else 5


def timed(setup: Setup, work: Callable[[], Any], repeats: int = 1, memory: bool = False) -> Timing:
    resident, times = psutil.Process().memory_info().rss, []
    for _ in range(repeats):
        started = setup.clock()
        answer = work()
        answer = answer.flatten().tolist() if isinstance(answer, Tensor) else answer  # waits for a GPU
        times.append(setup.clock() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) - resident
    peak = torch.cuda.max_memory_allocated() if setup.device.type == "cuda" else peak
    return {"seconds": min(times), "answer": answer} | ({"megabytes": peak / 1e6} if memory else {})


def test_episodes(count: int, data: Path) -> Episodes:
    counts = torch.tensor([len(files) for files in list_classes(data / "test").files.values()]).numpy()
    return draw_episodes(counts, range(count), 5, 5, 15, 0, Stream.EVALUATION)


def best_products(setup: Setup) -> Timing:
    """GFLOP/s through whichever library is the faster: as a matrix product, or as a convolution."""
    a = torch.randn(2048, 2048)
    maps, kernel = (
        torch.randn(shape).to(memory_format=torch.channels_last) for shape in ((16, 256, 32, 32), (256, 256, 3, 3))
    )
    with reusing_memory():
        product = 2 * 2048**3 / timed(setup, lambda: (a @ a)[0, 0], 8)["seconds"]
        convolution = (
            2 * 16 * 30**2 * 256**2 * 9 / timed(setup, lambda: F.conv2d(maps, kernel)[0, 0, 0, 0], 8)["seconds"]
        )
    return {"product": product / 1e9, "convolution": convolution / 1e9}


@torch.no_grad()
def ready_features(setup: Setup) -> tuple[Tensor, Tensor]:
    """The test images' vectors [n, C] and labels [n]."""
    if not (file := setup.folder / "features.pt").exists():
        encoder = fewsight.load_model(PROTONET).encoder
        images = decode_classes(list_classes(setup.data / "test"), encoder.preprocessing)
        with reusing_memory():
            grids = [encoder(images.take(rows)).grid for rows in torch.arange(len(images.labels)).split(100)]
        torch.save((torch.cat(grids).flatten(1), images.labels), file)
    return torch.load(file, weights_only=True)


def features(setup: Setup) -> Timing:
    evaluate = partial(fewsight.evaluate_features, *ready_features(setup), shots=5, episodes=EPISODES)
    return timed(setup, lambda: evaluate().accuracy, 5 if setup.quick else 15)


def peer_features(setup: Setup) -> Timing:
    """EasyFSL is timed on its own episodes, and its answer is from ours."""
    import peer
    from easyfsl.datasets import FeaturesDataset

    vectors, labels = ready_features(setup)
    loader = peer.task_loader(FeaturesDataset(labels.tolist(), vectors, list(map(str, range(20)))), 5, EPISODES, 0)
    timing, ways = (
        timed(setup, lambda: peer.accuracy(torch.nn.Identity(), loader), 2),
        torch.arange(5).repeat_interleave(5),
    )
    tasks = [
        (vectors[s.flatten()], ways, vectors[q], t, None)
        for s, q, t in zip(*test_episodes(EPISODES, setup.data), strict=True)
    ]
    return timing | {"answer": peer.accuracy(torch.nn.Identity(), tasks)}


def first_gradient(network: torch.nn.Module, run: Callable[[Tensor], Tensor]) -> list[float]:
    """The gradient of the first layer, for one fixed batch."""
    network.train()
    run(torch.randn(20, 3, 32, 32, generator=torch.Generator().manual_seed(0))).square().mean().backward()
    return next(network.parameters()).grad.flatten().tolist()


def training(setup: Setup) -> Timing:
    """The time of a step, after the first ones have compiled the kernels."""
    steps, times = 30 if setup.quick else 150, []
    settings = {"train.episodes_per_step": 1, "train.shots": 1, "train.queries": 15, "train.validate_every": 0}
    with TemporaryDirectory() as folder:
        fewsight.train(
            "protonet-conv4-cpu",
            setup.data,
            folder,
            overrides=settings | {"train.steps": WARM_UP_STEPS + steps},
            precision=setup.precision,
            callback=lambda _: times.append(setup.clock()),
        )
    encoder = fewsight.load_model(PROTONET).encoder
    return {
        "seconds": (times[-1] - times[-1 - steps]) / steps,
        "answer": first_gradient(encoder, lambda pixels: encoder.run(pixels).grid),
    }


def peer_training(setup: Setup) -> Timing:
    import peer
    from easyfsl.methods import PrototypicalNetworks

    model = PrototypicalNetworks(peer.conv4(model_file(PROTONET))).train()
    optimizer = torch.optim.Adam(model.parameters())
    loader = peer.task_loader(peer.Images(setup.data / "train", training=True), 1, PEER_STEPS, torch.get_num_threads())

    def epoch() -> None:
        for support, ways, queries, targets, _ in loader:
            optimizer.zero_grad()
            model.process_support_set(support, ways)
            F.cross_entropy(model(queries), targets).backward()
            optimizer.step()

    network = peer.conv4(model_file(PROTONET))
    return {"seconds": timed(setup, epoch)["seconds"] / PEER_STEPS, "answer": first_gradient(network, network)}


def search(setup: Setup, plain: bool) -> Timing:
    query, support = (F.normalize(torch.randn(*n, 64), dim=-1).to(setup.device) for n in ([75 * 629], [5, 5 * 629]))
    find = (lambda q, s, k: (q @ s.mT).topk(k)) if plain else nearest_descriptors
    find(query[:9], support, 5)
    return timed(setup, lambda: find(query, support, 5)[0][:, ::97], 2 if plain or setup.quick else 5, memory=True)


def plain_qpn(head: fewsight.Head, support: Tensor, queries: Tensor) -> Tensor:
    """QPN as one would first write it: regions ``support`` [N, K·T, C] and ``queries`` [Q, T, C] -> logits [Q, N]."""
    directions = F.normalize(queries, dim=-1).flatten(0, 1)
    cosines, index = (directions @ F.normalize(support, dim=-1).mT).topk(head.settings.neighbours)
    chosen = support[torch.arange(len(support), device=support.device)[:, None, None], index]
    prototypes = (cosines.softmax(-1)[..., None] * chosen).sum(2)
    relations = (F.normalize(prototypes, dim=-1) * directions).sum(-1)
    return head.classifier(relations.unflatten(1, queries.shape[:2]))[..., 0].T


def qpn_step(setup: Setup, plain: bool) -> Timing:
    """The answer is the first step's loss, and its gradient's length in the first layer."""
    model = FewShotModel.from_recipe(read_recipe("qpn-paper", {}, complete_recipe)).train()
    model.run_on(Runtime.choose(str(setup.device), setup.precision))
    backbone = model.encoder.backbone
    if plain:  # called directly, a backbone uses no kernel
        backbone = deepcopy(backbone).to(memory_format=torch.contiguous_format)
    optimizer = torch.optim.Adam([*backbone.parameters(), *model.head.parameters()])
    images = decode_classes(list_classes(setup.data / "test"), fewsight.load_model(PROTONET).encoder.preprocessing)
    support, queries, targets = test_episodes(1, setup.data)
    small = images.take(torch.cat([support.flatten(), queries[0]])).permute(0, 3, 1, 2).float()
    pixels = model.encoder.normalise(F.interpolate(small, 84, mode="bilinear").permute(0, 2, 3, 1))
    mask, targets, answers = torch.ones(1, 5, 5, dtype=torch.bool, device=setup.device), targets[0].to(setup.device), []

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
        return timed(setup, step, memory=True)
    with reusing_memory():
        return timed(setup, step, 2 if setup.quick else 3, memory=True)


def small_set(setup: Setup) -> Path:
    """The first images of each test class, and enough of the training classes to build a model."""
    if not (small := setup.folder / "small").exists():
        for split, count in (("test", 600 // setup.resnet_share), ("train", 30)):
            for name, files in list_classes(setup.data / split).files.items():
                (folder := small / split / name).mkdir(parents=True)
                for file in sorted(files)[:count]:
                    shutil.copy(file, folder)
    return small


def untrained_resnet(setup: Setup, folder: str) -> Path:
    return fewsight.train("mlcn-paper", small_set(setup), folder, overrides=RESNET).folder


def resnet(setup: Setup) -> Timing:
    """The answer is the accuracy of the episodes that the baseline runs too."""
    with TemporaryDirectory() as folder:
        run, episodes = untrained_resnet(setup, folder), EPISODES // setup.resnet_share
        evaluate = partial(
            fewsight.evaluate, run, small_set(setup), shots=5, episodes=episodes, precision=setup.precision
        )
        timing = timed(setup, lambda: evaluate().episode_accuracies[:SAMPLED].mean())
    return timing | {"seconds": timing["seconds"] * setup.resnet_share}


@torch.no_grad()
def plain_resnet(setup: Setup) -> Timing:
    import peer

    with TemporaryDirectory() as folder:
        model = fewsight.load_model(untrained_resnet(setup, folder))
    images, mask = peer.Images(small_set(setup) / "test"), torch.ones(1, 5, 5, dtype=torch.bool)

    def one_by_one() -> float:
        right = []
        for support, queries, targets in zip(*test_episodes(SAMPLED, small_set(setup)), strict=True):
            pixels = torch.stack([images[row][0] for row in [*support.flatten(), *queries]])
            embedded = model.head.embed(model.encoder.backbone(pixels))[None]
            logits = model.head(embedded[:, :25].unflatten(1, (5, 5)), mask, embedded[:, 25:])
            right.append(logits[0].argmax(-1) == targets)
        return 100 * torch.cat(right).double().mean().item()

    timing = timed(setup, one_by_one)
    return timing | {"seconds": timing["seconds"] * EPISODES / SAMPLED}


JOBS: dict[str, Callable[[Setup], Timing]] = {
    "products": best_products,
    "features": features,
    "plain-features": peer_features,
    "training": training,
    "plain-training": peer_training,
    "search": partial(search, plain=False),
    "plain-search": partial(search, plain=True),
    "qpn": partial(qpn_step, plain=False),
    "plain-qpn": partial(qpn_step, plain=True),
    "resnet": resnet,
    "plain-resnet": plain_resnet,
}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--cpu-time", action="store_true")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    torch.manual_seed(0)
    print(
        json.dumps(
            JOBS[arguments.job](Setup(arguments.data, arguments.folder, arguments.device, arguments.quick, clock))
        )
    )


if __name__ == "__main__":
    main()
