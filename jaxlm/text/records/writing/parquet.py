"""Writing some of a Parquet file's rows, with the same schema and codec, and any new columns."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jaxlm.text.records.reader import Record
from jaxlm.text.records.writing.texts import Answer, Write, free_names

_GROUP_BYTES = 2**25
_GROUP_ROWS = 2**14
_TYPES = {str: pa.string(), float: pa.float64(), int: pa.int64()}
# By the name in a file. Arrow reads Hadoop's LZ4 too, and has no name for it.
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZ4_HADOOP": "LZ4", "UNKNOWN": "LZ4"}


@contextlib.contextmanager
def parquet_writer(reader: Any, stream: Any, types: Mapping[str, type]) -> Iterator[Write]:
    schema = reader.schema
    for name, kind in zip(free_names(schema.names, types), types.values(), strict=True):
        schema = schema.append(pa.field(name, _TYPES[kind]))
    held: list[tuple[Any, Any]] = []  # Rows, with their new values.
    held_bytes = 0  # Of the whole batches that those rows keep in memory.

    def flush() -> None:
        nonlocal held_bytes
        # Arrow cannot take rows from every type of column, but it can slice them all.
        runs = itertools.groupby(enumerate(held), lambda item: _run_of(item[0], item[1][0]))
        slices = []
        for _, run in runs:
            rows, values = zip(*(item for _, item in run), strict=True)
            own = rows[0].batch.slice(rows[0].index, len(rows)).columns
            added = map(list, zip(*values, strict=True))
            slices.append(pa.record_batch([*own, *added], schema=schema))
        if slices:
            writer.write_batch(pa.concat_batches(slices))
        held.clear()
        held_bytes = 0

    def write(record: Record, answer: Answer | None) -> None:
        nonlocal held_bytes
        row = record.stored
        if not held or held[-1][0].batch is not row.batch:
            if held_bytes >= _GROUP_BYTES or len(held) >= _GROUP_ROWS:
                flush()
            held_bytes += row.batch.nbytes
        held.append((row, answer.values if answer else [None] * len(types)))

    codec = _CODECS.get(reader.codec, reader.codec)
    options = {"compression": codec, "use_deprecated_int96_timestamps": reader.has_int96}
    # Arrow cannot write a nested string view in parts.
    with pq.ParquetWriter(stream, schema, write_batch_size=2 * _GROUP_ROWS, **options) as writer:
        yield write
        flush()


def _run_of(position: int, row: Any) -> tuple[int, int]:
    """The same for rows that follow one another, both here and in their batch."""
    return id(row.batch), row.index - position
