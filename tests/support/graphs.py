"""Compile a graph from the builder and run it in ONNX Runtime."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime

from ir2onnx.advice import speed_hints, warn_of_quantize
from ir2onnx.calibration.running import RuntimeSamples
from ir2onnx.progress import silent
from irsource.array_spool import ArraySpool
from onnxgen.building.builder import Builder
from onnxgen.compiler import compile_graph
from onnxgen.options import CompileOptions
from onnxgen.output.writer import write


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def runtime_samples(feeds):
    spool = ArraySpool()
    for arrays in feeds:
        spool.append(arrays)
    return RuntimeSamples(spool, [], silent)


class Model:
    """A checked model. Call it with arrays in the order of its inputs."""

    def __init__(self, b, outputs, **options):
        samples = options.get("calibrate") and runtime_samples(options["calibrate"])
        self.compiled = compile_graph(b, outputs, CompileOptions(**options), samples)
        warn_of_quantize(self.compiled, CompileOptions(**options), b.diagnostics)
        self.hints = list(speed_hints(self.compiled))
        self.warnings = [warning.message for warning in b.diagnostics.warnings]
        self.ops = Counter(
            node.op.rpartition(".")[2] for node in b.main.walk() if not node.output.is_constant
        )
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 3
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            write(self.compiled, path)
            self.file_bytes = path.stat().st_size
            self.session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])

    def __call__(self, *arrays):
        names = [value.name for value in self.session.get_inputs()]
        results = self.session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))
        return results[0] if len(results) == 1 else results

    @property
    def declined(self):
        return [decision.reason for decision in self.compiled.decisions if decision.reason]


def build(function, *examples, flexible=(), **options):
    """`function(b, *inputs)` as a Model. Sizes listed in `flexible` become one symbol each."""
    b = Builder()
    symbols = {size: b.symbols.new(1) for size in flexible}
    inputs = [
        b.input(f"x{i}", array.dtype, [symbols.get(size, size) for size in array.shape])
        for i, array in enumerate(map(np.asarray, examples))
    ]
    results = function(b, *inputs)
    results = results if isinstance(results, list | tuple) else [results]
    return Model(b, {f"y{i}": value for i, value in enumerate(results)}, **options)
