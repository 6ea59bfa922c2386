"""The result type and the vocabulary. Neither needs torch."""

from hoi_d2.structures.boxes import box_iou, pairwise_iou
from hoi_d2.structures.record import Attention, HOIRecord
from hoi_d2.structures.vocabulary import (
    NO_INTERACTION,
    NO_OBJECT,
    PERSON,
    Action,
    Vocabulary,
    name_key,
)

__all__ = [
    "NO_INTERACTION",
    "NO_OBJECT",
    "PERSON",
    "Action",
    "Attention",
    "HOIRecord",
    "Vocabulary",
    "box_iou",
    "name_key",
    "pairwise_iou",
]
