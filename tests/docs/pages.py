"""The README and the manual, taken apart."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHELLS = ("sh", "console")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str

    @property
    def commands(self):
        """Each simple command, with the output that a console block shows for it."""
        text = self.text.replace("\\\n", " ")
        if self.language == "console":
            steps = [step.partition("\n")[::2] for step in re.split(r"(?m)^\$ ", text)[1:]]
        else:
            steps = [(line, "") for line in text.splitlines() if self.language == "sh"]
        return [
            (command.strip().removeprefix(".venv/bin/"), output)
            for line, output in steps
            for command in re.sub(r"(^|\s)#.*", "", line).split("&&")
            if command.strip()
        ]


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks(page):
    return [
        Block(f"{page.name}:{token.map[0] + 1}", token.info.strip(), token.content)
        for token in _tokens(page)
        if token.type in ("fence", "code_block")
    ]


def spans(page):
    """What is set as code within the text."""
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    """Those within the project."""
    targets = (token.attrGet("href") or token.attrGet("src") for token in _inline(page))
    return [target for target in targets if target and not re.match(r"\w+:", target)]


def anchors(page):
    """As GitHub makes them of headings."""
    tokens = _tokens(page)
    titles = (tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
