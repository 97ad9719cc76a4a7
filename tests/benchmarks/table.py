"""Runs subjects, and keeps their rows as Markdown."""

import ast
import importlib
import multiprocessing
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cpuinfo
import psutil

from tests.benchmarks.rows import HEADINGS

FOLDER = Path(__file__).parent
PAGE = FOLDER.parents[1] / "docs" / "speed.md"
MARK = "<!-- The benchmark command writes everything below this line. -->"
LEADING = ("engine", "art1", "replay", "archives", "live", "sources", "soak", "workers")


def subjects():
    """The first line of each file with a `measure(full)`, found without importing its peers."""
    found = {}
    for path in FOLDER.glob("*.py"):
        source = path.read_text(encoding="utf-8")
        if "\ndef measure(full" in source:
            found[path.stem] = ast.get_docstring(ast.parse(source)).splitlines()[0]
    return {name: found[name] for name in _in_order(found)}


def _in_order(names):
    return [name for name in LEADING if name in names] + sorted(set(names) - set(LEADING))


def run(subject, full):
    """In a process of its own, so that no subject inherits another's memory, threads or caches."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_rows, subject, full).result()


def _rows(subject, full):
    rows = []
    for row in importlib.import_module(f"tests.benchmarks.{subject}").measure(full):
        print(f"{subject}:", " | ".join(filter(None, row.cells())), file=sys.stderr, flush=True)
        rows.append(row)
    return rows


def hardware():
    return (
        f"{cpuinfo.get_cpu_info().get('brand_raw', platform.machine())},"
        f" {psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB,"
        f" {platform.system()}, Python {platform.python_version()}"
    )


def section(subject, summary, rows, conditions):
    lines = [HEADINGS, ("---",) * len(HEADINGS), *(row.cells() for row in rows)]
    table = ["| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines]
    return "\n".join([f"## {subject}", "", summary, "", *table, "", conditions, ""])


def rewritten(page, sections):
    """The page with these sections in place of its own. Those of other subjects stay."""
    method, _, tables = page.partition(MARK)
    kept = re.finditer(r"^## (\w+)\n.*?(?=\n^## |\Z)", tables, re.MULTILINE | re.DOTALL)
    merged = {match[1]: match[0] for match in kept} | sections
    return "\n".join([method + MARK + "\n", *(merged[name] for name in _in_order(merged))])
