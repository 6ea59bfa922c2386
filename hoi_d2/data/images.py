"""Reading photos in the common formats as the 8-bit RGB pixels that a viewer shows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOBase
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from hoi_d2.data.jpeg import decode_without_end_marker
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike

if TYPE_CHECKING:
    from torch import Tensor

register_heif_opener()

type ImageLike = PathLike | bytes | BinaryIO | Image.Image | np.ndarray | Tensor

MAX_PIXELS = 160_000_000

# Only these are opened. Pillow also reads icons, textures and EPS, for which it runs Ghostscript.
_SUFFIXES_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png .apng",
    "BMP": ".bmp",
    "DIB": ".dib",
    "GIF": ".gif",
    "PPM": ".ppm .pgm .pbm .pnm .pfm",
    "WEBP": ".webp",
    "TIFF": ".tif .tiff",
    "AVIF": ".avif .avifs",
    "HEIF": ".heic .heif .hif .heics .heifs",
    "JPEG2000": ".jp2 .j2k .j2c .jpc .jpf .jpx",
    "PSD": ".psd",
    "QOI": ".qoi",
    "PCX": ".pcx",
    "SGI": ".sgi",
    "SUN": ".ras",
    "TGA": ".tga",
}
_VIDEO_ENDINGS = """
    .264 .265 .3g2 .3gp .asf .avi .dav .divx .dv .f4v .flv .h264 .h265 .hevc .ivf .m2t .m2ts .m2v
    .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .rm .rmvb .ts .vob .webm .wmv .y4m
"""
_CAMERA_RAW_ENDINGS = ".3fr .arw .cr2 .cr3 .crw .dng .iiq .nef .nrw .orf .pef .raf .rw2 .sr2 .srw"
PHOTO_SUFFIXES = frozenset(" ".join(_SUFFIXES_BY_FORMAT.values()).split())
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
_RAW = "it is a camera raw file. Export it as JPEG or TIFF first"
_TOO_LARGE = f"it has more than {MAX_PIXELS // 10**6} megapixels. Scale it down first"


def read_photo(source: PathLike | bytes, *, exif: bool = True) -> np.ndarray:
    """
    Args:
        source: a file's path, or its content.
        exif: apply the EXIF orientation, as browsers do. Data sets whose boxes were drawn on the
            stored pixels turn this off. TIFF and HEIC decoders always apply it.

    Returns:
        (H, W, 3) uint8 RGB, writable and contiguous. Transparent parts lie on white.
    """
    with _opened(source) as image:
        turn = _turn(image) if exif else None
        try:
            return _pixels(image, turn)
        except OSError:
            content = source if isinstance(source, bytes) else Path(source).read_bytes()
            if image.format == "JPEG" and (whole := decode_without_end_marker(content)):
                return _pixels(whole, turn)
            raise


def photos_in(folder: Path) -> list[Path]:
    """Sorted, from all subfolders too. Hidden files and folders do not count."""
    paths = (
        p for p in folder.glob("**/*", recurse_symlinks=True) if p.suffix.lower() in PHOTO_SUFFIXES
    )
    return sorted(
        p for p in paths if "/." not in f"/{p.relative_to(folder).as_posix()}" and not p.is_dir()
    )


def photo_size(path: PathLike, *, exif: bool = True) -> tuple[int, int]:
    """The (width, height) of what `read_photo` gives, from the file's header alone."""
    with _opened(path) as image:
        width, height = image.size
        return (height, width) if exif and _turn(image) in _QUARTER_TURNS else (width, height)


def as_rgb(image: Any) -> np.ndarray:
    """
    Args:
        image: a path, a file's bytes, a binary file object, a PIL image, an array or a tensor.
            An array is uint8, and (H, W) or (H, W, 1) grey, (H, W, 3) RGB or (H, W, 4) RGBA.
            A tensor may also have its channels first, and floats in 0..1.

    Returns:
        (H, W, 3) uint8 RGB, writable and contiguous. An array in that form is not copied.
    """
    if isinstance(image, str | os.PathLike):
        return read_photo(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return read_photo(bytes(image))
    if hasattr(image, "read"):
        if isinstance(image, TextIOBase):
            raise HOIError('The photo was opened as text. Open it with the mode "rb".')
        with _read_errors("the file object"):
            content = bytes(image.read())
        return read_photo(content)
    if hasattr(image, "detach"):
        with _read_errors("the tensor"):
            return _array_pixels(_tensor_array(image))
    if isinstance(image, Image.Image):
        with _read_errors(getattr(image, "filename", "") or "the image"):
            _check_size(*image.size)
            return _pixels(image, _turn(image))
    if not isinstance(image, np.ndarray):
        raise HOIError(
            "A photo is a path, bytes, a file object, a PIL image, an array or a tensor, "
            f"not {type(image).__name__}."
        )
    with _read_errors("the array"):
        return _array_pixels(image)


@contextmanager
def _read_errors(source: object) -> Iterator[None]:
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
def _opened(source: PathLike | bytes) -> Iterator[Image.Image]:
    name = "the photo" if isinstance(source, bytes) else os.fspath(source)
    with _read_errors(name):
        if source == b"":
            raise HOIError("it is empty")
        # Pillow would take most of these for a TIFF, and read their thumbnail.
        if Path(name).suffix.lower() in _CAMERA_RAW_ENDINGS.split():
            raise HOIError(_RAW)
        file = BytesIO(source) if isinstance(source, bytes) else source
        with Image.open(file, formats=list(_SUFFIXES_BY_FORMAT)) as image:
            # Without a name, a raw file shows only by the mark of a thumbnail on its first picture.
            is_nameless_tiff = isinstance(source, bytes) and image.format == "TIFF"
            if is_nameless_tiff and image.getexif().get(ExifTags.Base.NewSubfileType) == 1:
                raise HOIError(_RAW)
            _check_size(*image.size)
            yield image


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise HOIError(_TOO_LARGE)
    if width * height == 0:
        raise HOIError("it has no pixels")


def _turn(image: Image.Image) -> Image.Transpose | None:
    """The turn that browsers, and so labelling tools, apply. They ignore XMP and a WebP's EXIF."""
    if image.format == "WEBP":
        return None
    try:
        # `image.getexif()` would also look in XMP.
        exif = Image.Exif()
        exif.load(image.info.get("exif", b""))
        return _TURNS.get(exif.get(ExifTags.Base.Orientation, 1))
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


def _tensor_array(tensor: "Tensor") -> np.ndarray:
    """PyTorch's usual forms of an image, as the array that the other inputs give."""
    if tensor.is_floating_point():
        if not ((tensor >= 0) & (tensor <= 1)).all():
            raise HOIError("its floats lie outside 0..1. Undo any normalisation, or pass uint8")
        tensor = (tensor.float() * 255).round().byte()
    is_planar = tensor.ndim == 3 and len(tensor) in (1, 3, 4)
    return (tensor.permute(1, 2, 0) if is_planar else tensor).numpy(force=True)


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
    """The scaled (width, height). Unlike in Pillow's `thumbnail`, neither can be zero."""
    scale = longest_side / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))
