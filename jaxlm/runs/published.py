"""`train.init_from=fastai:NAME`: a published model, downloaded and imported once."""

import tarfile
import tempfile
from pathlib import Path, PurePosixPath

import filelock

from jaxlm.downloads import download
from jaxlm.errors import UsageError, suggestion
from jaxlm.runs.importing import import_run

_ADDRESS = "https://s3.amazonaws.com/fast-ai-modelzoo/"
# Each one's archive, with the size and checksum that fastai 1 lists for it.
_MODELS = {
    "fastai:wt103": ("wt103-fwd.tgz", 105_067_061, "7d1114cd9684bf9d1ca3c9f6a54da6f9"),
    "fastai:wt103-bwd": ("wt103-bwd.tgz", 105_205_312, "20b06f5830fd5a891d21044c28d3097f"),
}


def fetch_published(name: str, run: Path) -> None:
    """Make the run folder `run`, unless it is there."""
    if name not in _MODELS:
        raise UsageError(f"train.init_from is {name}, which is unknown; {suggestion(name, _MODELS)}")
    file, size, checksum = _MODELS[name]
    run.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{run}.lock"), tempfile.TemporaryDirectory(dir=run.parent) as scratch:
        if run.exists():
            return
        download(_ADDRESS + file, Path(scratch, file), size, checksum)
        with tarfile.open(Path(scratch, file)) as archive:
            for member in archive:  # As fastai does, take the weights and the word list by their endings.
                path, content = PurePosixPath(member.name), member.isfile() and archive.extractfile(member)
                if content and path.suffix in (".pth", ".pkl") and not path.name.startswith("."):
                    Path(scratch, f"model{path.suffix}").write_bytes(content.read())
        import_run(Path(scratch, "model.pth"), run, vocabulary=Path(scratch, "model.pkl"), backwards="bwd" in file)
