"""Sampling images at positions that are computed when the model runs.

Positions are in pixels, 0 being the middle of the first, and stay in fp32 at every precision.
"""

from __future__ import annotations

from typing import Literal

from irsource.errors import SourceError
from mil2onnx.lower.arguments import require_positive, require_rank, require_shape
from mil2onnx.lower.registry import op
from mil2onnx.lower.resize import SamplingMode, grid_points
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, show
from onnxgen.ir.dtypes import F32, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.windows import pad_spatial

Interpolation = Literal["bilinear", "nearest"]
PaddingMode = Literal["constant", "border", "reflection", "symmetric"]
CoordinatesMode = Literal["unnormalized", "normalized_minus_one_to_one", "normalized_zero_to_one"]
BoxMode = Literal[
    "CORNERS_HEIGHT_FIRST",
    "CORNERS_WIDTH_FIRST",
    "CENTER_SIZE_HEIGHT_FIRST",
    "CENTER_SIZE_WIDTH_FIRST",
]

# A box that ends on the last pixel must not fall outside through rounding.
_SLACK = 1e-6


def _width_and_height(b: Builder, x: Value) -> Value:
    return b.sizes([x.dims[3], x.dims[2]], F32)


def _in_pixels(b: Builder, grid: Value, sizes: Value, mode: CoordinatesMode, align: bool) -> Value:
    if mode == "unnormalized":
        return grid
    share = grid if mode == "normalized_zero_to_one" else b.Mul(b.Add(grid, 1), 0.5)
    return b.Mul(share, b.Sub(sizes, 1)) if align else b.Sub(b.Mul(share, sizes), 0.5)


def _mirrored(b: Builder, positions: Value, first: float, span: Value) -> Value:
    """Fold positions into the range that starts at `first`."""
    phase = b.Mod(b.Abs(b.Sub(positions, first)), b.Mul(span, 2), fmod=1)
    return b.Add(b.Sub(span, b.Abs(b.Sub(phase, span))), first)


def _pixel_table(b: Builder, x: Value) -> Value:
    """[N, C, H, W] as a row of channels for each pixel."""
    batch, channels, height, width = x.dims
    return b.reshape(b.move_axis(x, 1, 3), [batch * height * width, channels])


def _index(b: Builder, positions: Value, size: Dim) -> Value:
    return b.cast(b.Clip(positions, 0, size - 1), I64)


def _nearest_pixels(b: Builder, x: Value, positions: Value) -> Value:
    # GridSample takes normalised positions, which would move those halfway between two pixels.
    batch, _, height, width = x.dims
    rounded = b.Round(positions)
    column, row = (_index(b, b.Gather(rounded, i, axis=3), x.dims[3 - i]) for i in range(2))
    first_row = b.unsqueeze(b.Mul(b.arange(batch), height), [1, 2])
    numbers = b.Add(b.Mul(b.Add(first_row, row), width), column)
    return b.move_axis(b.Gather(_pixel_table(b, x), numbers), 3, 1)


def _sampled(
    b: Builder, x: Value, positions: Value, how: Interpolation, padding: PaddingMode, fill: float
) -> Value:
    """Sample an image at pixel positions. Each padding mode is reduced to border padding."""
    if padding == "constant":
        x, positions = pad_spatial(b, x, [2, 2], [2, 2], fill), b.Add(positions, 2)
    sizes = _width_and_height(b, x)
    if padding == "reflection":
        positions = _mirrored(b, positions, 0, b.Max(b.Sub(sizes, 1), 1))
    elif padding == "symmetric":
        positions = _mirrored(b, positions, -0.5, sizes)
    if how == "nearest":
        return _nearest_pixels(b, x, positions)
    grid = b.Sub(b.Div(b.Add(b.Mul(positions, 2), 1), sizes), 1)
    return b.GridSample(x, grid, padding_mode="border")


@op("resample")
def resample(
    b: Builder,
    x: Value,
    coordinates: Value,
    sampling_mode: Interpolation,
    padding_mode: PaddingMode,
    padding_value: float,
    coordinates_mode: CoordinatesMode,
    align_corners: bool,
) -> Value:
    require_rank(x, 4, exact=True)
    require_rank(coordinates, 4, exact=True)
    require_shape("coordinates", coordinates, [x.dims[0], *coordinates.dims[1:3], 2])
    image, grid = b.cast(x, F32), b.cast(coordinates, F32)
    is_zero = padding_mode == "constant" and padding_value == 0
    is_native = (sampling_mode, coordinates_mode) == ("bilinear", "normalized_minus_one_to_one")
    with b.exact_types():
        if is_native and (is_zero or padding_mode == "border"):
            padding = "zeros" if is_zero else "border"
            y = b.GridSample(image, grid, padding_mode=padding, align_corners=align_corners)
        else:
            sizes = _width_and_height(b, x)
            positions = _in_pixels(b, grid, sizes, coordinates_mode, align_corners)
            y = _sampled(b, image, positions, sampling_mode, padding_mode, padding_value)
    return b.cast(b.refine(y, [*x.dims[:2], *coordinates.dims[1:3]]), x.dtype)


@op("affine")
def affine(
    b: Builder,
    x: Value,
    transform_matrix: Value,
    output_height: int,
    output_width: int,
    sampling_mode: Interpolation,
    padding_mode: PaddingMode,
    padding_value: float,
    coordinates_mode: Literal["normalized_minus_one_to_one"],
    align_corners: bool,
) -> Value:
    require_rank(x, 4, exact=True)
    require_positive(output_height=output_height, output_width=output_width)
    require_shape("transform_matrix", transform_matrix, [*transform_matrix.dims[:1], 6])
    matrix = b.reshape(b.cast(transform_matrix, F32), [transform_matrix.dims[0], 1, 1, 2, 3])
    spacing: SamplingMode = "ALIGN_CORNERS" if align_corners else "OFFSET_CORNERS"
    with b.exact_types():
        across, down, shift = (b.Gather(matrix, i, axis=4) for i in range(3))
        columns, rows = (
            b.unsqueeze(b.Sub(grid_points(b, b.constant(2.0), count, spacing), 1), axes)
            for count, axes in ((output_width, [1]), (output_height, [1, 2]))
        )
        grid = b.Add(b.Mul(columns, across), b.Add(b.Mul(rows, down), shift))
        grid = b.expand(grid, [x.dims[0], output_height, output_width, 2])
    modes = sampling_mode, padding_mode, padding_value, coordinates_mode
    return resample(b, x, grid, *modes, align_corners)


def _box_positions(
    b: Builder, boxes: Value, axis: int, count: int, box_mode: BoxMode, mode: SamplingMode
) -> Value:
    """[boxes, count] positions along the height (`axis` 0) or the width, from boxes in pixels."""
    column = axis if box_mode.endswith("HEIGHT_FIRST") else 1 - axis
    start, other = (b.slice(boxes, 1, i, i + 1) for i in (column, column + 2))
    if box_mode.startswith("CENTER"):
        start, extent = b.Sub(start, b.Mul(other, 0.5)), other
    else:
        extent = b.Sub(other, start)
    length = b.Abs(extent)
    offsets = b.Min(b.Max(grid_points(b, length, count, mode), 0), length)
    return b.Add(start, b.Mul(offsets, b.Sign(extent)))


def _taps(b: Builder, positions: Value, size: Dim) -> list[tuple[Value, Value]]:
    """The pixel on each side of a position, and its weight."""
    below = b.Floor(positions)
    fraction = b.Sub(positions, below)
    pairs = (below, b.Sub(1, fraction)), (b.Add(below, 1), fraction)
    return [(_index(b, pixel, size), b.unsqueeze(weight, [-1])) for pixel, weight in pairs]


def _is_inside(b: Builder, positions: Value, size: Dim) -> Value:
    slack = b.Mul(b.size(size, F32), _SLACK)
    beyond = b.Max(b.Neg(positions), b.Sub(positions, size - 1))
    return b.LessOrEqual(beyond, slack)


def _patches(
    b: Builder, x: Value, images: Value, rows: Value, columns: Value, fill: float
) -> Value:
    """[boxes, C, h, w], interpolated in the image that each box names."""
    height, width = x.dims[2:]
    table = _pixel_table(b, x)
    rows, columns = b.unsqueeze(rows, [2]), b.unsqueeze(columns, [1])
    first_row = b.unsqueeze(b.Mul(images, height), [1, 2])
    column_taps = _taps(b, columns, width)

    def line(row: Value) -> Value:
        start = b.Mul(b.Add(first_row, row), width)
        return b.Add(*(b.Mul(b.Gather(table, b.Add(start, i)), w) for i, w in column_taps))

    y = b.Add(*(b.Mul(line(row), weight) for row, weight in _taps(b, rows, height)))
    inside = b.And(_is_inside(b, rows, height), _is_inside(b, columns, width))
    return b.move_axis(b.Where(b.unsqueeze(inside, [3]), y, fill), 3, 1)


@op("crop_resize", since=17)
def crop_resize(
    b: Builder,
    x: Value,
    boxes: Value,
    box_indices: Value | None = None,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1.0,
    box_coordinate_mode: BoxMode = "CORNERS_HEIGHT_FIRST",
    sampling_mode: SamplingMode = "DEFAULT",
    pad_value: float = 0.0,
) -> Value:
    require_rank(x, 4, exact=True)
    require_positive(target_height=target_height, target_width=target_width)
    require_shape("boxes", boxes, [*boxes.dims[:1], 4])
    images = b.arange(boxes.dims[0]) if box_indices is None else b.cast(box_indices, I64)
    require_shape("box_indices", images, boxes.dims[:1])
    if sampling_mode == "UNALIGN_CORNERS":
        b.warn(
            "crop_resize with UNALIGN_CORNERS follows its documentation, "
            "which Apple's own test of this mode contradicts"
        )
    image, boxes = b.cast(x, F32), b.cast(boxes, F32)
    with b.exact_types():
        boxes = b.Mul(boxes, spatial_scale)
        if normalized_coordinates:
            order = 1 if box_coordinate_mode.endswith("HEIGHT_FIRST") else -1
            boxes = b.Mul(boxes, [size - 1 for size in x.dims[2:][::order] * 2])
        rows, columns = (
            _box_positions(b, boxes, axis, count, box_coordinate_mode, sampling_mode)
            for axis, count in enumerate((target_height, target_width))
        )
        y = _patches(b, image, images, rows, columns, pad_value)
    return b.cast(y, x.dtype)


@op("crop_resize")
def crop_resize_regions(
    b: Builder,
    x: Value,
    roi: Value,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1.0,
    box_coordinate_mode: BoxMode = "CORNERS_HEIGHT_FIRST",
    sampling_mode: SamplingMode = "DEFAULT",
    pad_value: float = 0.0,
) -> Value:
    """Crop and resize regions of interest, as up to ios16.

    A region of five numbers starts with its image. One of four is cut from every image.
    """
    require_rank(x, 4, exact=True)
    if roi.rank != 5 or roi.dims[2] not in (4, 5):
        raise SourceError(f"`roi` must have shape [N, 1, 4 or 5, 1, 1], not {show(roi.dims)}")
    count, _, length, *_ = roi.dims
    boxes = b.reshape(roi, [count, length])
    copies: Dim = 1
    if length == 5:
        images, boxes = b.Gather(boxes, 0, axis=1), b.slice(boxes, 1, 1)
    else:
        copies = x.dims[0]
        images = b.reshape(b.expand(b.arange(copies), [count, copies]), [count * copies])
        boxes = b.expand(b.unsqueeze(boxes, [1]), [count, copies, 4])
        boxes = b.reshape(boxes, [count * copies, 4])
    modes = normalized_coordinates, spatial_scale, box_coordinate_mode, sampling_mode
    y = crop_resize(b, x, boxes, images, target_height, target_width, *modes, pad_value)
    return b.reshape(y, [count, copies, *y.dims[1:]])
