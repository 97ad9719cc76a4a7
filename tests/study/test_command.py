import json
import sys

import numpy as np
import pandas as pd
import pytest

import spcmon
from spcmon.cli import main

VALUES = np.random.default_rng(0).normal(10, 1, 60).round(2)
LOTS = np.arange(60) // 5


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives the exit status, the output and the errors of the command on a table or a text."""
    monkeypatch.chdir(tmp_path)

    def command(table, *arguments):
        text = table if isinstance(table, str) else pd.DataFrame(table).to_csv(index=False)
        (tmp_path / "run.csv").write_text(text, "utf-8")
        monkeypatch.setattr(sys, "argv", ["spcmon", "chart", "run.csv", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return command


def means(run, table, *arguments):
    status, out, errors = run(table, "--type", "xbar-r", "--json", *arguments)
    assert status == 0, errors
    return json.loads(out)["values"]


def test_the_json_holds_limits_for_each_point_and_signals_from_one(run):
    _, out, _ = run(
        {"x": [*VALUES, 20]}, "--type", "i", "--value", "x", "--baseline", "60", "--json"
    )
    found = json.loads(out)
    assert len(found["lcl"]) == len(found["ucl"]) == 61
    assert found["center"] == pytest.approx(VALUES.mean())
    assert {"point": 61, "rule": "nelson1", "direction": "up"} in found["signals"]
    assert list(found["rules"]) == [f"nelson{n}" for n in range(1, 9)]


DAYS = pd.Timestamp("2026-03-13") + pd.to_timedelta(LOTS, "D")
TIMES = pd.Timestamp("2026-03-13") + pd.to_timedelta(np.arange(60) * 12, "min")


@pytest.mark.parametrize(
    ("ids", "by"),
    [
        (LOTS + 1, "id"),
        (LOTS + 1, "ID"),
        ([f"L{lot}" for lot in LOTS], "id"),
        (["ABC"[lot % 3] for lot in LOTS], "id"),
        ([f"L{at // 5}" if at % 5 == 0 else "" for at in range(60)], "id"),
        (DAYS, "id"),
        (TIMES, "1h"),
        (LOTS, "5"),
    ],
)
@pytest.mark.parametrize("name", ["bore", "value"])
def test_subgroups_by_id_count_or_time_are_the_same(run, ids, by, name):
    found = means(run, {"id": ids, name: VALUES}, "--value", name, "--subgroup", by)
    assert found == pytest.approx(VALUES.reshape(-1, 5).mean(axis=1))


@pytest.mark.parametrize(
    "name", ["sample", "day", "hour", "time", "batch", "tag", "status", "date"]
)
def test_an_id_column_may_have_any_name_beside_a_time(run, name):
    table = {"timestamp": TIMES, name: DAYS if name == "date" else LOTS + 1, "x": VALUES}
    found = means(run, table, "--value", "x", "--subgroup", name)
    assert found == pytest.approx(VALUES.reshape(-1, 5).mean(axis=1))


def test_ids_that_never_repeat_only_label_single_values(run):
    table = {"batch": [f"B{at}" for at in range(60)], "x": VALUES}
    found = json.loads(run(table, "--type=ewma", "--value=x", "--subgroup=batch", "--json")[1])
    assert (found["estimator"], found["subgroups"][-1]) == ("moving-range", "B59")


def test_a_subgroup_may_be_a_row_or_be_stacked(run):
    wide = pd.DataFrame(VALUES.reshape(-1, 5), columns=[f"x{n}" for n in range(5)])
    stacked = wide.reset_index(names="lot").melt("lot")
    expected = pytest.approx(wide.mean(axis=1).tolist())
    assert means(run, wide, "--value", "x*") == expected
    assert means(run, wide, "--value", "x0,x1,x2,x3,x4") == expected
    assert means(run, stacked, "--value", "value", "--subgroup", "lot") == expected


def test_a_missing_value_shrinks_its_subgroup_and_is_reported(run):
    table = {"lot": LOTS, "x": np.where(np.arange(60) == 7, np.nan, VALUES)}
    found = json.loads(run(table, "--type=xbar-s", "--value=x", "--subgroup=5", "--json")[1])
    assert found["sizes"][:3] == [5, 4, 5] and "data row 8" in found["notes"][0]


def test_a_tag_of_a_long_file_with_decimal_commas_is_charted(run):
    lines = (
        f"{t};{tag};{v + (tag == 'b')}" for t, v in zip(TIMES, VALUES, strict=True) for tag in "ab"
    )
    text = "time;tag;value\n" + "\n".join(lines).replace(".", ",")
    assert json.loads(run(text, "--value", "a", "--json")[1])["values"] == VALUES.tolist()
    status, _, errors = run(text, "--value", "value")
    assert status == 2 and '"a", "b"' in errors


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--value y", 'no column of numbers called "y"; give --value one of "x"'),
        ("--value word", 'no column of numbers called "word"'),
        ("--value x --type z", "use one of i, mr"),
        ("--value x --type xbar-r", "--subgroup: the X-bar/R chart needs subgroups"),
        ("--value x --type xbar-r --subgroup nothing", 'no column called "nothing"'),
        ("--value x --type xbar-r --subgroup 1", "cannot have 1 values"),
        ("--value x --type xbar-r --subgroup 1h", "no times"),
        ("--value x --type p", "--size: the p chart needs the size"),
        ("--value x --type p --size nothing", 'called "nothing"'),
        ("--value x --type u --size 0", "size is 0"),
        ("--value x --baseline 0", "--baseline"),
        ("--value x --type ewma --weight 1.5", "weight is 1.5; use a value above 0 and at most 1"),
        ("--value x --sigmas nan", "--sigmas"),
        ("--value x --rules nelson9", 'no rule "nelson9"'),
        ("--value x --rule-length nelson2=1", "from 2 to 60"),
        ("--value x --exclude 61", "from 1 to 60"),
        ("--value x --exclude 1-60", "fewer than two"),
        ("--value x --lsl 3 --usl 2", "below --usl"),
        ("--value x --estimator pooled", "does not suit"),
        ("--value x --type t2", "from 2 to 500 channels"),
        ("--value x --html run.csv", "would replace the data"),
        ("", "give --value one of"),
    ],
)
def test_what_cannot_be_charted_is_refused_with_a_remedy(run, arguments, words):
    status, out, errors = run({"x": VALUES, "z": VALUES[::-1], "word": "ok"}, *arguments.split())
    assert (status, out) == (2, "") and words in errors


def test_python_gives_a_table_of_points_and_plotly_figures():
    study = spcmon.chart(pd.DataFrame({"x": [*VALUES, 20]}), value="x", usl=14, baseline=60)
    assert study.points.loc[61, "rules"].startswith("nelson1")
    assert {"UCL", "value", "signals", "USL"} <= {trace.name for trace in study.figure().data}
    assert sum(study.histogram().data[0].y) == 60
