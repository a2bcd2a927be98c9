"""Opens Parquet, as a file or a folder of them, and Arrow's own files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import ipc, parquet

from driftchain.streams.decode.refusals import Refused
from driftchain.streams.files.arrow_table import PIECE_ROWS


def parts_of_file(file: BinaryIO, start: bytes) -> Iterator[Any]:
    """Record batches. Both formats have their directory last, so a pipe is read into memory."""
    try:
        source = file if file.seekable() else pa.BufferReader(file.read())
        if start.startswith(b"PAR1"):
            yield from parquet.ParquetFile(source).iter_batches(PIECE_ROWS, use_threads=False)
        elif start.startswith(b"ARROW1"):
            reader = ipc.open_file(source)
            yield from in_pieces(map(reader.get_batch, range(reader.num_record_batches)))
        else:
            yield from in_pieces(ipc.open_stream(source))
    except (pa.ArrowException, OSError) as error:
        raise _damaged(error) from None


def parts_of_folder(folder: Path) -> Iterator[Any]:
    """The files come in the order of their names. A folder named `day=5` gives its rows that column."""
    from pyarrow import dataset

    if (folder / "_delta_log").exists():
        raise Refused("binary", "a Delta table keeps files that are no longer part of it; export it as plain Parquet")
    files = [
        file
        for file in folder.rglob("*")
        if not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts) and _is_parquet(file)
    ]
    if not files:
        raise Refused("empty", "the folder has no Parquet file")
    names = sorted(map(str, files), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    options = {"format": "parquet", "partitioning": "hive", "partition_base_dir": str(folder)}
    try:
        found = dataset.dataset(names, **options)
        own = [each.physical_schema for each in found.get_fragments()]
        # Later files may have more columns, or wider types.
        schema = pa.unify_schemas([*own, found.schema], promote_options="permissive")
        for name in names:
            yield from dataset.dataset([name], schema, **options).to_batches(batch_size=PIECE_ROWS, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(error) from None


def in_pieces(parts: Any) -> Iterator[Any]:
    """Checked, since Arrow trusts a file's offsets."""
    for part in parts:
        part.validate(full=True)
        yield from (part.slice(start, PIECE_ROWS) for start in range(0, len(part), PIECE_ROWS))


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix == ".parquet"


def _damaged(error: Exception) -> Refused:
    return Refused("binary", f"the file is cut off or damaged, or differs from the others: {str(error)[:200]!r}")
