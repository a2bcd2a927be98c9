"""Batches from a file of any format that is read, or from standard input, in bounded memory."""

import codecs
import gzip
import io
import os
import re
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from driftchain.streams.batch import Batch, Ints
from driftchain.streams.decode.decoder import Decoded, Decoder, spread_out
from driftchain.streams.decode.documents import binary_format
from driftchain.streams.decode.field_map import FieldMap
from driftchain.streams.decode.refusals import MAX_RECORD_BYTES, SKIPS, Refused
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.errors import UserError
from driftchain.streams.event import NO_ID, Refusal
from driftchain.streams.files import arff

if TYPE_CHECKING:
    from driftchain.streams.files.columns import ColumnReader

DEFAULT_STREAM: Final = "default"
_READ_BYTES: Final = 1 << 20
_GIVE_UP_AFTER: Final = 1000  # refusals before the first event
_TYPED_STARTS: Final = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"  # the last begins an Arrow stream
_SPREAD_OUT = re.compile(r"[\[{\s]+|\[\s*\{.*,|\{.*\},")

Pieces = Iterator[tuple[Decoded, Ints]]  # with each parsed row's line
Texts = Iterator[tuple[int, str]]  # whole lines, and the number of the first


class EventFile:
    """Iterate over it for the batches. A bad row goes to `on_refusal` with its line, or else raises UserError."""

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
        self.all_maps = False  # as for Decoder
        self.numbers_rows = False  # each batch then keeps its rows' numbers, from 0
        self._stream = stream
        self._encoding = encoding
        self._delimiter = delimiter
        self._on_refusal = on_refusal
        self.unit = "line"  # that `on_refusal` counts
        self.skipped = Counter[str]()
        self._reader: Decoder | ColumnReader | None = None
        self._raw: io.BufferedReader | None = None

    @property
    def field_maps(self) -> list[FieldMap]:
        """How the names met so far were mapped."""
        if isinstance(reader := self._reader, Decoder):
            return list(reader.field_maps.values())
        return [reader.field_map] if reader else []

    @property
    def notices(self) -> list[str]:
        return self._reader.notices if self._reader else []

    @property
    def fraction_read(self) -> float | None:
        """None where the length is unknown, as in a pipe."""
        if self._raw is None or self._raw.closed or not self._raw.seekable():
            return None
        return self._raw.tell() / max(1, os.fstat(self._raw.fileno()).st_size)

    def __iter__(self) -> Iterator[Batch]:
        try:
            with ExitStack() as stack:
                yield from self._numbered(self._open(stack))
        except Refused as refused:
            raise UserError(f"{self.name}: {refused}") from None
        except EOFError, zlib.error, gzip.BadGzipFile:
            raise UserError(f"{self.name}: the gzip data is cut off or damaged") from None
        except OSError as error:
            raise UserError(f"cannot read {self.name}: {error.strerror or error}") from None
        except UnicodeError:
            raise UserError(f"{self.name}: {self._wrong_encoding()}") from None

    def _open(self, stack: ExitStack) -> Pieces:
        """Arrow takes a while to import, so each reader is imported when it is needed."""
        if self.path.is_dir() and str(self.path) != "-":
            from driftchain.streams.files.arrow_files import parts_of_folder

            return self._typed_pieces(parts_of_folder(self.path))
        source = sys.stdin.fileno() if str(self.path) == "-" else self.path
        self._raw = open(source, "rb", closefd=source is self.path)  # noqa: SIM115
        stack.enter_context(self._raw)
        if (start := self._raw.peek(8)).startswith(_TYPED_STARTS):
            from driftchain.streams.files.arrow_files import parts_of_file

            return self._typed_pieces(parts_of_file(self._raw, start))
        return self._pieces(self._texts(self._raw))

    def _typed_pieces(self, parts: Iterable[Any]) -> Pieces:
        from driftchain.streams.files.arrow_table import ArrowTable

        table = ArrowTable(parts, self._stream, self.config)
        self.is_table, self.unit, self._reader = True, "row", table.columns
        return iter(table)

    def _texts(self, raw: io.BufferedReader) -> Texts:
        data = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        if (name := binary_format(start := data.peek(8))) and not start.startswith(b"\x00"):
            raise Refused(
                "binary", f"this is {name}{' in gzip' * (data is not raw)}; save it as CSV, JSON Lines or Parquet"
            )
        try:
            "".encode(self._encoding)  # which also turns down codecs that are not for text
        except LookupError:
            raise UserError(f"{self._encoding!r} is not the name of a text encoding") from None
        # Bad bytes are kept, so that they cost a JSON Lines file only their own line.
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self._encoding)("surrogateescape"), True)
        # A pipe's lines are passed on as they come.
        read, line, rest, chunk = data.read if raw.seekable() else data.read1, 1, "", b"?"
        while chunk:
            rest += decoder.decode(chunk := read(_READ_BYTES), final=not chunk)
            if len(rest) > MAX_RECORD_BYTES and rest.find("\n", 0, MAX_RECORD_BYTES) < 0:
                raise Refused("too_large", f"line {line} is over {MAX_RECORD_BYTES:,} bytes; put one event on a line")
            text, end, rest = rest.rpartition("\n") if chunk else (rest, "\n" if rest else "", "")
            if end:
                yield line, f"{text}\n".removeprefix("\ufeff").replace("\n\ufeff", "\n")
                line += text.count("\n") + 1

    def _pieces(self, texts: Texts) -> Pieces:
        line, text = next(((line, text) for line, text in texts if not text.isspace()), (0, ""))
        if not text:
            raise Refused("empty", "there is nothing in it")
        start = text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1
        line, text = line + text.count("\n", 0, start), text[start:]
        first, texts = text.partition("\n")[0], chain([(line, text)], texts)
        if "\x00" in first:
            raise Refused("binary", self._wrong_encoding())
        if re.match(r"\s*(\{|\[\s*(\{|\]|$))", first) or {".jsonl", ".ndjson"} & set(self.path.suffixes):
            if _SPREAD_OUT.fullmatch(first.strip()):
                raise Refused("bad_json", "this JSON is not one record a line; `jq -c .` or `jq -c '.[]'` makes it so")
            return self._json_pieces(texts)
        from driftchain.streams.files.csv_table import CsvTable

        rows: Iterator[str] = map(self._checked, texts)
        config, delimiter, above = self.config, self._delimiter, 0
        if arff.is_arff(text):
            (rows, config, above), delimiter = arff.as_csv(rows, config), ","
        table = CsvTable(rows, self._stream, config, delimiter)
        self.is_table, self._reader = True, table.columns
        return ((decoded, lines + line - 1 + above) for decoded, lines in table)

    def _checked(self, numbered: tuple[int, str]) -> str:
        line, text = numbered
        if text.isascii():
            return text
        if bad := re.search("[\udc80-\udcff]", text):
            line += text.count("\n", 0, bad.start())
            raise Refused("bad_row", f"line {line}: {self._wrong_encoding()}")
        return unicodedata.normalize("NFC", text)  # so that a class is answered in its usual form

    def _wrong_encoding(self) -> str:
        return (
            f"the text is not {self._encoding}; save it as UTF-8, or pass --encoding (Windows uses cp1252 and utf-16)"
        )

    def _json_pieces(self, texts: Texts) -> Pieces:
        decoder = self._reader = Decoder(self._stream, self.config, all_maps=self.all_maps)
        for line, text in texts:
            values = text.encode(errors="surrogateescape").split(b"\n")
            parsed, origins = spread_out([decoder.parse(value) if value.strip() else [] for value in values])
            yield decoder.decode(parsed), line + origins

    def _numbered(self, pieces: Pieces) -> Iterator[Batch]:
        first_fault, any_event, rows_before = None, False, 0
        for (batch, rows, refusals), lines in pieces:
            for row, refusal in sorted(refusals.items()):
                if refusal.code in SKIPS:
                    self.skipped[refusal.code] += 1
                    continue
                fault = Refused("bad_row", f"{self.unit} {lines[row]}: {refusal.reason}")
                first_fault = first_fault or fault
                # Skipping the dates that read both ways would drop the first twelve days of each month.
                if self._on_refusal is None or refusal.code == "ambiguous_time":
                    raise fault
                if rows_before + row == _GIVE_UP_AFTER and not (any_event or np.any(rows < row)):
                    raise first_fault
                self._on_refusal(int(lines[row]), refusal)
            if NO_ID in batch.ids:
                numbers = (rows_before + rows).tolist()
                batch.ids = [number if id == NO_ID else id for id, number in zip(batch.ids, numbers, strict=True)]
            if self.numbers_rows:
                batch.kept = (rows_before + rows).tolist()
            rows_before += len(lines)
            if len(batch):
                any_event = True
                yield batch
        if not any_event:
            raise first_fault or Refused(
                "empty", "it has no rows" + ", but for deletes and the like" * bool(self.skipped)
            )
