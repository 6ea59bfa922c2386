"""Writing a large, mostly empty cell array as a MATLAB file."""

import struct
import zlib
from pathlib import Path

import numpy as np

from hoi_d2.data.formats.writing import writing

# scipy.io.savemat takes minutes over the 5.8 million cells of a HICO-DET submission.
# These are the MAT-file level 5 codes for the few elements that it needs.
_INT8, _INT32, _UINT32, _DOUBLE, _MATRIX, _COMPRESSED = 1, 5, 6, 9, 14, 15

_CELL_CLASS, _DOUBLE_CLASS = 1, 6


def _element(kind: int, content: bytes) -> bytes:
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)


def _array(kind: int, shape: tuple[int, ...], name: bytes, content: bytes) -> bytes:
    flags = _element(_UINT32, struct.pack("<II", kind, 0))
    dimensions = _element(_INT32, struct.pack("<ii", *shape))
    return _element(_MATRIX, flags + dimensions + _element(_INT8, name) + content)


def matrix_cell(values: np.ndarray) -> bytes:
    content = _element(_DOUBLE, values.astype("<f8").tobytes("F"))
    return _array(_DOUBLE_CLASS, values.shape, b"", content)


def write_cells(path: Path, name: str, shape: tuple[int, int], cells: list[bytes]) -> None:
    """Write the variable `name`. `cells` come from `matrix_cell`, in column-major order."""
    packed = zlib.compress(_array(_CELL_CLASS, shape, name.encode(), b"".join(cells)), 1)
    with writing(path) as stream:
        stream.write(b"MATLAB 5.0 MAT-file, written by hoi_d2".ljust(116) + bytes(8) + b"\0\1IM")
        stream.write(struct.pack("<II", _COMPRESSED, len(packed)) + packed)
