"""Words the compiler's findings as hints and warnings about flags."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from ir2onnx.formatting import bytes_text
from irsource.errors import Diagnostics
from irsource.frontend import Program
from onnxgen.compiler import Compiled
from onnxgen.options import WORKING_OPSET, CompileOptions
from onnxgen.passes.weights.to_int8 import LEAST_ELEMENTS

_LARGE_CACHE_BYTES = 1 << 20
_LARGE_PEAK_BYTES = 4 * 10**9
# Scales and zero points add a little to any file.
_NOTICEABLE_GROWTH = 1.02


def speed_hints(compiled: Compiled) -> Iterator[str]:
    """Name the one flag that would help most, if there is one."""
    has_blocks = compiled.backend.block_kernels is not None
    if "integer_kernels" in compiled.gains:
        yield "--quantize int8 would run quantized layers in integer kernels, to within one level"
    elif "packed_weights" in compiled.gains and not has_blocks:
        yield "--target cpu or cuda would keep the quantized weights packed in memory"
    elif "int8_weights" in compiled.gains:
        flags = "--quantize int8" if has_blocks else "--target cpu --quantize int8"
        yield f"{flags} would be 2 to 4 times as fast for each token, at a small loss of accuracy"


def cache_hints(program: Program, compiled: Compiled, options: CompileOptions) -> list[str]:
    states = [port for port in program.interface.inputs if port.kind == "state"]
    size = sum(math.prod(n or 0 for n in port.shape) * port.dtype.itemsize for port in states)
    if options.split_states or size < _LARGE_CACHE_BYTES or "attention" not in compiled.fusions:
        return []
    return [f"each run copies {bytes_text(size)} of states; --split-states writes them in place"]


def portability_hints(compiled: Compiled, options: CompileOptions) -> Iterator[str]:
    """Name the targets for other runtimes, if the model has an opset that few of them read."""
    if options.target == "portable" and options.opset is None and compiled.opset > WORKING_OPSET:
        yield (
            f"few other runtimes read opset {compiled.opset}; use --target web for a browser, "
            "and --target compat for other tools"
        )


def warn_of_data_file(data: Path, options: CompileOptions, diagnostics: Diagnostics) -> None:
    """Say how to pass the weights, for a target whose users expect one file."""
    name = json.dumps(data.name)
    diagnostics.warn(
        f"one ONNX file holds at most 2 GiB, so the weights are in {data}",
        hint="a browser does not fetch that file by itself: give InferenceSession.create "
        f"the option externalData: [{{path: {name}, data: {name}}}]"
        if options.target == "web"
        else "keep that file beside the model",
    )


def warn_of_chosen_target(expanded_bytes: int, diagnostics: Diagnostics) -> None:
    diagnostics.warn(
        "converting for --target cpu, which keeps the quantized weights packed: "
        f"standard operators would expand them to {bytes_text(expanded_bytes)}",
        hint="this model needs ONNX Runtime; give --target portable for other runtimes, "
        "or --target cuda for a GPU",
    )


def warn_of_load_peak(
    weights: Mapping[str, int], options: CompileOptions, diagnostics: Diagnostics
) -> None:
    """Warn if expanding the weights takes much memory. `weights` is that of `convert --json`."""
    kept, peak = weights["weight_bytes"], weights["peak_bytes"]
    if peak < _LARGE_PEAK_BYTES or peak == kept:
        return
    smaller = "--quantize int8" if options.target == "cpu" else "--target cpu --quantize int8"
    diagnostics.warn(
        f"ONNX Runtime will take about {bytes_text(peak)} of memory to load this model, "
        f"as it expands the weights to {bytes_text(kept)}",
        hint="--expand-weights avoids the peak, for a larger file, as `ir2onnx.load` does on "
        "Linux and macOS" + ("" if options.quantize else f"; {smaller} keeps the weights small"),
    )


def warn_of_quantize(compiled: Compiled, options: CompileOptions, diagnostics: Diagnostics) -> None:
    """Warn if --quantize had no effect, or made the file larger."""
    backend, growth = compiled.backend, compiled.int8_growth
    in_float = compiled.accuracy and compiled.accuracy.float_layers
    if options.quantize and not backend.runs_int8:
        diagnostics.warn(
            "--quantize int8 was not applied: "
            f"the {backend.provider or options.target} provider cannot run its operators",
            hint="use --precision fp16 for this target, or --target cpu",
        )
    elif options.quantize and growth is None and in_float:
        diagnostics.warn(
            "--quantize int8 changed nothing: every layer stays in float for its accuracy",
            hint="ask for less with --min-snr",
        )
    elif options.quantize and growth is None:
        diagnostics.warn(
            "--quantize int8 changed nothing: it applies to matrix products with a constant "
            f"weight of at least {LEAST_ELEMENTS} elements and, with --calibrate, to convolutions "
            "that are wide enough to gain by it; the model has none"
        )
    elif growth and growth > _NOTICEABLE_GROWTH:
        diagnostics.warn(
            f"--quantize int8 makes the file larger, by {growth - 1:.0%}: the integer "
            "kernels need 8 bits and a scale for weights that the source stores in less",
            hint="leave the flag out for the smallest file"
            + ("" if backend.block_kernels else "; --target cpu keeps 4-bit blocks as they are"),
        )
