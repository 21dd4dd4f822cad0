"""Reading pickles and PyTorch's files without PyTorch, and without running anything that they name.

No name in a file is ever imported. Each class or function is replaced by a stand-in that only
remembers what it was given, except for the few that rebuild a dictionary or a tensor.
"""

import collections
import dataclasses
import io
import math
import pickle
import zipfile
from collections.abc import Callable
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np

from jaxlm.errors import FileError, UsageError, first_line

# Files from before PyTorch 1.6 start so.
_OLD_MAGIC = b"\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_TYPES = {
    "Float": "<f4",
    "Double": "<f8",
    "Half": "<f2",
    "BFloat16": ml_dtypes.bfloat16,
    "Long": "<i8",
    "Int": "<i4",
}
_TYPES |= {"Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"}


class Inert:
    """Stands for an object of any class."""

    name: str
    arguments: tuple[Any, ...]
    items: list[Any]
    state: Any = None

    def __new__(cls, *arguments: Any, **options: Any) -> "Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        made.items = []
        return made

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def append(self, item: Any) -> None:
        self.items.append(item)


@dataclasses.dataclass
class _Storage:
    kind: np.dtype
    read: Callable[[], bytes]


@dataclasses.dataclass
class Tensor:
    """A view of a storage, which an old file fills only after all its objects."""

    storage: _Storage
    offset: int
    shape: Any
    strides: Any

    def array(self) -> np.ndarray:
        kind = self.storage.kind
        content = self.storage.read()
        if math.prod(self.shape) * kind.itemsize > len(content):
            raise ValueError("a tensor is larger than its storage")
        strides = [stride * kind.itemsize for stride in self.strides]
        return np.ndarray(
            tuple(self.shape), kind, content, self.offset * kind.itemsize, strides
        ).astype(np.float32)


class _Reader(pickle.Unpickler):
    def __init__(self, stream: BinaryIO, read_storage: Callable[[str], bytes]) -> None:
        super().__init__(stream, encoding="utf-8", errors="replace")
        self.read_storage = read_storage
        self.kinds: dict[str, Any] = {}

    def find_class(self, module: str, name: str) -> Any:
        """Each is made anew, so a file that sets its attributes changes nothing else."""
        if (module, name) == ("collections", "OrderedDict"):
            return lambda *items: collections.OrderedDict(*items)
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: Tensor(*arguments[:4])
        return type("Inert", (Inert,), {"name": name})

    def persistent_load(self, identity: Any) -> Any:
        if identity[0] == "module":  # A class, with the source code that it had.
            return identity[1]
        _, kind, key, _, _, *view = identity
        self.kinds[key] = dtype = np.dtype(_TYPES[kind.name.removesuffix("Storage")])
        start = view[0][1] * dtype.itemsize if view and view[0] else 0
        return _Storage(dtype, lambda: self.read_storage(key)[start:])


def is_pickle(head: bytes) -> bool:
    """From a file's first 200 bytes: whether it is a binary pickle, or in either of PyTorch's
    formats.
    """
    is_archive = head[:2] == b"PK" and b"/data.pkl" in head
    return is_archive or head[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def read_pickle(name: str, content: bytes) -> Any:
    try:
        return _read_archive(content) if content.startswith(b"PK") else _read_stream(content)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise unreadable(name, error) from None


def unreadable(name: str, error: Exception) -> UsageError:
    reason = f"{type(error).__name__}: {first_line(error)[:80]}"
    return FileError(
        name, f"is damaged, cut short or of a kind not known here ({reason}); copy it again"
    )


def _read_archive(content: bytes) -> Any:
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > 100 * len(content):
        raise ValueError("it unpacks to over a hundred times its size")
    (folder,) = (
        name.removesuffix("data.pkl") for name in archive.namelist() if name.endswith("/data.pkl")
    )
    stream = io.BytesIO(archive.read(f"{folder}data.pkl"))
    return _Reader(stream, lambda key: archive.read(f"{folder}data/{key}")).load()


def _read_stream(content: bytes) -> Any:
    """An old PyTorch file is five pickles (a mark, a version, sizes, the object, storage keys),
    then the storages.
    """
    stream = io.BytesIO(content)
    storages = dict[str, bytes]()

    def following() -> tuple[Any, dict[str, Any]]:
        reader = _Reader(stream, storages.__getitem__)
        return reader.load(), reader.kinds

    if _OLD_MAGIC not in content[:30]:
        return following()[0]
    _, _, _, (found, kinds), (keys, _) = (following() for _ in range(5))
    for key in keys:
        size = int.from_bytes(stream.read(8), "little") * kinds[key].itemsize
        storages[key] = stream.read(size)
        ends_early = not size and stream.tell() == len(content) and key != keys[-1]
        if len(storages[key]) < size or ends_early:
            raise EOFError("its weights end early")
    return found
