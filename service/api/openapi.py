"""The API's OpenAPI document, and a page that shows it and loads nothing from elsewhere."""

import functools
import json
from importlib.metadata import version
from typing import Annotated, Any

import jinja2
import msgspec
from msgspec import Meta

from driftchain.service.api.messages import Error, Position, Served, Stale
from driftchain.streams.messages import Prediction

PARAMETERS = {
    "remember": ("boolean", "Also produce the events to the topic, so that they are remembered and their labels join."),
    "topic": ("string", "The topic whose shape the events have, if the model reads events from several."),
    "key": ("string", "Their record's key, which picks the partition and so the shard. Their stream if not given."),
    "partition": (
        "integer",
        "Their partition, for producers that do not choose it by key as Kafka's Java client does.",
    ),
}
_REFUSALS = {
    "400": "The body, a parameter or an event cannot be read.",
    "401": "The token is missing or wrong.",
    "403": "No token is set, and the call is not from this machine's own programs.",
    "404": "There is no such model.",
    "409": "The events cannot be remembered, because the topic's records have a registry's schema.",
    "413": "The body is over 1 MiB, or has over 1,000 instances.",
    "503": "Try again: the replica is too busy, lacks the model, or could not remember the events.",
}


class Answer(Prediction):
    """As on the predictions topic."""

    id: Annotated[str | int | None, Meta(description="The event's id; null if it has none.")]  # type: ignore[assignment]


class Answers(msgspec.Struct):
    predictions: Annotated[list[Answer], Meta(description="One for each instance, in their order.")]
    stale_seconds: Stale
    positions: Annotated[dict[str, Position], Meta(description="By shard: the last journal entry in its copy.")]


class Events(msgspec.Struct):
    instances: Annotated[list[dict[str, Any]], Meta(description="Events, each as a record of the topic would have it.")]


@functools.cache
def document() -> dict[str, Any]:
    (events, answers, served, error), schemas = msgspec.json.schema_components(
        [Events, Answers, Served, Error], ref_template="#/components/schemas/{name}"
    )

    def body(description: str, schema: Any, **more: Any) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": schema, **more}}}

    model = {"name": "model", "in": "path", "required": True, "schema": {"type": "string"}, "description": "Its name."}
    query = [
        {"name": name, "in": "query", "schema": {"type": kind}, "description": text}
        for name, (kind, text) in PARAMETERS.items()
    ]
    example = {"instances": [{"id": "e17", "stream": "store-4", "features": {"amount": 41.5, "card": "debit"}}]}
    refusals = {code: body(text, error) for code, text in _REFUSALS.items()}
    predict = {
        "operationId": "predict",
        "summary": "Score events. This changes nothing, unless they are to be remembered.",
        "parameters": [model, *query],
        "requestBody": body("The events.", events, example=example) | {"required": True},
        "responses": {"200": body("The answers.", answers), **refusals},
    }
    describe = {
        "operationId": "describe",
        "summary": "What is served, and how fresh it is.",
        "parameters": [model],
        "responses": {"200": body("The model.", served), **{code: refusals[code] for code in ("401", "403", "404")}},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "driftchain", "version": version("driftchain")},
        "paths": {"/v1/models/{model}:predict": {"post": predict}, "/v1/models/{model}": {"get": describe}},
        "security": [{"token": []}, {}],
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


@functools.cache
def page() -> str:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("page.html").render(api=document(), kind=_kind, as_json=json.dumps)


def _kind(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if options := schema.get("enum") or list(map(_kind, schema.get("anyOf", ()))):
        return " or ".join(options)
    return f"list of {_kind(schema['items'])}" if "items" in schema else str(schema.get("type", "any"))
