"""The base of every typed table in a recipe.

Turning tables of values into typed settings, with errors that name the key.
"""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from fewsight.core.errors import FewsightError, suggest

Model = TypeVar("Model", bound=BaseModel)
USER_INPUT = "user input"  # the context of validation for what a user wrote, as against a stored file


class Settings(BaseModel):
    """Immutable settings in which an unknown key is an error.

    Subclass it to give a head or a backbone the keys that a recipe may set.

    Example:
        ```python
        class MySettings(fewsight.Settings):
            scale: float = 10.0
        ```
    """

    # Each of the hundred subclasses is compiled at first use, since a command needs only a few.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class SettingError(FewsightError):
    """A bad value or an unknown name under ``key``."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
        self.key = key


def check(schema: type[Model], values: Mapping[str, Any], prefix: str = "") -> Model:
    """``values`` as a ``schema``. ``prefix`` is where the table stands in the recipe, such as "head."."""
    try:
        return schema.model_validate(values, context=USER_INPUT)
    except ValidationError as error:
        # A misspelt key often explains a missing one, so it is reported first.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    key = prefix + ".".join(str(step) for step in fault["loc"])
    if fault["type"] == "extra_forbidden":
        known = _keys(schema, prefix)
        if len(fault["loc"]) > 2 and isinstance(fault["loc"][1], int):  # in a list of tables
            known = _keys(
                get_args(schema.model_fields[str(fault["loc"][0])].annotation)[0], key.rpartition(".")[0] + "."
            )
        known = [name for name in known if name.endswith(f".{key}")] or known  # its table was left out
        problem = suggest(key, known) if known else "This table takes only a name."
        raise SettingError(key, f"there is no such key. {problem}")
    if fault["type"] == "missing":
        raise SettingError(key, "this key is required.")
    raise SettingError(key, f"{fault['msg']}, not {fault['input']!r}.")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one table with dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def differences(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A phrase for each key on which two nested tables disagree."""
    old, new = flatten(earlier), flatten(now)
    changed = [key for key in new | old if old.get(key) != new.get(key)]
    return [f"{key} was {_shown(old, key)} and is now {_shown(new, key)}" for key in changed]


def _shown(table: Mapping[str, Any], key: str) -> str:
    return repr(table[key]) if key in table else "not set"


def _keys(schema: type[BaseModel], prefix: str) -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        keys.append(prefix + name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += _keys(field.annotation, f"{prefix}{name}.")
    return keys
