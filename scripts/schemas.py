"""Write the JSON Schemas in docs/schemas from the code's own types: `python -m scripts.schemas`."""

import json
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta

from driftchain.service.monitoring.messages import AlarmMessage, RecoveredMessage, StepMessage
from driftchain.streams.decode.refusals import MAX_ELEMENTS, MAX_NAME_LENGTH
from driftchain.streams.messages import Prediction, Reject

FOLDER = Path(__file__).parent.parent / "docs" / "schemas"
Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] | float | bool | None


class Input(TypedDict, total=False):
    """An event or a label message, on a topic with no field map. Without `features`, other fields are the features."""

    id: Annotated[Name, Meta(description="What a label joins on; topic:partition:offset if absent.")]
    stream: Annotated[Name, Meta(description="The topic if absent.")]
    time: Annotated[str | float | None, Meta(description="ISO 8601 or a count since 1970; else the record's time.")]
    features: Annotated[dict[str, Any] | list[Any] | None, Meta(description="Nested values get dotted names.")]
    label: Annotated[Name, Meta(description="The class; null or absent if not known.")]


def schema(title: str, *kinds: type, in_arrays: bool = False) -> dict[str, Any]:
    choices, definitions = msgspec.json.schema_components(kinds)
    if in_arrays:
        choices = (*choices, {"type": "array", "items": choices[0], "maxItems": MAX_ELEMENTS})
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": title, "oneOf": list(choices), "$defs": definitions}


def schema_files() -> dict[str, str]:
    schemas = {
        "input": schema("A record for driftchain", Input, in_arrays=True),
        "prediction": schema("A record of a predictions topic", Prediction, in_arrays=True),
        "drift": schema("A record of a drift topic", StepMessage, AlarmMessage, RecoveredMessage),
        "reject": schema("A record of a rejected topic", Reject),
    }
    return {f"{name}.json": json.dumps(each, indent=2) + "\n" for name, each in schemas.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in schema_files().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
