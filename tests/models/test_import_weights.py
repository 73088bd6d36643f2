"""Checkpoints of other libraries give the features of the networks that wrote them."""

import argparse
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import fewsight
from fewsight import FewsightError
from fewsight.data.decoded import decode_classes
from fewsight.data.folders import list_classes
from fewsight.data.images import read_image
from tests.helpers.commands import command

ROOT = Path(__file__).parents[2]


def as_if_trained(network):
    """New BatchNorm layers are all alike, and would hide two that were swapped."""
    torch.manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight.data, layer.running_var):
                tensor.uniform_(0.5, 1.5)
            for tensor in (layer.bias.data, layer.running_mean):
                tensor.normal_(0, 0.1)
    return network.eval()


def conv4(library):
    """The layers of that library's Conv-4, under its names, at a width of 8."""
    blocks = [nn.Sequential(nn.Conv2d(n, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()) for n in (3, 8, 8, 8)]
    for block in blocks[:3] if library == "rfs" else blocks:
        block.append(nn.MaxPool2d(2))
    layers = {f"layer{n}": block for n, block in enumerate(blocks, start=1)}
    if library == "feat":
        layers = {"encoder": nn.Sequential(*blocks), "pool": nn.MaxPool2d(5)}
    elif library == "rfs":
        layers["pool"] = nn.AdaptiveAvgPool2d(1)
    network = nn.Sequential()
    for name, layer in layers.items():
        network.add_module(name, layer)
    return as_if_trained(network)


def prefixed(prefix, network):
    return {prefix + key: value for key, value in network.state_dict().items()}


@pytest.mark.parametrize("name", ["feat_resnet12", "resnet12"])
@torch.no_grad()
def test_easyfsls_own_modules_and_transform_give_the_same_features(name, photos, tmp_path):
    network = as_if_trained(getattr(pytest.importorskip("easyfsl.modules"), name)())
    transform = pytest.importorskip("easyfsl.datasets.default_configs").default_transform(32, training=False)
    imported = fewsight.import_weights(
        prefixed("backbone.", network), tmp_path / "model", library="easyfsl", overrides={"data.image_size": 32}
    )
    assert imported.unmatched == ([] if name == "feat_resnet12" else ["backbone.fc.weight", "backbone.fc.bias"])
    model, classes = fewsight.load_model(imported.file), list_classes(photos)
    ours = model.embed(decode_classes(classes, model.encoder.preprocessing).take(torch.arange(2)))
    theirs = network(torch.stack([transform(read_image(path)) for path in classes.paths[:2]]))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4 * theirs.max().item())


@pytest.mark.parametrize(
    ("library", "wrap", "mean", "std"),
    [
        ("rfs", lambda net: {"opt": argparse.Namespace(lr=1), "model": net.state_dict()}, 120.39586, 70.68188),
        ("feat", lambda net: {"params": prefixed("encoder.", net)}, 0.485 * 255, 0.229 * 255),
        ("libfewshot", lambda net: prefixed("module.emb_func.", net), 120.39586, 70.68188),
    ],
)
@torch.no_grad()
def test_a_conv4_with_biases_gives_the_same_features(library, wrap, mean, std, tmp_path):
    network = conv4(library)
    torch.save(wrap(network), tmp_path / "theirs.pth")
    model = fewsight.load_model(fewsight.import_weights(tmp_path / "theirs.pth", tmp_path / "m", library=library).file)
    images = torch.randint(256, (2, 84, 84, 3))
    pixels = model.encoder.normalise(images)
    torch.testing.assert_close(pixels[:, 0], (images[..., 0] - mean) / std)
    torch.testing.assert_close(model.embed(images), network(pixels).permute(0, 2, 3, 1).flatten(1))


def test_the_command_lists_unmatched_keys_and_results_are_marked(capsys, data, tmp_path):
    torch.save({"model": conv4("rfs").state_dict() | {"classifier.weight": torch.ones(3, 8)}}, tmp_path / "a.pth")
    words = ["import-weights", tmp_path / "a.pth", "--library", "rfs", "--out", tmp_path / "model.safetensors"]
    outcome = command(capsys, *words, "--set", "data.image_size=32", "--json")
    assert json.loads(outcome.out)["unmatched"] == ["model.classifier.weight"] and "classifier.weight" in outcome.err
    assert json.loads(outcome.out)["data"]["mean"][0] == 0.5071  # RFS's statistics for CIFAR
    assert fewsight.evaluate(tmp_path / "model.safetensors", data, episodes=2).marks == ["training classes unknown"]
    assert "already exists" in command(capsys, *words).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {k: v for k, v in state.items() if "layer3.1.r" not in k}, "found: layer3.1.running_mean"),
        (lambda state: state | {"layer2.se.weight": torch.ones(1)}, "layers that conv4 lacks: layer2.se.weight"),
        (lambda state: state | {"layer2.0.weight": torch.ones(8, 8, 5, 5)}, "do not fit conv4: layer2.0.weight"),
        (lambda state: {"student": state, "teacher": state}, "--prefix.*'student.', 'teacher.'"),
        (lambda state: {"fc.weight": torch.ones(1)}, "no ResNet-12 or Conv-4.*fc.weight"),
        (lambda state: {"model": state, "accuracies": np.ones(2)}, "could run code"),
    ],
)
def test_a_checkpoint_that_does_not_match_is_refused_with_its_keys(change, message, tmp_path):
    torch.save(change(conv4("rfs").state_dict()), tmp_path / "theirs.pth")
    with pytest.raises(FewsightError, match=message):
        fewsight.import_weights(tmp_path / "theirs.pth", tmp_path / "model", library="rfs")
    assert not (tmp_path / "model").exists()


def test_the_how_to_runs_and_the_manual_shows_it(capsys, data, tmp_path):
    example = ROOT / "examples/imported_weights.py"
    torch.save({"model": conv4("rfs").state_dict()}, tmp_path / "theirs.pth")
    runpy.run_path(example)["main"](tmp_path / "theirs.pth", data, tmp_path, steps=0, episodes=2)
    rows = [line for line in capsys.readouterr().out.splitlines() if "training classes unknown" in line]
    assert len(rows) >= 2 and "Fine-tuned" in "".join(rows)
    text = example.read_text(encoding="utf-8")
    assert text.count("\n") < 40 and text in (ROOT / "docs/imported-weights.md").read_text(encoding="utf-8")
