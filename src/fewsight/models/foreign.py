"""How other few-shot libraries name their weights and prepare their images.

The facts are from the code of RFS (WangYueFt/rfs), FEAT (Sha-Lab/FEAT), LibFewShot (RL-VIG/LibFewShot) and EasyFSL.
"""

from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

from fewsight.models.weights import Weights

LIBRARIES = ("rfs", "feat", "libfewshot", "easyfsl")

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_CIFAR_100 = {"mean": (0.5071, 0.4867, 0.4408), "std": (0.2675, 0.2565, 0.2761)}
_MINI_IMAGENET = {
    "mean": tuple(value / 255 for value in (120.39586422, 115.59361427, 104.54012653)),
    "std": tuple(value / 255 for value in (70.68188272, 68.27635443, 72.54505529)),
}


@dataclass(frozen=True)
class Layout:
    """A network of theirs as one of ours.

    ``layers`` gives their names for each of our pairs of a convolution and a BatchNorm. Inside such a pair, ours are
    called by ``our_names``.
    """

    backbone: dict[str, Any]
    layers: dict[str, tuple[str, str]]
    our_names: tuple[str, str] = ("0", "1")


def first_weight(library: str) -> tuple[str, ...]:
    """The names that a weight in the first block can have. What stands before one is the backbone's prefix."""
    return "layer1.0.conv1.weight", "encoder.0.0.weight" if library == "feat" else "layer1.0.weight"


def layout(library: str, weights: Weights) -> Layout:
    """``weights`` are without their prefix."""
    if "layer1.0.conv1.weight" not in weights:
        return _conv4(library, weights)
    return _resnet(weights) if "conv1.weight" in weights else _resnet12(weights)


def preprocessing(library: str, backbone: str, image_size: int) -> dict[str, Any]:
    """The ``[data]`` table that matches how the library prepares its test images."""
    common = {"image_size": image_size, "interpolation": "bilinear"}
    if library == "rfs":  # which reads images that have the right size already
        return common | (_CIFAR_100 if image_size == 32 else _MINI_IMAGENET)
    if library == "feat":
        return common | {"crop_fraction": 84 / 92} | (_IMAGENET if backbone == "conv4" else _MINI_IMAGENET)
    if library == "libfewshot":
        crop_fraction = 80 / 92 if image_size == 80 else 84 / 96
        return common | {"resize": "stretch", "crop_fraction": crop_fraction} | _MINI_IMAGENET
    return common | {"resize": "stretch", "crop_fraction": image_size / int(1.15 * image_size)} | _IMAGENET


def _conv4(library: str, weights: Weights) -> Layout:
    blocks = [f"encoder.{n}" if library == "feat" else f"layer{n + 1}" for n in range(4)]
    layers = {f"blocks.{n}": (f"{block}.0", f"{block}.1") for n, block in enumerate(blocks)}
    widths = _widths(weights, [conv for conv, _ in layers.values()])
    backbone: dict[str, Any] = {"name": "conv4"} | (
        {"width": widths[0]} if len(set(widths)) == 1 else {"widths": widths}
    )
    if library == "rfs":
        backbone["pool_after"] = [1, 2, 3]
    elif library == "feat":
        backbone |= {"final_pool": 5, "final_pool_kind": "max"}
    return Layout(backbone, layers, our_names=("conv", "norm"))


def _resnet12(weights: Weights) -> Layout:
    """All four libraries took this network from MetaOptNet. EasyFSL calls it ``feat_resnet12``."""
    layers: dict[str, tuple[str, str]] = {}
    for n in range(4):
        layers |= _residual_block(f"blocks.{n}", f"layer{n + 1}.0", ("first", "second", "third"), projects=True)
    return Layout({"name": "resnet12", "widths": _group_widths(weights)}, layers)


def _resnet(weights: Weights) -> Layout:
    """EasyFSL's ``resnet12`` and its kin have a stem and basic blocks, as ResNet-18 does."""
    layers, depths = {"blocks.0.0": ("conv1", "bn1")}, []
    for group in range(4):
        names = (f"layer{group + 1}.{n}" for n in count(1))
        blocks = [f"layer{group + 1}.0", *takewhile(lambda name: f"{name}.conv1.weight" in weights, names)]
        depths.append(len(blocks))
        for n, theirs in enumerate(blocks):
            ours = f"blocks.{group}.{n}" if group else f"blocks.0.{n + 1}"  # our first group starts with the stem
            layers |= _residual_block(ours, theirs, ("first", "second"), projects=group > 0 and n == 0)
    return Layout({"name": "resnet18", "widths": _group_widths(weights), "depths": depths}, layers)


def _residual_block(ours: str, theirs: str, parts: tuple[str, ...], projects: bool) -> dict[str, tuple[str, str]]:
    layers = {f"{ours}.{part}": (f"{theirs}.conv{n}", f"{theirs}.bn{n}") for n, part in enumerate(parts, start=1)}
    if projects:
        layers[f"{ours}.shortcut"] = f"{theirs}.downsample.0", f"{theirs}.downsample.1"
    return layers


def _group_widths(weights: Weights) -> list[int]:
    return _widths(weights, [f"layer{n}.0.conv1" for n in range(1, 5)])


def _widths(weights: Weights, convolutions: list[str]) -> list[int]:
    """A convolution that is missing gets any width here, as it is reported later with all the others."""
    return [len(weights.get(f"{name}.weight", [0])) for name in convolutions]
