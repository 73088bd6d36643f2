"""The shipped models, the paper recipes and the default backbone on real images."""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fewsight
from fewsight import FewShotClassifier
from fewsight.classifier.presets import TEXT_BACKBONE
from fewsight.core.recipe_files import read_recipe
from fewsight.data.images import read_image
from fewsight.models.card import MODEL_FORMAT, shipped_models
from fewsight.models.network import complete_recipe
from tests.helpers.images import pattern


def figures_of(model):
    return json.loads((Path(__file__).parents[2] / f"results/models/{model}.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def cifar(real_data, tmp_path_factory):
    """The first 90 images of each CIFAR-FS test class."""
    root = tmp_path_factory.mktemp("cifar")
    for file in (real_data / "sheets/cifar_fs/test").iterdir():
        sheet = Image.open(file)
        (root / file.stem).mkdir()
        for row, column in np.ndindex(3, 30):
            tile = sheet.crop((32 * column, 32 * row, 32 * column + 32, 32 * row + 32))
            tile.save(root / file.stem / f"{row}-{column}.png")
    return root


@pytest.mark.parametrize("name", shipped_models())
def test_shipped_models_come_from_the_shipped_recipes(name):
    card = MODEL_FORMAT.read_header(shipped_models()[name])
    network, data, variant = re.fullmatch(r"(.*)-(cifar-fs|stanford-cars|mini-imagenet)(.*)", name).groups()
    sets = {"cifar-fs": (variant or "-cpu", 64), "stanford-cars": ("-cars-long", 130), "mini-imagenet": ("-mini", 64)}
    suffix, classes = sets[data]
    assert card.run.command.startswith(f"fewsight train {network}{suffix} ")
    for link in card.chain:
        recipe = read_recipe(link.run.command.split()[2], {}, complete_recipe)
        assert complete_recipe(link.run.recipe).model_dump() == recipe.model_dump()
        assert link.steps_done == recipe.train.steps and len(link.run.classes["train"]) == classes


@pytest.mark.parametrize("name", shipped_models())
def test_each_shipped_models_figures_are_of_its_file(name):
    assert figures_of(name)["sha256"] == hashlib.sha256(shipped_models()[name].read_bytes()).hexdigest()


@pytest.mark.parametrize("name", [name for name in shipped_models() if "cifar-fs" in name])
def test_shipped_models_come_near_their_figures_on_a_part_of_the_test_images(cifar, name):
    result = fewsight.evaluate(name, cifar, episodes=500)
    assert result.accuracy == pytest.approx(figures_of(name)["tests"][0]["accuracy"], abs=3)
    assert not result.seen_classes


@pytest.mark.parametrize("recipe", ["mlcn-paper", "qpn-paper"])
def test_paper_recipes_run_at_full_size(real_data, tmp_path, recipe):
    few = {"train.steps": 2, "train.queries": 1, "train.base_batch": 4 * (recipe == "mlcn-paper")}
    fewsight.train(recipe, real_data / "birds", tmp_path, overrides=few | {"train.validate_every": 0})
    assert len(json.loads((tmp_path / "run.json").read_text())["classes"]["test"]) == 10
    assert len(fewsight.evaluate(tmp_path, real_data / "birds", queries=1, episodes=2).class_accuracy) >= 5


def test_unusual_formats_load_as_a_viewer_shows_them(real_data):
    pytest.importorskip("pillow_heif")
    pictures = {path.name: read_image(path) for path in (real_data / "formats").iterdir()}
    assert {picture.mode for picture in pictures.values()} == {"RGB"}
    for prefix, reference in (
        ("Landscape_", "Landscape_1.jpg"),
        ("hopper", "hopper.png"),
        ("RGB_1", "RGB_16__128x128.png"),
    ):
        for name in (name for name in pictures if name.startswith(prefix)):
            a, b = (np.asarray(pictures[key].resize((32, 32)), float) for key in (name, reference))
            assert np.abs(a - b).mean() < 4, name


def test_the_default_classifier_on_groceries(real_data):
    folders = sorted((real_data / "grocery").iterdir())[::14]
    known, new = (
        [path for folder in folders for path in sorted(folder.iterdir())[part]] for part in (slice(5), slice(5, 9))
    )
    classifier = FewShotClassifier().fit(known, [path.parent.name for path in known])
    answers = classifier.classify(new)
    assert np.mean([answer.label == path.parent.name for answer, path in zip(answers, new, strict=True)]) > 0.9
    assert np.mean([answer.unknown for answer in answers]) < 0.2
    strangers = [*sorted((real_data / "birds").glob("*/*"))[::400], pattern(0, 0, side=224, noise=500)]
    assert all(answer.unknown for answer in classifier.classify(strangers))


@pytest.mark.parametrize("backbone", [None, TEXT_BACKBONE])
def test_the_map_follows_the_class_that_is_asked_for(real_data, backbone):
    birds = [sorted(folder.iterdir()) for folder in sorted((real_data / "birds").iterdir())[13:17:3]]
    classifier = FewShotClassifier(backbone).fit([path for paths in birds for path in paths[:3]], [0, 0, 0, 1, 1, 1])
    pair = np.hstack([read_image(paths[5]).resize((224, 224)) for paths in birds])
    maps = [classifier.explain([pair], label=label)[0].heat_map for label in (0, 1)]
    on_the_left = [heat[:, :224].sum() / heat.sum() for heat in maps]
    assert on_the_left[0] > 0.7
    assert on_the_left[1] < 0.3
