"""Runs the code of each page in order. What is not run must be of a kind that is listed here."""

import re
import shlex
import socket
import sys
import types

import pytest
import torch

from docs.pages import ROOT, each_page, find, parse
from jitquant import cli

# tests/package builds examples/cpp, which makes the same calls.
COMPILED_LANGUAGES = {"cpp", "cmake"}
# These install, build, test or measure, which takes minutes or a network.
SLOW_PROGRAMS = {"apt-get", "cmake", "make", "pip", "uv", ".venv/bin/pytest"}
BENCHMARK = re.compile(r"(\.venv/bin/)?python (benchmarks/\S+)")
LOOKS_RUNNABLE = re.compile(
    r"^(import |from \S+ import |jitquant [a-z]+ )|\b(jitquant|torch)\.[\w.]+\(", re.M
)


def run_command(words, monkeypatch):
    if words[0] == "jitquant":
        monkeypatch.setattr(sys, "argv", words)
        cli.main()
    elif benchmark := BENCHMARK.match(" ".join(words)):
        assert (ROOT / benchmark[2]).exists()
    else:
        assert words[0] in SLOW_PROGRAMS, f"{words[0]} is neither run nor listed"
        assert not {"&&", "||", ";", "|"} & set(words), "put each command on a line of its own"
    if words[0] == "make":
        targets = re.search(r"^\.PHONY:(.*)", (ROOT / "Makefile").read_text(), re.M)[1].split()
        assert {word for word in words[1:] if "=" not in word} <= set(targets)


def run_python(block, module, folder):
    """From a file, since TorchScript reads a class's source. Its lines are numbered as in the page."""
    source = folder / f"{module.__name__}.py"
    earlier = source.read_text(encoding="utf-8") if source.exists() else ""
    first_line = block.map[0] + 1
    source.write_text(earlier + "\n" * (first_line - earlier.count("\n")) + block.content, encoding="utf-8")
    module.__file__ = str(source)
    exec(compile("\n" * first_line + block.content, source, "exec"), vars(module))


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    def run(page):
        module = types.ModuleType(f"page_{page.stem.replace('-', '_')}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        for block in find(parse(page), "fence", "code_block"):
            if block.info == "python":
                run_python(block, module, tmp_path)
            elif block.info == "sh":
                for line in block.content.replace("\\\n", " ").splitlines():
                    if words := shlex.split(line, comments=True):
                        run_command(words, monkeypatch)
            elif block.info in ("", "text"):
                assert not LOOKS_RUNNABLE.search(block.content), "mark this block as python or sh"
            else:
                assert block.info in COMPILED_LANGUAGES, f"{block.info} is neither run nor listed"
        return module

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a page must run offline"))
    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


@each_page
@pytest.mark.filterwarnings("error")
def test_the_code_runs(page, run_page):
    torch.jit.TracerWarning.ignore_lib_warnings()  # as torch does on import, before pytest resets the filters
    run_page(page)


def test_the_listings_of_ir_show_the_ops_of_their_graphs(run_page):
    """A listing starts with `# NAME.graph`. A line of it that starts with `...` stands for any ops."""
    page = ROOT / "docs/architecture.md"
    models = vars(run_page(page))
    matches = (re.match(r"# (\w+)\.graph\n(.*)", x.content, re.S) for x in find(parse(page), "fence"))
    listings = dict(match.groups() for match in matches if match)
    assert "final" in listings
    for name, listing in listings.items():
        shown = re.findall(r"^\.\.\.|\w+::\w+", listing, re.M)
        kinds = (node.kind() for node in models[name].graph.nodes())
        real = "".join(f"{kind} " for kind in kinds if kind not in ("prim::Constant", "prim::GetAttr"))
        assert re.fullmatch("".join(".*" if op == "..." else f"{op} " for op in shown), real), name


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```python\nx = 1\n```\n\n- item\n\n  ```python\n  assert x == 2\n  ```", AssertionError),
        ("```sh\njitquant report \\\n  missing.pt\n```", SystemExit),
        ("```py\nx = 1\n```", AssertionError),
        ("```python skip\nx = 1\n```", AssertionError),
        ("```\njitquant.quantize(model)\n```", AssertionError),
        ("    import torch", AssertionError),
        ("```sh\n$ jitquant --version\n```", AssertionError),
        ("```sh\nmake && jitquant --version\n```", AssertionError),
        ("```sh\nmake tests\n```", AssertionError),
    ],
)
def test_no_faulty_block_goes_unnoticed(text, error, run_page, tmp_path):
    page = tmp_path / "faulty.md"
    page.write_text(text)
    with pytest.raises(error):
        run_page(page)
