import json
import random
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.config.loading import shipped_configs
from jaxlm.config.settings import DataSettings
from jaxlm.ops.dropout import dropout_mask, zoneout_mask
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.text.datasets.splits import load_splits
from jaxlm.text.records import decoding
from jaxlm.text.records.sources import Source
from jaxlm.text.records.streams import File

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the public corpora are not beside the checkout"
)

_SMALL = {
    "model.embedding_size": 8,
    "model.hidden_size": 12,
    "train.epochs": 2,
    "train.log_every": 4,
}
_SMALL |= {"train.batch_size": 6, "train.valid_batch_size": 3, "optim.learning_rate": 0.05}
_SMALL |= {"model.alpha": 0.05, "model.beta": 0.02}
# Every shipped config needs an entry here: the tests of killing and of several devices run for them
# all.
TINY = {
    "awd": _SMALL | {"train.bptt": 10, "optim.warmup": 0.3, "train.follow_corpus": False},
    "sentence_lm": _SMALL | {"train.follow_corpus": False},
}
TINY["cbow"] = {
    "model.embedding_size": 8,
    "model.window": 2,
    "data.subsample": 0.05,
    "train.row_length": 8,
}
TINY["cbow"] |= {
    "train.epochs": 2,
    "train.log_every": 4,
    "train.batch_size": 6,
    "train.epoch_steps": 1,
}
TINY["cbow"] |= {"train.max_repeats": 8, "model.input_std": 0.3}
TINY["seq2seq"] = {
    "model.source_embedding_size": 6,
    "model.embedding_size": 8,
    "model.attention_size": 5,
}
TINY["seq2seq"] |= {"model.encoder_units": "12", "model.decoder_units": "10", "decode.beam": 2}
TINY["seq2seq"] |= {
    "train.epochs": 2,
    "train.log_every": 4,
    "train.batch_size": 6,
    "optim.learning_rate": 0.02,
}
TINY["seq2seq"] |= {"data.source": "src", "data.target": "txt"}
TINY["classifier"] = _SMALL | {
    "model.layers": 1,
    "model.head_units": "5",
    "train.bptt": 4,
    "model.positions": 7,
}
TINY["classifier"] |= {
    "data.tokenizer": "whitespace",
    "lm.epochs": 1,
    "lm.batch_size": 6,
    "lm.bptt": 20,
}
TINY["classifier"] |= {
    "train.batch_size": 10,
    "train.valid_batch_size": 30,
    "optim.learning_rate": 0.02,
}
TINY["classifier"] |= {
    "model.batch_norm": True,
    "model.embedding_dropout": 0.05,
    "optim.weight_decay": 0.1,
}
TINY["classifier"] |= {
    "train.epoch_steps": 1,
    "model.rare_dropout": 0.3,
    "train.round_sizes": False,
}
# For tests that need a compilation of their own and are not about regularisation: these take far
# less time.
PLAIN_CLASSIFIER = {"model.drop_mult": 0.0, "model.batch_norm": False, "model.head_units": ""}
PLAIN_CLASSIFIER |= {"lm.drop_mult": 0.0, "model.alpha": 0.0, "model.beta": 0.0}
PLAIN_LM = {
    f"model.{name}_dropout": 0.0
    for name in ("embedding", "input", "weight", "hidden", "output", "context")
}
PLAIN_LM |= {"model.alpha": 0.0, "model.beta": 0.0}
# With `many_words`, a step of the sentence model then sees under a third of the vocabulary.
SAMPLED = {"train__sampled_words": 4, "model__adaptive_cutoffs": "20,100", "model__layers": 1}
SAMPLED |= {"train__join_lines": True, "train__max_length": 6, "train__validate_every": 25}
TASKS = list(shipped_configs())
LANGUAGE_MODELS = ["awd", "sentence_lm"]


def sentences(count, seed, nouns=("cat", "dog", "bird", "café", "fox", "horse")):
    """From a small grammar, with four or seven words."""
    pick = random.Random(seed).choice
    clauses = (
        (pick(["the", "a"]), pick(nouns), pick(["sees", "likes", "hears"])) for _ in range(count)
    )
    return [" ".join([*c, *pick([["it"], ["the", "big", pick(nouns), "now"]])]) for c in clauses]


def many_words(corpus):
    """The keys for a text with about 300 different words."""
    return {"data__dir": None, "data__train": corpus / "many" / "words.txt"}


def as_source(line):
    """Another language: the same words, spelt backwards."""
    return " ".join(word[::-1] for word in line.split())


def write_corpus(folder, **options):
    """The folder `pairs` has the same lines again, with their sources, and `labelled` has them with
    their verbs.

    Most of the training pairs are long, so that one batch shape serves them all and the step
    compiles once.
    """
    for inner in ("pairs", "labelled", "many"):
        (folder / inner).mkdir(parents=True, exist_ok=True)
    chance = random.Random(0)
    drawn = (chance.choices(range(300), k=chance.randrange(12)) for _ in range(250))
    many = (" ".join(f"w{number}" for number in line) + "\n" for line in drawn)
    (folder / "many" / "words.txt").write_text("".join(many))
    for seed, (split, count) in enumerate({"train": 150, "valid": 30, "test": 30}.items()):
        lines = sentences(count, seed, **options)
        pairs = [
            line
            for i, line in enumerate(sentences(220, 0, **options))
            if i < 40 or len(line.split()) > 4
        ]
        pairs = pairs if split == "train" else lines
        files = {
            f"{split}.txt": lines,
            f"pairs/{split}.txt": pairs,
            f"pairs/{split}.src": map(as_source, pairs),
        }
        files[f"labelled/{split}.csv"] = [
            "text,label",
            *(f"{line},{line.split()[2].title()}" for line in lines),
        ]
        for name, some in files.items():
            (folder / name).write_text("\n".join(some) + "\n", encoding="utf-8")
    return folder


def _settings(name, corpus, overrides):
    corpus = corpus and corpus / {"seq2seq": "pairs", "classifier": "labelled"}.get(name, "")
    keys = (
        TINY[name]
        | {"data.dir": corpus}
        | {key.replace("__", "."): value for key, value in overrides.items()}
    )
    return {key: value for key, value in keys.items() if value is not ...}


def tiny(name, corpus, **overrides):
    """A tiny config. Overrides are written as `train__epochs=3`, and `...` leaves a key unset."""
    return jaxlm.get_config(name, _settings(name, corpus, overrides))


def tiny_flags(name, corpus, **overrides):
    return [
        f"--config={name}",
        *(f"--config.{k}={v}" for k, v in _settings(name, corpus, overrides).items()),
    ]


def lines_written(run):
    return (
        (run / "metrics.jsonl").read_bytes().count(b"\n") if (run / "metrics.jsonl").exists() else 0
    )


def metrics(run, split=None):
    """metrics.jsonl, times aside."""
    records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    timeless = ({k: v for k, v in record.items() if "second" not in k} for record in records)
    return [record for record in timeless if split in (None, record["split"])]


def curve(run, split=None):
    return [record["loss"] for record in metrics(run, split)]


def last_arrays(run):
    """Every array of the newest checkpoint."""
    checkpoints = Checkpoints(run)
    items = [
        path.name
        for path in (checkpoints.folder / checkpoints.names()[0]).iterdir()
        if path.is_dir()
    ]
    return {item: checkpoints._read(checkpoints.names()[0], item) for item in items}


def assert_same_run(a, b):
    assert metrics(a) == metrics(b)
    jax.tree.map(np.testing.assert_array_equal, last_arrays(a), last_arrays(b))


def assert_close(actual, wanted, tolerance=1e-5):
    def check(a, b):
        if isinstance(a, str):
            assert a == b
        else:
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    jax.tree.map(check, actual, wanted)


def data_config(**keys):
    return DataSettings.of(
        jaxlm.get_config(
            "awd",
            {
                f"data.{key}": value
                for key, value in {"min_count": 1, "tokenizer": "whitespace", **keys}.items()
            },
        )
    )


def records(given, **keys):
    return list(Source(given, data_config(**keys)).records())


def texts(given, **keys):
    return [" ".join(record.fields) for record in records(given, **keys)]


def corpus_of(given, **keys):
    return load_splits(data_config(train=given, valid=given, **keys))[1]["train"]


def tokens_of(corpus):
    return [corpus.vocabulary.tokens[i] for i in corpus.take(np.arange(1, corpus.size + 1))]


def masks_for(settings, params, noise, time, strength=1.0):
    """The masks that the encoder draws from `noise`, for the reference and for PyTorch."""
    *in_order, for_context = noise.split(3 + 3 * settings.layers + settings.projection)
    draws = iter(in_order)
    vocab = len(params["embedding"])

    def by_row(width, rate):
        shape = (width,) if settings.lock_masks else (time, width)
        return np.stack(
            [dropout_mask(key, shape, strength * rate) for key in next(draws).row_keys()], axis=-2
        )

    masks = {
        "embedding": dropout_mask(next(draws).key, (vocab,), strength * settings.embedding_dropout)[
            :, None
        ]
    }
    for depth in range(settings.layers):
        if depth:
            masks[f"hidden_{depth}"] = by_row(settings.hidden_size, settings.hidden_dropout)
        else:
            masks["input"] = by_row(settings.embedding_size, settings.input_dropout)
        layer, draw, _ = params[f"layer_{depth}"], next(draws), next(draws)
        if settings.cell == "qrnn":
            draw, zoneout = draw.split(2)
            masks[f"zoneout_{depth}"] = zoneout_mask(
                zoneout.row_keys(), time, len(layer["bias"]) // 3, settings.zoneout
            )
        shape = layer["weight" if settings.cell == "qrnn" else "hidden_weight"].shape
        masks[f"weight_{depth}"] = dropout_mask(draw.key, shape, strength * settings.weight_dropout)
    if settings.projection:
        masks["hidden_last"] = by_row(settings.hidden_size, settings.hidden_dropout)
    if settings.context_dropout:
        row_keys = for_context.row_keys()
        rows = [dropout_mask(key, (time, 1), settings.context_dropout) for key in row_keys]
        masks["context"] = np.stack(rows, axis=1)
    masks["output"] = by_row(settings.embedding_size, settings.output_dropout)
    return {name: np.array(mask) for name, mask in masks.items()}


def edit_saved_file(run, name, old, new):
    """As the manual says to, it also deletes the file's checksum."""
    (run / name).write_text((run / name).read_text("utf-8").replace(old, new), "utf-8")
    config = json.loads((run / "config.json").read_bytes())
    del config["files"][name]
    (run / "config.json").write_text(json.dumps(config))


def read_in_chunks(patch, size):
    """Has files read so many bytes at a time, and checks that they then are."""
    patch.setattr(decoding, "CHUNK_BYTES", size)
    file = File(Path("lines.txt"), copy=b"a\n" * 4 * size)
    assert len(list(decoding.text_chunks(file, "utf-8"))) > 2
