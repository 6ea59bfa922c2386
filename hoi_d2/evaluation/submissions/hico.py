"""HICO-DET's MATLAB caches: a cell for each class and photo, with rows of 2 boxes and a score."""

import re
from pathlib import Path

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import hico_vocabulary
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.matlab import MatReader, load_mat
from hoi_d2.data.formats.matlab_writer import matrix_cell, write_cells
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.protocols.hico import HicoProtocol
from hoi_d2.structures import HOIRecord
from hoi_d2.structures.boxes import FROM_ZERO_BASED

# What to add to a cache's row, which has two 0-based inclusive boxes and a score.
_FROM_CACHE_ROW = np.array([*FROM_ZERO_BASED, *FROM_ZERO_BASED, 0])


def _files_by_object() -> dict[str, np.ndarray]:
    """The classes in each file. Files are numbered in COCO's order of objects."""
    objects = np.array(hico_vocabulary().combinations)[:, 1]
    return {f"detections_{i + 1:02d}.mat": np.flatnonzero(objects == i) for i in np.unique(objects)}


def _require_hico(annotations: Annotations, path: Path) -> None:
    if annotations.vocabulary != hico_vocabulary():
        raise HOIError(f"{path}: .mat caches are for HICO-DET, and {annotations.source} is not.")


def read_caches(path: Path, annotations: Annotations) -> list[HOIRecord]:
    """Read `detections.mat`, or all 80 `detections_NN.mat`, given one of them or the folder."""
    if path.is_dir() and not any(path.glob("detections*.mat")):
        raise HOIError(f"{path} holds neither predictions.jsonl nor detections_01.mat and so on.")
    _require_hico(annotations, path)
    vocabulary = annotations.vocabulary
    if (path / "detections.mat").is_file():
        path = path / "detections.mat"
    if path.is_dir() or re.fullmatch(r"detections_\d\d\.mat", path.name):
        folder = path if path.is_dir() else path.parent
        files = {folder / name: classes for name, classes in _files_by_object().items()}
    else:
        files = {path: np.arange(len(vocabulary.combinations))}
    if missing := [file for file in files if not file.is_file()]:
        raise HOIError(f"{missing[0]} is missing. A submission has {len(files)} such files.")

    names = sorted(record.file_name for record in annotations.records)
    cells: list[list[tuple[int, np.ndarray]]] = [[] for _ in names]
    with MatReader() as reader:
        for file, classes in files.items():
            for row, photo, rows in reader.read(_filled_cells, DataFile(file), len(classes), names):
                cells[photo].append((classes[row], rows))

    combinations = np.array(vocabulary.combinations)
    records: list[HOIRecord] = []
    for name, filled in zip(names, cells, strict=True):
        table = np.concatenate([np.zeros((0, 9)), *(rows for _, rows in filled)]) + _FROM_CACHE_ROW
        labels = [label for label, rows in filled for _ in range(len(rows))]
        actions, objects = combinations[labels].T
        with DataFile(path).record(f"photo {len(records) + 1}"):
            records.append(
                HOIRecord(
                    vocabulary=vocabulary,
                    file_name=name,
                    boxes=table[:, :8].reshape(-1, 4),
                    classes=np.insert(objects, np.arange(len(table)), vocabulary.person),
                    subjects=2 * np.arange(len(table)),
                    objects=2 * np.arange(len(table)) + 1,
                    actions=actions,
                    scores=table[:, 8],
                )
            )
    return records


def _filled_cells(
    file: DataFile, classes: int, names: list[str]
) -> list[tuple[int, int, np.ndarray]]:
    """(class row, photo, (K, 9) detections) for each cell of one file that is not empty."""
    (cells,) = load_mat(file, ["all_boxes"], simplify=False)
    if getattr(cells, "dtype", None) != np.dtype(object):
        raise file.error(
            "all_boxes is a plain matrix, not a cell array. PPDM and GEN-VLKT write such files as "
            "a first step; convert them with their script"
        )
    if cells.shape != (classes, len(names)):
        raise file.error(
            f"all_boxes has the shape {cells.shape}, but {classes} classes and {len(names):,} "
            "annotated photos are expected. Is it for another split?"
        )
    sizes = np.array([cell.size for cell in cells.ravel().tolist()]).reshape(cells.shape)
    filled = [(row, photo, cells[row, photo]) for row, photo in np.argwhere(sizes).tolist()]
    for row, photo, cell in filled:
        if cell.shape[1:] != (9,) or cell.dtype.kind not in "fiu" or not np.isfinite(cell).all():
            raise file.error(
                f"all_boxes{{{row + 1}, {photo + 1}}} ({names[photo]}) must hold rows of 9 "
                "numbers, none of them NaN or infinite"
            )
    return filled


def write_caches(folder: Path, protocol: HicoProtocol) -> None:
    _require_hico(protocol.annotations, folder)
    parts = []
    for _, found in protocol.alignment.chunks(protocol.vocabulary):
        boxes = found.boxes[found.subjects], found.boxes[found.objects]
        rows = np.column_stack([*boxes, found.scores]) - _FROM_CACHE_ROW
        parts.append((protocol.classes_of(found), found.photos, rows))
    labels, photos, rows = map(np.concatenate, zip(*parts, strict=True))

    count = len(protocol.alignment.truth)
    for name, classes in _files_by_object().items():
        ours = np.flatnonzero((labels >= classes[0]) & (labels <= classes[-1]))
        # MATLAB stores cells in column-major order.
        positions = photos[ours] * len(classes) + labels[ours] - classes[0]
        order = np.argsort(positions, kind="stable")
        filled, starts = np.unique(positions[order], return_index=True)
        cells = [matrix_cell(np.zeros((0, 0)))] * (count * len(classes))
        for position, cell in zip(filled, np.split(rows[ours[order]], starts)[1:], strict=True):
            cells[position] = matrix_cell(cell)
        write_cells(folder / name, "all_boxes", (len(classes), count), cells)
