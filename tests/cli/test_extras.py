"""The base install works without the extras, and a feature that needs one says which."""

import ast
import sys
from pathlib import Path

import pytest

import jaxlm
from tests.helpers import ROOT, tiny_flags

OPTIONAL = ("gensim", "huggingface_hub", "tensorflow_datasets", "tokenizers")


@pytest.fixture
def base_install(monkeypatch):
    for module in OPTIONAL:
        monkeypatch.setitem(sys.modules, module, None)


def test_no_module_needs_an_extra_to_be_imported():
    for path in (ROOT / "jaxlm").rglob("*.py"):
        for node in ast.parse(path.read_bytes()).body:
            names = [node.module] if isinstance(node, ast.ImportFrom) else []
            names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            assert not {name.partition(".")[0] for name in names} & set(OPTIONAL), path


def test_data_that_needs_an_extra_names_it(base_install, corpus, refused):
    assert '".[tfds]"' in refused("train", "--config=awd", "--config.data.train=tfds:trec:train")
    Path("tokenizer.json").write_text("{}")
    assert '".[hub]"' in refused(
        "train", *tiny_flags("awd", corpus, data__tokenizer="tokenizer.json")
    )


def test_vectors_for_gensim_name_their_extra(base_install, trained):
    with pytest.raises(jaxlm.UsageError, match=r"\.\[gensim\]"):
        jaxlm.load(trained("cbow")).to_gensim()
