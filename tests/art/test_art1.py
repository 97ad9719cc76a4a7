import doctest
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone, is_clusterer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from spcmon import ART1, InputError
from spcmon.art import art1

FOUR = "1100 0001 1000 0011"
S = "11110000 01110000 10110000 11010000 11100000 00001111 00000111 00001011 00001101 00001110"
MOVED = "01110000 10110000 11010000 11100000 00000111 00001011 00001101 00001110 11110000 00001111"
ERODED = "00110000 11000000 00000011 00001100"
WHOLE = "11110000 00001111"


def bits(text):
    return [[int(bit) for bit in row] for row in text.split()]


@pytest.mark.parametrize(
    ("net", "rows", "labels", "templates"),
    [
        (ART1(0.4), FOUR, "0101", "1000 0001"),
        (ART1(0.7), FOUR, "0102", "1000 0001 0011"),
        (ART1(0.5), S, "0001122233", ERODED),
        (ART1(0.5, learning="none"), S, "0000011111", WHOLE),
        (ART1(0.6), MOVED, "0011223345", f"{ERODED} {WHOLE}"),
        (ART1(0.6, learning="none", order="norm"), MOVED, "0000111101", WHOLE),
        (ART1(0.6, learning="union"), MOVED, "0000111101", WHOLE),
    ],
)
def test_worked_examples_give_their_categories_and_templates(net, rows, labels, templates):
    assert net.fit_predict(bits(rows)).tolist() == bits(labels)[0]
    assert net.templates_.tolist() == bits(templates)


def test_all_solutions_include_those_that_exactly_meet_vigilance():
    templates = bits("11110001 01111010")
    net = ART1(0.8).fit(templates)
    [found] = net.solutions(bits("11110010"))
    assert [(one.category, one.match) for one in found] == [(0, 4 / 5), (1, 4 / 5)]
    assert net.templates_.tolist() == templates


def test_a_match_equal_to_vigilance_passes_where_their_product_would_round_up():
    net = ART1(0.55).fit([np.arange(100) < 55])
    assert net.predict([np.ones(100)]).tolist() == [0]


def test_an_unused_category_beats_a_weak_choice_while_one_is_left():
    rows = bits("11111100 10000011")  # 2 * 1 / 7 against 3 / 9
    assert ART1(0.1).fit_predict(rows).tolist() == [0, 1]
    assert ART1(0.1, max_categories=1).fit_predict(rows).tolist() == [0, 0]


def test_rows_past_the_cap_and_empty_rows_are_unclustered():
    net = ART1(0.9, max_categories=2)
    assert net.fit_predict(bits("0000 1000 0100 0010 1000")).tolist() == [-1, 0, 1, -1, 0]
    assert net.predict(bits("0000 0001 0100")).tolist() == [-1, -1, 1]
    assert net.solutions(bits("0000")) == [[]]


def test_a_network_without_categories_recognises_nothing():
    net = ART1().fit(bits("000"))
    assert net.templates_.shape == (0, 3)
    assert net.predict(bits("101")).tolist() == [-1]
    assert net.predict(np.empty((0, 3))).tolist() == []


def test_without_a_cap_there_is_always_another_category():
    net = ART1(1, max_passes=None).fit(np.eye(300))
    assert net.labels_.tolist() == list(range(300))
    assert np.array_equal(net.templates_, np.eye(300))
    assert (net.n_iter_, net.converged_) == (2, True)


def test_a_frozen_category_keeps_its_template_while_another_adapts():
    net = ART1().fit(bits(WHOLE)).freeze([0]).partial_fit(bits("01110000 00000111"))
    assert net.templates_.tolist() == bits("11110000 00000111")
    assert net.frozen_.tolist() == [True, False]


def test_teaching_adds_each_class_as_a_frozen_union():
    net = ART1(0.9).teach(bits("110000 000011 011000"), ["left", "right", "left"])
    assert net.labels_.tolist() == [0, 1, 0]
    net.partial_fit(bits("101000 001100"))
    assert net.templates_.tolist() == bits("111000 000011 001100")
    assert net.classify(bits("101000 000001 001100 100001"), "?") == ["left", "right", "?", "?"]


def test_a_category_resonates_only_if_every_field_passes():
    net = ART1([1, 0.5], fields=[2, 4]).fit(bits("101100"))
    assert net.predict(bits("101010 111100 100011")).tolist() == [0, -1, -1]
    assert net.solutions(bits("101010")) == [[(0, 0.5, (1, 0.5))]]


def test_supervision_parts_rows_that_vigilance_alone_would_join():
    rows, classes = bits("1110 0111"), ["a", "b"]
    assert ART1().fit_predict(rows, classes).tolist() == [0, 0]
    assert ART1(supervised=True).fit(rows, classes).classify(rows) == classes


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        lambda rows: pd.DataFrame(rows).astype({0: bool, 1: "Int64"}),
        csr_array,
        lambda rows: np.array(rows, dtype=bool, order="F"),
        lambda rows: np.array(rows, dtype=np.int8),
        lambda rows: np.array(rows, dtype=np.float32),
    ],
)
def test_any_table_of_bits_gives_the_same_categories(convert):
    assert ART1().fit_predict(convert(bits(S))).tolist() == bits("0001122233")[0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0, 1], [1, 2]], "row 1, column 1 holds 2"),
        ([[0, np.nan]], "column 1 holds nan"),
        (np.array([[-1, 1]], dtype=np.int8), "holds -1"),
        ([[0, 1], [1]], "differ in length"),
        ([0, 1], r"shape \(2,\)"),
        (["0101"], "holds str"),
        (np.empty((0, 4)), "no rows"),
        (None, "shape"),
    ],
)
def test_what_is_not_a_table_of_bits_is_refused_and_nothing_is_forgotten(rows, message):
    net = ART1().fit(bits(WHOLE))
    with pytest.raises(InputError, match=message):
        net.fit(rows)
    assert net.templates_.tolist() == bits(WHOLE)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        *(("vigilance", value) for value in (1.5, -0.1, np.nan, "high", None, [0.5, 0.5])),
        *(("fields", value) for value in ([1, 1], [4, 0], 4, [2.0, 2.0])),
        ("learning", "slow"),
        ("gain", 1),
        ("max_categories", 0),
        ("max_passes", 1.5),
        ("order", "random"),
    ],
)
def test_an_impossible_setting_is_named(setting, value):
    with pytest.raises(InputError, match=f"ART1: {setting} is "):
        ART1(**{setting: value}).fit(bits(FOUR))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda net: ART1().predict(bits(FOUR)), "call `fit` first"),
        (lambda net: net.predict(bits("101")), "have 3 bits; give 4"),
        (lambda net: net.set_params(fields=[2, 2]).predict(bits(FOUR)), "call `fit` again"),
        (lambda net: net.set_params(rho=0.5), "no setting 'rho'"),
        (lambda net: net.freeze([2]), "below 2"),
        (lambda net: net.teach(bits(FOUR), ["a"]), "each of the 4 rows"),
        (lambda net: net.teach(bits("1100"), [np.nan]), "class of row 0"),
        (lambda net: net.set_params(max_categories=2).teach(bits("1100"), [1]), "at least 3"),
        (lambda net: net.set_params(supervised=True).fit(bits(FOUR)), "y is missing"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(ART1(0.4).fit(bits(FOUR)))


def test_scikit_learn_clones_it_and_tunes_it_in_a_pipeline():
    copy = clone(ART1(0.7, learning="none").fit(bits(S)))
    assert repr(copy) == "ART1(vigilance=0.7, learning='none')"
    assert is_clusterer(copy)
    assert not hasattr(copy, "templates_")

    everything = np.arange(10)
    search = GridSearchCV(
        make_pipeline(Binarizer(threshold=2), copy),
        {"art1__vigilance": [0.9, 0.5]},
        scoring=lambda pipeline, rows: -abs(pipeline[-1].n_categories_ - 2),
        cv=[(everything, everything)],
        error_score="raise",
    )
    rows = 5.0 * np.array(bits(MOVED))
    assert search.fit(rows).predict(rows).tolist() == bits("0000111101")[0]


def test_it_runs_without_scikit_learn():
    code = "import sys; sys.modules['sklearn'] = None; import spcmon; spcmon.ART1().fit([[1, 0]])"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_docstrings_examples_run():
    result = doctest.testmod(art1)
    assert result.attempted
    assert not result.failed
