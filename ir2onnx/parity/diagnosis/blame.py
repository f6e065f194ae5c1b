"""Says why a run failed, by trying conversions that each leave out one possible cause."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ir2onnx.conversion import compile_source, metadata_of
from ir2onnx.options import Provider
from ir2onnx.parity.compare import Judge
from ir2onnx.parity.diagnosis import model_diff
from ir2onnx.parity.diagnosis.divergence import TracedValue, first_fault, trace
from ir2onnx.parity.diagnosis.findings import Blame, Finding
from ir2onnx.parity.models import PACKED_FP32, Model, source_name
from ir2onnx.parity.runs import Run
from ir2onnx.parity.tolerances import FP32, INT8, Limits
from irsource.errors import Diagnostics, SourceError
from onnxgen.options import CompileOptions
from onnxgen.output.writer import write
from onnxgen.rewriting.driver import Rewrite

_LITERAL = CompileOptions(optimize=False, precision="fp32")
_REPORT = "this is a bug in ir2onnx; please report it"
_LOOPS = ("while", "while_loop")
_IN_LOOP = (
    "values inside a loop are not compared, and one that ends on a threshold may take another "
    "turn by rounding alone; if this one does not, please report it"
)
_OTHER_RUNTIME = "try another version of onnxruntime, or --no-optimize"


class Diagnosis:
    """The search for the cause of one failed run.

    `options` made the model, or would make it again. Trial conversions go into `scratch`.
    """

    def __init__(
        self, judge: Judge, model: Model, options: CompileOptions, provider: Provider, scratch: Path
    ) -> None:
        self._judge = judge
        self._run = judge.run
        self._model = model
        self._options = options
        self._provider = provider
        self._scratch = scratch

    def finding(self, is_given: bool) -> Finding:
        """Find the cause. `is_given` says that the model is the user's own file."""
        if self._model.precision.name == FP32.name and self._passes(self._model):
            return self._runtime()
        try:
            literal, _ = self._build(_LITERAL, "literal")
        except SourceError:
            return self._in_file(None)
        if not self._passes(literal):
            return self._before_passes(literal)
        if is_given and not self._model.info.reached_snr:  # Its samples are not at hand.
            fresh, _ = self._build(self._options, "fresh")
            if self._passes(fresh) and not self._passes(self._model):
                return self._in_file((fresh, literal))
        wide = replace(self._options, precision="fp32", quantize=None)
        if self._model.precision is PACKED_FP32:
            wide = replace(wide, expand_weights=True)
        model, rewrites = self._build(wide, "wide")
        if not self._passes(model):
            return self._in_passes(wide, model, rewrites)
        if self._provider != "cpu" and not self._passes(model, self._provider):
            return self._in_provider(model)
        return self._precision()

    def _build(self, options: CompileOptions, name: str) -> tuple[Model, Sequence[Rewrite]]:
        compiled = compile_source(self._run.source, options, Diagnostics())
        path = self._scratch / f"{name}.onnx"
        write(compiled, path, metadata_of(self._run.source, options, compiled))
        return Model(path), compiled.rewrites

    def _passes(self, model: Model, provider: Provider = "cpu") -> bool:
        return _accepts(self._judge, model, provider)

    @cached_property
    def _at_source_sizes(self) -> list[Judge]:
        """Judges of the same inputs at the source's sizes, if the run has other sizes."""
        source, feeds = self._run.source, self._run.feeds
        if self._run.exact is None or not source.changes_sizes(feeds):
            return []
        runs = [Run(source, self._run.label, inputs) for inputs in source.at_source_sizes(feeds)]
        for run in runs:
            run.interpret(Diagnostics())
        return [Judge(run, Limits()) for run in runs]

    def _trace(self, model: Model, isolated: bool, provider: Provider = "cpu") -> list[TracedValue]:
        """Trace the run. Inner values can only be compared at the source's sizes."""
        failed = (j.run for j in self._at_source_sizes if not _accepts(j, model, provider))
        return trace(next(failed, self._run), model, isolated=isolated, provider=provider)

    def _runtime(self) -> Finding:
        points = [] if self._provider == "cpu" else self._trace(self._model, True, self._provider)
        cause = "ONNX Runtime's optimiser" if not points else f"the {self._provider} provider"
        return _at(
            first_fault(points, FP32),
            "runtime",
            f"{cause} is to blame: the same model passes on the CPU with the optimiser off",
            _OTHER_RUNTIME,
        )

    def _in_provider(self, wide: Model) -> Finding:
        return _at(
            first_fault(self._trace(wide, True, self._provider), FP32),
            "runtime",
            f"the {self._provider} provider is to blame: even fp32 passes only on the CPU",
            _OTHER_RUNTIME,
        )

    def _before_passes(self, literal: Model) -> Finding:
        if self._run.exact is None:
            message = "even the literal translation differs from the recorded outputs"
            return Finding("unknown", message, hint="cut the graph with --outputs to narrow it")
        points = self._trace(literal, isolated=True)
        fault = first_fault(points, FP32)
        agrees = _accepts(Judge(self._judge.by_interpreter().run, Limits()), literal)
        if agrees and self._run.recorded is not None:
            return self._rounded_scales() or Finding(
                "expected",
                "the conversion and the interpreter agree, but the recorded outputs differ",
                hint="check that they were recorded from these inputs and weights",
            )
        if agrees:
            message = "the tolerance is tighter than the rounding of fp32 allows"
            return Finding("precision", message, hint="leave out --rtol, --atol and --min-snr")
        if points and not fault:
            return Finding(
                "precision",
                "each statement agrees with the interpreter when both get the same operands, "
                "so the network amplifies rounding errors on these inputs",
                hint="check it with real inputs and weights, or set a tolerance with --min-snr",
            )
        if self._at_source_sizes and not points:
            return self._in_sizes(literal)
        if fault and fault.site.op in _LOOPS:
            return _at(fault, "lowering", "its lowering or a rounding error is to blame", _IN_LOOP)
        return _at(fault, "lowering", "the lowering is to blame", _REPORT)

    def _in_sizes(self, literal: Model) -> Finding:
        if all(_accepts(judge, literal) for judge in self._at_source_sizes):
            message = "a dynamic dimension is to blame: these inputs pass at the source's sizes"
            return Finding("lowering", message, hint=f"keep the source's sizes; {_REPORT}")
        message = "values can only be traced at the source's sizes, which this model does not take"
        return Finding("unknown", message, hint="check the source without --input-shape")

    def _rounded_scales(self) -> Finding | None:
        """Blame a scale that Relay's text has rounded, if that can make such a difference."""
        source = self._run.source
        site = source.frontend.rounded_scale(source.program)
        if site is None or not Judge(self._run, Limits()).accepts(self._run.exact or {}, INT8):
            return None
        return Finding(
            "source",
            "the text is to blame: TVM printed its scales with six digits, which changes some "
            "integers by 1, and the recorded outputs differ by no more than that explains",
            site,
            "convert the module's JSON (tvm.ir.save_json) if you have it, or allow for the "
            "difference with --min-snr or --atol",
        )

    def _in_file(self, conversions: tuple[Model, Model] | None) -> Finding:
        points = self._trace(self._model, isolated=True)
        fault = first_fault(points, self._model.precision)
        suspects = list(self._model.graph.node)
        if fault:
            sound = {point.value for point in points[: points.index(fault)]}
            suspects = list(self._model.upstream(fault.value, sound))[::-1]
        sites = {site.name: site for site in self._run.source.program.sites()}
        sites |= {site.name: site for site in self._run.sites}
        change = conversions and model_diff.find_change(suspects, self._model, *conversions, sites)
        message = "the model differs from what the source gives"
        lines = {
            site.span.line for node in suspects if (site := sites.get(source_name(node) or ""))
        }
        if fault and len(lines) > 1:
            message += f", in what it makes of lines {min(lines)} to {max(lines)}"
        return change or _at(fault, "model", message, model_diff.HINT)

    def _in_passes(
        self, options: CompileOptions, model: Model, rewrites: Sequence[Rewrite]
    ) -> Finding:
        def fails(limit: int) -> bool:
            try:
                model, _ = self._build(replace(options, rewrite_limit=limit), f"first-{limit}")
            except SourceError:
                return True
            passes = self._passes(model)
            for file in self._scratch.glob(f"{model.path.name}*"):
                file.unlink()
            return not passes

        count = bisect_left(range(len(rewrites)), True, key=fails)
        hint = f"--no-optimize avoids it; {_REPORT}"
        if count:
            bad = rewrites[count - 1]
            subject = f"`{bad.site.name}`" if bad.site else "an output"
            message = f"{subject} is the first value to diverge; the pass `{bad.rule}` is to blame"
            return Finding("pass", message, bad.site, hint, rule=bad.rule)
        fault = first_fault(self._trace(model, isolated=True), FP32)
        return _at(fault, "pass", "a pass for this target or opset is to blame", _REPORT)

    def _precision(self) -> Finding:
        precision = self._model.precision
        if precision is FP32:
            return Finding("unknown", "the failure does not repeat in a new conversion")
        if precision is PACKED_FP32:
            message = "the packed kernels are to blame: they do not round each weight to fp16"
            return Finding("precision", message, hint="convert with --expand-weights")
        points = self._trace(self._model, isolated=False, provider=self._provider)
        worst = min(points, key=lambda point: point.snr_db, default=None)
        below = (point for point in points if point.snr_db < (precision.min_snr or 0))
        return _at(
            next(below, worst),
            "precision",
            f"the precision is to blame: the model passes in fp32, but not in {precision.name}",
            self._precision_hint(),
        )

    def _precision_hint(self) -> str:
        if self._model.precision.name != INT8.name:
            return "convert with --precision fp32"
        if self._model.info.reached_snr:
            return "check it on an input like its calibration samples, or calibrate on more kinds"
        return "add --calibrate and --min-snr, or leave out --quantize"


def _accepts(judge: Judge, model: Model, provider: Provider = "cpu") -> bool:
    try:
        outputs = model.run(judge.run.feeds, model.outputs, provider)
    except SourceError:
        return False
    return judge.with_ties_of(model, provider).accepts(outputs, model.precision)


def _at(point: TracedValue | None, blame: Blame, message: str, hint: str) -> Finding:
    if point is None:
        return Finding(blame, message, hint=hint)
    first = f"`{point.site.name}` ({point.site.op}) is the first value to diverge"
    return Finding(blame, f"{first}, at {point.snr_db:.1f} dB; {message}", point.site, hint)
