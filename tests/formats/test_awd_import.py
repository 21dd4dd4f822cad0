"""Language models saved by the real fastai, and in awd-lstm-lm's form."""

import difflib
import os
import pickle
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

import jaxlm
from jaxlm.formats.pickles import Inert, read_pickle
from jaxlm.text.tokenizers.rules import Ulmfit
from tests.helpers import SHARED, assert_close, needs_shared, texts
from tests.reference import awd as reference

WORDS = ["the", "cat", "sees", "café", "a", "it"]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def steps(run, ids):
    model, rows = jaxlm.load(run), []
    state = model.initial_state(1)
    for token in ids:
        log_probs, state = model.step(state, [token])
        rows.append(log_probs[0])
    return np.array(rows)


def fastai_model(torch, folder, **settings):
    text = pytest.importorskip("fastai.text.all")
    words = text.make_vocab(Counter(WORDS), min_freq=1)
    config = text.awd_lstm_lm_config | {"emb_sz": 6, "n_hid": 10} | settings
    model = text.get_language_model(text.AWD_LSTM, len(words), config=config)
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.6)
    model(torch.tensor([[2, 9]]))  # In training, which leaves a dropped copy of each hidden matrix.
    model.eval().reset()
    text.save_pickle(folder / "itos.pkl", text.L(words) if settings else words)
    return text, model, words


@pytest.mark.parametrize("form", ["fastai 2", "untied", "fastai 1"])
def test_fastais_model_gives_the_same_log_probabilities(form, torch, tmp_path, cli):
    untied = {"tie_weights": False, "out_bias": False} if form == "untied" else {}
    text, model, words = fastai_model(torch, tmp_path, **untied)
    if form == "fastai 1":  # It saved the dropped copy too, in PyTorch's old format.
        stale = {
            f"0.rnns.{i}.module.weight_hh_l0": 0 * rnn.weight_hh_l0_raw
            for i, rnn in enumerate(model[0].rnns)
        }
        torch.save(
            {**model.state_dict(), **stale},
            tmp_path / "lm.pth",
            _use_new_zipfile_serialization=False,
        )
    else:
        text.save_model(
            tmp_path / "lm.pth", model, text.Adam(model.parameters(), 0.1), with_opt=not untied
        )
    assert cli("import", "lm.pth", "run") == (0, "run\n", "")
    ids = [words.index(word) for word in ["xxbos", "xxmaj", "the", "café", "xxunk", "it", "xxbos"]]
    wanted = model(torch.tensor([ids]))[0][0].log_softmax(1).detach().numpy()
    np.testing.assert_allclose(steps("run", ids), wanted, atol=1e-4)
    line = jaxlm.load("run").score("The café likes it")
    assert_close(line.log_prob - line.spelling, wanted[range(6), ids[1:]].sum(), 1e-4)


def test_an_imported_model_starts_a_classifier_with_its_rows(torch, corpus, tmp_path, refused):
    _, model, words = fastai_model(torch, tmp_path, n_layers=1)
    torch.save(model.state_dict(), tmp_path / "lm.pth")
    jaxlm.import_run(tmp_path, tmp_path / "lm")
    assert "imported model has no text" in refused("eval", "lm")
    frozen = {"lm.epochs": 0, "train.max_steps": 1, "train.rate_ratio": 1e9}
    keys = {"data.dir": corpus / "labelled", "train.init_from": tmp_path / "lm"}
    jaxlm.train(jaxlm.get_config("classifier", keys | frozen), tmp_path / "run")
    ours, theirs = jaxlm.load(tmp_path / "run"), model[0].encoder.weight.detach().numpy()
    for word, spelt in [("café", "café"), ("<eos>", "xxbos"), ("<unk>", "xxunk")]:
        assert_close(
            ours.params["embedding"][ours._processor.vocabulary.tokens.index(word)],
            theirs[words.index(spelt)],
        )
    assert_close(
        ours.params["embedding"][ours._processor.vocabulary.tokens.index("dog")],
        theirs.mean(axis=0),
    )
    assert ours.config.data.tokenizer == "fastai"


def whole_objects(torch, cell, folder, splits):
    """Modules nested and named as awd-lstm-lm's are, pickled whole with their optimizer, beside a
    corpus object.
    """
    nn, words = torch.nn, [*WORDS, "<eos>", "<unk>"]
    model, criterion, params = nn.Module(), nn.Module(), {}
    model.encoder, model.decoder, model.rnns = nn.Embedding(8, 4), nn.Linear(4, 8), nn.ModuleList()
    model.decoder.weight = model.encoder.weight
    for depth, (inputs, units) in enumerate([(4, 5), (5, 4)]):
        wrapper = layer = nn.Module()
        if cell == "qrnn":
            layer, wrapper.module = nn.Module(), nn.Linear(inputs * (2 - depth), 3 * units)
            layer.linear, names = wrapper, {"weight": "weight", "bias": "bias"}
        else:
            wrapper.module = getattr(nn, cell.upper())(inputs, units)
            names = {
                "hidden_weight": "weight_hh_l0",
                "input_weight": "weight_ih_l0",
                "bias": "bias_ih_l0",
            }
            names["hidden_bias"] = "bias_hh_l0"
        params[f"layer_{depth}"] = ours = {
            k: getattr(wrapper.module, v).detach().numpy() for k, v in names.items()
        }
        ours["bias"] = ours["bias"] + (ours["hidden_bias"] if cell == "lstm" else 0)
        dropped = next(iter(names.values()))
        wrapper.module.register_parameter(f"{dropped}_raw", wrapper.module._parameters.pop(dropped))
        wrapper.module.__dict__ |= {"flatten_parameters": wrapper.eval, dropped: torch.zeros(1)}
        model.rnns.append(layer)
    criterion.splits, criterion.stats = [0, *splits, 10**8], defaultdict(list, {0: [1]})
    params |= {
        "embedding": model.encoder.weight.detach().numpy(),
        "softmax_bias": model.decoder.bias.detach().numpy(),
    }
    if splits:
        criterion.tail_vectors, criterion.tail_bias = (
            nn.Parameter(torch.randn(2, 4)),
            nn.Parameter(torch.randn(2)),
        )
        params["cluster_weight"] = criterion.tail_vectors.detach().numpy()[[-1, -2]]
        params["cluster_bias"] = criterion.tail_bias.detach().numpy()[[-1, -2]]
    corpus = SimpleNamespace(
        dictionary=SimpleNamespace(idx2word=words, counter=Counter([1])), train=torch.arange(9)
    )
    saved = {
        "PTB.pt": [model, criterion, torch.optim.ASGD(model.parameters())],
        "corpus.1f.data": corpus,
    }
    for name, content in saved.items():
        torch.save(content, folder / name, _use_new_zipfile_serialization=cell == "gru")
    return params


@pytest.mark.parametrize(("cell", "splits"), [("lstm", ()), ("gru", ()), ("qrnn", (3, 5))])
def test_whole_pickled_models_match_the_reference(cell, splits, torch, tmp_path):
    params, ids = whole_objects(torch, cell, tmp_path, splits), [6, 0, 3, 7, 5]
    jaxlm.import_run(tmp_path / "PTB.pt", tmp_path / "run")
    model = jaxlm.load(tmp_path / "run")
    outputs, _ = reference.encode_row(
        params, model.config.model, ids, model.module.initial_state(1), None, 0
    )
    assert_close(
        steps(tmp_path / "run", ids),
        np.array([reference.next_log_probs(params, h, splits) for h in outputs]),
    )
    assert (model.end_id, model.encode("the café zebra")) == (6, [0, 3, 7])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("protocol", range(6))
def test_nothing_that_a_pickle_names_is_run(protocol, tmp_path):
    found = read_pickle("trap", pickle.dumps([Trap()], protocol))
    assert isinstance(found[0], Inert) and not (tmp_path / "sprung").exists()


def test_a_wrong_or_damaged_file_gets_one_line_and_leaves_nothing(torch, tmp_path, refused):
    whole_objects(torch, "lstm", tmp_path, ())
    (tmp_path / "short.txt").write_text("a\n<eos>\n")
    (tmp_path / "trap.pt").write_bytes(pickle.dumps(Trap()))
    assert "has 2 words" in refused("import", "PTB.pt", "run", "--vocabulary=short.txt")
    assert "no word list" in refused("import", "PTB.pt", "run", "--vocabulary=trap.pt")
    assert "holds no AWD-LSTM" in refused("import", "trap.pt", "run")
    content = (tmp_path / "PTB.pt").read_bytes()
    for size in range(10, len(content), len(content) // 40):
        (tmp_path / "cut.pt").write_bytes(content[:size])
        assert "cut short" in refused("import", "cut.pt", "run")
    (tmp_path / "corpus.1f.data").unlink()
    assert "--vocabulary" in refused("import", "PTB.pt", "run")
    assert not (tmp_path / "run").exists() and not (tmp_path / "sprung").exists()


@needs_shared
def test_our_tokens_are_nearly_all_fastais():
    fastai = pytest.importorskip("fastai.text.core")
    reviews = texts(SHARED / "imdb/texts.csv.gz")[:40]
    theirs = list(map(list, fastai.TokenizeWithRules(fastai.SpacyTokenizer())(reviews)))
    equal = 0
    for review, tokens in zip(reviews, theirs, strict=True):
        matcher = difflib.SequenceMatcher(None, tokens, Ulmfit()(review), autojunk=False)
        equal += sum(block.size for block in matcher.get_matching_blocks())
    assert equal / sum(map(len, theirs)) > 0.97
