"""Describes a source or an ONNX model, whichever a path holds."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from ir2onnx.options import Settings
from ir2onnx.results import Inspection
from ir2onnx.sources.locate import locate
from irsource.errors import Diagnostics
from irsource.gc_tuning import rare_collections


@rare_collections()
def inspect_path(
    path: Path,
    settings: Settings,
    diagnostics: Diagnostics,
    export: Path | None = None,
    *,
    values: bool = False,
    explain: bool = False,
) -> Inspection:
    """The caller does the work of `explain`, which only a source allows."""
    with ExitStack() as cleanup:
        located = locate(path, cleanup)
        if located.format != "onnx":
            from ir2onnx.sources.inspection import inspect_source

            return inspect_source(path, located, settings, diagnostics, export, values)
        from ir2onnx.onnx_inspection import inspect_onnx

        asked = {
            "--input-shape": settings.read.input_shape,
            "--save-weights": export,
            "--values": values,
            "--explain": explain,
        }
        settings.refuse_for_onnx(path, [flag for flag, given in asked.items() if given])
        return inspect_onnx(located.path, diagnostics)
