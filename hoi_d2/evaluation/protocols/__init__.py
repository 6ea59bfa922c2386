"""The rules of each benchmark: which detections are hits, and which means are reported."""

from hoi_d2.data.annotations import Annotations
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.protocols.base import Protocol, Task, Verdicts
from hoi_d2.evaluation.protocols.hico import HicoProtocol
from hoi_d2.evaluation.protocols.pairs import HoiaProtocol, PairProtocol
from hoi_d2.evaluation.protocols.vcoco import VcocoProtocol

__all__ = ["Protocol", "Task", "Verdicts", "build_protocol"]

_PROTOCOLS: dict[str, type[Protocol]] = {
    "vcoco": VcocoProtocol,
    "pairs": PairProtocol,
    "hoia": HoiaProtocol,
}


def build_protocol(annotations: Annotations, variant: str = "official") -> Protocol:
    if annotations.protocol == "hico":
        return HicoProtocol(annotations, variant)
    if variant != "official":
        raise HOIError(f"{annotations.source} is not HICO-DET, so it has no {variant} variant.")
    return _PROTOCOLS[annotations.protocol](annotations)
