"""The rules for a decoder step on a single token."""

import pytest

from onnxgen.ir.dtypes import F16, F32, F64
from onnxgen.targets.cpu.single_token import (
    convolve_one_token_by_gemm,
    slice_before_widening,
    stream_output_layer,
)
from tests.support.near_misses import fires_and_agrees, near_misses


def layer(b, tokens=1, group=1, pooled=False, dynamic=()):
    x = b.reshape(b.example(2, 8 * tokens), [2, 8, 1, tokens])
    x = b.GlobalAveragePool(b.example(2, 8, 3, 3)) if pooled else x
    weight = b.example(6, 8 // group, 1, 1, dynamic=dynamic)
    return b.Conv(x, weight, group=group)


@near_misses({"tokens": 2}, {"group": 2}, {"pooled": True}, {"dynamic": [0]})
def test_a_convolution_of_one_token_is_a_gemm(change):
    assert fires_and_agrees(convolve_one_token_by_gemm, layer, **change) == (not change)


def stack(b, dtype=F16, op="Cast", constant=False, shared=False, step=1):
    x = b.parameter(4, 2000, dtype=dtype, is_input=not constant)
    wide = b.share(b.cast(x, F32) if op == "Cast" else b.Neg(x), shared)
    return b.concat([b.slice(wide, 0, 2, None, step), b.slice(wide, 0, 0, 2, step)], 0)


@near_misses({"dtype": F64}, {"op": "Neg"}, {"constant": True}, {"shared": True}, {"step": 2})
def test_caches_are_sliced_before_they_are_widened(change):
    assert fires_and_agrees(slice_before_widening, stack, **change) == (not change)


def head(b, stored=F16, dtype=F32, rows=1, outputs=1 << 14, is_input=False, **attrs):
    shape = (outputs, 3) if attrs.get("transB") else (3, outputs)
    weight = b.cast(b.parameter(*shape, dtype=stored, is_input=is_input), dtype)
    bias = b.parameter(outputs, dtype=dtype)
    return b.Gemm(b.example(rows, 3, dtype=dtype), weight, bias, **attrs)


@near_misses({"dtype": F64}, {"rows": 2}, {"outputs": 999}, {"is_input": True}, {"alpha": 2.0})
def test_an_output_layer_on_one_token_is_streamed(change):
    assert fires_and_agrees(stream_output_layer, head, **change) == (not change)


@pytest.mark.parametrize("stored", [F16, F32])
def test_an_output_layer_with_its_outputs_first_is_transposed(stored):
    assert fires_and_agrees(stream_output_layer, head, stored=stored, transB=1)
