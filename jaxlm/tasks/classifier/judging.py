"""A classifier's figures, and an estimate of its accuracy from texts that chose nothing.

The validation texts choose the calibration, any thresholds and the best checkpoint, so their own
figures flatter the model. For the estimate, each fold of them is answered by the choices that the
other folds would have made.
"""

import base64
import zlib
from collections.abc import Sequence

import numpy as np

from jaxlm.inference.classifier import metrics, mistakes
from jaxlm.inference.classifier.metrics import Calibration, Decision
from jaxlm.inference.intervals import wilson_interval
from jaxlm.store.progress import Metrics, Validation
from jaxlm.tasks.classifier.examples import Examples
from jaxlm.text.datasets.documents import keys_of

_FOLDS = 5
_USUAL_NGRAM_WEIGHT = 4.0  # Without a network, the calibration of a few texts stays near this.


class Judge:
    """Without a network, the logits that it is given are None."""

    def __init__(self, examples: Examples) -> None:
        self.examples = examples
        self.ngram_scores: dict[str, np.ndarray] = {}  # For each split, if there are n-grams.
        self.decision: Decision | None = None  # Unless it is set, each validation fits one.
        self.prior = metrics.WIDE_PRIOR
        self.is_validated = True  # If not, the model may have learnt the validation texts.

    def do_without_validation(self) -> None:
        """For n-grams alone, which then get the usual calibration."""
        labels = self.examples.labels
        thresholds = np.full(len(labels.names), 0.5) if labels.multiple else None
        self.decision = Decision(Calibration(ngram_weight=_USUAL_NGRAM_WEIGHT), thresholds)
        self.is_validated = False

    def fitted(
        self,
        logits: np.ndarray | None,
        scores: np.ndarray,
        truth: np.ndarray,
        row_weights: np.ndarray,
    ) -> Decision:
        """The calibration and any thresholds that suit these texts."""
        multiple = self.examples.labels.multiple
        if logits is None:
            # As logits the scores keep their order, which a weight of 0 would lose.
            found = metrics.calibrate(_USUAL_NGRAM_WEIGHT * scores, 0, truth, row_weights, multiple)
            calibration = Calibration(1.0, _USUAL_NGRAM_WEIGHT / found.temperature, found.offset)
        else:
            calibration = metrics.calibrate(
                logits, scores, truth, row_weights, multiple, self.prior
            )
        if not multiple:
            return Decision(calibration, None)
        probabilities = calibration.probabilities(logits, scores, multiple)
        return Decision(calibration, metrics.tune_thresholds(probabilities, truth, row_weights))

    def validation_decision(self, logits: np.ndarray | None) -> Decision:
        if self.decision:
            return self.decision
        return self.fitted(logits, self._scores("valid"), *self.examples.targets("valid"))

    def _scores(self, split: str) -> np.ndarray:
        none = np.zeros((len(self.examples.documents[split].rows), 1))
        return self.ngram_scores.get(split, none)

    def figures(self, split: str, logits: np.ndarray | None, decision: Decision) -> Metrics:
        """Those of the whole classifier: the network, the n-grams and the calibration."""
        labels = self.examples.labels
        if split == "valid" and not self.is_validated:  # Only what loading needs.
            return decision.as_metrics(labels.names)
        documents = self.examples.documents[split]
        names = documents.classes(labels)[0]
        judged = decision.judged(logits, self._scores(split), documents.truth(labels))
        probabilities, chosen, truth, loss = judged
        report = mistakes.gather(names, documents.rows, truth, chosen, probabilities)
        report["coverage"] = metrics.coverage(probabilities, truth)
        figures = {"loss": loss} | metrics.figures(names, judged, decision) | {"_report": report}
        return figures | ({"_folds": self._by_folds(logits, truth)} if split == "valid" else {})

    def _by_folds(self, logits: np.ndarray | None, truth: np.ndarray) -> Metrics | None:
        """Each fold's answers, and the figures by which the others would rank this checkpoint."""
        labels = self.examples.labels
        folds = self.examples.folds("valid", _FOLDS)
        if not folds.any():
            return None
        scores = self._scores("valid")
        known, row_weights = self.examples.targets("valid")
        answers = np.zeros_like(truth)
        by_others = []
        for fold in range(folds.max() + 1):
            others = folds != fold
            own_logits = None if logits is None else logits[others]
            if logits is None and not labels.multiple:  # Then no choice changes an answer.
                decision = Decision(Calibration(ngram_weight=1.0), None)
            else:
                texts = own_logits, scores[others], known[others], row_weights[others]
                decision = self.decision or self.fitted(*texts)
            chosen = decision.judged(logits, scores, truth).chosen
            answers[~others] = chosen[~others]
            loss = decision.judged(own_logits, scores[others], truth[others]).loss
            by_others.append(metrics.overall(truth[others], chosen[others]) | {"loss": loss})
        packed = base64.b64encode(zlib.compress(answers.tobytes())).decode()
        return {"answers": packed, "others": by_others}

    def estimate(
        self, validations: Sequence[Validation], best_by: tuple[str, int]
    ) -> Metrics | None:
        """Each fold is answered by the checkpoint that did best on the others."""
        records = [one.metrics["_folds"] for one in validations if one.metrics.get("_folds")]
        if not records:
            return None
        figure, sign = best_by
        documents = self.examples.documents["valid"]
        truth = documents.truth(self.examples.labels)
        folds = self.examples.folds("valid", _FOLDS)
        answers = np.zeros_like(truth)
        for fold in range(folds.max() + 1):
            by_others = [record["others"][fold] for record in records]
            ranks = [(sign * figures[figure], figures["loss"]) for figures in by_others]
            packed = records[ranks.index(min(ranks))]["answers"]
            chosen = np.frombuffer(zlib.decompress(base64.b64decode(packed)), bool)
            answers[folds == fold] = chosen.reshape(truth.shape)[folds == fold]
        texts = len(set(keys_of(documents.rows).tolist()))
        return summary(truth, answers, "held-out", texts, texts)


def summary(
    truth: np.ndarray, chosen: np.ndarray, method: str, texts: int, worth: float
) -> Metrics:
    """The estimate as `result.json` has it. The texts are `worth` so many independent ones."""
    figures = metrics.overall(truth, chosen)
    interval = wilson_interval(figures["accuracy"], worth)
    return figures | {"accuracy_interval": interval, "texts": texts, "method": method}
