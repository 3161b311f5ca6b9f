"""examples/cpp, built against the installed CMake package."""

import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import jitquant
from agreement import Parts, compiled, conv, sqnr_db
from formats.families import FAMILIES, FOLDER, VERSION, load

EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp"
RUNTIME = Path(jitquant.cmake_prefix_path) / "lib" / "libjitquant_runtime.so"


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def configure(folder):
    return ["cmake", "-S", EXAMPLE, "-B", folder, f"-DCMAKE_PREFIX_PATH={jitquant.cmake_prefix_path}"]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    output_of(*configure(folder))
    output_of("cmake", "--build", folder, "--parallel", "2")
    return folder


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("program", "file"), [("run", "m.pt"), ("run_static", "m.ptl")])
def test_cpp_gives_the_bits_of_python(program, file, family, programs, tmp_path):
    model, x, _ = load(FOLDER / f"v{VERSION}" / f"{family}.pt")
    (jitquant.export_for_mobile if file.endswith(".ptl") else jitquant.save)(model, tmp_path / file)
    torch.save((x,), tmp_path / "x.pt")
    output_of(programs / program, tmp_path / file, tmp_path / "x.pt", tmp_path / "y.pt")
    assert torch.equal(torch.load(tmp_path / "y.pt", weights_only=False), model(x))


def test_the_runtime_needs_neither_python_nor_the_passes(programs):
    shared, static = (output_of("ldd", programs / name) for name in ("run", "run_static"))
    assert RUNTIME.name in shared and "libjitquant" not in static
    assert not any(name in shared + static for name in ("libpython", "libtorch_python", "libjitquant_passes"))


def test_a_torch_of_another_series_is_refused(tmp_path):
    header = tmp_path / "include" / "torch" / "headeronly" / "version.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR 99\n")
    (tmp_path / "lib").symlink_to(Path(torch.__file__).parent / "lib")
    command = [*configure(tmp_path / "build"), f"-DJITQUANT_TORCH_DIR={tmp_path}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode and "holds torch 2.99" in " ".join(result.stderr.split())


class Mixed(Parts):
    def forward(self, x, ids):
        tokens = self.features(x).flatten(2).transpose(1, 2) + self.table(ids)
        return self.head(self.recurrent(tokens)[0])


def test_a_model_quantized_in_cpp_is_accurate_and_opens_in_python(programs, tmp_path):
    features = nn.Sequential(conv(3, 16), nn.BatchNorm2d(16), nn.ReLU(), nn.ConvTranspose2d(16, 64, 2))
    layers = {"table": nn.Embedding(32, 64), "recurrent": nn.GRU(64, 64), "head": nn.Linear(64, 32)}
    model = compiled(Mixed(features=features, **layers))
    *batches, unseen = [(torch.randn(4, 3, 6, 6), torch.randint(9, (4, 1))) for _ in range(5)]
    jitquant.save(model, tmp_path / "float.pt")
    torch.save(batches, tmp_path / "batches.pt")
    output_of(programs / "quantize", tmp_path / "float.pt", tmp_path / "batches.pt", tmp_path / "int8.pt")

    result = jitquant.load(tmp_path / "int8.pt")
    assert sqnr_db(model(*unseen), result(*unseen)) > 30
    assert {layer["path"]: layer["scheme"] for layer in result._jitquant_layers} == {
        "features.0": "static",
        "features.3": "static",
        **dict.fromkeys(layers, "dynamic"),
    }
    assert "recurrent" in str(jitquant.report(result))
