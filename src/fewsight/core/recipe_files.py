"""Reading a recipe from a built-in name or a TOML file, with overrides."""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from fewsight.core.errors import FewsightError, UsageError, suggest
from fewsight.core.recipe import Augment, Recipe
from fewsight.core.settings import SettingError, check

_BUILT_IN = Path(__file__).parent.parent / "recipes"


def built_in_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse KEY=VALUE arguments. Each value is read as TOML if possible, and otherwise as a string."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set {assignment}: expected KEY=VALUE, such as train.steps=1000.")
        try:
            overrides[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key.strip()] = text.strip()
    return overrides


def read_recipe(source: str | Path, overrides: Mapping[str, Any], complete: Callable[[Recipe], Recipe]) -> Recipe:
    """Read and validate a recipe. ``complete`` validates the backbone's and head's keys, which ``core`` cannot."""
    return recipe_from_table(_read_table(source), overrides, complete, source)


def recipe_from_table(
    table: Mapping[str, Any], overrides: Mapping[str, Any], complete: Callable[[Recipe], Recipe], source: str | Path
) -> Recipe:
    """Apply ``overrides`` to a parsed recipe and validate it. ``source`` names it in error messages."""
    values = deepcopy(dict(table))
    try:
        # Apply names first: a new backbone or head name clears the other keys of its table.
        for key in sorted(overrides, key=lambda key: not key.endswith(".name")):
            _assign(values, key, overrides[key])
        recipe = check(Recipe, values)
        for number, stage in enumerate(recipe.stages):
            check(Augment, recipe.augment.model_dump() | stage.augment, f"stages.{number}.augment.")
            if stage.rotated and stage.turned_classes:
                raise SettingError(f"stages.{number}.turned_classes", "a stage cannot have both this and rotated.")
        return complete(recipe)
    except SettingError as error:
        if any(f"{key}.".startswith(f"{error.key}.") or error.key.startswith(f"{key}.") for key in overrides):
            raise UsageError(f"--set {error}") from None
        raise FewsightError(f"{source}: {error}") from None


def _read_table(source: str | Path) -> dict[str, Any]:
    path = built_in_recipes().get(str(source), Path(source))
    if not path.is_file():
        hint = "" if path.suffix == ".toml" else " " + suggest(str(source), built_in_recipes())
        raise UsageError(f"{source}: there is no such recipe or TOML file.{hint}")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise FewsightError(f"{path}: this is not UTF-8 text. Save the recipe as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise FewsightError(f"{path}: this is not valid TOML: {error}.") from None


def _assign(values: Any, key: str, value: Any) -> None:
    *tables, last = key.split(".")
    for table in tables:
        if not isinstance(values, list):
            values = values.setdefault(table, [{}] if table == "stages" else {})
        elif table.isdecimal() and int(table) < len(values):
            values = values[int(table)]
        else:
            raise SettingError(
                key, f"there is no such key. The entries of this list are numbered 0 to {len(values) - 1}."
            )
        if not isinstance(values, dict | list):
            raise SettingError(key, f"there is no such key, because '{table}' is not a table.")
    if isinstance(values, list):
        raise SettingError(key, "there is no such key. Name a stage by its number from 0, as in stages.0.share.")
    if key in ("backbone.name", "head.name") and values.get("name") != value:
        values.clear()
    values[last] = value
