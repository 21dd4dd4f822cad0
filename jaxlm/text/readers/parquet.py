"""The rows of a Parquet file, a few at a time."""

import contextlib
from collections.abc import Iterator
from typing import Any

from jaxlm.errors import FileError, Place, first_line
from jaxlm.text.readers.streams import File

_ROWS = 256
_BUFFER = 2**20  # Without one, Arrow reads a row group's whole column, and a file may be a single row group.


@contextlib.contextmanager
def open_parquet(file: File) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with file.open() as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=_BUFFER, pre_buffer=False)
        except (pa.ArrowException, UnicodeDecodeError) as error:
            reason = first_line(error).rstrip(".")
            raise FileError(file, f"is not a Parquet file that can be read ({reason}); copy or save it again") from None


def parquet_rows(file: File) -> Iterator[tuple[Place, dict[str, Any]]]:
    """The fields of a nested column are columns too, named as in `translation.de`."""
    import pyarrow as pa

    with open_parquet(file) as table:
        batches = table.iter_batches(_ROWS, use_threads=False)
        rows = (row for batch in batches for row in pa.table(batch).flatten().to_pylist())
        yield from ((Place(str(file), number, "row"), row) for number, row in enumerate(rows, 1))
