"""The `coreml` target: only what ONNX Runtime's Core ML provider takes."""

from __future__ import annotations

from onnxgen.options import CompileOptions
from onnxgen.targets import quantization
from onnxgen.targets.backend import Backend
from onnxgen.targets.coreml import legalize


def backend(options: CompileOptions, int8: bool) -> Backend:
    return Backend(
        default_precision="source",
        lacks_fused_ops="the Core ML provider has no such operator",
        # Before constant folding: the runtime would merge a Transpose node back into the Gemm.
        tuning=[[legalize.transpose_weight]],
        runs_cell=lambda cell: False,
        runs_int8=False,
        gathers_stored_rows=False,
        legalization=[quantization.rescale_without_int64, *legalize.RULES],
        fallbacks=legalize.fallbacks,
        warn_of_hazards=legalize.warn_of_int64,
    )
