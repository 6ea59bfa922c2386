"""Reading MATLAB files in a helper process, because a damaged one can crash SciPy's reader."""

import faulthandler
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, TypeVar

from hoi_d2.data.formats.source import Source

T = TypeVar("T")


class MatReader(ProcessPoolExecutor):
    """A context in which functions that call `load_mat` run safely."""

    def __init__(self) -> None:
        super().__init__(max_workers=1, initializer=faulthandler.disable)

    def read(self, function: Callable[..., T], source: Source, *arguments: Any) -> T:
        try:
            return self.submit(function, Source(source.path), *arguments).result()
        except BrokenExecutor:
            raise source.error("this is not a whole MATLAB file") from None


def load_mat(source: Source, names: list[str], *, simplify: bool = True) -> list[Any]:
    """The named variables of a MATLAB file."""
    from scipy.io import loadmat  # Slow to import, and most runs read JSON.

    with source.open("rb") as stream:
        try:
            content = loadmat(stream, variable_names=names, simplify_cells=simplify)
        except NotImplementedError:
            raise source.error("MATLAB 7.3 files are not supported. Save it with -v7") from None
        # SciPy reports a damaged file with every kind of exception.
        except Exception as problem:
            raise source.error(f"this is not a whole MATLAB file ({problem})") from None
    if missing := [name for name in names if name not in content]:
        hint = ". The boxes are in anno_bbox.mat" if missing[0].startswith("bbox_") else ""
        raise source.error(f"there is no variable {missing[0]!r}{hint}")
    return [content[name] for name in names]
