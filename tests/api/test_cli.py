import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import jitquant
from agreement import Parts, compiled, schemes, sqnr_db
from jitquant import cli


class Gated(Parts):
    def forward(self, x, gate):
        return self.head(self.body(x).relu() * gate)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jitquant.save(compiled(Gated(body=nn.Linear(64, 256), head=nn.Linear(256, 8))), "model.pt")
    x, gate = torch.randn(64, 64), torch.rand(64, 256)
    np.savez("data.npz", x=x.numpy(), gate=gate.numpy())
    return x, gate


@pytest.fixture
def run(monkeypatch, capsys):
    """Returns what the command printed, or its one line of error."""

    def command(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["jitquant", *line.split()])
        if not fails:
            cli.main()
            return capsys.readouterr().out
        with pytest.raises(SystemExit) as exit:
            cli.main()
        message = exit.value.code if isinstance(exit.value.code, str) else capsys.readouterr().err.strip()
        assert exit.value.code and message.startswith("jitquant: ") and "\n" not in message
        return message

    return command


def test_every_command_takes_a_program(data, run):
    model = Gated(body=nn.Linear(64, 256), head=nn.Linear(256, 8)).eval()
    shapes = [{0: torch.export.Dim("batch")}] * 2
    torch.export.save(torch.export.export(model, data, dynamic_shapes=shapes), "model.pt2")
    assert "1 of 2 layers" in run("quantize model.pt2 -o int8.pt --calibration data.npz --skip head")
    assert json.loads(run("compare model.pt2 int8.pt --data data.npz --json"))["outputs"][0]["sqnr_db"] > 30
    assert "model.pt2: " in run("bench model.pt2 --data data.npz --seconds 0")
    assert "x.size(1) == 64" in run("bench model.pt2 --shape 1,8 --shape 1,256", fails=True)
    with open("model.pt2", "r+b") as file:
        file.truncate(999)
    assert "torch.export.save" in run("quantize model.pt2 -o int8.pt", fails=True)


def test_quantize_needs_no_data(data, run):
    model, x = nn.Sequential(nn.Conv2d(8, 8, 3)), torch.randn(2, 8, 6, 6)
    jitquant.save(compiled(model), "conv.pt")
    assert "1 of 1 layers quantized" in run("quantize conv.pt -o int8.pt")
    torch.testing.assert_close(jitquant.load("int8.pt")(x), model(x), atol=0.05, rtol=0)


@pytest.mark.parametrize("ops", ["jitquant", "stock"])
def test_export_writes_a_checked_file(ops, data, run):
    run("quantize model.pt -o int8.pt --calibration data.npz")
    report = json.loads(run(f"export int8.pt -o m.ptl --ops {ops} --data data.npz --json"))
    assert report["check"]["is_exact"] if ops == "jitquant" else report["check"]["sqnr_db"] > 30
    assert torch._C._load_for_lite_interpreter("m.ptl", None).forward(data).shape == (64, 8)
    assert "m.ptl.ops.yaml" in run(f"export int8.pt -o m.ptl --ops {ops} --shape 2,64 --shape 2,256")
    assert "not checked" in run(f"export int8.pt -o m.ptl --ops {ops}")


def test_export_names_mistakes(data, run):
    run("quantize model.pt -o int8.pt --dynamic")
    assert "not quantized" in run("export model.pt -o m.ptl", fails=True)
    assert "one of the inputs" in run("export int8.pt -o int8.pt", fails=True)
    assert "--data DATA or --shape" in run("export int8.pt -o m.pte --ops executorch", fails=True)
    assert "failed on these inputs" in run("export int8.pt -o m.ptl --shape 2,3 --shape 2,256", fails=True)
    assert "200 dB" in run("export int8.pt -o m.ptl --ops stock --data data.npz --min-sqnr 200", fails=True)


def write_folder(x, gate, folder):
    folder.mkdir()
    (folder / "notes.txt").write_text("not data")
    (folder / "._0.npz").write_text("left by a file manager")
    for i, (a, b) in enumerate(zip(x.split(32), gate.split(32), strict=True)):
        np.savez_compressed(folder / f"{i}.npz", a.numpy(), b.numpy())


WRITERS = {
    "float64.npz": lambda x, g, p: np.savez(p, gate=g.double().numpy(), x=x.double().numpy(), y=np.ones(64)),
    "foreign.npz": lambda x, g, p: np.savez(p, np.asfortranarray(x.numpy()), g.numpy().astype(">f4")),
    "named.safetensors": lambda x, g, p: safetensors.torch.save_file({"x": x, "gate": g}, p),
    "labelled.pt": lambda x, g, p: torch.save((x, g, torch.arange(64)), p),
    "batches.pt": lambda x, g, p: torch.save(list(zip(x.split(8), g.split(8), strict=True)), p),
    "folder": write_folder,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_of_data_gives_the_same_model(name, data, run, tmp_path):
    WRITERS[name](*data, tmp_path / name)
    assert "2 of 2 layers" in run("quantize model.pt -o want.pt --calibration data.npz")
    run(f"quantize model.pt -o got.pt --calibration {name}")
    assert torch.equal(jitquant.load("got.pt")(*data), jitquant.load("want.pt")(*data))
    assert sqnr_db(jitquant.load("model.pt")(*data), jitquant.load("got.pt")(*data)) > 30


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ("--dynamic", ["dynamic", "dynamic"]),
        ("--fp16 --skip head", ["fp16", "float"]),
        ("--calibration data.npz --min-sqnr 60", ["fp16", "fp16"]),
    ],
)
def test_options(options, want, data, run):
    run(f"quantize model.pt -o out.pt {options}")
    assert list(schemes(jitquant.load("out.pt")).values()) == want


def test_a_model_is_tuned_for_the_set_that_is_named(data, run):
    jitquant.save(jitquant.script(torch.nn.Linear(256, 256).eval()), "wide.pt")
    np.save("rows.npy", torch.randn(64, 256).numpy())
    line = "quantize wide.pt -o out.pt --calibration rows.npy --tune-for"
    assert "before tuning for avx2" in run(f"{line} avx2")
    assert "tuning" not in run(f"{line} portable")


def test_report_compare_and_bench(data, run, tmp_path):
    run("quantize model.pt -o out.pt --dynamic")
    assert "dynamic" in run("report out.pt")
    compared = json.loads(run("compare model.pt out.pt --data data.npz --json --html page.html"))
    assert compared["outputs"][0]["sqnr_db"] > 30 and "<svg" in (tmp_path / "page.html").read_text()
    assert "out.pt" in run("bench model.pt out.pt --shape 2,64 --shape 2x256 --seconds 0")
    assert json.loads(run("bench out.pt --data data.npz --seconds 0 --json"))["isa"] == jitquant.isa()


def test_what_the_model_reached_is_shown(data, run):
    printed = run("quantize model.pt -o out.pt --calibration data.npz")
    check = json.loads(run("report out.pt --json"))["check"]
    assert f"Checked on 64 samples: {check['sqnr_db']:.1f} dB" in printed
    assert "Check against float" in run("report out.pt")
    assert "Not checked" in run("quantize model.pt -o out.pt --dynamic")


class Payload:
    def __reduce__(self):
        return open, ("was_run", "w")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("quantize missing.pt -o out.pt --dynamic", "does not exist"),
        ("quantize model.pt -o ./model.pt --dynamic", "is one of the inputs"),
        ("quantize model.pt -o data.npz --calibration .", "is one of the inputs"),
        ("quantize model.pt -o nowhere/out.pt --dynamic", "folder does not exist"),
        ("quantize data.npz -o out.pt --dynamic", "torch.jit.save"),
        ("quantize model.pt -o out.pt --dynamic --skip haed", "nearest are 'head'"),
        ("quantize model.pt -o out.pt --calibration names.npz", "the model's inputs are ['x', 'gate']"),
        ("quantize model.pt -o out.pt --calibration narrow.npz", "shapes cannot be multiplied"),
        ("quantize model.pt -o out.pt --calibration lone.npy", "forward needs ['gate']"),
        ("quantize model.pt -o out.pt --calibration cut.npz", "cannot read cut.npz"),
        ("quantize model.pt -o out.pt --calibration code.pt", "only tensors"),
        ("quantize model.pt -o out.pt --calibration data.npz --min-sqnr 150", "150 dB required"),
        ("report model.pt", "not quantized"),
        ("bench model.pt --shape big", "--shape takes sizes"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(line, cause, data, run, tmp_path):
    np.savez("names.npz", a=data[0].numpy(), b=data[1].numpy())
    np.savez("narrow.npz", x=data[0][:, :3].numpy(), gate=data[1].numpy())
    np.save("lone.npy", data[0].numpy())
    torch.save(Payload(), "code.pt")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "data.npz").read_bytes()[:999])
    (tmp_path / "out.pt").write_text("an earlier result")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in run(line, fails=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_importing_is_light():
    code = "import sys, jitquant; print(*{'click', 'rich', 'safetensors'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


def test_a_float64_model_and_a_nan_target_are_explained(data, run):
    jitquant.save(jitquant.load("model.pt").double(), "double.pt")
    assert "become float32" in run("quantize double.pt -o out.pt --calibration data.npz", fails=True)
    assert "not nan" in run("quantize model.pt -o out.pt --calibration data.npz --min-sqnr nan", fails=True)
