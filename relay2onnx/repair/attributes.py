"""Infers the attributes that a text has lost, from the types around the call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from irsource.errors import Diagnostics, SourceError
from relay2onnx.program import Attribute, Call, TensorType
from relay2onnx.text.metadata import METADATA_HINT


class AttributeRepair:
    """Recovers the lost attributes of one function's calls."""

    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        # Before TVM 0.8, `nn.batch_matmul` had no attributes and transposed its second operand.
        # This is None until the shapes of a call show which release printed the text.
        self._always_transposes: bool | None = None

    def note_declared_types(self, call: Call, types: Sequence[TensorType | None]) -> None:
        """Let a later call decide the release, in case the shapes of the first fit both."""
        known = [found for found in types if found]
        if call.lost == ("transpose_b",) and len(known) == 2 and self._always_transposes is None:
            self._always_transposes = _must_transpose(call, known)

    def recover(self, call: Call, types: Sequence[TensorType | None]) -> Call:
        """Return `call` with all its attributes. `types` has None for a tuple operand."""
        known = [found for found in types if found]
        found: dict[str, Attribute] | None = None
        if call.op == "nn.batch_matmul" and len(known) == 2:
            if call.lost == ("transpose_b",):
                found = {"transpose_b": self._transposes(call, known)}
            elif call.lost == ("BatchMatmulAttrs",):
                found = _batch_matmul(call, known, self._diagnostics)
        elif call.lost == ("InitOpAttrs",):
            found = _init_op(call)
        elif len(call.lost) == 1 and known:
            found = _from_types(call, known)
        if found is None:
            raise SourceError(
                f"`{call.op}` lost `{call.lost[0]}` with the metadata section, "
                "and the types around it do not tell what it held",
                call.span,
                hint=METADATA_HINT,
            )
        return replace(call, attributes={**call.attributes, **found}, lost=())

    def _transposes(self, call: Call, operands: list[TensorType]) -> bool:
        proved = _must_transpose(call, operands)
        if self._always_transposes is None:
            self._always_transposes = bool(proved)
            if proved is None:
                self._diagnostics.warn(
                    "nothing tells which TVM printed this text; taking `nn.batch_matmul` as it is "
                    "since 0.8, where it transposes neither operand",
                    call.span,
                    hint="for an older text, write `transpose_b=True` in each one",
                )
        if proved and not self._always_transposes:
            raise SourceError(
                "this `nn.batch_matmul` must transpose its second operand, as before TVM 0.8, "
                "but an earlier one was taken not to",
                call.span,
                hint="write `transpose_b=True` in each one",
            )
        return self._always_transposes


def _from_types(call: Call, operands: list[TensorType]) -> dict[str, Attribute] | None:
    result, first, last = call.types[0], operands[0], operands[-1]
    match call.lost[0]:
        case "ScatterAttrs" | "ScatterAddAttrs" if len(first.shape) == 1:
            return {"axis": 0}
        case "DenseAttrs" if result:
            return {"out_dtype": result.dtype.name}
        case "DensePackAttrs" if result and len(last.shape) in (2, 3):
            layout = f"NC{last.shape[2]}n" if len(last.shape) == 3 else "NC"
            return {"weight_layout": layout, "out_dtype": result.dtype.name}
        case "DynExpandDimsAttrs" if result:
            return {"num_newaxis": len(result.shape) - len(first.shape)}
        case "newshape" if result and result.shape.count(None) <= 1 and 0 not in result.shape:
            return {"newshape": [size or -1 for size in result.shape]}
        case "shape" | "output_shape" if result and None not in result.shape:
            return {call.lost[0]: list(result.shape)}
        case "reps" if result and all((*result.shape, *first.shape)):
            old = [1] * (len(result.shape) - len(first.shape)) + list(first.shape)
            pairs = zip(result.shape, old, strict=False)
            return {"reps": [(new or 1) // (size or 1) for new, size in pairs]}
        case "MatmulAttrs" if result and len(operands) == 2 and call.op == "nn.matmul":
            return _matmul(call, operands, result)
    return None


def _init_op(call: Call) -> dict[str, Attribute] | None:
    """Recover `InitOpAttrs`, which holds the shape and the element type of the result."""
    result, is_dynamic = call.types[0], call.op.startswith("dyn.")
    found: dict[str, Attribute] = {}
    if call.op.removeprefix("dyn.") in ("full", "zeros", "ones"):
        if result is None:
            return None
        found["dtype"] = result.dtype.name
    if not is_dynamic:
        if result is None or None in result.shape:
            return None
        found["shape"] = list(result.shape)
    return found


def _matmul(
    call: Call, operands: list[TensorType], result: TensorType
) -> dict[str, Attribute] | None:
    readings = [pair for pair in product((False, True), repeat=2) if _fits(call, operands, *pair)]
    if len(readings) != 1:
        return None
    flip_a, flip_b = readings[0]
    return {"transpose_a": flip_a, "transpose_b": flip_b, "out_dtype": result.dtype.name}


def _fits(call: Call, operands: Sequence[TensorType], flip_a: bool, flip_b: bool) -> bool:
    if any(len(operand.shape) != (2 if call.op == "nn.matmul" else 3) for operand in operands):
        return False
    rows, inner = operands[0].shape[-2:][:: -1 if flip_a else 1]
    depth, columns = operands[1].shape[-2:][:: -1 if flip_b else 1]
    declared = call.types[0].shape[-2:] if call.types[0] else ()
    pairs = [(inner, depth), *zip((rows, columns), declared, strict=False)]
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def _batch_matmul(
    call: Call, operands: list[TensorType], diagnostics: Diagnostics
) -> dict[str, Attribute] | None:
    readings = [
        pair for pair in product((False, True), (True, False)) if _fits(call, operands, *pair)
    ]
    if len(readings) > 1 and readings[0] == (False, True):
        diagnostics.warn(
            "the attributes of `nn.batch_matmul` were lost with the metadata section; "
            "taking the default of that time, which transposes only the second operand",
            call.span,
        )
    elif len(readings) != 1:
        return None
    dtype = call.types[0].dtype.name if call.types[0] else ""
    return {"transpose_a": readings[0][0], "transpose_b": readings[0][1], "out_dtype": dtype}


def _must_transpose(call: Call, operands: Sequence[TensorType]) -> bool | None:
    """Whether the shapes force a transposed second operand; None if both or neither fit."""
    plain, transposed = (_fits(call, operands, False, flip) for flip in (False, True))
    return None if plain == transposed else transposed
