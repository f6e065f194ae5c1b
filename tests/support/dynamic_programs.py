"""Random programs whose static sizes are made dynamic. Each is right at other sizes, or refused.

- `row`: a batch of 1, against the interpreter on each row. It may never be refused.
- `length`: against the interpreter on the padded input.
- `rows`, `image`: a flexible program is frozen and made dynamic again to equal the original.
"""

from contextlib import suppress
from types import SimpleNamespace

import numpy as np

from ir2onnx.sources.frontends import open_source
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import ReadOptions
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import evaluate, symbol
from onnxgen.options import CompileOptions
from onnxgen.pipeline import backend_of
from tests.support import image_motifs, motifs, text_motifs
from tests.support.agreement import Run
from tests.support.graphs import Model
from tests.support.random_programs import grow
from tests.support.sketch_texts import mil_text, relay_text
from tests.support.sketches import Sketch, Unfit

KINDS = ("row", "rows", "length", "image")
A, B = symbol("a", 1), symbol("b", 1)
# The sizes to freeze at are none that a sketch draws, so that they coincide with nothing.
FROZEN = {"rows": {"a": 5, "b": 3, "c": 2}, "image": {"a": 28, "b": 20, "c": 2}}
LENGTH = 7


def _row(s):
    dims = [s.size() for _ in range(s.pick(0, 1, 2, 2, 3, 3, 4))]
    dims.insert(s.pick(0, 0, s.random.randint(0, len(dims))), 1)
    x = s.input(dims)
    y = grow(s, x, s.pick(1, 2, 3, 5))
    others = [t for t in s.inputs if t is not x and 1 in t.dims and callable(s.inputs[t])]
    dynamic = [x, *(t for t in others if s.chance(0.3))]
    return y, {(t, t.dims.index(1)): "batch" for t in dynamic}


def _rows(s):
    s.dynamic_share = s.leaks = 0  # A shape that leaked would keep the source's size.
    dims = [s.size() for _ in range(s.pick(1, 2, 2, 3, 3))]
    dims.insert(s.pick(0, 0, 1), A)
    return grow(s, s.input(dims), s.pick(1, 1, 2, 3)), _axes_of(s, {A: "batch"})


def _image(s):
    s.dynamic_share = s.leaks = 0
    x = s.input([1, s.pick(2, 4), A, B])
    for _ in range(s.pick(1, 2, 3)):
        layers = [image_motifs.convolution, image_motifs.image_block, image_motifs.blocked]
        with suppress(Unfit):
            x = s.pick(*layers * 2, motifs.along_axis, motifs.cut_or_grow, motifs.norm)(s, x)
    return x, _axes_of(s, {A: "height", B: "width"})


def _length(s):
    s.dynamic_share = 0
    batch = s.pick(1, 1, 2)
    x, mask = s.input([batch, LENGTH, 4]), s.input([batch, LENGTH], fill=text_motifs.mask_fill)
    dynamic = {
        (t, axis): ("batch", "length")[axis] for t in (x, mask) for axis in s.pick([1], [0, 1])
    }
    dynamic |= {(t, axis): name for (_, axis), name in dynamic.items() for t in (x, mask)}
    for _ in range(s.pick(1, 1, 2)):
        with suppress(Unfit):
            x = text_motifs.layer(s, x, mask) if s.chance(0.85) else grow(s, x, 1)
    with suppress(Unfit):
        x = text_motifs.pooled(s, x, mask) if x.dims[:-1] == mask.dims and s.chance() else x
    return x, dynamic


def _axes_of(s, names):
    axes = ((t, axis, size) for t in s.inputs for axis, size in enumerate(t.dims))
    return {(t, axis): names[size] for t, axis, size in axes if size in names}


class DynamicCase:
    """`refusal` is the error if the sizes cannot be dynamic."""

    def __init__(self, seed, source_format, kind, folder):
        self.kind, self.folder = kind, folder
        self.sketch = s = Sketch(seed, source_format)
        y, self.dynamic = {"row": _row, "rows": _rows, "length": _length, "image": _image}[kind](s)
        s.main.results = list(dict.fromkeys([s.unary("identity", y), *s.main.results]))
        self.options = s.pick({"optimize": False}, {}, {"target": "cpu"}, {"target": "cuda"})
        self.original = self._open({}, "original") if kind in FROZEN else None
        self.dims = {t: t.dims for t in s.inputs}
        for t in s.inputs if kind in FROZEN else ():
            object.__setattr__(t, "dims", tuple(evaluate(n, FROZEN[kind]) for n in t.dims))
        shapes = {
            t.name: [n if isinstance(n, int) else None for n in t.dims] for t, _ in self.dynamic
        }
        for (t, axis), name in self.dynamic.items():
            shapes[t.name][axis] = name
        self.source = self.refusal = None
        try:
            self.source = self._open(shapes, "model")
        except SourceError as error:
            self.refusal = error

    def _open(self, shapes, name):
        s, weights = self.sketch, None
        path = self.folder / f"{name}.{s.format}"
        path.write_text((mil_text if s.format == "mil" else relay_text)(s), encoding="utf-8")
        if s.format == "relay" and s.constants:
            weights = self.folder / "weights.npz"
            np.savez(weights, **{tensor.name: array for tensor, array in s.constants.items()})
        options = ReadOptions(weights=weights, input_shape=shapes)
        with open_source(path, options, Diagnostics()) as source:
            return source

    def _feeds(self, turn):
        found = {size.name: size for size in self.source.dynamic.sizes}
        sizes = {"batch": (3, 1, 2)[turn], "length": (4, LENGTH, 1)[turn]}
        for name, size in found.items():
            nearby = size.source + (1, 0, -1)[turn] * size.multiple
            sizes[name] = max(sizes.get(name, nearby), size.least)
        symbols = dict(FROZEN.get(self.kind, {"a": 2, "b": 3, "c": 4}))
        for t, dims in self.dims.items():
            axes = {
                axis: self.dynamic[t, axis] for axis in range(t.rank) if (t, axis) in self.dynamic
            }
            symbols |= {str(dims[axis]): sizes[name] for axis, name in axes.items()}
            changed = (sizes[axes[axis]] if axis in axes else n for axis, n in enumerate(dims))
            object.__setattr__(t, "dims", tuple(changed))
        feeds = self.sketch.feeds(symbols, turn)
        for t, fill in self.sketch.inputs.items():
            # A padded query whose keys are all masked weighs as many keys as there are.
            if fill is text_motifs.mask_fill and sizes["length"] < LENGTH:
                feeds[t.name][...] = 1
        return feeds

    def check(self):
        if self.refusal:
            assert self.kind != "row" or "cannot be stacked" in str(self.refusal), self.refusal
            assert "cannot be a dynamic" in str(self.refusal), self.refusal
            return
        if any(set(dims) - {A, B, *range(999)} for dims in self.dims.values()) and self.original:
            return  # An input of a derived size, such as 2a, cannot be given a name.
        b = Builder()
        model = Model(b, self.source.lower(b), **self.options)
        oracle = self.original or self.source
        case = SimpleNamespace(
            program=oracle.program,
            interpreter=SimpleNamespace(
                run=lambda _, *given, **more: oracle.interpret(*given, **more)
            ),
        )
        options = CompileOptions(**self.options)
        is_rounded = (options.precision or backend_of(options).default_precision) != "fp32"
        for turn in range(3):
            run = Run(case, self._feeds(turn))
            if run.is_defined:
                run.check(model.session, run.outputs, is_rounded)
