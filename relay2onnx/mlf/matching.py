"""Finds the operators of the program that each compiled kernel computes.

Going forward, it lists every group of operators that has a kernel's name and inputs. Going back
from the outputs, it requires exactly one group for each kernel. So two branches that look alike
are told apart by where their results go, and are never guessed.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from irsource.frontend import StoredWeight
from relay2onnx.mlf.kernels import CannotBind, CompiledModel, Kernel
from relay2onnx.mlf.operators import TRANSPARENT, ConstantSlot, Node, OperatorGraph, folding_chain

# Kernels that read a repacked weight, and the operators that they stand for.
PACKED = {
    "nn.contrib_dense_pack": "nn.dense",
    "nn.contrib_conv2d_NCHWc": "nn.conv2d",
    "nn.contrib_depthwise_conv2d_NCHWc": "nn.conv2d",
}
_SEARCH_BUDGET = 1_000_000
# TVM cuts a name at 80 characters, so none has more operators than this.
_MOST_OPERATORS = 27


@dataclass(frozen=True)
class FusedOp:
    """One operator of a group. `op_names` is its part of the kernel's name."""

    node: Node
    op_names: tuple[str, ...]
    operands: tuple[Node | ConstantSlot | str, ...]

    @property
    def slots(self) -> list[ConstantSlot]:
        if self.node.call.op == "nn.batch_norm":  # The scale, if it was kept, and the shift.
            return [ConstantSlot(self.node.call, position) for position in (1, 2)][
                -len(self.op_names) :
            ]
        return [operand for operand in self.operands if isinstance(operand, ConstantSlot)]


Group = tuple[FusedOp, ...]
# A constant of a kernel, and the operand that it is.
Binding = tuple[FusedOp, ConstantSlot, StoredWeight]


@dataclass(frozen=True)
class _Candidate:
    group: Group
    inputs: tuple[Node | str, ...]
    bindings: tuple[Binding, ...]


class Matcher:
    """Matches the kernels of a compiled model to groups of the program's operators.

    `names` maps the compiled model's inputs to the program's. `check` raises on a misfit.
    """

    def __init__(
        self,
        graph: OperatorGraph,
        model: CompiledModel,
        names: Mapping[str, str],
        check: Callable[[Binding], object],
    ) -> None:
        self._graph, self._model, self._names, self._check = graph, model, names, check
        ops = {op for node in graph.nodes for op_names in node.op_sequences for op in op_names}
        self._ops = {op.replace(".", "_"): op for op in sorted({*ops, *TRANSPARENT, *PACKED})}
        longest_first = "|".join(map(re.escape, sorted(self._ops, key=len, reverse=True)))
        self._word = re.compile(rf"_({longest_first})(?:_nop)?(?![a-zA-Z])")
        self._ending_in: dict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for last in {op_names[-1] for op_names in node.op_sequences}:
                self._ending_in[last].append(node)
        self._candidates: dict[Kernel, dict[Node | str, list[_Candidate]]] = {}
        self._aliases: dict[Kernel, Kernel | StoredWeight | str] = {}
        self._budget = _SEARCH_BUDGET
        # How many kernels have a group, which shows the likeliest of several failed matches.
        self.progress = 0

    def match(self) -> tuple[list[Binding], set[Node]]:
        """Every constant with its operand, and the operators that the build folded away."""
        for each in self._model.kernels:
            self._add(each)
            self.progress += 1
        outputs = self._model.outputs
        if len(outputs) != len(self._graph.results):
            raise CannotBind("the compiled model has other outputs than the text")
        pending = list(zip(map(self._resolved, outputs), self._graph.results, strict=True))
        chosen: dict[Node, _Candidate] = {}
        folded: set[Node] = set()
        while pending:
            kernel, wanted = pending.pop()
            found = [
                (root, c)
                for root in folding_chain(wanted)
                for c in self._giving(kernel).get(root, ())
            ]
            if len(found) != 1 or isinstance(kernel, StoredWeight):
                name = kernel if isinstance(kernel, str) else kernel.name
                raise CannotBind(
                    f"`{name}` fits {len(found) or 'none'} of the places where it is used"
                )
            root, candidate = found[0]
            folded.update(_passed(wanted, root))
            if isinstance(kernel, Kernel) and chosen.get(candidate.group[-1].node) is not candidate:
                for fused in candidate.group:
                    if chosen.setdefault(fused.node, candidate) is not candidate:
                        raise CannotBind(f"two kernels fit one `{fused.node.call.op}`")
                    for written, read in zip(fused.node.operands, fused.operands, strict=True):
                        folded.update(_passed(written, read))
                pending += zip(self._inputs(kernel), candidate.inputs, strict=True)
        if not folded.isdisjoint(chosen):
            raise CannotBind("the build folded an operator for only some of its users")
        groups = dict.fromkeys(chosen.values())
        return [binding for candidate in groups for binding in candidate.bindings], folded

    def _resolved(self, source: Kernel | StoredWeight | str) -> Kernel | StoredWeight | str:
        return self._aliases.get(source, source) if isinstance(source, Kernel) else source

    def _inputs(self, kernel: Kernel) -> list[Kernel | str]:
        sources = dict.fromkeys(map(self._resolved, kernel.inputs))
        return [source for source in sources if not isinstance(source, StoredWeight)]

    def _giving(self, source: Kernel | StoredWeight | str) -> Mapping[Node | str, list[_Candidate]]:
        """What the result of a kernel, or an input, may be in the program."""
        if isinstance(source, str):
            return {self._names.get(source, source): [_Candidate((), (), ())]}
        return self._candidates[source] if isinstance(source, Kernel) else {}

    def _operators(self, kernel: Kernel) -> list[str]:
        name = re.sub(r"^(?:tvmgen_\w*?_)?fused(?=_)", "", kernel.name)
        name, ops, at = name if name != kernel.name else f"_{name}", [], 0
        while word := self._word.match(name, at):
            ops.append(self._ops[word[1]])
            at = word.end()
        if not re.fullmatch(r"[_\d]{0,12}", name[at:]) or len(ops) > _MOST_OPERATORS:
            raise CannotBind(f"the build rewrote the operators of the text into `{kernel.name}`")
        return [op for op in ops if op not in TRANSPARENT]

    def _add(self, kernel: Kernel) -> None:
        ops, inputs = self._operators(kernel), self._inputs(kernel)
        if not ops and (sources := (*kernel.inputs, *kernel.constants)):
            self._aliases[kernel] = self._resolved(sources[0])
            return
        moved = [s for s in map(self._resolved, kernel.inputs) if isinstance(s, StoredWeight)]
        if moved and (kernel.constants or self._graph.level == 2):
            raise CannotBind(f"`{kernel.name}` reads a weight that another kernel rearranges")
        outside = {root for source in inputs for root in self._giving(source)}
        found: dict[Node | str, list[_Candidate]] = defaultdict(list)
        failure = CannotBind(f"the build rewrote the operators of the text into `{kernel.name}`")
        for root in self._ending_in[PACKED.get(ops[-1], ops[-1])] if ops else ():
            for group in dict.fromkeys(self._groups(root, (), ops, outside, len(ops))):
                try:
                    if candidate := self._candidate(group, ops, inputs, moved or kernel.constants):
                        found[root].append(candidate)
                except CannotBind as misfit:
                    failure = misfit
        if not found:
            raise failure
        self._candidates[kernel] = found

    def _groups(
        self, node: Node, before: Group, ops: list[str], outside: set[Node | str], room: int
    ) -> Iterator[Group]:
        """Each way to extend `before` in post order up to `node`, following the kernel's `ops`."""
        states: list[tuple[Group, tuple[Node | ConstantSlot | str, ...]]] = [(before, ())]
        for operand in node.operands:
            states = [
                (group, (*operands, read))
                for earlier, operands in states
                for group, read in self._operand(operand, earlier, ops, outside, room - 1)
            ]
        for group, operands in states:
            at = sum(len(fused.op_names) for fused in group)
            for op_names in node.op_sequences:
                part = tuple(ops[at : at + len(op_names)])
                if tuple(PACKED.get(op, op) for op in part) == op_names or part == op_names:
                    yield (*group, FusedOp(node, part, operands))

    def _operand(
        self,
        operand: Node | ConstantSlot | str,
        group: Group,
        ops: list[str],
        outside: set[Node | str],
        room: int,
    ) -> Iterator[tuple[Group, Node | ConstantSlot | str]]:
        if isinstance(operand, ConstantSlot):
            yield group, operand
            return
        for read in folding_chain(operand):
            self._budget -= 1
            if self._budget < 0:
                raise CannotBind("too many parts of the model look alike")
            is_inside = any(fused.node is read for fused in group)
            if is_inside or read in outside:
                yield group, read
            if isinstance(read, Node) and room and not is_inside:
                for longer in self._groups(read, group, ops, outside, room):
                    yield longer, read

    def _candidate(
        self,
        group: Group,
        ops: list[str],
        sources: list[Kernel | str],
        constants: Iterable[StoredWeight],
    ) -> _Candidate | None:
        inside = {fused.node for fused in group}
        read = (x for fused in group for x in fused.operands if not isinstance(x, ConstantSlot))
        inputs = tuple(dict.fromkeys(x for x in read if x not in inside))
        slots = _slots_as_reached(group) if self._model.is_linked else _slots_in_order(group)
        stored = list(constants)
        counts = sum(len(fused.op_names) for fused in group), len(inputs), len(slots)
        if counts != (len(ops), len(sources), len(stored)):
            return None
        if not all(x in self._giving(source) for x, source in zip(inputs, sources, strict=True)):
            return None
        bindings = tuple((*slot, weight) for slot, weight in zip(slots, stored, strict=True))
        for binding in bindings:
            self._check(binding)
        return _Candidate(group, inputs, bindings)


def _passed(written: Node | ConstantSlot | str, read: Node | ConstantSlot | str) -> Iterator[Node]:
    """The operators that were folded away between an operand as it is written and as it is read."""
    for found in () if isinstance(written, ConstantSlot) else folding_chain(written):
        if found == read or not isinstance(found, Node):
            return
        yield found


def _slots_in_order(group: Group) -> list[tuple[FusedOp, ConstantSlot]]:
    """The group's constants, in the order of a fused function's parameters."""
    return [(fused, slot) for fused in group for slot in fused.slots]


def _slots_as_reached(group: Group) -> list[tuple[FusedOp, ConstantSlot]]:
    """The group's constants, as a depth-first walk from the kernel's result reaches them."""
    members = {fused.node: fused for fused in group}

    def walk(fused: FusedOp) -> Iterator[tuple[FusedOp, ConstantSlot]]:
        for operand in fused.operands:
            if isinstance(operand, Node) and operand in members:
                yield from walk(members.pop(operand))
            elif isinstance(operand, ConstantSlot) and operand in fused.slots:
                yield fused, operand

    return list(walk(group[-1]))
