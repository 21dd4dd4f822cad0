"""Every record comes out once, whole, however the work is shared or stopped."""

import csv
import gzip
import io
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxlm
from jaxlm.text.records.streams import File, zstd
from tests.helpers import assert_close, sentences
from tests.processes import Process

GOOD = "the cat sees it"
JUNK = "zq xv kjw"
LIMIT = 100


def json_lines(*texts):
    return "".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts))


def as_csv(rows, **options):
    csv.writer(content := io.StringIO(), **options).writerows(rows)
    return content.getvalue()


def contents(folder):
    paths = (path for path in Path(folder).rglob("*") if ".jaxlm-filter" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.is_file()}


texts = st.lists(
    st.tuples(st.booleans(), st.sampled_from(["", " ", ",", '"', "\n", "\r\n\n", "\t", "\u2028"])),
    max_size=12,
)
FORMS = {
    "a.txt": (
        "",
        lambda n, text: " ".join(text.replace('"', "").replace(",", "").split("\n")) + " \r\n",
    ),
    "a.jsonl.zst": ("\ufeff", lambda n, text: f'{{ "id":{n}.50,"text":{json.dumps(text)} }}\n'),
    "a.csv.gz": ("Exported\r\nid;text\r\n", lambda n, text: as_csv([[n, text]], delimiter=";")),
    "utf-16.tsv": (
        "\ufeffid\ttext\n",
        lambda n, text: as_csv([[n, text.replace("\t", " ")]], delimiter="\t"),
    ),
}


@pytest.mark.parametrize("name", [*FORMS, "a.parquet"])
@settings(max_examples=15)
@given(texts, st.integers(20, 200))
def test_kept_and_rejected_are_the_input(model, name, drawn, chunk):
    documents = [
        (f"{GOOD} {mark} {GOOD}" if good else f"{JUNK}{mark}{JUNK}") for good, mark in drawn
    ]
    scores = [model.score(text.replace("\n", " ")).perplexity for text in documents]
    assert all((score < 1e4) == good for score, (good, _) in zip(scores, drawn, strict=True))
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("jaxlm.filtering.shards.CHUNK_CHARACTERS", chunk)
        patch.setattr("jaxlm.text.records.parquet.BATCH_ROWS", 3)
        in_batches = pq.ParquetFile.iter_batches

        def in_threes(file, size, **options):
            assert size == 3
            return in_batches(file, size, **options)

        patch.setattr(pq.ParquetFile, "iter_batches", in_threes)

        def stored(wanted):
            chosen = [(n, text) for n, text in enumerate(documents) if drawn[n][0] in wanted]
            if name not in FORMS:
                ids = pa.array([n for n, _ in chosen], pa.timestamp("ns"))
                table = pa.table({"id": ids, "text": pa.array([t for _, t in chosen], pa.string())})
                return table.replace_schema_metadata({"made": "here"})
            top, form = FORMS[name]
            return (top + "".join(form(*row) for row in chosen)).encode(
                "utf-16-le" if "16" in name else "utf-8"
            )

        codec = {".zst": zstd, ".gz": gzip}.get(Path(name).suffix)
        whole = stored((True, False))
        if name in FORMS:
            Path(name).write_bytes(codec.compress(whole) if codec else whole)
        else:
            pq.write_table(whole, name)
        summary = jaxlm.filter_corpus(model, name, "kept", max_perplexity=1e4, rejected="rest")
        assert summary.records["in"] == len(drawn)
        for side, good in ("kept", True), ("rest", False):
            content = Path(side, name).read_bytes()
            if name in FORMS:
                assert (codec.decompress(content) if codec else content) == stored([good])
            else:
                assert pq.read_table(Path(side, name)).equals(stored([good]), check_metadata=True)


def test_a_document_is_scored_by_its_lines_and_an_empty_one_is_not_kept(model, exported, cli):
    lines = json_lines(f"{GOOD}\n\na dog likes the big fox now", "", JUNK, " \n").splitlines(True)
    Path("a.jsonl").write_text("".join(lines))
    assert (
        cli("score", exported("sentence_lm"), "a.jsonl", f"--max-perplexity={LIMIT}")[1] == lines[0]
    )
    assert (
        cli("score", exported("sentence_lm"), "--max-perplexity=1e9", stdin=f"\n{GOOD}\n")[1]
        == f"{GOOD}\n"
    )
    Path("a.csv").write_text(f'id,text,note\n1,"{GOOD}"\n2,,x\n')
    code, out, _ = cli(
        "filter", exported("sentence_lm"), "a.jsonl", "a.csv", "--annotate", "--out=all", "--json"
    )
    assert code == 0 and json.loads(out)["records"]["empty"] == 3
    first, second, *_ = map(json.loads, Path("all/a.jsonl").read_text().splitlines())
    parts = model.score([GOOD, "a dog likes the big fox now"])
    loss = -sum(part.log_prob for part in parts)
    assert_close(
        [first["perplexity"], first["bits_per_byte"]],
        [math.exp(loss / 13), loss / 44 / math.log(2)],
    )
    assert second == {"id": 1, "text": "", "perplexity": None, "bits_per_byte": None}
    rows = list(csv.DictReader(Path("all/a.csv").read_text().splitlines()))
    assert_close(float(rows[0]["perplexity"]), parts[0].perplexity)
    assert rows[1]["perplexity"] == ""


def test_the_best_share_is_of_the_whole_corpus_and_may_be_against_another_model(
    model, exported, tmp_path
):
    lines = list(dict.fromkeys(sentences(40, 5)))[:20]
    for name, some in {"x/a.txt": lines[:5], "y/a.txt": [*lines[5:], ""]}.items():
        with fsspec.open(f"memory://{tmp_path.name}/in/{name}", "w") as file:
            file.write("".join(f"{line}\n" for line in some))
    general = jaxlm.load(exported("awd"))
    for name, against in ("alone", None), ("against", general):

        def cost(line, against=against):
            return model.score(line).bits_per_byte - (
                against.score(line).bits_per_byte if against else 0
            )

        out = f"memory://{tmp_path.name}/{name}"
        jaxlm.filter_corpus(model, f"memory://{tmp_path.name}/in", out, keep=0.3, against=against)
        kept = b"".join(fsspec.open(f"{out}/{part}/a.txt").open().read() for part in "xy")
        assert kept.decode().splitlines() == [x for x in lines if x in sorted(lines, key=cost)[:6]]
    (tmp_path / "same.txt").write_text(f"{GOOD}\n" * 10)
    summary = jaxlm.filter_corpus(model, tmp_path / "same.txt", tmp_path / "out", keep=0.3)
    assert summary.records["kept"] == 3 and f"rejected\t{summary.deciles[0]:g}\t'{GOOD}'" in str(
        summary
    )


def test_a_classifier_keeps_by_its_label(exported, cli, refused):
    run = exported("classifier")
    lines = sentences(20, 3)
    Path("a.txt").write_text("\n".join(lines))
    probabilities = [found.probabilities["Sees"] for found in jaxlm.load(run).classify(lines)]
    least = 0.3
    cli("filter", run, "a.txt", "--label=Sees", f"--min-probability={least}", "--out=out")
    wanted = [line for line, value in zip(lines, probabilities, strict=True) if value >= least]
    assert Path("out/a.txt").read_text().splitlines() == wanted
    assert "did you mean Sees" in refused("filter", run, "a.txt", "--label=sees", "--out=b")


def test_damage_is_set_aside_and_stops_no_other_record_or_file(model, tmp_path, caplog):
    good = json_lines(GOOD).replace("0", '"é"').encode()
    bad = [b'{"text": "cut\n', b'{"text": "\xff"}\n', b'{"id": 3}\n', b"\0\n"]
    files = {
        "a.jsonl": good + good.join(bad) + good,
        "b.jsonl.gz": gzip.compress(good * 99)[:-20],
        "c.csv": f'id,text\n1,{GOOD}\n2,"open\n3,{GOOD}\n4,a,b\n5,{GOOD}\n'.encode(),
    }
    (tmp_path / "in").mkdir()
    for name, content in files.items():
        (tmp_path / "in" / name).write_bytes(content)
    with pytest.raises(jaxlm.UsageError, match=r"b.jsonl.gz is damaged"):
        jaxlm.filter_corpus(model, tmp_path / "in", tmp_path / "out", max_perplexity=LIMIT)
    assert contents(tmp_path / "out") == {
        "a.jsonl": good * 5,
        ".damaged/a.jsonl": b"".join(bad),
        "c.csv": f"id,text\n1,{GOOD}\n3,{GOOD}\n5,{GOOD}\n".encode(),
        ".damaged/c.csv": b'id,text\n2,"open\n4,a,b\n',
    }
    assert "a.jsonl, line 4" in caplog.text and "c.csv, line 3" in caplog.text
    (tmp_path / "in/b.jsonl.gz").write_bytes(gzip.compress(good))
    summary = jaxlm.filter_corpus(model, tmp_path / "in", tmp_path / "out", max_perplexity=LIMIT)
    assert (summary.skipped, summary.records["kept"], summary.records["damaged"]) == (2, 9, 6)


def test_nothing_is_replaced_or_mixed(exported, cli, refused):
    run = exported("sentence_lm")
    for name in "in/a.txt", "mine/a.txt":
        Path(name).parent.mkdir()
        Path(name).write_text(f"{GOOD}\n{JUNK}\n")
    Path("link").symlink_to("in")
    limit = f"--max-perplexity={LIMIT}"
    for out in "in", "link":
        assert "is an input" in refused("filter", run, "in", limit, f"--out={out}")
    assert "is in the way" in refused("filter", run, "in", limit, "--out=mine")
    assert "the same output" in refused("filter", run, "in/a.txt", "mine/a.txt", limit, "--out=b")
    assert "the same folder" in refused("filter", run, "in", limit, "--out=b", "--rejected=./b")
    for _ in range(2):
        assert cli("filter", run, "in", limit, "--out=in/kept")[0] == 0
    assert contents("in") == {
        "a.txt": f"{GOOD}\n{JUNK}\n".encode(),
        "kept/a.txt": f"{GOOD}\n".encode(),
    }
    assert "another threshold" in refused("filter", run, "in", "--keep=0.5", "--out=in/kept")
    assert "another model" in refused("filter", exported("awd"), "in", limit, "--out=in/kept")
    Path("in/a.txt").write_text(f"{GOOD}\n" * 2)
    cli("filter", run, "in", limit, "--out=in/kept")
    assert Path("in/kept/a.txt").read_text() == f"{GOOD}\n" * 2


@pytest.fixture
def shards(model, tmp_path):
    """A folder, and what one process makes of it."""
    (tmp_path / "in").mkdir()
    for number in range(40):
        (tmp_path / f"in/{number:02}.jsonl").write_text(json_lines(*sentences(60, number), JUNK))
    jaxlm.filter_corpus(model, tmp_path / "in", tmp_path / "wanted", max_perplexity=LIMIT)
    return tmp_path / "in", contents(tmp_path / "wanted")


def test_local_workers_that_are_killed_and_run_again_give_the_same(shards, exported, tmp_path):
    folder, wanted = shards
    command = [sys.executable, "-m", "jaxlm", "filter", exported("sentence_lm"), folder]
    command += [f"--max-perplexity={LIMIT}", f"--out={tmp_path}/out", "--workers=2"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        while not (tmp_path / "out/03.jsonl").exists():
            assert job.poll() is None
            time.sleep(0.002)
        job.kill()
    assert contents(tmp_path / "out").items() <= wanted.items()
    assert (
        "files were done before"
        in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    )
    assert contents(tmp_path / "out") == wanted


def test_a_dask_cluster_gives_the_same_when_a_worker_is_killed(
    shards, exported, tmp_path, start_cluster
):
    folder, wanted = shards
    address, processes = start_cluster(2)
    command = ["filter", exported("sentence_lm"), folder, f"--max-perplexity={LIMIT}"]
    job = Process(*command, f"--out={tmp_path}/out", f"--scheduler={address}")
    job.wait_for((tmp_path / "out/03.jsonl").exists)
    processes[1].kill()
    job.finish()
    assert contents(tmp_path / "out") == wanted


def test_a_scheduler_with_no_workers_or_that_goes_away_is_reported(
    model, start_cluster, monkeypatch, caplog
):
    address, (scheduler,) = start_cluster(0)
    Path("a.txt").write_text(GOOD)
    monkeypatch.setattr("jaxlm.filtering.workers.POLL_SECONDS", 0.05)
    monkeypatch.setattr("jaxlm.filtering.workers.CONNECT_SECONDS", 2)
    with monkeypatch.context() as patch, pytest.raises(jaxlm.JaxlmError, match="has no workers"):
        patch.setattr("jaxlm.filtering.workers.NO_WORKERS_SECONDS", 0.5)
        jaxlm.filter_corpus(model, "a.txt", "out", keep=1, scheduler=address)
    assert f"start some with `dask worker {address}`. Waiting 0.5 s" in caplog.text
    monkeypatch.setattr("jaxlm.filtering.workers.warn_once", lambda _: scheduler.kill())
    with pytest.raises(jaxlm.JaxlmError, match="has gone away"):
        jaxlm.filter_corpus(model, "a.txt", "out", keep=1, scheduler=address)


def test_workers_share_one_large_file_and_pass_on_their_warnings(model, monkeypatch, caplog):
    padded = [{"text": text, "page": "x" * 40_000} for text in [*sentences(500, 1), JUNK]]
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in padded) + "{\n")
    options = {"max_perplexity": LIMIT, "annotate": True}
    alone = jaxlm.filter_corpus(model, "a.jsonl", "alone", **options)
    caplog.clear()
    monkeypatch.delattr(File, "open")  # The coordinator has no need of it.
    assert jaxlm.filter_corpus(model, "a.jsonl", "shared", workers=2, **options) == alone
    assert contents("shared") == contents("alone")
    assert len(list(Path("shared/.jaxlm-filter/scores").iterdir())) == 2
    assert caplog.text.count("a.jsonl, line 502: not JSON") == 1
