"""Long attention with the product of queries and keys in int8.

It runs one head and a few hundred queries at a time, so that the scores stay in the cache. The
product with the values stays in fp32: rounding the probabilities costs 1 to 4 dB and gains little.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.attention.fuse import ATTENTION
from onnxgen.passes.precision.int8_planning import BalancedScores
from onnxgen.passes.weights.to_int8 import integer_product, quantize_rows, row_scales
from onnxgen.recipes.control_flow import mapped
from onnxgen.rewriting.rules import rule
from onnxgen.targets.cpu.attention import LONGEST_UNTILED

MOST_QUERIES = 300
# No two such codes sum past 128, so the kernels without VNNI cannot saturate.
LARGEST_KEY_CODE = 64


def suits_int8_scores(node: Node) -> bool:
    """Whether this is an fp32 attention without a mask, over long sequences of a static length."""
    if node.op != ATTENTION or node.optional(3) or node.attrs["causal"]:
        return False
    query, key = node[0], node[1]
    is_long = all(isinstance(x.dims[2], int) and x.dims[2] > LONGEST_UNTILED for x in (query, key))
    return is_long and query.dtype == F32 and query.dims[:2] == key.dims[:2] == node[2].dims[:2]


@rule(ATTENTION)
def attention_with_int8_scores(b: Builder, node: Node) -> Value | None:
    if not isinstance(node.calibration, BalancedScores) or node.stays_float:
        return None

    def one_head(operands: Sequence[Value]) -> Value:
        query, key, value = operands
        key_scales = row_scales(b, key, -LARGEST_KEY_CODE, LARGEST_KEY_CODE)
        keys = b.swap_last_axes(quantize_rows(b, key, key_scales, np.int8(0)))
        key_scales = b.Mul(key_scales, node.attrs["scale"])
        results = []
        for part in _blocks(b, query):
            codes, scale, zero_point = b.multi("DynamicQuantizeLinear", part, outputs=3)
            scores = integer_product(b, [codes, keys, scale, key_scales, zero_point])
            results.append(b.MatMul(b.Softmax(scores, axis=-1), value))
        return b.concat(results, 0)

    heads = [b.reshape(x, [x.dims[0] * x.dims[1], *x.dims[2:]]) for x in node.operands]
    return b.reshape(mapped(b, heads, one_head), node.output.dims)


def _blocks(b: Builder, query: Value) -> list[Value]:
    length = query.shape[0]
    count = math.ceil(length / MOST_QUERIES)
    sizes = [(length + index) // count for index in range(count)]
    return b.multi("Split", query, sizes, outputs=count, axis=0)
