"""A record's key, for a field map that reads its id or stream there."""

from typing import Any

from driftchain.streams.decode.documents import flatten, parse_json
from driftchain.streams.decode.envelopes import encode, payload_of
from driftchain.streams.decode.refusals import MAX_NAME_LENGTH, Refused, excerpt
from driftchain.streams.decode.topics import KEY


def key_document(key: bytes | None) -> Any:
    """None unless it is JSON."""
    try:
        return key and (wrapped[0] if (wrapped := payload_of(key)) else parse_json(key))
    except Refused:
        return None


def read_key(key: bytes | None, path: str) -> Any:
    if not key:
        raise Refused("missing_field", f"the record has no key, which the field map reads as {excerpt(path)}")
    wrapped = payload_of(key) if b'"payload"' in key else None
    key = encode(wrapped[0]) if wrapped else key
    if path != KEY:
        try:
            fields = flatten(parse_json(key))
        except Refused:
            raise Refused("bad_field", f"the key is not a JSON object, so it has no {excerpt(path)}") from None
        inner = path.removeprefix(f"{KEY}.").removeprefix("payload." if wrapped else "")
        if inner not in fields:
            raise Refused("missing_field", f"the key has no field {excerpt(inner)}")
        return fields[inner]
    text = key[: 4 * MAX_NAME_LENGTH + 4].decode(errors="surrogateescape")
    if not "".join(text.split()).isprintable() or (text.isascii() and not text.isprintable()):
        raise Refused("bad_field", "the key is binary; only text, JSON and a Schema Registry's keys are read")
    # A JSON serializer puts quotes around a text key.
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
