"""The `jitquant` command, for models that are saved TorchScript files or torch.export programs."""

import dataclasses
import json
import math
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import torch

from . import one_call, qconfig
from .api import isa
from .export import MIN_SQNR_DB, TARGETS, export_for_mobile, operators_path
from .files import atomic_path
from .intake.batches import Call, Signature, calls
from .intake.datafiles import read_batches
from .intake.modelfiles import read_model
from .reports import comparison, reporting
from .reports.presentation import Presentable
from .reports.timing import latencies_ms
from .torchscript import ScriptModule, line_of_cause, save

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DATA = click.Path(exists=True, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)
DATA_HELP = "A .npy, .npz, .safetensors or .pt file of inputs, or a folder of them."

batch_size_option = click.option(
    "--batch-size", type=POSITIVE, default=8, show_default=True, help="Samples of DATA in each call."
)
one_sample_option = click.option(
    "--batch-size", type=POSITIVE, default=1, show_default=True, help="Samples of DATA in each call."
)
shape_option = click.option(
    "--shape", multiple=True, metavar="1,3,224,224", help="A random float input. May be repeated."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
html_option = click.option("--html", type=OUTPUT, help="Also write a page with plots.")
threads_option = click.option(
    "--threads",
    type=POSITIVE,
    expose_value=False,
    callback=lambda context, option, count: torch.set_num_threads(count or torch.get_num_threads()),
    help="Default: as torch chooses.",
)


def _batches(path: Path, model: ScriptModule, batch_size: int) -> Iterator[Any]:
    return read_batches(path, Signature.of(model), batch_size)


def _check_output(output: Path | None, *inputs: Path | None) -> None:
    """Before the work, so that none is lost."""
    if output is None:
        return
    if not output.resolve().parent.is_dir():
        raise ValueError(f"cannot write {output}: its folder does not exist")
    for source in filter(None, inputs):
        if output.exists() and any(map(output.samefile, source.iterdir() if source.is_dir() else [source])):
            raise ValueError(f"the output {output} is one of the inputs. Choose another name.")


def _show(result: Presentable, as_json: bool, html: Path | None) -> None:
    if html:
        result.save_html(html)
    click.echo(json.dumps(result.to_dict(), indent=1) if as_json else repr(result))


@click.group()
@click.version_option(package_name="jitquant")
def commands() -> None:
    """Quantize saved TorchScript models and torch.export programs for CPUs."""


@commands.command()
@click.argument("model", type=FILE)
@click.option("-o", "--output", type=OUTPUT, required=True, help="The file to write.")
@click.option("--calibration", type=DATA, metavar="DATA", help=DATA_HELP)
@click.option("--dynamic", is_flag=True, help="int8 with scales from each input. Needs no calibration.")
@click.option("--fp16", is_flag=True, help="fp16 weights. Needs no calibration.")
@click.option("--skip", multiple=True, metavar="PATH", help="A submodule to leave in float. May be repeated.")
@click.option(
    "--min-sqnr",
    type=float,
    metavar="DB",
    help="Raise the precision of layers until this holds. Default: 20.",
)
@click.option(
    "--tune-for",
    type=click.Choice([name for name in qconfig.TUNINGS if name]),
    help="The instruction set of the CPU that will run the result. Default: this machine's.",
)
@batch_size_option
@threads_option
def quantize(
    model: Path,
    output: Path,
    calibration: Path | None,
    dynamic: bool,
    fp16: bool,
    skip: tuple[str, ...],
    min_sqnr: float | None,
    tune_for: str | None,
    batch_size: int,
) -> None:
    """Write a quantized form of MODEL."""
    if dynamic and fp16:
        raise click.UsageError("choose one of --dynamic and --fp16")
    if not calibration and min_sqnr is not None:
        raise click.UsageError("--min-sqnr needs --calibration DATA to measure on")
    if min_sqnr is not None and math.isnan(min_sqnr):
        raise click.UsageError("--min-sqnr must be a number of dB, not nan")
    _check_output(output, model, calibration)
    whole = qconfig.default_qconfig
    if dynamic or fp16:
        whole = qconfig.float16_dynamic_qconfig if fp16 else qconfig.default_dynamic_qconfig

    module = read_model(model)
    batches = _batches(calibration, module, batch_size) if calibration else None
    qconfigs = {"": dataclasses.replace(whole, tune_for=tune_for)} | dict.fromkeys(skip)
    result = one_call.quantize(module, batches, min_sqnr_db=min_sqnr, qconfig_dict=qconfigs)
    with atomic_path(output) as temporary:
        save(result, temporary)
    described = reporting.report(result)
    layers, check = described.layers, described.check
    done = sum(layer.scheme != "float" for layer in layers)
    sizes = f"{model.stat().st_size / 1e6:.1f} MB to {output.stat().st_size / 1e6:.1f} MB"
    click.echo(f"Wrote {output}: {done} of {len(layers)} layers quantized, {sizes}")
    click.echo(f"Checked on {check.samples} samples: {check}" if check else "Not checked against float")


@commands.command()
@click.argument("model", type=FILE)
@json_option
@html_option
def report(model: Path, as_json: bool, html: Path | None) -> None:
    """Show what became of each layer of a quantized MODEL."""
    _check_output(html, model)
    _show(reporting.report(read_model(model)), as_json, html)


@commands.command()
@click.argument("float_model", type=FILE)
@click.argument("quantized", type=FILE)
@click.option("--data", type=DATA, metavar="DATA", required=True, help=DATA_HELP)
@batch_size_option
@threads_option
@json_option
@html_option
def compare(
    float_model: Path, quantized: Path, data: Path, batch_size: int, as_json: bool, html: Path | None
) -> None:
    """Measure the error, latency and size of QUANTIZED beside FLOAT_MODEL."""
    _check_output(html, float_model, quantized, data)
    original = read_model(float_model)
    _show(
        comparison.compare(original, read_model(quantized), _batches(data, original, batch_size)),
        as_json,
        html,
    )


def _random_call(shapes: tuple[str, ...]) -> Call:
    try:
        return Call(
            tuple(
                torch.randn([int(size) for size in shape.replace("x", ",").split(",")]) for shape in shapes
            ),
            {},
        )
    except (ValueError, RuntimeError) as error:
        raise click.UsageError(f"--shape takes sizes such as 1,3,224,224, not {' '.join(shapes)}") from error


@commands.command()
@click.argument("models", type=FILE, nargs=-1, required=True)
@click.option("--data", type=DATA, metavar="DATA", help=f"{DATA_HELP} Its first batch is timed.")
@shape_option
@one_sample_option
@click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=2, show_default=True, help="For each model."
)
@threads_option
@json_option
def bench(
    models: tuple[Path, ...],
    data: Path | None,
    shape: tuple[str, ...],
    batch_size: int,
    seconds: float,
    as_json: bool,
) -> None:
    """Time MODELS, float or quantized."""
    if bool(data) == bool(shape):
        raise click.UsageError("give either --data DATA or --shape")
    results = []
    for path in models:
        module = read_model(path)
        call = next(calls(module, _batches(data, module, batch_size))) if data else _random_call(shape)
        times = latencies_ms(module, call, seconds)
        median, slow = statistics.median(times), statistics.quantiles(times, n=10, method="inclusive")[-1]
        results.append({"model": str(path), "median_ms": median, "p90_ms": slow, "calls": len(times)})
        if not as_json:
            click.echo(
                f"{path}: {median:.3f} ms median, {slow:.3f} ms at the 90th percentile, {len(times)} calls"
            )
    if as_json:
        click.echo(
            json.dumps({"isa": isa(), "threads": torch.get_num_threads(), "models": results}, indent=1)
        )


@commands.command()
@click.argument("model", type=FILE)
@click.option("-o", "--output", type=OUTPUT, required=True, help="The .ptl or .pte file to write.")
@click.option(
    "--ops",
    type=click.Choice(list(TARGETS)),
    default="jitquant",
    show_default=True,
    help="Whose operators the file uses.",
)
@click.option("--data", type=DATA, metavar="DATA", help=f"{DATA_HELP} Its first batch checks the file.")
@shape_option
@click.option(
    "--min-sqnr",
    type=float,
    default=MIN_SQNR_DB,
    show_default=True,
    metavar="DB",
    help="How near the file's outputs must be to the model's.",
)
@one_sample_option
@threads_option
@json_option
def export(
    model: Path,
    output: Path,
    ops: str,
    data: Path | None,
    shape: tuple[str, ...],
    min_sqnr: float,
    batch_size: int,
    as_json: bool,
) -> None:
    """Write a quantized MODEL for a mobile runtime, with its list of operators."""
    if data and shape:
        raise click.UsageError("give either --data DATA or --shape")
    if ops == "executorch" and not (data or shape):
        raise click.UsageError("--ops executorch needs --data DATA or --shape, which fix its input shapes")
    for target in (output, operators_path(output)):
        _check_output(target, model, data)
    module = read_model(model)
    example = next(_batches(data, module, batch_size)) if data else _random_call(shape).args or None
    _show(export_for_mobile(module, output, ops, example, min_sqnr_db=min_sqnr), as_json, None)


def _one_line(error: Exception) -> str:
    line, is_from_model = line_of_cause(error)
    if not is_from_model:
        return line
    advice = ". Floats in DATA become float32, so save the model after .float()"
    return f"the model failed on these inputs: {line}{advice if 'double' in line.lower() else ''}"


def main() -> None:
    try:
        commands.main(prog_name="jitquant", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        click.echo(f"jitquant: {error.format_message()}", err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
    except (ValueError, TypeError, IndexError, ImportError, RuntimeError, OSError, torch.jit.Error) as error:
        sys.exit(f"jitquant: {_one_line(error)}")
