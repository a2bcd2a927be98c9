"""Takes a record out of its envelope: Kafka Connect's `{schema, payload}`, Debezium's change, or JSON encoded twice.

An insert or a snapshot row is an event. An update is only a label message, since its other columns may have been
written after the outcome. What comes out is JSON again, which the fast parsers can take.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Final

import msgspec

from driftchain.streams.decode.documents import JSON_STARTS, inner_json, locate, parse_json
from driftchain.streams.decode.field_map import fold_name
from driftchain.streams.decode.logical_types import NO_MEANING, Meaning, meaning_of
from driftchain.streams.decode.refusals import Refused, excerpt
from driftchain.streams.decode.topics import ROLES, TopicConfig, is_key
from driftchain.streams.labels import class_key

_INSERTS, _UPDATE, _DELETE, _OPERATIONS = ("c", "r"), "u", "d", tuple("crudtm")
_HOLDERS: Final = "payload.after", "payload", "after"
_SCALARS: Final = str, int, float, bool
encode = msgspec.json.Encoder(decimal_format="number").encode


class _Connect(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    schema: msgspec.Raw
    payload: Any


_decode_connect = msgspec.json.Decoder(_Connect).decode


def payload_of(value: bytes) -> tuple[Any, Meaning] | None:
    """None unless Connect's JSON converter wrote it, with its schema."""
    try:
        wrapped = _decode_connect(value)
        meaning = _connect_meaning(bytes(wrapped.schema))
    except ValueError, RecursionError, LookupError, TypeError, AttributeError:
        return None
    return None if meaning is None else (meaning.applied(wrapped.payload), meaning)


@lru_cache(maxsize=16)
def _connect_meaning(text: bytes) -> Meaning | None:
    schema = msgspec.json.decode(text)
    return meaning_of(schema) if schema is None or (type(schema) is dict and "type" in schema) else None


class Envelopes:
    def __init__(self, config: TopicConfig) -> None:
        self._config, self.notices = config, set[str]()
        self._roles = {role: path for role in ROLES if (path := config.path(role)) and not is_key(path)}
        paths = [*self._roles.values(), config.features, config.compare, *(config.use or ()), *config.ignore]
        named = [f"{fold_name(path)}." for path in (*paths, *config.categories, *config.keep) if path]
        # A field map may name fields by their place in the envelope.
        self._holder = next((each for each in _HOLDERS if any(path.startswith(f"{each}.") for path in named)), None)
        self._has_labelled_inserts = False

    def opened(self, value: bytes, meaning: Meaning, key: Callable[[], Any]) -> bytes:
        """The same bytes if there is no envelope. `key` gives the record's, as a document. Raises Refused."""
        if value.startswith(b'"') and type(text := parse_json(value)) is str and text.lstrip().startswith(JSON_STARTS):
            value = text.encode()
        if value.strip() in (b"null", b"NULL"):  # as Kafka's tools and kcat print one
            raise Refused("tombstone")
        wrapped = payload_of(value) if b'"payload"' in value else None
        if not (wrapped or b'"op"' in value or b'"__op"' in value or b'"__deleted"' in value):
            return value
        document, meaning = wrapped or (parse_json(value), meaning)
        if document is None:
            raise Refused("tombstone")
        whole = {"payload": document} if wrapped and self._holder != "after" else document
        if type(document) is dict and _is_change(document):
            row = inner_json(after) if type(after := document.get("after")) is str else after  # as MongoDB's come
            return encode(self._changed(document["op"], row, whole, meaning.fields.get("after", NO_MEANING), key))
        if type(document) is dict and ("__op" in document or "__deleted" in document):  # flattened by a transform
            operation = _DELETE if document.get("__deleted") in (True, "true") else document.get("__op", "c")
            row = {name: each for name, each in document.items() if not name.startswith("__")}
            return encode(self._changed(operation, row, whole, meaning, key))
        if wrapped and type(document) is str:
            return document.encode()
        return encode(self._record(document, whole) if type(document) is dict else document) if wrapped else value

    def _record(self, row: dict[str, Any], whole: Any) -> dict[str, Any]:
        """The row, with the fields of the roles where the field map looks for them."""
        record = {}
        for path in self._roles.values():
            inner = (
                path[len(self._holder) + 1 :]
                if self._holder and fold_name(path).startswith(f"{self._holder}.")
                else path
            )
            if found := locate(row, inner):
                record[path] = found[0].pop(found[1])
            elif path not in ROLES and (found := locate(whole, path) or locate(whole.get("payload"), path)):
                record[path] = found[0][found[1]]
        return record | ({self._holder: row} if self._holder else row)

    def _changed(
        self, operation: Any, row: Any, whole: Any, meaning: Meaning, key: Callable[[], Any]
    ) -> dict[str, Any]:
        if operation not in (*_INSERTS, _UPDATE) or type(row) is not dict:
            raise Refused("delete" if operation == _DELETE else "other")
        config, change, label = self._config, whole.get("payload", whole), self._roles.get("label", "")
        if config.id is None and not locate(row, "id") and type(columns := key()) is dict and columns:
            for name in columns if len(columns) == 1 else ():
                row.pop(name, None)
            row["id"] = "|".join(map(str, columns.values())) if len(columns) > 1 else next(iter(columns.values()))
        record = self._record(row, whole)
        if label in record and self._is_no_outcome(record[label], meaning, change.get("before")):
            record[label] = None
        if operation in _INSERTS and config.role != "labels":
            self._has_labelled_inserts |= operation == "c" and record.get(label) is not None
            if config.time is None and "time" not in record and (time := _time_of(change)):
                record["time"] = time
            return record
        if config.role == "both" and label not in record:
            self.notices.add("an update gives only its label, and these have none; set label to its column")
        has_label = record.get(label) is not None or (config.role == "labels" and config.constant_label is not None)
        if config.role == "events" or not has_label:
            raise Refused("update")
        if self._has_labelled_inserts and config.no_label is None:
            self.notices.add(
                f"rows are inserted with a value in {excerpt(label)} and updated later. The first is learned as an "
                "outcome too; if it is only the column's default, set no_label to it"
            )
        return {path: record[path] for role, path in self._roles.items() if role != "time" and path in record}

    def _is_no_outcome(self, label: Any, meaning: Meaning, before: Any) -> bool:
        """Whether it only repeats its column's default."""
        column = fold_name(self._roles["label"].rpartition(".")[2])
        default = next((each.default for name, each in meaning.fields.items() if fold_name(name) == column), None)
        defaults = self._config.no_label if self._config.no_label is not None else (default,)
        if not any(_are_same(label, each) for each in defaults):
            return False
        earlier = (found := locate(before, column)) and found[0][found[1]]
        if self._config.no_label is None:
            if earlier is not None and not _are_same(label, earlier):
                return False  # an outcome was taken back
            self.notices.add(
                f"the label {excerpt(label)} is its column's default, so it is read as no label yet. Set label_wait "
                'and unlabelled_as to learn it when the wait ends, or no_label to "" if it is an outcome'
            )
        return True


def _are_same(label: Any, other: Any) -> bool:
    return isinstance(label, _SCALARS) and isinstance(other, _SCALARS) and class_key(label) == class_key(other)


def _is_change(document: dict[str, Any]) -> bool:
    has_rows = dict in (type(document.get("before")), type(document.get("after")))
    return document.get("op") in _OPERATIONS and (has_rows or locate(document.get("source"), "connector") is not None)


def _time_of(change: dict[str, Any]) -> datetime | None:
    """The database's, or else the connector's."""
    for holder, name in (
        (change.get("source"), "ts_ms"),
        (change, "ts_ms"),
        (change, "__source_ts_ms"),
        (change, "__ts_ms"),
    ):
        if type(holder) is dict and type(time := holder.get(name)) is int and 0 < time < 1e14:
            return datetime.fromtimestamp(time / 1000, UTC)
    return None
