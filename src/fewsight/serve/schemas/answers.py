"""What the server says about itself, and about new photos."""

from typing import Any

from pydantic import BaseModel, Field

from fewsight.serve.schemas.state import KnownPhoto

NOVELTY = "The number behind `unknown`: higher is stranger."


class Health(BaseModel):
    status: str = Field("ok", description="Always `ok`.", examples=["ok"])
    ready: bool = Field(description="Whether photos can be classified.", examples=[True])
    token_required: bool = Field(description="Whether the routes under /api need a token.")
    read_only: bool = Field(description="Whether changes are refused.")
    one_class: bool = Field(description="Whether the classifier knows only good photos, and flags what is new.")
    editor: bool = Field(description="False for an ONNX file, which only classifies.", examples=[True])
    changes_waiting: int = Field(description="How many changes and other long jobs wait or run.", examples=[0])
    max_upload_bytes: int = Field(description="The largest request.", examples=[32_000_000])
    max_archive_bytes: int = Field(description="The same for /api/archive.", examples=[500_000_000])
    max_files: int = Field(description="The most files in one request.", examples=[64])


class Problem(BaseModel):
    detail: str = Field(description="The cause.", examples=["new.jpg: the file is empty."])


class Candidate(BaseModel):
    label: Any = Field(description="A class. One that was fitted from Python may be a number.", examples=["nut"])
    probability: float = Field(description="From 0 to 1.", examples=[0.97])


class Answer(BaseModel):
    name: str = Field(description="The file's name.", examples=["new.jpg"])
    label: Any = Field(description="The best class, even when the photo is unknown.", examples=["nut"])
    probability: float = Field(description="That class's probability, from 0 to 1.", examples=[0.97])
    unknown: bool = Field(description="Whether the photo looks like none of the labelled ones.")
    novelty: float | None = Field(description=f"{NOVELTY} Null if an ONNX file does not give it.", examples=[0.21])
    calibrated: bool = Field(description="Whether the probabilities were tested on held-out photos.", examples=[True])
    top: list[Candidate] = Field(description="The five best classes, the best first.")


class Unreadable(BaseModel):
    name: str = Field(description="The file's name.")
    error: str = Field(description="Why the file could not be classified.")


class Explained(Answer):
    label: Any = Field(description="The class that was asked for, or else the best.", examples=["nut"])
    asked: bool = Field(description="Whether the request named the class. The best class is always first in `top`.")
    support: list[KnownPhoto] = Field(description="The labelled photos that speak most for the class.")
    picture: str = Field(description="The upright photo, as a JPEG data URI.", examples=["data:image/jpeg;base64,…"])
    heat_map: str | None = Field(
        description="The same under its heat map; null if the head has no gradient.",
        examples=["data:image/jpeg;base64,…"],
    )
