"""Sums of products, written as an equation."""

from __future__ import annotations

from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Value
from onnxgen.recipes.einsum import einsum as contract
from relay2onnx.lower.registry import op


@op("einsum")
def einsum(b: Builder, operands: list[Value], *, equation: str) -> Value:
    return contract(b, equation, operands)
