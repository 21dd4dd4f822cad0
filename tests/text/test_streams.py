"""Compressed and remote files give all their bytes, or a refusal."""

import bz2
import functools
import gzip
import http.server
import lzma
import threading
from pathlib import Path

import fsspec
import pandas as pd
import pytest

from jaxlm import UsageError
from jaxlm.text.records.listing import find_files
from jaxlm.text.records.streams import zstd
from tests.helpers import texts

CODECS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}
LINES = ["the cat sees it", "a dog likes it", "the bird hears it"]


def streams(ending):
    return [CODECS[ending].compress(f"{line}\n".encode()) for line in LINES]


@pytest.mark.parametrize("padding", [0, 4, 2**17])
@pytest.mark.parametrize("ending", CODECS)
def test_every_stream_is_read_whatever_pads_them(ending, padding):
    Path(f"a.{ending}").write_bytes(b"".join(one + bytes(padding) for one in streams(ending)))
    assert texts(f"a.{ending}") == LINES


@pytest.mark.parametrize("damage", [lambda one: b"?" + one[1:], lambda one: one[:-5]])
@pytest.mark.parametrize("ending", CODECS)
def test_damage_to_a_later_stream_is_refused(ending, damage):
    first, second, _ = streams(ending)
    Path(f"a.{ending}").write_bytes(first + damage(second))
    with pytest.raises(UsageError, match=f"a.{ending} is damaged or cut short"):
        texts(f"a.{ending}")


def test_markers_beside_shards_are_not_data(tmp_path):
    markers = ["_SUCCESS", "_metadata", "_common_metadata", "_committed_12", "_started_12"]
    markers += ["day=1/.part-0.crc", "_delta_log/0.json", "_temporary/0/part-1", "day_$folder$"]
    for root in f"memory://{tmp_path.name}", str(tmp_path / "shards"):
        for name in *markers, "day=1/part-0":
            with fsspec.open(f"{root}/{name}", "w") as file:
                file.write("\0" if name in markers else LINES[0])
        assert texts(root) == texts(f"{root}/*") == LINES[:1]


@pytest.mark.parametrize("locked", ["b", "b/c", ".ssh"])
def test_a_remote_folder_that_cannot_be_listed_is_not_taken_for_empty(locked, monkeypatch):
    class Locked(fsspec.AbstractFileSystem):
        """It has fsspec's own `find`, as SFTP and FTP do."""

        protocol = "locked"
        cachable = False

        def ls(self, path, detail=True, **_):
            if path == f"in/{locked}":
                raise PermissionError(path)
            kinds = {
                str(one): "file" if one.is_file() else "directory" for one in Path(path).glob("*")
            }
            return [{"name": name, "type": kind, "size": 1} for name, kind in kinds.items()]

    monkeypatch.setattr(fsspec, "url_to_fs", lambda url: (Locked(), url.partition("://")[2]))
    for name in "a/1.txt", "b/c/2.txt", ".ssh/key":
        Path("in", name).parent.mkdir(parents=True)
        Path("in", name).write_text(LINES[0])
    if locked == ".ssh":
        assert [file.name for file in find_files("locked://in")] == ["1.txt", "2.txt"]
    else:
        with pytest.raises(UsageError, match=r"locked://in cannot be fetched \(PermissionError"):
            find_files("locked://in")


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The address of a web server for the current folder."""
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(http.server.BaseHTTPRequestHandler, "log_message", lambda *_: None)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet"])
def test_a_url_is_read_as_its_file_is(name, site, exported, cli, refused):
    frame = pd.DataFrame({"text": LINES})
    frame.to_parquet(name) if name.endswith("parquet") else frame.to_csv(name)
    run = exported("sentence_lm")
    url = f"{site}/{name}?key=secret"
    assert texts(url) == LINES
    assert cli("score", run, url)[:2] == cli("score", run, name)[:2]
    assert cli("filter", run, url, "--keep=1", "--out=out")[0] == 0
    assert texts(f"out/{name}") == LINES
    message = refused("score", run, f"{site}/gone.txt?key=secret")
    assert "gone.txt does not exist" in message and "secret" not in message


def test_a_web_servers_folder_is_read_with_those_below_it(site):
    for name, line in zip(["1.txt", "a/2.txt", "a/b/3.txt"], LINES, strict=True):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text(line)
    assert texts(f"{site}/in/") == LINES
