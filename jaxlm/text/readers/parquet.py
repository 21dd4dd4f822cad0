"""The rows of a Parquet file, a few at a time."""

import contextlib
from collections.abc import Iterator
from typing import Any

from jaxlm.errors import FileError, Place, first_line
from jaxlm.text.readers.streams import File

_ROWS = 256
# Without one, Arrow reads a row group's whole column, and a file may be a single row group.
_BUFFER = 2**20


def _time_unit(stream: Any) -> str:
    """For Spark's INT96 times.

    Arrow's nanoseconds wrap round in silence, outside the years 1677 to 2262.
    """
    import pyarrow.parquet as pq

    fine, coarse = (
        pq.ParquetFile(stream, coerce_int96_timestamp_unit=unit) for unit in ("ns", "us")
    )
    names = [
        column.path
        for column in fine.schema
        if column.physical_type == "INT96" and "." not in column.path
    ]
    for name in names:
        times = [
            table.read([name])[0].drop_null().cast("int64").to_numpy() for table in (fine, coarse)
        ]
        if (abs(times[0] // 1000 - times[1]) > 1).any():
            return "us"
    return "ns"


@contextlib.contextmanager
def open_parquet(file: File) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with file.open() as stream:
        try:
            unit = _time_unit(stream)
            yield pq.ParquetFile(
                stream, buffer_size=_BUFFER, pre_buffer=False, coerce_int96_timestamp_unit=unit
            )
        except (pa.ArrowException, UnicodeDecodeError) as error:
            reason = first_line(error).rstrip(".")
            raise FileError(
                file, f"is not a Parquet file that can be read ({reason}); copy or save it again"
            ) from None


def parquet_rows(file: File) -> Iterator[tuple[Place, dict[str, Any]]]:
    """The fields of a nested column are columns too, named as in `translation.de`."""
    import pyarrow as pa

    with open_parquet(file) as table:
        batches = table.iter_batches(_ROWS, use_threads=False)
        rows = (row for batch in batches for row in pa.table(batch).flatten().to_pylist())
        yield from ((Place(str(file), number, "row"), row) for number, row in enumerate(rows, 1))
