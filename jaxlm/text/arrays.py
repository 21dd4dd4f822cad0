"""Named arrays that a model's folder keeps as one safetensors file."""

from pathlib import Path
from typing import ClassVar, Self

import safetensors.numpy

from jaxlm.files import write_atomically


class StoredArrays:
    """For a dataclass whose fields are all arrays."""

    FILE: ClassVar[str]

    def save(self, folder: Path) -> None:
        write_atomically(folder / self.FILE, safetensors.numpy.save(vars(self)))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None if the folder has no such file."""
        path = folder / cls.FILE
        return cls(**safetensors.numpy.load_file(path)) if path.exists() else None
