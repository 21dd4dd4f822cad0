"""`jaxlm.filter_corpus`: one process reads and writes in order, and any number judge."""

import contextlib
import dataclasses
import hashlib
import io
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, UsageError, check_positive, log
from jaxlm.filtering.judging import Judge, Rule
from jaxlm.filtering.places import DAMAGED, Output, find_inputs, stamp
from jaxlm.filtering.summary import Summary, Tally
from jaxlm.filtering.workers import Workers, started
from jaxlm.runs.loading import load
from jaxlm.text.records.reader import Reader, Record
from jaxlm.text.records.sources import Input, input_settings
from jaxlm.text.records.streams import File
from jaxlm.text.records.writing.answers import writer_as_stored
from jaxlm.text.records.writing.texts import Answer

CHUNK_CHARACTERS = 2**19
_RECORD_CHARACTERS = 16  # A record takes as much memory as this many more.
_MOST_WARNINGS = 5  # For each file.
_DAMAGED_COST = math.inf


def filter_corpus(
    run: Any,
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    max_perplexity: float | None = None,
    keep: float | None = None,
    against: Any = None,
    label: str | None = None,
    min_probability: float | None = None,
    annotate: bool = False,
    rejected: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    format: str | None = None,
    text_column: str | None = None,
) -> Summary:
    """Copy the records that a model likes. The same call again goes on from where it stopped.

    Args:
        run: A language model or classifier: loaded, or a run folder or portable export.
        inputs: Files, globs or folders of text, JSON Lines, CSV or Parquet, or fsspec's URLs.
        out: The folder that gets a file of the same name and format for each.
        max_perplexity: Keep the records under this.
        keep: Keep this share of the records that have text, the best first.
        against: A general language model. Records are ranked by how much better `run` does.
        label: Judge by a classifier's probability of this.
        min_probability: Keep the records where that is at least this; by default a half.
        annotate: Keep every record, and add its scores.
        rejected: A folder for the records that are not kept.
        workers: Use this many processes, each on one core.
        scheduler: Use the workers of the Dask scheduler at this address.
        format: How to read the files, as `data.format` names it. By default that is worked out.
        text_column: A table's column of text. By default it is the one that training read.

    Returns:
        The counts and the scores' deciles.

    Raises:
        UsageError: An option or a folder cannot be used; or a file could not be read, which is
            raised once the others are done.
    """
    rule = Rule(max_perplexity, keep, label, min_probability, annotate)
    check_positive("the number of workers", workers)
    if workers and scheduler:
        raise UsageError("--workers are local, and --scheduler has its own; give only one")
    folders = [out] if rejected is None else [out, rejected]
    files = find_inputs([inputs] if isinstance(inputs, str | Path) else inputs, folders)
    model, general = (load(one) if isinstance(one, str | Path) else one for one in (run, against))
    judge = Judge(model, general, rule)
    data = input_settings(DataSettings.of(model.config), format, text_column)
    job = Job(judge, files, list(map(Output, folders)), data, text_column is not None)
    with job.having_its_folders(), started(judge, workers, scheduler) as running:
        return job.run(running)


class Chunk(NamedTuple):
    """Some records of a file, or why no more of it can be read."""

    name: str
    reader: Any
    records: list[Record]
    error: UsageError | None = None
    costs: Any = None  # An array, once the records are judged.
    answers: Sequence[Answer] = ()
    is_kept: Any = None


class Job:
    def __init__(
        self,
        judge: Judge,
        files: dict[str, File],
        outputs: list[Output],
        data: DataSettings,
        has_columns: bool,
    ) -> None:
        """`outputs` are for the kept records, and for any rejected ones."""
        self.judge = judge
        self.files = files
        self.outputs = dict(zip(("kept", "rejected"), outputs, strict=False))
        self.out = outputs[0]
        self.data = data
        self.has_columns = has_columns
        self.stamps = {name: stamp(file) for name, file in files.items()}
        self.errors: list[UsageError] = []
        if len({output.address for output in outputs}) < len(outputs):
            raise UsageError("--out and --rejected are the same folder; name two")
        # All that decides what a folder holds.
        self.description = {
            "model": [model._digest() for model in (judge.model, judge.general) if model],
            "threshold": dataclasses.asdict(judge.rule),
            "format or text column": [data.format, data.text_column],
            "corpus": None if judge.rule.keep is None else _digest(self.stamps),
        }

    @contextlib.contextmanager
    def having_its_folders(self) -> Iterator[None]:
        """Neither is touched unless both can be used."""
        jobs = {
            output: self.description | {"use for this folder": side}
            for side, output in self.outputs.items()
        }
        for output, job in jobs.items():
            output.check(job, list(self.files))
        with contextlib.ExitStack() as stack:
            for output, job in jobs.items():
                stack.enter_context(output.filled_by(job))
            yield

    def run(self, workers: Workers) -> Summary:
        total = Tally()
        waiting = []
        for name in self.files:
            done = self.out.note("files", name) or {}
            is_there = all(output.has(name) for output in self.outputs.values())
            if is_there and done.get("stamp") == self.stamps[name]:
                total.add(Tally.from_json(done))
            else:
                waiting.append(name)
        skipped = len(self.files) - len(waiting)
        if skipped:
            log.warning(f"{skipped:,} of the {len(self.files):,} files were done before.")
        decide = self._judged if self.judge.rule.keep is None else self._ranked
        for name, chunks in _by_file(decide(waiting, workers) if waiting else ()):
            with self._unless_unreadable():
                total.add(self._write(name, chunks))
        self._raise_any_errors()
        return Summary.of(total, self.judge.ranked_by, self.judge.sign, skipped)

    @contextlib.contextmanager
    def _unless_unreadable(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.errors.append(error)

    def _raise_any_errors(self) -> None:
        for error in self.errors[1:]:
            log.warning(f"Error: {error}")
        if self.errors and len(self.files) > 1:
            log.warning(f"{len(self.errors):,} of the {len(self.files):,} files could not be read.")
        if self.errors:
            raise self.errors[0]

    def _chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        for name in tqdm(names, "Filtering", leave=False, unit=" files", disable=None):
            file = self.files[name]
            try:
                self._check_unchanged(name)
                source = Input(file, self.data, self.has_columns)
                if source.kinds[file] == "xlsx":
                    raise FileError(file, "cannot be filtered; save it as CSV")
                (reader,) = source.readers()
                yield from (Chunk(name, reader, records) for records in _in_chunks(reader))
                self._check_unchanged(name)
            except UsageError as error:
                yield Chunk(name, None, [], error)

    def _check_unchanged(self, name: str) -> None:
        file = self.files[name]
        if stamp(file) != self.stamps[name]:
            raise FileError(file, "changed while the job ran; run the same command again")

    def _judged(self, names: Sequence[str], workers: Workers) -> Iterator[Chunk]:
        def texts(chunk: Chunk) -> list[str]:
            return [record.text for record in chunk.records]

        for chunk, verdicts in workers.judged(self._chunks(names), texts):
            costs = np.array(list(map(self.judge.cost, verdicts)))
            for index, (record, verdict) in enumerate(zip(chunk.records, verdicts, strict=True)):
                if verdict.fault:
                    record = record._replace(fault=FileError(record.place, verdict.fault))
                    chunk.records[index] = record
                if record.fault:
                    costs[index] = _DAMAGED_COST
            answers = [verdict.as_answer() for verdict in verdicts if self.judge.rule.annotate]
            yield chunk._replace(costs=costs, answers=answers, is_kept=self.judge.passes(costs))

    def _scores_note(self, name: str) -> tuple[str, str]:
        """Where a file's costs are saved. Another model, or a changed file, has another place."""
        scoring = [self.description[key] for key in ("model", "format or text column")]
        return "scores", _digest([*scoring, self.judge.rule.label, name, self.stamps[name]])

    def _ranked(self, names: Sequence[str], workers: Workers) -> Iterator[Chunk]:
        """Every file is scored before any is written. Of equal records, the first are kept."""
        notes = {name: self._scores_note(name) for name in self.files}
        unscored = [name for name in self.files if self.out.read(*notes[name]) is None]
        for name, chunks in _by_file(self._judged(unscored, workers)):
            with self._unless_unreadable():
                content = io.BytesIO()
                np.save(content, np.concatenate([chunk.costs for chunk in chunks]))
                self.out.write(content.getvalue(), *notes[name])
        self._raise_any_errors()  # The share is of the whole corpus.
        costs = {name: np.load(io.BytesIO(self.out.read(*notes[name]) or b"")) for name in notes}
        cut, ties = _cut(np.concatenate(list(costs.values())), self.judge.rule.keep or 0)
        is_kept = {}
        for name, own in costs.items():
            tied = np.flatnonzero(own == cut)[:ties]
            ties -= len(tied)
            is_kept[name] = own < cut
            is_kept[name][tied] = True
        done = dict.fromkeys(names, 0)
        for chunk in self._chunks(names):
            span = slice(done[chunk.name], done[chunk.name] + len(chunk.records))
            done[chunk.name] = span.stop
            yield chunk._replace(costs=costs[chunk.name][span], is_kept=is_kept[chunk.name][span])

    def _write(self, name: str, chunks: Iterator[Chunk]) -> Tally:
        tally = Tally()
        aside = f"{DAMAGED}/{name}"
        self.out.remove(aside)
        places = {side: (output, name) for side, output in self.outputs.items()}
        places["damaged"] = self.out, aside
        writers = {}
        with contextlib.ExitStack() as stack:
            for chunk in chunks:
                sides = np.where(chunk.is_kept, "kept", "rejected")
                sides[chunk.costs == _DAMAGED_COST] = "damaged"
                _count(chunk, sides.tolist(), tally)
                for side, (output, path) in places.items():
                    chosen = np.flatnonzero(sides == side).tolist()
                    types = self.judge.types if self.judge.rule.annotate and side == "kept" else {}
                    if side not in writers and (side != "damaged" or chosen):
                        stream = stack.enter_context(output.creating(path))
                        writer = writer_as_stored(chunk.reader, name, stream, types)
                        writers[side] = stack.enter_context(writer)
                    for at in chosen:
                        writers[side](chunk.records[at], chunk.answers[at] if types else None)
        if count := tally.records["damaged"]:
            log.warning(
                f"Warning: damaged records are set aside in {self.out.name}/{aside}: {count:,}."
            )
        done = tally.to_json() | {"stamp": self.stamps[name]}
        self.out.write(json.dumps(done).encode(), "files", name)
        return tally


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _in_chunks(reader: Reader) -> Iterator[list[Record]]:
    """They depend on the file alone, and so the scores do not depend on who works on them.

    A file in which nothing but damage is found is refused.
    """
    chunk = []
    size = 0
    first_fault = None
    has_text = False
    for record in reader.records():
        chunk.append(record)
        first_fault = first_fault or record.fault
        has_text = has_text or bool(record.text.strip())
        size += max(len(record.text), reader.size(record) // 16) + _RECORD_CHARACTERS
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk = []
            size = 0
    if first_fault and not has_text:
        raise first_fault
    yield chunk


def _count(chunk: Chunk, sides: list[str], tally: Tally) -> None:
    for record, side, cost in zip(chunk.records, sides, chunk.costs.tolist(), strict=True):
        is_damaged = side == "damaged"
        if is_damaged and tally.records[side] < _MOST_WARNINGS:
            log.warning(f"Warning: {record.fault or f'{record.place} cannot be scored'}.")
        if record.fields:
            size = chunk.reader.size(record)
            tally.count(record.text, size, side, math.nan if is_damaged else cost)


def _by_file(chunks: Iterable[Chunk]) -> Iterator[tuple[str, Iterator[Chunk]]]:
    """A file's error is raised when its chunks get there."""

    def checked(chunk: Chunk) -> Chunk:
        if chunk.error:
            raise chunk.error
        return chunk

    for name, own in itertools.groupby(chunks, lambda chunk: chunk.name):
        yield name, map(checked, own)


def _cut(costs: np.ndarray, share: float) -> tuple[float, int]:
    """The worst cost that is kept, and how many of the records that have it."""
    costs = costs[np.isfinite(costs)]
    count = round(share * len(costs))
    if not count:
        return -math.inf, 0
    costs.partition(count - 1)
    cut = costs[count - 1]
    return cut, count - int(np.count_nonzero(costs < cut))
