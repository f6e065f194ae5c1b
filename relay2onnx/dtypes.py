"""Relay's element types."""

from __future__ import annotations

import numpy as np

from irsource.arrays import DType

DTYPES: dict[str, DType] = {
    "bool": np.dtype(bool),
    "uint1": np.dtype(bool),
    **{f"float{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"{k}{bits}": np.dtype(f"{k}{bits}") for k in ("int", "uint") for bits in (8, 16, 32, 64)},
}
