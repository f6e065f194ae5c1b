"""Checks that every translation of a random program agrees with the NumPy interpreter."""

from importlib import import_module

import numpy as np
import onnx
import onnxruntime

from irsource.errors import Diagnostics
from irsource.frontend import ReadOptions
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16
from tests.support.graphs import Model
from tests.support.random_programs import MOTIFS, sketch
from tests.support.runtime import NEWEST_OPSET
from tests.support.sketch_texts import mil_text, relay_text
from tests.support.sketches import SYMBOLS

FORMATS = ("mil", "relay")
# The dynamic dimensions of each run: all different, all 1, and mixed.
SIZES = [dict(zip(SYMBOLS, sizes, strict=True)) for sizes in ((2, 3, 4), (1, 1, 1), (4, 1, 2))]
# More than this many rewrites for each line of text means that two rules undo each other.
MOST_REWRITES_PER_LINE = 6


class Case:
    """One random program, written into `folder`."""

    def __init__(self, seed, source_format, folder, motifs=MOTIFS):
        self.sketch = s = sketch(seed, source_format, motifs)
        self.reader, self.lowering, self.interpreter = (
            import_module(f"{source_format}2onnx.{name}") for name in ("read", "lower", "reference")
        )
        self.text = (mil_text if source_format == "mil" else relay_text)(s)
        source, weights = folder / f"model.{source_format}", None
        source.write_text(self.text, encoding="utf-8")
        if source_format == "relay" and s.constants:
            weights = folder / "weights.npz"
            np.savez(weights, **{tensor.name: array for tensor, array in s.constants.items()})
        self.program = self.reader.read(source, ReadOptions(weights=weights), Diagnostics())
        runs = (Run(self, s.feeds(sizes, seed)) for seed, sizes in enumerate(SIZES))
        self.runs = [run for run in runs if run.is_defined]
        self.settings = [{"optimize": False}] + [
            {
                "target": target,
                "opset": s.pick(None, None, None, 17, 20, 23, NEWEST_OPSET),
                "io_precision": s.pick("source", "source", "source", "fp32"),
            }
            for target in ("portable", "cpu", "cuda", "coreml")
        ]

    def model(self, options):
        b = Builder()
        return Model(b, self.lowering.lower(self.program, b), **options)

    def check(self, options, names=False):
        """With `names`, also each inner value that bears the name of a source tensor."""
        model = self.model(options)
        assert len(model.compiled.rewrites) <= MOST_REWRITES_PER_LINE * self.text.count("\n")
        is_rounded = model.compiled.precision != "fp32"
        for run in self.runs:
            run.check(model.session, run.outputs, is_rounded)
        if names and self.runs:
            self.runs[0].check_names(model, is_rounded)


class Run:
    """What the interpreter makes of some inputs, and how far rounding may move that."""

    def __init__(self, case, feeds):
        self.case, self.feeds = case, feeds
        self.outputs = case.program.interface.outputs
        self.exact = self._interpret(feeds)
        has_nan = any(np.isnan(array).any() for array in self.exact.values())
        self.is_defined = not has_nan and not self._depends_on_signs_of_zeros()
        rng = np.random.default_rng(0)
        self.shaken = self._interpret({name: _shaken(x, rng) for name, x in feeds.items()})
        self.has_half = any(array.dtype == F16 for array in feeds.values())
        self.rounded = self._interpret(feeds, true_half=True) if self.has_half else self.exact

    def _depends_on_signs_of_zeros(self):
        """Folding a scale into weights turns -0 into +0, and a later division shows that."""
        if not any(np.isinf(array).any() for array in self.exact.values()):
            return False
        plus, minus = (self._interpret(self.feeds, zero) for zero in (0.0, -0.0))
        return any(_gap(plus[name], minus[name]) for name in plus)

    def _interpret(self, feeds, zero=None, **options):
        """With `zero`, every computed float zero gets its sign."""
        seen = {}

        def observe(site, array):
            if zero is not None and array.dtype.kind == "f":
                array = np.where(array == 0, zero, array)
            seen[site.name] = array
            return array

        case = self.case
        outputs = case.interpreter.run(
            case.program, feeds, Diagnostics(), observe=observe, **options
        )
        return seen | outputs

    def check(self, session, names, is_rounded):
        feeds = {port.name: self._feed(port) for port in session.get_inputs()}
        for name, got in zip(names, session.run(list(names), feeds), strict=True):
            wanted = self.exact[name]
            assert got.shape == wanted.shape, f"{name} is {got.shape}, not {wanted.shape}"
            tolerance = self._tolerance(name, is_rounded and self.has_half)
            with np.errstate(over="ignore"):
                # With --io-precision fp32, an output can hold what overflows the source's fp16.
                rounded = got.astype(wanted.dtype) if wanted.dtype == F16 else got
                error = _gap(rounded, wanted.astype(rounded.dtype))
            assert error <= tolerance, f"{name} is off by {error:.3g}, over {tolerance:.3g}"

    def _feed(self, port):
        array = self.feeds[port.name]
        return array.astype(np.float32) if port.type == "tensor(float)" else array

    def _tolerance(self, name, is_rounded):
        wanted = self.exact[name].astype(np.float64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        tolerance = largest * (2e-3 if self.has_half else 5e-5) + 10 * _gap(
            self.shaken[name], wanted
        )
        if is_rounded:
            tolerance += largest * 1e-2 + 8 * _gap(self.rounded[name], wanted)
        return tolerance

    def check_names(self, model, is_rounded):
        proto = onnx.ModelProto()
        proto.CopyFrom(model.compiled.model)
        for tensor in proto.graph.initializer:
            if weight := model.compiled.weights.get(tensor.name):
                tensor.raw_data = weight.load().tobytes()
        named = [value for value in proto.graph.value_info if value.name in self.exact]
        if is_rounded and self.has_half:  # Rounding decides a comparison of nearly equal numbers.
            named = [value for value in named if self.exact[value.name].dtype != bool]
        proto.graph.output.extend(named)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(proto.SerializeToString(), settings)
        if named:
            self.check(session, [value.name for value in named], is_rounded)


def _shaken(array, rng):
    """Each float moves by a few units in its last place."""
    if array.dtype.kind != "f":
        return array
    steps = rng.integers(0, 3 if array.dtype == F16 else 9, array.shape)
    return np.asarray(array * (1 - steps * np.finfo(array.dtype).eps)).astype(array.dtype)


def _gap(first, second):
    """The largest difference. Equal infinities have none, and NaN has an infinite one."""
    with np.errstate(all="ignore"):
        gaps = np.where(first == second, 0, np.abs(first.astype(np.float64) - second))
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))
