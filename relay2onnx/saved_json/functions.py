"""Turns the expression graph of one saved function into a syntax tree.

A saved expression is a DAG with no statements. As in TVM's A-normal form, each node becomes a
binding in the innermost block (function body or branch) that encloses all its uses.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from irsource.errors import Diagnostics, SourceError, located
from irsource.limits import MAX_NESTING
from relay2onnx.object_graph import DAMAGE_HINT, ObjectGraph, reading
from relay2onnx.saved_json.places import Nodes
from relay2onnx.saved_json.types import TypeReader
from relay2onnx.text import syntax
from relay2onnx.text.syntax import Body, Expression, Function, RawAttribute, Refused, Variable

_REFUSED = {
    "Match": "`match` on an algebraic data type",
    **dict.fromkeys(["RefCreate", "RefRead", "RefWrite"], "a mutable reference"),
}
_LEAVES = {"Var", "GlobalVar", "Constant", "Constructor"}
# Their attributes hold devices and functions, which do not affect the result.
_WITHOUT_ATTRIBUTES = ("on_device", "device_copy", "debug", "annotation.", "call_lowered")


@dataclass(eq=False)
class _Block:
    """A lexical block of the function that is being read.

    `function` is the one whose size this block counts toward.
    """

    function: Function
    parent: _Block | None = None
    depth: int = 0
    bindings: list[Variable] = field(default_factory=list)

    def shared_with(self, other: _Block) -> _Block:
        """The innermost block that encloses both."""
        first, second = self, other
        while first is not second:
            first, second = (first, second) if first.depth >= second.depth else (second, first)
            first = first.parent or second
        return first


class FunctionReader:
    """Reads the expression nodes of saved functions.

    The key -N stands for the binding of the `let` at node N, which precedes its body.
    """

    def __init__(self, graph: ObjectGraph, diagnostics: Diagnostics) -> None:
        self.nodes = Nodes(graph)
        self.steps = 0
        self._graph = graph
        self._diagnostics = diagnostics
        self._types = TypeReader(graph)
        self._attributes: dict[int, dict[str, RawAttribute]] = {}
        self._made: dict[int, Expression] = {}
        self._bound: set[int] = set()
        self._inner: dict[int, list[_Block]] = {}

    def function(self, root: int) -> Function:
        """Read the node `root` as a function.

        `root` is a function or any other expression. Free variables become parameters.
        """
        self._made, self._bound, self._inner = {}, set(), {}
        span = self.nodes.span(root)
        outermost = _Block(Function([], Body([], syntax.Tuple([], span)), span))
        children = self._post_order(root)
        blocks = self._blocks(children, outermost)
        for key, operands in children.items():
            span = self.nodes.span(abs(key))
            with located(span), reading("this node is not valid Relay", span):
                self._made[key] = self._expression(key, operands, blocks[key])
        if self._graph.kind(root) == "Function":
            function = self._inner[root][0].function
        else:
            function = outermost.function
            function.body = Body(outermost.bindings, self._made[root])
        free = [key for key in children if key > 0 and key not in self._bound]
        function.parameters += [self._variable(k) for k in free if self._graph.kind(k) == "Var"]
        _name_apart(function.parameters)
        return function

    def _children(self, key: int) -> list[int]:
        graph, span = self._graph, self.nodes.span(abs(key))
        with reading("this node is not valid Relay", span):
            if key < 0:
                return [graph.child(-key, "value")]
            match graph.kind(key):
                case "Call":
                    callee, operands = graph.child(key, "op"), graph.items(graph.child(key, "args"))
                    return operands if graph.kind(callee) == "Op" else [callee, *operands]
                case "Tuple":
                    return graph.items(graph.child(key, "fields"))
                case "TupleGetItem":
                    return [graph.child(key, "tuple_value")]
                case "Let" if key:
                    return [-key, graph.child(key, "body")]
                case "If":
                    return [graph.child(key, f) for f in ("cond", "true_branch", "false_branch")]
                case "Function":
                    return [graph.child(key, "body")]
        return []

    def _post_order(self, root: int) -> dict[int, list[int]]:
        """Each node with its children, after all of them. Chains are too long for recursion."""
        done: dict[int, list[int]] = {}
        started = {root: self._children(root)}
        stack = [(root, iter(started[root]))]
        while stack:
            key, pending = stack[-1]
            child = next((found for found in pending if found not in done), None)
            if child is None:
                done[key] = started.pop(key)
                self.steps += 1 + len(done[key])
                stack.pop()
            elif child in started:
                span = self.nodes.span(abs(child))
                raise SourceError("this node is its own operand", span, hint=DAMAGE_HINT)
            else:
                started[child] = self._children(child)
                stack.append((child, iter(started[child])))
        return done

    def _blocks(self, children: dict[int, list[int]], outermost: _Block) -> dict[int, _Block]:
        blocks = {next(reversed(children)): outermost}
        for key, operands in reversed(children.items()):
            block, kind = blocks[key], self._graph.kind(key) if key >= 0 else ""
            homes = [block] * len(operands)
            if kind in ("Function", "If"):
                span = self.nodes.span(key)
                if block.depth >= MAX_NESTING:
                    limit = f"the limit of {MAX_NESTING} levels"
                    raise SourceError(
                        f"functions and branches are nested deeper than {limit}", span
                    )
                empty = Function([], Body([], syntax.Tuple([], span)), span)
                owners = [empty] if kind == "Function" else [block.function] * 2
                self._inner[key] = [_Block(owner, block, block.depth + 1) for owner in owners]
                homes[-len(owners) :] = self._inner[key]
            for operand, home in zip(operands, homes, strict=True):
                blocks[operand] = home.shared_with(blocks.get(operand, home))
        return blocks

    def _expression(self, key: int, children: list[int], block: _Block) -> Expression:
        """What stands for the node in its users. All but the leaves add a binding to `block`."""
        operands = [self._made[child] for child in children]
        kind = self._graph.kind(abs(key))
        if kind in _LEAVES:
            return self._leaf(key, kind)
        if kind == "Let" and key > 0:
            return operands[1]
        block.function.size += 1 + len(operands)
        if key < 0:
            variable = self._declare(self._graph.child(-key, "var"))
            variable.value = operands[0]
        else:
            variable = Variable(f"%{key}", self.nodes.span(key))
            variable.value = self._compound(key, kind, operands, block)
        block.bindings.append(variable)
        return variable

    def _leaf(self, index: int, kind: str) -> Expression:
        graph, span = self._graph, self.nodes.span(index)
        if kind == "Var":
            return self._variable(index)
        if kind == "GlobalVar":
            return syntax.Global(graph.name(index), span)
        if kind == "Constructor":
            return syntax.constructor(graph.name(index), span)
        try:
            weight = graph.tensor(index, span)
        except SourceError as error:
            return Refused(error)
        if weight.shape:
            return syntax.Meta("relay.Constant", index, span)
        return syntax.Scalar(weight.load())

    def _compound(
        self, index: int, kind: str, operands: list[Expression], block: _Block
    ) -> Expression:
        graph, span = self._graph, self.nodes.span(index)
        match kind:
            case "Call" if graph.kind(graph.child(index, "op")) == "Op":
                block.function.operators += 1
                return self._operator(index, operands)
            case "Call":
                block.function.callees.append(operands[0])
                return syntax.Application(operands[0], operands[1:], span)
            case "Tuple":
                return syntax.Tuple(operands, span)
            case "TupleGetItem":
                return syntax.Projection(operands[0], [graph.child(index, "index")], span)
            case "If":
                then, otherwise = (inner.bindings for inner in self._inner[index])
                branches = Body(then, operands[1]), Body(otherwise, operands[2])
                return syntax.Conditional(operands[0], *branches, span)
            case "Function":
                (inner,) = self._inner[index]
                parameters = graph.items(graph.child(index, "params"))
                inner.function.parameters = [self._declare(item) for item in parameters]
                inner.function.body = Body(inner.bindings, operands[0])
                return inner.function
        if kind in _REFUSED:
            return syntax.refused(_REFUSED[kind], span)
        what = f"a `{kind}`" if kind else "null"
        return Refused(SourceError(f"{what} is not a Relay expression", span, hint=DAMAGE_HINT))

    def _operator(self, index: int, operands: list[Expression]) -> syntax.Operator:
        graph, span = self._graph, self.nodes.span(index)
        name, fields = graph.string(graph.child(index, "op")), graph.child(index, "attrs")
        if name.startswith("@"):  # The inliner keeps such names for the prelude's functions.
            raise ValueError(name)
        if name.startswith(_WITHOUT_ATTRIBUTES):
            fields = 0
        if fields not in self._attributes:
            self._attributes[fields] = {**graph.attributes(fields, span)}  # type: ignore[dict-item]
            self._warn_of_lost_digits(index, fields)
        declared = self._types.type(graph.child(index, "_checked_type_"))
        return syntax.Operator(name, operands, self._attributes[fields], None, declared, span)

    def _warn_of_lost_digits(self, index: int, fields: int) -> None:
        """Warn of a float attribute that may have lost digits.

        Until 0.7, TVM saved float attributes with six decimal places.
        """
        if self._graph.predates((0, 7)) is False:
            return
        for name, text in self._graph.node(fields).get("attrs", {}).items():
            is_small = name.startswith("eps") and text == "0.000000"
            if is_small or (name.endswith("_scale") and text.startswith("0.00") and len(text) == 8):
                self._diagnostics.warn(
                    f"this TVM saved `{name}` with only six decimal places, so results can differ",
                    self.nodes.span(index),
                )

    def _variable(self, index: int) -> Variable:
        graph = self._graph
        if not isinstance(found := self._made.get(index), Variable):
            name = graph.name(graph.child(index, "vid")).lstrip("%") or "v"
            declared = self._types.type(graph.child(index, "type_annotation"))
            if declared is None:
                declared = self._types.type(graph.child(index, "_checked_type_"))
            found = self._made[index] = Variable(f"%{name}", self.nodes.span(index), declared)
        return found

    def _declare(self, index: int) -> Variable:
        if self._graph.kind(index) != "Var":
            raise ValueError("only a variable can be declared")
        variable = self._variable(index)
        if variable.value is not None:
            raise SourceError(f"`{variable.name}` is bound twice", hint=DAMAGE_HINT)
        self._bound.add(index)
        return variable


def _name_apart(parameters: list[Variable]) -> None:
    """Number repeated names as TVM's printer does: `x`, `x1`, `x2`."""
    taken, seen = {parameter.name for parameter in parameters}, Counter[str]()
    for parameter in parameters:
        stem = parameter.name
        while seen[stem] and parameter.name in taken:
            parameter.name = f"{stem}{seen[stem]}"
            seen[stem] += 1
        seen[stem] = seen[stem] or 1
        taken.add(parameter.name)
