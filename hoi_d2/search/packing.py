"""An observation as one array of records for each of its tables, and many of them as one."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any, get_type_hints

import numpy as np
import torch

from hoi_d2.modeling.phrases.observation import Observation

TABLES = get_type_hints(Observation)
# The columns that hold rows of another table.
_POINTERS = {
    "view": "views",
    "thing": "things",
    "person": "people",
    "pair": "pairs",
}


Packed = tuple[Any, ...]
"""A checksum, and the bytes of each table."""


class DamageError(sqlite3.DatabaseError):
    """SQLite notices damage to its own structure, but none within a value."""


def _word_sum(buffers: Iterable[Any]) -> int:
    """Unlike a CRC, this can be checked for a thousand entries at once."""
    return sum(int(np.frombuffer(x, "<u4").sum(dtype=np.uint32)) for x in buffers) % 2**32


class Packing:
    """For embeddings with `width` channels."""

    def __init__(self, width: int) -> None:
        whole = dict.fromkeys([*_POINTERS, "classes", "actions", "has_crop", "is_owner"], "<i4")
        shaped = {"boxes": "(4,)<f4", "sizes": "(2,)<f4", "baselines": "(2,)<f4"}
        kinds = whole | shaped | {"embeddings": f"({width},)<f2"}
        self.types = {
            name: np.dtype([(column, kinds.get(column, "<f4")) for column in table._fields])
            for name, table in TABLES.items()
        }

    def pack(self, seen: Observation) -> Packed:
        blobs = [
            np.rec.fromarrays([part.cpu().numpy() for part in getattr(seen, name)], dtype).tobytes()
            for name, dtype in self.types.items()
        ]
        return _word_sum(blobs), *blobs

    def unpack(
        self, packed: Sequence[Packed], device: torch.device
    ) -> tuple[Observation, torch.Tensor]:
        """Join the results of `pack`. Also gives each person's position among those."""
        records, counts, (checksums, *columns) = {}, {}, zip(*packed, strict=True)
        try:
            for (name, dtype), blobs in zip(self.types.items(), columns, strict=True):
                records[name] = np.frombuffer(b"".join(blobs), dtype)
                counts[name] = np.fromiter(map(len, blobs), np.int64) // dtype.itemsize
            if _word_sum(records.values()) != sum(checksums) % 2**32:
                raise ValueError("wrong checksum")
        except (TypeError, ValueError) as error:
            raise DamageError from error

        def column(table: str, name: str) -> torch.Tensor:
            values = records[table][name]
            values = values.astype(np.int64) if values.dtype.kind == "i" else values.copy()
            if target := _POINTERS.get(name):
                values += np.repeat(counts[target].cumsum() - counts[target], counts[table])
            return torch.from_numpy(values).to(device)

        tables = {n: table(*(column(n, c) for c in table._fields)) for n, table in TABLES.items()}
        return Observation(**tables), torch.repeat_interleave(torch.from_numpy(counts["people"]))
