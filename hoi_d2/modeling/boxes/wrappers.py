"""Box sources that improve on another one, by showing it more views of the photo."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area

from hoi_d2.data.preprocessing import resize
from hoi_d2.modeling.boxes import windows
from hoi_d2.modeling.boxes.detections import BoxSelector, Detections
from hoi_d2.modeling.boxes.sources import BoxSource
from hoi_d2.modeling.geometry import box_iou, grown
from hoi_d2.modeling.registry import BOX_SOURCE_REGISTRY
from hoi_d2.modeling.stage import Photos, StageOutput, crop, size_of
from hoi_d2.structures import Vocabulary

LEAST_SCORE = 0.05
AGREEMENT_IOU = 0.6
CUT_MARGIN = 0.015  # A box this near to a window's edge, as a share of its side, is cut off.
CLOSE_MARGIN, CLOSE_SIDE = 0.15, 400
CLOSE_SHARE = 0.55  # A crop with more of the photo than this would magnify nothing.
COARSE_WEIGHT = 0.5  # for a box that only a coarser view found


class Wrapper(BoxSource):
    """
    Its constructor gets the source that it wraps, whose labels it keeps. Between its steps, boxes
    are on the CPU and in the pixels of the original photo.
    """

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, inner: BoxSource) -> None:
        super().__init__(inner.labels, vocabulary)
        self.inner, self.uses_backbone = inner, inner.uses_backbone
        self.person_label = self.label_classes.tolist().index(vocabulary.person)
        self.selector = replace(BoxSelector.from_config(cfg, vocabulary), person=self.person_label)
        self.settings = str(self.selector)

    @property
    def detector(self) -> BoxSource:
        return self.inner.detector

    def selected(self, found: StageOutput, size: tuple[int, int]) -> StageOutput:
        """One box for each thing."""
        boxes, labels, scores = (found[key][None] for key in ("boxes", "labels", "scores"))
        table = self.selector(Detections(boxes, labels, scores, scores > 0, torch.tensor([size])))
        columns = {"boxes": table.boxes, "labels": table.classes, "scores": table.scores}
        return {key: column[table.present] for key, column in columns.items()}

    def people(self, found: StageOutput) -> Tensor:
        is_likely = found["scores"] >= windows.LIKELY_PERSON
        return found["boxes"][is_likely & (found["labels"] == self.person_label)]


@BOX_SOURCE_REGISTRY.register()
class CloseLook(Wrapper):
    """
    Fuses a photo's boxes with those of its mirror image, and of a magnified crop around a person.
    DETR is as sure of its mistakes as of the rest, but it seldom makes the same one twice.
    """

    def forward(self, photos: Photos) -> list[StageOutput]:
        sizes = list(map(size_of, photos.originals))
        frames = [windows.whole(size)[0] for size in sizes]
        looks = [[pair] for pair in zip(frames, _placed(self.inner(photos), frames), strict=True)]
        asked: list[tuple[int, Tensor, Tensor]] = []
        for index, [(frame, found)] in enumerate(looks):
            people = self.people(self.selected(found, sizes[index]))
            if len(people):
                asked.append((index, frame, photos.images[index]))
            around = grown(people, CLOSE_MARGIN).clamp(min=0).minimum(frame[2:].repeat(2)).round()
            around = around[box_area(around) < CLOSE_SHARE * frame[2:].prod()]
            if len(around):
                window = around[box_area(around).argmax()]
                asked.append((index, window, _magnified(crop(photos.originals[index], window))))
        if asked:
            indices, places, pictures = zip(*asked, strict=True)
            mirrored = [picture.flip(2) for picture in pictures]
            # Each picture has its final size already.
            outputs = self.inner(replace(photos, originals=mirrored, view=lambda picture: picture))
            for index, place, found in zip(
                indices, places, _placed(outputs, places, mirrored=True), strict=True
            ):
                looks[index].append((place, found))
        return [_relative(_fused(own), size) for own, size in zip(looks, sizes, strict=True)]


@BOX_SOURCE_REGISTRY.register()
class Tiles(Wrapper):
    """
    In a large scene, finds the people tile by tile, and then treats a window around each group of
    them as a photo of its own. Any other photo passes through.
    """

    def forward(self, photos: Photos) -> list[StageOutput]:
        outputs = []
        for image, output in zip(photos.originals, self.inner(photos), strict=True):
            size = size_of(image)
            frame = windows.whole(size)
            found = self.selected(_placed([output], frame)[0], size)
            if windows.is_large_scene(self.people(found), size):
                coarse = self.selected(
                    _joined([found, *self._cover(photos, image, frame[0])]), size
                )
                output = _relative(self._refined(photos, image, coarse), size)
            outputs.append(output)
        return outputs

    def _cover(self, photos: Photos, image: Tensor, region: Tensor) -> list[StageOutput]:
        """The detector's boxes in each tile of a region, and in the tiles of each crowded one."""
        tiles = windows.tiles(_sides(region)) + region[:2].repeat(2)
        covered = []
        for tile, found in zip(tiles, self._look(self.detector, photos, image, tiles), strict=True):
            is_crowded = windows.is_crowded(self.people(found), _sides(tile))
            covered += [found, *(self._cover(photos, image, tile) if is_crowded else [])]
        return covered

    def _refined(self, photos: Photos, image: Tensor, coarse: StageOutput) -> StageOutput:
        if not len(people := self.people(coarse)):
            return coarse
        planned = windows.plan_windows(people, size_of(image))
        frame = windows.whole(size_of(image))[0]
        is_seen = (~_is_cut(coarse["boxes"][:, None], planned, frame)).any(dim=1)
        coarse["scores"] = coarse["scores"] * torch.where(is_seen, COARSE_WEIGHT, 1.0)
        return _joined([coarse, *self._look(self.inner, photos, image, planned)])

    def _look(
        self, source: BoxSource, photos: Photos, image: Tensor, places: Tensor
    ) -> list[StageOutput]:
        """The whole things that `source` finds in each of (N, 4) windows."""
        frame, looks = windows.whole(size_of(image))[0], []
        for place in places:
            (found,) = _placed(source(photos.showing([crop(image, place)])), [place])
            found = _rows(found, ~_is_cut(found["boxes"], place, frame))
            looks.append(self.selected(found, size_of(image)))
        return looks


def _sides(window: Tensor) -> tuple[int, int]:
    width, height = (window[2:] - window[:2]).long().tolist()
    return width, height


def _magnified(picture: Tensor) -> Tensor:
    """At a fixed area. Coarse steps keep down the number of shapes, which each need kernels."""
    sides = torch.tensor(picture.shape[1:]).float()
    sides = (sides * CLOSE_SIDE / sides.prod().sqrt()).clamp(CLOSE_SIDE / 2, CLOSE_SIDE * 2)
    return resize(picture, (32 * (sides / 32).round()).long().tolist())


def _rows(found: StageOutput, rows: Tensor) -> StageOutput:
    return {key: column[rows] for key, column in found.items()}


def _joined(parts: Sequence[StageOutput]) -> StageOutput:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}


def _placed(
    outputs: Sequence[StageOutput], places: Sequence[Tensor] | Tensor, mirrored: bool = False
) -> list[StageOutput]:
    """From boxes in 0..1 of each window to the photo's pixels."""
    placed = []
    for output, place in zip(outputs, places, strict=True):
        found = {key: output[key].cpu() for key in ("boxes", "labels", "scores")}
        boxes = found["boxes"].clamp(0, 1)
        if mirrored:
            boxes = torch.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], dim=1)
        found["boxes"] = boxes * (place[2:] - place[:2]).repeat(2) + place[:2].repeat(2)
        placed.append(_rows(found, found["scores"] >= LEAST_SCORE))
    return placed


def _relative(found: StageOutput, size: tuple[int, int]) -> StageOutput:
    # A batch needs a row to pad, and a score of zero marks one as absent.
    found = _joined([found, {k: v.new_zeros(1, *v.shape[1:]) for k, v in found.items()}])
    return found | {"boxes": found["boxes"] / torch.tensor(size).repeat(2)}


def _is_cut(boxes: Tensor, window: Tensor, frame: Tensor) -> Tensor:
    """Whether boxes reach or cross an edge of a window that is no edge of the photo."""
    gaps = (boxes - window) * torch.tensor([1, 1, -1, -1])
    margins = CUT_MARGIN * (window[..., 2:] - window[..., :2]).tile(2)
    return ((gaps < margins) & (window != frame)).any(dim=-1)


def _fused(looks: Sequence[tuple[Tensor, StageOutput]]) -> StageOutput:
    """
    Every box of some (window, boxes) looks, of which the first covers the photo. A box's score
    becomes the mean of what each look that could see it gave to the same thing.
    """
    frame = looks[0][0]
    looks = [(w, _rows(found, ~_is_cut(found["boxes"], w, frame))) for w, found in looks]
    fused = _joined([found for _, found in looks])
    votes, voters = [], []
    for window, found in looks:
        agree = box_iou(fused["boxes"][:, None], found["boxes"]) > AGREEMENT_IOU
        agree &= fused["labels"][:, None] == found["labels"]
        votes.append(F.pad(agree * found["scores"], (0, 1)).amax(dim=1))
        voters.append((votes[-1] > 0) | ~_is_cut(fused["boxes"], window, frame))
    scores = torch.stack(votes).sum(dim=0) / torch.stack(voters).sum(dim=0)
    # The boxes of one thing now tie, so the one that was most certain is put first again.
    rank = fused["scores"] / torch.stack(votes).amax(dim=0).maximum(fused["scores"])
    return fused | {"scores": scores * rank**0.25}
