"""The heap: photos that wait for a label."""

from pydantic import BaseModel, Field

from fewsight.serve.schemas.answers import NOVELTY
from fewsight.serve.schemas.state import ClassId, Outcome, PhotoId, Version


class HeapCandidate(BaseModel):
    class_id: ClassId
    probability: float = Field(description="From 0 to 1.", examples=[0.97])


class HeapAnswer(HeapCandidate):
    unknown: bool = Field(description="Whether the photo looks like none of the labelled ones.")
    novelty: float = Field(description=NOVELTY, examples=[0.21])
    top: list[HeapCandidate] = Field(description="The three best classes, the best first.")


class HeapPhoto(BaseModel):
    id: PhotoId
    name: str = Field(description="The name of the first file that had these pixels.", examples=["new.jpg"])
    class_id: str | None = Field(description="The class that has the photo; null until it is labelled.")
    answer: HeapAnswer | None = Field(description="Null once it is labelled, and while there is no classifier.")


class HeapListing(Version):
    limit: int = Field(description="The most files that the heap holds.", examples=[2000])
    photos: list[HeapPhoto] = Field(description="In the order in which they came.")


class HeapReceipt(BaseModel):
    count: int = Field(description="How many photos the heap has now.", examples=[1])
    outcomes: list[Outcome] = Field([], description="What became of each file that this request brought, in order.")
