import json
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.comparison.runs import labelled_run


@pytest.fixture
def compare(spcmon_command):
    def run(*options, change=lambda labels: labels, spoil=()):
        frame, labels = labelled_run()
        frame.loc[list(spoil), "bore"] = np.nan
        frame.assign(other=frame.bore[::-1].to_numpy()).to_csv("run.csv", index=False)
        change(labels).to_csv("labels.csv", index=False)
        return spcmon_command("compare", "run.csv", "--labels", "labels.csv", *options)

    return run


def test_plain_faults_are_named_by_spcmon_and_its_rivals_and_caught_by_the_charts(compare):
    status, printed = compare("--json", "--baseline", 300, spoil=range(310, 390))
    result = json.loads(printed)
    found = {contender["name"]: contender for contender in result["contenders"]}
    assert (status, len(found), result["episodes"], result["window"]) == (0, 17, 12, 60)
    assert found["spcmon ART1"]["accuracy"] == found["Back-propagation (raw)"]["accuracy"] == 1
    for namer in result["contenders"][:13]:
        assert namer["accuracy"] == np.trace(namer["confusion"]) / 12 > 0.7
    assert found["spcmon ART1"]["new_pattern"] == dict.fromkeys(
        ("called_unknown", "old_before", "old_after", "new_after"), 1
    )
    assert (found["CUSUM"]["accuracy"], found["Shewhart"]["detected"]) == (None, 1)
    assert found["Shewhart"]["delay_by_pattern"]["saw"] == 1
    assert found["EWMA"]["false_alarms"] <= found["spcmon ART1"]["false_alarms"]
    assert sorted(path.name for path in Path().iterdir()) == ["labels.csv", "run.csv"]


def test_without_the_extra_the_others_run_and_the_install_command_is_given(compare, monkeypatch):
    for module in ("sklearn", "minisom"):
        monkeypatch.setitem(sys.modules, module, None)
    status, printed = compare()
    assert status == 0
    assert "LVQ (raw)" in printed and "Perceptron (raw)" not in printed
    assert 'pip install "spcmon[compare]"' in " ".join(printed.split())
    saved = json.loads(Path("run-compare/compare.json").read_text())
    assert saved["not_installed"] == ["Back-propagation", "Perceptron", "Self-organising map"]


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda labels: labels[:4], (), "too few labels to compare on (2 of shift_up, 1 of"),
        (lambda labels: labels.assign(pattern="saw"), (), "two or more patterns"),
        (lambda labels: labels.assign(end_row=99_999), (), "labels.csv:2: it ends on row 99999"),
        (lambda labels: labels.assign(end_row=labels.end_row + 150), (), "overlaps the label at"),
        (
            lambda labels: labels.assign(start_row=labels.start_row % 400, end_row=0)[:1],
            (),
            "0 good",
        ),
        (lambda labels: labels, ("--baseline", 2500), "too few labels"),
        (lambda labels: labels, ("--baseline", 9000), "it needs 9000"),
    ],
)
def test_labels_that_cannot_be_used_get_a_message(compare, change, options, words):
    status, printed = compare(*options, change=change)
    assert status == 2
    assert words in printed


def test_a_run_needs_labels_and_labels_need_a_run(spcmon_command):
    assert "give --labels" in spcmon_command("compare", "run.csv")[1]
    assert "name the run's file" in spcmon_command("compare", "--labels", "labels.csv")[1]
