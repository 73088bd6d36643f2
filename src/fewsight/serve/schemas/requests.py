"""The JSON bodies of requests."""

from typing import Annotated

from pydantic import BaseModel, Field

from fewsight.serve.schemas.state import ClassId, PhotoId

BY_ID = "The class's id, in place of `label`. It finds the class even after a rename."
_LONGEST_DESCRIPTION = 1000

OptionalClassId = Annotated[str | None, Field(description=BY_ID)]


class NewClass(BaseModel):
    label: str = Field(description="A name of 1 to 200 characters that no class has.")


class ClassChange(BaseModel):
    label: str | None = Field(None, description="The class to change.")
    class_id: OptionalClassId = None
    new_label: str | None = Field(None, description="Its new name.")
    description: str | None = Field(
        None, max_length=_LONGEST_DESCRIPTION, description="Words to read in place of its name. Empty removes them."
    )


class Move(BaseModel):
    label: str | None = Field(None, description="The class, new or not, that the photo goes to.")
    class_id: OptionalClassId = None


class MoveMany(Move):
    ids: list[str] = Field(description="The photos' ids.")


class KeptDuplicate(BaseModel):
    keep: PhotoId
    class_id: ClassId


class HeapLabel(Move):
    id: PhotoId


class HeapLabels(BaseModel):
    labels: list[HeapLabel] = Field(description="A class for each of some of the heap's photos.")


class PresetChoice(BaseModel):
    preset: str = Field(description="`fast`, `default` or `best`.")
