"""Channels between convolutions are padded to whole blocks, where the padding stays apart."""

import numpy as np
import pytest

from onnxgen.targets.cpu.channel_padding import pad_channels
from tests.support.dynamic_shapes import softmax
from tests.support.graphs import normal
from tests.support.layers import convolved, whole
from tests.support.rewrites import cases, check_rules

X, FIRST, OTHER = whole(1, 3, 2, 2), whole(12, 3, 1, 1), whole(16, 3, 1, 1)
Y, Z = convolved(X, FIRST), convolved(X, OTHER)
JOINED, SWAPPED = np.concatenate([Y, Z], 1), np.concatenate([Z, Y], 1)


def check_between(middle, hidden, fires):
    """`middle` takes results with 12 and 16 channels, and gives `hidden` to a last Conv."""
    last = normal(5, hidden.shape[1], 1, 1)

    def graph(b, x):
        y, z = b.Conv(x, FIRST), b.Conv(x, OTHER)
        return b.Conv(middle(b, y, z), last)

    check_rules([pad_channels], graph, [X], convolved(hidden, last), fires=fires)


@cases(
    {
        "an activation": (lambda b, y, z: b.Tanh(b.Add(y, 1.0)), np.tanh(Y + 1)),
        "a join": (lambda b, y, z: b.concat([y, z], 1), JOINED),
    }
)
def test_padding_passes_through(case):
    check_between(*case, fires=True)


def exact_relu(b, y, z):
    with b.exact_types():
        return b.Relu(y)


@cases(
    {
        "whole blocks": (lambda b, y, z: z, Z),
        "exact types": (exact_relu, Y.clip(0)),
        "a softmax over the channels": (lambda b, y, z: b.Softmax(y, axis=1), softmax(Y, 1)),
        "a pool with indices": (
            lambda b, y, z: b.multi("MaxPool", y, outputs=2, kernel_shape=[2, 2])[0],
            Y.max((2, 3), keepdims=True),
        ),
        "a resize that states the channels": (
            lambda b, y, z: b.Resize(y, None, None, [1, 12, 2, 4]),
            Y.repeat(2, 3),
        ),
        "a sum of joins in different orders": (
            lambda b, y, z: b.Relu(b.Add(b.concat([y, z], 1), b.concat([z, y], 1))),
            (JOINED + SWAPPED).clip(0),
        ),
    }
)
def test_what_cannot_carry_padding(case):
    check_between(*case, fires=False)


@pytest.mark.parametrize(("dtype", "group"), [(np.float16, 1), (np.float32, 2)])
def test_only_an_ungrouped_fp32_convolution_reads_padded_channels(dtype, group):
    last = whole(2, 12 // group, 1, 1, dtype=dtype)
    parts = map(convolved, np.split(Y, group, 1), np.split(last, group))

    def graph(b, x):
        return b.Conv(b.Conv(x, dtype(FIRST)), last, group=group)

    check_rules([pad_channels], graph, [dtype(X)], np.concatenate([*parts], 1))


def test_a_reader_of_whole_blocks_is_left_alone_beside_a_padded_join():
    near, far, readers = whole(5, 16, 1, 1), whole(5, 28, 1, 1), []

    def graph(b, x):
        y, z = b.Conv(x, FIRST), b.Conv(x, OTHER)
        readers.append(b.Conv(z, near))
        return [readers[0], b.Conv(b.concat([y, z], 1), far)]

    expected = [convolved(Z, near), convolved(JOINED, far)]
    check_rules([pad_channels], graph, [X], expected, fires=True)
    assert readers[0].node.alive
