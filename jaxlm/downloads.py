"""Fetching what is only named: a model on the Hugging Face Hub, or an archive."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from jaxlm.errors import UsageError, need_extra


def hub_folder(key: str, name: str, files: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """A local folder, or a snapshot of these files of `OWNER/MODEL[@REVISION]`, which is named by
    its revision.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    need_extra("hub", key, "huggingface_hub")
    from huggingface_hub import errors, snapshot_download

    model, _, revision = name.partition("@")
    try:
        patterns = [*files, *optional]
        folder = Path(snapshot_download(model, revision=revision or None, allow_patterns=patterns))
        _check_known(model, folder, files)
        return folder
    except Exception as error:
        # Each version of the library has its own kinds for a failed connection.
        # A mirror's refusal comes wrapped as a file that the cache lacks.
        causes = error, error.__cause__
        answers = [cause.response for cause in causes if isinstance(cause, errors.HfHubHTTPError)]
        if isinstance(error, errors.HFValidationError) or any(
            some.status_code in (401, 403, 404) for some in answers
        ):
            raise UsageError(
                f"{key} is {name}, which is neither a folder nor a model that the Hugging Face "
                "Hub will give; check its spelling, and for a private model set HF_TOKEN"
            ) from None
        raise UsageError(
            f"{name} could not be downloaded ({type(error).__name__}); connect to the network, "
            f"or set {key} to a folder that has its files"
        ) from None


def _check_known(model: str, folder: Path, files: Sequence[str]) -> None:
    """Offline, a snapshot is whatever the cache has.

    The library refuses one that lacks a file, but only if it has kept the list of all the files.
    """
    from huggingface_hub import errors, get_cached_repo_tree, try_to_load_from_cache

    try:
        get_cached_repo_tree(model, revision=folder.name)
    except errors.CachedRepoTreeNotFoundError:
        for file in files:
            # None means that the cache has neither the file, nor word that there is no such file.
            if try_to_load_from_cache(model, file, revision=folder.name) is None:
                raise errors.LocalEntryNotFoundError(file) from None


def download(url: str, path: Path, size: int, head_md5: str) -> None:
    """Check the file as fastai does: by its size, and the MD5 of its first megabyte."""
    import http.client  # These would slow the start of every command.
    import urllib.request

    from tqdm import tqdm

    try:
        with urllib.request.urlopen(url, timeout=30) as response, path.open("wb") as file:
            bar = tqdm.wrapattr(
                file, "write", size, desc=f"Downloading {path.name}", leave=False, disable=None
            )
            with bar as counted:
                while file.tell() <= size and (chunk := response.read(2**20)):
                    counted.write(chunk)
    except (OSError, http.client.HTTPException) as error:
        raise UsageError(
            f"{url} could not be downloaded ({getattr(error, 'reason', error)}); "
            "connect to the network, or fetch it elsewhere, unpack it, and use jaxlm import"
        ) from None
    with path.open("rb") as saved:
        head_digest = hashlib.md5(saved.read(2**20), usedforsecurity=False).hexdigest()
        if path.stat().st_size != size or head_digest != head_md5:
            raise UsageError(
                f"{url} is not the published file, or came cut short; run the command again"
            )
