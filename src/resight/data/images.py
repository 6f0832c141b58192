"""One image, as a viewer would show it, as RGB bytes of a given size."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import lru_cache
from math import ceil, nan
from threading import RLock
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from pillow_heif import HeifImageFile

from resight.errors import InputError
from resight.files import Place

MOST_PIXELS = 260_000_000
_LARGE, _STRIP_PIXELS = 64_000_000, 2**22
_LIMIT_LOCK = RLock()


class Crop(NamedTuple):
    """box: Left, top, right and bottom, in the pixels of the upright image."""

    path: str
    box: tuple[float, ...]


Picture = Place | IO[bytes] | Image.Image | np.ndarray | Crop | Callable[[], Any]
Size = tuple[int, int]  # height, width

#: On a broken file, Pillow's many parsers raise nearly every kind of error that there is.
UNREADABLE = Exception
TooLarge = Image.DecompressionBombError

# Not all that Pillow knows: EPS, for one, would run another program on a stranger's file.
_FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF"]

_TURN = Image.Transpose
_UPRIGHT = {
    2: _TURN.FLIP_LEFT_RIGHT,
    3: _TURN.ROTATE_180,
    4: _TURN.FLIP_TOP_BOTTOM,
    5: _TURN.TRANSPOSE,
    6: _TURN.ROTATE_270,
    7: _TURN.TRANSVERSE,
    8: _TURN.ROTATE_90,
}


def opened(file: Any) -> Image.Image:
    """A path, or a file of bytes."""
    try:
        with _own_limit():
            image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError as unknown:
        try:  # registering the format would change what the whole program's Pillow opens
            if not isinstance(file, str | os.PathLike):
                file.seek(0)
            image = HeifImageFile(file)
        except SyntaxError:
            raise unknown from None
    if image.width * image.height > MOST_PIXELS:
        image.close()
        raise TooLarge
    return image


@contextmanager
def _own_limit() -> Iterator[None]:
    """Pillow's would warn of a 108-megapixel phone's photos, and refuse a 200's. It is one setting
    for the whole program, so it is put back at once.
    """
    with _LIMIT_LOCK:
        before = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = before and max(before, MOST_PIXELS)
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before


def why_unreadable(error: Exception) -> str:
    if isinstance(error, TooLarge):
        return f"over {MOST_PIXELS // 10**6} megapixels"
    if isinstance(error, UnidentifiedImageError):
        return "empty or not an image"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def load(picture: Picture, size: Size) -> tuple[np.ndarray, float]:
    """The pixels [height, width, 3], and when the photo was taken, in seconds (NaN if unknown)."""
    if callable(picture):
        return load(picture(), size)
    if isinstance(picture, str | os.PathLike | io.IOBase | Crop):
        path, box = picture if isinstance(picture, Crop) else (picture, None)
        with opened(path) as image:
            return load_opened(image, size, box)
    return _fitted(picture if isinstance(picture, Image.Image) else _from_array(picture), size), nan


def load_opened(
    image: Image.Image, size: Size, box: tuple[float, ...] | None = None
) -> tuple[np.ndarray, float]:
    # A JPEG decodes far faster at a reduced scale.
    full = max(image.size)
    zoom = min(image.size) / min(box[2] - box[0], box[3] - box[1]) if box else 1
    image.draft(None, (ceil(max(size) * max(zoom, 1)),) * 2)
    box = box and tuple(edge * max(image.size) / full for edge in box)
    return _fitted(image, size, box), _time_taken(image)


def upright_size(picture: Picture) -> Size:
    if isinstance(picture, Crop):
        left, top, right, bottom = picture.box
        return ceil(bottom - top), ceil(right - left)
    if callable(picture):
        return upright_size(picture())
    if not isinstance(picture, str | os.PathLike | io.IOBase):
        return (picture if isinstance(picture, Image.Image) else _from_array(picture)).size[::-1]
    with opened(picture) as image:
        sideways = _tag(image, ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if sideways and image.format != "TIFF" else image.size[::-1]


def _fitted(image: Image.Image, size: Size, box: tuple[float, ...] | None = None) -> np.ndarray:
    profile = image.info.get("icc_profile")
    is_checked_again = image.format == "TIFF" and image.width * image.height > _LARGE
    with _own_limit() if is_checked_again else nullcontext():
        image.load()  # which turns a TIFF by itself
    # Not ImageOps.exif_transpose: it writes the EXIF back, and fails on any mistyped tag.
    turn = _UPRIGHT.get(_tag(image, ExifTags.Base.Orientation))
    image = _opaque(_eight_bit(image))
    image = image if turn is None else image.transpose(turn)
    left, top, right, bottom = box or (0, 0, *image.size)
    inside = max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)
    if inside[0] >= inside[2] or inside[1] >= inside[3]:
        raise InputError("its box lies outside it")
    image = image.resize(size[::-1], Image.Resampling.BILINEAR, inside, reducing_gap=3)
    if profile and (transform := _to_srgb(profile, image.mode)):
        return np.asarray(transform.apply(image))
    return np.asarray(image.convert("RGB"))


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images to white."""
    if image.mode[0] not in "IF":
        return image
    values = np.nan_to_num(np.asarray(image).astype(np.float32), copy=False)
    white = 65535
    if image.mode in ("I", "F") and image.format != "PPM":  # these carry no range of their own
        white = next(
            (top for top in (1, 255) if values.max() <= 1.5 * top), max(white, values.max())
        )
    values *= 255 / white
    return Image.fromarray(values.clip(0, 255, out=values).round(out=values).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        opaque, step = Image.new("RGB", image.size), -(-_STRIP_PIXELS // image.width)
        for top in range(0, image.height, step):  # whole, it would take three more copies
            strip = image.crop((0, top, image.width, min(top + step, image.height))).convert("RGBA")
            white = Image.new("RGBA", strip.size, "white")
            opaque.paste(Image.alpha_composite(white, strip), (0, top))
        return opaque
    if image.mode in ("RGB", "L", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")  # these two resize without smoothing


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:  # viewers, too, ignore a profile that is broken or does not fit
        return None


def _tag(image: Image.Image, tag: int, folder: int | None = None) -> Any:
    """Viewers show a picture whose EXIF is damaged, as if it had none."""
    with suppress(UNREADABLE):
        exif = image.getexif()
        return (exif.get_ifd(folder) if folder else exif).get(tag)
    return None


def _time_taken(image: Image.Image) -> float:
    text = _tag(image, ExifTags.Base.DateTimeOriginal, ExifTags.IFD.Exif)
    if not (text := text or _tag(image, ExifTags.Base.DateTime)):
        return nan
    try:
        return (
            datetime.strptime(str(text)[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
        )
    except ValueError:
        return nan


def _from_array(picture: Any) -> Image.Image:
    values = np.asarray(picture)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if (
        not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] in (3, 4)))
        or not values.size
    ):
        raise InputError(
            f"an image array is [height, width] or [height, width, 3 or 4], not {values.shape}"
        )
    white = {"b": 1, "f": 1}.get(values.dtype.kind, 65535 if values.dtype == np.uint16 else 255)
    if not (values.min() >= 0 and values.max() <= white):
        raise InputError(f"an image array of {values.dtype} holds values from 0 to {white}")
    if values.dtype != np.uint8:
        values = (values * (255 / white)).round().astype(np.uint8)
    return Image.fromarray(values)
