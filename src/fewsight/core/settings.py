"""The base of every typed table in a recipe."""

from pydantic import BaseModel, ConfigDict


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
