"""Convolutions in one to three dimensions, forward and transposed, in any layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from irsource.arrays import DType
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Value, fixed
from onnxgen.recipes.windows import Window
from relay2onnx.attribute_records import ConvAttrs, ConvTransposeAttrs
from relay2onnx.lower.arguments import per_axis
from relay2onnx.lower.layouts import Image, to_plain
from relay2onnx.lower.products import Factor, convolve, convolve_transposed
from relay2onnx.lower.registry import element_type, op
from relay2onnx.lower.windows import read_window

# The zero points of the data and of the weight.
Zeros = tuple[Value | None, Value | None]


@dataclass(frozen=True)
class Convolution:
    """One convolution, with the layout of its data."""

    image: Image
    attrs: ConvAttrs

    def plain_weight(self, b: Builder, weight: Value, leading: str) -> tuple[Value, Window]:
        """The weight with the axes `leading` and then the spatial ones, and its window."""
        attrs = self.attrs
        if attrs.groups < 1:
            raise SourceError(f"`groups` must be positive, but is {attrs.groups}")
        plain = leading + self.image.plain[2:]
        layout = attrs.kernel_layout or plain
        if "G" in layout:
            weight = to_plain(b, weight, layout, "G" + plain)
            weight = b.reshape(weight, [weight.dims[0] * weight.dims[1], *weight.dims[2:]])
        else:
            weight = to_plain(b, weight, layout, plain)
        stated = per_axis(attrs.kernel_size, self.image.spatial, "kernel_size")
        kernel = weight.dims[2:]
        if not attrs.kernel_size:
            stated = [fixed(size, "the size of the kernel") for size in kernel]
        elif any(map(d.differ, stated, kernel)):
            raise SourceError(f"`kernel_size` is {stated}, but the weight's is {d.show(kernel)}")
        return weight, read_window(stated, attrs.strides, attrs.padding, attrs.dilation)

    def finish(self, b: Builder, result: Value) -> Value:
        channels = self.attrs.channels
        if channels is not None and d.differ(channels, result.dims[1]):
            raise SourceError(f"`channels` is {channels}, but the weight gives {result.dims[1]}")
        return self.image.leave(b, result, self.attrs.out_layout)

    def forward(
        self, b: Builder, data: Value, weight: Value, dtype: DType, zeros: Zeros = (None, None)
    ) -> Value:
        x = self.image.enter(b, data)
        kernel, window = self.plain_weight(b, weight, "OI")
        zero = zeros[1]
        if self._has_multiplier(x, kernel):
            if zero and zero.dims == (self.attrs.groups,):
                repeated = b.expand(b.unsqueeze(zero, [1]), [self.attrs.groups, kernel.dims[1]])
                zero = b.reshape(repeated, [-1])
            kernel = b.reshape(kernel, [d.product(kernel.dims[:2]), 1, *kernel.dims[2:]])
        factors = Factor.of(b, x, zeros[0], 1), Factor.of(b, kernel, zero, 0)
        return self.finish(b, convolve(b, *factors, window, self.attrs.groups, dtype))

    def _has_multiplier(self, x: Value, kernel: Value) -> bool:
        """Whether this is depthwise, with a weight that may be `[channels, multiplier, ...]`."""
        groups = self.attrs.groups
        if groups in (1, self.attrs.channels) or d.differ(kernel.dims[0], groups):
            return False
        return x.dims[1] == groups or (kernel.dims[0] == groups and not d.differ(x.dims[1], groups))

    def transposed(
        self,
        b: Builder,
        data: Value,
        weight: Value,
        output_padding: Sequence[int] | None,
        dtype: DType,
        zeros: Zeros = (None, None),
    ) -> Value:
        x = self.image.enter(b, data)
        kernel, window = self.plain_weight(b, weight, "IO")
        factors = Factor.of(b, x, zeros[0], 1), Factor.of(b, kernel, zeros[1], 1)
        extra = per_axis(output_padding, self.image.spatial, "output_padding", 0)
        result = convolve_transposed(b, *factors, window, extra, self.attrs.groups, dtype)
        return self.finish(b, result)


@op(
    "nn.conv1d",
    "nn.conv2d",
    "nn.conv3d",
    "nn.contrib_conv2d_NCHWc",
    "nn.contrib_depthwise_conv2d_NCHWc",
)
def conv(b: Builder, data: Value, weight: Value, attrs: ConvAttrs) -> Value:
    shape = Convolution(Image.holding(data, attrs.data_layout), attrs)
    return shape.forward(b, data, weight, element_type(attrs.out_dtype, data.dtype))


@op("nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose")
def conv_transpose(b: Builder, data: Value, weight: Value, attrs: ConvTransposeAttrs) -> Value:
    shape = Convolution(Image.holding(data, attrs.data_layout), attrs)
    dtype = element_type(attrs.out_dtype, data.dtype)
    return shape.transposed(b, data, weight, attrs.output_padding, dtype)
