"""What is named and not given as a file. A server on loopback stands in for each host."""

import functools
import hashlib
import http.server
import shutil
import socket
import sys
import tarfile
import threading
from pathlib import Path

import pytest

import jaxlm
from jaxlm.downloads import hub_folder
from jaxlm.runs import importing
from jaxlm.runs.setup import Setup
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import start_folder
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.tokenizers.subwords import HuggingFace
from tests.helpers import ROOT, TASKS, assert_close, tiny, tiny_flags
from tests.teachers import write_tokenizer


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def address(tmp_path, monkeypatch):
    """Of a server of the test's own folder."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def dead_address(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize("name", ["fastai:wt103", "fastai:wt103-bwd"])
def test_fastais_model_is_fetched_checked_and_kept(
    name, address, dead_address, corpus, tmp_path, monkeypatch, refused
):
    monkeypatch.setenv("JAXLM_CACHE", str(tmp_path / "cache"))
    file, flags = (
        importing.FASTAI_MODELS[name][0],
        tiny_flags("classifier", corpus, train__init_from=name),
    )
    shutil.unpack_archive(ROOT / "tests/fixtures/fastai.zip", tmp_path / "inner")
    with tarfile.open(file, "w:gz") as archive:
        archive.add("inner", Path(file).stem)
    content = Path(file).read_bytes()
    monkeypatch.setattr(importing, "FASTAI_ADDRESS", f"{dead_address}/")
    assert "connect to the network" in refused("train", *flags)
    monkeypatch.setattr(importing, "FASTAI_ADDRESS", f"{address}/")
    assert "is not the published file" in refused("train", *flags)
    assert (
        "did you mean" in refused("train", *flags, "--config.train.init_from=fastai:wt13").lower()
    )
    monkeypatch.setitem(
        importing.FASTAI_MODELS, name, (file, len(content), hashlib.md5(content).hexdigest())
    )
    config = jaxlm.get_config(
        "classifier", {"data.dir": corpus / "labelled", "train.init_from": name}
    )
    assert Setup(config).config.data.backwards == name.endswith("bwd")
    Path(file).unlink()
    learnt, _ = Checkpoints(start_folder(name)).best()
    assert_close(Setup(config).plan().initial_params()["layer_0"], learnt["layer_0"])


def test_the_hub_gives_one_line_when_it_cannot_serve(
    address, dead_address, corpus, tmp_path, monkeypatch, refused
):
    hub = pytest.importorskip("huggingface_hub")
    fetch, flags = (
        hub.snapshot_download,
        tiny_flags("awd", corpus, data__tokenizer="nobody/nothing"),
    )
    for endpoint, advice in (
        (address, "check its spelling"),
        (dead_address, "connect to the network"),
    ):
        monkeypatch.setattr(
            hub,
            "snapshot_download",
            functools.partial(fetch, endpoint=endpoint, cache_dir=tmp_path),
        )
        assert advice in refused("train", *flags)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert 'pip install ".[hub]"' in refused("train", *flags)
    Path("broken.json").write_text("{}")
    assert "broken.json cannot be read" in refused(
        "train", *flags, "--config.data.tokenizer=broken.json"
    )


def test_a_hugging_face_tokenizer_neither_truncates_nor_frames(tmp_path):
    tokenizer = HuggingFace(write_tokenizer(tmp_path / "tokenizer.json"))
    tokens = tokenizer("The cats see 7 <unk> dog")
    assert tokens == ["the", "cat", "##s", "s", "##e", "##e", "<unk>", "<unk>", "dog"]
    assert tokenizer.decode(tokens[:6]) == "the cats see"


@pytest.mark.parametrize("task", TASKS)
def test_every_task_takes_a_hugging_face_tokenizer_and_keeps_it(task, corpus, tmp_path):
    file = write_tokenizer(tmp_path / "mine.json")
    Setup(tiny(task, corpus, data__tokenizer=str(file))).plan().save(tmp_path)
    file.unlink()
    assert TextProcessor.load(tmp_path, "huggingface").tokenizer("CAFÉ") == [
        "c",
        "##a",
        "##f",
        "##e",
    ]


def test_offline_a_teacher_that_is_partly_cached_is_said_to_need_the_network(tmp_path, monkeypatch):
    from huggingface_hub import constants

    model = tmp_path / "models--owner--model"
    for name, text in {"refs/main": "a" * 40, f"snapshots/{'a' * 40}/tokenizer.json": "{}"}.items():
        (model / name).parent.mkdir(parents=True)
        (model / name).write_text(text)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert hub_folder("data.tokenizer", "owner/model", ["tokenizer.json"]).name == "a" * 40
    with pytest.raises(jaxlm.UsageError, match="connect to the network"):
        hub_folder("train.teacher", "owner/model", ["config.json", "tokenizer.json"])
