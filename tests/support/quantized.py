"""Small quantized Relay networks, converted with --quantize int8 and held to the interpreter."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from irsource.errors import Diagnostics
from irsource.frontend import ReadOptions
from onnxgen.ir.dtypes import F32, U8
from onnxgen.output.writer import write
from onnxgen.recipes.quantization import Quantization
from relay2onnx import reference
from relay2onnx.read import read
from tests.support.relay_programs import convert, program_text

FLOAT_PRODUCTS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}


def codes(dtype, *shape, seed=0, limit=None):
    """Random integers over the type's range, or up to `limit` in magnitude."""
    info = np.iinfo(dtype)
    low, high = (info.min, info.max) if limit is None else (max(info.min, -limit), limit)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype, endpoint=True)


def dequantize(b, q, scale=0.125, zero=100):
    return Quantization(b.constant(scale, F32), b.constant(zero, F32)).dequantize(b, q)


def quantize(b, x, scale=1, zero=128):
    return Quantization(b.constant(scale, F32), b.constant(zero, F32)).quantize(b, x, U8)


def interpreted(text, weights, inputs):
    with tempfile.TemporaryDirectory() as folder:
        source, archive = Path(folder, "model.relay"), Path(folder, "weights.npz")
        source.write_text(text, encoding="utf-8")
        np.savez(archive, **weights)
        program = read(source, ReadOptions(weights=archive if weights else None), Diagnostics())
        return next(iter(reference.run(program, inputs, Diagnostics()).values()))


def optimized(model):
    """The graph that ONNX Runtime runs, after its own fusions."""
    with tempfile.TemporaryDirectory() as folder:
        path, settings = Path(folder, "model.onnx"), onnxruntime.SessionOptions()
        write(model.compiled, path)
        settings.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
        settings.log_severity_level = 3
        onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        return onnx.load(settings.optimized_model_filepath).graph


def kernels(model):
    return Counter(node.op_type for node in optimized(model).node)


def quantized(body, weights=None, *, levels=1, flexible=(), options=None, **inputs):
    """The model, after checking that its result is within `levels` of the interpreter's."""
    weights = weights or {}
    text = program_text(body, flexible, **inputs, **weights)
    model = convert(text, weights, **{"quantize": "int8", **(options or {})})
    got, want = model(*inputs.values()), interpreted(text, weights, inputs)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert len(np.unique(want)) > min(want.size // 4, 8), "the case saturates, so it shows nothing"
    assert np.abs(got.astype(float) - want).max() <= levels
    return model
