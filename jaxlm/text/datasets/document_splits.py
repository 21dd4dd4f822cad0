"""From the `data.*` keys to a classifier's splits, and the text for its language model."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place, UsageError
from jaxlm.text.corpus.codec import Codec, read_part
from jaxlm.text.corpus.ids import Corpus, Part
from jaxlm.text.datasets.builtin import builtin_labelled
from jaxlm.text.datasets.documents import (
    Documents,
    Row,
    Texts,
    distinct_cells,
    hold_out,
    is_labelled,
    parsed,
    read_cells,
    text_keys,
    with_columns,
)
from jaxlm.text.datasets.labels import Labels
from jaxlm.text.datasets.splits import describe_splits, find_sources, make_vocabulary
from jaxlm.text.readers.columns import ANY_LABEL, NoLabels
from jaxlm.text.readers.kinds import TABLES, kind_of
from jaxlm.text.readers.sources import Source
from jaxlm.text.tokenizers.table import make_tokenizer


class DocumentSplits(NamedTuple):
    codec: Codec
    labels: Labels
    documents: dict[str, Documents]
    text: Corpus  # What a language model may learn from: the training texts, with or without labels.
    notes: list[str]


def load_documents(
    data: DataSettings, earlier: Codec | None, keep_vocabulary: bool, stored: Labels | None = None
) -> DocumentSplits:
    """`earlier` gives the tokenizer. Its words need only occur once to enter a new vocabulary.

    `stored` is the run's own reading of its labels, if it has been started.
    """
    sources = find_sources(with_columns(data, (), [data.label_column or ANY_LABEL]), builtin=builtin_labelled)
    texts = {split: Texts(source) for split, source in sources.items()}
    cells, layout = read_cells(sources["train"]), sources["train"].notes
    labels = stored or Labels.guess(distinct_cells(cells), layout.text_columns, layout.label_columns, data)
    if stored is None:
        labels = labels.joining_spellings([row.labels or () for row in parsed(cells, labels)])
    rows = {"train": parsed(cells, labels)}
    for split in list(sources)[1:]:
        sources[split].data = with_columns(data, labels.text_columns, labels.label_columns or [ANY_LABEL])
        rows[split] = parsed(read_cells(sources[split], optional=split == "test"), labels)
    if data.unlabelled is not None:
        texts["train"] = Texts(sources["train"], _unlabelled(data, labels))

    tokenizer = earlier.tokenizer if earlier else make_tokenizer(data, texts["train"])
    parts = {split: read_part(source, tokenizer) for split, source in texts.items()}
    keys = {split: text_keys(part) for split, part in parts.items()}
    rows["train"] += [Row(Place(""), "", None)] * (len(keys["train"]) - len(rows["train"]))
    chosen = {split: is_labelled(some) for split, some in rows.items()}
    _check_has_labels(chosen, parts)
    apart = {key for split in list(keys)[1:] for key in keys[split]}
    free = np.array([key not in apart for key in keys["train"]])
    notes = [f"Left out of training, as copies of validation or test texts: {(~free).sum():,} rows."] * (not free.all())
    if not (free & chosen["train"]).any():
        raise UsageError(f"every text of {parts['train'].name} is also held out; give other data.valid and data.test")
    if "valid" not in parts:
        usable = [row if keep else row._replace(labels=None) for row, keep in zip(rows["train"], free, strict=True)]
        chosen["valid"], rows["valid"] = hold_out(usable, keys["train"], data), rows["train"]
        parts["valid"] = dataclasses.replace(parts["train"], name=f"the held-out share of {parts['train'].name}")
        held = set(itertools.compress(keys["train"], chosen["valid"]))
        free &= [key not in held for key in keys["train"]]
    chosen["train"] &= free
    if "test" in chosen and not chosen["test"].any():
        notes.append(f"{parts.pop('test').name} has no labels, so there is no test figure; jaxlm classify labels it.")

    text = parts["train"].select(free, parts["train"].name)
    if earlier is not None and keep_vocabulary:
        vocabulary = earlier.vocabulary
    else:
        vocabulary = make_vocabulary(data, tokenizer, text, earlier.vocabulary.tokens if earlier else ())
    documents: dict[str, Documents] = {
        split: Documents(
            Corpus(parts[split].select(chosen[split], parts[split].name), vocabulary),
            list(itertools.compress(rows[split], chosen[split])),
        )
        for split in ("train", "valid", "test")
        if split in parts
    }
    labels = labels.with_classes([row.labels or () for row in documents["train"].rows], parts["train"].name)
    notes = [*describe_splits(data, {split: some.corpus for split, some in documents.items()}), *notes]
    notes.append(_describe(labels, int((free & ~chosen["train"]).sum())))
    if labels.spellings:
        joined = (f"{typed!r} as {name!r}" for typed, name in itertools.islice(labels.spellings.items(), 5))
        notes.append(f"{len(labels.spellings):,} other spellings count as their class: {', '.join(joined)}.")
    for group in labels.look_alikes()[:5]:
        notes.append(f"Warning: {' and '.join(map(repr, group))} are separate classes; spell them alike to join them.")
    codec = Codec(tokenizer, vocabulary, documents["valid"].corpus.unknown_share)
    return DocumentSplits(codec, labels, documents, Corpus(text, vocabulary), notes)


def _unlabelled(data: DataSettings, labels: Labels) -> Source:
    """A table of it has the training table's text columns; plain lines stay plain."""
    source = Source(data.unlabelled, with_columns(data, labels.text_columns, ()), "data.unlabelled")
    kinds = (kind_of(file, source.data.replace(format="auto"), may_be_lines=True) for file in source.files)
    plain = all(file.name.endswith(".txt") for file in source.files) and not any(kind in TABLES for kind in kinds)
    if data.format == "labelled" or plain:
        source.data = source.data.replace(format="text")
    return source


def _check_has_labels(labelled: dict[str, np.ndarray], parts: dict[str, Part]) -> None:
    for split in ("train", "valid"):
        if split in labelled and not labelled[split].any():
            raise no_labels(parts[split].name)


def no_labels(name: str) -> NoLabels:
    return NoLabels(
        name,
        "has no labels; give a table with data.label_column, a folder for each class, "
        "or lines that start with their label and data.format=labelled",
    )


def _describe(labels: Labels, unlabelled: int) -> str:
    common = ", ".join(f"{name[:30]!r} {count:,}" for name, count in zip(labels.names[:6], labels.counts, strict=False))
    facts = [f"Classes: {len(labels.names):,} ({common}{', …' * (len(labels.names) > 6)})"]
    facts.append("several for a text" if labels.multiple else "one for each text")
    facts += [f"labels from column {', '.join(labels.label_columns[:6])}"] * bool(labels.label_columns)
    facts += [f"split at {labels.delimiter!r} (data.multiple_labels=false does not)"] * bool(labels.delimiter)
    return "; ".join(facts + [f"{unlabelled:,} unlabelled texts"] * bool(unlabelled)) + "."


def held_out_documents(source: Source, codec: Codec, labels: Labels) -> Documents:
    """The labelled rows of new text."""
    texts = Texts(source)
    rows = parsed(read_cells(source), labels)
    if not (chosen := is_labelled(rows)).any():
        raise no_labels(texts.name)
    corpus = Corpus(read_part(texts, codec.tokenizer).select(chosen, texts.name), codec.vocabulary)
    return Documents(corpus, list(itertools.compress(rows, chosen)))


def is_held_out(documents: Mapping[str, Documents]) -> bool:
    """Whether the validation texts are a share of the training file."""
    return documents["valid"].corpus.part.tokens is documents["train"].corpus.part.tokens
