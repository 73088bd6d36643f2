"""A head declares itself by `Traits`, and training and evaluation act on them."""

from dataclasses import fields

import pytest
import torch
from torch.testing import assert_close

from fewsight import FewsightError, Head, Traits, check_head, evaluate, load_model, make_head, train
from fewsight.data.decoded import decode_classes
from fewsight.data.folders import list_classes
from fewsight.methods import HEADS
from fewsight.methods.ops.vectors import class_means, squared_distances
from tests.helpers.runs import QUICK, history


class Declaring(Head):
    traits = Traits(reads_pixels=True, reads_features=False, uses_base_classifier=True, observes_base="after_training")

    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.register_buffer("centre", torch.zeros(shape.channels * shape.positions))

    def base_input(self, features):
        return self.network.run(features.pixels).grid.flatten(1)

    embed = base_input

    def base_classifier(self, classes):
        return torch.nn.Linear(len(self.centre), classes)

    def fit(self, support, mask):
        return {"means": class_means(support, mask)}

    def score(self, state, queries):
        return -squared_distances(queries, state["means"])

    def training_losses(self, lesson):
        logits = lesson.base_classifier(lesson.queries).flatten(0, 1)
        known = lesson.classes.gather(1, lesson.targets).flatten()
        return super().training_losses(lesson) | {"global": torch.nn.functional.cross_entropy(logits, known)}

    def observe_base(self, means):
        self.centre.copy_(means.mean(0))


def test_training_and_evaluation_follow_a_heads_traits(data, tmp_path, monkeypatch):
    monkeypatch.setitem(HEADS, "declaring", Declaring)
    check_head("declaring")
    changes = QUICK | {"head.name": "declaring", "train.base_batch": 0}
    run = train("protonet-conv4-cpu", data, tmp_path, overrides=changes, precision="float32").folder
    assert "global" in str(history(run)["history"])
    model = load_model(run)
    images = decode_classes(list_classes(data / "train"), model.encoder.preprocessing)
    with torch.no_grad():
        assert_close(model.head.centre, model.embed(images.take(torch.arange(160))).mean(0), rtol=1e-3, atol=1e-3)
    assert evaluate(run, data, episodes=10).accuracy > 90


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("uses_base_classifier", "uses_base_classifier="),
        ("observes_base", "observes_base="),
        ("trained_into_the_backbone", "trained_into_the_backbone="),
        ("divisible", "divisible="),
        ("averages_over_queries", "averages_over_queries="),
        ("reads", "reads_pixels="),
    ],
)
def test_a_trait_that_is_set_as_an_attribute_is_refused_and_not_ignored(flag, advice, monkeypatch):
    message = rf"Old declares .* traits = fewsight\.Traits\({advice}"
    with pytest.raises(FewsightError, match=message):
        type("Old", (Head,), {flag: False})

    class Old(Head):
        def __init__(self, shape, settings):
            super().__init__(shape, settings)
            setattr(self, flag, False)

    monkeypatch.setitem(HEADS, "old", Old)
    with pytest.raises(FewsightError, match=message):
        make_head("old", (4, 2, 2))


def test_the_reference_describes_every_trait():
    assert [field.name for field in fields(Traits) if f" {field.name}: " not in Traits.__doc__] == []


@pytest.mark.parametrize("name", sorted(HEADS))
def test_a_heads_docstring_links_its_paper_and_describes_its_settings(name):
    family = "".join(head.__doc__ for head in HEADS[name].__mro__ if head in HEADS.values())
    if name == "mlcnqpn":
        family += HEADS["mlcn"].__doc__ + HEADS["qpn"].__doc__
    assert "https://" in HEADS[name].__doc__
    assert [key for key in HEADS[name].Settings.model_fields if f" {key}: " not in family] == []
