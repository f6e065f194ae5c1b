"""The `web` target: onnxruntime-web, on WebAssembly and on WebGPU."""

from __future__ import annotations

from onnxgen.options import CompileOptions
from onnxgen.passes.weights.matmul_nbits import BlockKernels
from onnxgen.targets import other_runtimes, quantization
from onnxgen.targets.backend import Backend
from onnxgen.targets.web import integers, kernels, legalize


def backend(options: CompileOptions, int8: bool) -> Backend:
    # Many adapters have no fp16, and fail on the first tensor of that type.
    is_fp32 = options.precision in (None, "fp32")
    rules = [*legalize.RULES, *integers.RULES, *[legalize.skip_rounding_to_fp16] * is_fp32]
    return Backend(
        indexes_labels=True,
        has_optional_inputs=False,
        has_32_bit_interface=True,
        lacks_fused_ops="WebGPU would leave it to the CPU",
        runs_int8=False,
        block_kernels=BlockKernels(
            dtype=None, takes_bias=False, is_fast_at_8_bits=False, gathers=True
        ),
        gathers_stored_rows=False,
        legalization=[quantization.rescale_without_int64, other_runtimes.flip_sign_by_adding],
        after_legalization=lambda rewriter: rewriter.run(rules, required=True),
        provider="WebGPU",
        fallbacks=kernels.fallbacks,
        prefers_one_file=True,
        has_metadata_file=True,
    )
