"""Reading MATLAB files in a helper process, because a damaged one can crash SciPy's reader."""

import faulthandler
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

from hoi_d2.data.formats.data_file import DataFile


class MatReader(ProcessPoolExecutor):
    """A context in which functions that call `load_mat` run safely."""

    def __init__(self) -> None:
        super().__init__(max_workers=1, initializer=faulthandler.disable)

    def read[T](self, function: Callable[..., T], file: DataFile, *arguments: Any) -> T:
        try:
            return self.submit(function, DataFile(file.path), *arguments).result()
        except BrokenExecutor:
            raise file.error("this is not a whole MATLAB file") from None


def load_mat(file: DataFile, names: list[str], *, simplify: bool = True) -> list[Any]:
    """The named variables of a MATLAB file."""
    from scipy.io import loadmat  # Slow to import, and most runs read JSON.

    with file.open() as stream:
        try:
            content = loadmat(stream, variable_names=names, simplify_cells=simplify)
        except NotImplementedError:
            raise file.error("MATLAB 7.3 files are not supported. Save it with -v7") from None
        # SciPy reports a damaged file with every kind of exception.
        except Exception as problem:
            raise file.error(f"this is not a whole MATLAB file ({problem})") from None
    if missing := [name for name in names if name not in content]:
        hint = ". The boxes are in anno_bbox.mat" if missing[0].startswith("bbox_") else ""
        raise file.error(f"there is no variable {missing[0]!r}{hint}")
    return [content[name] for name in names]
