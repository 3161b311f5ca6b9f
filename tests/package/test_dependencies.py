"""Dependencies point only down the lists of docs/architecture.md."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

from docs.pages import ROOT, code_spans, tables

PACKAGE = ROOT / "python" / "jitquant"
LISTS = dict(tables(ROOT / "docs/architecture.md"))


def places(title):
    return {name: place for place, row in enumerate(LISTS[title]) for name in code_spans(row[0])}


def imported_by(file):
    """The source files of the package that `file` imports."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                stems = source / alias.name, source, source / "__init__"
                yield next(x for stem in stems for x in map(stem.with_suffix, (".py", ".pyi")) if x.exists())


@pytest.mark.parametrize(("parent", "title"), [("src", "folder"), ("src/passes", "folder in `src/passes`")])
def test_a_folder_includes_only_those_below_it(parent, title):
    place = {name.removeprefix("src/"): place for name, place in places(title).items()}
    for file in (ROOT / parent).glob("*/**/*.*"):
        own = place[file.relative_to(ROOT / parent).parts[0]]
        for header in re.findall(r'#include "(?!jitquant/)(\w+/.*)"', file.read_text()):
            path = Path("src", header)
            if path.is_relative_to(parent):
                # A header that lies in no folder, as pipeline.h does, is above them all.
                assert place.get(path.relative_to(parent).parts[0], -1) >= own, f"{file} includes {header}"


def test_a_module_imports_only_those_beside_or_below_it_and_none_in_a_circle():
    def place_of(file):
        top = file.relative_to(PACKAGE).parts[0]
        return place[Path(top).stem if "." in top else f"{top}/"]

    place = places("module")
    imports = {file: set(imported_by(file)) for file in PACKAGE.rglob("*.py")}
    for file, sources in imports.items():
        assert [source for source in sources if place_of(source) < place_of(file)] == [], file
    graphlib.TopologicalSorter(imports).prepare()
