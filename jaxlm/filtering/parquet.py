"""A Parquet file's rows as records, and writing some of them back under the same schema."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.filtering.records import Stored, Values, Write, text_of
from jaxlm.text.readers.columns import choose_columns
from jaxlm.text.readers.parquet import open_parquet, rows_of
from jaxlm.text.readers.streams import File
from jaxlm.text.writers.tables import free_names

_ROWS = 256
_GROUP_BYTES = 2**25


class Parquet:
    """A record's content is its batch, and its place there."""

    def __init__(self, file: File, kind: str, data: DataSettings) -> None:
        self.file = file
        self.data = data
        with open_parquet(file) as table:
            self._schema = table.schema_arrow
            about = table.metadata
        codec = about.row_group(0).column(0).compression if about.num_row_groups else "SNAPPY"
        self._compression = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}.get(codec, codec)

    def records(self) -> Iterator[Stored]:
        numbers = itertools.count(1)
        keys: list[str] = []
        with open_parquet(self.file) as table:
            for batch in table.iter_batches(_ROWS, use_threads=False):
                keys = keys or self._text_keys(list(rows_of(batch)))
                needed = [
                    name for name in batch.column_names if any(key.startswith(name) for key in keys)
                ]
                size = batch.nbytes // len(batch)
                for index, row in enumerate(rows_of(batch.select(needed))):
                    place = Place(str(self.file), next(numbers), "row")
                    try:
                        text = text_of(map(row.get, keys), place)
                        yield Stored((batch, index), size, text, place=place)
                    except FileError as error:
                        yield Stored((batch, index), size, fault=str(error), place=place)

    def _text_keys(self, rows: list[dict[str, Any]]) -> list[str]:
        names = list(rows[0])
        cells = [list(row.values()) for row in rows]
        columns, _ = choose_columns(
            Place(str(self.file)), names, cells, self.data.text_column, None
        )
        return [names[column] for column in columns]

    @contextlib.contextmanager
    def writing(self, stream: Any, names: Sequence[str] = ()) -> Iterator[Write]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema = self._schema
        for name, free in zip(names, free_names(schema.names, names), strict=True):
            schema = schema.append(pa.field(free, pa.string() if "label" in name else pa.float64()))
        held: list[Any] = []

        def flush() -> None:
            if held:
                writer.write_table(pa.Table.from_batches(held, schema))
                held.clear()

        def write(records: Sequence[Stored], added: Sequence[Values] | None) -> None:
            values = iter(added or ())
            for _, group in itertools.groupby(records, lambda record: id(record.content[0])):
                batches, indices = zip(*(record.content for record in group), strict=True)
                some = list(itertools.islice(values, len(indices)))
                columns = [[row[name] for row in some] for name in names]
                held.append(
                    pa.record_batch(
                        [*batches[0].take(list(indices)).columns, *columns], schema=schema
                    )
                )
            if sum(batch.nbytes for batch in held) >= _GROUP_BYTES or len(held) > 1000:
                flush()

        with pq.ParquetWriter(stream, schema, compression=self._compression) as writer:
            yield write
            flush()
