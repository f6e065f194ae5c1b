"""The `cuda` target: ONNX Runtime's CUDA provider, with its `com.microsoft` operators."""

from __future__ import annotations

from onnxgen.options import CompileOptions
from onnxgen.passes.weights.matmul_nbits import BlockKernels
from onnxgen.targets.attention import repeat_key_heads, standard_attention
from onnxgen.targets.backend import Backend
from onnxgen.targets.cuda import fusions, legalize
from onnxgen.targets.cuda.attention import aligned_attention, packed_attention, pad_keys
from onnxgen.targets.opsets import LOST_ON_CUDA
from onnxgen.targets.tiny_values import keep_small_softplus


def backend(options: CompileOptions, int8: bool) -> Backend:
    return Backend(
        default_precision="source",
        # The release whose kernels `legalize` lists. Older ones leave many nodes to the CPU.
        oldest_release=(1, 32),
        lost_kernels=LOST_ON_CUDA,
        runs_cell=legalize.runs_cell,
        attention_kernels=[packed_attention, aligned_attention, standard_attention],
        attention_kernels_before_23=[
            packed_attention,
            pad_keys,
            aligned_attention,
            repeat_key_heads,
        ],
        runs_int8=False,
        # CUDA's GatherBlockQuantized has read signs and zero points unlike the CPU's.
        block_kernels=BlockKernels(
            dtype=None, takes_bias=False, is_fast_at_8_bits=True, gathers=False
        ),
        late_fusions=[fusions.RULES],
        legalization=[keep_small_softplus, *legalize.RULES],
        fallbacks=legalize.fallbacks,
    )
