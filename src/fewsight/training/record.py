"""Writing down what a run is, and checking that a resumed run is the same one."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from fewsight.core.errors import FewsightError, some
from fewsight.core.recipe import Recipe
from fewsight.core.recipe_files import built_in_recipes, read_recipe
from fewsight.core.settings import differences, flatten
from fewsight.data.episodes import check_seed
from fewsight.models.card import RunRecord
from fewsight.models.network import complete_recipe
from fewsight.models.pretrained import pin_backbone


@dataclass(frozen=True)
class RunRequest:
    """What the caller of ``train`` asked for, with what a resumed run remembers filled in."""

    recipe: str | Path
    out: str | Path
    seed: int
    overrides: dict[str, Any]
    label_column: str | None
    path_column: str | None

    @classmethod
    def of(
        cls,
        recipe: str | Path,
        out: str | Path,
        seed: int | None,
        overrides: Mapping[str, Any] | None,
        label_column: str | None,
        path_column: str | None,
        earlier: RunRecord | None,
    ) -> "RunRequest":
        changes = to_jsonable_python(
            dict(overrides or {}), fallback=_plain_value
        )  # as they will be read back from run.json
        if earlier:
            changes, seed = earlier.overrides | changes, earlier.seed if seed is None else seed
            label_column, path_column = label_column or earlier.label_column, path_column or earlier.path_column
        check_seed(seed or 0)
        return cls(recipe, out, seed or 0, changes, label_column, path_column)

    def plan(self, earlier: RunRecord | None) -> Recipe:
        """A run of a built-in recipe resumes with the one that it recorded, as a later release may have changed it."""
        name = str(self.recipe)
        same_name = earlier and name in built_in_recipes() and shlex.split(earlier.command)[2:3] == [name]
        if earlier and same_name and self.overrides == earlier.overrides:
            return complete_recipe(earlier.recipe)
        stored = earlier.recipe if earlier else None
        return read_recipe(self.recipe, self.overrides, lambda recipe: pin_backbone(complete_recipe(recipe), stored))

    def command_line(self, data: str) -> str:
        """The command that starts this run, also when it was started from Python."""
        words = ["fewsight", "train", self.recipe, "--data", data, "--out", self.out, "--seed", self.seed]
        for flag, column in (("--label-column", self.label_column), ("--path-column", self.path_column)):
            if column:
                words += [flag, column]
        for key, value in flatten(self.overrides).items():
            words += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
        return shlex.join(map(str, words))


def require_same_plan(earlier: RunRecord, recipe: Recipe, seed: int, folder: Path) -> None:
    if changes := differences(_plan(complete_recipe(earlier.recipe), earlier.seed), _plan(recipe, seed)):
        raise FewsightError(
            f"{folder}: cannot resume with other settings: {some(changes)}. It was started by: {earlier.command}"
        )


def require_same_data(earlier: RunRecord, fingerprints: dict[str, str], data: str, folder: Path) -> None:
    changed = [split for split, value in fingerprints.items() if earlier.fingerprints.get(split) != value]
    if changed:
        raise FewsightError(
            f"{folder}: cannot resume, because the {' and '.join(changed)} images in {data} are not the data "
            "that the run started with."
        )


def _plain_value(value: Any) -> Any:
    """NumPy's numbers, which a loop over settings often gives, as Python's."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _plan(recipe: Recipe, seed: int) -> dict[str, Any]:
    return recipe.model_dump(mode="json", exclude={"description"}) | {"the seed": seed}
