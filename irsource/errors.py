"""Errors and warnings that name a place, a cause and a next step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Literal

from irsource.source import Span

DAMAGED = "the file may be damaged; compare it with the original, or download it again"
MESSAGE_WIDTH = 600
EXCERPTS_SHOWN = 4
PLACES_SHOWN = 5


class Error(Exception):
    """The base of every error that ir2onnx raises on purpose."""

    diagnostics: Sequence[Diagnostic] = ()


class ModelWarning(UserWarning):
    """The category of every warning that the Python functions give."""


def printable(text: str) -> str:
    """Replace control characters, so that a stranger's text cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


def _clipped(text: str) -> str:
    if len(text) > MESSAGE_WIDTH:
        text = f"{text[: MESSAGE_WIDTH // 2]} ... {text[-MESSAGE_WIDTH // 2 :]}"
    return printable(text)


@dataclass(frozen=True)
class Diagnostic:
    severity: Literal["error", "warning"]
    message: str
    span: Span | None = None
    hint: str | None = None

    def render(self, excerpt: bool = True, also_at: Sequence[Span] = ()) -> str:
        place = f"{printable(str(self.span))}: " if self.span else ""
        lines = [f"{place}{self.severity}: {_clipped(self.message)}"]
        if self.span and excerpt:
            lines += [f"  {printable(line)}" for line in self.span.excerpt()]
        if also_at:
            places = ", ".join(span.source.place(span.start) for span in also_at[:PLACES_SHOWN])
            rest = len(also_at) - PLACES_SHOWN
            lines.append(f"  also at {places}" + (f" and {rest} more places" if rest > 0 else ""))
        if self.hint:
            lines.append(f"hint: {_clipped(self.hint)}")
        return "\n".join(lines)


def render_all(diagnostics: Iterable[Diagnostic]) -> str:
    """Every distinct message once, with its other places; a hint is not repeated."""
    groups: dict[tuple[str, str], list[Diagnostic]] = {}
    for diagnostic in diagnostics:
        groups.setdefault((diagnostic.severity, diagnostic.message), []).append(diagnostic)
    blocks: list[str] = []
    hints: set[str | None] = set()
    for first, *others in groups.values():
        shown = replace(first, hint=None) if first.hint in hints else first
        hints.add(first.hint)
        spans = [other.span for other in others if other.span]
        blocks.append(shown.render(len(blocks) < EXCERPTS_SHOWN, spans))
    return "\n".join(blocks)


class SourceError(Error):
    """Bad input or usage. Leave `span` out where a caller knows it: see `located`."""

    def __init__(self, message: str, span: Span | None = None, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.diagnostics = [Diagnostic("error", message, span, hint)]

    @classmethod
    def of(cls, diagnostics: Sequence[Diagnostic]) -> SourceError:
        error = cls(diagnostics[0].message)
        error.diagnostics = list(diagnostics)
        return error

    def __str__(self) -> str:
        return render_all(self.diagnostics)


@contextmanager
def located(span: Span | None, subject: str = "") -> Iterator[None]:
    """Give errors that have no place yet this one, and start their messages with `subject`."""
    try:
        yield
    except SourceError as error:
        error.diagnostics = _placed(error.diagnostics, span, subject)
        raise


def _placed(diagnostics: Iterable[Diagnostic], span: Span | None, subject: str) -> list[Diagnostic]:
    prefix = f"{subject}: " if subject else ""
    return [
        found if found.span else replace(found, span=span, message=prefix + found.message)
        for found in diagnostics
    ]


def suggest(name: str, known: Iterable[str], noun: str) -> str:
    """A hint for an unknown name: the nearest known one, else a few of them."""
    names = list(known)
    if close := get_close_matches(name[:200], names[:5000], n=1, cutoff=0.75):
        return f"did you mean `{close[0]}`?"
    if not names:
        return f"there are no {noun}"
    listed = ", ".join(f"`{other}`" for other in names[:12])
    return f"the {noun} are {listed}" + (f" and {len(names) - 12} more" if len(names) > 12 else "")


class Diagnostics:
    """Collects the warnings of one run, and the errors that are reported together."""

    def __init__(self) -> None:
        self.errors: list[Diagnostic] = []
        self._warnings: dict[Diagnostic, None] = {}

    @property
    def warnings(self) -> list[Diagnostic]:
        return list(self._warnings)

    def warn(self, message: str, span: Span | None = None, *, hint: str | None = None) -> None:
        self._warnings[Diagnostic("warning", message, span, hint)] = None

    def error(self, message: str, span: Span | None = None, *, hint: str | None = None) -> None:
        self.errors.append(Diagnostic("error", message, span, hint))

    @contextmanager
    def collecting(self, span: Span | None = None, subject: str = "") -> Iterator[None]:
        """Record a `SourceError` and go on, so that one run lists every problem."""
        try:
            yield
        except SourceError as error:
            self.errors += _placed(error.diagnostics, span, subject)

    def raise_errors(self) -> None:
        if self.errors:
            errors, self.errors = list(dict.fromkeys(self.errors)), []
            raise SourceError.of(errors)
