"""From the index to the best hits for each phrase."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hoi_d2.data.images import read_photo
from hoi_d2.data.mapper import Sample
from hoi_d2.errors import HOIError
from hoi_d2.inference.predictor import HOIPredictor
from hoi_d2.modeling.graph import segment_max
from hoi_d2.predict.inputs import InputFile
from hoi_d2.runtime.workers import side_by_side, worker_count
from hoi_d2.search.index import Index, Picture
from hoi_d2.search.indexing import Progress, packing_for
from hoi_d2.search.results import Hit
from hoi_d2.streams import ordered_map
from hoi_d2.structures import HOIRecord

Key = tuple[str, float | None]
"""A picture's content and time."""

# Until OWL-ViT has looked, every picture is taken to have an object with this score.
ASSUMED_OPEN_SCORE = 0.2
SPARE_SHARE, LEAST_SPARE = 0.25, 3  # how many more candidates than hits it then looks at
PAUSE = 10.0  # Within a video, a new hit needs a pause of this many seconds.


class Ranker:
    """
    Attributes:
        problems: a message for each candidate that could not be read again.
    """

    def __init__(
        self, index: Index, predictor: HOIPredictor, contents: dict[str, list[InputFile]]
    ) -> None:
        assert predictor.model.phrases is not None
        self._index, self._predictor, self._contents = index, predictor, contents
        self._scorer, self._packing = predictor.model.phrases, packing_for(predictor)
        self.problems: list[str] = []

    def best(self, top: int, progress: Progress) -> list[Hit]:
        keys, scores = self._scan()
        is_open = (self._scorer.open_columns >= 0).tolist()
        spare = max(LEAST_SPARE, round(SPARE_SHARE * top))
        columns_of: dict[Key, list[int]] = defaultdict(list)
        for column, rows in enumerate(_candidates(keys, scores)):
            for row in rows[: top + spare * is_open[column]].tolist():
                columns_of[keys[row]].append(column)

        hits: list[list[Hit]] = [[] for _ in is_open]
        reread = {key for key, columns in columns_of.items() if any(is_open[c] for c in columns)}
        for done, (key, record, thumbnail) in enumerate(self._answers(sorted(columns_of), reread)):
            progress("Checking the best", done + 1, len(columns_of))
            for column in columns_of[key]:
                best = record.select_interactions(np.flatnonzero(record.actions == column)[:1])
                for file in self._contents[key[0]] * len(best):
                    own = best.replace(file_name=file.name, time=key[1])
                    hits[column].append(Hit(0, file.path, own, thumbnail))
        return [
            replace(hit, rank=rank)
            for each in hits
            for rank, hit in enumerate(sorted(each, key=lambda h: (-h.score, h.path))[:top], 1)
        ]

    def _scan(self) -> tuple[list[Key], np.ndarray]:
        """Every picture, and its (N, P) scores but for what OWL-ViT adds."""
        scorer, device = self._scorer, self._predictor.model.device
        phrases = len(scorer.captions)

        @torch.inference_mode()
        def score(batch: Sequence[Picture]) -> tuple[list[Key], np.ndarray]:
            seen, pictures = self._packing.unpack([picture.packed for picture in batch], device)
            assumed = scorer.find_open(seen, None)[0] + ASSUMED_OPEN_SCORE
            by_person, _ = scorer.score(seen, assumed)
            best = segment_max(by_person.cpu(), pictures, len(batch))
            return [(picture.content, picture.time) for picture in batch], best.numpy()

        keys, scores = [], [np.zeros((0, phrases), np.float32)]
        batches = self._index.pictures(self._contents, 15_000 // (30 + phrases))
        for own_keys, own_scores in side_by_side(score, batches, worker_count(device)):
            keys += own_keys
            scores.append(own_scores)
        return keys, np.concatenate(scores)

    def _answers(
        self, keys: Sequence[Key], reread: set[Key]
    ) -> Iterator[tuple[Key, HOIRecord, bytes]]:
        """The record that `predict` would give for each, and its thumbnail."""
        model = self._predictor.model

        def stored(wanted: bool) -> Iterator[tuple[Key, Sample, bytes]]:
            for key in keys:
                if (key in reread) == wanted and (entry := self._index.picture(*key)):
                    picture, thumbnail = entry
                    seen, _ = self._packing.unpack([picture.packed], model.device)
                    size = {"width": picture.width, "height": picture.height}
                    yield key, size | {"seen": seen}, thumbnail

        def answer(samples: Sequence[Sample]) -> list[HOIRecord]:
            return [model.answer(sample["seen"], sample) for sample in samples]

        def read(item: tuple[Key, Sample, bytes]) -> tuple[Any, Any, Sample]:
            (content, time), sample, _ = item
            try:
                return item, _pixels(self._contents[content][0].path, time), sample
            except HOIError as error:
                return item, HOIError(str(error)), sample

        for key, sample, thumbnail in stored(False):
            yield key, answer([sample])[0], thumbnail
        items = ordered_map(read, stored(True), 1)
        for (key, _, thumbnail), record in self._predictor.map_samples(answer, items):
            if isinstance(record, HOIError):
                self.problems.append(str(record))
            else:
                yield key, record, thumbnail


def _pixels(path: str, time: float | None) -> np.ndarray:
    if time is None:
        return read_photo(path)
    from hoi_d2.video.reading import read_frame

    return read_frame(path, time)


def _candidates(keys: Sequence[Key], scores: np.ndarray) -> Iterator[np.ndarray]:
    """For each phrase, rows by falling score. A stretch of a video counts once, at its best."""
    frames = sorted((*key, row) for row, key in enumerate(keys) if key[1] is not None)
    rows = np.array([row for *_, row in frames], dtype=np.int64)
    times = np.array([time for _, time, _ in frames])
    _, videos = np.unique([content for content, *_ in frames], return_inverse=True)
    for column in scores.T:
        own, best = column[rows], np.zeros(len(rows))
        np.maximum.at(best, videos, own)
        (lively,) = np.nonzero(own >= best[videos] / 2)
        is_new = np.diff(videos[lively], prepend=-1) > 0
        stretches = (is_new | (np.diff(times[lively], prepend=0) > PAUSE)).cumsum()
        order = np.argsort(-own[lively], kind="stable")
        peaks = lively[order[np.unique(stretches[order], return_index=True)[1]]]
        kept = column.copy()
        kept[np.delete(rows, peaks)] = 0
        yield np.argsort(-kept, kind="stable")[: np.count_nonzero(kept)]
