import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from spcmon.art.art2 import ART2
from spcmon.errors import InputError

ROWS = arrays(float, (12, 4), elements=st.integers(0, 9).map(float))


def test_a_row_that_resonates_turns_its_template_by_the_rate():
    net = ART2(0.9, rate=0.5).fit([[3, 4], [8, 6], [1, 0]])  # the first two have a cosine of 0.96
    assert net.labels_.tolist() == [0, 0, 1]
    assert net.templates_ == pytest.approx(np.array([[0.5**0.5] * 2, [1, 0]]))
    assert ART2(0.97).fit([[3, 4], [8, 6]]).labels_.tolist() == [0, 1]


def test_a_part_below_the_threshold_is_lost_for_good():
    net = ART2(0.5, rate=0.5, threshold=0.2).fit([[10, 1], [10, 9]])
    assert net.templates_.tolist() == [[1, 0]]


def test_an_unused_category_can_outbid_a_poor_match():
    rows = [[1, 0], [1, 1]]
    assert [ART2(0, choice=c).fit(rows).labels_.tolist() for c in (0.4, 0.6)] == [[0, 0], [0, 1]]


def test_a_winner_of_another_class_makes_a_row_found_its_own_category():
    net = ART2(0.8).fit([[1, 0], [1, 0.2]], ["a", "b"])
    assert net.classify([[5, 0], [5, 2], [0, 1], [0, 0]], "?") == ["a", "b", "?", "?"]


@given(ROWS)
def test_size_does_not_matter_and_nor_does_learning_in_two_parts(rows):
    whole = ART2().fit(rows)
    parts = ART2().fit(rows[:5] * 4).partial_fit(rows[5:] / 8)
    assert parts.labels_.tolist() == whole.labels_[5:].tolist()
    assert np.linalg.norm(whole.templates_, axis=1) == pytest.approx(1)


@pytest.mark.parametrize("rows", [[[1, -1]], [[1, np.nan]], [1, 2]])
def test_what_is_no_table_of_numbers_from_zero_up_is_refused(rows):
    with pytest.raises(InputError, match="from 0 up"):
        ART2().fit(rows)
