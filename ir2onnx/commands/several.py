"""Runs a command on each of several sources, so that one failure does not stop the rest."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ir2onnx.commands.failures import BAD_INPUT, BUG, outcome_of
from ir2onnx.commands.reporting import Outcome, Reporter
from ir2onnx.error_handling import in_user_terms, user_errors
from ir2onnx.formatting import counted, table
from ir2onnx.progress import Progress
from irsource.errors import Diagnostics

Work = Callable[[Path, Diagnostics, Progress], Outcome]

_VERDICTS = {0: "ok", 1: "FAILED", BAD_INPUT: "ERROR", BUG: "BUG"}
_WIDEST_DETAIL = 100


def each_source(
    reporter: Reporter,
    sources: Sequence[Path],
    work: Work,
    detail: Callable[[Mapping[str, Any]], str],
) -> Outcome:
    """Print each result as it comes, and return the table. `detail` sums up a document for it."""
    parts: list[Outcome] = []
    rows = [("result", "seconds", "source", "")]
    for number, source in enumerate(sources, 1):
        start = time.perf_counter()
        part = _attempt(work, source, _within(reporter.progress, f"{number}/{len(sources)}"))
        reporter.show_part(str(source), part)
        text = part.errors[0].message if part.errors else detail(part.document)
        text = text if len(text) <= _WIDEST_DETAIL else f"{text[:_WIDEST_DETAIL]}..."
        seconds = f"{time.perf_counter() - start:.1f}"
        rows.append((_VERDICTS[part.status], seconds, str(source), text))
        document = {"source": str(source), "status": part.status, **part.document}
        parts.append(replace(part, document=document))
        gc.collect()  # A graph is full of cycles, and `convert` runs without the collector.
    good = sum(part.status == 0 for part in parts)
    return Outcome(
        lines=[*table(rows, indent=""), f"{good} of {counted(len(parts), 'source')} ok"],
        status=max(part.status for part in parts),
        parts=parts,
    )


def _attempt(work: Work, source: Path, progress: Progress) -> Outcome:
    diagnostics = Diagnostics()
    try:
        with user_errors():
            outcome = work(source, diagnostics, progress)
    except Exception as error:
        outcome = outcome_of(error)
    return replace(outcome, warnings=list(map(in_user_terms, diagnostics.warnings)))


def _within(progress: Progress, title: str) -> Progress:
    def report(stage: str, done: int = 0, total: int | None = None) -> None:
        progress(f"{title} {stage}", done, total)

    return report
