"""`tfds:NAME:SPLIT`, through tensorflow-datasets and without TensorFlow."""

import re
import socket
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxlm.errors import Place, UsageError, first_line, need_extra
from jaxlm.text.readers.records import cell_text
from jaxlm.text.readers.tfds_stand_in import preparing

_CONNECT_SECONDS = 3


class Dataset:
    """It is kept where TFDS keeps it ($TFDS_DATA_DIR, or ~/tensorflow_datasets), and downloaded if need be."""

    def __init__(self, spec: str) -> None:
        parts = re.fullmatch(r"tfds:([\w/.-]+(?::[\d.*]+)?):(.+)", spec)
        if not parts:
            raise UsageError(f"{spec} must be written tfds:NAME:SPLIT, such as tfds:imdb_reviews:train")
        self.spec, self.split = spec, parts[2]
        need_extra("tfds", spec, "tensorflow_datasets")
        with preparing():
            self.builder = self._prepared(parts[1])
        self.folder = Path(self.builder.data_dir)
        try:
            self.examples = self.builder.as_data_source(self.split)
        except (ValueError, KeyError, AssertionError):
            splits = ", ".join(self.builder.info.splits)
            raise UsageError(f"{spec}: there is no split {self.split}; choose from {splits}") from None

    def _prepared(self, name: str) -> Any:
        import tensorflow_datasets as tfds

        try:
            builder = tfds.builder(name)
        except (tfds.core.registered.DatasetNotFoundError, ValueError, AssertionError):
            raise UsageError(f"{self.spec}: TFDS has no data set {name}; see its catalogue for the name") from None
        except ImportError as error:
            raise UsageError(f"{self.spec} could not be prepared: {error}") from error
        if builder.is_prepared():
            if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
                raise UsageError(
                    f"{self.spec}: the copy in {builder.data_dir} needs TensorFlow; set TFDS_DATA_DIR to another folder"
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

    def items(self) -> Iterator[tuple[Place, Any]]:
        """Each example with its place. A class comes as its name, and a split that is one whole text as its lines."""
        features = self.builder.info.features
        if len(self.examples) == 1 and list(features.keys()) == ["text"]:
            lines = cell_text(self.examples[0]["text"]).removesuffix("\n").split("\n")
            yield from ((Place(self.spec, number), line) for number, line in enumerate(lines, 1))
            return
        for number, example in enumerate(self.examples, 1):
            for key, value in example.items():
                if getattr(features[key], "names", None):
                    example[key] = features[key].int2str(value) if value >= 0 else ""
            yield Place(self.spec, number, "example"), example
