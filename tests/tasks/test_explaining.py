"""A classifier's reasons, and sharing its export."""

import csv
import hashlib
import http.server
import io
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import jaxlm
from jaxlm.errors import Place
from jaxlm.inference.classifier.explaining import word_effects
from jaxlm.runs.exporting.model_card import model_card
from jaxlm.text.records.reader import Record


def test_a_words_effect_is_what_deleting_it_costs_in_a_run_and_its_export(trained, exported):
    for folder in trained("classifier"), exported("classifier"):
        model = jaxlm.load(folder)
        found = model.explain("the <b>cat hears it")
        assert found.raised_by[0] == "hears"
        without = model.classify("the <b>cat it").probabilities[found.label]
        effect = special.logit(found.probability) - special.logit(without)
        assert dict(found.words)["hears"] == pytest.approx(effect, rel=1e-3)
        assert "&lt;b&gt;cat" in found._repr_html_()
        assert model.explain([""])[0].words == ()


def test_a_long_texts_few_words_that_matter_are_found_in_few_passes():
    words = ["and"] * 20_000
    words[12_345], words[77] = "good", "bad"
    passes = []

    def log_odds(records):
        passes.extend(records)
        return np.array([2 * ("good" in r.fields[1]) - ("bad" in r.fields[1]) for r in records])

    found = word_effects(
        Record(Place("a"), (("ready", "tokens"), " ".join(words) + " 好的")), log_odds
    )
    assert [item for item in found if item[1]] == [("bad", -1), ("good", 2)]
    assert [word for word, _ in found] == ["ready", "tokens", *words, "好", "的"]
    assert len(passes) < 300


def test_no_word_that_matters_in_a_long_text_is_given_an_effect_of_zero():
    def log_odds(records):
        return np.array([float(record.fields[0].count("good")) for record in records])

    found = word_effects(Record(Place("a"), ("good " * 1000,)), log_odds)
    assert [effect for _, effect in found] == [1.0] * 1000


def test_the_command_adds_the_words_and_they_stay_text(exported, cli):
    model = exported("classifier")
    assert (
        cli("classify", model, "--explain", stdin="a cat sees it\n")[1].split("\t")[2][:4] == "sees"
    )
    Path("new.csv").write_text("id,text\n1,=hears\n")
    (row,) = csv.DictReader(io.StringIO(cli("classify", model, "new.csv", "--explain")[1]))
    assert (row["text"], row["raised_by"] + row["lowered_by"]) == ("=hears", "'=hears")
    assert (
        json.loads(cli("classify", model, "new.csv", "--explain", "--json")[1])["words"][0][0]
        == "=hears"
    )


def test_a_model_card_has_the_figures_and_its_labels_stay_text(exported):
    card = (exported("classifier") / "README.md").read_text()
    assert "| test | accuracy | " in card and '    "Hears"' in card
    assert '\n    "a\\n# <b>"\n' in model_card("classifier", {}, ["a\n# <b>"])


class Hub(http.server.BaseHTTPRequestHandler):
    """Answers as the Hub does for the files of `server.folder`."""

    def do_GET(self):
        files = {path.name: path.read_bytes() for path in self.server.folder.iterdir()}
        if "/resolve/" in self.path:
            self.server.fetched.add(name := self.path.rpartition("/")[2])
            content = files[name]
        elif "/tree/" in self.path:
            listed = [
                {
                    "type": "file",
                    "path": name,
                    "size": len(file),
                    "oid": hashlib.sha1(file).hexdigest(),
                }
                for name, file in files.items()
            ]
            content = json.dumps(listed).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            content = json.dumps(
                {"id": "me/topics", "sha": "a" * 40, "siblings": siblings}
            ).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET


def test_an_export_opens_by_name_with_another_card_and_no_other_file(exported, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder = shutil.copytree(exported("classifier"), tmp_path / "served")
        server.fetched = set()
        for name in "README.md", "config.json", "code.py":
            (server.folder / name).write_text("mine")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings = {name: value for name, value in os.environ.items() if "HF_" not in name}
        settings |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "no_proxy": "127.0.0.1",
        }
        settings |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-m", "jaxlm", "classify", "hf://me/topics"]
        printed = subprocess.check_output(command, input=b"a cat sees it\n", env=settings)
        server.shutdown()
    assert printed.startswith(b"Sees\t")
    assert "model.onnx" in server.fetched and not server.fetched & {"code.py", "config.json"}
