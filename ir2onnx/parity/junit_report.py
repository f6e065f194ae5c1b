"""Writes a check as JUnit XML: a test case for each output of each run, and one for the whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ir2onnx.error_handling import user_errors
from ir2onnx.output_files import check_output, replacing
from ir2onnx.parity.report import COLUMNS, Result, cells
from irsource.errors import SourceError, printable


def junit_xml(result: Result) -> str:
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
    return suite.xml()


@contextmanager
def errors_to_junit(target: Path | None, source: Path, inputs: Iterable[Path]) -> Iterator[None]:
    """Write an error that stops the check to `target`, so that CI never reads a stale report."""
    try:
        with user_errors():
            yield
    except Exception as error:
        if target:
            suite = _Suite(str(source))
            summary = str(error).partition("\n")[0] or type(error).__name__
            suite.add("parity", summary, str(error), tag="error")
            # The first error is the one to report, even if this file cannot be written.
            with suppress(SourceError, OSError):
                check_output(target, [source, *inputs])
                if not target.exists() or _is_report(target):
                    with replacing(target) as stream:
                        stream.write(suite.xml().encode())
        raise


def _is_report(path: Path) -> bool:
    """Whether the file is empty or XML. A source that fails to open cannot list its own files."""
    with path.open("rb") as stream:
        return path.suffix.lower() == ".xml" or stream.read(1) in (b"", b"<")


class _Suite:
    """The test cases of one source."""

    def __init__(self, source: str) -> None:
        self._source = printable(source)
        self._element = Element("testsuite", name=f"ir2onnx verify {self._source}")

    def add(self, name: str, problem: str | None, details: str, tag: str = "failure") -> Element:
        case = SubElement(self._element, "testcase", classname=self._source, name=printable(name))
        text = "\n".join(map(printable, details.splitlines()))
        if problem:
            SubElement(case, tag, message=printable(problem)).text = text
        else:
            SubElement(case, "system-out").text = text
        return case

    def xml(self) -> str:
        suite, root = self._element, Element("testsuites")
        root.append(suite)
        counts = {
            "tests": len(suite),
            "failures": len(suite.findall("*/failure")),
            "errors": len(suite.findall("*/error")),
        }
        for element in root, suite:
            element.attrib |= {key: str(count) for key, count in counts.items()}
        indent(root)
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
