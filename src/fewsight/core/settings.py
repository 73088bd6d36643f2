"""Typed settings, and validation errors that name the key at fault."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from fewsight.core.errors import FewsightError, suggest

Model = TypeVar("Model", bound=BaseModel)
USER_INPUT = "user input"  # pydantic's validation context for user input, as opposed to a stored file


class Settings(BaseModel):
    """Immutable settings in which an unknown key is an error.

    Subclass it to give a head or a backbone the keys that a recipe may set.

    Example:
        ```python
        class MySettings(fewsight.Settings):
            scale: float = 10.0
        ```
    """

    # defer_build: there are about 100 subclasses, and a command uses only a few.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class SettingError(FewsightError):
    """An invalid value or an unknown name at ``key``."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
        self.key = key


def check(schema: type[Model], values: Mapping[str, Any], prefix: str = "") -> Model:
    """Validate user input against ``schema``. ``prefix`` is the table's path in the recipe, such as "head."."""
    try:
        return schema.model_validate(values, context=USER_INPUT)
    except ValidationError as error:
        # A misspelt key often explains a missing one, so it is reported first.
        detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    key = prefix + ".".join(str(step) for step in detail["loc"])
    if detail["type"] == "extra_forbidden":
        known = _keys(schema, prefix)
        if len(detail["loc"]) > 2 and isinstance(detail["loc"][1], int):  # in a list of tables
            known = _keys(
                get_args(schema.model_fields[str(detail["loc"][0])].annotation)[0], key.rpartition(".")[0] + "."
            )
        known = [name for name in known if name.endswith(f".{key}")] or known  # the user left out the table's name
        problem = suggest(key, known) if known else "This table takes only a name."
        raise SettingError(key, f"there is no such key. {problem}")
    if detail["type"] == "missing":
        raise SettingError(key, "this key is required.")
    raise SettingError(key, f"{detail['msg']}, not {detail['input']!r}.")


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
    return [f"{key} was {_describe_value(old, key)} and is now {_describe_value(new, key)}" for key in changed]


def _describe_value(table: Mapping[str, Any], key: str) -> str:
    return repr(table[key]) if key in table else "not set"


def _keys(schema: type[BaseModel], prefix: str) -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        keys.append(prefix + name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += _keys(field.annotation, f"{prefix}{name}.")
    return keys
