import json
from pathlib import Path

import pytest

from spcmon.calibration.curve import Curve

POINTS = [(raw / 2, (raw / 2) ** 2) for raw in range(2, 12)]


@pytest.fixture
def calibrate(spcmon_command):
    def run(*options, heading="raw,true", points=POINTS, line="{},{}"):
        lines = [heading, *(line.format(*point) for point in points)]
        Path("table.csv").write_text("\n".join(filter(None, lines)), "utf-8")
        return spcmon_command("calibrate", "table.csv", *options)

    return run


def test_the_best_fit_is_saved_beside_the_table_with_its_plots(calibrate):
    status, printed = calibrate(heading="Sensor [V],Reference [bar]")
    curve = Curve.read(Path("table.json"))
    assert (status, curve.kind, curve.unit) == (0, "polynomial", "bar")
    assert curve([1.25, 5.2]) == pytest.approx([1.25**2, 5.2**2])
    assert all(name in printed for name in ("degree 2", "Monotone spline", "Network 1-7-3-1"))
    assert Path("table.html").is_file()


def test_the_fit_that_is_asked_for_is_saved_where_it_is_asked_for(calibrate):
    _, printed = calibrate("--fit", "network", "--out", "fits/a.json", "--json")
    errors = {fit["kind"]: fit["rms_error"] for fit in json.loads(printed)["held_out"]}
    assert errors["polynomial"] < errors["network"] < 0.1
    assert Curve.read(Path("fits/a.json")).kind == "network"


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ({"heading": "temp_C,mV", "line": "{1},{0}"}, ()),
        ({"heading": "", "points": POINTS[::-1] + POINTS[:2]}, ()),
        ({"heading": "run;b;a", "line": "7;{1};{0}"}, ("--raw", "A", "--true", "2")),
    ],
)
def test_columns_and_rows_may_come_in_any_order(calibrate, table, options):
    assert calibrate(*options, **table)[0] == 0
    assert Curve.read(Path("table.json"))(3.3) == pytest.approx(3.3**2)


@pytest.mark.parametrize(
    ("row", "point"),
    [(5, (3.0, 90)), (5, (3.0, 0.5)), (5, (30, 9.0)), (10, (5.5, 2)), (6, (3.5, 9))],
)
def test_a_table_that_is_not_monotone_is_refused_with_the_row(calibrate, row, point):
    status, printed = calibrate(points=[*POINTS[: row - 1], point, *POINTS[row:]])
    assert status == 2
    assert printed.startswith(f"table.csv, data row {row}: the table is not monotone")
    assert not Path("table.json").exists()


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        ({"points": POINTS[:3]}, (), "too few different points (3)"),
        ({"points": [*POINTS, (6, "n/a")]}, (), 'data row 11: true is "n/a"'),
        ({"points": [("(2)", "(1)"), *POINTS]}, (), "minus sign"),
        ({"points": [("(2.5)", "(1)"), *POINTS]}, (), 'data row 1: true is "(1)"'),
        ({"heading": "a,b"}, (), "name them with --raw and --true"),
        ({}, ("--raw", "volts"), 'no column "volts"'),
        ({}, ("--out", "table.csv"), "would replace the table"),
    ],
)
def test_a_table_or_option_that_cannot_be_used_gets_a_message(calibrate, table, options, words):
    status, printed = calibrate(*options, **table)
    assert status == 2
    assert words in printed
