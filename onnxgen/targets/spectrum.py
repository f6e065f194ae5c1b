"""A faster form for a convolution whose weights prove to be a windowed Fourier transform."""

from __future__ import annotations

from onnxgen.rewriting import Rule

RULES: list[Rule] = []
