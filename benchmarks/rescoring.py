"""Rescoring a recogniser's lists for LibriSpeech with RUN, a KenLM 4-gram of TEXT, and both.

It needs jiwer and kenlm. python -m benchmarks.rescoring LISTS RUN TEXT, where LISTS holds
`inference` and `ground_truth`.
"""

import argparse
import math
from pathlib import Path

import numpy as np

import jaxlm
from benchmarks.kenlm_model import four_gram
from jaxlm.speech.arpa import Arpa
from jaxlm.speech.nbest import read_nbest
from jaxlm.speech.references import read_references
from jaxlm.speech.rescoring import WEIGHTS, ranking
from jaxlm.text.records.decoding import read_lines
from jaxlm.text.tokenizers.rules import as_spoken


def main() -> None:
    import jiwer
    import kenlm

    parser = argparse.ArgumentParser(description=__doc__)
    for name in "lists", "run", "text":
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    model = jaxlm.load(given.run)
    file = four_gram(given.text, given.lists / "words.arpa")
    arpa = Arpa(str(file), read_lines(file))
    peer = kenlm.Model(str(file))
    tuned = dict[str, dict[str, float]]()
    for split in "dev_other", "test_other":
        flat = sorted(
            read_nbest(given.lists / "inference" / split, "auto", {}),
            key=lambda h: (h.utterance, h.rank),
        )
        texts: dict[str, list[str]] = {}
        for hypothesis in flat:
            texts.setdefault(hypothesis.utterance, []).append(hypothesis.text)
        references = read_references(given.lists / "ground_truth" / split / "text", texts.keys())
        outside = jiwer.wer(
            [references[utterance] for utterance in texts], [some[0] for some in texts.values()]
        )
        spoken = [as_spoken(hypothesis.text) for hypothesis in flat]
        ids = [arpa.ids(text.split()) for text in spoken]
        ngram = arpa.totals(ids)
        gap = np.abs(ngram - [peer.score(text) * math.log(10) for text in spoken]).max()
        print(
            f"{split}: jiwer gives {outside:.4%} before. "
            f"No n-gram score is over {gap:.1e} from KenLM's."
        )
        neural, unknown, spelling = np.transpose(
            [
                (line.log_prob, -line.unknown, line.spelling)
                for line in model.iter_scores(h.text for h in flat)
            ]
        )
        shared = {
            "score": np.array([h.scores["score"] for h in flat]),
            "length": np.array([len(h.text.split()) for h in flat]),
        }
        systems = {
            "KenLM": {
                "lm": ngram,
                "unknown": -np.array([np.sum(some == arpa.unknown) for some in ids]),
            },
            "jaxlm": {"lm": neural, "unknown": unknown, "spelling": spelling},
            "both": {"lm": neural, "unknown": unknown, "spelling": spelling, "ngram": ngram},
        }
        for name, features in systems.items():
            weights = tuned.get(name) or {key: WEIGHTS[key] for key in shared | features}
            result = ranking(texts, shared | features, weights, references, tune=name not in tuned)
            assert result.errors and result.intervals
            tuned[name] = result.weights
            low, high = result.intervals["wer"]
            rates = ", ".join(f"{rate:.4%} {when}" for when, rate in result.errors["wer"].items())
            print(
                f"  {name}: {rates}; "
                f"change {100 * low:+.2f} to {100 * high:+.2f} points; {result.weights}",
                flush=True,
            )


if __name__ == "__main__":
    main()
