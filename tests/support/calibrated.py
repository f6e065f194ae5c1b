"""Small convolutional networks, converted with samples and held to the same network in float."""

import numpy as np

from tests.support.graphs import build, normal

CHANNELS = 32
SHAPE = (1, CHANNELS, 10, 9)


def conv(b, x, outputs=CHANNELS, size=3, seed=0, **attrs):
    """A padded layer whose results are about as large as its inputs."""
    count, inputs = x.rank - 2, x.dims[1] // attrs.get("group", 1)
    weight = normal(outputs, inputs, *[size] * count, seed=seed) / (inputs * size**count) ** 0.5
    pads = {} if "auto_pad" in attrs else {"pads": [size // 2] * 2 * count}
    return b.Conv(x, weight, normal(outputs, seed=seed) / 4, **pads | attrs)


def between_layers(middle):
    """The network `conv, middle, conv`, where `middle` takes the builder and a value."""
    return lambda b, x: conv(b, middle(b, conv(b, x, seed=1)), seed=2)


def snr(found, expected):
    assert found.shape == expected.shape
    return 10 * np.log10(np.sum(expected**2) / max(np.sum((found - expected) ** 2), 1e-20))


def calibrated(function, shape=SHAPE, *, floor=25, sample=None, tested=None, **options):
    """The model, after checking it on an input that it has not seen.

    Without a `min_snr` of its own it gets one that is always met, so that no layer stays in float.
    """
    sample = sample or (lambda seed: normal(*shape, seed=seed))
    samples = [{"x0": sample(seed)} for seed in range(1, 13)]
    x, flexible = sample(0), options.pop("flexible", ())
    options = {"target": "cpu", "quantize": "int8", "min_snr": 0.1, **options}
    model = build(function, x, flexible=flexible, calibrate=samples, **options)
    plain = build(function, x, flexible=flexible, optimize=False)
    x = x if tested is None else tested
    assert snr(model(x), plain(x)) > floor
    return model
