"""`ir2onnx inspect`."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from ir2onnx.commands.explain import explained
from ir2onnx.commands.flags import path, source_flags
from ir2onnx.commands.made_text import made_lines
from ir2onnx.commands.reporting import Outcome, Reporter
from ir2onnx.commands.sizes_text import input_shape_flags, size_text
from ir2onnx.formatting import bytes_text, counted, names_text, shape_text, table
from ir2onnx.options import Settings

_ITEMS_SHOWN = 6


@click.command(short_help="Describe a source or an ONNX model.")
@click.argument("source", metavar="SOURCE_OR_ONNX", type=path)
@click.option("--values", is_flag=True, help="List each value with its operator, shape and line.")
@click.option(
    "--save-weights",
    type=path,
    metavar="FILE",
    help="Export the weights by name, to .npz or .safetensors.",
)
@source_flags
@click.pass_obj
def inspect(
    reporter: Reporter,
    source: Path,
    values: bool,
    save_weights: Path | None,
    settings: Settings,
    explain: bool,
) -> Outcome:
    """List the functions, inputs, outputs, operators and weights of a source or an ONNX model.

    Names every missing weight and unsupported operator. Needs no weights, and writes nothing.
    For a converted model, it also shows the options that made it.
    """
    from ir2onnx.inspection import inspect_path

    reporter.progress("reading")
    found = inspect_path(
        source, settings, reporter.diagnostics, save_weights, values=values, explain=explain
    )
    report = dict(found)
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
        report["model_type"] + (f", function {report['function']}" if report["function"] else ""),
        *_section("made", made_lines(report["made"]) if "made" in report else []),
        *_section(
            "functions", _wrapped(", ".join(report["functions"])), len(report["functions"]) > 1
        ),
        *_section("about", table(report["about"].items())),
        *_section("inputs", table(map(_input_row, report["inputs"]))),
        *_section("sizes that can be dynamic", _candidates(report)),
        *_section("outputs", table(map(_output_row, report["outputs"]))),
        *_section(counted(len(report["labels"]), "label"), _wrapped(labels)),
        *_section(counted(sum(operators.values()), "operator"), _wrapped(counts)),
        *_section(f"weights, {bytes_text(weights['bytes'])}", table(forms)),
        *_section(counted(len(weights["missing"]), "missing weight"), _wrapped(missing)),
        *(
            _section("unsupported operators", _places(report["unsupported"]))
            or ["every operator is supported"] * ("made" not in report)
        ),
        *_section("operators that `verify` cannot check", _places(report["unchecked"])),
        *_section("values", _value_lines(report.get("values", ()))),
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
    if all(port.get("feature") for port in report["inputs"]):
        del flags[1]
    return [*rows, *flags] if sizes else []


def _section(title: str, lines: list[str], wanted: bool = True) -> list[str]:
    return [title, *lines] if lines and wanted else []


def _wrapped(text: str) -> list[str]:
    return [f"  {line}" for line in textwrap.wrap(text, 96)]


def _input_row(port: Mapping[str, Any]) -> tuple[str, str, str]:
    sizes, facts = list(port["shape"]), [port["kind"]] * (port["kind"] != "tensor")
    facts += [port[key] for key in ("color", "description") if key in port]
    is_flexible = not all(isinstance(size, int) for size in sizes)
    if is_flexible and "enumerated_shapes" in port:
        facts.append("one of " + _some([shape_text(shape) for shape in port["enumerated_shapes"]]))
    if is_flexible and "default_shape" in port:
        facts.append(f"default {shape_text(port['default_shape'])}")
    for key in port.keys() & {"keys", "categories"}:
        facts.append(f"{len(port[key])} {key}: {_some(list(map(str, port[key])))}")
    if "default_value" in port:
        facts.append(f"optional ({port['default_value']})")
    for axis, (low, high) in enumerate(port.get("ranges", ())):
        if not isinstance(sizes[axis], int):
            name = f"{sizes[axis]}=" if sizes[axis] else ""
            sizes[axis] = f"{name}{low}..{'' if high is None else high}"
    return port["name"], f"{port['dtype']} {shape_text(sizes)}", "; ".join(facts)


def _output_row(port: Mapping[str, Any]) -> tuple[str, str, str]:
    facts = [port[key] for key in ("kind", "color", "description") if key in port]
    return port["name"], _type_text(port), "; ".join(facts)


def _type_text(value: Mapping[str, Any]) -> str:
    shape = "" if value["shape"] is None else shape_text(value["shape"])
    return f"{value['dtype'] or ''} {shape}".strip() or "?"


def _value_lines(values: Sequence[Mapping[str, Any]]) -> list[str]:
    """A table for each file, since the stages of a pipeline may have one each."""
    lines = []
    for file, group in groupby(values, key=lambda value: value["file"]):
        rows = [
            (f"{v['line']}:{v['column']}", v["name"], v["op"], _type_text(v), v["text"] or "")
            for v in group
        ]
        lines += [f"  in {file}", *table(rows)]
    return lines


def _places(sites: Sequence[Mapping[str, Any]]) -> list[str]:
    by_op: dict[str, list[str]] = {}
    for site in sites:
        places = by_op.setdefault(site["op"], [])
        places.append(("" if places else f"{site['file']}:") + f"{site['line']}:{site['column']}")
    return table((op, _some(places)) for op, places in by_op.items())


def _some(items: Sequence[str]) -> str:
    rest = len(items) - _ITEMS_SHOWN
    return ", ".join(items[:_ITEMS_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
