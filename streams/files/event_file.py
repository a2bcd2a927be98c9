"""Events from a CSV or JSON Lines file, plain or gzipped, or from standard input, in bounded memory."""

import gzip
import io
import os
import re
import sys
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Final

from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.documents import binary_format
from driftchain.streams.decode.field_map import Layout
from driftchain.streams.decode.kinds import Settler
from driftchain.streams.decode.refusals import MAX_RECORD_BYTES, Refused
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.errors import UserError
from driftchain.streams.event import NO_ID, Event, Refusal
from driftchain.streams.files.tables import Table

DEFAULT_STREAM: Final = "default"
_GIVE_UP_AFTER: Final = 1000  # refusals before the first event
_SPREAD_OUT = re.compile(r"[\[{\s]+|\[\s*\{.*,|\{.*\},")

Rows = Iterator[tuple[int, Event | Refusal]]


class EventFile:
    """Iterate over it for the events. A bad row goes to `on_refusal` with its line, or else raises UserError."""

    def __init__(
        self,
        path: Path | str,
        config: TopicConfig | None = None,
        *,
        stream: str = DEFAULT_STREAM,
        encoding: str = "utf-8",
        delimiter: str | None = None,
        on_refusal: Callable[[int, Refusal], None] | None = None,
    ) -> None:
        self.path = Path(path)
        self.name = "standard input" if str(path) == "-" else str(path)
        self.config = config or TopicConfig.model_validate({})
        self.is_table = False
        self.all_layouts = False  # as for Decoder
        self._stream = stream
        self._encoding = encoding
        self._delimiter = delimiter
        self._on_refusal = on_refusal
        self._layouts: Callable[[], list[Layout]] = list
        self._raw: io.BufferedReader | None = None

    @property
    def layouts(self) -> list[Layout]:
        """How the names met so far were mapped."""
        return self._layouts()

    @property
    def fraction_read(self) -> float | None:
        """None where the length is unknown, as in a pipe."""
        if self._raw is None or self._raw.closed or not self._raw.seekable():
            return None
        return self._raw.tell() / max(1, os.fstat(self._raw.fileno()).st_size)

    def __iter__(self) -> Iterator[Event]:
        try:
            with ExitStack() as stack:
                yield from self._number(self._rows(self._lines(self._open(stack))))
        except Refused as refused:
            raise UserError(f"{self.name}: {refused}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise UserError(f"{self.name}: the gzip data is cut off or damaged") from None
        except OSError as error:
            raise UserError(f"cannot read {self.name}: {error.strerror or error}") from None
        except UnicodeError:
            raise UserError(f"{self.name}: {self._wrong_encoding()}") from None

    def _open(self, stack: ExitStack) -> io.TextIOWrapper:
        source = sys.stdin.fileno() if str(self.path) == "-" else self.path
        self._raw = open(source, "rb", closefd=source is self.path)  # noqa: SIM115
        stack.enter_context(self._raw)
        data = gzip.GzipFile(fileobj=self._raw) if self._raw.peek(2).startswith(b"\x1f\x8b") else self._raw
        if (name := binary_format(start := data.peek(8))) and not start.startswith(b"\x00"):
            raise Refused("binary", f"this is {name}; save it as CSV or JSON Lines")
        try:
            # Bad bytes are kept, so that they cost a JSON Lines file only their own line.
            return stack.enter_context(io.TextIOWrapper(data, self._encoding, "surrogateescape", newline=""))
        except LookupError:
            raise UserError(f"{self._encoding!r} is not the name of a text encoding") from None

    def _lines(self, text: io.TextIOWrapper) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(iter(partial(text.readline, MAX_RECORD_BYTES + 1), ""), 1):
            if len(line) > MAX_RECORD_BYTES:
                raise Refused("too_large", f"line {number} is over {MAX_RECORD_BYTES:,} bytes; put one event on a line")
            yield number, line.removeprefix("\ufeff")

    def _rows(self, lines: Iterator[tuple[int, str]]) -> Rows:
        number, first = next(((number, line) for number, line in lines if line.strip()), (0, ""))
        if not first:
            raise Refused("empty", "there is nothing in it")
        if "\x00" in first:
            raise Refused("binary", self._wrong_encoding())
        if re.match(r"\s*(\{|\[\s*(\{|\]|$))", first) or {".jsonl", ".ndjson"} & set(self.path.suffixes):
            if _SPREAD_OUT.fullmatch(first.strip()):
                raise Refused("bad_json", "this JSON is not one record a line; `jq -c .` or `jq -c '.[]'` makes it so")
            return self._json_rows(chain([(number, first)], lines))
        # Blank lines stand in for those passed over, so that line numbers stay true.
        blanks = ("\n" for _ in range(min(number - 1, 10)))
        texts = chain(blanks, map(self._check_text, chain([(number, first)], lines)))
        table = Table(texts, self._stream, self.config, self._delimiter)
        self.is_table, self._layouts = True, lambda: [table.layout]
        return iter(table)

    def _check_text(self, numbered: tuple[int, str]) -> str:
        number, line = numbered
        if line.isascii():
            return line
        if re.search("[\udc80-\udcff]", line):
            raise Refused("bad_row", f"line {number}: {self._wrong_encoding()}")
        # An accent may be typed as a character of its own, which would split one stream or class in two.
        return unicodedata.normalize("NFC", line)

    def _wrong_encoding(self) -> str:
        return (
            f"the text is not {self._encoding}; save it as UTF-8, or pass --encoding (Windows uses cp1252 and utf-16)"
        )

    def _json_rows(self, lines: Iterator[tuple[int, str]]) -> Rows:
        decoder = Decoder(self._stream, self.config, all_layouts=self.all_layouts)
        self._layouts = lambda: list(decoder.layouts.values())
        for number, line in lines:
            read = [] if line.isspace() else decoder.read(line.encode(errors="surrogateescape"))
            for event in read if isinstance(read, list) else (read,):
                yield number, event

    def _number(self, rows: Rows) -> Iterator[Event]:
        first_fault, any_event, settler = None, False, Settler()
        for row, (line, event) in enumerate(rows):
            if type(event) is Event:
                any_event = True
                # The engine would settle its kind, but a delayed label leaves its record before that.
                if (unclear := settler.settle(event)) and self._on_refusal:
                    self._on_refusal(line, unclear)
                if event.id == NO_ID:
                    event.id = row
                yield event
            elif type(event) is Refusal:
                fault = Refused("bad_row", f"line {line}: {event.reason}")
                # Skipping the dates that read both ways would drop the first twelve days of each month.
                if self._on_refusal is None or event.code == "ambiguous_time":
                    raise fault
                first_fault = first_fault or fault
                if not any_event and row == _GIVE_UP_AFTER:
                    break
                self._on_refusal(line, event)
        if not any_event:
            raise first_fault or Refused("empty", "it has no rows")
