"""Writes a check as one HTML page that loads nothing and runs no script."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

from ir2onnx.parity.diagnosis.divergence import TracedValue
from ir2onnx.parity.report import COLUMNS, Result, RunResult, cells
from irsource.errors import printable
from irsource.frontend import Site

_BEST_DB, _GRID_DB = 160, 40
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 560, 340, 52, 12, 36
_LINE_WIDTH = 240
_STYLE = """
:root { color-scheme: light dark; --good: #1a7f37; --bad: #d1242f; --ink: #2f6fdb; --rule: #8884 }
body { font: 15px/1.45 system-ui, sans-serif; margin: 2rem auto; max-width: 88rem; padding: 0 1rem }
h1 { font-size: 1.4rem; margin-bottom: 0 } h2 { font-size: 1.05rem; margin: 1.6rem 0 .4rem }
h1, h2, p { overflow-wrap: anywhere } .good { color: var(--good) } .bad { color: var(--bad) }
pre, code { font: 13px/1.45 ui-monospace, monospace }
pre { border-left: 4px solid var(--bad); background: #8881; padding: .8rem; white-space: pre-wrap }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid var(--rule); padding: .2rem .7rem; text-align: left;
  white-space: nowrap }
.scroll { overflow: auto } .trace { display: flex; flex-wrap: wrap; gap: 1.5rem }
.trace svg { flex: 1 1 26rem; max-width: 40rem; align-self: start }
.trace .scroll { flex: 1 1 26rem; max-height: 26rem }
thead { position: sticky; top: 0; background: Canvas }
tbody tr { scroll-margin-top: 6rem } tr:target { background: #2f6fdb33 }
tr.fault { background: #d1242f26; outline: 0 }
svg text { font-size: 12px; fill: currentColor }
svg line { stroke: var(--rule) } polyline { fill: none; stroke: var(--ink); stroke-width: 1.5 }
circle { fill: var(--ink) } circle.fault { fill: var(--bad) }
"""


def html_page(result: Result) -> str:
    subject = result.source + (f" and {result.model}" if result.model else "")
    causes = "\n".join(map(_text, result.causes().splitlines()))
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>ir2onnx verify {_text(result.source)}</title><style>{_STYLE}</style>",
        f'<h1 class="{"good" if result.ok else "bad"}">{_text(result.headline)}</h1>',
        f"<p>{_text(subject)}</p>",
        f"<pre>{causes}</pre>" if causes else "",
        _trace(result.points, result.finding.site if result.finding else None),
        *map(_run, result.runs),
        "</html>\n",
    ]
    return "\n".join(parts)


def _text(text: str) -> str:
    return html.escape(printable(text))


def _table(columns: Iterable[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{column}</th>" for column in columns)
    body = "\n".join(rows)
    return f'<div class="scroll"><table><thead><tr>{head}</thead><tbody>{body}</table></div>'


def _cells(texts: Iterable[str]) -> str:
    return "".join(f"<td>{_text(text)}</td>" for text in texts)


def _run(run: RunResult) -> str:
    rows = [
        f'<tr class="{"bad" if found.problem else ""}">{_cells(cells(found))}</tr>'
        for found in run.outputs
    ]
    body = f'<p class="bad">{_text(run.problem)}</p>' if run.problem else _table(COLUMNS, rows)
    return f"<h2>{_text(run.title)}</h2>{body}"


def _trace(points: Sequence[TracedValue], fault: Site | None) -> str:
    if not points:
        return ""
    # Fusion may have removed the faulty value; the next one that is left then stands for it.
    later = (i for i, s in enumerate(points) if fault and s.site.span.start >= fault.span.start)
    marked = next((i for i, point in enumerate(points) if point.site == fault), next(later, None))
    rows = []
    for index, point in enumerate(points):
        span = point.site.span
        line, _ = span.source.line_window(span.line, span.column + _LINE_WIDTH // 2, _LINE_WIDTH)
        # Focus scrolls the faulty line into view without a script.
        marks = ' class="fault" tabindex="-1" autofocus' if index == marked else ""
        facts = _cells([str(span.line), point.site.name, f"{point.snr_db:.1f}"])
        rows.append(f'<tr id="v{index}"{marks}>{facts}<td><code>{_text(line.strip())}</code></tr>')
    return (
        "<h2>Error along the network</h2>"
        "<p>Each point is a value that both the source and the model have. Higher is worse. "
        "Click a point to see its line.</p>"
        f'<div class="trace">{_plot(points, marked)}'
        f"{_table(('line', 'value', 'SNR dB', 'source'), rows)}</div>"
    )


def _height(snr_db: float) -> float:
    share = min(max(snr_db, 0), _BEST_DB) / _BEST_DB
    return round(_TOP + share * (_HEIGHT - _TOP - _BOTTOM), 1)


def _plot(points: Sequence[TracedValue], marked: int | None) -> str:
    pitch = (_WIDTH - _LEFT) / len(points)
    dots = [(round(_LEFT + (i + 0.5) * pitch, 1), _height(s.snr_db)) for i, s in enumerate(points)]
    parts = [
        f'<line x1="{_LEFT}" x2="{_WIDTH}" y1="{_height(level)}" y2="{_height(level)}"/>'
        f'<text x="{_LEFT - 6}" y="{_height(level) + 4}" text-anchor="end">{level} dB</text>'
        for level in range(0, _BEST_DB + 1, _GRID_DB)
    ]
    for edge, anchor, point in (_LEFT, "start", points[0]), (_WIDTH, "end", points[-1]):
        place = f'x="{edge}" y="{_HEIGHT - 12}" text-anchor="{anchor}"'
        parts.append(f"<text {place}>line {point.site.span.line}</text>")
    parts.append(f'<polyline points="{" ".join(f"{x},{y}" for x, y in dots)}"/>')
    for index, (point, (x, y)) in enumerate(zip(points, dots, strict=True)):
        look = 'r="6" class="fault"' if index == marked else 'r="3"'
        title = _text(f"{point.site.name}, line {point.site.span.line}: {point.snr_db:.1f} dB")
        dot = f'<circle cx="{x}" cy="{y}" {look}><title>{title}</title></circle>'
        parts.append(f'<a href="#v{index}">{dot}</a>')
    label = 'role="img" aria-label="SNR of each value, in the order of the source"'
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" {label}>{"".join(parts)}</svg>'
