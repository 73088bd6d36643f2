import pytest
import torch

import fewsight
from fewsight import FewsightError
from fewsight.core.recipe_files import read_recipe
from fewsight.data.decoded import decode_classes
from fewsight.data.folders import list_classes
from fewsight.models.network import FewShotModel, complete_recipe
from fewsight.training.objective import Objective
from tests.helpers.runs import QUICK

UNCHANGED = {"augment.crop": "centre", "augment.flip": False}


def shown_and_labelled(data, overrides):
    """The images of the backbone's last pass in a step, and the base batch's labels and number of classes."""
    recipe = read_recipe("mlcn-conv4-cpu", QUICK | UNCHANGED | overrides, complete_recipe)
    model, seen = FewShotModel.from_recipe(recipe), {}
    images, base_loss = decode_classes(list_classes(data / "train"), recipe.data), model.head.base_loss

    def noting_labels(classifier, inputs, labels, *rest):
        seen.update(labels=labels, outputs=classifier(inputs).shape[1])
        return base_loss(classifier, inputs, labels, *rest)

    model.head.base_loss = noting_labels
    model.encoder.backbone.register_forward_pre_hook(lambda _, inputs: seen.update(pixels=inputs[0]))
    Objective(model, images, recipe, seed=0)(0)
    return seen["pixels"], seen["labels"], seen["outputs"]


@pytest.mark.parametrize("base_pass", ["shared", "separate"])
def test_each_turn_of_a_class_is_a_class_and_episodes_stay_upright(data, base_pass):
    upright, labels, classes = shown_and_labelled(data, {"train.base_pass": base_pass})
    turned = {"train.base_pass": base_pass, "stages.0.turned_classes": 0.5}
    pixels, turned_labels, outputs = shown_and_labelled(data, turned)
    turns = [0] * (len(upright) - 4) + [1, 2, 3, 1]
    assert torch.equal(pixels, torch.stack([x.rot90(turn, (1, 2)) for x, turn in zip(upright, turns, strict=True)]))
    assert torch.equal(turned_labels, labels + classes * torch.tensor(turns[-8:]))
    assert outputs == 4 * classes


def test_a_stage_cannot_turn_its_images_in_both_ways(data, tmp_path):
    both = {"stages.0.turned_classes": 0.5, "stages.0.rotated": 0.5}
    with pytest.raises(FewsightError, match=r"stages\.0\.turned_classes: a stage cannot have both"):
        fewsight.train("mlcn-conv4-cpu", data, tmp_path, overrides=QUICK | both)
