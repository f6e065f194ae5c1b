"""The weights as `--save-weights` gives them: their stored parts, and the dense tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from irsource.arrays import Array
from irsource.errors import Diagnostics
from irsource.frontend import Interface, StoredWeight
from irsource.packing import unpack_bits
from irsource.weights import Weight
from mil2onnx import reference
from mil2onnx.model import fixed_shape
from mil2onnx.program import Blob, Block, Program, Ref, Statement, TensorType, Variable, walk
from mil2onnx.weights.bind import blobs_of

# The ios16 operators whose argument is a flat stream of bits, where ios18 has a sub-byte tensor.
_STREAMS = {"constexpr_lut_to_dense": "indices", "constexpr_sparse_to_dense": "mask"}


def exported_weights(program: Program, with_parts: bool) -> list[StoredWeight]:
    """The tensors that `--save-weights` writes.

    A compressed weight's dense tensor has the name of the variable that holds it.
    """
    statements = list(walk(program.body.statements))
    constants = tuple(s for s in statements if s.op == "const" or _decompresses(s))
    read = {name for s in statements if not _decompresses(s) for name in s.uses()}
    read |= {output.name for output in program.body.outputs}
    unpacked: dict[Weight, Weight] = {}
    dense, parts = [], set()
    places = {result.name: i for i, s in enumerate(constants) for result in s.results}
    for statement in filter(_decompresses, constants):
        for result in statement.results:
            body = _needed(result.name, constants, places)
            blobs = [blob.weight for _, _, blob in blobs_of(body)]
            if not blobs or any(weight.state == "absent" for weight in blobs):
                continue
            weight = _dense(replace(program, body=body, interface=Interface((), ())), result)
            unpacked |= _unpacked(statement, body, weight.shape)
            if result.name in read:
                dense.append(StoredWeight(result.name, weight))
                parts.update(blobs)
    stored = [
        replace(found, weight=unpacked.get(found.weight, found.weight))
        for found in program.stored_weights()
        if with_parts or found.weight not in parts or found.name in read
    ]
    return stored + dense


def _decompresses(statement: Statement) -> bool:
    return statement.op.startswith("constexpr_")


def _needed(name: str, statements: Sequence[Statement], places: Mapping[str, int]) -> Block:
    """The statements that compute `name`. Unlike `prune`, this does not visit the others."""
    needed, pending = set(), [name]
    while pending:
        if (place := places.get(pending.pop())) is not None and place not in needed:
            needed.add(place)
            pending += statements[place].uses()
    span = statements[places[name]].span
    return Block((), tuple(statements[place] for place in sorted(needed)), (Ref(name, span),))


def _dense(program: Program, result: Variable) -> Weight:
    def load() -> Array:
        return reference.run(program, {}, Diagnostics())[result.name]

    declared = result.type if isinstance(result.type, TensorType) else TensorType()
    if (dtype := declared.dtype) is not None and (shape := fixed_shape(declared)) is not None:
        return Weight(dtype, shape, lambda: load().astype(dtype, copy=False))
    array = load()
    return Weight(array.dtype, array.shape, load)


def _unpacked(statement: Statement, body: Block, shape: tuple[int, ...]) -> dict[Weight, Weight]:
    """The bit stream of an ios16 operator, and the same with one element a byte."""
    if statement.op not in _STREAMS or "shape" not in statement.arguments:
        return {}
    values = {s.results[0].name: s.arguments.get("val") for s in body.statements}
    stream, table = (
        values.get(found.name) if isinstance(found, Ref) else found
        for found in map(statement.arguments.get, (_STREAMS[statement.op], "lut"))
    )
    if not isinstance(stream, Blob) or isinstance(table, Ref | tuple):
        return {}
    entries = (
        2 if table is None else (table.weight if isinstance(table, Blob) else table.array).size
    )
    load = partial(_unpack, stream.weight, entries.bit_length() - 1, shape)
    return {stream.weight: Weight(np.dtype(np.uint8), shape, load)}


def _unpack(stream: Weight, bits: int, shape: tuple[int, ...]) -> Array:
    return unpack_bits(stream.load(), bits, math.prod(shape)).reshape(shape)
