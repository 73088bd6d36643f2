"""The classifier as it is now, which is also the answer to every change."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

ClassId = Annotated[str, Field(description="A class's id.", examples=["9c41d07be215"])]
PhotoId = Annotated[str, Field(description="A digest of the photo's pixels.", examples=["5e0b7a1c9d34f862"])]
Revision = Annotated[int, Field(description="Rises with each change while the server runs.", examples=[4])]
Session = Annotated[str, Field(description="Differs after a restart, when revisions start at 0.", examples=["3fa9c2"])]


class KnownPhoto(BaseModel):
    id: PhotoId
    name: str = Field(description="The name of the file that it came from.", examples=["nut-1.jpg"])
    has_thumbnail: bool = Field(description="Whether the classifier keeps a small copy of it.", examples=[True])


class KnownClass(BaseModel):
    label: str = Field(description="The class's name, as text.", examples=["nut"])
    id: str = Field(description="Follows the class through renames, until the server stops.", examples=["9c41d07be215"])
    description: str | None = Field(None, description="The words that are read in place of its name.")
    tested: int = Field(0, description="How many of its photos were held out.", examples=[5])
    right: int = Field(0, description="How many of those were answered rightly.", examples=[4])
    accuracy: float | None = Field(None, description="That share, in percent; null if untested.", examples=[80.0])
    photos: list[KnownPhoto] = Field([], description="Its labelled photos.")


class Suspect(BaseModel):
    photo: KnownPhoto = Field(description="A photo that may be mislabelled. The remedy is to move or remove it.")
    class_id: ClassId
    looks_like: str = Field(description="The id of the class that it was taken for.", examples=["07aa5c3e91b8"])
    probability: float = Field(description="Of the class that it looks like.", examples=[0.93])
    own_probability: float = Field(description="Of its own class.", examples=[0.02])


class PlacedPhoto(KnownPhoto):
    class_id: ClassId


class Duplicates(BaseModel):
    photos: list[PlacedPhoto] = Field(description="Photos with the same pixels, or nearly. The remedy is to keep one.")
    contradiction: bool = Field(description="Whether they are filed under several classes.")


class Confusion(BaseModel):
    class_id: ClassId
    taken_for: str = Field(description="The id of the class that was answered.", examples=["07aa5c3e91b8"])
    count: int = Field(description="How many held-out photos were confused so.", examples=[1])
    photos: list[KnownPhoto] = Field(description="Those photos.")
    lookalikes: list[KnownPhoto] = Field(description="The photos of the other class that are nearest to them.")


class Preset(BaseModel):
    name: str = Field(description="As `fewsight fit --preset` takes it.", examples=["default"])
    description: str = Field(description="What it is good for.", examples=["A good choice for most photos."])
    reads_text: bool = Field(description="Whether it uses the classes' names and descriptions.")


class Outcome(BaseModel):
    name: str = Field(description="The file's name.", examples=["new.jpg"])
    id: str | None = Field(None, description="The photo's id; null if unreadable.", examples=["5e0b7a1c9d34f862"])
    status: Literal["new", "moved", "already", "unreadable"] = Field(
        description="Whether it was new, came from another class, was there already, or could not be read.",
        examples=["new"],
    )
    label: str | None = Field(None, description="The class that has it now.", examples=["nut"])
    moved_from: str | None = Field(None, description="The class that had it before.")
    error: str | None = Field(None, description="Why it could not be read.")


class Version(BaseModel):
    revision: Revision
    session: Session


class State(Version):
    file_name: str = Field(description="The name of the classifier's file.", examples=["parts.fewsight"])
    ready: bool = Field(description="Whether photos can be classified.", examples=[True])
    read_only: bool = Field(description="Whether changes are refused.")
    one_class: bool = Field(description="Whether it knows only good photos. Its verdict is then `unknown`.")
    classes: list[KnownClass] = Field(description="Sorted by label, with those that have no photo yet.")
    accuracy: float | None = Field(
        None, description="Cross-validated, in percent; null until a class has two photos.", examples=[90.0]
    )
    interval: tuple[float, float] | None = Field(None, description="Its 95% interval.", examples=[[59.6, 98.2]])
    threshold: float | None = Field(
        None, description="The novelty above which a photo is unknown; null if none ever is.", examples=[0.48]
    )
    untested: list[str] = Field([], description="The classes about which the accuracy says nothing.")
    fixed_camera: list[str] = Field([], description="The classes that were tested only on frames of one scene.")
    suspects: list[Suspect] = Field([], description="Photos that may be mislabelled, the likeliest first.")
    duplicates: list[Duplicates] = Field([], description="Groups of files that are one photo.")
    confusions: list[Confusion] = Field([], description="The 50 pairs of classes that are confused most often.")
    backbones: list[str] = Field([], description="Their names.", examples=[["hf:facebook/dinov2-small"]])
    preset: str | None = Field(None, description="The preset that has these backbones, if any.", examples=["default"])
    presets: list[Preset] = Field([], description="Those that there are.")
    can_choose_preset: bool = Field(False, description="True while neither the classifier nor the heap has a photo.")
    reads_text: bool = Field(False, description="Whether classes can be described in words.")
    can_export: bool = Field(False, description="Whether it is ready, and the `onnx` extra is installed.")
    undo: str | None = Field(None, description="The change that would be undone.", examples=["add 1 photo to nut"])
    redo: str | None = Field(None, description="The change that would be made again.")
    done: str | None = Field(None, description="What this request did; null if it changed nothing.")
    outcomes: list[Outcome] = Field([], description="What became of each photo that this request brought, in order.")
