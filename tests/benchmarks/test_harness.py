import importlib
import subprocess
import sys

import pytest
from typer.main import get_command

from spcmon.cli import app
from tests.benchmarks import commands, table
from tests.benchmarks.rows import Row
from tests.benchmarks.timing import child, side_by_side

PEERS = ("artlib", "river", "shewhart")
SCRIPTS = sorted(
    ".".join(path.relative_to(table.FOLDER).with_suffix("").parts)
    for path in table.FOLDER.rglob("*.py")
    if not path.name.startswith(("test_", "_"))
)


@pytest.mark.parametrize("name", SCRIPTS)
def test_every_script_still_imports_and_says_what_it_measures(name):
    try:
        script = importlib.import_module(f"tests.benchmarks.{name}")
    except ModuleNotFoundError as missing:
        if missing.name.partition(".")[0] not in PEERS:
            raise
        pytest.skip(f"its peer {missing.name} comes with the extra `benchmark`")
    assert script.__doc__


@pytest.mark.parametrize("job", commands.JOBS)
def test_every_timed_command_still_takes_its_arguments(job):

    command, words = get_command(app), job.format(**commands.USUAL).split()
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert command.make_context(command.name, words).params


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        (
            Row("a", 9_126_000, "rows/s", "b", 4.2e6, at_least=2),
            ("a", "9.13 million rows/s", "b", "4.2 million rows/s", "2.17 ×", "≥ 2 ×", "yes"),
        ),
        (
            Row("a", 4.5, "s", "b", 1, at_most=3),
            ("a", "4.5 s", "b", "1 s", "4.5 ×", "≤ 3 ×", "**no**"),
        ),
        (Row("a", 1234, "MB", at_most=3000), ("a", "1,230 MB", "", "", "", "≤ 3,000 MB", "yes")),
        (Row("a", 0.0123456, "s"), ("a", "0.0123 s", "", "", "", "", "")),
    ],
)
def test_a_goal_is_about_the_ratio_or_else_about_the_figure(row, cells):
    assert row.cells() == cells


def test_writing_a_subject_keeps_the_method_and_the_other_subjects():
    def section(name, seconds):
        return table.section(name, "Caption.", [Row("Work", seconds, "s")], "Conditions.")

    empty = f"# Speed\n\nThe method.\n\n{table.MARK}\n"
    page = table.rewritten(empty, {"charts": section("charts", 1), "engine": section("engine", 2)})
    page = table.rewritten(page, {"engine": section("engine", 3)})
    assert page == "\n".join([empty, section("engine", 3), section("charts", 1)])
    assert table.MARK in table.PAGE.read_text(encoding="utf-8")


def test_works_take_turns_and_the_best_turn_of_each_counts():
    calls, readings = [], iter([0, 5, 0, 2, 0, 3, 0, 4])
    works = (lambda: calls.append("ours")), (lambda: calls.append("peer"))
    assert side_by_side(*works, rounds=2, clock=lambda: next(readings)) == [3, 2]
    assert calls == ["ours", "peer"] * 2


def test_a_child_that_fails_is_an_error_with_its_output():
    with pytest.raises(subprocess.SubprocessError, match="ended with 1:\nno such run"):
        child(sys.executable, "-c", "raise SystemExit('no such run')")
