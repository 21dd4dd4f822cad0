"""A job's result is never stale, lost or miscounted, and a file comes out as it was written."""

import datetime
import errno
import gzip
import json
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxlm
from jaxlm.filtering.job import Job
from jaxlm.filtering.judging import Judge

GOOD = "the cat sees it"
JUNK = "zq xv kjw"
TEXTS = [GOOD, JUNK] * 3


def fail_after_scoring_one_file(model):
    Path("in").mkdir()
    Path("in/a.txt").write_text(f"{GOOD}\n{JUNK}\n")
    Path("in/b.txt.gz").write_bytes(gzip.compress(b"cut short\n")[:-9])
    with pytest.raises(jaxlm.UsageError, match="cut short"):
        jaxlm.filter_corpus(model, "in", "out", keep=0.5)
    Path("in/b.txt.gz").unlink()


def test_saved_scores_are_not_used_for_a_changed_file(model):
    fail_after_scoring_one_file(model)
    Path("in/a.txt").write_text(f"{JUNK}\n{GOOD}\n")
    jaxlm.filter_corpus(model, "in", "out", keep=0.5)
    assert Path("out/a.txt").read_text() == f"{GOOD}\n"


def test_saved_scores_are_used_only_by_the_model_that_made_them(model, exported, monkeypatch):
    fail_after_scoring_one_file(model)
    other = jaxlm.load(exported("awd"))
    found = jaxlm.filter_corpus(other, "in", "out", keep=0.5)
    assert found.deciles == jaxlm.filter_corpus(other, "in", "fresh", keep=0.5).deciles
    Path("out/a.txt").unlink()
    monkeypatch.setattr(type(other), "iter_scores", None)
    assert jaxlm.filter_corpus(other, "in", "out", keep=0.5).deciles == found.deciles


@pytest.mark.parametrize("out", ["out", "memory://second-job"])
def test_a_second_job_on_one_folder_is_refused(out, model, monkeypatch):
    Path("a.txt").write_text(f"{GOOD}\n{JUNK}\n")
    run = Job.run

    def with_a_rival(job, workers):
        monkeypatch.setattr(Job, "run", run)
        with pytest.raises(jaxlm.UsageError, match="is in use by another job"):
            jaxlm.filter_corpus(model, "a.txt", out, keep=1)
        return run(job, workers)

    monkeypatch.setattr(Job, "run", with_a_rival)
    assert jaxlm.filter_corpus(model, "a.txt", out, keep=0.5).records["kept"] == 1


def test_a_full_disk_is_blamed_on_the_output_folder(exported, cli, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = exported("sentence_lm")
    Path("a.txt").write_text(f"{GOOD}\n")
    monkeypatch.setattr("os.fsync", full)
    code, _, log = cli("filter", run, "a.txt", "--keep=1", "--out=kept")
    assert code == 1 and log.startswith("Error: kept: No space left")


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.csv"])
def test_a_record_over_the_limit_is_counted_once(name, model):
    form = {"a.txt": "{}\n", "a.jsonl": '{{"text": "{}"}}\n', "a.csv": "1,{}\n"}[name]
    top = "id,text\n" if name == "a.csv" else ""
    huge = form.format("word " * 4_100_000)
    Path(name).write_text(top + form.format(GOOD) + huge + form.format(JUNK))
    summary = jaxlm.filter_corpus(model, name, "out", keep=0.5)
    assert summary.records == {"in": 3, "kept": 1, "rejected": 1, "damaged": 1, "empty": 0}
    assert Path("out/.damaged", name).read_text() == top + huge


@pytest.mark.parametrize("rule", ["--keep=0.5", "--annotate"])
def test_a_file_with_nothing_but_damage_fails_every_time(rule, exported, refused):
    Path("a.jsonl").write_text('{"text": "cut\n\n{"text": "short\n')
    for _ in range(2):
        message = refused("filter", exported("sentence_lm"), "a.jsonl", rule, "--out=out")
        assert "a.jsonl, line 1: not JSON" in message


def test_a_compressed_output_does_not_depend_on_the_time(model, monkeypatch):
    Path("a.txt.gz").write_bytes(gzip.compress(f"{GOOD}\n".encode()))
    jaxlm.filter_corpus(model, "a.txt.gz", "first", keep=1)
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    jaxlm.filter_corpus(model, "a.txt.gz", "second", keep=1)
    assert Path("first/a.txt.gz").read_bytes() == Path("second/a.txt.gz").read_bytes()


@pytest.mark.parametrize("codec", ["none", "gzip", "brotli", "lz4", "zstd"])
def test_parquet_keeps_its_codec_and_its_kinds_of_column(codec, model):
    times = [datetime.datetime(2020, 1, day) for day in range(1, 7)]
    views = pa.array(TEXTS, pa.string_view())
    table = pa.table({"text": views, "at": times, "in": pa.StructArray.from_arrays([views], "a")})
    name = "a.parquet.gz"
    pq.write_table(table, name, compression=codec, use_deprecated_int96_timestamps=True)
    jaxlm.filter_corpus(model, name, "out", keep=0.5)
    given, kept = pq.ParquetFile(name), pq.ParquetFile(f"out/{name}")
    assert kept.read().to_pylist() == table.to_pylist()[::2]
    assert kept.schema_arrow == given.schema_arrow and kept.schema == given.schema
    assert len({one.metadata.row_group(0).column(0).compression for one in (given, kept)}) == 1


@pytest.mark.parametrize("index", [pd.RangeIndex(100, 106, name="doc"), pd.RangeIndex(5, 17, 2)])
def test_parquet_keeps_a_pandas_index(index, model):
    frame = pd.DataFrame({"text": TEXTS}, index)
    frame.to_parquet("a.parquet")
    jaxlm.filter_corpus(model, "a.parquet", "out", keep=0.5)
    pd.testing.assert_frame_equal(pd.read_parquet("out/a.parquet"), frame[::2])


def test_a_json_array_stays_one(model):
    Path("a.json").write_text(json.dumps([{"text": text} for text in TEXTS], indent=1))
    jaxlm.filter_corpus(model, "a.json", "out", keep=0.5)
    assert json.loads(Path("out/a.json").read_text()) == [{"text": GOOD}] * 3


@pytest.mark.parametrize(("note", "message"), [("", "is not there for a worker"), ("{}", "in use")])
def test_a_worker_writes_only_to_the_folder_that_its_job_took(note, message, model, monkeypatch):
    judge = Judge.__call__

    def losing_the_folder(*arguments):
        Path("out/.jaxlm-filter/job.json").write_text(note)
        return judge(*arguments)

    Path("a.txt").write_text(f"{GOOD}\n")
    monkeypatch.setattr(Judge, "__call__", losing_the_folder)
    with pytest.raises(jaxlm.UsageError, match=f"a.txt was not filtered: out .*{message}"):
        jaxlm.filter_corpus(model, "a.txt", "out", annotate=True)
    assert not Path("out/a.txt").exists()
