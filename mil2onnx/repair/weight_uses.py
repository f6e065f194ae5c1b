"""Marks the uses of weights whose shapes are lost; `weight_shapes.py` infers those later."""

from __future__ import annotations

from dataclasses import replace

from irsource.errors import Diagnostics, SourceError, located
from mil2onnx.literals import constant
from mil2onnx.program import Argument, Blob, Block, Constant, Operand, Ref, Statement, walk
from mil2onnx.traversal import map_statements, prune

# Of a MIL tensor, so that any `axis` exists.
_MAX_RANK = 5
_KEEP_WIDTH = ("cast", "identity", "add", "sub", "mul")


def mark_unshaped(body: Block, diagnostics: Diagnostics) -> Block:
    return prune(map_statements(body, _Shapes(body, diagnostics).mark))


def _constants(body: Block) -> dict[str, Constant | Blob]:
    return {
        result.name: value
        for statement in walk(body.statements)
        if statement.op == "const"
        and isinstance(value := statement.arguments.get("val"), Constant | Blob)
        for result in statement.results
    }


def _stored(
    argument: Argument | None, constants: dict[str, Constant | Blob]
) -> Constant | Blob | None:
    if isinstance(argument, Ref):
        return constants.get(argument.name)
    return argument if isinstance(argument, Constant | Blob) else None


def _integers(argument: Argument | None, constants: dict[str, Constant | Blob]) -> list[int]:
    found = _stored(argument, constants)
    return list(found.array.reshape(-1).tolist()) if isinstance(found, Constant) else []


def _normalized_widths(body: Block) -> dict[str, int]:
    """The last size of each value that flows, element by element, into a layer norm."""
    constants = _constants(body)
    widths: dict[str, int] = {}
    for statement in reversed(list(walk(body.statements))):
        width = None
        if statement.op == "layer_norm":
            gamma = _stored(statement.arguments.get("gamma"), constants)
            last = _integers(statement.arguments.get("axes"), constants) == [-1]
            width = _count(gamma) if gamma and last else None
        elif statement.op in _KEEP_WIDTH and statement.results:
            width = widths.get(statement.results[0].name)
        for name, operand in statement.operands():
            if width and name in ("x", "y") and isinstance(operand, Ref):
                widths[operand.name] = width
    return widths


class _Shapes:
    """Follows shapeless weights through casts and decompressions to the operator that uses them."""

    def __init__(self, body: Block, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._widths = _normalized_widths(body)
        self._constants = _constants(body)
        self._unshaped: set[str] = set()

    def _is_unshaped(self, operand: Operand) -> bool:
        if isinstance(operand, Ref):
            return operand.name in self._unshaped
        return isinstance(operand, Blob) and operand.type.shape is None

    def mark(self, statement: Statement) -> Statement:
        lost = tuple(name for name, operand in statement.operands() if self._is_unshaped(operand))
        results = [result.name for result in statement.results]
        if statement.op == "gather" and lost == ("x",) and (table := self._table(statement)):
            return replace(statement, arguments={**statement.arguments, "x": table})
        if statement.op.startswith("constexpr_"):
            with located(statement.span, statement.subject):
                statement = self._decompression(statement, lost)
            if "shape" in statement.arguments:
                return statement
        elif statement.op not in ("const", "cast", "identity"):
            return replace(statement, unshaped=lost) if lost else statement
        if lost:
            self._unshaped.update(results)
        return statement

    def _table(self, gather: Statement) -> Constant | Blob | None:
        """Infer the shape of an embedding table.

        An embedding's width shows only later, in the layer norm that its rows reach.
        """
        table = _stored(gather.arguments["x"], self._constants)
        axis = _integers(gather.arguments.get("axis"), self._constants)
        width = self._widths.get(gather.results[0].name) if gather.results else None
        if not table or not width or axis not in ([], [0]) or _count(table) % width:
            return None
        shape = _count(table) // width, width
        message = (
            f"{gather.subject}: the table is taken to be {list(shape)}, from a later layer norm"
        )
        self._diagnostics.warn(message, gather.span)
        return _reshaped(table, shape)

    def _decompression(self, statement: Statement, lost: tuple[str, ...]) -> Statement:
        """Give the operands shapes under which the elements come out in the right order."""
        arguments = dict(statement.arguments)
        stored = {n: found for n, x in arguments.items() if (found := _stored(x, self._constants))}
        codes = next((stored[n] for n in ("quantized_data", "data") if n in stored), None)
        for name in stored.keys() & {"zero_point", "offset"}:
            if isinstance(codes, Blob) and isinstance(zero := stored[name], Constant):
                stored[name] = constant(zero.array, codes.type.element or "int8", zero.array.shape)
        for name, shape in _operand_shapes(statement.op, stored).items() if lost else ():
            stored[name] = _reshaped(stored[name], shape)
        return replace(statement, arguments=arguments | stored)


def _count(operand: Constant | Blob) -> int:
    return operand.array.size if isinstance(operand, Constant) else operand.weight.size


def _operand_shapes(op: str, stored: dict[str, Constant | Blob]) -> dict[str, tuple[int, ...]]:
    counts = {name: _count(operand) for name, operand in stored.items()}
    if op in ("constexpr_cast", "constexpr_sparse_to_dense") or "shape" in stored:
        return {}
    if op == "constexpr_affine_dequantize":
        rows = max(counts.get("scale", 1), counts.get("zero_point", 1), 1)
        axis, total = stored.get("axis"), counts.get("quantized_data", 0)
        on_rows = isinstance(axis, Constant) and axis.array.tolist() == 0
        if total and total % rows == 0 and (on_rows or rows == 1):
            return {"quantized_data": (rows, total // rows, 1, 1, 1)[: 2 if on_rows else _MAX_RANK]}
    if op == "constexpr_blockwise_shift_scale" and counts.get("scale") == 1:
        return {name: (count,) for name, count in counts.items()}
    indices = stored.get("indices")
    if op == "constexpr_lut_to_dense" and isinstance(indices, Blob):
        entries = 1 << (indices.weight.bits or 8)
        if counts.get("lut") == entries:
            return {"lut": (1, entries, 1)}
    raise SourceError(
        "the text has lost the shapes that say how this weight is split into blocks",
        hint="get the original model.mil",
    )


def _reshaped(operand: Constant | Blob, shape: tuple[int, ...]) -> Constant | Blob:
    if isinstance(operand, Constant):
        return Constant(operand.array.reshape(shape), operand.element)
    flat = operand.weight
    weight = replace(flat, shape=shape, load=lambda: flat.load().reshape(shape))
    return replace(operand, weight=weight)
