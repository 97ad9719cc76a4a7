import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from spcmon import ART1
from tests.art.reference import Reference

VIGILANCE = st.sampled_from([0, 0.05, 0.1, 0.3, 0.5, 0.55, 2 / 3, 0.7, 0.9, 1])
RULE = st.sampled_from(["intersection", "union", "none"])


@st.composite
def cases(draw):
    """Settings, and noisy copies of a few prototypes, some of them empty."""
    fields = draw(st.lists(st.sampled_from([1, 3, 8, 63, 64, 65, 330]), min_size=1, max_size=3))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    prototypes = random.random((5, sum(fields))) < random.random((5, 1))
    noise = random.random((24, sum(fields))) < draw(st.sampled_from([0, 0.03, 0.3]))
    rows = (prototypes[random.integers(5, size=24)] ^ noise).astype(int).tolist()
    return rows, {
        "fields": fields,
        "vigilance": [draw(VIGILANCE) for _ in fields],
        "learning": [draw(RULE) for _ in fields],
        "gain": draw(st.sampled_from([1.25, 2, 5])),
    }


@settings(max_examples=80)
@given(cases(), st.sampled_from([1, 3, 24]))
def test_the_packed_search_agrees_with_explicit_weights(case, cap):
    rows, options = case
    reference = Reference(len(rows[0]), cap, **options)
    net = ART1(max_categories=cap, **options).fit(rows[:20])

    assert net.labels_.tolist() == [reference.present(row) for row in rows[:20]]
    assert net.templates_.tolist() == reference.templates.tolist()
    expected = [reference.solutions(row) for row in rows[18:]]
    assert [[one.category for one in found] for found in net.solutions(rows[18:])] == expected
    assert net.predict(rows[18:]).tolist() == [[*found, -1][0] for found in expected]


@given(cases())
def test_match_tracking_agrees_with_explicit_weights(case):
    rows, options = case
    rows = list(dict.fromkeys(map(tuple, rows)))
    classes = [sum(row) % 3 for row in rows]
    reference = Reference(len(rows[0]), len(rows), **options)
    net = ART1(supervised=True, **options).fit(rows, classes)

    assert net.labels_.tolist() == [*map(reference.present, rows, classes)]
    assert net.templates_.tolist() == reference.templates.tolist()
    assert net.category_classes_ == reference.classes


@given(cases(), st.integers(1, 23))
def test_learning_in_two_parts_equals_learning_at_once(case, cut):
    rows, options = case
    whole, parts = ART1(**options).fit(rows), ART1(**options)
    labels = [*parts.partial_fit(rows[:cut]).labels_, *parts.partial_fit(rows[cut:]).labels_]
    assert labels == whole.labels_.tolist()
    assert np.array_equal(parts.templates_, whole.templates_)


@settings(max_examples=200)
@given(cases(), st.booleans())
def test_passes_become_stable_even_with_contradictory_classes(case, supervised):
    rows, options = case
    net = ART1(max_passes=100, supervised=supervised, **options).fit(rows, np.arange(24) % 2)
    assert net.converged_
    if not supervised:
        assert np.array_equal(net.predict(rows), net.labels_)
