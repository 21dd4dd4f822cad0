import pytest

import jaxlm
from jaxlm.text.records.word_tests import Pair, read_word_test

REST = ["book\tpaper\t7.46", "plane\tcar\t5.77"]


@pytest.mark.parametrize("heading", [[], ["Word 1\tWord 2\tHuman (mean)"], ["WordSim-353"]])
@pytest.mark.parametrize("score", ["7.35", "7,35", "7.35E+00", "N\t7.35"])
def test_scores_as_tables_spell_them(heading, score):
    found = read_word_test("file", [*heading, f"tiger\tcat\t{score}", *REST])
    assert found[0] == Pair(["tiger", "cat"], 7.35) and len(found) == 3


@pytest.mark.parametrize("score", ["NaN", "inf", "n/a", "#DIV/0!", "about 7"])
def test_a_first_pair_with_a_bad_score_is_not_taken_for_a_header(score):
    with pytest.raises(jaxlm.UsageError, match="file, line 1: not two words and a score"):
        read_word_test("file", [f"tiger\tcat\t{score}", *REST])
