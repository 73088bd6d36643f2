"""Every method's CPU recipe, from training to an explained answer."""

import json

import numpy as np
import pytest
import torch

import fewsight
from fewsight import FewShotClassifier, FewsightError
from fewsight.core.recipe_files import built_in_recipes, read_recipe
from fewsight.models.network import FewShotModel, complete_recipe
from tests.helpers.images import samples
from tests.helpers.runs import FEW_ROUNDS, QUICK, crash, history, interrupt_at, same_run

RECIPES = [name for name in built_in_recipes() if name.endswith("-conv4-cpu")]
TRANSDUCTIVE = {"alphatim", "bdcspn", "boil", "l2f", "laplacianshot", "maml", "ptmap", "tim", "tpn"}


def settings(recipe):
    rounds = {f"head.{key}": value for key, value in FEW_ROUNDS.get(recipe.partition("-")[0], {}).items()}
    short = {"train.steps": 10, "train.validate_every": 5, "train.validation_episodes": 2, "train.episodes_per_step": 1}
    return QUICK | rounds | short | {"data.image_size": 24}


@pytest.fixture(scope="module", params=RECIPES)
def trained(request, data, tmp_path_factory):
    recipe = request.param
    return recipe, fewsight.train(
        recipe, data, tmp_path_factory.mktemp("run"), seed=3, overrides=settings(recipe)
    ).folder


def test_resuming_after_a_crash_gives_the_unbroken_weights(trained, data, tmp_path, monkeypatch):
    recipe, whole = trained
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        interrupt_at(patch, 9, crash)
        fewsight.train(recipe, data, tmp_path, seed=3, overrides=settings(recipe))
    assert history(tmp_path)["step"] == 8
    fewsight.train(recipe, data, tmp_path, resume=True)  # the seed and overrides are remembered
    assert same_run(whole, tmp_path)
    assert history(whole)["history"] == history(tmp_path)["history"]


def test_transduction_is_marked(trained, data):
    result = fewsight.evaluate(trained[1], data, ways=4, shots=2, queries=3, episodes=3)
    assert result.transductive == ("transductive" in str(result)) == (result.method in TRANSDUCTIVE)


def test_a_classifier_is_saved_and_explains_its_answer(trained, tmp_path):
    (recipe, run), (images, labels) = trained, samples(range(3), range(2))
    classifier = FewShotClassifier(str(run), head=recipe.partition("-")[0]).fit(images[1:], labels[1:])
    classifier.save(tmp_path / "a.fewsight")
    opened = FewShotClassifier.load(tmp_path / "a.fewsight")
    assert np.allclose(opened.predict_proba(images[:1]), classifier.predict_proba(images)[:1], atol=1e-3)
    (answer,), (found,) = opened.classify(images[:1]), opened.explain(images[:1])
    assert (found.label, found.probability) == (answer.label, answer.probability)
    assert np.isfinite(found.heat_map).all() and json.dumps(found.as_dict(), allow_nan=False)


def test_a_head_with_a_layer_for_five_ways_refuses_six(data, tmp_path):
    fewsight.train("maml-conv4-cpu", data, tmp_path, overrides=QUICK | {"train.steps": 0})
    with pytest.raises(FewsightError, match=r"weights for 5 classes.*train\.ways=6"):
        fewsight.evaluate(tmp_path, data, ways=6)


@pytest.mark.parametrize("name", [name for name in built_in_recipes() if name.endswith("-paper")])
def test_a_published_recipe_builds_its_model(name):
    with torch.device("meta"):
        model = FewShotModel.from_recipe(recipe := read_recipe(name, {}, complete_recipe))
    model.require_ways(recipe.train.ways)
    assert model.encoder.shape.positions > 1 and name.startswith(model.method)
