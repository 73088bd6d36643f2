"""The API's reference: what each route says of itself in the schema, and the page that is made from that."""

import json
from typing import Any

from fastapi.security import HTTPBearer

from fewsight.core.html import render
from fewsight.serve.schemas import Problem

# It only puts the scheme into the schema. The guard checks the token, before any body is read.
TOKEN = HTTPBearer(
    scheme_name="token",
    description="If the server was started with a token, send it as `Authorization: Bearer TOKEN`.",
    auto_error=False,
)
STATUSES = {
    400: "The Host header is not this server's.",
    401: "The token is missing or wrong.",
    403: "The Origin is another site's, or the server is read-only and this is a change.",
    404: "There is no such class or photo.",
    408: "The upload stalled for 30 seconds.",
    409: "The request does not suit the classifier as it is now, as when it is not ready or a name is taken.",
    413: "There are too many bytes, files or pixels.",
    422: "A file is empty, cut off or no image, or the request is malformed.",
    429: "The queue is full. Try again after the seconds in Retry-After.",
    507: "The classifier's file could not be written, so nothing changed.",
}
ANY_CALL, ANY_BODY, ANY_CHANGE = (400, 401, 403, 422), (408, 413, 429), (408, 413, 429, 507)

_ADDRESS = "http://127.0.0.1:8000"


def documented(path: str, curl: str = "", *statuses: int, gives: str | None = None) -> dict[str, Any]:
    """A route's options: an example with these words for curl, its refusals, and the media type that it ``gives``."""
    source = " ".join(filter(None, ["curl", curl, f"'{_ADDRESS}{path}'"]))
    responses = refusals(*statuses)
    if gives:
        responses[200] = {"content": {gives: {}}}
    return {"responses": responses, "openapi_extra": {"x-codeSamples": [{"lang": "sh", "source": source}]}}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": STATUSES[status]} for status in statuses}


def with_json(body: dict[str, Any], method: str = "POST") -> str:
    """Words for curl that send this body."""
    return f"-X {method} -H 'Content-Type: application/json' -d '{json.dumps(body)}'"


def reference_page(api: dict[str, Any], address: str, token_required: bool) -> str:
    """Its examples call the server at ``address``, with a token if it needs one."""
    schemas = api["components"]["schemas"]

    def call(operation: dict[str, Any]) -> str:
        source = operation["x-codeSamples"][0]["source"].replace(_ADDRESS, address)
        secured = token_required and "security" in operation
        return source.replace("curl", 'curl -H "Authorization: Bearer $FEWSIGHT_TOKEN"', 1) if secured else source

    def answer(schema: dict[str, Any]) -> str:
        return json.dumps(_example(schema, schemas), indent=2, ensure_ascii=False)

    return render("api.html", api=api, call=call, answer=answer, statuses=STATUSES, token_required=token_required)


def _example(schema: dict[str, Any], schemas: dict[str, Any]) -> Any:
    """Made of the fields' own examples. A field without one shows its default, or else the least value of its kind."""
    if "examples" in schema:
        return schema["examples"][0]
    if "$ref" in schema:
        return _example(schemas[schema["$ref"].rpartition("/")[2]], schemas)
    if "properties" in schema:
        return {name: _example(field, schemas) for name, field in schema["properties"].items()}
    if "default" in schema:
        return schema["default"]
    if "items" in schema:
        return [_example(schema["items"], schemas)]
    if "anyOf" in schema:
        return _example(schema["anyOf"][0], schemas) if "$ref" in schema["anyOf"][0] else None
    return False if schema.get("type") == "boolean" else None
