"""TVM's JSON for a graph of objects: a `#[metadata]` section, or a module from `save_json`.

Nodes refer to each other by index, and node 0 is null. Tensors are decoded on demand.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError, located
from irsource.source import Source, Span
from irsource.text.cursor import Cursor
from irsource.weights import Weight
from relay2onnx.program import Attribute
from relay2onnx.tensor_header import LONGEST_HEADER, tensor_header

DAMAGE_HINT = "the JSON is damaged; copy or download the file again"
# TVM writes control characters into strings as they are.
_DECODER = json.JSONDecoder(strict=False)
_RELEASE = re.compile(r"(\d{1,4})\.(\d{1,4})")
_MOST_LIST_ITEMS = 1 << 16

# A field of an attribute object holds a node's index or a value, and the JSON writes both as
# strings. These tables follow include/tvm/relay/attrs/*.h from TVM 0.5 to 0.19.
_OBJECTS = frozenset(
    """
    assert_shape axes batch_axis batch_dims begin block_shape channels const_shape crop_size crops
    dilation dilations end exclusive index_rank indices_or_sections input_scales input_zero_points
    inverse kernel_size lhs_end newshape num_samples offsets out_shape output_padding output_shape
    output_size pad_width padding paddings pool_size pooled_size ratios repeats reps rhs_end roi
    scales seq_axis shape size sizes steps stride strides target_shape units variances window_shape
    """.split()  # noqa: SIM905
)
_PLAIN_AFTER_ALL = {("LRN", "size"), ("Correlation", "kernel_size")}
_AXIS_IS_OBJECT = {
    *("ArgReduce", "Gather", "L2Normalize", "Reduce", "Repeat", "Reverse", "Scanop", "Scatter"),
    *("ScatterAdd", "ScatterElements", "Squeeze", "Stack", "Take", "Variance"),
}
# Each is a C++ string or a String object, by operator and by release. No such text is a number.
_STRINGS = {
    *("layout", "data_layout", "kernel_layout", "out_layout", "weight_layout"),
    *("mode", "pad_mode", "padding_mode", "slice_mode", "coordinate_transformation_mode"),
    *("method", "equation", "reduction"),
}

# Numbers that became objects, and the release in which they did.
_BECAME_OBJECTS = {
    ("Topk", "k"): (0, 7),
    ("NonMaximumSuppression", "max_output_size"): (0, 7),
    ("NonMaximumSuppression", "iou_threshold"): (0, 8),
    ("GetValidCounts", "score_threshold"): (0, 8),
}
# These guide scheduling, or repeat an operand.
_IGNORED = {
    "auto_scheduler_rewritten_layout",
    "meta_schedule_original_shape",
    "start",
    "stop",
    "step",
}


def _holds_index(kind: str, field: str) -> bool:
    """Whether a whole number in this field is the index of a node. `kind` is `Conv2D`, say."""
    if field == "axis":
        return kind in _AXIS_IS_OBJECT
    if field in _OBJECTS:
        return (kind, field) not in _PLAIN_AFTER_ALL
    return field in _STRINGS


@contextmanager
def reading(problem: str, span: Span) -> Iterator[None]:
    """Report a failed look-up in the JSON as a damaged file.

    The JSON may have any shape at all, so every kind of failed look-up means damage.
    """
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise SourceError(problem, span, hint=DAMAGE_HINT) from None


def scan_graph(source: Source, start: int) -> tuple[ObjectGraph, int]:
    """The graph whose JSON starts at `start`, and where it ends."""
    cursor = Cursor(source, start)
    document: dict[str, Any] = {}
    tensors: list[tuple[int, int]] = []

    def member() -> None:
        key = cursor.string()
        cursor.expect(":")
        if key == "b64ndarrays":
            tensors.extend(cursor.items("[", "]", lambda: _long_string(cursor)))
        else:
            document[key] = _json_value(cursor)

    cursor.items("{", "}", member)
    return ObjectGraph(Span(source, start, start + 1), document, tensors), cursor.last_end


def _cut_off(cursor: Cursor) -> SourceError:
    cursor.advance_to(len(cursor.text))
    return cursor.expected("the rest of the JSON")


def _long_string(cursor: Cursor) -> tuple[int, int]:
    if not cursor.peek('"'):
        raise cursor.expected("a tensor in base64")
    start, end = cursor.pos + 1, cursor.text.find('"', cursor.pos + 1)
    if end < 0:
        raise _cut_off(cursor)
    cursor.advance_to(end + 1)
    return start, end


def _json_value(cursor: Cursor) -> Any:
    try:
        value, end = _DECODER.raw_decode(cursor.text, cursor.pos)
    except (ValueError, RecursionError) as error:
        cursor.advance_to(getattr(error, "pos", cursor.pos))
        raise cursor.expected("valid JSON") from None
    cursor.advance_to(end)
    return value


class ObjectGraph:
    """The nodes and tensors of one JSON document. Call its methods inside `reading`."""

    def __init__(
        self, span: Span, document: dict[str, Any], tensors: list[tuple[int, int]]
    ) -> None:
        self.span = span
        self._document = document
        self._tensors = tensors
        about = document.get("attrs")
        version = str(about.get("tvm_version")) if isinstance(about, dict) else ""
        found = _RELEASE.match(version)
        self.release = (int(found[1]), int(found[2])) if found else None
        # The builds that lead up to 0.8 are all called 0.8.dev0.
        self.is_prerelease = "dev" in version

    def predates(self, release: tuple[int, int]) -> bool | None:
        """Whether the TVM that wrote this was older than a change made for `release`, if known."""
        if self.release is None or (self.release == release and self.is_prerelease):
            return None
        return self.release < release

    @property
    def root(self) -> int:
        return _index(self._document["root"])

    def node(self, index: int) -> Any:
        return self._document["nodes"][index]

    def kind(self, index: int) -> str:
        """The type key, less the prefix that it has in only some releases."""
        key: str = self.node(index)["type_key"]
        return key.removeprefix("relay.").removeprefix("tir.")

    def field(self, index: int, name: str) -> Any:
        return self.node(index)["attrs"][name]

    def child(self, index: int, name: str) -> int:
        """The node that a field refers to. A field that an old release lacks is null."""
        return _index(self.node(index).get("attrs", {}).get(name, 0))

    def items(self, index: int) -> list[int]:
        """The items of an Array. For a Map they are its values, or its keys and values in turn."""
        return [_index(item) for item in self.node(index).get("data", [])]

    def string(self, index: int) -> str:
        """The text of a String, an Op, a SourceName or a boxed number."""
        node = self.node(index)
        text = node.get("repr_str") or node.get("global_key") or ""
        data = text.encode(errors="replace") or base64.b64decode(node.get("repr_b64", ""))
        return data.decode(errors="replace")

    def name(self, index: int) -> str:
        """The name of a variable.

        `name_hint` is a String object from 0.7 on, and the text itself before.
        """
        hint: str = self.field(index, "name_hint")
        is_index = hint.isascii() and hint.isdigit() and int(hint) < len(self._document["nodes"])
        if is_index and self.kind(int(hint)) == "runtime.String":
            return self.string(int(hint))
        return hint.encode(errors="replace").decode()

    def attributes(self, index: int, span: Span) -> dict[str, Attribute]:
        kind = self.kind(index).rpartition(".")[2].removesuffix("Attrs")
        found: dict[str, Attribute] = {}
        for name, text in self.node(index).get("attrs", {}).items():
            if name not in _IGNORED:
                found[name] = value = _literal(text)
                if isinstance(value, int) and self._is_index(index, kind, name, value):
                    found[name] = self.value(_index(value), span)
        return found

    def _is_index(self, owner: int, kind: str, name: str, number: int) -> bool:
        if (kind, name) not in _BECAME_OBJECTS:
            return _holds_index(kind, name)
        is_older = self.predates(_BECAME_OBJECTS[kind, name])
        if is_older is None:  # A field's own nodes come straight after their owner.
            return number == 0 or 0 < number - owner <= len(self.node(owner)["attrs"])
        return not is_older

    def value(
        self, index: int, span: Span, depth: int = 0, room: int = _MOST_LIST_ITEMS
    ) -> Attribute:
        kind = self.kind(index)
        if kind == "Array" and depth < 2:
            items = self.items(index)
            if len(items) > room:
                raise SourceError(
                    f"an attribute has more than the limit of {_MOST_LIST_ITEMS:,} items", span
                )
            return [self.value(item, span, depth + 1, room // len(items)) for item in items]
        if kind in ("", "Any"):
            return None
        if kind == "Constant":
            contents: Attribute = self.tensor(index, span).load().tolist()
            return contents
        if kind.endswith(("IntImm", "FloatImm")):
            return (float if "Float" in kind else int)(self.field(index, "value"))
        if kind == "StringImm":
            return str(self.field(index, "value"))
        if kind == "runtime.String":
            return self.string(index)
        if kind == "runtime.BoxBool":
            return self.string(index) == "true"
        if kind in ("runtime.BoxFloat", "runtime.BoxInt"):
            return (float if "Float" in kind else int)(self.string(index))
        return f"<{kind}>"  # No operator takes this, and its error will say so.

    def tensor(self, index: int, span: Span) -> Weight:
        start, end = self._tensors[_index(self.field(index, "data"))]
        text = self.span.source.text
        head = text[start : min(end, start + 4 * LONGEST_HEADER)].replace("\\", "")
        head = "".join(head.split())
        with located(span, "the tensor of this constant"):
            header = tensor_header(base64.b64decode(head[: len(head) // 4 * 4]))
        if (end - start) * 3 // 4 < header.length + header.byte_count:
            raise ValueError("too short")

        def load() -> Array:
            try:
                data = base64.b64decode(text[start:end])
                if len(data) != header.length + header.byte_count:
                    raise ValueError("its length is wrong")
                return np.frombuffer(data, header.dtype, offset=header.length).reshape(header.shape)
            except ValueError as error:
                raise SourceError(
                    f"cannot decode a constant: {error}", span, hint=DAMAGE_HINT
                ) from None

        return Weight(header.dtype, header.shape, load)


def _index(value: Any) -> int:
    if int(value) < 0:
        raise IndexError(value)
    return int(value)


def _literal(text: str) -> Attribute:
    for number in (int, float):
        try:
            return number(text.strip())
        except ValueError:
            continue
    return text
