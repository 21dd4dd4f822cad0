"""What TFDS needs while it prepares a data set. Its builders use TensorFlow to open files and to name types."""

import contextlib
import glob
import importlib.util
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import IO, Any
from unittest import mock

import numpy as np


class _Module(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise ModuleNotFoundError(f"its builder needs TensorFlow (for {name}); install that, and run this again")


def _open(name: str | os.PathLike[str], mode: str = "r") -> IO[Any]:
    """As with TensorFlow's GFile, text is UTF-8, and only LF ends a line."""
    return open(name, mode) if "b" in mode else open(name, mode, encoding="utf-8", newline="\n")


_FILES = _Module(
    GFile=_open,
    copy=lambda source, target, overwrite=False: shutil.copyfile(source, target),
    exists=os.path.exists,
    glob=lambda pattern: sorted(glob.glob(os.fspath(pattern))),
    isdir=os.path.isdir,
    listdir=os.listdir,
    makedirs=lambda path: os.makedirs(path, exist_ok=True),
    remove=os.remove,
    walk=os.walk,
)
_TYPES = {"bool": np.bool_, "string": np.str_, "int32": np.int32, "int64": np.int64, "float32": np.float32}
_TENSORFLOW = _Module(io=_Module(gfile=_FILES), compat=_Module(as_text=os.fsdecode), **_TYPES)


@contextlib.contextmanager
def preparing() -> Iterator[None]:
    """Everything that this changes is put back afterwards."""
    from tensorflow_datasets.core.utils import gcs_utils, lazy_imports_utils

    with contextlib.ExitStack() as stack:
        # TFDS would ask Google's storage for metadata first, which retries for minutes when there is no network.
        stack.enter_context(mock.patch.object(gcs_utils, "_is_gcs_disabled", True))
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # Standard output is for results.
        stack.callback(logging.getLogger("absl").setLevel, logging.getLogger("absl").level)
        logging.getLogger("absl").setLevel(logging.ERROR)
        if importlib.util.find_spec("tensorflow") is None:
            # All of TFDS shares this one lazy module, which keeps what it has imported as `_module`.
            stack.enter_context(mock.patch.dict(vars(lazy_imports_utils.tensorflow), _module=_TENSORFLOW))
        yield
