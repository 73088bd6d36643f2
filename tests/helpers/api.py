"""The server's application in this process, and the calls that its tests share."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fastapi.testclient import TestClient

from fewsight.serve.app import build_app
from fewsight.serve.exported import refusing_routes
from fewsight.serve.middleware import Policy
from fewsight.serve.routes import editing_routes
from tests.helpers.images import png


def app_of(service, policy):
    return build_app(service, editing_routes(service) if service.editable else [refusing_routes()], policy)


@contextmanager
def client_of(service, **policy):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(service.worker.work)
        try:
            with TestClient(app_of(service, Policy(**policy)), "http://localhost:8000") as client:
                yield client
        finally:
            service.worker.stop()


def files(number, copies):
    return [("files", (f"{number}-{copy}.png", png(number, copy))) for copy in copies]


def teach(client, label, number, copies):
    return client.post("/api/photos", data={"label": label}, files=files(number, copies)).raise_for_status().json()


def counts(client):
    return {known["label"]: len(known["photos"]) for known in client.get("/api/classifier").json()["classes"]}


def ask(client, number, copy=9):
    return client.post("/api/predict", files=files(number, [copy])).raise_for_status().json()[0]
