"""JPEG files that lack their end marker, which Pillow refuses although no pixel is missing."""

import re
from contextlib import suppress
from io import BytesIO
from random import Random

from PIL import Image

_END_MARKER = b"\xff\xd9"
_NOISE = Random(0).randbytes(64).replace(b"\xff", b"")
# A decoder that is waiting for a restart marker accepts at least one of these three.
_FILLERS = [b"", *(_NOISE + bytes([0xFF, marker]) + _NOISE for marker in (0xD0, 0xD3, 0xD6))]


def decode_without_end_marker(content: bytes) -> Image.Image | None:
    """The picture, or None if the file lacks more than the marker."""
    content = content.removesuffix(b"\xff")
    # libjpeg silently makes up missing data. If none is missing, added noise changes no pixel.
    plain, *noisy = (Image.open(BytesIO(content + filler + _END_MARKER)) for filler in _FILLERS)
    # These errors come from a file that ends inside a header.
    with suppress(OSError, IndexError, ValueError):
        has_all_scans = _finished_coefficients(content) >= 64 * len(plain.getbands())
        if has_all_scans and all(image.tobytes() == plain.tobytes() for image in noisy):
            return plain
    return None


def _finished_coefficients(content: bytes) -> int:
    """How many coefficients the scans complete. A progressive file can be cut between scans."""
    # The last frame header is the photo's own, and earlier ones belong to thumbnails.
    photo = re.split(rb"\xff[\xc0-\xc2]\x00", content)[-1]
    total = 0
    for scan in photo.split(b"\xff\xda\x00")[1:]:
        channels = scan[1]
        first, last, bits = scan[2 + 2 * channels : 5 + 2 * channels]
        if bits & 0x0F == 0:
            total += channels * (last - first + 1)
    return total
