"""Chooses the change of basis that makes a layer's input fit for int8.

A transformer has a few channels with a large mean or a large spread, which would take all the bits
of the others. So `x @ W` is computed as `x' @ W' + center @ W`, where x' is x less `center`,
divided by `scale` and rotated, and W' has the inverse change. In float the result is the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from irsource.arrays import Array
from onnxgen.analysis.view_tracing import trace
from onnxgen.building.derived_weights import chunks_of
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Value
from onnxgen.passes.weights.gptq import Covariance
from onnxgen.passes.weights.rotation import rotation_size
from onnxgen.semantics.evaluation import contents
from onnxgen.semantics.operators import NORMS, TRAILING_AXES_NORMS, VIEWS, without_domain

# Where centering or scaling is a pass of its own over the input, it must divide the noise by this.
LEAST_GAIN = 2
LEAST_RELATIVE_SIZE = 0.05


@dataclass(frozen=True)
class Channels:
    """The mean and the standard deviation of each channel."""

    mean: Array
    deviation: Array


@dataclass(frozen=True, eq=False)
class Conditioning:
    """How the input of some products is changed at run time. A `rotation` of 1 is none.

    With `per_row`, each row is quantized with a scale of its own. `covariance` is that of the
    changed input, if it was measured, and guides the rounding of the weights.
    """

    rotation: int
    per_row: bool
    center: Array | None = None
    scale: Array | None = None
    covariance: Covariance | None = None
    # The codes fitted to that covariance, by a digest of their weight. Trials need them again.
    fitted_codes: dict[bytes, Array] = field(default_factory=dict)

    @property
    def is_fitted(self) -> bool:
        """Whether it suits only one input, so that a weight in this basis cannot be shared."""
        return any(part is not None for part in (self.center, self.scale, self.covariance))

    def fits(self, width: int) -> bool:
        """Whether it was made for an input of this width, which a rewrite may have changed."""
        vectors = (self.center, self.scale, self.covariance.mean if self.covariance else None)
        return width % self.rotation == 0 and all(v is None or len(v) == width for v in vectors)


def follows_norm(x: Value) -> bool:
    while view := x.made_by("Cast", *VIEWS):
        x = view[0]
    return x.node is not None and without_domain(x.node.op) in NORMS


def needs_row_scales(x: Value) -> bool:
    """Whether one scale for all of `x` would not do.

    The rows that a norm gives are of one size. If their number is dynamic, they still get a scale
    each, so that a result does not depend on the padding or on the rest of the batch.
    """
    return x.size != x.dims[-1] and not (follows_norm(x) and x.is_static)


def plain_conditioning(x: Value) -> Conditioning:
    """A rotation alone, which depends on nothing but the width."""
    width = x.dims[-1]
    return Conditioning(rotation_size(width) if isinstance(width, int) else 1, needs_row_scales(x))


def guessed_channels(x: Value) -> Channels | None:
    """What a norm's gains say of its result.

    Its shifts are no guide to the means: centering by them cost Whisper and DINOv2 up to 2 dB.
    """
    found = trace(x)
    norm = found.base.made_by(*TRAILING_AXES_NORMS)
    if norm is None or not found.view.is_reshape or norm[1].dims != x.dims[-1:]:
        return None
    gain = contents(norm[1])
    return None if gain is None else Channels(np.zeros(gain.shape), np.abs(gain))


def input_norms(weights: Sequence[Value]) -> Array:
    """For each input, the norm of all its entries in the `weights` [outputs, inputs]."""
    squares = np.zeros(weights[0].shape[1])
    for weight in weights:
        for rows, _ in chunks_of(weight, weight.shape[0])():
            squares += np.square(rows, dtype=F32).sum(0)
    return np.sqrt(squares)


def balancing_scale(deviation: Array, norms: Array) -> Array:
    """The scale for each channel that gives the input and the weights the same profile.

    That makes the product of their rounding errors least. The median scale is 1.
    """
    with np.errstate(all="ignore"):
        scale = np.sqrt(_floored(deviation) / _floored(norms))
        return np.asarray(np.nan_to_num(scale / np.median(scale), nan=1, posinf=1), F32)


def _floored(sizes: Array) -> Array:
    """A channel that the samples hardly moved may still move on other inputs."""
    usual = np.median(sizes[sizes > 0]) if (sizes > 0).any() else 1
    return np.asarray(np.hypot(sizes, LEAST_RELATIVE_SIZE * usual), np.float64)


def fitted_conditioning(x: Value, channels: Channels, norms: Array) -> Conditioning:
    """Center and scale after a norm, where that is nearly free, and elsewhere if it pays."""
    plain, mean, deviation = plain_conditioning(x), channels.mean, channels.deviation
    least_gain = 1 if follows_norm(x) else LEAST_GAIN
    sizes = np.hypot(mean, deviation)
    centers = _power(sizes) > least_gain * _power(deviation)
    sizes = deviation if centers else sizes
    scale = balancing_scale(sizes, norms)
    balanced = _power(sizes / scale) * _power(norms * scale)
    scales = _power(sizes) * _power(norms) > least_gain * balanced
    return Conditioning(
        plain.rotation,
        plain.per_row,
        mean.astype(F32) if centers else None,
        scale if scales else None,
    )


def _power(sizes: Array) -> float:
    return float(np.square(sizes, dtype=np.float64).sum())
