"""Readers and writers of annotation and prediction files. None of them needs torch."""

from hoi_d2.data.formats.jsonl import write_jsonl
from hoi_d2.data.formats.label_studio_writer import write_label_studio
from hoi_d2.data.formats.ppdm import write_ppdm
from hoi_d2.data.formats.reading import read_annotations

__all__ = ["read_annotations", "write_jsonl", "write_label_studio", "write_ppdm"]
