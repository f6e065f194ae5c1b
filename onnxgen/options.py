"""What the user may choose about the model we write."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Literal, get_args

from irsource.errors import SourceError

Target = Literal["portable", "cpu", "cuda", "coreml", "web", "compat"]
Precision = Literal["fp32", "fp16", "source"]
IoPrecision = Literal["source", "fp32"]
Quantize = Literal["int8"]
# A folder of samples, or the samples themselves. The caller of the compiler reads them.
Calibrate = Path | Iterable[Mapping[str, object]]

OPSETS = range(17, 25)
COMPAT_OPSETS = range(11, 20)
# Lowerings and passes emit this opset. The last stage converts to any other.
WORKING_OPSET = 21
# Marks an option that a model's metadata leaves out.
NOT_RECORDED = {"recorded": False}


@dataclass(frozen=True)
class CompileOptions:
    """`rewrite_limit` stops optimising after that many rewrites, to find a bad one by bisection."""

    target: Target = "portable"
    precision: Precision | None = None
    io_precision: IoPrecision = "source"
    opset: int | None = None
    quantize: Quantize | None = None
    optimize: bool = True
    rewrite_limit: int | None = field(default=None, metadata=NOT_RECORDED)
    expand_weights: bool = False
    split_states: bool = False
    calibrate: Calibrate | None = field(default=None, metadata=NOT_RECORDED)
    min_snr: float | None = field(default=None, metadata=NOT_RECORDED)

    def __post_init__(self) -> None:
        choices = {
            "target": get_args(Target),
            "precision": (*get_args(Precision), None),
            "io_precision": get_args(IoPrecision),
            "opset": (*sorted({*COMPAT_OPSETS, *OPSETS}), None),
            "quantize": (*get_args(Quantize), None),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                listed = ", ".join(str(choice) for choice in allowed if choice is not None)
                raise SourceError(
                    f"{name} cannot be {getattr(self, name)!r}", hint=f"choose one of {listed}"
                )
        if self.opset is not None and self.opset not in self.opsets:
            other = "--target compat" if self.opset in COMPAT_OPSETS else "another --target"
            raise SourceError(
                f"--target {self.target} takes the opsets {self.opsets[0]} to {self.opsets[-1]}",
                hint=f"use {other} for opset {self.opset}",
            )
        is_number = isinstance(self.min_snr, Real) and not isinstance(self.min_snr, bool)
        if self.min_snr is not None and not (is_number and 0 < self.min_snr < math.inf):
            raise SourceError(
                f"--min-snr must be a positive number of decibels, not {self.min_snr!r:.80}"
            )

    @property
    def opsets(self) -> range:
        """The opsets that the target can write."""
        return COMPAT_OPSETS if self.target == "compat" else OPSETS

    @property
    def is_lossy(self) -> bool:
        """Whether accuracy is traded for speed, which is what calibration is for."""
        return self.quantize is not None or self.precision == "fp16"

    def recorded(self) -> dict[str, object]:
        """The options as a model's metadata records them."""
        names = (option.name for option in fields(self) if option.metadata.get("recorded", True))
        return {name: getattr(self, name) for name in names}
