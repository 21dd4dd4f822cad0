"""Inputs and outputs at URLs: in a real S3 server, and on a web server."""

import gzip
import http.server
import json
import random
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxlm
from jaxlm.filtering.places import Output
from jaxlm.text.records.listing import find_files
from jaxlm.text.records.streams import File
from tests.helpers import sentences, texts
from tests.processes import Process

GOOD = b"the cat sees it\n"
JUNK = b"zq xv kjw abcde\n"
pytestmark = pytest.mark.usefixtures("no_waiting")


def stored(s3, folder):
    """Each object's bytes, less the job's own notes."""
    keys = [key for key in s3.system.find(f"{s3.url}/{folder}") if ".jaxlm-filter" not in key]
    return {key.split("/", 2)[2]: s3.system.cat_file(key) for key in keys}


def test_s3_to_s3_on_dask_survives_kills_and_failing_requests(
    s3, start_cluster, model, exported, monkeypatch
):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    Path("in").mkdir()
    for number in range(8):
        lines = [json.dumps({"text": text}) + "\n" for text in sentences(60, number)]
        Path(f"in/{number:02}.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode()))
    s3.system.put("in", f"{s3.url}/in", recursive=True)
    jaxlm.filter_corpus(model, "in", "kept", max_perplexity=6, annotate=True, rejected="rest")
    address, processes = start_cluster(2)
    s3.failure = s3.a_tenth
    command = [
        "filter",
        exported("sentence_lm"),
        f"{s3.url}/in",
        "--max-perplexity=6",
        "--annotate",
    ]
    command += [f"--out={s3.url}/kept", f"--rejected={s3.url}/rest", f"--scheduler={address}"]

    def written():
        return {path for verb, path, _ in s3.requests if verb == "PUT" and "jaxlm" not in path}

    job = Process(*command)
    job.wait_for(lambda: len(written()) >= 2)
    processes[1].kill()
    job.wait_for(lambda: len(written()) >= 9)
    job.kill()
    assert len(stored(s3, "kept")) < 8
    Process(*command).finish()
    for side in "kept", "rest":
        assert stored(s3, side) == {
            path.name: path.read_bytes() for path in Path(side).glob("*.gz")
        }
    assert s3.failed > 10


def test_a_shard_that_keeps_failing_is_named_and_the_others_finish(s3, model):
    s3.system.pipe({f"{s3.url}/in/{name}.txt": GOOD + JUNK for name in "abc"})
    job = model, f"{s3.url}/in", f"{s3.url}/out"
    s3.failure = lambda verb, path: 503 if verb == "PUT" and path.endswith("out/b.txt") else None
    with pytest.raises(jaxlm.UsageError, match=r"in/b.txt .*cannot be written \(503\)"):
        jaxlm.filter_corpus(*job, max_perplexity=100)
    assert stored(s3, "out") == {"a.txt": GOOD, "c.txt": GOOD}
    s3.failure = lambda *_: None
    s3.system.pipe(f"{s3.url}/in/a.txt", GOOD + GOOD)  # Of the same size.
    assert jaxlm.filter_corpus(*job, max_perplexity=100).skipped == 1
    assert stored(s3, "out") == {"a.txt": GOOD + GOOD, "b.txt": GOOD, "c.txt": GOOD}
    s3.system.pipe(f"{s3.url}/mine/b.txt", JUNK)
    with pytest.raises(jaxlm.UsageError, match=r"mine/b.txt is in the way"):
        jaxlm.filter_corpus(model, f"{s3.url}/in", f"{s3.url}/mine", keep=1)


def test_an_unfinished_upload_never_appears(s3):
    output = Output(f"{s3.url}/out", {})
    for size in 10, 51 * 2**20:  # The second is sent in parts.
        with pytest.raises(KeyboardInterrupt), output.whole("a.txt") as stream:
            stream.write(bytes(size))
            raise KeyboardInterrupt
        del stream
    assert stored(s3, "out") == {}
    assert s3.system.list_multipart_uploads(s3.url.removeprefix("s3://")) == []


def test_a_bucket_is_listed_as_a_folder_is(s3, model):
    names = [
        "a/part-1.txt",
        "a/b/part-2.txt",
        ".cache/part-3.txt",
        "a/.old/part-4.txt",
        "a/_SUCCESS",
    ]
    for name in names:
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_bytes(GOOD)
        s3.system.pipe(f"{s3.url}/in/{name}", GOOD)
    for marker in "in/a/", "in/empty/":
        s3.system.call_s3("put_object", Bucket=s3.url.removeprefix("s3://"), Key=marker)
    for pattern in "", "/*", "/**", "/*/*.txt", "/**/part-?.txt", "/.cache/*":
        remote = [str(file) for file in find_files(f"{s3.url}/in{pattern}")]
        assert remote == sorted(f"{s3.url}/{file}" for file in find_files(f"in{pattern}"))
    jaxlm.filter_corpus(model, f"{s3.url}/in/a/part-?.txt", f"{s3.url}/out", keep=1)
    assert stored(s3, "out") == {"part-1.txt": GOOD}
    s3.failure = lambda _, path: 503 if "prefix=in%2Fa%2Fb" in path else None
    with pytest.raises(jaxlm.UsageError, match="cannot be fetched"):
        find_files(f"{s3.url}/in/**/*.txt")


def test_parquet_is_read_from_a_bucket_in_parts(s3, monkeypatch):
    chance = random.Random(0)
    lines = [chance.randbytes(5000).hex() for _ in range(600)]
    table = pa.table({"text": lines})
    pq.write_table(table, "a.parquet")
    s3.system.put_file("a.parquet", f"{s3.url}/a.parquet")
    monkeypatch.delattr(File, "spooled")
    assert texts(f"{s3.url}/a.parquet") == lines
    assert all(span for verb, _, span in s3.requests if verb == "GET")


class Site(http.server.BaseHTTPRequestHandler):
    """It sends no ETag. Each request takes the next of `statuses`, while there are any."""

    def do_GET(self):
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("Content-Length", str(len(self.server.content)))
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(self.server.content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        server.url = f"http://me:hush@127.0.0.1:{server.server_port}/a.txt?signature=hush/hush"
        server.content = GOOD + JUNK
        server.statuses = []
        yield server
        server.shutdown()


def test_a_changed_page_is_filtered_again_and_an_unchanged_one_is_not(site, model):
    jaxlm.filter_corpus(model, site.url, "out", max_perplexity=100)
    assert jaxlm.filter_corpus(model, f"{site.url}2", "out", max_perplexity=100).skipped == 1
    site.content = GOOD + GOOD
    jaxlm.filter_corpus(model, site.url, "out", max_perplexity=100)
    assert Path("out/a.txt").read_bytes() == GOOD + GOOD


def test_a_busy_site_is_tried_again_and_no_secret_is_shown_or_stored(site, exported, cli, refused):
    command = "filter", exported("sentence_lm"), site.url, "--keep=0.5"
    site.statuses = [503, 503, 200, 429, 429]
    code, out, log = cli(*command, "--out=out")
    assert code == 0 and Path("out/a.txt").read_bytes() == GOOD
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert "hush" not in str([out, log, files, list(map(Path.read_bytes, files))])
    for status in 503, 403:
        site.statuses = [status] * 99
        message = refused(*command, "--out=other")
        assert f"a.txt cannot be fetched ({status})" in message and "hush" not in message
    assert len(site.statuses) == 97  # A refusal is not tried again.
