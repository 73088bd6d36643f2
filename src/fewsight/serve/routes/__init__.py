"""The routes under /api that a ``.fewsight`` file has and an ONNX file does not, by subject."""

from fastapi import APIRouter

from fewsight.serve.editing import EditingService
from fewsight.serve.routes import classes, downloads, explaining, heap, photos


def editing_routes(service: EditingService) -> list[APIRouter]:
    subjects = (explaining.routes, classes.routes, photos.routes, classes.history_routes, heap.routes, downloads.routes)
    return [routes(service) for routes in subjects]
