"""Names and dependencies in the syntax tree: checking, renaming and pruning."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from irsource.arrays import Array
from irsource.errors import DAMAGED, Diagnostics, suggest
from mil2onnx.program import Argument, Block, Constant, Operand, Ref, Statement, Variable, walk

# Looking for a near name costs a pass over all names, so only the first errors get one.
_SUGGESTIONS = 3
_UNDEFINED_SHOWN = 20

OperandRewrite = Callable[[Statement, str, Operand], Operand]


def with_operands(statement: Statement, rewrite: OperandRewrite) -> Statement:
    """Rewrite each operand of a statement.

    `rewrite` gets the statement, the argument's name and each operand of that argument.
    """
    val = statement.arguments.get("val")
    if isinstance(val, Constant) and len(statement.arguments) == 1:
        new = rewrite(statement, "val", val)  # Most statements are such a `const`.
        return statement if new is val else replace(statement, arguments={"val": new})
    arguments = {
        name: tuple(rewrite(statement, name, operand) for operand in argument)
        if isinstance(argument, tuple)
        else rewrite(statement, name, argument)
        for name, argument in statement.arguments.items()
    }
    return (
        statement if arguments == statement.arguments else replace(statement, arguments=arguments)
    )


def map_statements(block: Block, rewrite: Callable[[Statement], Statement | None]) -> Block:
    """Rewrite every statement in program order, those of nested blocks too; None removes one."""
    statements = []
    for original in block.statements:
        statement = rewrite(original)
        if statement and statement.blocks:
            inner = [map_statements(nested, rewrite) for nested in statement.blocks]
            statement = replace(statement, blocks=tuple(inner))
        if statement:
            statements.append(statement)
    return replace(block, statements=tuple(statements))


def map_operands(block: Block, rewrite: OperandRewrite) -> Block:
    return map_statements(block, lambda statement: with_operands(statement, rewrite))


def variables(block: Block) -> Iterator[Variable]:
    """Everything that `block` defines, at any depth."""
    yield from block.parameters
    for statement in walk(block.statements):
        yield from statement.results
        for nested in statement.blocks:
            yield from nested.parameters


def top_level(block: Block) -> dict[str, Variable]:
    results = (result for statement in block.statements for result in statement.results)
    return {variable.name: variable for variable in (*block.parameters, *results)}


def producers(block: Block) -> dict[str, Statement]:
    """The statement that defines each name, at any depth."""
    return {result.name: found for found in walk(block.statements) for result in found.results}


def literal_of(argument: Argument | None, defined: Mapping[str, Statement]) -> Array | None:
    """The contents of an argument that is a literal, or that names a `const` of one."""
    producer = defined.get(argument.name) if isinstance(argument, Ref) else None
    if producer and producer.op == "const":
        argument = producer.arguments.get("val")
    return argument.array if isinstance(argument, Constant) else None


class Names:
    """Hands out names that nothing else has."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] = self._counts.get(wanted, 0) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name


def resolve_names(body: Block, rename: Callable[[str, bool], str] | None = None) -> Block:
    """Report names that are undefined or defined twice, and make those of blocks unique.

    `rename` gets each name as it is defined, and whether that is at the top level.
    """
    names = Names(top_level(body))
    resolver = _Resolver(rename or (lambda name, top: name if top else names.fresh(name)))
    resolved = resolver.block(body, ChainMap())
    resolver.diagnostics.raise_errors()
    return resolved


class _Resolver:
    def __init__(self, rename: Callable[[str, bool], str]) -> None:
        self._rename = rename
        self._undefined: set[str] = set()
        self.diagnostics = Diagnostics()

    def block(self, block: Block, scope: ChainMap[str, str]) -> Block:
        parameters = tuple(self._define(variable, scope) for variable in block.parameters)
        statements = []
        for original in block.statements:
            statement = with_operands(
                original, lambda _, __, x: self._use(x, scope) if isinstance(x, Ref) else x
            )
            blocks = tuple([self.block(nested, scope.new_child()) for nested in statement.blocks])
            results = tuple(self._define(variable, scope) for variable in statement.results)
            if blocks or results != statement.results:
                statement = replace(statement, results=results, blocks=blocks)
            statements.append(statement)
        outputs = tuple(self._use(output, scope) for output in block.outputs)
        return Block(parameters, tuple(statements), outputs)

    def _define(self, variable: Variable, scope: ChainMap[str, str]) -> Variable:
        if variable.name in scope.maps[0]:
            message = f"`{variable.name}` is defined twice"
            self.diagnostics.error(message, variable.span, hint="give each value its own name")
        name = scope[variable.name] = self._rename(variable.name, len(scope.maps) == 1)
        return variable if name == variable.name else replace(variable, name=name)

    def _use(self, ref: Ref, scope: ChainMap[str, str]) -> Ref:
        if ref.name in scope:
            return ref if scope[ref.name] == ref.name else replace(ref, name=scope[ref.name])
        self._undefined.add(ref.name)
        if len(self._undefined) <= _UNDEFINED_SHOWN:
            near = len(self.diagnostics.errors) < _SUGGESTIONS
            hint = suggest(ref.name, scope, "values defined before it") if near else DAMAGED
            self.diagnostics.error(f"`{ref.name}` is not defined", ref.span, hint=hint)
        return ref


def prune(block: Block) -> Block:
    """Keep what the outputs need, and every statement that is there for its effect."""
    return _prune(block, set())


def _prune(block: Block, live: set[str]) -> Block:
    live.update(output.name for output in block.outputs)
    kept = []
    for statement in reversed(block.statements):
        needed = any(result.name in live for result in statement.results)
        if needed or any(not s.results or s.op == "write_state" for s in walk([statement])):
            if statement.blocks:
                inner = [_prune(nested, live) for nested in statement.blocks]
                statement = replace(statement, blocks=tuple(inner))
            live.update(ref.name for _, ref in statement.operands() if isinstance(ref, Ref))
            kept.append(statement)
    return replace(block, statements=tuple(reversed(kept)))


def used_names(block: Block) -> set[str]:
    read = {name for statement in block.statements for name in statement.uses()}
    return read | {output.name for output in block.outputs}
