"""With --config, a file of raw readings gives what a file of their true values gives."""

import json
from pathlib import Path

import pytest

from spcmon.calibration.curve import Curve
from spcmon.patterns.model import Model
from tests.comparison.runs import labelled_run

FALLING = Curve("polynomial", (0, 10), (20, 30), (0.0, -1.0), "mm")  # 30 less the reading


@pytest.fixture
def spcmon(spcmon_command):
    run, labels = labelled_run(repeats=2)
    run.to_csv("true.csv", index=False)
    (30 - run).to_csv("raw.csv", index=False)
    labels.to_csv("labels.csv", index=False)
    Path("falling.json").write_text(FALLING.to_json())
    configure()
    return spcmon_command


def configure(more=""):
    Path("plant.yaml").write_text(f"channels: {{bore: {{calibration: falling.json, {more}}}}}")


def both(spcmon, command, *options):
    runs = ("true.csv",), ("raw.csv", "--config", "plant.yaml")
    return [json.loads(spcmon(command, *run, *options, "--json")[1]) for run in runs]


def test_a_chart_has_the_limits_and_signals_of_the_true_values(spcmon):
    expected, found = both(spcmon, "chart")
    assert found["center"] == pytest.approx(expected["center"])
    assert found["signals"] == expected["signals"] != []


def test_a_chart_takes_the_specification_and_leaves_out_what_is_not_valid(spcmon):
    configure("spec: {high: 25.02}, valid: {high: 25.05}")
    expected, found = both(spcmon, "chart")
    assert found["values"] == pytest.approx([x for x in expected["values"] if x <= 25.05])
    assert found["capability"]["usl"] == 25.02


def test_teaching_gives_the_templates_of_the_true_values(spcmon):
    spcmon("teach", "true.csv", "--labels", "labels.csv", "--model", "true.json")
    spcmon(
        "teach", "raw.csv", "--labels", "labels.csv", "--model", "raw.json", "--config=plant.yaml"
    )
    expected, found = (Model.read(Path(name)).categories for name in ("true.json", "raw.json"))
    assert [c.templates for c in found] == [c.templates for c in expected] != []


@pytest.mark.parametrize("command", [("teach", "--model", "site.json"), ("compare",)])
def test_rows_of_a_channel_that_is_watched_by_subgroups_are_refused(spcmon, command):
    configure("chart: {type: xbar-r, subgroup: 5}")
    status, said = spcmon(*command, "raw.csv", "--labels", "labels.csv", "--config", "plant.yaml")
    assert status == 2 and "labels.csv:2" in said and "subgroups" in said
