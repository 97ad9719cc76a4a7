import sys

import numpy as np
import pandas as pd
import pytest

import spcmon
from spcmon.calibration.curve import Curve
from spcmon.cli import main
from spcmon.patterns.model import Model


def run_with(seed, *faults):
    """Each fault lasts 60 rows, from rows 300, 400 and so on."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(600, 1)) + rng.normal(0, 0.1, (600, 3))
    for start, fault in zip(range(300, 600, 100), faults, strict=False):
        values[start : start + 60] += fault
    return pd.DataFrame(values, columns=list("abc"))


@pytest.fixture
def teach(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plant.yaml").write_text("groups: {press: {channels: [a, b, c], baseline: 250}}")
    run_with(0, (1, -1, 0), (0, 1, -1)).to_csv("run.csv", index=False)

    def command(*labels):
        (tmp_path / "labels.csv").write_text(
            "\n".join(["channel,start_row,end_row,pattern", *labels])
        )
        arguments = "teach-group run.csv --config plant.yaml --labels labels.csv --model model.json"
        monkeypatch.setattr(sys, "argv", ["spcmon", *arguments.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code

    return command


def test_taught_faults_are_named_in_another_run_and_an_untaught_one_is_new(teach):
    assert teach("press,300,359,leak") == teach("press,400,459,slip") == 0
    later = run_with(1, (0, 1, -1), (1, -1, 0), (-1, 0, 1))
    alarms = spcmon.replay(later, config="plant.yaml", model="model.json").alarms
    assert alarms[alarms.detector == "group:press"].pattern.tolist() == ["slip", "leak", "new"]


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("oven,300,359,leak", 'no group "oven"'),
        ("press,300,600,leak", 'last row of "press" is 599'),
        ("press,300,303,leak", "at least 8"),
        ("press,300,359,new", "choose another name"),
    ],
)
def test_a_bad_label_is_refused_with_its_line_and_nothing_is_written(
    teach, tmp_path, capsys, label, words
):
    assert teach(label) == 2
    errors = capsys.readouterr().err
    assert "labels.csv:2" in errors and words in errors and not (tmp_path / "model.json").exists()


def test_a_group_is_taught_in_the_true_values_of_its_calibrated_sensors(teach, tmp_path):
    assert teach("press,300,359,leak") == 0
    (expected,) = Model.read(tmp_path / "model.json").categories
    (tmp_path / "model.json").unlink()
    (tmp_path / "falling.json").write_text(
        Curve("polynomial", (-10, 10), (-10, 10), (0.0, -1.0)).to_json()
    )
    with (tmp_path / "plant.yaml").open("a") as config:
        config.write("\nchannels: {a: {calibration: falling.json}}")
    true = pd.read_csv("run.csv")
    true.assign(a=-true.a).to_csv("run.csv", index=False)
    assert teach("press,300.0,359,leak") == 0
    assert Model.read(tmp_path / "model.json").categories == (expected,)
