"""The syntax tree that MIL text and protobuf both become, and the program that `read` returns.

In a `Program`:

- Each name is defined once in the whole function, before its uses. Blocks see outer names.
- Statements that no output and no state depends on are gone. A pipeline is one function.
- The function's inputs are `interface.inputs`. A state is one of them: `read_state(input)` gives
  its current contents, `write_state(input, data)` replaces them and has no result, and the last
  contents are the output `NAME_out`.
- A constant is the statement `const(val)`, or a `Constant` or `Blob` in place of an argument.
- Operands that the source gives as attributes are ordinary arguments; `name` is dropped.
- `pixel_buffer_to_tensor(input)` turns a `[H, W, C]` input into `[C, H, W]`, in the same channel
  order. `tensor_to_tensor_buffer(input, interleave_factors, strides)` leaves the value as it is.
- `classify(probabilities, classes)` gives the best label, as a string or int64 tensor of shape
  `[1]`, and then `probabilities` unchanged. `classes` is a constant of rank 1.
- A pipeline's suppression stage is the statement described at `PIPELINE_NMS`.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from irsource.arrays import Array, DType
from irsource.frontend import DeclaredValue, Interface, Site, StoredWeight
from irsource.source import Span
from irsource.weights import Weight

# pipeline_nms(confidence [N, C], coordinates [N, 4], iou_threshold, confidence_threshold,
#              per_class, min_boxes, max_boxes) -> confidence [M, C], coordinates [M, 4]
# A box is (centre x, centre y, width, height); its score is its highest confidence and its class
# is where that lies. Boxes that score below `confidence_threshold` are dropped. The rest are taken
# best first, each dropping those that overlap it by more than `iou_threshold` (with `per_class`,
# only those of its class). The first `max_boxes` (-1: all) are kept, and rows of zeros are added up
# to `min_boxes`. The thresholds hold one element and may be inputs; the last three are constants.
PIPELINE_NMS = "pipeline_nms"

NEWEST_OPSET = 26
# The opset of the statements that classical models become. No file can ask for it, so only their
# reader, which checks the operands, can use the operators that it adds.
CLASSICAL_OPSET = 1000
# What a node of `tree_ensemble` does, by its code. A branch compares a feature with a threshold.
TREE_MODES = ("<=", "<", ">=", ">", "==", "!=", "leaf")
SUB_BYTE_BITS = {"int4": 4, "uint1": 1, "uint2": 2, "uint3": 3, "uint4": 4, "uint6": 6}
# How each element type is carried. NumPy lacks bf16 and fp8; fp32 holds them exactly.
DTYPES: dict[str, DType] = {
    "bool": np.dtype(bool),
    "string": np.dtype(str),
    "fp16": np.dtype(np.float16),
    "fp64": np.dtype(np.float64),
    **dict.fromkeys(("fp32", "bf16", "fp8e4m3fn", "fp8e5m2"), np.dtype(np.float32)),
    **{name: np.dtype(name) for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")},
    **{name: np.dtype(np.int8 if name == "int4" else np.uint8) for name in SUB_BYTE_BITS},
}


@dataclass(frozen=True, slots=True)
class TensorType:
    """A declared tensor type.

    `element` is a key of `DTYPES`. A size of None is `?`; a scalar has the shape `()`.

    `element` or `shape` is None where the source does not say: then there is nothing to check.
    """

    element: str | None = None
    shape: tuple[int | None, ...] | None = None

    @property
    def dtype(self) -> DType | None:
        return DTYPES[self.element] if self.element else None

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape or ())
        return f"tensor<{self.element or '?'}, [{'...' if self.shape is None else sizes}]>"


@dataclass(frozen=True, slots=True)
class ListType:
    item: TensorType
    length: int | None = None

    def __str__(self) -> str:
        return f"list<{self.item}, {'?' if self.length is None else self.length}>"


Type: TypeAlias = TensorType | ListType


@dataclass(frozen=True, slots=True)
class Variable:
    """A statement's result or a block's parameter, with its declared type."""

    name: str
    type: Type
    span: Span


@dataclass(frozen=True, slots=True)
class Ref:
    name: str
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Constant:
    """A literal. `array` has the dtype `DTYPES[element]`; strings are arrays too."""

    array: Array
    element: str

    @property
    def bits(self) -> int | None:
        return SUB_BYTE_BITS.get(self.element)


@dataclass(frozen=True, slots=True, eq=False)
class Blob:
    """A tensor in a weight file. `type` is as declared; `weight` has the dtype and shape to use."""

    path: str
    offset: int
    type: TensorType
    span: Span
    weight: Weight


Operand: TypeAlias = Ref | Constant | Blob
# A variadic argument with one member is not a tuple.
Argument: TypeAlias = Operand | tuple[Operand, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Statement:
    """One operator with its arguments, results and nested blocks.

    `opset` is 15 for ios15 and so on; the stages of a pipeline may differ in it.

    `span` covers the operator's name. `cond` has the blocks (then, else), without parameters;
    `while_loop` has (condition, body), each with a parameter for every loop variable.

    `unshaped` names the arguments whose shape the text has lost. They hold the right elements in
    the right order; reshape them to what `repair.weight_shapes.shapes_at_use` gives.

    `attributes` names the arguments that were written as attributes, `op()[val = ...]`.
    """

    op: str
    results: tuple[Variable, ...]
    arguments: Mapping[str, Argument]
    span: Span
    opset: int
    blocks: tuple[Block, ...] = ()
    unshaped: tuple[str, ...] = ()
    attributes: frozenset[str] = frozenset()

    def without_annotations(self, parameters: Container[str]) -> Statement:
        """Drop the attributes that the operator does not take.

        Apple's compiler leaves notes there, such as `SelectedBackend` and `milId`.
        """
        notes = [name for name in self.attributes if name not in parameters]
        if not notes:
            return self
        return replace(self, arguments={k: v for k, v in self.arguments.items() if k not in notes})

    @property
    def subject(self) -> str:
        """How a message names this statement."""
        return f"{self.op} `{self.results[0].name}`" if self.results else self.op

    def operands(self) -> Iterator[tuple[str, Operand]]:
        for name, argument in self.arguments.items():
            for operand in argument if isinstance(argument, tuple) else (argument,):
                yield name, operand

    def uses(self) -> Iterator[str]:
        """Every name that this statement or one of its blocks reads."""
        yield from (operand.name for _, operand in self.operands() if isinstance(operand, Ref))
        for block in self.blocks:
            for statement in block.statements:
                yield from statement.uses()
            yield from (output.name for output in block.outputs)


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    parameters: tuple[Variable, ...]
    statements: tuple[Statement, ...]
    outputs: tuple[Ref, ...]


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Each statement, and after it those of its blocks."""
    for statement in statements:
        yield statement
        for block in statement.blocks:
            yield from walk(block.statements)


@dataclass(frozen=True, eq=False)
class Program:
    """The chosen function of a model, with its interface and weights.

    `body.parameters` match `interface.inputs`. `body.outputs` lacks the state outputs.
    """

    function: str
    functions: tuple[str, ...]
    files: tuple[Path, ...]
    interface: Interface
    body: Block
    weights: Sequence[StoredWeight] = field(default=(), repr=False)
    model_type: str = ""

    @property
    def format(self) -> Literal["mil"]:
        return "mil"

    def sites(self) -> list[Site]:
        """A site for each operator but `const`, under the name of its first result."""
        return [site_of(found) for found in walk(self.body.statements) if found.op != "const"]

    def declared_values(self) -> list[DeclaredValue]:
        values = []
        for statement in walk(self.body.statements):
            for result in statement.results:
                declared = result.type if isinstance(result.type, TensorType) else TensorType()
                site = Site(result.name, statement.op, statement.span)
                values.append(DeclaredValue(site, declared.dtype, declared.shape))
        return values

    def stored_weights(self) -> list[StoredWeight]:
        return list(self.weights)


def site_of(statement: Statement) -> Site:
    name = statement.results[0].name if statement.results else statement.op
    return Site(name, statement.op, statement.span)
