"""Evaluates the lists and tensor arrays of TVM's prelude, by the names of its functions.

Their definitions recurse and `match`, so they are not inlined. A tensor array is a list of tensors,
each wrapped in a constructor that is dropped here. A `StaticList` is worked on while converting;
anything else becomes an operator named after the function, such as `@nth`.
"""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from irsource.errors import SourceError
from irsource.source import Span
from relay2onnx.normalize.statements import Emitter
from relay2onnx.normalize.values import Builtin, RuntimeList, StaticList, Value, as_operand
from relay2onnx.program import Attribute

# What each takes: `l` is a list, and `.` anything else.
_SIGNATURES = {
    **dict.fromkeys(["hd", "tl", "length", "rev", "tensor_array_stack"], "l"),
    **dict.fromkeys(["nth", "tensor_array_read", "tensor_array_gather"], "l."),
    **dict.fromkeys(["update", "tensor_array_write", "tensor_array_split"], "l.."),
    **dict.fromkeys(["tensor_array", "tensor_array_unstack", "tensor_get_data", "tensor"], "."),
    **dict.fromkeys(["Cons", "map"], ".l"),
    **dict.fromkeys(["foldl", "foldr"], "..l"),
    "concat": "ll",
    "tensor_array_concat": "l",
    "tensor_array_scatter": "l.l",
}
_SYNONYMS = {
    "tensor_array_read": "nth",
    "tensor_array_write": "update",
    "tensor_get_data": "tensor",
}
_GIVE_TENSORS = {
    "nth",
    "length",
    "tensor_array_stack",
    "tensor_array_concat",
    "tensor_array_gather",
}
# TVM writes a copy of each for every type, as in `tensor_array_stack_float32_any_4`.
_TYPED_NAME = re.compile(
    r"(?P<stem>tensor(?:_[a-z]++)*?)(?:_constructor|_tensor\d|\d)?"
    r"_(?P<dtype>(?:float|u?int)\d\d?|bool)(?:_(?P<shape>[\w?]++))?"
)
_SIZE = re.compile(r"\d{1,9}|any|\?")


def builtin_kind(name: str) -> str | None:
    """The prelude function that `name` is a copy of, if any."""
    typed = _TYPED_NAME.fullmatch(name)
    stem = typed["stem"] if typed else name
    is_known = stem in _SIGNATURES and bool(typed) == stem.startswith("tensor")
    return stem if is_known else None


def accepts(function: Builtin, arguments: list[Value]) -> bool:
    """Whether the arguments fit. If not, this is another function of the same name."""
    wanted = _SIGNATURES.get(builtin_kind(function.name) or "", "")
    return 0 < len(wanted) == len(arguments) and all(
        isinstance(argument, StaticList | RuntimeList)
        for argument, letter in zip(arguments, wanted, strict=True)
        if letter == "l"
    )


class Prelude:
    """Evaluates calls of the prelude's functions.

    `apply` calls a function that is passed as an argument.
    """

    def __init__(
        self, out: Emitter, apply: Callable[[Value, list[Value], str, Span], Value]
    ) -> None:
        self._out = out
        self._apply = apply

    def call(self, function: Builtin, arguments: list[Value], name: str, span: Span) -> Value:
        kind = builtin_kind(function.name) or ""
        kind = _SYNONYMS.get(kind, kind)
        match kind, arguments:
            case "tensor", [tensor]:
                return tensor
            case "Cons", [head, rest]:
                kind, arguments = "concat", [StaticList((head,)), rest]
            case "hd", [items]:
                kind, arguments = "nth", [items, np.array(0, np.int32)]
            case "map", [Builtin(mapped), items] if _wraps(mapped):
                return items
        if (known := self._static(kind, arguments, name, span)) is not None:
            return known
        if kind in ("map", "foldl", "foldr"):
            raise SourceError(
                f"`@{kind}` needs a list whose length is known before the model runs",
                span,
                hint="pass --outputs to convert the values that come before",
            )
        operands = [
            self._out.at_run_time(argument, span).name
            if letter == "l" and isinstance(argument, StaticList | RuntimeList)
            else as_operand(argument, span)
            for argument, letter in zip(arguments, _SIGNATURES[kind], strict=True)
        ]
        attributes = _element_type(function.name) if kind == "tensor_array" else {}
        result = self._out.call(f"@{kind}", operands, name, span, **attributes)
        return result if kind in _GIVE_TENSORS else RuntimeList(result)

    def _static(self, kind: str, arguments: list[Value], name: str, span: Span) -> Value | None:
        match kind, arguments:
            case "concat", [StaticList(first), StaticList(second)]:
                return StaticList(first + second)
            case "length", [StaticList(items)]:
                return np.array(len(items), np.int32)
            case "rev", [StaticList(items)]:
                return StaticList(items[::-1])
            case "tl", [StaticList(items)] if items:
                return StaticList(items[1:])
            case "nth", [StaticList(items), index] if (at := _position(index, items)) is not None:
                return items[at]
            case "update", [StaticList(items), index, item] if (
                at := _position(index, items)
            ) is not None:
                return StaticList((*items[:at], item, *items[at + 1 :]))
            case "map", [function, StaticList(items)]:
                return StaticList(tuple(self._apply(function, [x], name, span) for x in items))
            case "foldl" | "foldr", [function, total, StaticList(items)]:
                for item in items if kind == "foldl" else reversed(items):
                    pair = [total, item] if kind == "foldl" else [item, total]
                    total = self._apply(function, pair, name, span)
                return total
            case "tensor_array_stack" | "tensor_array_concat", [StaticList(items)] if items:
                op = "stack" if kind.endswith("stack") else "concatenate"
                return self._out.call(op, [as_operand(items, span)], name, span)
        return None

    def stacked(self, value: Value, span: Span) -> Value:
        """Prepare `value` as an output, by stacking each run-time list's items on a new axis."""
        if isinstance(value, RuntimeList):
            return self._out.call(
                "@tensor_array_stack", [value.name], "%list", span, is_output=True
            )
        if isinstance(value, StaticList | tuple):
            items = value if isinstance(value, tuple) else value.items
            return tuple(self.stacked(item, span) for item in items)
        return value


def _wraps(name: str) -> bool:
    return builtin_kind(name) in ("tensor", "tensor_get_data")


def _position(index: Value, items: tuple[Value, ...]) -> int | None:
    if isinstance(index, np.ndarray) and index.size == 1 and index.dtype.kind in "iu":
        return int(index.item()) if 0 <= index.item() < len(items) else None
    return None


def _element_type(name: str) -> dict[str, Attribute]:
    """The type of a tensor array's items, from the name of the function that makes it.

    `tensor_array_float32_any_4` makes a list of tensors [?, 4]. Some names have no shape.
    """
    typed = _TYPED_NAME.fullmatch(name)
    if not typed or not typed["shape"]:
        return {}
    sizes = _SIZE.findall(re.sub(r"^batch1_", "", typed["shape"]))
    return {"dtype": typed["dtype"], "shape": [int(s) if s.isdigit() else None for s in sizes]}
