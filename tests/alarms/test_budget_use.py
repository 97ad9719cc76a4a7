import pytest
from hypothesis import given
from hypothesis import strategies as st

from spcmon.alarms.budget_use import BudgetUse
from spcmon.records import Baseline

FIXED = Baseline("flow", "", 1, 499, None, 500, 0.0, 1.0, 1000.0, True)
LEARNING = Baseline("flow", "", 1, 499, None, 500, 0.0, 1.0, 1000.0, False, low=-3.0, high=3.0)
ROWS = st.integers(0, 60)


def brief(count):
    return [(100 * number, 100 * number + 1) for number in range(count)]


@given(st.lists(st.tuples(ROWS, st.none() | st.integers(0, 20))), ROWS, ROWS)
def test_each_watched_row_in_alarm_counts_once(lengths, start, stop):
    lengths.sort(key=lambda alarm: alarm[0])
    alarms = [(first, None if more is None else first + more) for first, more in lengths]
    use = BudgetUse.measure(alarms, rows := range(start, stop), len(rows), FIXED)
    in_alarm = {r for r in rows for a, b in alarms if a <= r and (b is None or r <= b)}
    assert use.rows_in_alarm == len(in_alarm)
    assert use.alarms == sum(start <= first < stop for first, _ in alarms)


@pytest.mark.parametrize(
    ("alarms", "rows", "symptom"),
    [
        ([(700, None)], 1000, "in alarm for over a quarter of the time"),
        ([(800, None)], 1000, None),
        ([(10, None)], 100, None),
        (brief(10), 1500, "far over its budget"),
        (brief(9), 1000, None),
        (brief(40), 10_000, None),
    ],
)
def test_a_baseline_is_doubted_only_beyond_chance(alarms, rows, symptom):
    use = BudgetUse.measure(alarms, range(rows), rows, FIXED)
    assert (use.symptom, use.allowed) == (symptom, rows / 1000)


def test_only_a_fixed_baseline_is_told_to_keep_learning():
    fixed, learning = (
        BudgetUse.measure([(0, None)], range(900), 900, b) for b in (FIXED, LEARNING)
    )
    assert "keep learning" in fixed.misfit and "keep learning" not in learning.misfit
