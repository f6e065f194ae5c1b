"""Puts a compiled model's constants into the program, in the layouts that its operators expect.

The result mirrors the kernels operator for operator, so it computes what they compute, even where
the build has folded a batch norm or a scale into other weights.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from irsource.arrays import Array
from irsource.frontend import StoredWeight
from irsource.weights import Weight
from relay2onnx.mlf.kernels import CannotBind, CompiledModel
from relay2onnx.mlf.matching import PACKED, Binding, FusedOp, Matcher
from relay2onnx.mlf.operators import ConstantSlot, Level, Node, OperatorGraph
from relay2onnx.program import Block, Call, Operand, Statement, TensorType, Untyped
from relay2onnx.repair.operand_types import BROADCASTING

_VECTORS = {"nn.bias_add", "nn.batch_norm", "nn.prelu"}
_ELEMENTWISE = {*BROADCASTING, "where"}
# No pass of the build changes the constants of these without changing the kernel's name or the
# constant's shape. Others may, as when `nn.matmul` gets its weight transposed.
_KEPT_AS_WRITTEN = {
    *("nn.dense", "nn.conv1d", "nn.conv2d", "nn.conv3d"),
    *("take", "gather", "transpose"),
}
_LEVELS: tuple[Level, ...] = (2, 1, 0)


def bind_compiled(
    block: Block, model: CompiledModel, names: Mapping[str, str], may_repack: bool, may_fold: bool
) -> Block:
    """Replace the absent constants of `block` by those of the compiled model.

    `may_repack` is for targets that reorder a convolution's weights under the same name.

    Folding changes the values between operators, so it is refused unless `may_fold`.
    """
    fitter = _Fitter(block, model, may_repack)
    failures = []
    for level in _LEVELS:
        matcher = None
        try:
            matcher = Matcher(OperatorGraph(block, level), model, names, fitter.fitted)
            bindings, folded = matcher.match()
        except CannotBind as failure:
            failures.append((matcher.progress if matcher else 0, failure))
        else:
            norms = (fused for fused, _, _ in bindings if fused.node.call.op == "nn.batch_norm")
            if not may_fold and (folded or any(len(fused.op_names) == 1 for fused in norms)):
                raise CannotBind(
                    "folding changed the inner values, so only the whole model converts"
                )
            return _rewritten(block, {b[1]: fitter.fitted(b) for b in bindings}, folded)
    raise max(failures, key=lambda pair: pair[0])[1]


class _Fitter:
    def __init__(self, block: Block, model: CompiledModel, may_repack: bool) -> None:
        self._is_flat = model.is_linked
        self._may_repack = may_repack
        self._changes_layouts = any("layout_transform" in kernel.name for kernel in model.kernels)
        self._types: dict[str, TensorType] = {}
        for call in block.statements:
            if isinstance(call, Call) and call.results[0] and (found := self._result_type(call)):
                self._types[call.results[0]] = found

    def _type(self, operand: Operand) -> TensorType | None:
        if isinstance(operand, Untyped):
            return operand.declared
        if isinstance(operand, str | tuple):
            return self._types.get(operand) if isinstance(operand, str) else None
        stored = operand.weight if isinstance(operand, StoredWeight) else operand
        return TensorType(stored.dtype, stored.shape)

    def _result_type(self, call: Call) -> TensorType | None:
        """The declared type of a call's result, or the inferred one of a `transpose`.

        The frontends transpose most dense weights, and may leave the result untyped.
        """
        source = self._type(call.operands[0]) if call.op == "transpose" and call.operands else None
        if call.types[0] or source is None:
            return call.types[0]
        rank = len(source.shape)
        axes = call.attributes.get("axes") or list(range(rank))[::-1]
        order = [a for a in axes if isinstance(a, int)] if isinstance(axes, list) else []
        if sorted(order) != list(range(rank)):
            return None
        return TensorType(source.dtype, tuple(source.shape[axis] for axis in order))

    def fitted(self, binding: Binding) -> StoredWeight:
        fused, slot, stored = binding
        op, operand = fused.node.call.op, slot.call.operands[slot.position]
        wanted, weight = self._type(operand), stored.weight
        subject = f"`{stored.name}`, a constant of `{op}`,"
        if isinstance(operand, tuple) or op not in {*_VECTORS, *_ELEMENTWISE, *_KEPT_AS_WRITTEN}:
            raise CannotBind(f"the build may have changed {subject[:-1]}")
        if wanted and wanted.dtype == np.float16 and weight.dtype == np.uint16 and self._is_flat:
            weight = _changed(weight, lambda array: array.view(np.float16), weight.shape)
            weight = replace(weight, dtype=wanted.dtype)
        is_repacked = fused.op_names[0] in PACKED and fused.op_names[0] != op
        if self._is_flat and (is_repacked or ("conv" in op and self._may_repack)):
            raise CannotBind(f"{subject} was repacked, and the C does not say how")
        if "conv" in op and self._may_repack and weight.dtype.kind != "f":
            raise CannotBind(f"{subject} may have been repacked for its target")
        if is_repacked:
            weight = _unpacked(weight, fused)
        shape = self._shape(weight, wanted, op if slot.call is fused.node.call else slot.call.op)
        if shape is None or (wanted and wanted.dtype != weight.dtype):
            found = TensorType(weight.dtype, weight.shape)
            raise CannotBind(
                f"{subject} is a {found}, but the text has {wanted or 'no type for it'}"
            )
        return replace(stored, weight=_changed(weight, lambda array: array, shape))

    def _shape(self, weight: Weight, wanted: TensorType | None, op: str) -> tuple[int, ...] | None:
        """The operand's shape in the program, if the stored order of elements fits it."""
        may_be_permuted = self._changes_layouts and op in _ELEMENTWISE
        if wanted is None:
            if op in _VECTORS:
                return (weight.size,)
            return None if self._is_flat or may_be_permuted else weight.shape
        shape = tuple(size or 0 for size in wanted.shape)
        if math.prod(shape) != weight.size:
            return None
        if len(_long_axes(shape)) <= 1:
            return shape
        is_same = self._is_flat or _long_axes(shape) == _long_axes(weight.shape)
        return shape if is_same and not may_be_permuted else None


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _changed(weight: Weight, change: Callable[[Array], Array], shape: tuple[int, ...]) -> Weight:
    return Weight(weight.dtype, shape, lambda: change(weight.load()).reshape(shape))


def _unpacked(weight: Weight, fused: FusedOp) -> Weight:
    """Unpack a weight from the blocked layouts of x86: NC8n to NC, and OIHW4i8o to OIHW."""
    match fused.node.call.op, weight.shape:
        case "nn.dense", (outer, depth, block):
            return _changed(weight, lambda w: w.transpose(0, 2, 1), (outer * block, depth))
        case "nn.conv2d", (filters, inputs, height, width, input_block, filter_block):
            if fused.node.call.attributes.get("kernel_layout", "OIHW") == "OIHW":
                shape = (filters * filter_block, inputs * input_block, height, width)
                return _changed(weight, lambda w: w.transpose(0, 5, 1, 4, 2, 3), shape)
    raise CannotBind(f"`{fused.op_names[0]}` has a weight in an unknown layout")


def _rewritten(block: Block, weights: dict[ConstantSlot, StoredWeight], folded: set[Node]) -> Block:
    dropped = {node.call: node for node in folded}
    # One constant that two operands read in different shapes needs two names.
    unique: dict[tuple[str, tuple[int, ...]], StoredWeight] = {}
    names: set[str] = set()
    for slot, stored in weights.items():
        key = stored.name, stored.weight.shape
        if key not in unique:
            name = f"{stored.name}.{len(unique)}" if stored.name in names else stored.name
            unique[key] = replace(stored, name=name)
            names.add(name)
        weights[slot] = unique[key]

    def statement(call: Statement) -> Statement:
        if not isinstance(call, Call):
            return call
        if call in dropped:
            kept = next(
                i for i, x in enumerate(dropped[call].operands) if not isinstance(x, ConstantSlot)
            )
            return replace(call, op="copy", operands=(call.operands[kept],), attributes={})
        operands = [
            weights.get(ConstantSlot(call, i), found) for i, found in enumerate(call.operands)
        ]
        if call.op == "nn.batch_norm" and (shift := weights.get(ConstantSlot(call, 2))):
            ones = np.ones(shift.weight.shape, shift.weight.dtype)
            operands[1:] = (
                weights.get(ConstantSlot(call, 1), ones),
                shift,
                np.zeros_like(ones),
                ones,
            )
            attributes = {"axis": call.attributes.get("axis", 1), "epsilon": 0.0}
            return replace(call, operands=tuple(operands), attributes=attributes)
        return replace(call, operands=tuple(operands))

    return Block(tuple(map(statement, block.statements)), block.results)
