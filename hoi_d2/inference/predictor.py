"""Interactions in photos, in one call."""

import copy
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import batched, chain, islice, repeat, starmap
from typing import Any, Self, cast

import torch
from detectron2.config import CfgNode

from hoi_d2.data.given_boxes import MAX_GIVEN_BOXES, boxes_for_model, on_photo, record_of_boxes
from hoi_d2.data.images import ImageLike, as_rgb
from hoi_d2.data.mapper import Sample
from hoi_d2.data.phrases import Phrase
from hoi_d2.data.preprocessing import Preprocessing
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.inference.loading import load_trained_model, resolved
from hoi_d2.inference.model_folder import model_config
from hoi_d2.inference.variants import Variants
from hoi_d2.modeling import HOIRCNN
from hoi_d2.modeling.boxes.windows import CROWD, LIKELY_PERSON
from hoi_d2.modeling.settings import use_wrapper
from hoi_d2.runtime.proof import sample_path
from hoi_d2.runtime.workers import default_batch_size, side_by_side, worker_count
from hoi_d2.structures import HOIRecord, Vocabulary
from hoi_d2.vis.interop import preview

_warn_once = cache(logging.getLogger(__name__).warning)


class HOIPredictor:
    """
    Images are paths, bytes, file objects, PIL images, (H, W, 3) uint8 RGB arrays or (3, H, W) RGB
    tensors. Each result is a `HOIRecord` in the pixels of the photo as a viewer shows it, with
    interactions by falling score.

    Attributes:
        threshold: the least score that results keep, unless a call says otherwise.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = resolved(cfg)
        use_wrapper(self.cfg)
        self.model = cast(HOIRCNN, load_trained_model(self.cfg))
        self.preprocessing = Preprocessing.from_config(cfg, training=False)
        self.threshold: float = _checked(cfg.MODEL.HOI.SCORE_THRESH)
        self._variants = Variants(self.model, self.cfg.MODEL.HOI.EXACT)
        self._phrases: Sequence[Phrase] = ()
        self._fast: bool | None = None
        self._for_video: Self | None = None
        self.batch_size = default_batch_size(self.model.device)

    @classmethod
    def from_pretrained(
        cls,
        name: PathLike = "hico",
        *,
        device: str = "auto",
        exact: bool = False,
        fast: bool | None = None,
        threshold: float | None = None,
        verbs: str | Sequence[str] | None = None,
    ) -> Self:
        """
        Args:
            name: "hico", "vcoco", the output folder of a training run, or a hub repository.
            exact: run plain float32 PyTorch in place of the fast runtime.
            fast: look at each picture once, which is quicker and finds less. None does so for
                video only.
            verbs: see `with_verbs`.
        """
        cfg = model_config(name)
        cfg.MODEL.DEVICE, cfg.MODEL.HOI.EXACT = str(device), exact
        cfg.MODEL.HOI.FAST |= bool(fast)
        if threshold is not None:
            cfg.MODEL.HOI.SCORE_THRESH = threshold
        predictor = cls(cfg)
        predictor._fast = fast
        return predictor if verbs is None else predictor.with_verbs(verbs)

    @property
    def vocabulary(self) -> Vocabulary:
        """That of the results."""
        return (self.model.phrases or self.model).vocabulary

    @property
    def workers(self) -> int:
        """How many threads should run the model at once."""
        return worker_count(self.model.device)

    @property
    def skips_frames(self) -> bool:
        """Whether video may carry a result over to frames that are much the same."""
        return self._fast is not False and not self.cfg.MODEL.HOI.EXACT

    def warm_up(self) -> None:
        """Load each network for this thread now, so that the next call is as quick as any."""
        if self.model.has_detector:
            self(sample_path())

    def usable_boxes(self, given: HOIRecord) -> HOIRecord:
        """A user's boxes in the model's terms. Those that it cannot take raise a `HOIError`."""
        hoi = self.cfg.MODEL.HOI
        limit = (hoi.BOXES.MAX_PEOPLE + hoi.BOXES.MAX_OBJECTS) * bool(hoi.GRAPH.NEIGHBOURS)
        return boxes_for_model(given, self.model.vocabulary, max(limit, MAX_GIVEN_BOXES))

    def with_verbs(self, phrases: str | Sequence[str]) -> Self:
        """
        A predictor that scores only `phrases`, such as "petting a dog, playing the guitar", whether
        or not it was trained on them. It shares the loaded networks with this one.
        """
        return self._changed(self.cfg, self._variants.read(phrases))

    def for_video(self) -> Self:
        """The predictor that video uses: the one-pass form of this one, unless `fast` was False."""
        if self._fast is not None or not self.model.looks_again:
            return self
        if self._for_video is None:
            cfg = self.cfg.clone()
            cfg.MODEL.HOI.FAST = True
            self._for_video = self._changed(cfg, self._phrases)
        self._for_video.threshold = self.threshold
        return self._for_video

    def _changed(self, cfg: CfgNode, phrases: Sequence[Phrase]) -> Self:
        predictor = copy.copy(self)
        predictor.cfg, predictor._phrases, predictor._for_video = cfg, phrases, None
        predictor.model = self._variants.build(cfg, phrases)
        return predictor

    def __call__(
        self,
        images: ImageLike | Sequence[ImageLike],
        *,
        boxes: Any = None,
        threshold: float | None = None,
        attention: bool = False,
    ) -> Any:
        """
        One record for one image, and a list for a list or an (N, H, W, 3) array.

        Args:
            boxes: for each image a record in any vocabulary, Detectron2's `Instances` or
                supervision's `Detections`, whose boxes replace the detector's.
            threshold: 0 keeps everything that evaluation needs.
            attention: fill in each record's `attention`.
        """
        if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4:
            several: Any = images
            if boxes is not None and not (
                isinstance(boxes, Sequence) and len(boxes) == len(several)
            ):
                raise HOIError("`boxes` must be a list with one record for each image.")
            return list(self.stream(several, boxes=boxes, threshold=threshold, attention=attention))
        one: Any = images
        options: Any = {"threshold": threshold, "attention": attention, "read_ahead": False}
        return next(self.stream([one], boxes=[boxes], **options))

    def stream(
        self,
        images: Iterable[ImageLike],
        *,
        boxes: Iterable[Any] | None = None,
        **options: Any,
    ) -> Iterator[HOIRecord]:
        """
        Records in the order of `images`, which is read only a few items ahead. The options are
        those of `stream_tagged`.
        """

        def item(image: ImageLike, given: Any) -> tuple[dict[str, Any], Any, Any]:
            pixels = as_rgb(image)
            if isinstance(image, str | os.PathLike):
                labels = {"file_name": os.fspath(image), "photo": os.path.abspath(image)}
                return labels, pixels, given
            return {"photo": preview(pixels)}, pixels, given

        pairs = zip(images, repeat(None) if boxes is None else boxes, strict=boxes is not None)
        results = self.stream_tagged(starmap(item, pairs), **options)
        return (record.replace(**labels) for labels, record in results)

    def stream_tagged[Tag](
        self,
        items: Iterable[tuple[Tag, ImageLike | HOIError | None, Any]],
        *,
        threshold: float | None = None,
        attention: bool = False,
        batch_size: int | None = None,
        read_ahead: bool = True,
    ) -> Iterator[tuple[Tag, Any]]:
        """
        The stream behind photos and video: (tag, image, boxes) in, and (tag, record) out. A tag is
        whatever the caller needs again. An error or None in place of an image is its own result.

        Args:
            read_ahead: False answers each item in this thread before it takes the next.
        """
        inputs = ((tag, image, {"boxes": boxes}) for tag, image, boxes in items)
        predict = partial(self._predict, threshold=threshold, attention=attention)
        return self.map_samples(predict, inputs, batch_size, read_ahead)

    def map_samples[Tag](
        self,
        function: Callable[[Sequence[Sample]], Sequence[Any]],
        items: Iterable[tuple[Tag, ImageLike | HOIError | None, Sample]],
        batch_size: int | None = None,
        read_ahead: bool = True,
    ) -> Iterator[tuple[Tag, Any]]:
        """
        `stream_tagged`, for any function from a batch of the model's inputs to their results. Each
        item ends with more keys for its input.
        """

        @torch.inference_mode()
        def predict(batch: Sequence[tuple[Tag, Any]]) -> list[tuple[Tag, Any]]:
            results = iter(function([sample for _, sample in batch if isinstance(sample, dict)]))
            return [(tag, next(results) if isinstance(s, dict) else s) for tag, s in batch]

        # Each image shrinks at once: a camera may refill its buffer, and large photos add up.
        samples = (
            (tag, image if isinstance(image, HOIError | None) else self._sample(image, **more))
            for tag, image, more in items
        )
        if not read_ahead:
            yield from (predict([sample])[0] for sample in samples)
            return
        batches = batched(samples, batch_size or self.batch_size, strict=False)
        # A lone photo should get all the cores.
        first = list(islice(batches, self.workers))
        for results in side_by_side(predict, chain(first, batches), len(first) or 1):
            yield from results

    @torch.inference_mode()
    def _predict(
        self, samples: Sequence[Sample], threshold: float | None, attention: bool
    ) -> list[HOIRecord]:
        threshold = self.threshold if threshold is None else _checked(threshold)
        records = []
        for sample, output in zip(samples, self.model(samples, attention), strict=True):
            if "boxes" not in sample and self.cfg.MODEL.HOI.GRAPH.NEIGHBOURS:
                self._note_crowd(output["hoi"])
            records.append(output["hoi"].above(threshold))
        return records

    def _note_crowd(self, record: HOIRecord) -> None:
        """Say once that people may be missing."""
        assert record.box_scores is not None
        scores = record.box_scores[record.classes == record.vocabulary.person]
        if len(scores) >= (limit := self.cfg.MODEL.HOI.BOXES.MAX_PEOPLE):
            _warn_once(f"A picture has over {limit} people. Only the most certain are kept.")
        elif self.cfg.MODEL.HOI.FAST and (scores >= LIKELY_PERSON).sum() >= CROWD:
            _warn_once("One pass finds only part of a crowd. --no-fast, or fast=False, finds more.")

    def _sample(self, image: Any, boxes: Any = None, **more: Any) -> Sample:
        rgb = as_rgb(image)
        height, width = rgb.shape[:2]
        pixels = self.preprocessing(rgb)
        sample = more | {
            "image": pixels.pin_memory() if self.model.device.type == "cuda" else pixels,
            "width": width,
            "height": height,
        }
        if boxes is None:
            return sample
        given = self.usable_boxes(record_of_boxes(boxes))
        return sample | {"boxes": on_photo(given, width, height)}


def _checked(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise HOIError(f"A threshold lies between 0 and 1, which {threshold} does not.")
    return threshold
