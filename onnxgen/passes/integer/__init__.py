"""Moves what the source already quantized onto integer kernels, under --quantize int8.

A code is the byte that stands for a number. Take a layer between two quantizers:

    x = Dequantize(q, scale=0.1, zero=120)
    y = Quantize(Relu(Conv(x, 0.002 * w) + bias), scale=0.05, zero=7)

1. `quantizers` starts at the Quantize and reads the nodes back to the Conv as one affine map
   (`analysis/affine.py`): the codes of y are `clip(20 * conv + 20 * bias + 7, 7, 255)`.
2. `activations` reads the Conv's input in the same way, as `0.1 * q - 12` of uint8 codes.
3. `weights` recovers the codes w and their scale. It stores them as int8 if no sum of two products
   can saturate 16 bits, and otherwise as uint8.
4. `products` folds all the scales and offsets into the operands of one QLinearConv of q and w.
   The Relu remains as a Clip of the codes at 7.

Requantizing by a fixed-point product or a shift gives the same map, and so the same kernel. The
kernel rounds once where the source may round twice, so a result can differ by one code.
"""
