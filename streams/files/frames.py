"""Batches from a pandas or Polars data frame or an Arrow table, and tables back in the same kind."""

from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from driftchain.streams.batch import Ints
from driftchain.streams.decode.field_map import fold_name
from driftchain.streams.errors import UserError
from driftchain.streams.files.arrow_table import PIECE_ROWS, as_text
from driftchain.streams.files.event_file import EventFile, Pieces


class EventFrame(EventFile):
    def __init__(self, table: Any, *arguments: Any, **options: Any) -> None:
        """`table` is Arrow's."""
        super().__init__("", *arguments, **options)
        self.name, self._table = "the frame", table

    def _open(self, stack: ExitStack) -> Pieces:
        pieces = (
            self._table.slice(start, PIECE_ROWS).combine_chunks() for start in range(0, len(self._table), PIECE_ROWS)
        )
        return self._typed_pieces(part for piece in pieces for part in piece.to_batches())


def table_of(frame: Any) -> Any:
    if _library_of(frame) == "pandas" and hasattr(frame, "columns"):
        return _from_pandas(frame)
    if not hasattr(frame, "__arrow_c_stream__"):
        raise UserError(f"a {type(frame).__name__} is no path, Arrow table, or DataFrame of pandas or Polars")
    return pa.table(frame)


def frame_like(frame: Any, table: Any, rows: Ints) -> Any:
    """The table in the frame's library. It has a row for each of these of the frame's, whose index it takes."""
    if _library_of(frame) == "polars":
        import polars

        return polars.from_arrow(table)
    if _library_of(frame) == "pandas":
        return table.to_pandas().set_axis(frame.index[rows])
    return table


def _library_of(frame: Any) -> str:
    libraries = (kind.__module__.partition(".")[0] for kind in type(frame).__mro__)
    return next((name for name in libraries if name in ("pandas", "polars")), "")


def _from_pandas(frame: Any) -> Any:
    """An index counts as columns if it has names, or if it is the only time."""
    columns = [(str(name), frame.iloc[:, place]) for place, name in enumerate(frame.columns)]
    taken = {fold_name(name) for name, _ in columns}
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        name = "time" if name is None and values.dtype.kind == "M" else name
        if name is not None and fold_name(str(name)) not in taken:
            columns.append((str(name), values.to_series()))
    return pa.Table.from_arrays([_column(values) for _, values in columns], [name for name, _ in columns])


def _column(values: Any) -> Any:
    if (kind := type(values.dtype).__name__) in ("PeriodDtype", "SparseDtype"):
        values = values.dt.to_timestamp() if kind == "PeriodDtype" else values.sparse.to_dense()
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError:  # its values are of several types
        return pa.array(list(map(as_text, values.astype(object).where(values.notna(), None))), pa.string())
