"""A picture as the tensor that an image input takes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ir2onnx.formatting import shape_text
from ir2onnx.sessions.feeds import allowed_size
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Port

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_COLORS = {1: "GRAYSCALE", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class _Layout:
    color: str
    height_axis: int
    channels_first: bool


def require_pillow(purpose: str, otherwise: str) -> None:
    try:
        import PIL  # noqa: F401
    except ImportError:
        raise SourceError(
            f"{purpose} needs Pillow", hint=f"pip install pillow, or {otherwise}"
        ) from None


def read_picture(path: Path, port: Port, diagnostics: Diagnostics) -> Array:
    _layout(port)  # An input that takes no picture is the first thing to report.
    require_pillow(f"reading {path}", "give a .npy file")
    from PIL import Image

    with _decoding(str(path)), Image.open(path) as opened:
        if getattr(opened, "is_animated", False) and opened.format != "MPO":
            diagnostics.warn(f"{path} holds several pictures, and only the first is read")
        return picture_array(opened, str(path), port, diagnostics)


def picture_array(given: Picture, name: str, port: Port, diagnostics: Diagnostics) -> Array:
    """The picture in the size, layout and colour order of `port`. Messages call it `name`."""
    from PIL import ExifTags, Image, ImageOps

    layout = _layout(port)
    mode = {"GRAYSCALE": "L", "BGR": "RGB", "BGRA": "RGBA"}.get(layout.color, layout.color)
    with _decoding(name):
        # Pillow would copy a picture that needs no change, which is slow for a photo.
        given.load()
        is_upright = given.getexif().get(ExifTags.Base.Orientation, 1) == 1
        upright = given if is_upright else ImageOps.exif_transpose(given) or given
        picture = _in_8_bits(upright, given.format)
        if mode != "RGBA" and picture.has_transparency_data:
            picture = _on_background(picture, name, diagnostics)
        picture = picture if picture.mode == mode else picture.convert(mode)
    height, width = _size(port, layout.height_axis, picture.height, picture.width)
    if picture.size != (width, height):
        diagnostics.warn(
            f"{name} is resized from {picture.width}x{picture.height} to {width}x{height} "
            f"for `{port.name}`"
        )
        picture = picture.resize((width, height), Image.Resampling.BILINEAR)
    if port.kind == "tensor" and port.dtype != np.uint8:
        diagnostics.warn(
            f"`{port.name}` is not declared as an image; it gets {layout.color} from 0 to 255",
            hint="if the model expects normalised values, prepare them and give a .npy file",
        )
    return _arranged(np.atleast_3d(np.asarray(picture)), layout, port)


def warn_of_unit_range(port: Port, value: object, diagnostics: Diagnostics) -> None:
    """Warn of pixels that were divided by 255, in which the model would see a black picture."""
    has_any_range = port.color == "GRAYSCALE" and port.dtype == np.float16  # Such as a depth map.
    if port.kind != "image" or has_any_range:
        return
    with suppress(ValueError, TypeError, RuntimeError):  # The check of types reports these.
        pixels = np.asarray(value)
        if 0 < pixels.max() <= 1 and pixels.min() >= 0:
            diagnostics.warn(
                f"all values of `{port.name}` lie between 0 and 1, "
                "but an image input takes 0 to 255",
                hint="give the picture itself, or multiply by 255; the model scales it as it needs",
            )


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    from PIL import Image

    try:
        yield
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        raise SourceError(f"cannot read the picture {name}: {error}") from None


def _in_8_bits(picture: Picture, file_format: str | None) -> Picture:
    """Pillow's own conversion would clip deeper samples at 255."""
    from PIL import Image

    # A PGM file of more than 8 bits opens in the 32-bit mode, scaled to 16 bits.
    if picture.mode.startswith("I;16") or (picture.mode == "I" and file_format in ("PPM", "PNG")):
        return Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.mode in ("I", "F"):
        raise ValueError(
            "its 32-bit samples have no fixed range; save it with 8 or 16 bits, or as a .npy file"
        )
    return picture


def _on_background(picture: Picture, name: str, diagnostics: Diagnostics) -> Picture:
    """Dropping the alpha channel would turn black ink on a transparent page all black."""
    from PIL import Image

    picture = picture.convert("RGBA")
    pixels = np.asarray(picture)
    if pixels[..., 3].min() == 255:
        return picture
    is_white_ink = pixels[pixels[..., 3] > 0, :3].min(initial=255) >= 240 and pixels[..., 3].any()
    color = "black" if is_white_ink else "white"
    diagnostics.warn(
        f"the transparent parts of {name} are made {color}",
        hint="for another background, save the picture without transparency",
    )
    return Image.alpha_composite(Image.new("RGBA", picture.size, color), picture)


def _arranged(pixels: Array, layout: _Layout, port: Port) -> Array:
    if layout.color.startswith("BGR"):
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]]
    if layout.channels_first:
        pixels = pixels.transpose(2, 0, 1)
    return pixels.reshape((1, *pixels.shape)[-len(port.shape) :])


def _layout(port: Port) -> _Layout:
    shape = port.shape
    if len(shape) == 2:
        return _Layout("GRAYSCALE", 0, True)
    if len(shape) == 3 or (len(shape) == 4 and shape[0] in (1, None)):
        first, last = shape[-3], shape[-1]
        if first in _COLORS and port.kind != "pixel_buffer":
            return _Layout(port.color or _COLORS[first], len(shape) - 2, True)
        if last in _COLORS:
            return _Layout(port.color or _COLORS[last], len(shape) - 3, False)
    raise SourceError(
        f"`{port.name}` has the shape {shape_text(shape)}, which is not that of one picture",
        hint="give a .npy file",
    )


def _size(port: Port, axis: int, height: int, width: int) -> tuple[int, int]:
    """The allowed size that is nearest to the picture's."""
    if None in port.shape and port.enumerated:
        sizes = [(shape[axis], shape[axis + 1]) for shape in port.enumerated]
        return min(sizes, key=lambda size: abs(size[0] - height) + abs(size[1] - width))
    return allowed_size(port, axis, height), allowed_size(port, axis + 1, width)
