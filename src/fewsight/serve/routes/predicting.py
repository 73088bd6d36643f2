"""Classifying photos, and listing the classes."""

from math import isnan
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from fewsight.classifier.prediction import Prediction
from fewsight.core.errors import printable
from fewsight.data.images import ImageError, all_readable
from fewsight.serve.reference import ANY_BODY, documented
from fewsight.serve.schemas import Answer, Candidate, State, Unreadable
from fewsight.serve.service import Service
from fewsight.serve.uploads import Files, photos_of
from fewsight.serve.worker import ServedModel

_TOP_CLASSES = 5


def routes(service: Service) -> APIRouter:
    api = APIRouter(tags=["Classifying"])

    @api.post("/predict", **documented("/api/predict", "-F files=@new.jpg", 409, *ANY_BODY))
    async def predict(
        files: Files,
        skip_unreadable: Annotated[bool, Query(description="Answer an unreadable file with its error.")] = False,
    ) -> list[Answer | Unreadable]:
        """Classify photos, in the order sent. By default an unreadable one refuses the request, which names each."""
        photos = await photos_of(files)
        await service.refresh()
        predictor, outcomes = await service.worker.classify(photos)
        if not skip_unreadable:
            all_readable(outcomes)
        return [
            Unreadable(name=photo.name, error=printable(outcome.cause))
            if isinstance(outcome, ImageError)
            else _answer(photo.name, outcome, predictor)
            for photo, outcome in zip(photos, outcomes, strict=True)
        ]

    @api.get("/classifier", **documented("/api/classifier"))
    async def state() -> State:
        """The classes, their photos, the expected accuracy and what needs work. Every change also answers with this."""
        await service.refresh()
        return await run_in_threadpool(service.state)

    return api


def _answer(name: str, prediction: Prediction, predictor: ServedModel) -> Answer:
    order = (-prediction.probabilities).argsort(kind="stable")[:_TOP_CLASSES]
    return Answer(
        name=name,
        label=prediction.label,
        probability=prediction.probability,
        unknown=prediction.unknown,
        novelty=None if isnan(prediction.novelty) else prediction.novelty,
        calibrated=predictor.calibrated,
        top=[Candidate(label=predictor.classes[n], probability=prediction.probabilities[n]) for n in order],
    )
