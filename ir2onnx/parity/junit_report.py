"""Writes a check as JUnit XML: a test case for each output of each run, and one for the whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ir2onnx.error_handling import user_errors
from ir2onnx.output_files import check_output, replacing
from ir2onnx.parity.report import COLUMNS, Result, cells
from irsource.errors import SourceError, printable


def junit_xml(result: Result) -> str:
    return _xml([result_suite(result)])


def write_junit(target: Path, suites: Sequence[Element]) -> None:
    with replacing(target) as stream:
        stream.write(_xml(suites).encode())


def result_suite(result: Result) -> Element:
    suite = _Suite(result.source)
    for run in result.runs:
        if run.problem:
            suite.add(run.label, run.problem, run.title)
        for found in run.outputs:
            facts = (
                f"{column}: {cell}" for column, cell in zip(COLUMNS, cells(found), strict=True)
            )
            details = "\n".join([run.title, *facts])
            suite.add(f"{found.name} ({run.label})", found.problem, details)
    causes = result.causes()
    whole = suite.add("parity", causes.partition("\n")[0], causes or result.headline)
    if result.finding and (site := result.finding.site):
        whole.attrib |= {"file": printable(site.span.source.name), "line": str(site.span.line)}
    return suite.element


def error_suite(source: Path, error: Exception) -> Element:
    """The suite of a source whose check was stopped by an error."""
    suite = _Suite(str(source))
    summary = str(error).partition("\n")[0] or type(error).__name__
    suite.add("parity", summary, str(error), tag="error")
    return suite.element


@contextmanager
def errors_to_junit(target: Path | None, source: Path, inputs: Iterable[Path]) -> Iterator[None]:
    """Write an error that stops the check to `target`, so that CI never reads a stale report."""
    try:
        with user_errors():
            yield
    except Exception as error:
        if target:
            write_error(target, source, inputs, error)
        raise


def write_error(target: Path, source: Path, inputs: Iterable[Path], error: Exception) -> None:
    # The first error is the one to report, even if this file cannot be written.
    with suppress(SourceError, OSError):
        check_output(target, [source, *inputs])
        if not target.exists() or is_report(target):
            write_junit(target, [error_suite(source, error)])


def is_report(path: Path) -> bool:
    """Whether the file is empty or XML. A source that fails to open cannot list its own files."""
    with path.open("rb") as stream:
        return path.suffix.lower() == ".xml" or stream.read(1) in (b"", b"<")


class _Suite:
    """The test cases of one source."""

    def __init__(self, source: str) -> None:
        self._source = printable(source)
        self.element = Element("testsuite", name=f"ir2onnx verify {self._source}")

    def add(self, name: str, problem: str | None, details: str, tag: str = "failure") -> Element:
        case = SubElement(self.element, "testcase", classname=self._source, name=printable(name))
        text = "\n".join(map(printable, details.splitlines()))
        if problem:
            SubElement(case, tag, message=printable(problem)).text = text
        else:
            SubElement(case, "system-out").text = text
        return case


def _xml(suites: Sequence[Element]) -> str:
    root = Element("testsuites")
    root.extend(suites)
    for element in root, *suites:
        for key, tag in ("tests", "testcase"), ("failures", "failure"), ("errors", "error"):
            element.set(key, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
