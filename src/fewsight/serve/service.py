"""What the application serves: a classifier that can be edited, or an ONNX file. Nothing here imports torch."""

import secrets
from abc import ABC, abstractmethod
from pathlib import Path

from fastapi import APIRouter

from fewsight.serve.schemas import State
from fewsight.serve.worker import ServedModel, Worker


class Service(ABC):
    editable: bool
    """Whether it has more routes than those that classify and list the classes."""

    def __init__(self, path: Path, read_only: bool) -> None:
        self.path, self.read_only = path, read_only
        self.worker, self.session = Worker(self.predictor), secrets.token_hex(3)

    @property
    @abstractmethod
    def ready(self) -> bool: ...

    @property
    @abstractmethod
    def one_class(self) -> bool: ...

    @abstractmethod
    def predictor(self) -> ServedModel:
        """What answers at this moment."""

    @abstractmethod
    def state(self) -> State: ...

    def routers(self) -> list[APIRouter]:
        """Its own routes under /api."""
        return []

    async def refresh(self) -> None:  # noqa: B027
        """Take up what another program has written to the file."""

    def work(self) -> None:
        """Compute on this thread until the worker is stopped."""
        self.worker.work()
