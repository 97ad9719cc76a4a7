import numpy as np
import pandas as pd
import pytest

from spcmon.errors import InputError

MOMENT = "2026-03-13 20:05:09"


def table(times, header="time"):
    return f"{header};a\n" + "".join(f"{time};{n}.5\n" for n, time in enumerate(times))


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-13T20:05:09Z",
        "2026-03-13 21:05:09+01:00",
        "2026-03-13T15:05:09.000-0500",
        "2026/03/13 20:05:09",
        "2026.03.13 20:05:09",
        "2026-03-13-20.05.09",
        "2026-03-13_20:05:09",
        "13.03.2026 20:05:09",
        "13.03.26 20:05:09,000",
        "13.03.2026, 20:05:09",
        "13.3.2026 20.05.09",
        "3/13/2026 8:05:09 PM",
        "3/13/26 8:05:09\u202fp.m.",
        "03-13-2026 20:05:09:000",
        "13-Mar-26 20:05:09",
        "13MAR2026:20:05:09",
        "13. März 2026 20:05:09",
        "13 mars 2026 20:05:09",
        "March 13, 2026 8:05:09 PM",
        "Fri Mar 13 20:05:09 2026",
        "Fri Mar 13 21:05:09 CET 2026",
        "Fri, 13 Mar 2026 20:05:09 GMT",
        "20260313T200509",
        "20260313200509",
        "20260313 20:05:09",
        "1773432309",
        "1773432309000",
        "1773432309000000000",
        "1773432309.0",
        "46094.83690972",
        "3856277109",
    ],
)
def test_each_spelling_gives_the_same_moment(read, written):
    assert read(table([written])).times == [MOMENT]


@pytest.mark.parametrize(
    ("written", "times"),
    [
        (
            ["13/03/2026 12:00 AM", "13/03/2026 12:30 PM"],
            ["2026-03-13 00:00:00", "2026-03-13 12:30:00"],
        ),
        (["13.03.2026 23:59", "14.03.2026"], ["2026-03-13 23:59:00", "2026-03-14 00:00:00"]),
        (["13.03.2026 24:00"], ["2026-03-14 00:00:00"]),
        (["01.02.2026 08:00"], ["2026-02-01 08:00:00"]),
        (["02/02/2026 08:00"], ["2026-02-02 08:00:00"]),
        (["01/02/2026 23:59", "02/02/2026 00:00"], ["2026-02-01 23:59:00", "2026-02-02 00:00:00"]),
        (["02/01/2026 23:59", "02/02/2026 00:00"], ["2026-02-01 23:59:00", "2026-02-02 00:00:00"]),
        (["26-03-12 23:59", "26-03-13 00:00"], ["2026-03-12 23:59:00", "2026-03-13 00:00:00"]),
        (["20260312", "20260313"], ["2026-03-12 00:00:00", "2026-03-13 00:00:00"]),
        (["23:59:30", "0:00:30"], ["1970-01-01 23:59:30", "1970-01-02 00:00:30"]),
        (["2026-03-13 08:00:00.25"], ["2026-03-13 08:00:00.250000"]),
        (["59:58.5", "59:59.5"], ["1970-01-01 00:59:58.500000", "1970-01-01 00:59:59.500000"]),
    ],
)
def test_times_that_invite_a_misreading_are_read_rightly(read, written, times):
    assert read(table(written)).times == times


@pytest.mark.parametrize(
    "written", [["01/02/2026", "01/03/2026"], ["01/02/26 08:00", "01/02/26 09:00"]]
)
def test_day_and_month_are_never_guessed(read, written):
    with pytest.raises(InputError, match="--date-order dmy or --date-order mdy"):
        read(table(written))


def test_a_second_time_column_settles_day_and_month(read):
    text = "TimeString;a;Time_ms\n12/03/2026 23:00:00;1,5;46093958333,333\n"
    assert read(text).times == ["2026-03-12 23:00:00"]


@pytest.mark.usefixtures("small_chunks")
def test_a_thirteenth_far_below_the_head_settles_day_and_month(read):
    times = read(table(["03/04/2026 08:00"] * 500 + ["03/13/2026 08:00"])).times
    assert (times[0], times[-1]) == ("2026-03-04 08:00:00", "2026-03-13 08:00:00")


def test_many_times_against_the_stated_order_are_refused(read):
    with pytest.raises(InputError, match="no readable time"):
        read(table(["03/13/2026 08:00"] * 9), date_order="dmy")


def test_am_and_pm_may_have_a_column_of_their_own(read):
    run = read(table(["3/13/2026;11:59:00;AM", "3/13/2026;01:00:00;PM"], "Date;Time;Half"))
    assert run.times == ["2026-03-13 11:59:00", "2026-03-13 13:00:00"]


def test_times_of_day_may_run_backwards_through_midnight(read):
    assert read(table(["00:01", "00:00", "23:59", "23:58"])).values == {"a": [3.5, 2.5, 1.5, 0.5]}


def test_elapsed_time_is_read_in_its_unit(read):
    assert read(table([0, 90], "Time [min]")).times[1] == "1970-01-01 01:30:00"


AUTUMN = [f"2026-10-25 {clock}" for clock in ("02:58", "02:59", "02:00", "02:01")]


@pytest.mark.parametrize("step", [1, -1])
def test_the_hour_that_autumn_repeats_keeps_its_order(read, step):
    header, *rows = table(AUTUMN).splitlines()
    text = "\n".join([header, *rows[::step]])
    as_written, in_berlin = read(text), read(text, timezone="Europe/Berlin")
    assert as_written.values == in_berlin.values == {"a": [0.5, 1.5, 2.5, 3.5]}
    assert "--timezone" in as_written.run.notes[0]
    assert [time[11:16] for time in in_berlin.times] == ["00:58", "00:59", "01:00", "01:01"]


def test_tags_one_after_another_through_a_clock_change_need_the_zone(read):
    times = ["2026-10-25 01:00", *AUTUMN, "2026-10-25 03:00"]
    text = "time,tag,value\n" + "".join(
        f"{t},{tag},{n}\n" for tag in "xy" for n, t in enumerate(times)
    )
    with pytest.raises(InputError, match="--timezone"):
        read(text)
    assert read(text, timezone="Europe/Berlin").values == {tag: list(range(6)) for tag in "xy"}


@pytest.mark.usefixtures("small_chunks")
def test_shuffled_rows_come_back_in_time_order_with_their_text(read):
    order = np.random.default_rng(1).permutation(1500)
    times = pd.date_range("2026-03-13", periods=len(order), freq="s")
    cells = [f"off {n}" if n % 100 == 7 else f"{n}.5" for n in range(len(order))]
    samples = read("time,a\n" + "".join(f"{times[n]},{cells[n]}\n" for n in order)).samples
    assert [
        word or str(value) for word, value in zip(samples.word, samples.value, strict=True)
    ] == cells


def test_newest_first_reverses_the_rows_of_one_minute_too(read):
    run = read(table(["2026-03-13 08:01", "2026-03-13 08:00", "2026-03-13 08:00"]))
    assert run.values == {"a": [2.5, 1.5, 0.5]}
