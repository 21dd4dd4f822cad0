"""Giving a recogniser's words the letter case that a model expects."""

import functools

import numpy as np

from jaxlm.speech.casing import in_models_case
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.tokenizers.rules import SPACE, Characters
from jaxlm.text.word_reader import WordReader
from tests.tasks.test_surprisal import Bigrams


def test_each_word_gets_the_case_that_trying_every_one_would_choose():
    vocabulary = Vocabulary.build([*"abcABC1", SPACE], [1] * 8)
    processor = TextProcessor(Characters(), vocabulary)
    network = Bigrams(vocabulary, np.ones(len(vocabulary)))

    def log_prob(words):
        ids = [network.start, *vocabulary.encode(processor.tokenizer(" ".join(words)))]
        return network.table[ids[:-1], ids[1:]].sum()

    def recased(line):
        words = []
        for word in line.split():
            forms = word, word.capitalize(), word.upper()
            words.append(max(forms, key=lambda form: log_prob([*words, form])))
        return " ".join(words)

    random = np.random.default_rng(0)
    lines = [" ".join("".join(random.choice([*"abc1  "], 14)).split()) for _ in range(150)]
    found = list(
        in_models_case(functools.partial(WordReader, network, processor), processor, lines)
    )
    assert found == list(map(recased, lines))
    words = " ".join(found).split()
    assert all(any(map(has_case, words)) for has_case in (str.islower, str.istitle, str.isupper))
