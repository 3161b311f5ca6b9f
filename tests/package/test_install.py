"""The build backend beside each kind of environment, and what an import does. Nothing is compiled."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOT_SOURCE = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "*.so", "*.a")


def add_torch(folder, version):
    (folder / "torch").mkdir()
    (folder / "torch" / "__init__.py").write_text("raise ImportError('a build must not import torch')")
    (folder / f"torch-{version}.dist-info").mkdir()
    (folder / f"torch-{version}.dist-info" / "METADATA").write_text(f"Name: torch\nVersion: {version}\n")


class IsolatedBuild:
    """As pip's: the target's interpreter, with packages of the build in the place of its own."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = folder / "bin" / "python"
        self.target = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        self.source = shutil.copytree(ROOT, folder / "source", ignore=NOT_SOURCE)
        self.own = folder / "isolated"
        self.own.mkdir()
        (self.own / "sitecustomize.py").write_text(f"import sys; sys.path.remove({str(self.target)!r})")
        tools = Path(importlib.util.find_spec("setuptools").origin).parents[1]
        for pattern in ("setuptools*", "_distutils_hack", "packaging"):
            for path in tools.glob(pattern):
                (self.own / path.name).symlink_to(path)

    def call(self, hook):
        command = [self.python, "-c", f"import build_backend; print(build_backend.{hook})"]
        environment = {"PYTHONPATH": str(self.own)}
        result = subprocess.run(command, cwd=self.source, env=environment, capture_output=True, text=True)
        return result.stderr if result.returncode else result.stdout.splitlines()[-1]

    def metadata(self):
        return (self.source / self.call("prepare_metadata_for_build_wheel('.')") / "METADATA").read_text()


@pytest.fixture
def build(tmp_path):
    return IsolatedBuild(tmp_path)


def test_the_torch_of_the_target_is_used_and_its_series_required(build):
    add_torch(build.target, "2.15.1+cpu")
    assert build.call("get_requires_for_build_wheel()") == "[]"
    assert build.call("find_torch().folder") == str(build.target / "torch")
    assert "Requires-Dist: torch==2.15.*\n" in build.metadata()


def test_without_torch_the_build_and_the_target_get_the_same_series(build):
    assert build.call("get_requires_for_build_wheel()") == "['torch==2.13.*']"
    add_torch(build.own, "2.13.0")
    assert "Requires-Dist: torch==2.13.*\n" in build.metadata()


def test_an_old_torch_is_named_and_not_replaced(build):
    add_torch(build.target, "2.9.1")
    assert "is torch 2.9.1. Upgrade" in build.call("get_requires_for_build_wheel()")


def test_the_sdist_needs_no_torch_and_holds_what_a_build_reads(build):
    assert build.call("get_requires_for_build_sdist()") == "[]"
    with tarfile.open(build.source / build.call("build_sdist('.')")) as archive:
        names = {name.partition("/")[2]: name for name in archive.getnames()}
        assert b"Dynamic: requires-dist" in archive.extractfile(names["PKG-INFO"]).read()
    sources = [path for folder in ("cmake", "include", "src") for path in (build.source / folder).rglob("*")]
    needed = {str(path.relative_to(build.source)) for path in sources}
    needed |= {"CMakeLists.txt", "build_backend.py", "python/jitquant/py.typed", "python/jitquant/_C.pyi"}
    assert needed <= set(names)
    assert not any(name.startswith(("python/jitquant/lib", "python/jitquant/include")) for name in names)


def run(program):
    return subprocess.run(
        [sys.executable, "-c", program], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def test_another_series_is_refused_before_a_library_is_loaded():
    output = run("""
import torch
torch.__version__ = "2.130.0"
try:
    import jitquant
except ImportError as error:
    print(error, open("/proc/self/maps").read())
""")
    assert "but this is torch 2.130.0" in output and "pip install --force-reinstall" in output
    assert "libtorch_cpu" in output and "libjitquant" not in output


def test_a_normal_run_warns_of_nothing(tmp_path):
    output = run(f"""
import warnings, torch
from torch import nn
warnings.simplefilter("always")
warnings.showwarning = lambda message, *_: print(message)
import jitquant
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 32)).eval()
batches = [torch.randn(8, 3, 4, 4)]
quantized = jitquant.quantize(jitquant.trace(model, batches[0]), batches)
jitquant.compare(model, quantized, batches).to_html()
jitquant.save(jitquant.quantize(model), {str(tmp_path / "m.pt")!r})
jitquant.report(jitquant.load({str(tmp_path / "m.pt")!r}))
""")
    assert output == ""
