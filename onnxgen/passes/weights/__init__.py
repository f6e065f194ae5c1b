"""Lowers compressed weights for a target: to packed kernels, or to nodes that fold at load.

Take a layer `x @ W.T` whose weight [4096, 1024] has 4-bit codes and a scale for each block of 32
inputs. Until this stage W is two constant pseudo-ops, `ScaledWeight(PackedBits(bytes), scales)`.

1. `matrices` follows the product's operand back to those nodes, through the casts, transposes,
   slices and factors that earlier passes have left on it.
2. `selection` chooses a kernel. If the target has MatMulNBits, `blocks` lays the codes out as
   [4096, 32, 16] bytes and `matmul_nbits` emits the product, so W stays packed in memory.
3. Otherwise `expansion` writes W as `Cast(codes) * scales`, where `bit_planes` unpacks the codes.
   The file is as small, and the runtime folds those nodes into a float matrix as it loads.

With --quantize int8, step 2 also takes float weights: `rounding` quantizes them to blocks for
MatMulNBits, and `int8_weights` to one scale for each output, for the products of `to_int8`. Their
input is changed first, as `conditioning` chooses, with a `rotation`; `gptq` rounds them by samples.
`embeddings` does for a Gather what step 2 does for a product. `stage` runs all of this in order.
"""
