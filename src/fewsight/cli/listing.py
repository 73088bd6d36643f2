"""The command `list`."""

import json
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument

from fewsight.cli.options import Json, Plugins

Row = dict[str, Any]

_PRETRAINED = (
    "{use}: {accuracy_1_shot:.0f}% at 1 shot and {accuracy_5_shots:.0f}% at 5, over {sets} photo sets; "
    "{relative_speed:.2g} × the default's speed; {megabytes:,.0f} MB to download; {licence}."
)


class Kind(StrEnum):
    methods = "methods"
    recipes = "recipes"
    backbones = "backbones"
    datasets = "datasets"
    models = "models"
    experiments = "experiments"


def list_things(
    kind: Annotated[Kind, Argument(help="What to list.")], as_json: Json = False, plugins: Plugins = None
) -> None:
    """List the methods, recipes, backbones, data sets, shipped models or experiments."""
    rows = _LISTERS[kind]()
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    width = max((len(row["name"]) for row in rows), default=0)
    for row in rows:
        print(f"{row['name']:{width}}  {row['description']}")


def _registered(name: str, registered: Any) -> Row:
    from pydantic_core import to_jsonable_python

    description = (registered.__doc__ or "").strip().partition("\n")[0]
    return {
        "name": name,
        "description": description,
        "settings": to_jsonable_python(dict(registered.Settings.model_construct())),
    }


def _methods() -> list[Row]:
    from dataclasses import asdict

    from fewsight.core.features import FeatureShape
    from fewsight.methods import HEADS

    rows = [
        _registered(name, head) | asdict(head(FeatureShape(64, 5, 5), head.Settings()).traits)
        for name, head in sorted(HEADS.complete().items())
    ]
    for row in rows:
        if row["transductive"]:
            row["description"] += " Transductive."
    return rows


def _backbones() -> list[Row]:
    from fewsight.classifier.presets import recommended_backbones
    from fewsight.models.backbones import BACKBONES

    pretrained = [row | {"description": _PRETRAINED.format(**row), "settings": {}} for row in recommended_backbones()]
    return [_registered(name, backbone) for name, backbone in sorted(BACKBONES.complete().items())] + pretrained


def _recipes() -> list[Row]:
    from fewsight.core.recipe_files import built_in_recipes, read_recipe
    from fewsight.models.network import complete_recipe

    return [
        {"name": name} | read_recipe(name, {}, complete_recipe).model_dump(mode="json") for name in built_in_recipes()
    ]


def _datasets() -> list[Row]:
    from fewsight.data.benchmarks import benchmarks

    shown = {"name", "description", "credit", "classes", "images", "expected", "downloads", "known_copies"}
    return [each.model_dump(include=shown) for each in benchmarks().values()]


def _models() -> list[Row]:
    from fewsight.models.card import MODEL_FORMAT, shipped_models

    cards = {name: MODEL_FORMAT.read_header(path) for name, path in shipped_models().items()}
    return [
        {"name": name, "description": f"{card.run.recipe.description} Made by: {card.run.command}"}
        | {"command": card.run.command}
        | card.model_dump(mode="json")
        for name, card in cards.items()
    ]


def _experiments() -> list[Row]:
    from fewsight.training.experiments.definition import definitions

    return [each.model_dump(mode="json") | {"description": each.title} for each in definitions().values()]


_LISTERS: dict[Kind, Callable[[], list[Row]]] = {
    Kind.methods: _methods,
    Kind.recipes: _recipes,
    Kind.backbones: _backbones,
    Kind.datasets: _datasets,
    Kind.models: _models,
    Kind.experiments: _experiments,
}
