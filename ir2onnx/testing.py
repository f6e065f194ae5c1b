"""Parity checks for pytest and unittest."""

from __future__ import annotations

from typing import Unpack

from ir2onnx.api import verify
from ir2onnx.options import PathLike, VerifyKeywords

__all__ = ["assert_parity"]


def assert_parity(
    source: PathLike, model: PathLike | None = None, **options: Unpack[VerifyKeywords]
) -> None:
    """Raise an AssertionError that holds the report, unless `ir2onnx.verify` passes."""
    __tracebackhide__ = True
    report = verify(source, model, **options)
    if not report.ok:
        raise AssertionError(f"{source} fails the parity check\n{report}")
