"""`tfds:NAME:SPLIT`, through tensorflow-datasets and without TensorFlow.

Its builders use TensorFlow to open files and to name types, so they are given a stand-in.
"""

import contextlib
import glob
import importlib.util
import logging
import os
import re
import shutil
import socket
import sys
import urllib.parse
import urllib.request
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any
from unittest import mock

import numpy as np

from jaxlm.errors import UsageError, first_line, need_extra
from jaxlm.text.records.cells import cell_text

_CONNECT_SECONDS = 3


class _Module(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise ModuleNotFoundError(
            f"its builder needs TensorFlow (for {name}); install that, and run this again"
        )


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
_TYPES = {
    "bool": np.bool_,
    "string": np.str_,
    "int32": np.int32,
    "int64": np.int64,
    "float32": np.float32,
}
_TENSORFLOW = _Module(io=_Module(gfile=_FILES), compat=_Module(as_text=os.fsdecode), **_TYPES)


@contextlib.contextmanager
def preparing() -> Iterator[None]:
    """Everything that this changes is put back afterwards."""
    from tensorflow_datasets.core.utils import gcs_utils, lazy_imports_utils

    with contextlib.ExitStack() as stack:
        # TFDS would ask Google's storage for metadata first, which retries for minutes when there
        # is no network.
        stack.enter_context(mock.patch.object(gcs_utils, "_is_gcs_disabled", True))
        # Standard output is for results.
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        stack.callback(logging.getLogger("absl").setLevel, logging.getLogger("absl").level)
        logging.getLogger("absl").setLevel(logging.ERROR)
        if importlib.util.find_spec("tensorflow") is None:
            # All of TFDS shares this one lazy module, which keeps what it has imported as
            # `_module`.
            stack.enter_context(
                mock.patch.dict(vars(lazy_imports_utils.tensorflow), _module=_TENSORFLOW)
            )
        yield


class Dataset:
    """It is kept where TFDS keeps it ($TFDS_DATA_DIR, or ~/tensorflow_datasets), and downloaded if
    need be.
    """

    def __init__(self, spec: str) -> None:
        parts = re.fullmatch(r"tfds:([\w/.-]+(?::[\d.*]+)?):(.+)", spec)
        if not parts:
            raise UsageError(
                f"{spec} must be written tfds:NAME:SPLIT, such as tfds:imdb_reviews:train"
            )
        self.spec = spec
        self.split = parts[2]
        need_extra("tfds", spec, "tensorflow_datasets")
        with preparing():
            self.builder = self._prepared(parts[1])
        self.folder = Path(self.builder.data_dir)
        try:
            self.examples = self.builder.as_data_source(self.split)
        except (ValueError, KeyError, AssertionError):
            splits = ", ".join(self.builder.info.splits)
            raise UsageError(
                f"{spec}: there is no split {self.split}; choose from {splits}"
            ) from None

    def _prepared(self, name: str) -> Any:
        import tensorflow_datasets as tfds

        try:
            builder = tfds.builder(name)
        except (tfds.core.registered.DatasetNotFoundError, ValueError, AssertionError):
            raise UsageError(
                f"{self.spec}: TFDS has no data set {name}; see its catalogue for the name"
            ) from None
        except ImportError as error:
            raise UsageError(f"{self.spec} could not be prepared: {error}") from error
        if builder.is_prepared():
            readable = tfds.core.FileFormat.ARRAY_RECORD, tfds.core.FileFormat.PARQUET
            if builder.info.file_format not in readable:
                raise UsageError(
                    f"{self.spec}: the copy in {builder.data_dir} needs TensorFlow; "
                    "set TFDS_DATA_DIR to another folder"
                )
            return builder
        self._check_network(next(iter(builder.url_infos or ()), builder.info.homepage))
        try:
            builder.download_and_prepare(file_format="array_record")
        except Exception as error:
            raise UsageError(f"{self.spec} could not be prepared: {first_line(error)}") from error
        return builder

    def _check_network(self, url: str) -> None:
        address = urllib.parse.urlsplit(url)
        if address.hostname and not urllib.request.proxy_bypass(address.hostname):
            address = urllib.parse.urlsplit(urllib.request.getproxies().get(address.scheme, url))
        try:
            port = address.port or (443 if address.scheme == "https" else 80)
            socket.create_connection((address.hostname, port), _CONNECT_SECONDS).close()
        except OSError:
            raise UsageError(
                f"{self.spec} must be downloaded, but there is no network to {address.hostname}; "
                "connect, or set TFDS_DATA_DIR to a folder that has it"
            ) from None

    def items(self) -> Iterable[Any]:
        """Its examples; or the lines of a split that is one whole text."""
        if len(self.examples) == 1 and list(self.builder.info.features.keys()) == ["text"]:
            return cell_text(self.examples[0]["text"]).removesuffix("\n").split("\n")
        return self.examples

    def classes(self) -> dict[str, list[str]]:
        """The names for each column that holds classes' numbers."""
        features = self.builder.info.features.items()
        return {key: feature.names for key, feature in features if getattr(feature, "names", None)}
