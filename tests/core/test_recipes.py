from operator import attrgetter

import pytest

from fewsight import FewsightError
from fewsight.core.errors import UsageError
from fewsight.core.recipe import stage_augment
from fewsight.core.recipe_files import built_in_recipes, parse_overrides, read_recipe
from fewsight.models.network import complete_recipe
from tests.helpers.heads import TRAINABLE

MINE = '[backbone]\nname = "conv4"\n\n[head]\nname = "dn4"\nneighbours = 2 # größer\n'


def read(source, *assignments):
    return read_recipe(source, parse_overrides(assignments), complete_recipe)


def test_every_method_has_its_two_recipes_and_every_recipe_is_named_for_its_method():
    expected = {f"{method}-{kind}" for method in TRAINABLE for kind in ("conv4-cpu", "paper")}
    assert expected - built_in_recipes().keys() == {"mlcnqpn-paper"}  # it has no paper
    assert all(name.startswith(read(name).head.name + "-") for name in built_in_recipes())


PAPER = [name for name in built_in_recipes() if name.endswith("-paper")]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("can", {"train.steps": 27_000, "train.episodes_per_step": 4}),
        ("frn", {"head.shared_scale": True}),
        ("mtl", {"backbone.name": "resnet25", "data.image_size": 80, "head.layer_rate_factor": 10}),
        ("s2m2", {"backbone.dropout": 0.5}),
        ("ptmap", {"backbone.dropout": 0.5}),
        ("simpleshot", {"augment.jitter": 0}),
        ("deepemd", {"train.queries": 15}),
    ],
)
def test_a_published_recipe_has_its_authors_values(name, expected):
    recipe = read(f"{name}-paper")
    assert {key: attrgetter(key)(recipe) for key in expected} == expected


@pytest.mark.parametrize("name", ["feat-paper", "mtl-paper"])
def test_the_episode_stage_has_no_augmentation_and_live_statistics(name):
    recipe = read(name)
    first, second = (stage_augment(recipe, stage) for stage in recipe.stages)
    assert first.flip and (second.crop, second.flip, second.jitter) == ("centre", False, 0)
    assert recipe.stages[1].freeze == "nothing"


def test_published_recipes_crop_from_the_file_unless_their_authors_do_not():
    assert [name for name in PAPER if read(name).augment.crop == "resized"] == ["metabaseline-paper", "mtl-paper"]


def test_the_changes_for_five_shots_are_valid_and_change_something():
    changes = {name: table[5] for name in PAPER if (table := read(name).experiment.at_shots)}
    assert {"feat-paper", "renet-paper", "protonet-paper"} <= changes.keys()
    for name, overrides in changes.items():
        assert read_recipe(name, overrides, complete_recipe).model_dump() != read(name).model_dump()


def test_overrides_are_typed():
    recipe = read(
        "mlcn-paper",
        *("train.steps = 7", "head.centring=support", "head.self_correlation=False"),
        *("backbone.pool_after=[1, 2]", "optimizer.learning_rate=1e-2"),
    )
    assert (recipe.train.steps, recipe.optimizer.learning_rate) == (7, 0.01)
    assert (recipe.head.centring, recipe.head.self_correlation, recipe.backbone.pool_after) == (
        "support",
        False,
        [1, 2],
    )


def test_a_new_name_starts_its_table_afresh():
    backbone = read("qpn-paper", "backbone.leak=0.3", "backbone.name=resnet12").backbone
    assert (backbone.leak, backbone.pool_after) == (0.3, [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.stpes=5", r"train\.stpes: there is no such key\. Did you mean 'train\.steps'"),
        ("trian.steps=5", "Did you mean 'train'"),
        ("steps=5", r"Did you mean 'train\.steps'"),
        ("head.centering=none", r"Did you mean 'head\.centring'"),
        ("head.name=mcln", "no method 'mcln'. Did you mean 'mlcn'"),
        ("backbone.name=vgg", "Choose from: conv4, resnet12, resnet18"),
        ("train.steps=-1", r"train\.steps: .*greater than or equal to 0"),
        ("train.steps=many", r"train\.steps: .*integer.*'many'"),
        ("train.steps.now=1", "not a table"),
        ("optimizer.learning_rate=nan", r"optimizer\.learning_rate: .*finite"),
        ("data.image_size=4", "too small"),
        ("train.steps", "KEY=VALUE"),
    ],
)
def test_a_bad_override_is_named(assignment, message):
    with pytest.raises(UsageError, match=message):
        read("mlcn-conv4-cpu", assignment)


@pytest.mark.parametrize("content", [MINE, "\ufeff" + MINE, MINE.replace("\n", "\r\n"), MINE.replace("\n", "\r")])
def test_files_as_editors_save_them(tmp_path, content):
    (tmp_path / "mine.toml").write_bytes(content.encode())
    assert read(tmp_path / "mine.toml").head.neighbours == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            MINE.replace("neighbours", "neighbors").encode(),
            r"head\.neighbors: .*Did you mean 'head\.neighbours'",
        ),
        (MINE.replace("[head]", "[haed]").encode(), "Did you mean 'head'"),
        (MINE.replace("[head]", "[head").encode(), "not valid TOML.*line 4"),
        (MINE.encode("utf-16"), "not UTF-8"),
        (b"", "backbone: this key is required"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(FewsightError, match=rf"mine\.toml: .*{message}"):
        read(tmp_path / "mine.toml")
