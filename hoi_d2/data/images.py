"""Photos as people have them, turned into the 8-bit RGB pixels that a viewer shows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike

register_heif_opener()

ImageLike = PathLike | Image.Image | np.ndarray

MAX_PIXELS = 160_000_000

# Pillow knows more formats, but hands some of them to outside programs.
_SUFFIXES_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif",
    "PNG": ".png",
    "BMP": ".bmp",
    "GIF": ".gif",
    "PPM": ".ppm .pgm",
    "WEBP": ".webp",
    "TIFF": ".tif .tiff",
    "AVIF": ".avif",
    "HEIF": ".heic .heif .hif",
    "JPEG2000": ".jp2",
}
PHOTO_SUFFIXES = frozenset(" ".join(_SUFFIXES_BY_FORMAT.values()).split())
_VIDEO_ENDINGS = ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv"
VIDEO_SUFFIXES = frozenset(_VIDEO_ENDINGS.split())

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = [_TURNS[orientation] for orientation in (5, 6, 7, 8)]
_TOO_LARGE = f"it has more than {MAX_PIXELS // 10**6} megapixels. Scale it down first"


def read_photo(path: PathLike, *, exif: bool = True) -> np.ndarray:
    """
    Args:
        exif: apply the EXIF orientation, as viewers do. Data sets whose boxes were drawn on the
            stored pixels turn this off. TIFF and HEIC decoders always apply it.

    Returns:
        (H, W, 3) uint8 RGB, writable and contiguous. Transparent parts lie on white.
    """
    with _opened(path) as image:
        return _pixels(image, _turn(image) if exif else None)


def photo_size(path: PathLike, *, exif: bool = True) -> tuple[int, int]:
    """The (width, height) of what `read_photo` gives, from the file's header alone."""
    with _opened(path) as image:
        width, height = image.size
        return (height, width) if exif and _turn(image) in _QUARTER_TURNS else (width, height)


def as_rgb(image: ImageLike) -> np.ndarray:
    """
    Args:
        image: a path, a PIL image, or a uint8 array that is (H, W) or (H, W, 1) grey,
            (H, W, 3) RGB or (H, W, 4) RGBA.

    Returns:
        (H, W, 3) uint8 RGB, writable and contiguous. An array that is so already is not copied.
    """
    if isinstance(image, str | os.PathLike):
        return read_photo(image)
    if isinstance(image, Image.Image):
        with _naming(getattr(image, "filename", "") or "the image"):
            _check_size(*image.size)
            return _pixels(image, _turn(image))
    if not isinstance(image, np.ndarray):
        raise HOIError(f"A photo is a path, a PIL image or an array, not {type(image).__name__}.")
    with _naming("the array"):
        return _array_pixels(image)


@contextmanager
def _naming(source: object) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise HOIError(f"Cannot read {source}: it is damaged, or not a photo.") from None
    except Image.DecompressionBombError:
        raise HOIError(f"Cannot read {source}: {_TOO_LARGE}.") from None
    # Decoders report a damaged file with every kind of exception, SyntaxError among them.
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise HOIError(f"Cannot read {source}: {cause.rstrip('.')}.") from error


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    with _naming(os.fspath(path)), Image.open(path, formats=list(_SUFFIXES_BY_FORMAT)) as image:
        _check_size(*image.size)
        yield image


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise HOIError(_TOO_LARGE)
    if width * height == 0:
        raise HOIError("it has no pixels")


def _turn(image: Image.Image) -> Image.Transpose | None:
    if image.format == "TIFF":
        return None
    try:
        # The base class reads the header only; PNG's own method would decode the pixels.
        return _TURNS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:
        # Viewers show a photo whose metadata is damaged, so it is no reason to refuse one.
        return None


def _pixels(image: Image.Image, turn: Image.Transpose | None) -> np.ndarray:
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bit_grey(image)
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    return np.array(image if turn is None else image.transpose(turn))


def _eight_bit_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys at 255 instead of scaling them."""
    white = 1 if image.mode == "F" else 65535
    values = np.asarray(image, dtype=np.float32)
    if not (values.min() >= 0 and values.max() <= white):
        raise HOIError(f"its values lie outside 0..{white}. Save it with 8 or 16 bits")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _array_pixels(array: np.ndarray) -> np.ndarray:
    if array.dtype != np.uint8:
        raise HOIError(f"it holds {array.dtype}, whose range is unclear. Pass uint8 in 0..255")
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise HOIError(f"its shape is {array.shape}. Pass (height, width, 3) in RGB order")
    _check_size(array.shape[1], array.shape[0])
    if array.shape[2:] == (3,):
        return np.require(array, requirements=["C", "W", "E"])
    return _pixels(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array), None)


def fitted_size(width: int, height: int, longest_side: int) -> tuple[int, int]:
    """The scaled (width, height). Neither is ever zero, as it can be in Pillow's `thumbnail`."""
    scale = longest_side / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))
