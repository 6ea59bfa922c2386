"""Reading a pickle of numbers, text, lists, dicts and numeric arrays without running its code."""

import pickle
from typing import Any

import numpy as np

from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.errors import HOIError


class UptRecord(dict):
    """Stands in for UPT's dict subclass, whose missing keys read as detections with score 0."""


class _NumberType:
    """Stands in for `numpy.dtype`. Numpy's own unpickling can be made to treat bytes as objects."""

    def __init__(self, code: str, *_: object) -> None:
        if code not in ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"):
            raise HOIError(f"it holds an array of {code!r}, not of numbers")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _numbers(content: bytes | str, kind: _NumberType, *_: object) -> list[float]:
    raw = content.encode("latin-1") if isinstance(content, str) else content
    return np.frombuffer(raw, kind.dtype).tolist()


class _FlatArray(list):
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self[:] = _numbers(state[4], state[2])


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        # A pickle can set attributes on these functions, so each call makes new ones.
        stand_ins = {
            ("numpy", "dtype"): lambda *arguments: _NumberType(*arguments),
            ("numpy", "ndarray"): None,
            ("numpy", "_reconstruct"): lambda *_: _FlatArray(),
            ("numpy", "_frombuffer"): lambda *arguments: _numbers(*arguments),
            ("numpy", "scalar"): lambda kind, content: _numbers(content, kind)[0],
            ("_codecs", "encode"): lambda text, _: str.encode(text, "latin-1"),
            ("collections", "OrderedDict"): lambda items=(): dict(items),
            ("collections", "defaultdict"): lambda *_: {},
            (package, "CacheTemplate"): lambda *_: UptRecord(),
        }
        if (package, name) not in stand_ins:
            raise HOIError(
                f"it asks for {module}.{name}, and no code is run from a pickle. Save it with "
                "plain lists, dicts, numbers and numpy arrays"
            )
        return stand_ins[package, name]


def load_plain_pickle(file: DataFile) -> Any:
    """Arrays come back as flat lists."""
    with file.open() as stream:
        try:
            return _Unpickler(stream, encoding="latin-1").load()
        except HOIError as problem:
            raise file.error(problem) from None
        # A damaged pickle can raise anything.
        except Exception as problem:
            raise file.error(f"this is not a whole pickle ({problem!r})") from None
