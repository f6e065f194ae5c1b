"""The table of lowerings, and the element types that their attributes name.

A lowering is `f(b, *operands, **attributes)`. Its defaults are those of TVM's C++ attributes, which
is what the text omits. It returns one value, or a list for a tuple.
"""

from __future__ import annotations

from irsource.arrays import DType
from irsource.errors import SourceError, suggest
from irsource.registry import Registry
from relay2onnx.dtypes import DTYPES

op = Registry()


def element_type(name: str, default: DType | None = None) -> DType:
    """The type that an attribute names. The empty name stands for `default`."""
    if not name and default is not None:
        return default
    if name not in DTYPES:
        raise SourceError(
            f"the element type `{name}` is not supported", hint=suggest(name, DTYPES, "types")
        )
    return DTYPES[name]
