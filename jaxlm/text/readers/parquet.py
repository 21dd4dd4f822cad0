"""The rows of a Parquet file, a few at a time."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from jaxlm.errors import FileError, Place, first_line
from jaxlm.text.readers.columns import LABEL_NAMES, fold
from jaxlm.text.readers.records import with_class_names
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
        except (pa.ArrowException, UnicodeDecodeError, json.JSONDecodeError) as error:
            reason = first_line(error).rstrip(".")
            raise FileError(
                file, f"is not a Parquet file that can be read ({reason}); copy or save it again"
            ) from None


def parquet_rows(file: File, as_stored: bool = False) -> Iterator[tuple[Place, dict[str, Any]]]:
    """The fields of a nested column are columns too, named as in `translation.de`.

    Unless `as_stored`, a class's number becomes its name, if Hugging Face has noted that.
    """
    with open_parquet(file) as table:
        batches = table.iter_batches(_ROWS, use_threads=False)
        rows: Iterator[Any] = (row for batch in batches for row in rows_of(batch))
        about = (table.schema_arrow.metadata or {}).get(b"huggingface")
        if about and not as_stored:
            rows = with_class_names(rows, json.loads(about).get("info", {}).get("features", {}))
        yield from ((Place(str(file), number, "row"), row) for number, row in enumerate(rows, 1))


def rows_of(batch: Any) -> Iterator[dict[str, Any]]:
    import pyarrow as pa

    columns: dict[str, list[Any]] = {}
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        table = pa.table({name: column})
        table = table if fold(name) in LABEL_NAMES else table.flatten()
        columns |= dict(zip(table.column_names, map(_values, table.columns), strict=True))
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _values(column: Any) -> list[Any]:
    """Arrow spells out what Python has no value for, such as nanoseconds or the year 10000."""
    try:
        return column.to_pylist()
    except UnicodeDecodeError:
        raise
    except (ValueError, OverflowError, KeyError):
        whole = column.combine_chunks()
        spelt = (
            whole[at : at + 1].to_string(skip_new_lines=True, window=2**30, container_window=2**30)
            for at in range(len(whole))
        )
        return [None if text == "[null]" else text[1:-1] for text in spelt]
