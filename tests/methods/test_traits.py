"""A head declares itself by `Traits`. One that is written with flags, as the first release had them, means the same."""

from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path

import pytest
import torch
from fewsight.methods.older_style import FLAGS

from fewsight import FeatureShape, Head, Settings, Traits, check_head, evaluate, load_model, train
from fewsight.core.recipe import Stage
from fewsight.methods import HEADS
from fewsight.methods.ops.vectors import class_means
from tests.helpers.heads import make
from tests.helpers.runs import QUICK


def build(head_class):
    return head_class(FeatureShape(4, 2, 2), Settings())


class WithFlags(Head):
    uses_base_classifier = True
    trained_into_the_backbone = True
    divisible = False

    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.observes_base = "after_training"
        self.register_buffer("centre", torch.zeros(shape.channels))

    @property
    def traits(self):
        return Traits(classwise=False, most_ways=9)

    @property
    def reads(self):
        return "pixels"

    def embed(self, features):
        return self.network.run(features.pixels).pooled

    def fit(self, support, mask):
        return {"means": class_means(support, mask) - self.centre}

    def score(self, state, queries):
        return queries @ state["means"].mT

    def training_losses(self, lesson):
        logits = lesson.base_classifier(lesson.queries).flatten(0, 1)
        known = lesson.classes.gather(1, lesson.targets).flatten()
        return super().training_losses(lesson) | {"global": torch.nn.functional.cross_entropy(logits, known)}

    def base_loss(self, classifier, inputs, labels, stage, taught):
        return super().base_loss(classifier, inputs, labels, stage, taught=taught)

    def observe_base(self, means):
        self.centre.copy_(means.mean(0))


def test_flags_become_traits():
    assert build(WithFlags).traits == Traits(
        classwise=False,
        most_ways=9,
        reads_pixels=True,
        reads_features=False,
        uses_base_classifier=True,
        observes_base="after_training",
        trained_into_the_backbone=True,
        divisible=False,
        averages_over_queries=False,
    )


def test_a_head_with_flags_is_checked_trained_and_evaluated(data, tmp_path, monkeypatch):
    monkeypatch.setitem(HEADS, "flagged", WithFlags)
    check_head("flagged")
    changes = QUICK | {"head.name": "flagged", "train.steps": 2}
    train("protonet-conv4-cpu", data, tmp_path / "run", overrides=changes)
    assert load_model(tmp_path / "run").head.centre.any()
    assert evaluate(tmp_path / "run", data, episodes=4).accuracy > 20


@pytest.mark.parametrize(
    ("name", "flag", "value"),
    [
        ("protonet", "reads", "features"),
        ("protonet", "averages_over_queries", True),
        ("feat", "averages_over_queries", False),
        ("mlcn", "averages_over_queries", True),
        ("rfs", "reads", "both"),
        ("maml", "reads", "pixels"),
        ("can", "uses_base_classifier", True),
        ("gcr", "observes_base", "before_episodes"),
        ("s2m2", "trained_into_the_backbone", True),
        ("versa", "divisible", False),
    ],
)
def test_traits_can_be_read_as_flags(name, flag, value):
    assert getattr(make(name), flag) == value


def test_traits_and_flags_may_refer_to_each_other():
    class Entangled(Head):
        @property
        def traits(self):
            return replace(super().traits, ordered=self.divisible)

        @property
        def reads(self):
            return "both" if super().reads == "features" else "pixels"

    traits = build(Entangled).traits
    assert traits.ordered and traits.reads_pixels and traits.reads_features


def test_flags_are_added_to_traits_that_are_cached_or_assigned():
    class Cached(Head):
        divisible = False

        @cached_property
        def traits(self):
            return Traits(ordered=True)

    head = build(Cached)
    assert head.traits == head.traits == Traits(ordered=True, divisible=False, averages_over_queries=True)
    head.traits = Traits(transductive=True)
    assert head.traits.transductive and not head.traits.divisible


def test_the_teachers_logits_go_by_either_name():
    head, inputs, labels = make("mixtfsl"), torch.randn(3, 10).double(), torch.arange(3)
    classifier = head.base_classifier(3).double()
    batch, logits = (classifier, inputs, labels, Stage()), -classifier(inputs)
    assert head.base_loss(*batch, taught=logits) == head.base_loss(*batch, teacher_logits=logits)
    assert head.base_loss(*batch, taught=logits) != head.base_loss(*batch, taught=None)


def test_the_manual_describes_every_trait_and_lists_the_older_flags():
    page = (Path(__file__).parents[2] / "docs/own-method.md").read_text(encoding="utf-8")
    assert [field.name for field in fields(Traits) if f"\n| `{field.name}` |" not in page] == []
    assert [name for name in (*FLAGS, "taught") if f"`{name}" not in page.partition("## Older spellings")[2]] == []


@pytest.mark.parametrize("name", sorted(HEADS))
def test_a_heads_docstring_links_its_paper_and_describes_its_settings(name):
    family = "".join(head.__doc__ for head in HEADS[name].__mro__ if head in HEADS.values())
    if name == "mlcnqpn":
        family += HEADS["mlcn"].__doc__ + HEADS["qpn"].__doc__
    assert "https://" in HEADS[name].__doc__
    assert [key for key in HEADS[name].Settings.model_fields if f" {key}: " not in family] == []
