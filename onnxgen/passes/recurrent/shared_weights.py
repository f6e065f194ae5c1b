"""Finds the weights that the steps of an unrolled network share.

TVM's PyTorch frontend stores a module's parameters again for each call, and its constant folding
makes a copy for each step. Comparing contents reads every weight, so other graphs are spared it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from hashlib import blake2b

from irsource.limits import MAX_FOLDED_BYTES
from onnxgen.analysis.linear_forms import pick_of
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Graph, Value
from onnxgen.passes.cse import merge_duplicates
from onnxgen.passes.recurrent.stacking import FEWEST_STEPS
from onnxgen.rewriting.driver import replace
from onnxgen.semantics.evaluation import small_contents


def fingerprint(value: Value) -> Hashable:
    """A key that is equal for constants with equal contents. Any other value is its own key."""
    array = small_contents(value, MAX_FOLDED_BYTES // value.dtype.itemsize)
    if array is None or not value.is_float:
        return value
    return array.dtype, array.shape, blake2b(array.tobytes()).digest()


def looks_unrolled(graph: Graph) -> bool:
    """Whether it takes a sequence apart step by step, and has a Tanh for each step."""
    steps = sum(node.op == "Tanh" for node in graph.nodes)
    if steps < FEWEST_STEPS:
        return False
    cuts = (node for node in graph.nodes if node.op in ("Gather", "Slice"))
    picks = filter(None, (pick_of(node.output) for node in cuts if node.output.is_float))
    counts = Counter((pick.base, pick.axis) for pick in picks if not pick.base.is_constant)
    return any(FEWEST_STEPS <= count <= steps for count in counts.values())


def merge_equal_weights(b: Builder) -> None:
    stored = {x: None for node in b.main.walk() for x in node.operands if x.weight is not None}
    shapes = Counter(value.dims for value in stored)
    first: dict[Hashable, Value] = {}
    for value in stored:
        if shapes[value.dims] > 1 and value.unrounded is None:
            kept = first.setdefault(fingerprint(value), value)
            if kept is not value:
                replace(b, value, kept)
    merge_duplicates(b)
