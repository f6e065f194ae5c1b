"""What a command prints: its result on standard output, and everything else on standard error."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import click

from ir2onnx.commands.progress_bar import ProgressBars
from ir2onnx.error_handling import in_user_terms, place_of
from irsource.errors import Diagnostic, Diagnostics, printable, render_all

JSON_VERSION = 1


@dataclass(frozen=True)
class Outcome:
    """A command's result, as `document` for `--json` and as `lines` for people.

    With several sources, `parts` has the outcome of each. Those have been printed already.
    """

    document: dict[str, Any] = field(default_factory=dict)
    lines: Sequence[str] = ()
    status: int = 0
    errors: Sequence[Diagnostic] = ()
    warnings: Sequence[Diagnostic] = ()
    parts: Sequence[Outcome] = ()


class Reporter:
    """Every command gets one, with `click.pass_obj`, and returns an `Outcome`."""

    def __init__(self, as_json: bool) -> None:
        self.diagnostics = Diagnostics()
        self.progress = ProgressBars()
        self._as_json = as_json

    def show_part(self, title: str, part: Outcome) -> None:
        """Print the result for one of several sources. Either stream names the source."""
        with self.progress.hidden():
            if part.warnings or part.errors:
                click.echo(f"in {printable(title)}:", err=True)
            self._show(replace(part, lines=part.lines and [f"== {title}", *part.lines, ""]))

    def finish(self, outcome: Outcome) -> None:
        outcome = replace(outcome, warnings=list(map(in_user_terms, self.diagnostics.warnings)))
        self._show(outcome)
        if self._as_json:
            document = {"version": JSON_VERSION, **_document(outcome)}
            click.echo(json.dumps(_finite(document), indent=2))

    def _show(self, outcome: Outcome) -> None:
        for group in outcome.warnings, outcome.errors:
            if group:
                click.echo(render_all(group), err=True)
        if outcome.lines and not self._as_json:
            click.echo("\n".join(printable(line).rstrip() for line in outcome.lines))


def _document(outcome: Outcome) -> dict[str, Any]:
    everything = outcome, *outcome.parts
    return {
        "ok": outcome.status == 0,
        **outcome.document,
        **({"results": list(map(_document, outcome.parts))} if outcome.parts else {}),
        "warnings": [_described(found) for each in everything for found in each.warnings],
        "errors": [_described(found) for each in everything for found in each.errors],
    }


def _described(diagnostic: Diagnostic) -> dict[str, Any]:
    return {"message": diagnostic.message, "hint": diagnostic.hint, **place_of(diagnostic.span)}


def _finite(item: Any) -> Any:
    """JSON has no NaN or infinity, so these become the strings "nan", "inf" and "-inf"."""
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(value) for value in item]
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
