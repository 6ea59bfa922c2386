"""Interactions in photos, in one call."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain, islice, repeat
from typing import Any, Self, cast

import torch
from detectron2.config import CfgNode

from hoi_d2.data.given_boxes import boxes_for_model, on_photo
from hoi_d2.data.images import ImageLike, as_rgb
from hoi_d2.data.mapper import Sample
from hoi_d2.data.preprocessing import Preprocessing
from hoi_d2.data.verbs import vocabulary_from_phrases
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.inference.loading import load_trained_model, resolved
from hoi_d2.inference.model_folder import model_config
from hoi_d2.inference.weights import adapt_weights, assign_weights
from hoi_d2.modeling import HOIRCNN
from hoi_d2.modeling.settings import use_wrapper
from hoi_d2.runtime.workers import default_batch_size, side_by_side, worker_count
from hoi_d2.structures import HOIRecord, Vocabulary


class HOIPredictor:
    """
    Images are paths, PIL images or (H, W, 3) uint8 RGB arrays. Each result is a `HOIRecord` in the
    pixels of the photo as a viewer shows it, with interactions by falling score.

    Attributes:
        threshold: the least score that results keep, unless a call says otherwise.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = resolved(cfg)
        use_wrapper(self.cfg)
        self.model = cast(HOIRCNN, load_trained_model(self.cfg))
        self.preprocessing = Preprocessing.from_config(cfg, training=False)
        self.threshold: float = _checked(cfg.MODEL.HOI.SCORE_THRESH)
        self.batch_size = default_batch_size(self.model.device)

    @classmethod
    def from_pretrained(
        cls,
        name: PathLike = "hico",
        *,
        device: str = "auto",
        exact: bool = False,
        threshold: float | None = None,
        verbs: str | Sequence[str] | None = None,
    ) -> Self:
        """
        Args:
            name: "hico", "vcoco", the output folder of a training run, or a hub repository.
            exact: run plain float32 PyTorch in place of the fast runtime.
            verbs: see `with_verbs`.
        """
        cfg = model_config(name)
        cfg.MODEL.DEVICE, cfg.MODEL.HOI.EXACT = str(device), exact
        if threshold is not None:
            cfg.MODEL.HOI.SCORE_THRESH = threshold
        predictor = cls(cfg)
        return predictor if verbs is None else predictor.with_verbs(verbs)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.model.vocabulary

    def with_verbs(self, phrases: str | Sequence[str]) -> Self:
        """
        A predictor that scores only `phrases`, such as "pet dog, push cart", whether or not it was
        trained on them. It shares the loaded networks with this one.
        """
        old = self.model
        if not getattr(old.roi_heads.scorer, "regions", None):
            raise HOIError("This model was built without phrases, so it knows only its own verbs.")
        vocabulary = vocabulary_from_phrases(
            phrases, old.vocabulary, old.box_source.unknown_objects
        )
        cfg = self.cfg.clone()
        cfg.MODEL.HOI.NEW_PARTS = ()
        model = type(old)(cfg, vocabulary)
        # The same graph as in training, so that a phrase's score does not depend on the others.
        model.roi_heads.build_graph = old.roi_heads.build_graph
        weights = {name: tensor.cpu() for name, tensor in old.state_dict().items()}
        assign_weights(model, adapt_weights(model, weights, old.vocabulary), "The model")
        for name, stage in model.stages.items():
            stage.network = old.stages[name].network
        predictor = copy.copy(self)
        predictor.model = model.to(old.device).eval()
        return predictor

    def __call__(
        self,
        images: ImageLike | Sequence[ImageLike],
        *,
        boxes: HOIRecord | Sequence[HOIRecord] | None = None,
        threshold: float | None = None,
        attention: bool = False,
    ) -> Any:
        """
        One record for one image, and a list for a list or an (N, H, W, 3) array.

        Args:
            boxes: for each image a record, in any vocabulary, whose boxes replace the detector's.
            threshold: 0 keeps everything that evaluation needs.
            attention: fill in each record's `attention`.
        """
        if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4:
            several: Any = images
            if boxes is not None and (isinstance(boxes, HOIRecord) or len(boxes) != len(several)):
                raise HOIError("`boxes` must be a list with one record for each image.")
            return list(self.stream(several, boxes=boxes, threshold=threshold, attention=attention))
        return self._predict([self._sample(images, boxes)], threshold, attention)[0]

    def stream(
        self,
        images: Iterable[ImageLike],
        *,
        boxes: Iterable[HOIRecord] | None = None,
        threshold: float | None = None,
        attention: bool = False,
        batch_size: int | None = None,
    ) -> Iterator[HOIRecord]:
        """Records in the order of `images`, which is read only a few items ahead."""
        pairs = zip(images, repeat(None) if boxes is None else boxes, strict=boxes is not None)
        items = ((None, image, given) for image, given in pairs)
        options: Any = {"threshold": threshold, "attention": attention, "batch_size": batch_size}
        return (record for _, record in self.stream_tagged(items, **options))

    def stream_tagged[Tag](
        self,
        items: Iterable[tuple[Tag, ImageLike | HOIError, HOIRecord | None]],
        *,
        threshold: float | None = None,
        attention: bool = False,
        batch_size: int | None = None,
    ) -> Iterator[tuple[Tag, Any]]:
        """
        The stream behind photos and video: (tag, image, boxes) in, and (tag, record) out. A tag is
        whatever the caller needs again. An error in place of an image comes out as its result.
        """

        def predict(batch: Sequence[tuple[Tag, Any]]) -> list[tuple[Tag, Any]]:
            samples = [sample for _, sample in batch if isinstance(sample, dict)]
            records = iter(self._predict(samples, threshold, attention))
            return [(tag, next(records) if isinstance(s, dict) else s) for tag, s in batch]

        # Each image shrinks at once: a camera may refill its buffer, and large photos add up.
        samples = (
            (tag, image if isinstance(image, HOIError) else self._sample(image, boxes))
            for tag, image, boxes in items
        )
        batches = batched(samples, batch_size or self.batch_size, strict=False)
        # A lone photo should get all the cores.
        first = list(islice(batches, worker_count(self.model.device)))
        for results in side_by_side(predict, chain(first, batches), len(first) or 1):
            yield from results

    @torch.inference_mode()
    def _predict(
        self, samples: Sequence[Sample], threshold: float | None, attention: bool
    ) -> list[HOIRecord]:
        threshold = self.threshold if threshold is None else _checked(threshold)
        return [
            output["hoi"].replace(file_name=sample["file_name"]).above(threshold)
            for sample, output in zip(samples, self.model(samples, attention), strict=True)
        ]

    def _sample(self, image: Any, boxes: Any) -> Sample:
        rgb = as_rgb(image)
        height, width = rgb.shape[:2]
        pixels = self.preprocessing(rgb)
        sample = {
            "file_name": os.fspath(image) if isinstance(image, str | os.PathLike) else "",
            "image": pixels.pin_memory() if self.model.device.type == "cuda" else pixels,
            "width": width,
            "height": height,
        }
        if boxes is None:
            return sample
        if not isinstance(boxes, HOIRecord):
            raise HOIError(f"`boxes` must be a HOIRecord, not a {type(boxes).__name__}.")
        return sample | {"boxes": on_photo(boxes_for_model(boxes, self.vocabulary), width, height)}


def _checked(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise HOIError(f"A threshold lies between 0 and 1, which {threshold} does not.")
    return threshold
