"""Quantizes a convolutional network with the samples of --calibrate.

Activations get static scales, so that they stay uint8 from one layer to the next.

1. `regions` finds the nodes that have integer kernels, and keeps the connected runs of them that
   save more work than their conversions to and from float cost.
2. `grids` gives each of their tensors a scale and a zero point, from the range that was measured.
3. `fitting` rounds each layer's weights so that its result on the samples changes least.
4. `planning` attaches all that to the nodes, and offers each layer to the accuracy budget.
5. `lowering` writes the kernels for the layers that the budget has not left in float, and for what
   lies between them. It builds on `passes/integer`, which does so for a source's own scales.
"""
