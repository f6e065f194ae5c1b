"""What became of a model's weights, and which other forms would serve them better."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Graph, Value
from onnxgen.passes.weights import to_int8
from onnxgen.passes.weights.expansion import needs_a_tensor
from onnxgen.passes.weights.matrices import code_bits
from onnxgen.passes.weights.selection import FEW_ROWS, is_decoder
from onnxgen.semantics.compression import COMPRESSED, PACKED_BITS

Gain = Literal["integer_kernels", "packed_weights", "int8_weights"]
# With fewer weights than this, a model is quick and small whatever the flags.
LEAST_HINTED_WEIGHTS = 1 << 24


@dataclass(frozen=True)
class Packing:
    """How many weights stay packed at run time, and how many the runtime expands as it loads."""

    packed: int = 0
    expanded: int = 0
    expanded_bytes: int = 0


@dataclass(frozen=True)
class LoadMemory:
    """The memory that the weights take in ONNX Runtime: once loaded, and at the peak before."""

    weight_bytes: int
    peak_bytes: int


def load_memory(graph: Graph) -> LoadMemory:
    """Estimate it for a finished graph. The runtime frees nothing until it has folded all."""
    operands = {value for node in [*graph.walk(), graph.sink] for value in node.operands}
    constants = [value for value in operands if value.is_constant and value.is_static]
    kept = [value for value in constants if any(map(needs_a_tensor, value.users))]
    return LoadMemory(*(sum(value.nbytes for value in values) for values in (kept, constants)))


def stored_bytes(graph: Graph) -> int:
    operands = {value for node in [*graph.walk(), graph.sink] for value in node.operands}
    return sum(value.nbytes for value in operands if value.weight)


def packing(graph: Graph, packed: int) -> Packing:
    """Count the compressed weights that are left. They must still be pseudo-ops."""
    kinds = COMPRESSED - {PACKED_BITS}
    inner: set[Value] = set()
    expanded = []
    for node in reversed(list(graph.walk())):
        is_weight = node.op in kinds and node.output.is_constant
        if is_weight and node.output not in inner:
            expanded.append(node.output)
        if is_weight or (node.op in ("Cast", "Where") and node.output in inner):
            inner.update(node.operands)
    return Packing(packed, len(expanded), sum(map(_bytes_in_memory, expanded)))


def _bytes_in_memory(weight: Value) -> int:
    is_widened = any(user.op == "Cast" and user.output.dtype == F32 for user in weight.users)
    return weight.nbytes // weight.dtype.itemsize * 4 if is_widened else weight.nbytes


def possible_gains(graph: Graph) -> set[Gain]:
    """Find whether many weights could stay packed, or would be read faster as int8."""
    decoder, packable, streamed = is_decoder(graph), 0, 0
    for node in graph.walk():
        if node.op not in ("Conv", "Gemm") or not (node[1].is_constant and node[1].is_static):
            continue
        shape, size = node[1].shape, node[1].nbytes // node[1].dtype.itemsize
        if size == shape[0] * shape[1] and to_int8.pays(shape[:2]):
            has_few_rows = d.at_most(node[0].size, FEW_ROWS * node[0].dims[1])
            streamed += size * (decoder or has_few_rows)
            packable += size * (code_bits(node[1]) == 4 or (decoder and code_bits(node[1]) == 8))
    weights: dict[Gain, int] = {"packed_weights": packable, "int8_weights": streamed}
    return {gain for gain, count in weights.items() if count >= LEAST_HINTED_WEIGHTS}
