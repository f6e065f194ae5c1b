"""The normalized form of a Relay function, which the lowering and the interpreter both walk.

Functions are inlined, lets and tuples are flattened, and dead code is gone. What is left are blocks
of `Call`, `If` and `While` statements over tensors. Every name is defined once in the whole
program, and a block may use the names of the blocks around it. An input is named without its `%`;
every other name has one (`%12`, `%3.0`, `%2#2`), so the two never clash. A name may also stand for
a list of tensors, which only `If`, `While` and the operators that start with `@` take or give.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Literal, TypeAlias

from irsource.arrays import Array, DType
from irsource.errors import Diagnostic
from irsource.frontend import DeclaredValue, Interface, Port, Site, StoredWeight
from irsource.source import Span


@dataclass(frozen=True, slots=True)
class TensorType:
    """An element type and a shape. A size of None is a dynamic dimension, printed as `?`."""

    dtype: DType
    shape: tuple[int | None, ...]

    def admits(self, other: TensorType) -> bool:
        """Whether the two could describe one tensor."""
        pairs = zip(self.shape, other.shape, strict=False)
        same_kind = self.dtype == other.dtype and len(self.shape) == len(other.shape)
        return same_kind and all(None in pair or pair[0] == pair[1] for pair in pairs)

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"Tensor[({sizes}), {self.dtype}]" if self.shape else str(self.dtype)


@dataclass(eq=False)
class Untyped:
    """A parameter or a missing constant whose type is inferred from its first use.

    Only a `Call` has such operands, and type inference replaces them.
    `resolve` takes the inferred type and creates the input or weight. `any_shape_fits` is set where
    the values will be random, so that a scalar will do for a broadcast, for example.
    """

    name: str
    span: Span
    resolve: Callable[[TensorType], str | StoredWeight]
    declared: TensorType | None = None
    shape: tuple[int, ...] | None = None
    any_shape_fits: bool = False
    resolved: str | StoredWeight | None = None


# A name, a literal (a rank-0 array), or a stored tensor. One stored tensor is always one object.
Tensor: TypeAlias = "str | Array | StoredWeight"
# A tuple is what `concatenate`, `stack`, `einsum`, `adv_index` and the like take.
Operand: TypeAlias = "Tensor | Untyped | tuple[Operand, ...]"
Attribute: TypeAlias = "int | float | bool | str | list[Attribute] | None"


@dataclass(frozen=True, eq=False, slots=True)
class Call:
    """A call of an operator as TVM 0.19 defines it: `function(*operands, **attributes)`.

    `attributes` are those that 0.19 prints, so an omitted one has its C++ default. One that is
    printed as `None` stays None, a boolean may be 0 or 1, and "no dtype" is always "". An object
    such as `meta[relay.attrs.ScanopAttrs][0]` is spread into all its fields. `arange` has only
    `dtype`. Annotations (`on_device`, `device_copy`, `annotation.*`) never appear.

    `results` has one entry for most operators, and one per field for those that give a tuple
    (`split`, `topk`, `nn.batch_norm`). A field that nothing uses is None and need not be computed.
    `types` holds the declared type of each result. `lost` names the attributes, or the attribute
    object, that were in a missing metadata section; type inference empties it.
    """

    op: str
    operands: tuple[Operand, ...]
    attributes: Mapping[str, Attribute]
    results: tuple[str | None, ...]
    types: tuple[TensorType | None, ...]
    span: Span
    lost: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Block:
    """A sequence of statements, and the tensors that it gives.

    `results` may repeat a tensor, and may be constants or names from outside the block.
    """

    statements: tuple[Statement, ...]
    results: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False, slots=True)
class If:
    """A choice between two blocks.

    `condition` is a bool tensor of one element. Each block gives one tensor per result.
    """

    condition: Tensor
    then: Block
    otherwise: Block
    results: tuple[str, ...]
    span: Span


@dataclass(frozen=True, eq=False, slots=True)
class While:
    """A loop: `carried = initial; while condition: carried = body; results = carried`.

    Both blocks see the names in `carried`; neither sees the other's. `condition` gives one bool
    tensor of one element. `types` holds the declared types of `carried`: a size of None there may
    change between iterations.
    """

    carried: tuple[str, ...]
    types: tuple[TensorType | None, ...]
    initial: tuple[Tensor, ...]
    condition: Block
    body: Block
    results: tuple[str, ...]
    span: Span


Statement: TypeAlias = Call | If | While


def leaves(operands: Iterable[Operand]) -> Iterator[Tensor | Untyped]:
    """The operands with their tuples flattened."""
    for operand in operands:
        if isinstance(operand, tuple):
            yield from leaves(operand)
        else:
            yield operand


def names_in(operands: Iterable[Operand]) -> list[str]:
    """The names of the operands that are neither literals nor stored weights."""
    found = (leaf.name if isinstance(leaf, Untyped) else leaf for leaf in leaves(operands))
    return [name for name in found if isinstance(name, str)]


def value_operands(call: Call) -> tuple[Operand, ...]:
    """The operands whose elements the call reads, and not only their shape or type."""
    if call.op in ("shape_of", "ndarray_size", "zeros_like", "ones_like"):
        return ()
    if call.op == "full_like":
        return call.operands[1:]
    return call.operands[:1] if call.op.endswith("_like") else call.operands


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.condition, statement.body) if isinstance(statement, While) else ()


def walk(block: Block) -> Iterator[Statement]:
    """Every statement in order, those of nested blocks included."""
    for statement in block.statements:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def calls_in(block: Block) -> list[Call]:
    return [statement for statement in walk(block) if isinstance(statement, Call)]


def uses(statement: Statement) -> Iterator[Tensor | Untyped]:
    """Every tensor that a statement reads, in its nested blocks too."""
    if isinstance(statement, Call):
        yield from leaves(statement.operands)
        return
    yield from [statement.condition] if isinstance(statement, If) else statement.initial
    for block in blocks_of(statement):
        for inner in block.statements:
            yield from uses(inner)
        yield from block.results


@dataclass(frozen=True, eq=False)
class Program:
    """One function after type inference. It implements `irsource.frontend.Program`.

    `outputs` names `body.results`, in order. A program with `type_errors` can be inspected, but
    neither lowered nor interpreted, and `inputs` lacks the parameters that have no type.
    """

    function: str
    functions: tuple[str, ...]
    files: tuple[Path, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[str, ...]
    body: Block
    type_errors: tuple[Diagnostic, ...] = ()
    # The first call that rounds by a scale of which the text may have lost digits.
    rounded_scale: Call | None = None

    @property
    def format(self) -> Literal["relay"]:
        return "relay"

    @property
    def model_type(self) -> str:
        return "Relay module"

    @property
    def interface(self) -> Interface:
        return Interface(self.inputs, self.outputs)

    def sites(self) -> list[Site]:
        """One site per operator, under the name of its first used result."""
        calls = calls_in(self.body)
        return [Site(next(filter(None, call.results)), call.op, call.span) for call in calls]

    def declared_values(self) -> list[DeclaredValue]:
        values = []
        for statement in walk(self.body):
            op = statement.op if isinstance(statement, Call) else type(statement).__name__.lower()
            types = () if isinstance(statement, If) else statement.types
            for name, declared in zip_longest(statement.results, types):
                if name:
                    known = (declared.dtype, declared.shape) if declared else (None, None)
                    values.append(DeclaredValue(Site(name, op, statement.span), *known))
        return values

    def stored_weights(self) -> list[StoredWeight]:
        used = [tensor for statement in self.body.statements for tensor in uses(statement)]
        stored = (t for t in (*used, *self.body.results) if isinstance(t, StoredWeight))
        return list({weight.name: weight for weight in stored}.values())
