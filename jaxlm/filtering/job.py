"""`jaxlm.filter_corpus`: one process reads and writes in order, and any number judge."""

import contextlib
import dataclasses
import hashlib
import io
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, check_positive, log
from jaxlm.filtering.formats import Reader, open_records
from jaxlm.filtering.judging import Judge, Rule, Verdict
from jaxlm.filtering.places import DAMAGED, InputFile, Output, find_inputs
from jaxlm.filtering.records import Stored, in_chunks
from jaxlm.filtering.summary import Summary, Tally
from jaxlm.filtering.workers import Workers, started
from jaxlm.runs.loading import load
from jaxlm.text.readers.sources import input_settings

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
    with started(judge, workers, scheduler) as running:
        return job.run(running)


class Piece(NamedTuple):
    """A chunk of a file, or why no more of it can be read."""

    file: InputFile
    reader: Reader | None
    records: list[Stored]
    error: UsageError | None = None


# Each piece, with its records' costs, and any verdicts.
Judged = Iterator[tuple[Piece, np.ndarray, list[Verdict]]]


class Job:
    def __init__(
        self,
        judge: Judge,
        files: list[InputFile],
        outputs: list[Output],
        data: DataSettings,
        column_is_given: bool,
    ) -> None:
        """`outputs` are for the kept records, and for any rejected ones."""
        self.judge = judge
        self.files = files
        self.outputs = outputs
        self.out = outputs[0]
        self.data = data
        self.column_is_given = column_is_given
        self.stamps = {file.name: file.stamp() for file in files}
        self.errors: dict[str, UsageError] = {}
        if len({output.address for output in outputs}) < len(outputs):
            raise UsageError("--out and --rejected are the same folder; name two")
        for side, output in zip(("kept", "rejected"), outputs, strict=False):
            output.check(self._description(side), list(self.stamps))
        for side, output in zip(("kept", "rejected"), outputs, strict=False):
            output.begin(self._description(side))

    def _description(self, side: str) -> dict[str, Any]:
        """All that decides what a folder holds."""
        judge = self.judge
        corpus = hashlib.sha256(json.dumps(self.stamps, sort_keys=True).encode()).hexdigest()
        return {
            "model": [model._digest() for model in (judge.model, judge.general) if model],
            "threshold": dataclasses.asdict(judge.rule),
            "format or text column": [self.data.format, self.data.text_column],
            "use for this folder": side,
            "corpus": None if judge.rule.keep is None else corpus,
        }

    def run(self, workers: Workers) -> Summary:
        total = Tally()
        waiting = []
        for file in self.files:
            done = self.out.note("files", file.name) or {}
            is_there = all(output.has(file.name) for output in self.outputs)
            if is_there and done.get("stamp") == self.stamps[file.name]:
                total.add(Tally.from_json(done))
            else:
                waiting.append(file)
        skipped = len(self.files) - len(waiting)
        if skipped:
            log.warning(f"{skipped:,} of the {len(self.files):,} files were done before.")
        if self.judge.rule.keep is None:
            for file, pieces in _by_file(self._judged(waiting, workers)):
                with self._unless_unreadable(file):
                    total.add(self._write(file, pieces, self.judge.passes))
        elif waiting:
            self._keep_best(waiting, workers, total)
        self._raise_any_errors()
        return Summary.of(total, self.judge.ranked_by, self.judge.sign, skipped)

    @contextlib.contextmanager
    def _unless_unreadable(self, file: InputFile) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            if error is not self.errors.get(file.name):
                raise

    def _raise_any_errors(self) -> None:
        if not self.errors:
            return
        first, *others = self.errors.values()
        for error in others:
            log.warning(f"Error: {error}")
        if len(self.files) > 1:
            log.warning(f"{len(self.errors):,} of the {len(self.files):,} files could not be read.")
        raise first

    def _pieces(self, files: Iterable[InputFile]) -> Iterator[Piece]:
        for file in tqdm(files, "Filtering", leave=False, unit=" files", disable=None):
            try:
                reader = open_records(file.local(), self.data, self.column_is_given)
                yield from (Piece(file, reader, chunk) for chunk in in_chunks(reader.records()))
            except UsageError as error:
                self.errors[file.name] = error
                yield Piece(file, None, [], error)

    def _judged(self, files: Iterable[InputFile], workers: Workers) -> Judged:
        def texts(piece: Piece) -> list[str]:
            return [record.text for record in piece.records]

        for piece, verdicts in workers.judged(self._pieces(files), texts):
            costs = np.array(list(map(self.judge.cost, verdicts)))
            for index, (record, verdict) in enumerate(zip(piece.records, verdicts, strict=True)):
                if verdict.fault:
                    piece.records[index] = record._replace(fault=f"{record.place}: {verdict.fault}")
                if record.fault or verdict.fault:
                    costs[index] = _DAMAGED_COST
            yield piece, costs, verdicts

    def _keep_best(self, waiting: list[InputFile], workers: Workers, total: Tally) -> None:
        """Every file is scored before any is written. Of equal records, the first are kept."""
        unscored = [file for file in self.files if self.out.read("scores", file.name) is None]
        for file, pieces in _by_file(self._judged(unscored, workers)):
            with self._unless_unreadable(file):
                np.save(content := io.BytesIO(), np.concatenate([costs for _, costs, _ in pieces]))
                self.out.write(content.getvalue(), "scores", file.name)
        self._raise_any_errors()  # The share is of the whole corpus.
        costs = {
            file.name: np.load(io.BytesIO(self.out.read("scores", file.name) or b""))
            for file in self.files
        }
        cut, ties = _cut(np.concatenate(list(costs.values())), self.judge.rule.keep or 0)
        for file in self.files:
            own = costs[file.name]
            is_kept = own < cut
            tied = np.flatnonzero(own == cut)[:ties]
            is_kept[tied] = True
            ties -= len(tied)
            if file in waiting:
                with self._unless_unreadable(file):
                    total.add(self._write_chosen(file, own, is_kept))

    def _write_chosen(self, file: InputFile, costs: np.ndarray, is_kept: np.ndarray) -> Tally:
        span = slice(0, 0)

        def with_costs() -> Judged:
            nonlocal span
            for piece in self._pieces([file]):
                span = slice(span.stop, span.stop + len(piece.records))
                yield piece, costs[span], []

        return self._write(file, _until_error(with_costs()), lambda _: is_kept[span])

    def _write(
        self, file: InputFile, pieces: Judged, passes: Callable[[np.ndarray], np.ndarray]
    ) -> Tally:
        tally = Tally()
        names = self.judge.names if self.judge.rule.annotate else ()
        aside = f"{DAMAGED}/{file.name}"
        self.out.remove(aside)
        places = {"kept": (self.out, file.name, names), "damaged": (self.out, aside, ())}
        if self.outputs[1:]:
            places["rejected"] = self.outputs[1], file.name, ()
        writers = {}
        with contextlib.ExitStack() as stack:
            for piece, costs, verdicts in pieces:
                assert piece.reader is not None
                sides = np.where(passes(costs), "kept", "rejected")
                sides[costs == _DAMAGED_COST] = "damaged"
                self._count(piece.records, sides.tolist(), costs.tolist(), tally)
                for side, (output, name, added_names) in places.items():
                    chosen = np.flatnonzero(sides == side)
                    if side not in writers and (side != "damaged" or chosen.size):
                        stream = stack.enter_context(output.creating(name))
                        writers[side] = stack.enter_context(
                            piece.reader.writing(stream, added_names)
                        )
                    if chosen.size:
                        added = [verdicts[at].values for at in chosen] if added_names else None
                        writers[side]([piece.records[at] for at in chosen], added)
        if tally.records["damaged"]:
            count = tally.records["damaged"]
            log.warning(
                f"Warning: damaged records are set aside in {self.out.name}/{aside}: {count:,}."
            )
        done = tally.to_json() | {"stamp": self.stamps[file.name]}
        self.out.write(json.dumps(done).encode(), "files", file.name)
        return tally

    @staticmethod
    def _count(records: list[Stored], sides: list[str], costs: list[float], tally: Tally) -> None:
        for record, side, cost in zip(records, sides, costs, strict=True):
            is_damaged = side == "damaged"
            if is_damaged and tally.records[side] < _MOST_WARNINGS:
                log.warning(f"Warning: {record.fault or f'{record.place} cannot be scored'}.")
            tally.count(record, side, math.nan if is_damaged else cost)


def _until_error(pieces: Iterable[tuple[Piece, np.ndarray, list[Verdict]]]) -> Judged:
    for judged in pieces:
        if judged[0].error:
            raise judged[0].error
        yield judged


def _by_file(judged: Judged) -> Iterator[tuple[InputFile, Judged]]:
    for file, pieces in itertools.groupby(judged, lambda judged: judged[0].file):
        yield file, _until_error(pieces)


def _cut(costs: np.ndarray, share: float) -> tuple[float, int]:
    """The worst cost that is kept, and how many of the records that have it."""
    costs = costs[np.isfinite(costs)]
    count = round(share * len(costs))
    if not count:
        return -math.inf, 0
    costs.partition(count - 1)
    cut = costs[count - 1]
    return cut, count - int(np.count_nonzero(costs < cut))
