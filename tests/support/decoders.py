"""Small decoders with a key-value cache, as MIL text, in the layouts that apps ship."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tests.support.mil_programs import literal

VOCABULARY = 11


class _Text:
    def __init__(self, element):
        self.element, self.lines, self.random = element, [], np.random.default_rng(0)

    def op(self, name, shape, element=None, /, result=None, **arguments):
        """A string argument is MIL text, such as a name. None in `shape` is a flexible size."""
        result = result or f"t{len(self.lines)}"
        listed = ", ".join(
            f"{key} = {value if isinstance(value, str) else literal(value)}"
            for key, value in arguments.items()
        )
        self.lines.append(f"{self.type(shape, element)} {result} = {name}({listed});")
        return result

    def type(self, shape, element=None):
        sizes = ", ".join("?" if size is None else str(size) for size in shape)
        return f"tensor<{element or self.element}, [{sizes}]>"

    def floats(self, values):
        return np.asarray(values, np.float16 if self.element == "fp16" else np.float32)

    def weight(self, *shape):
        return self.floats(self.random.standard_normal(shape) / np.sqrt(shape[-1]))

    def integers(self, entries):
        """A vector of numbers and of names of int32 [1] tensors."""
        parts = ", ".join(e if isinstance(e, str) else literal([e]) for e in entries)
        return self.op("concat", [len(entries)], "int32", values=f"({parts})", axis=0)

    def bounds(self, sizes, cuts):
        ends = [cuts.get(axis, (0, size)) for axis, size in enumerate(sizes)]
        return {
            "begin": self.integers([e[0] for e in ends]),
            "end": self.integers([e[1] for e in ends]),
        }

    def cut(self, x, sizes, cuts, lengths):
        shape = [lengths.get(axis, size) for axis, size in enumerate(sizes)]
        return self.op("slice_by_index", shape, x=x, **self.bounds(sizes, cuts))

    def reshape(self, x, shape):
        return self.op("reshape", shape, x=x, shape=[-1 if n is None else n for n in shape])


@dataclass(frozen=True)
class Decoder:
    """With `tokens` fixed it takes `position` and attends to the whole cache, else up to the mask.

    `stacking` is `pair` (keys and values), `one` (both in one state), `none` (a state for each
    cache) or `plain` (ordinary inputs and outputs). `order` names the axes of a layer's cache:
    groups, positions and width. `by_hand` decomposes attention into products and a softmax.
    """

    tokens: int | None = None
    stacking: str = "pair"
    order: str = "gpw"
    batch: int = 1
    layers: int = 2
    heads: int = 2
    groups: int = 1
    width: int = 16
    capacity: int = 12
    rotary: bool = True
    fused_qkv: bool = False
    element: str = "fp32"
    by_hand: bool = False

    def text(self):
        return f"program(1.3)\n{{\n{self.function('main')}}}\n"

    def feeds(self, start, count, mask=None):
        """`mask` gives the bias from the positions of queries and keys. The default is causal."""
        keys = np.arange(self.capacity if self.tokens else start + count)
        queries = start + np.arange(count)[:, None]
        bias = mask(queries, keys) if mask else np.where(keys > queries, -np.inf, 0)
        ids = (queries.T * 3 + np.arange(self.batch)[:, None] + count) % VOCABULARY
        bias = np.broadcast_to(bias, (1, 1, count, len(keys)))
        feeds = {"ids": ids.astype(np.int32), "mask": _Text(self.element).floats(bias).copy()}
        return feeds | ({"position": np.array([start], np.int32)} if self.tokens else {})

    @property
    def states(self):
        sizes = {"g": self.groups, "p": self.capacity, "w": self.width}
        layer = [self.batch, *(sizes[axis] for axis in self.order)]
        if self.stacking == "pair":
            return {name: [self.layers, *layer] for name in ("keys", "values")}
        if self.stacking == "one":
            return {"cache": [2 * self.layers, *layer]}
        return {f"{kind}{i}": layer for i in range(self.layers) for kind in "kv"}

    def function(self, name):
        t, count, hidden = _Text(self.element), self.tokens, self.heads * self.width
        stream = [self.batch, count, hidden]
        inputs = [
            f"{t.type([self.batch, count], 'int32')} ids",
            f"{t.type([1, 1, count, self.capacity if count else None])} mask",
            *["tensor<int32, [1]> position"] * bool(count),
        ]
        for state, shape in self.states.items():
            declared = t.type(shape) if self.stacking == "plain" else f"state<{t.type(shape)}>"
            inputs.append(f"{declared} {state}")
        window = self._window(t)
        x = t.op("gather", stream, x=t.weight(VOCABULARY, hidden) * 4, indices="ids", axis=0)
        angles = np.arange(self.capacity)[:, None] * np.tile(0.7 ** np.arange(self.width // 2), 2)
        tables = [self._rows(t, t.floats(f(angles)), window) for f in (np.cos, np.sin)]
        if not self.rotary:
            x = t.op("add", stream, x=x, y=self._rows(t, t.weight(self.capacity, hidden), window))
        for layer in range(self.layers):
            q, k, v = self._project(t, x)
            if self.rotary:
                q, k = (
                    self._rotate(t, q, self.heads, tables),
                    self._rotate(t, k, self.groups, tables),
                )
            k, v = (self._cached(t, new, layer, kind, window) for kind, new in enumerate((k, v)))
            shape = [self.batch, self.heads, count, self.width]
            y = self._attend(t, q, k, v)
            y = t.op("transpose", [shape[i] for i in (0, 2, 1, 3)], x=y, perm=[0, 2, 1, 3])
            y = t.op("linear", stream, x=t.reshape(y, stream), weight=t.weight(hidden, hidden))
            x = t.op("add", stream, x=x, y=y)
        t.op(
            "linear",
            [*stream[:2], VOCABULARY],
            result="logits",
            x=x,
            weight=t.weight(VOCABULARY, hidden),
        )
        outputs = ["logits", *(f"{state}_new" for state in self.states if self.stacking == "plain")]
        body = "\n".join(t.lines)
        return (
            f"func {name}<ios18>({', '.join(inputs)}) {{\n{body}\n}} -> ({', '.join(outputs)});\n"
        )

    def _attend(self, t, q, k, v):
        shape = [self.batch, self.heads, self.tokens, self.width]
        if not self.by_hand:
            operands = {"query": q, "key": k, "value": v, "attn_mask": "mask"}
            return t.op("scaled_dot_product_attention", shape, **operands)
        scores = [*shape[:3], self.capacity if self.tokens else None]
        x = t.op("matmul", scores, x=q, y=k, transpose_y=True)
        x = t.op("add", scores, x=t.op("mul", scores, x=x, y=t.floats(0.3)), y="mask")
        return t.op("matmul", shape, x=t.op("softmax", scores, x=x, axis=-1), y=v)

    def _window(self, t):
        if self.tokens:
            return "position", t.op("add", [1], "int32", x="position", y=self.tokens)
        count, end = (
            t.op("gather", [1], "int32", x=t.op("shape", [rank], "int32", x=x), indices=[rank - 1])
            for x, rank in (("ids", 2), ("mask", 4))
        )
        return t.op("sub", [1], "int32", x=end, y=count), end

    def _rows(self, t, table, window):
        return t.cut(table, table.shape, {0: window}, {0: self.tokens})

    def _project(self, t, x):
        counts, leading = [self.heads, self.groups, self.groups], [self.batch, self.tokens]
        weights = [t.weight(n * self.width, self.heads * self.width) for n in counts]
        if self.fused_qkv:
            sizes = [*leading, sum(counts) * self.width]
            joined = t.op("linear", sizes, x=x, weight=np.concatenate(weights))
            ends = np.cumsum([0, *map(len, weights)]).tolist()
            results = [
                t.op(
                    "slice_by_index",
                    [*leading, stop - start],
                    x=joined,
                    begin=[0, 0, start],
                    end=[0, 0, stop],
                    end_mask=[True, True, False],
                )
                for start, stop in pairwise(ends)
            ]
        else:
            results = [t.op("linear", [*leading, len(w)], x=x, weight=w) for w in weights]
        return [
            t.op(
                "transpose",
                [self.batch, n, self.tokens, self.width],
                x=t.reshape(y, [*leading, n, self.width]),
                perm=[0, 2, 1, 3],
            )
            for y, n in zip(results, counts, strict=True)
        ]

    def _rotate(self, t, x, heads, tables):
        shape = [self.batch, heads, self.tokens, self.width]
        half = t.type([*shape[:3], self.width // 2])
        low, high = (f"{x}_{name}" for name in ("low", "high"))
        call = f"split(x = {x}, num_splits = int32(2), axis = int32(3))"
        t.lines.append(f"{half} {low}, {half} {high} = {call};")
        negated = t.op("mul", [*shape[:3], self.width // 2], x=high, y=t.floats(-1))
        turned = t.op("concat", shape, values=f"({negated}, {low})", axis=3)
        straight, crossed = (
            t.op("mul", shape, x=a, y=b) for a, b in zip((x, turned), tables, strict=True)
        )
        return t.op("add", shape, x=straight, y=crossed)

    def _cached(self, t, new, layer, kind, window):
        """Write keys (`kind` 0) or values, and read them back for each head."""
        name, index = {
            "pair": (("keys", "values")[kind], layer),
            "one": ("cache", kind * self.layers + layer),
        }.get(self.stacking, (f"{'kv'[kind]}{layer}", None))
        sizes, leading = self.states[name], [] if index is None else [1]
        perm = [0, *(1 + "gpw".index(axis) for axis in self.order)]
        axis, chosen = len(leading) + perm.index(2), {0: (index, index + 1)} if leading else {}
        shape = [self.batch, self.groups, self.tokens, self.width]
        new = t.op("transpose", [shape[i] for i in perm], x=new, perm=perm)
        new = t.reshape(new, [*leading, *(shape[i] for i in perm)])
        is_plain = self.stacking == "plain"
        old = name if is_plain else t.op("read_state", sizes, input=name)
        bounds = t.bounds(sizes, chosen | {axis: window})
        written = t.op(
            "slice_update", sizes, result=is_plain and f"{name}_new", x=old, update=new, **bounds
        )
        if not is_plain:
            t.lines.append(f"write_state(data = {written}, input = {name});")
            written = t.op("read_state", sizes, input=name)
        shape[2] = self.capacity if self.tokens else None
        cuts = chosen if self.tokens else chosen | {axis: (0, window[1])}
        x = t.cut(written, sizes, cuts, dict.fromkeys(chosen, 1) | {axis: shape[2]})
        x = t.op(
            "transpose",
            shape,
            x=t.reshape(x, [shape[i] for i in perm]),
            perm=np.argsort(perm).tolist(),
        )
        copies = self.heads // self.groups
        x = t.op("expand_dims", [*shape[:2], 1, *shape[2:]], x=x, axes=[2])
        x = t.op("tile", [*shape[:2], copies, *shape[2:]], x=x, reps=[1, 1, copies, 1, 1])
        return t.reshape(x, [self.batch, self.heads, *shape[2:]])
