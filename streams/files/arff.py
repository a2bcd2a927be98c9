"""ARFF, the format of Weka and MOA, as the CSV that has the same rows on the same lines."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from driftchain.streams.decode.field_map import fold_name
from driftchain.streams.decode.refusals import MAX_FIELDS, Refused, excerpt
from driftchain.streams.decode.topics import TopicConfig

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_CELL = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})|[^,\t]*?)\s*(?:[,\t]|$)")
_IS_ARFF = re.compile(r"(?:\s*+%.*+)*+\s*@(relation|attribute)\b", re.IGNORECASE)
_ESCAPES = {"n": " ", "r": " ", "t": " "}


class _Attribute(NamedTuple):
    name: str
    zero: str  # what a sparse row leaves out
    is_nominal: bool


def is_arff(text: str) -> bool:
    return bool(_IS_ARFF.match(text))


def as_csv(texts: Iterator[str], config: TopicConfig) -> tuple[Iterator[str], TopicConfig, int]:
    """The text, the settings with what the header says, and how many lines stood above that text's first."""
    attributes, above = list[_Attribute](), 0
    for text in texts:
        for number, line in enumerate(lines := text.split("\n")[:-1]):
            if (line := line.strip()).lower().startswith("@data"):
                rest = chain(["".join(f"{each}\n" for each in lines[number + 1 :])], texts)
                header = ",".join(_as_cell(each.name) for each in attributes) + "\n"
                return (
                    chain([header], (_rows(each, attributes) for each in rest)),
                    _told(config, attributes),
                    above + number,
                )
            if line and not line.lower().startswith(("%", "@relation")):
                attributes.append(_attribute(line, above + number + 1))
        if len(attributes) > MAX_FIELDS:
            raise Refused("too_large", f"there are over {MAX_FIELDS:,} attributes")
        above += len(lines)
    raise Refused("empty", "this ARFF file has no @data")


def _attribute(line: str, number: int) -> _Attribute:
    parts = _ATTRIBUTE.fullmatch(line)
    if not parts or parts[2].lower().startswith("relational"):
        raise Refused(
            "bad_row", f"line {number}: {excerpt(line)} is no attribute of numbers, categories, text or dates"
        )
    is_nominal = parts[2].startswith("{")
    return _Attribute(
        _unquoted(parts[1]), _as_cell(_unquoted(_cells(parts[2].strip("{}"))[0])) if is_nominal else "0", is_nominal
    )


def _told(config: TopicConfig, attributes: list[_Attribute]) -> TopicConfig:
    """The label is the last attribute, unless one is named for it."""
    if not attributes:
        raise Refused("empty", "this ARFF file has no attributes")
    names = {fold_name(each.name): each.name for each in attributes}
    label = names.get("label") or names.get("class") or attributes[-1].name
    told: dict[str, object] = {
        "categories": (*config.categories, *(each.name for each in attributes if each.is_nominal))
    }
    told |= {"label": label} if config.label is None and config.constant_label is None else {}
    return config.model_copy(update=told | {"decimal": "."})


def _rows(text: str, attributes: list[_Attribute]) -> str:
    if not re.search(r"""['"%{\t]""", text):
        return text
    return "".join(_row(line.strip(), attributes) + "\n" for line in text.split("\n")[:-1])


def _row(line: str, attributes: list[_Attribute]) -> str:
    if line.startswith("%"):
        return ""
    line = re.sub(r",\s*\{[\d.]+\}$", "", line)  # a row's weight
    if not line.startswith("{"):
        return ",".join(_as_cell(_unquoted(cell)) for cell in _cells(line))
    row = [each.zero for each in attributes]
    for cell in filter(None, _cells(line.strip("{}"))):
        place, _, value = cell.partition(" ")
        if not place.isdecimal() or int(place) >= len(row):
            raise Refused("bad_row", f"{excerpt(cell)} in a sparse row names no attribute")
        row[int(place)] = _as_cell(_unquoted(value.strip()))
    return ",".join(row)


def _cells(line: str) -> list[str]:
    return _CELL.findall(line)[:-1] or [""]


def _unquoted(cell: str) -> str:
    if len(cell) < 2 or cell[0] not in "'\"" or cell[-1] != cell[0]:
        return cell
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])


def _as_cell(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if "," in text or '"' in text else text
