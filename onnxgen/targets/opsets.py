"""Moves a finished graph from the working opset to the one that the user asked for."""

from __future__ import annotations

from functools import cache
from typing import Any

from onnx import TensorProto, defs

from irsource.errors import Diagnostic, SourceError
from onnxgen.ir.dtypes import to_onnx
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.options import WORKING_OPSET
from onnxgen.rewriting.driver import Rewriter
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import RANDOM_OPS, REDUCTIONS
from onnxgen.targets import early_opsets, opset_downgrade

# Opset 22 reissued many operators, and ONNX Runtime has not registered all of their kernels again.
REISSUE = 22
LOST_ON_CPU = RANDOM_OPS | {"GlobalLpPool", "MaxRoiPool", "RoiAlign"}
LOST_ON_CUDA = LOST_ON_CPU | {
    "Dropout",
    "Elu",
    "EyeLike",
    "InstanceNormalization",
    "MaxPool",
    "Selu",
    "ThresholdedRelu",
}
# The opsets that added attribute values, which the schemas do not list.
VALUES_SINCE = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{
        (op, "reduction", reduction): 18
        for op in ("ScatterElements", "ScatterND")
        for reduction in ("max", "min")
    },
}
# The attribute values that equal the behaviour of opsets without the attribute.
IDENTITY_VALUES: dict[str, Any] = {
    "allowzero": 0,
    "antialias": 0,
    "batch_dims": 0,
    "block_size": 0,
    "ceil_mode": 0,
    "coordinate_transformation_mode": "output_half_pixel",
    "dilations": 1,
    "keep_aspect_ratio_policy": "stretch",
    "layout": 0,
    "noop_with_empty_axes": 0,
    "output_dtype": 0,
    "reduction": "none",
    "saturate": 1,
    "select_last_index": 0,
    "training_mode": 0,
}


def decompose_newer_operators(rewriter: Rewriter, opset: int) -> None:
    """Replace what `opset` lacks, where that can be done exactly."""
    by_opset = early_opsets.RULES_BEFORE | opset_downgrade.RULES_BEFORE
    if rules := [rule for since, listed in by_opset.items() if opset < since for rule in listed]:
        rewriter.run(rules, required=True)


def convert_signatures(graph: Graph, opset: int, others: range) -> None:
    """Give the nodes their signatures at `opset`, or refuse them with the nearest of the `others`.

    Afterwards the graph is fit only for export.
    """
    if opset < WORKING_OPSET:
        # In reverse, since evaluating a constant needs its producers in the working opset.
        for node in reversed(list(graph.walk())):
            if defs.has(node.op, opset):
                _use_older_signature(node, opset)
        graph.remove_dead_nodes()
    refusals = (_refusal(node, opset, others) for node in graph.walk())
    if distinct := list(dict.fromkeys(filter(None, refusals))):
        raise SourceError.of(distinct)


def _use_older_signature(node: Node, opset: int) -> None:
    if opset < 18 and node.op in REDUCTIONS and (node.op != "ReduceSum" or opset < 13):
        _make_attribute(node, 1, "axes")
        node.attrs.pop("noop_with_empty_axes", None)
    elif opset < 13 and node.op in ("Split", "Squeeze", "Unsqueeze"):
        _make_attribute(node, 1, "split" if node.op == "Split" else "axes")
    elif opset < 20 and node.op == "DFT":
        node.attrs["axis"] = -2
        _make_attribute(node, 2, "axis")
        node.attrs["axis"] = node[0].axis(node.attrs["axis"])
    elif opset < 20 and node.op == "GridSample" and node.attrs.get("mode", "nearest") != "nearest":
        node.attrs["mode"] = "bi" + node.attrs["mode"]
    while node.inputs and node.inputs[-1] is None:
        node.inputs.pop()
    for name in (
        node.attrs.keys() & IDENTITY_VALUES.keys() - _schema(node.op, opset).attributes.keys()
    ):
        value = node.attrs[name]
        if set(value if isinstance(value, list | tuple) else [value]) == {IDENTITY_VALUES[name]}:
            del node.attrs[name]


def _make_attribute(node: Node, index: int, name: str) -> None:
    if (value := small_contents(node.optional(index))) is not None:
        node.set_input(index, None)
        if value.size:
            node.attrs[name] = value.tolist()


@cache
def _schema(op: str, opset: int) -> defs.OpSchema:
    return defs.get_schema(op, opset)


def _refusal(node: Node, opset: int, others: range) -> Diagnostic | None:
    if "." in node.op or (opset == WORKING_OPSET and defs.has(node.op, opset)):
        return None
    if (problem := _problem(node, opset)) is None:
        return None
    usable = [other for other in others if _problem(node, other) is None]
    nearest = min(usable or [WORKING_OPSET], key=lambda other: abs(other - opset))
    if nearest not in others:
        hint = "use --target portable, without --opset"
    else:
        hint = f"use --opset {nearest}" + ", or leave --opset out" * (WORKING_OPSET in others)
    subject = f"{node.site.op} `{node.site.name}`" if node.site else "the model"
    return Diagnostic(
        "error",
        f"{subject} cannot be written at opset {opset}: {problem}",
        node.site.span if node.site else None,
        hint,
    )


def _problem(node: Node, opset: int) -> str | None:
    if opset >= REISSUE and node.op in LOST_ON_CPU:
        return f"ONNX Runtime has no kernel for {node.op} there"
    if not defs.has(node.op, opset) or _schema(node.op, opset).deprecated:
        return f"it has no operator {node.op}"
    if opset >= WORKING_OPSET:
        return None
    schema = _schema(node.op, opset)
    if len(node.inputs) > schema.max_input:
        return f"its {node.op} takes no axes that are computed at run time"
    for name, value in node.attrs.items():
        is_new = isinstance(value, str) and opset < VALUES_SINCE.get((node.op, name, value), 0)
        if is_new or name not in schema.attributes:
            return f"its {node.op} has no {name} = {value}"
    if opset < 19 and opset_downgrade.counts_overhang(node):
        return "its AveragePool miscounts padding with ceil_mode"
    if node.op == "GridSample" and opset < 20 and node[0].rank != 4:
        return "its GridSample takes only 2-D images"
    for formals, values in (schema.inputs, node.inputs), (schema.outputs, node.outputs):
        for formal, tensor in zip(formals, values, strict=False):
            if tensor and _type_name(tensor) not in formal.types:
                return f"its {node.op} does not take {tensor.dtype}"
    return None


def _type_name(value: Value) -> str:
    return f"tensor({TensorProto.DataType.Name(to_onnx(value.dtype)).lower()})"
