"""`jaxlm.filter_corpus`: the coordinator lists the shards, hands them out, and adds up counts."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, UsageError, check_positive, log
from jaxlm.filtering.cuts import find_cuts
from jaxlm.filtering.judging import Costs, Judge, Rule
from jaxlm.filtering.places import Output, digest, find_inputs
from jaxlm.filtering.shards import Shard, Work
from jaxlm.filtering.summary import Summary, Tally
from jaxlm.filtering.workers import Task, Workers, started
from jaxlm.runs.loading import load
from jaxlm.text.records.remote import retrying
from jaxlm.text.records.sources import input_settings
from jaxlm.text.records.streams import File

_PART_BYTES = 2**18  # A smaller part of a file is not worth a worker.
_MOST_PARTS = 16  # Each reads the whole file, so more would add traffic and little speed.
_SAMPLED_SHARDS = 50  # About this many send texts for the summary.


def filter_corpus(
    run: Any,
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    keep: float | tuple[float, float] | None = None,
    min_bits_per_byte: float | None = None,
    max_bits_per_byte: float | None = None,
    min_perplexity: float | None = None,
    max_perplexity: float | None = None,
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
        keep: Keep this share of the records that have text, the best first. A pair such as
            `(0.05, 0.5)` leaves out the very best too.
        min_bits_per_byte: Keep the records at or over this. Repeated sentences count as free.
        max_bits_per_byte: Keep the records under this.
        min_perplexity: As `min_bits_per_byte`, for the perplexity.
        max_perplexity: Keep the records under this.
        against: A general language model. Records are ranked by how much better `run` does.
        label: Judge by a classifier's probability of this.
        min_probability: Keep the records where that is at least this; by default a half.
        annotate: Add each record's scores. With no limit, every record is kept.
        rejected: A folder for the records that are not kept.
        workers: Use this many processes, each on one core.
        scheduler: Use the workers of the Dask scheduler at this address. They must be able to
            reach the inputs and the outputs.
        format: How to read the files, as `data.format` names it. By default that is worked out.
        text_column: A table's column of text. By default it is the one that training read.

    Returns:
        The counts and the scores' deciles.

    Raises:
        UsageError: An option or a folder cannot be used; or a file could not be read or
            stored, which is raised once the others are done.
    """
    limits = min_perplexity, max_perplexity, min_bits_per_byte, max_bits_per_byte
    rule = Rule(*limits, keep, label, min_probability, annotate)
    check_positive("the number of workers", workers)
    if workers and scheduler:
        raise UsageError("--workers are local, and --scheduler has its own; give only one")
    folders = {"kept": out} if rejected is None else {"kept": out, "rejected": rejected}
    names = [inputs] if isinstance(inputs, str | Path) else inputs
    files = find_inputs(names, list(folders.values()))
    model, general = (load(one) if isinstance(one, str | Path) else one for one in (run, against))
    judge = Judge(model, general, rule)
    data = input_settings(DataSettings.of(model.config), format, text_column)
    scoring = {
        "model": [one._digest() for one in (model, general) if one],
        "format or text column": [data.format, data.text_column],
    }
    description = scoring | {
        "threshold": dataclasses.asdict(rule) | {"keep": rule.band and list(rule.band)},
        "corpus": rule.band and digest(sorted(files)),
    }
    outputs = {
        side: Output(folder, description | {"use for this folder": side})
        for side, folder in folders.items()
    }
    job = Job(Work(judge, data, text_column is not None, outputs, digest([scoring, label])), files)
    with job.having_its_folders(), started(job.work, workers, scheduler) as running:
        return job.run(running)


class Job:
    """The coordinator's side. It opens no shard."""

    def __init__(self, work: Work, files: dict[str, File]) -> None:
        self.work = work
        self.files = files
        self.errors: dict[str, UsageError] = {}  # By the name of the shard that failed.
        self._shown: set[str] = set()  # Warnings, which several workers may give.

    @contextlib.contextmanager
    def having_its_folders(self) -> Iterator[None]:
        """Neither is touched unless both can be used."""
        outputs = self.work.outputs.values()
        if len({output.address for output in outputs}) < len(outputs):
            raise UsageError("--out and --rejected are the same folder; name two")
        for output in outputs:
            retrying(partial(output.check, self.files))
        with contextlib.ExitStack() as stack:
            for output in outputs:
                stack.enter_context(output.taken())
            yield

    def run(self, workers: Workers) -> Summary:
        judge = self.work.judge
        gap = max(len(self.files) // _SAMPLED_SHARDS, 1)
        listed = [
            Shard(name, file, gives_examples=index % gap == 0)
            for index, (name, file) in enumerate(self.files.items())
        ]
        surveyed = dict(self._results(workers, Work.survey, listed, "Listing"))
        shards = self._scored(workers, [surveyed[name] for name in self.files if name in surveyed])
        if judge.rule.band:
            shards = self._with_cuts(workers, shards, judge.rule.band)
        total = Tally()
        for _, tally in self._results(workers, Work.write, shards, "Filtering"):
            total.add(tally)
        if total.skipped:
            log.warning(f"{total.skipped:,} of the {len(self.files):,} files were done before.")
        self._raise_any_errors()
        return Summary.of(total, judge.ranked_by, judge.sign)

    def _results(
        self, workers: Workers, task: Task, shards: Sequence[Shard], stage: str
    ) -> Iterator[tuple[str, Any]]:
        """Each shard's name and result. One that fails is noted, and left out of later stages."""
        # With the largest first, the workers finish at nearly the same time.
        sound = [shard for shard in shards if shard.name not in self.errors]
        sound.sort(key=lambda shard: -shard.size // max(shard.parts, 1))
        outcomes = workers.outcomes(task, sound)
        for shard, outcome in tqdm(outcomes, stage, len(sound), False, unit=" files", disable=None):
            for message in outcome.warnings:
                if message not in self._shown:
                    log.warning(message)
                self._shown.add(message)
            if isinstance(outcome.error, UsageError):
                self.errors[shard.name] = _naming(shard.file, outcome.error)
            elif outcome.error:  # A full disk, say, which every other shard would meet too.
                raise outcome.error
            else:
                yield shard.name, outcome.value

    def _scored(self, workers: Workers, shards: list[Shard]) -> list[Shard]:
        """Save the scores of any shard that is too large for one worker, and of all for `keep`."""
        fair_size = max(sum(shard.size for shard in shards) / workers.count, _PART_BYTES)
        fewest = 1 if self.work.judge.rule.band else 0
        planned = []
        for shard in shards:
            parts = min(round(shard.size / fair_size), _MOST_PARTS)
            planned.append(shard._replace(parts=parts if parts > 1 else fewest))
        tasks = [shard._replace(part=part) for shard in planned for part in range(shard.parts)]
        for _ in self._results(workers, Work.score, tasks, "Scoring"):
            pass  # The scores stay in the output folder.
        return planned

    def _with_cuts(
        self, workers: Workers, shards: list[Shard], band: tuple[float, ...]
    ) -> list[Shard]:
        def count_costs(limit: str, near: float | None) -> Iterator[tuple[str, Counter[float]]]:
            task = partial(Work.count, limit=limit, near=near)
            yield from self._results(workers, task, shards, "Ranking")
            self._raise_any_errors()

        self._raise_any_errors()  # The share is of the whole corpus.
        floors, ceilings = (
            find_cuts(share, self.files, partial(count_costs, limit))
            for share, limit in zip(band, Costs._fields, strict=True)
        )
        return [shard._replace(cuts=(floors[shard.name], ceilings[shard.name])) for shard in shards]

    def _raise_any_errors(self) -> None:
        errors = [self.errors[name] for name in self.files if name in self.errors]
        for error in errors[1:]:
            log.warning(f"Error: {error}")
        if errors and len(self.files) > 1:
            log.warning(f"{len(errors):,} of the {len(self.files):,} files could not be filtered.")
        if errors:
            raise errors[0]


def _naming(file: File, error: UsageError) -> UsageError:
    """The fault may lie elsewhere, as in the output folder."""
    return error if error.file == str(file) else FileError(file, f"was not filtered: {error}")
