"""The `compat` target: for vendors' compilers, older runtimes and tools that edit ONNX."""

from __future__ import annotations

from onnxgen.options import CompileOptions
from onnxgen.targets import other_runtimes, quantization, workarounds
from onnxgen.targets.backend import Backend
from onnxgen.targets.compat import legalize, qdq
from onnxgen.targets.tiny_values import keep_small_sigmoids

DEFAULT_OPSET = 13


def backend(options: CompileOptions, int8: bool) -> Backend:
    return Backend(
        default_opset=DEFAULT_OPSET,
        indexes_labels=True,
        has_optional_inputs=False,
        oldest_release=(1, 15),
        lacks_fused_ops="older runtimes and other tools have no such operator",
        # Before opset 13, DequantizeLinear has no scale for each channel.
        keeps_layers_quantized=(options.opset or DEFAULT_OPSET) >= 13,
        has_plain_initializers=True,
        gathers_stored_rows=False,
        # Tools match a plain Sigmoid, and have kernels of their own for it.
        workarounds=[entry for entry in workarounds.RULES if entry is not keep_small_sigmoids],
        legalization=[
            *qdq.RULES,
            quantization.rescale_without_int64,
            *other_runtimes.RULES,
            *legalize.RULES,
        ],
        after_legalization=lambda rewriter: legalize.finish(rewriter, int8),
        prefers_one_file=True,
    )
