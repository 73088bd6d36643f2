"""The contract suite on every head, which is tested by being registered; and on heads that break it."""

import pytest
import torch

from fewsight import FewsightError, Head, Traits, check_head
from fewsight.methods import HEADS
from fewsight.methods.ops.vectors import class_means
from fewsight.models.backbones import BACKBONES
from fewsight.models.head_checks import failed_checks
from tests.helpers.commands import command
from tests.helpers.runs import FEW_ROUNDS

VARIANTS = [
    ("mlcn", {"centring": "support"}),
    ("mlcn", {"centring": "episode"}),
    ("mlcn", {"centring": "base"}),
    ("mlcn", {"pattern_attended": True}),
    ("mlcn", {"self_correlation": False, "cross_correlation": False, "pattern_correlation": False}),
    ("qpn", {"generator": False}),
    ("qpn", {"scales": "inception", "similarity": "gaussian"}),
    ("qpn", {"neighbours": 25}),
    ("dn4", {"neighbours": 20}),
    ("protonet", {"features": "flat"}),
    ("can", {"adopted": [0.4, 0.9]}),
    ("deepbdc", {"reduced_width": 5, "similarity": "product"}),
    ("gda", {"folds": 0}),
    ("lpplusplus", {"folds": 0}),
    ("tipadapter", {"folds": 0, "steps": 2}),
    ("deepemd", {"batch": 0}),
    ("deepemd", {"passes": 0}),
    ("dsn", {"mirror": False, "squared": False}),
    ("maml", {"batch_statistics": False, "order": 1}),
    ("matchingnet", {"full_context": True}),
    ("metaoptnet", {"solver": "ridge"}),
    ("relationnet", {"batch_statistics": True}),
    ("rfs", {"copies": 0}),
    ("tim", {"solver": "adm"}),
    ("versa", {"batch_statistics": True}),
]


@pytest.mark.parametrize(("name", "settings"), [(name, {}) for name in HEADS] + VARIANTS, ids=str)
def test_every_head_passes_the_contract_suite(name, settings):
    check_head(name, {f"head.{key}": value for key, value in (FEW_ROUNDS.get(name, {}) | settings).items()})


class Sound(Head):
    def fit(self, support, mask):
        return {"means": class_means(support, mask)}

    def score(self, state, queries):
        return queries @ state["means"].mT


def faulty(**members):
    return type("Faulty", (Sound,), members)


def remembering(self, support, mask):
    self.means = class_means(support, mask)
    return {"means": self.means}


FAULTS = {
    "finite scores": faulty(score=lambda self, state, queries: Sound.score(self, state, queries).mT),
    "follow the shots": faulty(score=lambda self, state, queries: 0 * Sound.score(self, state, queries)),
    "batched episodes": faulty(fit=lambda self, s, m: {"means": class_means(s, m) - class_means(s, m).mean(0)}),
    "junk": faulty(fit=lambda self, s, m: {"means": (s * m[..., None]).sum(2)}),
    "masked slot equals": faulty(fit=lambda self, s, m: {"means": class_means(s, m) / m.shape[2]}),
    "other queries": faulty(score=lambda self, state, q: Sound.score(self, state, q - q.mean(1, keepdim=True))),
    "only a transductive": faulty(traits=Traits(transductive=True)),
    "order of queries": faulty(score=lambda self, state, q: Sound.score(self, state, q.cumsum(1))),
    "order of classes": faulty(fit=lambda self, s, m: {"means": class_means(s, m).cumsum(1)}),
    "other classes": faulty(score=lambda self, state, q: Sound.score(self, state, q).log_softmax(-1)),
    "its image alone": faulty(embed=lambda self, features: features.pooled - features.pooled.mean(0)),
    "no trace": faulty(fit=remembering),
    "saving": faulty(fit=lambda self, s, m: {"means": class_means(s, m), "ways": m.shape[1]}),
    "autocast": faulty(score=lambda self, state, q: q.double() @ state["means"].mT),
    "gradients": faulty(embed=lambda self, features: (0 * features.pooled).sqrt() + features.pooled),
}


@pytest.mark.parametrize("check", FAULTS)
def test_a_fault_is_found(check, monkeypatch):
    monkeypatch.setitem(HEADS, "faulty", FAULTS[check])
    assert any(check in failed for failed in failed_checks("faulty"))


def test_the_command(capsys, monkeypatch):
    monkeypatch.setitem(HEADS, "sound", Sound)
    monkeypatch.setitem(HEADS, "faulty", FAULTS["other queries"])
    assert command(capsys, "check", "sound").status == 0
    status, _, message = command(capsys, "check", "faulty")
    assert status == 1 and "Traits(transductive=True)" in message
    with pytest.raises(FewsightError, match="Did you mean 'sound'"):
        check_head("suond")


SMALL = {"resnet18": {"widths": (4, 8, 8, 12)}, "resnet34": {"widths": (4, 8, 8, 12)}, "wrn28-10": {"widening": 1}}
SHAPES = [
    *((name, SMALL.get(name, {})) for name in BACKBONES),
    ("resnet18", SMALL["resnet18"] | {"stem": "large"}),
    ("resnet12", {"widths": (4, 8, 8, 12), "dropout": 0.2, "drop_block": 5}),
    ("conv4", {"widths": (4, 6, 8, 8, 5), "pool_after": (1,), "unpadded": (1, 5), "final_pool": 2, "dropout": 0.5}),
]


@pytest.mark.parametrize(("name", "settings"), SHAPES, ids=str)
@pytest.mark.parametrize("size", [16, 35])
def test_backbones_give_the_shape_they_declare(name, settings, size):
    backbone = BACKBONES[name](BACKBONES[name].Settings(**settings))
    features = backbone(torch.randn(2, 3, size, size))
    assert features.grid.shape == (2, *backbone.output_shape(size))
    assert features.pooled.shape == features.grid.shape[:2]


@pytest.mark.parametrize(
    ("name", "settings", "weights"),
    [
        ("conv4", {}, 112_832),
        ("resnet12", {}, 12_424_320),
        ("resnet18", {"stem": "large"}, 11_176_512),  # torchvision's, without its last layer
        ("resnet34", {"stem": "large"}, 21_284_672),
        ("wrn28-10", {}, 36_472_784),
    ],
)
def test_backbones_have_the_usual_number_of_weights(name, settings, weights):
    with torch.device("meta"):
        backbone = BACKBONES[name](BACKBONES[name].Settings(**settings))
    assert sum(weight.numel() for weight in backbone.parameters()) == weights
