"""The API and command-line pages say what the code has."""

import dataclasses
import inspect
import re
import typing

import click
import pytest
import torch

import jitquant
from docs.pages import ROOT, code_spans, tables
from jitquant import cli

API, COMMAND_LINE = ROOT / "docs/api.md", ROOT / "docs/command-line.md"
# Their signatures are torch's, and vary with its version.
FROM_TORCH = {"script", "trace", "save", "load"}

# For each name, how the page writes it and the cell that describes it.
ENTRIES = {
    span.partition("(")[0]: (span, row[1])
    for title, rows in tables(API)
    for row in rows
    for span in code_spans(row[0])
    if title != "field"
}


def written_signature(item):
    signature = inspect.signature(item)
    parameters = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
    return str(inspect.Signature(parameters)).replace("'", '"')


def fields_within(annotation):
    own = [x.name for x in dataclasses.fields(annotation)] if dataclasses.is_dataclass(annotation) else []
    return set(own).union(*map(fields_within, typing.get_args(annotation)))


def test_the_page_lists_the_public_names():
    assert sorted(ENTRIES) == sorted(jitquant.__all__)


@pytest.mark.parametrize("name", sorted(set(jitquant.__all__) - FROM_TORCH))
def test_an_entry_matches_the_code(name):
    item, (written, description) = getattr(jitquant, name), ENTRIES[name]
    assert written == name + (written_signature(item) if callable(item) else "")
    if callable(item):
        # A dataclass with no docstring gets its signature as one.
        assert item.__doc__ and not item.__doc__.startswith(f"{name}(")
    if isinstance(item, jitquant.QConfig):
        assert eval(code_spans(description)[0], {"QConfig": jitquant.QConfig, "torch": torch}) == item
    elif dataclasses.is_dataclass(item):
        assert set(code_spans(description)) == set().union(
            *(fields_within(field.type) for field in dataclasses.fields(item))
        )


def test_each_field_of_a_qconfig_is_described():
    described = [span for row in dict(tables(API))["field"] for span in code_spans(row[0])]
    assert described == [field.name for field in dataclasses.fields(jitquant.QConfig)]


def test_each_command_has_a_row_with_its_options():
    def options_in(node):
        return set(re.findall(r"(?<!\w)--?[a-z][\w-]*", " ".join(code_spans(node))))

    rows = {code_spans(row[0])[0].split()[0]: row for row in dict(tables(COMMAND_LINE))["command"]}
    assert set(rows) == set(cli.commands.commands)
    for name, command in cli.commands.commands.items():
        options = {x.opts[0] for x in command.params if isinstance(x, click.Option)}
        assert options_in(rows[name][0]) | options_in(rows[name][-1]) == options, name
