"""The work of `ir2onnx verify`, for one source or for several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ir2onnx.commands.explain import explained
from ir2onnx.commands.output_names import distinct_stems, make_folder
from ir2onnx.commands.reporting import Outcome, Reporter
from ir2onnx.commands.several import each_source
from ir2onnx.error_handling import user_errors
from ir2onnx.formatting import counted
from ir2onnx.output_files import check_output
from ir2onnx.parity.check import check
from ir2onnx.parity.junit_report import error_suite, is_report, result_suite, write_junit
from ir2onnx.parity.report import Result
from ir2onnx.parity.request import Request
from ir2onnx.progress import Progress
from irsource.errors import Diagnostics, SourceError


def verify_one(request: Request, reporter: Reporter, explain: bool) -> Outcome:
    return _outcome(check(request, reporter.diagnostics, reporter.progress), explain)


def verify_several(
    request: Request, sources: Sequence[Path], reporter: Reporter, explain: bool
) -> Outcome:
    """Make the `request` of each source. They share the JUnit file, and have a page each."""
    junit, pages, stems, suites = request.junit, request.html, distinct_stems(sources), []
    if junit:
        check_output(junit, [*sources, *request.files])
        if junit.exists() and not is_report(junit):  # It may hold the weights of a source.
            raise SourceError(f"{junit} exists, and is no report", hint="give it another name")
    if pages:
        hint = "with several sources, each gets a page in the folder that --html names"
        make_folder(pages, "--html", [".html", ".htm"], hint)

    def work(source: Path, diagnostics: Diagnostics, progress: Progress) -> Outcome:
        page = pages and pages / f"{stems[source]}.html"
        try:
            with user_errors():
                if page:
                    check_output(page, sources)
                own = replace(request, source=source, junit=None, html=page)
                result = check(own, diagnostics, progress)
        except Exception as error:
            suites.append(error_suite(source, error))
            raise
        suites.append(result_suite(result))
        return _outcome(result, explain)

    outcome = each_source(reporter, list(stems), work, _detail)
    if junit:
        write_junit(junit, suites)
    return outcome


def _outcome(result: Result, explain: bool) -> Outcome:
    outcome = Outcome(dict(result.document()), result.lines(), status=0 if result.ok else 1)
    return explained(outcome, result.decisions if explain else None)


def _detail(report: Mapping[str, Any]) -> str:
    if report["divergence"]:
        return str(report["divergence"]["message"])
    passed = f"{counted(len(report['runs']), 'run')} in {report['precision']}"
    return str(next(iter(report["problems"]), passed))
