"""Whatever the docs name exists."""

import pkgutil
import re
from importlib.util import find_spec
from urllib.parse import unquote

import pytest
from typer.main import get_command

from spcmon.cli import app
from tests.docs.pages import PAGES, ROOT, anchors, blocks, links, spans

OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*[a-z\d](?![\w-])")
SPCMON = get_command(app)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def options_of(command):
    """With those of its subcommands."""
    own = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
    return own.union(["--help"], *map(options_of, getattr(command, "commands", {}).values()))


def code_of(page):
    return spans(page) + [command for block in blocks(page) for command, _ in block.commands]


@each_page
def test_every_command_exists_and_has_the_options_that_it_is_given(page):
    for line in filter(re.compile(r"spcmon [a-z]").match, code_of(page)):
        command, words = SPCMON, line.split()[1:]
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        assert set(OPTION.findall(line)) <= options_of(command), line


@each_page
def test_every_option_that_stands_alone_is_some_commands(page):
    named = {name for span in spans(page) if span.startswith("--") for name in OPTION.findall(span)}
    benchmarks = OPTION.findall((ROOT / "tests/benchmarks/__main__.py").read_text("utf-8"))
    assert named - options_of(SPCMON) - set(benchmarks) == set()


@each_page
def test_every_module_function_and_source_file_exists(page):
    for code in code_of(page):
        for module in re.findall(r"python -m ([\w.]+)", code):
            assert find_spec(module), code
        if name := re.match(r"spcmon(\.\w+)+(?<!\.db)(?=$|\()", code):
            assert pkgutil.resolve_name(name[0]), code
        if re.fullmatch(r"\w+(/\w+)+\.py|(spcmon|tests)(/\w+)+", code):
            assert (ROOT / code).exists() or (ROOT / "spcmon" / code).exists(), code


def leads_somewhere(link, page):
    path, _, anchor = unquote(link).partition("#")
    target = (page.parent / path).resolve() if path else page
    if target.name == "speed.md" and (ROOT / "tests" / "benchmarks" / f"{anchor}.py").exists():
        return True  # the benchmark writes that section
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_link_leads_to_a_file_and_to_a_heading_in_it(page):
    assert [link for link in links(page) if not leads_somewhere(link, page)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} - set(links(PAGES[0])) == set()
