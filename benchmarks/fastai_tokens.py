"""Our ULMFiT tokenizer beside fastai's, which uses spaCy.

python -m benchmarks.fastai_tokens TABLE
"""

import difflib
import sys
from collections import Counter
from collections.abc import Sequence

import jaxlm
from jaxlm.config.settings import DataSettings
from jaxlm.text.records.sources import Source
from jaxlm.text.tokenizers.rules import Ulmfit


def compare(texts: Sequence[str]) -> tuple[float, Counter[tuple[str, str]]]:
    """The share of fastai's tokens that ours match in order, and each stretch that differs, as
    (theirs, ours).
    """
    from fastai.text.core import SpacyTokenizer, TokenizeWithRules

    equal = 0
    total = 0
    differences = Counter[tuple[str, str]]()
    for text, tokens in zip(texts, TokenizeWithRules(SpacyTokenizer())(texts), strict=True):
        theirs = list(tokens)
        ours = Ulmfit()(text)
        total += len(theirs)
        for change, a, b, c, d in difflib.SequenceMatcher(
            None, theirs, ours, autojunk=False
        ).get_opcodes():
            if change == "equal":
                equal += b - a
            else:
                differences[" ".join(theirs[a:b]), " ".join(ours[c:d])] += 1
    return equal / total, differences


def main() -> None:
    records = Source(sys.argv[1], DataSettings.of(jaxlm.get_config("classifier"))).records()
    share, differences = compare([str(record.fields[0]) for record in records])
    print(
        f"{share:.2%} of fastai's tokens are equal. {differences.total():,} differences; "
        "the commonest:"
    )
    for (theirs, ours), count in differences.most_common(15):
        print(f"{count}\tfastai {theirs!r}\tjaxlm {ours!r}")


if __name__ == "__main__":
    main()
