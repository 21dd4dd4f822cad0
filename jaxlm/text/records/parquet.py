"""The rows of a Parquet file, a batch at a time."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, first_line
from jaxlm.text.records.cells import named_classes
from jaxlm.text.records.decoding import Row
from jaxlm.text.records.reader import ReadingNotes, Record
from jaxlm.text.records.streams import File
from jaxlm.text.records.tables import Objects

BATCH_ROWS = 256
# Without one, Arrow reads a row group's whole column, and a file may be a single row group.
_BUFFER = 2**20


class ParquetRow(Mapping[str, Any]):
    """A row of a batch. A column is turned into Python's values only if it is asked for."""

    def __init__(self, batch: Any, index: int, values: Callable[[str], Any], size: int) -> None:
        self.batch = batch
        self.index = index
        self.size = size  # Its share of the batch's bytes.
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return self._values(name)[self.index]

    def __iter__(self) -> Iterator[str]:
        return iter(self.batch.column_names)

    def __len__(self) -> int:
        return self.batch.num_columns


class Parquet(Objects):
    """It keeps what a writer needs to store some of its rows as they were."""

    def __init__(self, file: File, data: DataSettings, notes: ReadingNotes) -> None:
        with file.open(decompress=False) as stream:
            is_plain = stream.peek(4).startswith(b"PAR1") and stream.seekable() and not file.member
        self._file = file if is_plain else file.spooled()
        with self._opened() as stream:
            table = pq.ParquetFile(stream)
            stored_as_int96 = [one.path for one in table.schema if one.physical_type == "INT96"]
            self._time_unit = _time_unit(stream, stored_as_int96)
            schema = pq.ParquetFile(
                stream, coerce_int96_timestamp_unit=self._time_unit
            ).schema_arrow
            self.schema, self._index = _with_stored_index(schema, table.metadata.num_rows)
            about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        self.has_int96 = bool(stored_as_int96)
        has_rows = table.metadata.num_row_groups
        self.codec = table.metadata.row_group(0).column(0).compression if has_rows else "SNAPPY"
        self.header = self.schema.names
        self.heading = [Record(Place(str(file)), (), (), self.header, self.header)]
        classes = named_classes(about.get("info", {}).get("features", {}))
        super().__init__(str(file), self._rows(), data, notes, classes=classes)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        with self._file.open() as stream:
            try:
                yield stream
            except (pa.ArrowException, UnicodeDecodeError, json.JSONDecodeError) as error:
                reason = first_line(error).rstrip(".")
                raise FileError(
                    self._file,
                    f"is not a Parquet file that can be read ({reason}); copy or save it again",
                ) from None

    def _rows(self) -> Iterator[Row]:
        done = 0
        with self._opened() as stream:
            options = {"buffer_size": _BUFFER, "coerce_int96_timestamp_unit": self._time_unit}
            table = pq.ParquetFile(stream, pre_buffer=False, **options)
            for batch in table.iter_batches(BATCH_ROWS, use_threads=False):
                batch.validate(full=True)
                index = [self._index[done : done + len(batch)]] if self._index else []
                batch = pa.record_batch([*batch.columns, *index], schema=self.schema)
                columns = dict(zip(batch.column_names, batch.columns, strict=True))
                values = functools.cache(lambda name, columns=columns: _values(columns[name]))
                size = batch.nbytes // len(batch)
                for at in range(len(batch)):
                    row = ParquetRow(batch, at, values, size)
                    yield done + at + 1, row, row
                done += len(batch)


def _time_unit(stream: Any, columns: list[str]) -> str:
    """For Spark's INT96 times.

    Arrow's nanoseconds wrap round in silence, outside the years 1677 to 2262.
    """
    tables = [pq.ParquetFile(stream, coerce_int96_timestamp_unit=unit) for unit in ("ns", "us")]
    for name in (name for name in columns if "." not in name):
        fine, coarse = (one.read([name])[0].drop_null().cast("int64").to_numpy() for one in tables)
        if (abs(fine // 1000 - coarse) > 1).any():
            return "us"
    return "ns"


def _with_stored_index(schema: Any, count: int) -> tuple[Any, range | None]:
    """pandas notes an index of evenly spaced numbers only by its ends, which fit no other rows.

    So it becomes a column, unless it just counts the rows. Returns the schema and the numbers.
    """
    about = schema.pandas_metadata or {}
    index = next(iter(about.get("index_columns", ())), None)
    if not isinstance(index, dict):
        return schema, None
    numbers = range(index["start"], index["stop"], index["step"])
    if len(numbers) != count or (index["name"] is None and numbers == range(count)):
        return schema, None
    is_free = index["name"] is not None and index["name"] not in schema.names
    field = str(index["name"]) if is_free else "__index_level_0__"
    column = {"name": index["name"], "field_name": field, "metadata": None}
    about["columns"].append(column | {"pandas_type": "int64", "numpy_type": "int64"})
    about["index_columns"] = [field]
    metadata = schema.metadata | {b"pandas": json.dumps(about).encode()}
    return schema.append(pa.field(field, pa.int64())).with_metadata(metadata), numbers


def _values(column: Any) -> list[Any]:
    """Arrow spells out what Python has no value for, such as nanoseconds or the year 10000."""
    try:
        return column.to_pylist()
    except (ValueError, OverflowError, KeyError):
        if pa.types.is_struct(column.type):
            rows = zip(*map(_values, column.flatten()), strict=True)
            return [dict(zip(column.type.names, row, strict=True)) for row in rows]
        options = {"skip_new_lines": True, "window": 2**30, "container_window": 2**30}
        spelt = (column[at : at + 1].to_string(**options) for at in range(len(column)))
        return [None if text == "[null]" else text[1:-1] for text in spelt]
