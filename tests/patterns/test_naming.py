import numpy as np
import pytest

from tests.patterns.bench import FAULTS, NOISES, ONSET, Run, faulty, white

LASTING = {name: fault for name, fault in FAULTS.items() if name != "spike"}


def test_faults_are_named_32_points_after_their_onset():
    streams, kinds = faulty(np.random.default_rng(1), FAULTS, 100, 32)
    right = Run(streams).last() == kinds
    assert right.mean() > 0.96
    assert min(right[kinds == kind].mean() for kind in FAULTS) > 0.86


def test_a_name_does_not_depend_on_size():
    huge = {
        "shift_up": lambda s: s.noise + 30,
        "trend_down": lambda s: s.noise - 2 * s.age,
        "cycle": lambda s: s.noise + 40 * np.sin(2 * np.pi * s.turns(3, 20)),
        "systematic": lambda s: s.noise + 25 * np.cos(np.pi * s.age),
        "instability": lambda s: 20 * s.noise,
        "stratification": lambda s: s.noise / 50,
        "mixture": lambda s: s.noise + 20 * s.sides(),
        "spike": lambda s: s.noise + 1e4 * (s.age == 1),
    }
    streams, kinds = faulty(np.random.default_rng(2), huge, 30, 40)
    assert np.mean(Run(streams).last() == kinds) > 0.97


def test_slow_cycles_and_drifts_are_named_in_the_end():
    slow = {
        "cycle": lambda s: s.noise + 2 * np.sin(2 * np.pi * s.turns(50, 200)),
        "trend_up": lambda s: s.noise + 0.006 * s.age,
    }
    streams, kinds = faulty(np.random.default_rng(3), slow, 30, 900)
    assert np.mean(Run(streams).last() == kinds) > 0.9


def test_two_faults_at_once_raise_one_alarm_with_one_of_their_names_or_new():
    both = {"both": lambda s: 2.5 * s.noise + 3}
    run = Run(faulty(np.random.default_rng(4), both, 30, 80)[0], budget=10**6)
    assert len(run.alarms) == 30
    assert set(run.last()) <= {"shift_up", "instability", "new"}


@pytest.mark.parametrize("noise", ["white", "autocorrelated 0.5", "bounded"])
def test_a_fault_is_one_alarm_that_keeps_its_name_and_clears(noise):
    streams, kinds = faulty(np.random.default_rng(5), LASTING, 15, 150, 150, NOISES[noise])
    run = Run(streams, budget=100_000)
    assert 0.97 < len(run.alarms) / len(kinds) < 1.05
    assert np.mean(run.last() == kinds) > 0.94
    ends = np.array([alarm.end_row or np.inf for alarm in run.alarms]) - (ONSET + 150)
    assert np.mean((ends >= -1) & (ends < 100)) > 0.93


def test_a_shift_is_placed_and_sized():
    streams, _ = faulty(np.random.default_rng(6), {"": lambda s: s.noise + 2}, 40, 100)
    run = Run(streams, budget=10**6)
    assert np.median(abs(run.last("onset_row") - ONSET)) <= 1
    assert np.median(run.last("size")) == pytest.approx(2, abs=0.15)


def test_a_held_reading_is_not_stuck_but_a_far_longer_hold_is():
    values = NOISES["held 4 times"](np.random.default_rng(7), (1, 800))[0]
    assert not Run(values, budget=10**6).alarms
    values[600:] = values[600]
    [alarm] = Run(values, budget=10**6, min_effect=50).alarms
    assert (alarm.pattern, alarm.onset_row) == ("stuck", 600)
    assert not Run(values, budget=10**6, on_change=True).alarms


@pytest.mark.parametrize(
    ("fault", "caught"),
    [
        (lambda s: s.noise + 1, False),
        (lambda s: s.noise + 3, True),
        (lambda s: 1.5 * s.noise, False),
        (lambda s: 3.5 * s.noise, True),
        (lambda s: 0.2 * s.noise, False),
        (lambda s: s.noise + 10 * (s.age == 1), True),
    ],
)
@pytest.mark.parametrize("effect", [{"min_effect": 2}, {"min_effect": 10, "effect_in_units": True}])
def test_only_changes_beyond_the_least_effect_alarm(fault, caught, effect):
    streams, _ = faulty(np.random.default_rng(8), {"": fault}, 40, 200)
    assert np.mean(Run(5 * streams, **effect).last() != "normal") == pytest.approx(
        float(caught), abs=0.1
    )


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda age: 2.0 + 0 * age, "Running 2 °C above baseline since 00:09:20 (20 sigma)"),
        (lambda age: -0.02 * (age + 1), "Falling 1.2 °C a minute since 00:09:2"),
        (lambda age: 3 * np.cos(2 * np.pi * age / 15), "Swinging ±3 °C every 15 seconds since"),
        (lambda age: 4.0 * (age == 0), "A brief jump of 4 °C up at 00:09:20"),
    ],
)
def test_an_explanation_is_in_the_channels_units_and_times(fault, words):
    wiggle = white(np.random.default_rng(9), ONSET + 90) * 0.1
    wiggle[ONSET] = 0
    values = 180 + wiggle + np.concatenate([np.zeros(ONSET), fault(np.arange(90))])
    [alarm] = Run(values, budget=10**6, unit="°C").alarms
    assert alarm.explanation.startswith(words)


def test_a_close_call_gives_a_second_name():
    streams, _ = faulty(np.random.default_rng(10), {"": lambda s: s.noise + 1.2}, 60, 24)
    pairs = {(alarm.pattern, alarm.second_pattern) for alarm in Run(streams).alarms}
    assert {("shift_up", "trend_up"), ("shift_up", None)} <= pairs


@pytest.mark.parametrize("noise", ["white", "autocorrelated 0.8", "wandering"])
@pytest.mark.parametrize(("turn", "name"), [(1, "shift_up"), (-1, "systematic")])
def test_a_huge_fault_keeps_its_name_when_it_has_outgrown_the_window(noise, turn, name):
    streams = NOISES[noise](np.random.default_rng(0), (10, 3000))
    streams[:, ONSET:] += 4000 * turn ** np.arange(3000 - ONSET)
    assert set(Run(streams).last()) == {name}


@pytest.mark.parametrize(("points", "words"), [(1, "jump of 100,000 down"), (80, "100,000 below")])
def test_a_code_for_no_value_on_a_fine_gauge_is_told_at_its_true_size(points, words):
    values = 20 + 0.001 * white(np.random.default_rng(1), 2080)
    values[2000 : 2000 + points] = -99_999
    [alarm] = Run(values + 0.001 * white(np.random.default_rng(2), 2080), baseline=None).alarms
    assert words in alarm.explanation


def test_a_cycle_keeps_its_name_over_many_turns():
    streams, _ = faulty(np.random.default_rng(1), {"": FAULTS["cycle"]}, 100, 240)
    assert np.mean(Run(streams, budget=10**5).last() == "cycle") > 0.95
