"""The files that a request brings, as photos."""

from typing import Annotated

from fastapi import File, UploadFile

from fewsight.classifier.inputs import Photo
from fewsight.core.errors import printable
from fewsight.serve.refusal import Refusal

MOST_FILES = 64
_LONGEST_FILE_NAME = 255

Files = Annotated[list[UploadFile], File(description=f"Images, at most {MOST_FILES}.")]


def name_of(file: UploadFile) -> str:
    return printable(file.filename or "upload")[:_LONGEST_FILE_NAME]


async def photos_of(files: list[UploadFile]) -> list[Photo]:
    if len(files) > MOST_FILES:
        raise Refusal(413, f"There are {len(files)} files, over the limit of {MOST_FILES} a request.")
    return [Photo(name_of(file), await file.read()) for file in files]
