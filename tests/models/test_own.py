"""A plain module of the user's as a backbone."""

import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fewsight
from fewsight import FewsightError
from fewsight.models.backbones import BACKBONES
from fewsight.models.backbones.own import OwnBackbone
from tests.helpers.commands import command
from tests.helpers.networks import TINY, Maps, Vectors, timm_resnet
from tests.helpers.runs import FEW_ROUNDS, QUICK, crash, interrupt_at

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/own_backbone.py"
SHORT = {key: value for key, value in QUICK.items() if key != "backbone.width"} | {
    "backbone.name": "mine",
    "train.steps": 3,
    "train.validate_every": 0,
    "train.episodes_per_step": 1,
}


@pytest.fixture(autouse=True)
def forget_backbones():
    built_in = set(BACKBONES)
    yield
    for name in BACKBONES.keys() - built_in:
        del BACKBONES[name]


def train(definition, data, out, method="protonet", overrides=None, **options):
    fewsight.register_backbone("mine")(definition)
    rounds = {f"head.{key}": value for key, value in FEW_ROUNDS.get(method, {}).items()}
    return fewsight.train(f"{method}-conv4-cpu", data, out, overrides=SHORT | rounds | (overrides or {}), **options)


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 8, stride=8)
        self.block = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)

    def forward(self, pixels):
        return self.block(self.patches(pixels).flatten(2).mT).mean(1)


@pytest.mark.parametrize(
    ("method", "definition"),
    [
        *((method, Maps) for method in ("maml", "l2f", "s2m2", "mtl", "qpn")),
        *((method, Vectors) for method in ("boil", "s2m2", "mlcn")),
        *((method, timm_resnet) for method in ("maml", "s2m2")),
        ("maml", Attending),
    ],
)
def test_a_method_trains_and_evaluates(method, definition, data, tmp_path):
    start, run = (train(definition, data, tmp_path / str(steps), method, {"train.steps": steps}) for steps in (0, 3))
    before, after = (dict(fewsight.load_model(each.folder).encoder.named_parameters()) for each in (start, run))
    learned = {name for name in before if not torch.equal(before[name], after[name])}
    convolutions = {name for name, weight in before.items() if weight.dim() == 4 and weight.requires_grad}
    assert convolutions and convolutions <= learned
    converged = {"head.passes": 100} if method == "s2m2" else {}
    result = fewsight.evaluate(run.folder, data, shots=5, episodes=4, queries=2, overrides=converged)
    assert run.steps == 3 and not result.pretrained
    assert result.accuracy > 40  # twice chance, and three standard errors above it for these 40 queries


def test_a_frozen_block_stays_as_it_was_and_the_rest_learns(data, tmp_path):
    runs = [train(Maps, data, tmp_path / str(steps), "maml", {"train.steps": steps}) for steps in (0, 2)]
    start, end = (fewsight.load_model(run.folder).encoder.backbone.network for run in runs)
    assert_close(list(end.stem.parameters()), list(start.stem.parameters()), rtol=0, atol=0)
    assert not torch.equal(end.conv.weight, start.conv.weight)


def test_arguments_are_recipe_keys_and_a_model_can_be_pickled(data, tmp_path):
    model = fewsight.load_model(train(Maps, data, tmp_path / "a", overrides={"backbone.width": 6}).folder)
    assert pickle.loads(pickle.dumps(model)).encoder.shape == (6, 4, 4)
    with pytest.raises(FewsightError, match=r"backbone\.widht.*'backbone\.width'"):
        train(Maps, data, tmp_path / "b", overrides={"backbone.widht": 6})


def test_a_class_with_settings_is_given_them(data, tmp_path):
    class Typed(Maps):
        class Settings(fewsight.Settings):
            channels: int = 4

        def __init__(self, settings):
            super().__init__(settings.channels)

    run = train(Typed, data, tmp_path, overrides={"backbone.channels": 5, "train.steps": 0})
    assert fewsight.load_model(run.folder).encoder.shape.channels == 5


def test_pretrained_weights_are_marked_and_needed_only_at_the_start(data, tmp_path, monkeypatch):
    file, weights = tmp_path / "weights.pt", Maps().state_dict()

    class Started(Maps):
        def load_pretrained(self):
            self.load_state_dict(torch.load(file))

    with pytest.raises(FewsightError, match=r"cannot load its pretrained weights.*weights\.pt"):
        train(Started, data, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    torch.save(weights, file)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        interrupt_at(patch, 2, crash)
        train(Started, data, tmp_path / "run")
    file.unlink()
    run = train(Started, data, tmp_path / "run", resume=True)
    assert torch.equal(
        fewsight.load_model(run.folder).encoder.backbone.network.stem[0].weight, weights["stem.0.weight"]
    )
    result = fewsight.evaluate(run.folder, data, episodes=2, queries=2)
    assert result.pretrained and "pretrained" in str(result)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        (lambda: nn.Flatten(2), r"gives a tensor \[2, 3, 256\]. It must give maps"),
        (lambda: nn.Linear(5, 5), r"fails on pixels \[2, 3, 16, 16\]: RuntimeError"),
        (lambda: nn.Flatten(0, 2), "gives 96 results for 2 images"),
        (lambda: "a network", "must be an nn.Module, not a str"),
        (lambda: torch.load("missing.pt"), "missing.pt. Load weights in a method named load_pretrained"),
        (lambda: Maps().requires_grad_(False), "Nothing can learn"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(definition, message, data, tmp_path):
    with pytest.raises(FewsightError, match=message):
        train(definition, data, tmp_path / "run", overrides={"train.base_batch": 0})
    assert not (tmp_path / "run").exists()


def test_mixup_acts_between_stages_and_never_inside_a_residual_branch():
    network = timm_resnet()
    assert OwnBackbone(network).mixup_places(32)[1:] == [network.layer2, network.layer3, network.layer4]
    network = Maps()
    assert set(OwnBackbone(network).mixup_places(16)[1:]) == {network.last}


def test_a_narrow_strided_shortcut_keeps_the_default_layout():
    """In channels-last, torch's backward pass would corrupt memory."""
    assert not OwnBackbone(nn.Conv2d(3, 64, 1, stride=2)).takes_channels_last(16)
    assert OwnBackbone(nn.Conv2d(3, 64, 3, stride=2)).takes_channels_last(16)


def test_looking_at_a_live_module_leaves_no_trace():
    network = Maps(dropout=0.5)
    network.stem.eval()
    weights, state = {name: value.clone() for name, value in network.state_dict().items()}, torch.get_rng_state()
    backbone = OwnBackbone(network)
    assert backbone.output_shape(16) == (8, 4, 4) and backbone.takes_channels_last(16)
    assert network.training and not network.stem.training and torch.equal(state, torch.get_rng_state())
    assert_close(network.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize("name", TINY)
def test_built_in_backbones_pass_the_contract_suite(name):
    settings = {f"backbone.{key}": value for key, value in TINY[name].items()}
    assert fewsight.check_backbone(name, settings | {"data.image_size": 16}) is None


class Faulty(Maps):
    def __init__(self, fault=""):
        super().__init__()
        self.fault, self.calls, self.offset = fault, 0, torch.randn(8, 1, 1)

    def forward(self, pixels):
        maps = super().forward(pixels.mul_(2) if self.fault == "in place" else pixels)
        if self.training:
            self.calls += 1
        match self.fault:
            case "centred":
                return maps - maps.mean(0)
            case "unregistered":
                return maps + self.offset
            case "counting" if self.training:
                return maps * self.calls
            case "numpy" if self.training:
                return maps + np.random.default_rng().random()
            case "detached":
                return maps.detach()
            case "blind":
                return 0 * maps + 1
            case "remembering":
                self.maps = maps
        return maps


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("in place", "the pixels are left unchanged"),
        ("centred", "evaluation looks at each image alone"),
        ("unregistered", "make every tensor a parameter or a buffer"),
        ("counting", "a resumed run would differ"),
        ("numpy", "a resumed run would differ"),
        ("detached", "training gives finite gradients"),
        ("blind", "features follow the image"),
        ("remembering", "it can be copied"),
    ],
)
def test_the_contract_finds_a_fault(fault, check):
    fewsight.register_backbone("mine")(Faulty)
    with pytest.raises(FewsightError, match=check):
        fewsight.check_backbone("mine", {"backbone.fault": fault, "data.image_size": 8})


def test_the_command_checks_a_plugins_backbone(capsys):
    status, out, _ = command(capsys, "check", "separable", "--plugin", EXAMPLE, "--set", "backbone.width=4")
    assert not status and "The backbone 'separable' passes all" in out
    status, _, error = command(capsys, "check", "separable", "--set", "head.scale=4")
    assert status == 2 and "only the backbone's settings" in error


def test_the_manuals_example_runs(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(data), str(tmp_path), "2"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "5-way 5-shot" in capsys.readouterr().out
