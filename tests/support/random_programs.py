"""Seeded random programs: a few motifs and single operators, one after another."""

from contextlib import suppress
from functools import partial

from tests.support import attention_motifs, image_motifs, motifs
from tests.support.sketches import Sketch, Unfit

SINGLE_STEPS = [motifs.elementwise, motifs.along_axis, motifs.views, motifs.cut_or_grow]
MOTIFS = [
    *SINGLE_STEPS * 3,
    *[attention_motifs.attention] * 5,
    *[motifs.norm, motifs.dense_layer, motifs.split_and_join] * 2,
    *[motifs.pairwise, motifs.tangle, motifs.tangle] * 2,
    attention_motifs.rotary,
    *[image_motifs.convolution, image_motifs.image_block] * 2,
    image_motifs.blocked,
    motifs.feed_forward,
    motifs.gelu,
    motifs.integers,
    motifs.hard_sigmoid,
    motifs.residual_norm,
    motifs.softmax,
]
# Small graphs that reuse their operands, on which layout rules are most likely to undo each other.
TANGLES = [*SINGLE_STEPS, motifs.pairwise, motifs.pairwise, *[motifs.tangle] * 6]


def grow(s, x, steps, choices=MOTIFS):
    for _ in range(20 * steps):
        motif = s.pick(*choices)
        if s.chance(0.1):
            body = partial(grow, steps=2, choices=choices)
            motif = partial(s.pick(motifs.branch, motifs.loop), motif=body)
        with suppress(Unfit):
            x, steps = motif(s, x), steps - 1
        if not steps:
            break
    return x


def sketch(seed, source_format, choices=MOTIFS):
    s = Sketch(seed, source_format)
    x = s.input([s.size() for _ in range(s.pick(1, 2, 3, 3, 3, 4, 4, 5))])
    y = grow(s, x, s.pick(1, 2, 3, 5), choices)
    s.noise = 0  # A disturbance may not fit, and this last step cannot be tried again.
    y = s.unary("identity", y)
    s.main.results = list(dict.fromkeys([y, *s.main.results]))
    return s
