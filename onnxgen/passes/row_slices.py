"""Moves a slice of rows above the layers that work row by row, which then compute fewer rows.

A vision transformer ends by taking its class token, so the last block needs no other row after its
attention.
"""

from __future__ import annotations

from onnxgen.analysis.view_tracing import plain_slice_of
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.operators import ELEMENTWISE, TRAILING_AXES_NORMS


@rule("Slice")
def slice_rows_earlier(b: Builder, node: Node) -> Value | None:
    """Swap a slice of a matrix's rows with the norm or elementwise operator that makes it."""
    piece, maker = plain_slice_of(node.output), node[0].made_by(*ELEMENTWISE, *TRAILING_AXES_NORMS)
    if piece is None or maker is None or piece.axis != 0 or node[0].rank != 2:
        return None
    if node[0].is_constant or not node[0].has_one_user or len(maker.outputs) > 1:
        return None
    if maker.op in TRAILING_AXES_NORMS and node[0].axis(maker.attrs.get("axis", -1)) == 0:
        return None
    if any(x.rank == 2 and not isinstance(x.dims[0], int) for x in maker.operands):
        return None  # At run time it may have one row, which broadcasts.

    def sliced(x: Value | None) -> Value | None:
        has_rows = x is not None and x.rank == 2 and x.dims[0] != 1
        return b.slice(x, 0, piece.start, piece.stop) if x and has_rows else x

    with b.at(maker.site):
        result_type = (node.output.dtype, node.output.dims)
        return b.append(maker.op, [*map(sliced, maker.inputs)], [result_type], dict(maker.attrs))[0]
