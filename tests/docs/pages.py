"""The manual's pages, parsed."""

from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse(page):
    return SyntaxTreeNode(MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")))


def find(node, *kinds):
    return [inner for inner in node.walk() if inner.type in kinds]


def code_spans(node):
    return [span.content for span in find(node, "code_inline")]


def tables(page):
    """Each table as the title of its first column, and the cells of its other rows."""
    for table in find(parse(page), "table"):
        head, *rows = (row.children for row in find(table, "tr"))
        yield head[0].children[0].content, rows
