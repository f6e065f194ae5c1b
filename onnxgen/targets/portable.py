"""The `portable` target: standard operators only."""

from __future__ import annotations

from onnxgen.options import CompileOptions
from onnxgen.passes import layout
from onnxgen.passes.attention.blends import attend_before_blending
from onnxgen.passes.states.attention import skip_hidden_keys
from onnxgen.targets import other_runtimes, quantization
from onnxgen.targets.backend import Backend
from onnxgen.targets.cpu import long_sums, single_token
from onnxgen.targets.cpu.transposes import transpose_by_fast_kernels


def backend(options: CompileOptions, int8: bool) -> Backend:
    return Backend(
        before_attention=[[attend_before_blending]],
        cache_kernels=lambda ports: [[skip_hidden_keys]],
        tuning=[single_token.RULES, [transpose_by_fast_kernels, layout.cast_into_output]],
        legalization=[
            *quantization.FOR_EVERY_RUNTIME,
            *long_sums.RULES,
            *other_runtimes.RULES,
        ],
    )
