"""What a worker does with one shard: read it, score it, and write its outputs."""

import contextlib
import dataclasses
import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, log
from jaxlm.filtering.cuts import Cut
from jaxlm.filtering.judging import Costs, Judge, Verdict
from jaxlm.filtering.places import DAMAGED, STATE, Output, digest, size_and_stamp
from jaxlm.filtering.summary import Tally, rough
from jaxlm.text.records.reader import Reader, Record
from jaxlm.text.records.sources import Input
from jaxlm.text.records.streams import File, compressed_as_named
from jaxlm.text.records.writing.answers import writer_as_stored

CHUNK_CHARACTERS = 2**19
_RECORD_CHARACTERS = 16  # A record takes as much memory as this many more.
_MOST_WARNINGS = 5  # For each file.


class Shard(NamedTuple):
    name: str  # Of its outputs.
    file: File
    stamp: str = ""
    size: int = 0  # In bytes as stored; or 0, if an earlier run finished it.
    parts: int = 0  # How many tasks save its scores. With none, it is scored as it is written.
    part: int = 0  # Which of those this task is.
    cuts: tuple[Cut, ...] = ()  # Where `keep` starts and stops.
    gives_examples: bool = False  # For the summary.


class Chunk(NamedTuple):
    records: list[Record]
    sizes: list[int]  # In bytes, without compression.


@dataclasses.dataclass
class Work:
    """Each worker gets a copy. Its public methods are the tasks, and any may be done twice."""

    judge: Judge
    data: DataSettings
    has_columns: bool
    outputs: dict[str, Output]  # For the kept records, and for any rejected ones.
    scoring: str  # Stands for all that decides a record's scores.

    @property
    def out(self) -> Output:
        return self.outputs["kept"]

    def survey(self, shard: Shard) -> Shard:
        """The shard with its stamp and size."""
        size, stamp = size_and_stamp(shard.file)
        shard = shard._replace(stamp=stamp)
        return shard if self._done_before(shard) else shard._replace(size=size)

    def score(self, shard: Shard) -> None:
        """Save one part's verdicts. The parts take the chunks in turn, and each chunk is a line."""
        path = self._scores_path(shard, shard.part)
        if self.out.has(path):
            return
        self.out.check_still_ours()
        chunks = self._chunks(shard, self._reader(shard))
        with self.out.whole(path) as stream, compressed_as_named(path, stream) as packed:
            for chunk in itertools.islice(chunks, shard.part, None, shard.parts):
                packed.write(json.dumps(self._verdicts(chunk)).encode() + b"\n")

    def count(self, shard: Shard, limit: str, near: float | None) -> Counter[float]:
        """Count the saved costs, as `CountCosts` describes. `limit` is a field of `Costs`."""
        counts = Counter[float]()
        for verdicts in self._saved_verdicts(shard):
            costs = getattr(self.judge.costs(verdicts), limit)
            finite = costs[np.isfinite(costs)].tolist()
            if near is None:
                counts.update(map(rough, finite))
            else:
                counts.update(cost for cost in finite if rough(cost) == near)
        return counts

    def write(self, shard: Shard) -> Tally:
        """Write the shard's outputs, and then the note that it is done."""
        if done := self._done_before(shard):
            return done
        for output in self.outputs.values():
            output.check_still_ours()
        aside = f"{DAMAGED}/{shard.name}"
        self.out.remove(aside)
        places = {side: (output, shard.name) for side, output in self.outputs.items()}
        places["damaged"] = self.out, aside
        reader = self._reader(shard)
        tally = Tally()
        writers: dict[str, Any] = {}
        with contextlib.ExitStack() as stack:
            for chunk, verdicts, sides in self._sorted(shard, reader, tally):
                for side, (output, path) in places.items():
                    chosen = np.flatnonzero(sides == side).tolist()
                    is_annotated = self.judge.rule.annotate and side != "damaged"
                    if side not in writers and (side != "damaged" or chosen):
                        stream = stack.enter_context(output.creating(path))
                        types = self.judge.types if is_annotated else {}
                        writer = writer_as_stored(reader, shard.name, stream, types)
                        writers[side] = stack.enter_context(writer)
                    for at in chosen:
                        answer = verdicts[at].as_answer() if is_annotated else None
                        writers[side](chunk.records[at], answer)
        if count := tally.records["damaged"]:
            log.warning(
                f"Warning: damaged records are set aside in {self.out.name}/{aside}: {count:,}."
            )
        self.out.write_note(tally.to_json() | {"stamp": self._version(shard)}, "files", shard.name)
        return tally if shard.gives_examples else dataclasses.replace(tally, examples={})

    def _version(self, shard: Shard) -> str:
        """All that decides its outputs. A change to any other shard may move the cuts."""
        return digest([self.out.job, shard.stamp, *map(dataclasses.astuple, shard.cuts)])

    def _done_before(self, shard: Shard) -> Tally | None:
        done = self.out.note("files", shard.name) or {}
        if done.get("stamp") != self._version(shard):
            return None
        is_there = all(output.has(shard.name) for output in self.outputs.values())
        return Tally.from_json(done) if is_there else None

    def _reader(self, shard: Shard) -> Reader:
        source = Input(shard.file, self.data, self.has_columns)
        if source.kinds[shard.file] == "xlsx":
            raise FileError(shard.file, "cannot be filtered; save it as CSV")
        (reader,) = source.readers()
        return reader

    def _chunks(self, shard: Shard, reader: Reader) -> Iterator[Chunk]:
        """They depend on the file alone, and so the scores do not depend on who works on them.

        A file in which nothing but damage is found is refused.
        """
        chunk = Chunk([], [])
        characters = 0
        first_fault = None
        has_text = False
        for record in reader.records():
            size = reader.size(record)
            chunk.records.append(record)
            chunk.sizes.append(size)
            first_fault = first_fault or record.fault
            has_text = has_text or bool(record.text.strip())
            characters += max(len(record.text), size // 16) + _RECORD_CHARACTERS
            if characters >= CHUNK_CHARACTERS:
                yield chunk
                chunk = Chunk([], [])
                characters = 0
        if first_fault and not has_text:
            raise first_fault
        if size_and_stamp(shard.file)[1] != shard.stamp:
            raise _changed(shard)
        yield chunk

    def _verdicts(self, chunk: Chunk) -> list[Verdict]:
        return self.judge([record.text for record in chunk.records])

    def _scores_path(self, shard: Shard, part: int) -> str:
        """Another model, or a changed file, has another place."""
        key = digest([self.scoring, CHUNK_CHARACTERS, shard.name, shard.stamp])
        return f"{STATE}/scores/{key}-{part}-of-{shard.parts}.zst"

    def _saved_verdicts(self, shard: Shard) -> Iterator[list[Verdict]]:
        with contextlib.ExitStack() as stack:
            files = [self.out.file(self._scores_path(shard, part)) for part in range(shard.parts)]
            streams = [stack.enter_context(file.open()) for file in files]
            for stream in itertools.cycle(streams):
                line = stream.readline()
                if not line:
                    return
                yield [Verdict(*fields) for fields in json.loads(line)]

    def _sorted(
        self, shard: Shard, reader: Reader, tally: Tally
    ) -> Iterator[tuple[Chunk, list[Verdict], np.ndarray]]:
        """Each chunk, with its verdicts and the side that each record goes to. All are counted."""
        saved = self._saved_verdicts(shard)
        cuts = list(map(dataclasses.replace, shard.cuts))  # They count the ties that have passed.
        for chunk in self._chunks(shard, reader):
            verdicts = next(saved, []) if shard.parts else self._verdicts(chunk)
            if len(verdicts) != len(chunk.records):
                raise _changed(shard)
            costs = self.judge.costs(verdicts)
            is_kept = _between(costs, *cuts) if cuts else self.judge.passes(costs)
            sides = np.where(is_kept, "kept", "rejected").tolist()
            for at, cost in enumerate(costs.at_ceiling.tolist()):
                record = chunk.records[at]
                if record.fault or verdicts[at].fault or cost == math.inf:
                    sides[at] = "damaged"
                    if tally.records["damaged"] < _MOST_WARNINGS:
                        problem = FileError(record.place, verdicts[at].fault or "it has no score")
                        log.warning(f"Warning: {record.fault or problem}.")
                if record.fields:
                    tally.count(record.text, chunk.sizes[at], sides[at], cost)
            yield chunk, verdicts, np.array(sides, str)


def _between(costs: Costs, floor: Cut, ceiling: Cut) -> np.ndarray:
    return ceiling.are_ahead(costs.at_ceiling) & ~floor.are_ahead(costs.at_floor)


def _changed(shard: Shard) -> FileError:
    return FileError(shard.file, "changed while the job ran; run the same command again")
