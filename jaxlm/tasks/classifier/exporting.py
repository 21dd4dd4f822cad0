"""Writing a classifier as a portable folder."""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.files import write_json
from jaxlm.models.classifier import Classifier
from jaxlm.models.encoder import state_widths_of
from jaxlm.models.student import CORRECTION, Student
from jaxlm.onnx.classifier import classifier_graph, student_graph
from jaxlm.onnx.encoder import Stack
from jaxlm.onnx.portable import GRAPH
from jaxlm.tasks.classifier import figures
from jaxlm.tasks.classifier.portable import PortableClassifier
from jaxlm.tasks.classifier.task import classifier_settings, truth_of
from jaxlm.tasks.classifier.verbs import LABELS_FILE, ClassifierVerbs
from jaxlm.tasks.common.portable import COMPARED_LINES, export_portable
from jaxlm.text.datasets.documents import Documents
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.training.task import Tree


def to_portable(
    run: ClassifierVerbs,
    own_documents: Callable[[], dict[str, Documents]],
    module: Classifier | Student,
    params: Tree,
    out: str | Path,
    int8: bool,
) -> list[Path]:
    calibration, thresholds = run._decision

    def write(folder: Path) -> dict[str, Any]:
        stack = Stack(run.config.model.cell, module.encoder.zoneout, state_widths_of(module.encoder))
        if isinstance(module, Student):
            graph = student_graph(params, stack, CORRECTION, int8)
        else:
            graph = classifier_graph(params, stack, classifier_settings(run.config).pooled_positions, int8)
        (folder / GRAPH).write_bytes(graph)
        run._codec.save(folder)
        write_json(folder / LABELS_FILE, dataclasses.asdict(run._labels))
        if run._ngrams:
            run._ngrams.save_small(folder) if int8 else run._ngrams.save(folder)
        return {"calibration": calibration._asdict(), "thresholds": None if thresholds is None else thresholds.tolist()}

    def compare(exported: PortableClassifier) -> str:
        valid = own_documents()["valid"]
        spelt = list(itertools.islice(spelt_lines(valid.corpus), COMPARED_LINES))
        ids, truth = list(map(run._codec.vocabulary.encode, spelt)), truth_of(valid, run._labels)[: len(spelt)]
        chosen = [figures.decide(one._probabilities(spelt, ids, None), thresholds) for one in (exported, run)]
        unseen = [(0, 0), (0, truth.shape[1] - len(run.labels))]
        ours, theirs = (100 * figures.overall(truth, np.pad(some, unseen))["accuracy"] for some in chosen)
        change = f"{ours:.2f}% against the run's {theirs:.2f}% ({ours - theirs:+.2f} points)"
        differing = np.count_nonzero((chosen[0] != chosen[1]).any(axis=1))
        return f"On {len(spelt):,} validation texts, its accuracy is {change}, and {differing:,} get other labels"

    return export_portable(out, run.config, int8, write, PortableClassifier, compare)
