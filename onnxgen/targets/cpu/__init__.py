"""The `cpu` target: ONNX Runtime's CPU provider, with its `com.microsoft` operators.

SkipLayerNormalization and BiasGelu are slower here than their parts, so only `cuda` uses them.
Tiling tokens or hidden channels, projections as convolutions, the residual as Gemm's addend and
squeeze-and-excitation in the NCHWc layout are no faster than the plain graph.
"""

from __future__ import annotations

from onnxgen.ir.dtypes import F32
from onnxgen.options import CompileOptions
from onnxgen.passes import images, layout
from onnxgen.passes.attention.biases import defer_value_bias
from onnxgen.passes.attention.blends import attend_before_blending
from onnxgen.passes.canonical import CANONICAL, SIMPLIFY
from onnxgen.passes.states.attention import skip_hidden_keys
from onnxgen.passes.weights.matmul_nbits import BlockKernels
from onnxgen.targets.attention import multi_head_attention, repeat_key_heads, standard_attention
from onnxgen.targets.backend import Backend, Rounds
from onnxgen.targets.cpu import (
    channel_padding,
    decoder_steps,
    feed_forward,
    long_sums,
    nchwc,
    polyphase_conv,
    signed_weights,
    single_token,
    stft,
    winograd,
)
from onnxgen.targets.cpu.attention import attend_to_transposed_cache, tiled_attention
from onnxgen.targets.cpu.group_query_attention import group_query_attention
from onnxgen.targets.cpu.int8_attention import attention_with_int8_scores, suits_int8_scores
from onnxgen.targets.cpu.row_tiles import tile_feed_forward
from onnxgen.targets.cpu.transposes import transpose_by_fast_kernels
from onnxgen.targets.cpu.tree_kernels import tree_kernel


def backend(options: CompileOptions, int8: bool) -> Backend:
    # The deferred bias is computed at load from float weights, which fp16 and int8 do not keep.
    keeps_float_weights = options.precision != "fp16" and not int8
    has_xor = options.opset != 17  # Without BitwiseXor, converting weights at load is slow.
    int8_kernels = [attention_with_int8_scores] if int8 else []
    return Backend(
        before_layers=[[*CANONICAL, *stft.RULES]],
        before_calibration=[[nchwc.convolve_enlarged_parts_apart, *images.BEFORE_ENLARGING]],
        before_attention=[
            [attend_before_blending, attend_to_transposed_cache],
            [defer_value_bias] if keeps_float_weights else [],
        ],
        cache_kernels=lambda ports: [[group_query_attention(ports, options)], [skip_hidden_keys]],
        attention_kernels=[*int8_kernels, tiled_attention, standard_attention],
        attention_kernels_before_23=[
            *int8_kernels,
            tiled_attention,
            multi_head_attention,
            repeat_key_heads,
        ],
        tree_kernels=[tree_kernel],
        block_kernels=BlockKernels(
            dtype=F32, takes_bias=True, is_fast_at_8_bits=False, gathers=True
        ),
        runs_int8_scores=suits_int8_scores,
        tuning=[
            [tile_feed_forward] if int8 else [],
            single_token.RULES,
            *_nchwc_rounds(options, int8),
            [transpose_by_fast_kernels, layout.cast_into_output],
        ],
        late_fusions=[
            *(decoder_steps.ROUNDS if options.split_states else []),
            winograd.rules(),
            [] if options.expand_weights else [single_token.stream_output_layer],
        ],
        legalization=[*long_sums.RULES, *(signed_weights.RULES if has_xor else [])],
    )


def _nchwc_rounds(options: CompileOptions, int8: bool) -> Rounds:
    """Move layers onto the NCHWc convolution kernel, which exists only for fp32."""
    if options.precision == "fp16":
        return []
    rounds = [
        [*polyphase_conv.RULES, nchwc.convolve_slices_apart],
        [*SIMPLIFY, nchwc.convolve_in_two_dimensions],
        [channel_padding.pad_channels],
        [nchwc.convolve_parts_apart, *images.BEFORE_ENLARGING],
    ]
    if not int8:  # Quantization takes matrix products only.
        rounds[1].append(feed_forward.between_convolutions)
        rounds.append([feed_forward.as_convolutions, layout.merge_reshapes])
    return rounds
