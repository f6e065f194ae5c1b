"""Compile Core ML programs (MIL) and TVM Relay text to ONNX. Only the names below are public."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from ir2onnx.api import convert, inspect, load, verify
from ir2onnx.results import Inspection, ParityReport
from irsource.errors import Error, ModelWarning

if TYPE_CHECKING:
    from ir2onnx.parity.report import Report
    from ir2onnx.sessions.session import Session
    from irsource.frontend import Port

__version__ = "0.3.0"
__all__ = [
    "Error",
    "Inspection",
    "ModelWarning",
    "ParityReport",
    "Port",
    "Report",
    "Session",
    "__version__",
    "convert",
    "inspect",
    "load",
    "verify",
]

# These need NumPy, so they are imported on first use.
_CLASSES = {
    "Port": "irsource.frontend",
    "Report": "ir2onnx.parity.report",
    "Session": "ir2onnx.sessions.session",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _CLASSES:
            raise AttributeError(f"module 'ir2onnx' has no attribute {name!r}")
        return resolve_name(f"{_CLASSES[name]}:{name}")
