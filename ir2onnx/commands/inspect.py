"""`ir2onnx inspect`."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from ir2onnx.commands.explain import explained
from ir2onnx.commands.flags import path, source_flags
from ir2onnx.commands.reporting import Outcome, Reporter
from ir2onnx.commands.sizes_text import input_shape_flags, size_text
from ir2onnx.formatting import bytes_text, counted, names_text, shape_text, table
from ir2onnx.options import Settings

_FORMATS = {"mil": "Core ML program (MIL)", "relay": "Relay module"}
_ITEMS_SHOWN = 6


@click.command(short_help="Describe a source without converting it.")
@click.argument("source", type=path)
@click.option(
    "--save-weights",
    type=path,
    metavar="FILE",
    help="Export the weights by name, to .npz or .safetensors.",
)
@source_flags
@click.pass_obj
def inspect(
    reporter: Reporter, source: Path, save_weights: Path | None, settings: Settings, explain: bool
) -> Outcome:
    """List the functions, inputs, outputs, operators and weights of SOURCE.

    Names every missing weight and unsupported operator. Needs no weights, and writes nothing.
    """
    from ir2onnx.sources.inspection import inspect_source

    reporter.progress("reading")
    report = dict(inspect_source(source, settings, reporter.diagnostics, save_weights))
    lines = _summary(report) + ([f"wrote {save_weights}"] if save_weights else [])
    if not explain:
        return Outcome(report, lines)
    from ir2onnx.conversion import fusion_decisions

    return explained(
        Outcome(report, lines), fusion_decisions(source, settings, reporter.diagnostics)
    )


def _summary(report: Mapping[str, Any]) -> list[str]:
    operators, weights = report["operators"], report["weights"]
    counts = ", ".join(f"{count}\xa0{op}" for op, count in operators.items())
    labels = names_text(map(str, report["labels"]), _ITEMS_SHOWN)
    forms = [
        (f["form"], counted(f["count"], "tensor"), bytes_text(f["bytes"]), _in_memory(f))
        for f in weights["forms"]
    ]
    missing = names_text(weights["missing"], _ITEMS_SHOWN)
    return [
        f"{_FORMATS[report['format']]}, function {report['function']}",
        *_section(
            "functions", _wrapped(", ".join(report["functions"])), len(report["functions"]) > 1
        ),
        *_section("about", table(report["about"].items())),
        *_section("inputs", table(map(_input_row, report["inputs"]))),
        *_section("sizes that can be dynamic", _candidates(report)),
        *_section(
            "outputs", table((o["name"], o.get("description", "")) for o in report["outputs"])
        ),
        *_section(counted(len(report["labels"]), "label"), _wrapped(labels)),
        *_section(counted(sum(operators.values()), "operator"), _wrapped(counts)),
        *_section(f"weights, {bytes_text(weights['bytes'])}", table(forms)),
        *_section(counted(len(weights["missing"]), "missing weight"), _wrapped(missing)),
        *(
            _section("unsupported operators", _places(report["unsupported"]))
            or ["every operator is supported"]
        ),
        *_section("operators that `verify` cannot check", _places(report["unchecked"])),
    ]


def _in_memory(form: Mapping[str, Any]) -> str:
    if form["packed_on"]:
        return f"can stay packed with --target {' or '.join(form['packed_on'])}"
    is_compressed = any(word in form["form"] for word in ("palette", "sparse", "blockwise"))
    return "expanded at load, except in an embedding" * is_compressed


def _candidates(report: Mapping[str, Any]) -> list[str]:
    sizes = report["freeable"]
    rows = table((size["name"], size_text(size)) for size in sizes)
    names = ",".join(size["name"] for size in sizes)
    flags = [f"  --free {names}", f"  or {input_shape_flags(sizes, report['inputs'])}"]
    return [*rows, *flags] if sizes else []


def _section(title: str, lines: list[str], wanted: bool = True) -> list[str]:
    return [title, *lines] if lines and wanted else []


def _wrapped(text: str) -> list[str]:
    return [f"  {line}" for line in textwrap.wrap(text, 96)]


def _input_row(port: Mapping[str, Any]) -> tuple[str, str, str]:
    sizes, facts = list(port["shape"]), [port["kind"]] * (port["kind"] != "tensor")
    facts += [port[key] for key in ("color", "description") if key in port]
    if None in sizes and "enumerated_shapes" in port:
        facts.append("one of " + _some([shape_text(shape) for shape in port["enumerated_shapes"]]))
    if None in sizes and "default_shape" in port:
        facts.append(f"default {shape_text(port['default_shape'])}")
    for key in port.keys() & {"keys", "categories"}:
        facts.append(f"{len(port[key])} {key}: {_some(list(map(str, port[key])))}")
    if "default_value" in port:
        facts.append(f"optional ({port['default_value']})")
    for axis, (low, high) in enumerate(port.get("ranges", ())):
        if sizes[axis] is None:
            sizes[axis] = f"{low}..{'' if high is None else high}"
    return port["name"], f"{port['dtype']} {shape_text(sizes)}", "; ".join(facts)


def _places(sites: Sequence[Mapping[str, Any]]) -> list[str]:
    by_op: dict[str, list[str]] = {}
    for site in sites:
        places = by_op.setdefault(site["op"], [])
        places.append(("" if places else f"{site['file']}:") + f"{site['line']}:{site['column']}")
    return table((op, _some(places)) for op, places in by_op.items())


def _some(items: Sequence[str]) -> str:
    rest = len(items) - _ITEMS_SHOWN
    return ", ".join(items[:_ITEMS_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
