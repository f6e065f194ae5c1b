"""Runs a whole check: converts or opens the model, compares it, and explains a failure."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ir2onnx.formatting import names_text
from ir2onnx.opening import converted_runner
from ir2onnx.options import SessionOptions
from ir2onnx.output_files import check_output, replacing
from ir2onnx.parity.compare import Judge, recorded_precision
from ir2onnx.parity.contents import WeightCheck, metadata_change
from ir2onnx.parity.diagnosis.blame import Diagnosis
from ir2onnx.parity.diagnosis.divergence import first_nan, trace
from ir2onnx.parity.diagnosis.findings import Finding
from ir2onnx.parity.diagnosis.fp16 import Fp16Check
from ir2onnx.parity.html_report import html_page
from ir2onnx.parity.junit_report import errors_to_junit, junit_xml
from ir2onnx.parity.models import Model
from ir2onnx.parity.report import Result, RunResult
from ir2onnx.parity.request import Request
from ir2onnx.parity.runs import Run
from ir2onnx.parity.sampled_runs import sampled_runs
from ir2onnx.parity.tolerances import FP32
from ir2onnx.progress import Progress, silent
from ir2onnx.sessions.feeds import checked_feeds, zero_states
from ir2onnx.sessions.runner import Runner, onnx_runner
from ir2onnx.sources.frontends import OpenSource, open_source
from irsource.errors import Diagnostic, Diagnostics, SourceError


def check(request: Request, diagnostics: Diagnostics, progress: Progress = silent) -> Result:
    """Run the check, and write the reports that were asked for."""
    with errors_to_junit(request.junit, request.source, request.files):
        return _check(request.completed(), diagnostics, progress)


def _check(request: Request, diagnostics: Diagnostics, progress: Progress) -> Result:
    options = SessionOptions(request.provider, tf32=False, spinning=False)
    with ExitStack() as cleanup:
        progress("reading")
        reading = request.settings.read_options()
        source = cleanup.enter_context(open_source(request.source, reading, diagnostics))
        for path in filter(None, (request.junit, request.html)):
            check_output(path, [*source.files, *request.files])
        request.limits.check_names(source.interface.outputs)
        if request.model:
            runner = onnx_runner(request.model, options, diagnostics, source)
        else:
            converting = converted_runner(source, request.build, options, diagnostics, progress)
            runner = cleanup.enter_context(converting)
        assert runner.model
        model = Model(runner.model, has_real_inputs=bool(request.inputs or request.input_files))
        result = _Check(request, source, runner, model, diagnostics, progress).run()
    for target, render in (request.junit, junit_xml), (request.html, html_page):
        if target:
            with replacing(target) as stream:
                stream.write(render(result).encode())
    return result


@dataclass
class _Check:
    """One check of a model that is loaded and ready to run."""

    request: Request
    source: OpenSource
    runner: Runner
    model: Model
    diagnostics: Diagnostics
    progress: Progress

    def __post_init__(self) -> None:
        self._fp16 = Fp16Check(self.model, self.diagnostics)

    def run(self) -> Result:
        request = self.request
        result = Result(
            str(request.source),
            str(request.model) if request.model else None,
            request.provider,
            self.model.precision.name,
            "interpreter" if request.expected is None else "expected",
            unchecked=self.source.frontend.interpreter().unsupported(self.source.program)
            if request.expected is None
            else [],
            decisions=self.runner.decisions,
        )
        self._check_interface()
        if result.unchecked:
            hint = "compare with recorded --expected outputs, or stop before it with --outputs"
            message = "the interpreter lacks `{}`, so it is unchecked"
            result.problems = [
                Diagnostic("error", message.format(site.op), site.span, hint)
                for site in result.unchecked
            ]
            return result
        plotted = nan_origin = None
        self.progress("comparing")
        for run in self._runs():
            was_ok = result.ok
            self._judge(run, result)
            if plotted is None or was_ok != result.ok:
                plotted = run
            if nan_origin is None and result.runs[-1].has_nan:
                nan_origin = first_nan(run, self.model, request.provider)
        if request.model and not result.finding:
            result.finding = self._changed_contents()
        result.problems = self._nothing_compared(result)
        if nan_origin and result.problems:
            result.finding = nan_origin
        elif nan_origin:
            span = nan_origin.site.span if nan_origin.site else None
            self.diagnostics.warn(nan_origin.message, span, hint=nan_origin.hint)
        self._warn_of_unused_limits(result)
        if request.html and plotted:
            self.progress("tracing")
            result.points = trace(plotted, self.model, isolated=False, provider=request.provider)
        return result

    def _check_interface(self) -> None:
        ours = {port.name for port in self.source.interface.inputs}
        if others := [p.name for p in self.runner.interface.inputs if p.name not in ours]:
            raise SourceError(
                f"the model takes {names_text(others)}, which the source does not",
                hint="give the source, and the flags, that it was converted with",
            )

    def _runs(self) -> Iterable[Run]:
        interface = self.source.interface
        feeds = self.request.feeds(self.source, self.diagnostics)
        if feeds is None:
            return sampled_runs(self.source, self.runner, self.diagnostics)
        recorded = self.request.recorded(self.source, self.diagnostics)
        run = Run(
            self.source, "given inputs", zero_states(interface.inputs, feeds) | feeds, recorded
        )
        try:
            run.interpret(self.diagnostics)
        except SourceError:
            if recorded is None:
                raise
        return [run]

    def _judge(self, run: Run, result: Result) -> None:
        least = FP32 if run.recorded is None else recorded_precision(run)
        judge = Judge(run, self.request.limits, least)
        result.runs.append(self._compare(judge))
        if result.finding:
            return
        result.finding = self._fp16.range_fault(judge.by_interpreter())
        if not result.finding and not result.runs[-1].ok:
            result.finding = self._explain(judge)

    def _compare(self, judge: Judge) -> RunResult:
        run = judge.run
        shapes = {name: array.shape for name, array in run.feeds.items()}
        taken = {port.name for port in self.runner.interface.inputs}
        feeds = {name: array for name, array in run.feeds.items() if name in taken}
        if self.model.info.has_32_bits:  # An integer that does not fit is no fault of the model.
            checked_feeds(self.runner.interface.inputs, feeds)
        try:
            outputs = self.model.info.with_labels(self.runner.step(feeds, self.diagnostics))
        except SourceError as error:
            if run.exact is None:  # Nothing shows that the inputs are valid.
                raise
            return RunResult(run.label, shapes, [], error.diagnostics[0].message)
        judge = judge.with_ties_of(self.model, self.request.provider, optimized=True)
        return RunResult(run.label, shapes, judge.compare(outputs, self.model.precision))

    def _explain(self, judge: Judge) -> Finding:
        self.progress("looking for the cause")
        request = self.request
        with TemporaryDirectory(prefix="ir2onnx-", ignore_cleanup_errors=True) as scratch:
            diagnosis = Diagnosis(judge, self.model, request.build, request.provider, Path(scratch))
            try:
                return diagnosis.finding(is_given=request.model is not None)
            except SourceError as error:
                reason = error.diagnostics[0].message
                return Finding("unknown", f"the search for the cause stopped: {reason}")

    def _changed_contents(self) -> Finding | None:
        self.progress("comparing weights")
        is_ours, interface = self.model.info.options is not None, self.source.interface
        if is_ours and (found := metadata_change(interface, self.runner.interface)):
            return found
        weights = WeightCheck(self.model, self.source, self.request.build)
        return weights.change(is_ours, self.diagnostics)

    def _warn_of_unused_limits(self, result: Result) -> None:
        """Warn that a tolerance without a name leaves integers exact, where that matters."""
        found = [output for run in result.runs for output in run.outputs]
        exact = [output for output in found if output.is_discrete]
        names = [output.name for output in exact if output.problem or len(exact) == len(found)]
        for flag, number in self.request.limits.general():
            for name in names:
                if not self.request.limits.covers(name):
                    self.diagnostics.warn(
                        f"{flag} without a name applies to floats only, so `{name}` must be exact",
                        hint=f"write {flag} {name}={number:g} to apply it there",
                    )

    def _nothing_compared(self, result: Result) -> list[Diagnostic]:
        """Return errors for a check that could not have failed, and so proves nothing."""
        if not result.ok:
            return []
        found = [output for run in result.runs for output in run.outputs]
        compared = {output.name for output in found if output.difference.compared}
        odd = {o.name: None for o in found if o.difference.nan + o.difference.inf}
        hint = "give --inputs, and weights, for which the outputs are numbers"
        if never_finite := [name for name in odd if name not in compared]:
            message = f"every value of {names_text(never_finite)} is NaN or infinite, on both sides"
            return [Diagnostic("error", message, hint=hint)]
        if compared:
            return []
        ports = self.source.interface.inputs
        if pictures := [port.name for port in ports if port.kind in ("image", "pixel_buffer")]:
            hint = (
                "a detector's outputs are empty when it finds nothing, as in random pixels; "
                f"give a real picture of what it detects with --input {pictures[0]}=PICTURE.jpg"
            )
        return [Diagnostic("error", "no value was compared", hint=hint)]
