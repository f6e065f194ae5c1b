"""The result of a check, as data and as text."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any, cast

from ir2onnx.error_handling import place_of
from ir2onnx.formatting import counted, shape_text, table
from ir2onnx.parity.compare import Comparison
from ir2onnx.parity.diagnosis.divergence import TracedValue
from ir2onnx.parity.diagnosis.findings import Finding
from ir2onnx.parity.metrics import snr_text
from ir2onnx.results import Divergence, OutputComparison, ParityReport, ParityRun
from irsource.errors import Diagnostic, printable, render_all
from irsource.frontend import Site

COLUMNS = ("output", "SNR dB", "worst error", "limit", "NaN", "inf", "result")


@dataclass(frozen=True)
class RunResult:
    """The verdicts on the outputs of one run. `problem` is set if the model could not be run."""

    label: str
    shapes: dict[str, tuple[int, ...]]
    outputs: Sequence[Comparison]
    problem: str | None = None

    @property
    def ok(self) -> bool:
        return not self.problem and not any(found.problem for found in self.outputs)

    @property
    def has_nan(self) -> bool:
        return any(o.difference.nan or o.difference.expected_nan for o in self.outputs)

    @property
    def title(self) -> str:
        shapes = [f"{name} {shape_text(shape)}" for name, shape in self.shapes.items()]
        listed = ", ".join(shapes[:4] + ["..."] * (len(shapes) > 4))
        return f"{self.label}: {listed}" if listed else self.label


@dataclass
class Result:
    """Everything that a check found.

    `problems` are reasons why the check proves nothing. `points` are for the HTML page's plot.
    """

    source: str
    model: str | None
    provider: str
    precision: str
    reference: str
    runs: list[RunResult] = field(default_factory=list)
    unchecked: list[Site] = field(default_factory=list)
    problems: list[Diagnostic] = field(default_factory=list)
    finding: Finding | None = None
    points: list[TracedValue] = field(default_factory=list)
    decisions: Sequence[Any] = ()

    @property
    def ok(self) -> bool:
        return all(run.ok for run in self.runs) and not self.problems and not self.finding

    @property
    def headline(self) -> str:
        against = "the interpreter" if self.reference == "interpreter" else "recorded outputs"
        return (
            f"{'passed' if self.ok else 'FAILED'}: {counted(len(self.runs), 'run')} "
            f"in {self.precision} on {self.provider}, against {against}"
        )

    def causes(self) -> str:
        """Return each reason for a failure, with its place and a next step."""
        causes = list(self.problems)
        if found := self.finding:
            span = found.site.span if found.site else None
            causes.append(Diagnostic("error", found.message, span, found.hint))
        return render_all(causes)

    def lines(self) -> list[str]:
        lines = []
        for run in self.runs:
            rows = [COLUMNS, *map(cells, run.outputs)]
            lines += [run.title, *([f"  {run.problem}"] if run.problem else table(rows))]
        return [*lines, *self.causes().splitlines(), self.headline]

    def document(self) -> ParityReport:
        return {
            "ok": self.ok,
            "source": self.source,
            "model": self.model,
            "provider": self.provider,
            "precision": self.precision,
            "reference": self.reference,
            "runs": [_run_document(run) for run in self.runs],
            "unchecked": [{"op": site.op, **place_of(site.span)} for site in self.unchecked],
            "problems": [problem.message for problem in self.problems],
            "divergence": _finding_document(self.finding) if self.finding else None,
        }


def cells(found: Comparison) -> tuple[str, ...]:
    """Return one row under `COLUMNS`. The error and the limit are those of the same value."""
    difference = found.difference
    measures = ("-", "-", "-")
    if difference.compared:
        error = found.worst[0] if found.worst else difference.max_abs_error
        measures = (snr_text(difference.snr_db), f"{error:.2g}", _limit_text(found))
    return (
        found.name,
        *measures,
        _count(difference.nan, difference.expected_nan),
        _count(difference.inf, difference.expected_inf),
        _verdict(found),
    )


def _count(found: int, expected: int) -> str:
    return str(found) if found == expected else f"{found}, not {expected}"


def _limit_text(found: Comparison) -> str:
    limits = []
    if found.worst:
        limits.append(f"{found.worst[1]:.2g}" if found.worst[1] else "exact")
    if found.tolerance.min_snr is not None:
        limits.append(f"SNR {found.tolerance.min_snr:g} dB")
    return ", ".join(limits)


def _verdict(found: Comparison) -> str:
    difference = found.difference
    if found.problem:
        return f"FAILED: {found.problem}"
    if found.by_rounding:
        missed = "beyond the limit" if difference.compared else "another shape"
        return f"ok: {missed}, but within rounding"
    if not difference.compared:
        cause = "no value is finite" if difference.nan + difference.inf else "it is empty"
        return f"not compared: {cause}"
    return "ok: the NaNs are expected too" if difference.nan else "ok"


def _run_document(run: RunResult) -> ParityRun:
    return {
        "label": run.label,
        "ok": run.ok,
        "problem": run.problem,
        "input_shapes": {name: list(shape) for name, shape in run.shapes.items()},
        "outputs": [_output_document(found) for found in run.outputs],
    }


def _output_document(found: Comparison) -> OutputComparison:
    document = {
        "name": found.name,
        "ok": not found.problem,
        "problem": found.problem,
        "within_rounding": found.by_rounding,
        **asdict(found.difference),
        **asdict(found.tolerance),
    }
    return cast(OutputComparison, document)


def _finding_document(finding: Finding) -> Divergence:
    site = finding.site
    return {
        "blame": finding.blame,
        "message": finding.message,
        "hint": finding.hint,
        "value": site.name if site else None,
        "op": site.op if site else None,
        **place_of(site.span if site else None),
        "rule": finding.rule,
        "weight": finding.weight,
    }


class Report:
    """What `ir2onnx.verify` returns. It is true if the check passed, and prints as the command."""

    def __init__(self, result: Result) -> None:
        self._document = result.document()
        self._text = "\n".join(printable(line).rstrip() for line in result.lines())

    @property
    def ok(self) -> bool:
        return self._document["ok"]

    def to_dict(self) -> ParityReport:
        """The keys of `ir2onnx verify --json`, without `version`, `warnings` and `errors`."""
        return deepcopy(self._document)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<ir2onnx report, {self._text.splitlines()[-1]}>"
