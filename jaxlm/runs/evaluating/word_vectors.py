"""How well word vectors predict a text, by the loss that they were trained with."""

from jaxlm.inference.vectors.model import WordVectors
from jaxlm.store.progress import Metrics
from jaxlm.tasks.cbow.task import CbowTask
from jaxlm.text.corpus.ids import Corpus
from jaxlm.training.runner import evaluate_once


def evaluate(model: WordVectors, corpus: Corpus, batch_size: int | None) -> Metrics:
    task = CbowTask(model.config, model._processor.vocabulary, model._counts(), {"test": corpus})
    return evaluate_once(task, model.params, task.eval_batches("test", batch_size))
