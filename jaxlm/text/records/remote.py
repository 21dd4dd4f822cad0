"""Files at URLs: reaching them through fsspec, and telling a passing failure from a lasting one."""

import contextlib
import io
import random
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from jaxlm.errors import FileError, JaxlmError, first_line, need_extra

T = TypeVar("T")
RETRY_SECONDS = (0.5, 1, 2, 4)  # About how long to wait before each new attempt.
_BLOCK = 2**21  # Bytes in a request. s3fs would fetch 50 MB to show a file's first line.
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_BUSY = (408, 429)  # HTTP's statuses under 500 that ask for another try.


class Unavailable(FileError):
    """A remote failure that may pass, such as a 503 or a lost connection."""


def without_secrets(url: str) -> str:
    """A URL for messages. Its query, user and password are left out."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]


def is_web(url: str) -> bool:
    return bool(re.match(r"(\w+::)*https?://", url))


@contextlib.contextmanager
def remote_errors(url: str, action: str = "fetched") -> Iterator[None]:
    """Each file system has errors of its own, whose text may hold the whole URL."""
    try:
        yield
    except JaxlmError:
        raise
    except Exception as error:
        # For HTTP, fsspec reports every failure as a missing file.
        cause = (error.__cause__ or error) if is_web(url) else error
        status = getattr(cause, "status", None)
        name = without_secrets(url)
        if status == 404 or isinstance(cause, FileNotFoundError):
            raise FileError(name, "does not exist; check the address") from None
        may_pass = (status >= 500 or status in _BUSY) if status else not isinstance(cause, _LASTING)
        answer = getattr(error.__cause__, "response", None)  # S3 names each of its refusals.
        code = answer.get("Error", {}).get("Code") if isinstance(answer, dict) else None
        problem = f"cannot be {action} ({status or code or type(cause).__name__})"
        if may_pass:
            raise Unavailable(name, f"{problem}; check the address and access, or retry") from None
        raise FileError(name, f"{problem}; check the address and access") from None


def retrying(work: Callable[[], T]) -> T:
    """The waits vary, so that many workers do not all come back at once."""
    for seconds in RETRY_SECONDS:
        with contextlib.suppress(Unavailable):
            return work()
        time.sleep(seconds * random.uniform(0.5, 1.5))
    return work()


def reach(name: str | Path) -> tuple[Any, str]:
    """The file system that fsspec has for a path or URL, and the path there."""
    import fsspec

    url = str(name)
    if url.startswith(("s3://", "s3a://")):
        need_extra("s3", "an s3:// address", "s3fs")
    with remote_errors(url, "reached"):
        try:
            system, path = fsspec.url_to_fs(url)
        except (ImportError, ValueError) as error:
            problem = f"cannot be reached: {without_secrets(first_line(error))}"
            raise FileError(without_secrets(url), problem) from None
    # It would answer from an earlier listing, however old, and search it anew for each file.
    system.invalidate_cache()
    return system, path


class RemoteStream(io.RawIOBase):
    """A remote file as Python's own streams are. An SFTP file lacks several of their methods."""

    _file: Any = None

    def __init__(self, url: str) -> None:
        self._url = url
        system, path = reach(url)
        with remote_errors(url):
            # A web server need not be able to send a part of a file.
            self._file = system.open(path, block_size=0 if is_web(url) else _BLOCK)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return not is_web(self._url)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with remote_errors(self._url):
            self._file.seek(offset, whence)
            return self._file.tell()

    def readinto(self, buffer: Any) -> int:
        with remote_errors(self._url):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if self._file is not None and not self.closed:
            self._file.close()
        super().close()
