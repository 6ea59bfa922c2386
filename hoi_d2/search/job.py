"""One question to one folder."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import hoi_d2
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.predict.inputs import Inputs
from hoi_d2.search.results import Results

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor
    from hoi_d2.search.indexing import Progress


def search(
    folder: PathLike,
    phrases: str | Sequence[str],
    *,
    top: int = 20,
    predictor: "HOIPredictor | None" = None,
    fps: float = 1.0,
    progress: "Progress" = lambda *_: None,
) -> Results:
    """
    The `top` photos or moments for each phrase. What is read is kept in an index in the cache, so
    a later question reads only new files, and its best candidates where an object must be boxed.

    Args:
        predictor: None is the `hico` model.
        fps: how many frames of a video to look at for each second.
        progress: gets what is being done, and how many of how many steps are over.
    """
    if not os.path.isdir(folder):
        raise HOIError(f"{folder} is not a folder.")
    if top < 1 or not 0 < fps < math.inf:
        raise HOIError(f"top and fps must be positive numbers, not {top} and {fps}.")
    root = Path(folder).resolve()
    inputs = Inputs([root])
    predictor = predictor or hoi_d2.HOIPredictor.from_pretrained()
    if not predictor.cfg.MODEL.HOI.OPEN_DETECTOR:
        raise HOIError("Searching needs hico, vcoco, or a model that was trained from one of them.")
    asked = predictor.with_verbs(phrases)
    # These import torch, which the checks above should not wait for.
    from hoi_d2.search.index import Index
    from hoi_d2.search.indexing import Indexer, identity
    from hoi_d2.search.ranking import Ranker

    def answer(index: Index) -> Results:
        indexer = Indexer(index, asked, fps, progress)
        ranker = Ranker(index, asked, indexer.update(str(root), inputs))
        return Results(
            folder=root,
            phrases=asked.vocabulary.phrases,
            hits=ranker.best(top, progress),
            files=len(inputs.files),
            threshold=asked.threshold,
            problems=indexer.problems + ranker.problems,
            others=inputs.others,
        )

    return Index.run(identity(asked), answer)
